"""A PyTorch graph as a `Network`. Nothing here needs PyTorch."""

import base64
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.agents.memory import Remembered, as_initial
from gmjax.agents.network import Params
from gmjax.agents.wrap import aten, torch_sites
from gmjax.agents.wrap.foreign import Foreign, Weights
from gmjax.agents.wrap.split_network import RenewableNetwork
from gmjax.agents.wrap.splitting import trace
from gmjax.agents.wrap.torch_graph import (
    CONSTANT,
    OBSERVATION,
    WEIGHT,
    Graph,
    Node,
    require_sizes,
    with_results,
)
from gmjax.agents.wrap.torch_types import as_constant, in_its_type, jax_type
from gmjax.errors import InputError
from gmjax.runtime.programs import array_digest, equations


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TorchNetwork(RenewableNetwork):
    """Its weights have the names and the layouts of the module's state dict."""

    family: ClassVar[str] = "torch-graph"

    graph: Graph

    @classmethod
    def from_graph(cls, graph: Graph) -> "TorchNetwork":
        specs = {w.name: jax.ShapeDtypeStruct(shape, jnp.float32) for w, shape in graph.weights()}
        trainable = frozenset(weight.name for weight, _ in graph.weights() if weight.trainable)
        draw = functools.partial(_untrained, graph)
        run = functools.partial(_run, graph)
        foreign = Foreign(array_digest(repr(graph)), specs, dict, run, draw, trainable)  # type: ignore[arg-type]
        if graph.memory:
            initial = (_constant(graph.nodes[place]) for place, _ in graph.memory)
            structure = jax.tree.structure(graph.observation[1])
            foreign = dataclasses.replace(
                foreign, memory=as_initial(jax.tree.unflatten(structure, initial))
            )
        network = trace(foreign, _observation_spec(graph), batched=True)
        steps = equations(network.flow.program)
        require_sizes([max((math.prod(v.aval.shape) for v in s.outvars), default=0) for s in steps])
        return cls(**vars(network), draw=draw, trainable=trainable, graph=graph)

    @classmethod
    def from_dict(cls, record: Any) -> "TorchNetwork":
        """The network that `to_dict` describes. No code is run, and no array is computed."""
        return cls.from_graph(Graph.from_dict(record))

    def to_dict(self) -> dict[str, Any]:
        """The graph, as strict JSON."""
        return {"family": self.family, **self.graph.to_dict()}

    @property
    def temperature(self) -> float | None:
        return self.graph.temperature

    @property
    def deterministic(self) -> bool:
        return self.graph.deterministic

    def param_specs(self) -> dict[str, jax.ShapeDtypeStruct]:
        return dict(self.specs)

    def state_dict(self, params: Params) -> dict[str, np.ndarray]:
        """The module's whole state dict, with these weights."""
        nodes = {name: self.graph.nodes[place] for name, place in self.graph.state}
        return {
            name: np.array(params[n.arguments[0]] if n.operation == WEIGHT else _constant(n))
            for name, n in nodes.items()
        }

    def in_own_layout(self, observation: PyTree) -> PyTree:
        """A batch with its images laid out as the module takes them."""
        return jax.tree.unflatten(jax.tree.structure(observation), self._parts(observation))

    @property
    def other_observation_specs(self) -> tuple[PyTree[jax.ShapeDtypeStruct], ...]:
        return (_observation_spec(self.graph, self.graph.transposable),) * any(
            len(set(self.graph.nodes[place].shape[1:])) > 1 for place in self.graph.transposable
        )

    def _parts(self, observation: PyTree) -> list[Array]:
        specs, parts = jax.tree.leaves(self.observation_spec), jax.tree.leaves(observation)
        return [
            part if part.shape[1:] == spec.shape else part.transpose(0, 3, 1, 2)
            for part, spec in zip(parts, specs, strict=True)
        ]


def distribution(kind: str, parts: Sequence[Any], sizes: tuple[int, ...] = ()) -> Any:
    """The policy of this kind, from its arrays or tensors."""
    if kind == "multi-categorical":
        return kernels.MultiCategorical(parts[0], sizes)
    classes = {"gaussian": kernels.Gaussian, "squashed-gaussian": kernels.SquashedGaussian}
    return classes.get(kind, kernels.Categorical)(*parts)


def _observation_spec(graph: Graph, channels_last: Sequence[int] = ()) -> PyTree:
    def spec(place: int) -> jax.ShapeDtypeStruct:
        shape = graph.nodes[place].shape[1:]
        shape = (*shape[1:], shape[0]) if place in channels_last else shape
        return jax.ShapeDtypeStruct(shape, jax_type(graph.nodes[place]))

    return jax.tree.map(spec, graph.observation)


def _constant(node: Node) -> np.ndarray:
    try:
        (text,) = node.arguments
        stored = np.dtype(node.dtype).newbyteorder("<")
        return np.frombuffer(base64.b64decode(text, validate=True), stored).reshape(node.shape)
    except (TypeError, ValueError):
        raise InputError("The PyTorch graph is damaged (bad constant).") from None


def _run(graph: Graph, weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Array]]:
    """The policy and the value, and each site with its channels last."""
    nodes, maps = graph.nodes, torch_sites.feature_maps(graph.nodes)
    parts = dict(zip(jax.tree.leaves(graph.observation), jax.tree.leaves(observation), strict=True))
    images = (place for place in parts if len(nodes[place].shape) == 4)
    turned = maps.intersection((*dict(graph.sites).values(), *images))
    values: list[Array] = []
    seen: list[Array] = []
    for place, node in enumerate(nodes):
        if node.operation == OBSERVATION:
            # Pixels become floats at once, so that the site "input" has a derivative.
            early = not node.is_float and torch_sites.used_as_floats(nodes, place)
            x = parts[place].astype(jnp.float32) if early else parts[place]
        elif node.operation == WEIGHT:
            x = weights[node.arguments[0]]
        elif node.operation == CONSTANT:
            x = as_constant(node, _constant(node))
        else:
            x = _apply(node, with_results(node.arguments, values.__getitem__))
        seen.append(jnp.moveaxis(x, 1, -1) if place in turned else x)
        values.append(jnp.moveaxis(seen[place], -1, 1) if place in turned else x)
    policy = distribution(graph.kind, [values[place] for place in graph.policy], graph.sizes)
    value = None if graph.value is None else values[graph.value]
    remembered = Remembered((policy, value), [values[place] for _, place in graph.memory])
    return remembered if graph.memory else remembered.outputs, {
        name: seen[place] for name, place in graph.sites
    }


def _apply(node: Node, arguments: tuple[Any, ...]) -> Array:
    try:
        if node.operation in aten.SHAPED_OPERATIONS:
            operation = functools.partial(aten.SHAPED_OPERATIONS[node.operation], node.shape)
            return in_its_type(node, operation, arguments)
        return in_its_type(node, aten.OPERATIONS[node.operation], arguments)
    except Exception as error:  # JAX raises many kinds for arguments that do not fit
        reason = str(error).partition("\n")[0][:160].rstrip(".")
        raise InputError(
            f"{node.description} in a way that gmjax cannot convert: {reason}."
        ) from error


def _untrained(graph: Graph, key: PRNGKeyArray) -> Weights:
    """From one flat draw: on a CPU, a draw in a kernel's shape takes XLA seconds to compile."""
    weights = list(graph.weights())
    ends = np.cumsum([0, *(math.prod(shape) for _, shape in weights)])
    noise = jax.random.uniform(key, (int(ends[-1]),), jnp.float32, -(3**0.5), 3**0.5)
    return {
        weight.name: weight.mean + weight.deviation * noise[start:end].reshape(shape)
        for (weight, shape), start, end in zip(weights, ends[:-1], ends[1:], strict=True)
    }
