"""From a live PyTorch module to a `Graph`, by `torch.export`."""

import base64
import contextlib
import functools
import io
import itertools
import logging
import math
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import torch
from jaxtyping import PyTree
from torch import nn
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from gmjax import kernels
from gmjax.agents.wrap.calls import Calls, batch_statistics, first_argument, recurrent
from gmjax.agents.wrap.splitting import blaming
from gmjax.agents.wrap.torch_graph import (
    CONSTANT,
    OBSERVATION,
    WEIGHT,
    Graph,
    Node,
    Result,
    Weight,
    with_results,
)
from gmjax.agents.wrap.torch_running import PREFIX, Policy, to_numpy
from gmjax.agents.wrap.torch_sites import default_sites
from gmjax.errors import InputError

_aten = torch.ops.aten
# Taken apart, these would overflow or have no derivative at 0.
_KEPT_WHOLE = (_aten.softplus, _aten.mish, _aten.logsumexp, _aten.linalg_vector_norm)
_COPIES = {"clone", "alias", "detach", "lift_fresh_copy"}
_MAY_BE_COPIES = {"view", "expand", "slice", "squeeze", "_to_copy"}
_NOT_MATHS = {"dtype", "layout", "device", "pin_memory", "memory_format"}
_BATCH_NORM = nn.modules.batchnorm._BatchNorm
_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)

Tap = tuple[str, tuple[Any, Any]]  # a submodule's name, and its input and output


def export(
    policy: Policy,
    example: PyTree[np.ndarray],
    layers: dict[str, str] | None,
    transposable: Sequence[bool],
    memory: PyTree[np.ndarray],
    last_sites: dict[str, str],
) -> tuple[Graph, dict[str, np.ndarray]]:
    """The graph for a batch of one like `example`, with `layers` as its sites, and the weights.

    `transposable` says which parts of the observation are also taken with their channels last.
    With an initial `memory`, the example is the pair (observation, memory). Without `layers`,
    any `last_sites` replace the default ones from the first of them on.
    """
    _require_convertible(policy.module, memory is not None)
    taps: list[Tap] = []

    def with_taps(observation: PyTree) -> Any:
        taps.clear()
        return policy(observation), [pair for _, pair in taps]

    with _tapping(policy.module, taps):
        built, observed, (outputs, places) = _read(policy, with_taps, example)
    (distribution, value), after = (outputs, None) if memory is None else outputs
    initial = [built.constant(torch.from_numpy(x)) for x in jax.tree.leaves(memory)]
    carried = list(zip(initial, jax.tree.leaves(after), strict=True))
    arrays = jax.tree.leaves(distribution)
    tapped = [name for name, _ in taps]
    calls = _calls(policy.module, tapped, places)
    if layers is None:
        single = {name: calls.layers[name] for name in tapped}
        names = {runs[0][1]: name for name, runs in single.items() if len(runs) == 1}
        seen = jax.tree.leaves(observed if memory is None else observed[0])
        sites = default_sites(built.nodes, arrays, names, seen)
        if last := {site: calls.activation(layer) for site, layer in last_sites.items()}:
            sites = {site: i for site, i in sites.items() if i < min(last.values())} | last
    else:
        sites = {site: calls.activation(layer) for site, layer in layers.items()}
        for site in (site for site, place in sites.items() if place is None):
            raise InputError(f"The site {site!r} must be one array of floats; it is no tensor.")
    parts = jax.tree.leaves(observed)
    kept = [
        *parts,
        *jax.tree.leaves((arrays, value, carried)),
        *sites.values(),
        *built.state.values(),
    ]
    nodes, new = built.needed_for(kept)
    squashed = isinstance(distribution, kernels.SquashedGaussian)
    graph = Graph(
        nodes=nodes,
        observation=jax.tree.map(new.__getitem__, observed),
        transposable=tuple(new[i] for i in itertools.compress(parts, transposable)),
        sites=tuple((site, new[i]) for site, i in sites.items()),
        kind="squashed-gaussian" if squashed else distribution.kind,
        policy=tuple(new[i] for i in arrays),
        sizes=getattr(distribution, "sizes", ()),
        value=new.get(value),
        state=tuple((name, new[i]) for name, i in built.state.items()),
        memory=tuple((new[first], new[later]) for first, later in carried),
    )
    return graph, built.weights


def is_same_work(policy: Policy, example: PyTree[np.ndarray]) -> bool:
    """Whether each list that `policy.call` gives is one tensor, computed in several ways.

    The operations are compared, so the answer holds for every observation.
    """
    _require_convertible(policy.module)

    def run(observation: PyTree) -> Any:
        with policy.as_wrapped():
            return policy.call(policy.module, observation)

    try:
        return all(len(set(places)) == 1 for places in _read(policy, run, example)[2])
    except InputError:
        return False


def _read(
    policy: Policy, function: Callable[[PyTree], PyTree], example: PyTree[np.ndarray]
) -> tuple["_Builder", PyTree[int], PyTree[int]]:
    """The nodes of a function that runs the policy, and the places of its inputs and outputs."""
    parts, observation = jax.tree.flatten(policy.tensors(example))
    structures = []

    class Flat(nn.Module):
        """The function, from tensors to tensors."""

        def __init__(self) -> None:
            super().__init__()
            self.policy = policy

        def forward(self, *parts: torch.Tensor) -> list[torch.Tensor]:
            tensors, structure = jax.tree.flatten(function(jax.tree.unflatten(observation, parts)))
            structures.append(structure)
            return tensors

    what = f"Exporting the module for shape {jax.tree.map(np.shape, example)}"
    with blaming(what, "Check `observation`; other methods, layouts or scaling go in `call`."):
        program = _exported(Flat(), tuple(parts))
    if changed := [*program.graph_signature.buffers_to_mutate.values()]:
        raise InputError(
            f"The module changes its buffer {_own_name(changed[0])!r} as it runs, so it is not a "
            "function of the observation alone. Call module.eval() first."
        )
    built = _Builder(policy.module)
    observed, results = built.read(program)
    places = jax.tree.unflatten(structures[-1], results)
    return built, jax.tree.unflatten(observation, observed), places


def _exported(module: nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
    table = torch.export.default_decompositions()
    for operation in _KEPT_WHOLE:
        table.pop(operation.default, None)
    log = logging.getLogger("torch._subclasses.fake_tensor")
    silenced, log.disabled = log.disabled, True
    try:
        # PyTorch warns about its own insides, and logs and prints them when it fails.
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore", FutureWarning)
            warnings.filterwarnings("ignore", ".*_flat_weights")
            return torch.export.export(module, inputs, strict=False).run_decompositions(table)
    except GuardOnDataDependentSymNode as error:
        raise InputError(
            "The module's Python code branches on a tensor's values, as `if x.max() > 1` does, so "
            "it is not one graph. Remove the branch, or use torch.where."
        ) from error
    finally:
        log.disabled = silenced


def _require_convertible(module: nn.Module, remembers: bool = False) -> None:
    for name, layer in module.named_modules():
        if isinstance(layer, nn.RNNBase | nn.RNNCellBase) and not remembers:
            raise recurrent(f"{name or 'it'} is a {type(layer).__name__}")
        if isinstance(layer, torch.jit.ScriptModule):
            raise InputError("TorchScript hides a module's layers; pass the module as written.")
    for name, tensor in module.named_parameters():
        if nn.parameter.is_lazy(tensor):
            raise InputError(f"The weights {name} are lazy; run the module once first.")
        if tensor.dtype != torch.float32:
            raise InputError(f"The weights {name} are {tensor.dtype}; call module.float() first.")


def _own_name(path: str) -> str:
    return f"{path}.".removeprefix("policy.").removeprefix(PREFIX).rstrip(".")


@contextlib.contextmanager
def _tapping(module: nn.Module, taps: list[Tap]) -> Iterator[None]:
    given = []

    def snapshot(x: Any) -> torch.Tensor | None:
        """A later operation may work in place."""
        return x.clone() if isinstance(x, torch.Tensor) else None

    def before(name: str, layer: nn.Module, args: Any, kwargs: Any) -> None:
        if isinstance(layer, _BATCH_NORM) and layer.training:
            raise batch_statistics(name, "Call module.eval() first.")
        given.append(snapshot(first_argument(args, kwargs)))

    def after(name: str, layer: nn.Module, args: Any, output: Any) -> None:
        if isinstance(layer, nn.RNNBase | nn.LSTMCell):  # which also return their state
            output = output[0]
        taps.append((name, (given.pop(), snapshot(output))))

    with contextlib.ExitStack() as hooks:
        for name, layer in list(module.named_modules())[1:]:
            hook = functools.partial(before, name)
            hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
            hooks.enter_context(layer.register_forward_hook(functools.partial(after, name)))
        yield


def _calls(module: nn.Module, names: list[str], taps: list[tuple[Any, Any]]) -> Calls:
    """A layer counts under each of its names, and once if it repeats the same work."""
    calls, aliases = Calls(), list(module.named_modules(remove_duplicate=False))
    for name, tap in dict.fromkeys(zip(names, taps, strict=True)):
        layer = module.get_submodule(name)
        for alias in (alias for alias, other in aliases if other is layer):
            calls.record(alias, *tap)
    return calls


class _Builder:
    """Collects nodes. The same work done twice, as by an actor and its critic, is one node."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.nodes: list[Node] = []
        self.weights: dict[str, np.ndarray] = {}
        self._places: dict[Node, int] = {}
        self._random: set[int] = set()
        self._tensors: dict[int, int] = {}
        entries = module.state_dict(keep_vars=True).items()
        self.state = {name: self._tensor(name, x) for name, x in entries if torch.is_tensor(x)}

    def read(self, program: Any) -> tuple[list[int], list[int]]:
        """The nodes of an exported program's inputs and of its outputs."""
        signature, tensors = program.graph_signature, program.state_dict | program.constants
        sources = {spec.arg.name: spec.target for spec in signature.input_specs}
        places: dict[str, int] = {}
        observed: list[int] = []
        for step in program.graph.nodes:
            if step.op == "placeholder" and (source := sources[step.name]) is not None:
                name = _own_name(source)
                known = self.state.get(name)
                places[step.name] = self.constant(tensors[source]) if known is None else known
            elif step.name in signature.input_tokens:  # which only keeps PyTorch's checks in order
                places[step.name] = self.constant(torch.zeros(0))
            elif step.op == "placeholder":
                places[step.name] = self._add(OBSERVATION, (len(observed),), step.meta["val"])
                observed.append(places[step.name])
            elif step.op != "output":
                places[step.name] = self._step(step, places)
        return observed, [places[name] for name in signature.user_outputs]

    def needed_for(self, wanted: Sequence[int]) -> tuple[tuple[Node, ...], dict[Any, int]]:
        """The nodes that `wanted` depends on, and the new place of each."""
        needed = set(wanted)
        for place in reversed(range(len(self.nodes))):
            if place in needed:
                needed.update(self.nodes[place].inputs)
        if needed & self._random:
            raise InputError(
                f"{self.nodes[min(needed & self._random)].description}, which draws random "
                "numbers. Call module.eval(), and return the distribution rather than a sample."
            )
        new = {place: index for index, place in enumerate(sorted(needed))}
        return tuple(
            node._replace(arguments=with_results(node.arguments, lambda i: Result(new[i])))
            for node in map(self.nodes.__getitem__, new)
        ), new

    def _step(self, step: Any, places: dict[str, int]) -> int:
        def plain(x: Any) -> Any:
            if isinstance(x, torch.fx.Node):
                return Result(places[x.name])
            return tuple(map(plain, x)) if isinstance(x, list | tuple) else x

        result, stack = step.meta.get("val"), step.meta.get("nn_module_stack") or {"": ("",)}
        layer = _own_name(list(stack.values())[-1][0])
        if step.target is operator.getitem:
            return self._one_of(places[step.args[0].name], step.args[1], result)
        schema = getattr(step.target, "_schema", None)
        if schema is None:
            return self._add(str(step.target), plain(step.args), result, layer)
        given = dict(zip((a.name for a in schema.arguments), step.args, strict=False)) | step.kwargs
        wanted = (a for a in schema.arguments if a.name not in _NOT_MATHS)
        arguments = tuple(plain(given.get(a.name, a.default_value)) for a in wanted)
        name = schema.name.removeprefix("aten::")
        if name in _COPIES or name in _MAY_BE_COPIES or (name == "as_strided" and _in_place(step)):
            source = self.nodes[arguments[0].node]
            if (source.shape, source.dtype) == _form(result):
                return arguments[0].node
        if name == "full_like":  # which reads no more than its argument's shape
            arguments = (None, *arguments[1:])
        place = self._add(name, arguments, result, layer)
        if torch.Tag.nondeterministic_seeded in step.target.tags:
            self._random.add(place)
        return place

    def _one_of(self, place: int, index: int, result: Any) -> int:
        """One result of an operation that has several."""
        name, arguments, _, _, layer = self.nodes[place]
        if name == "split_with_sizes":
            x, sizes, axis = arguments
            bounds = sum(sizes[:index]), sum(sizes[: index + 1])
            return self._add("slice", (x, axis, *bounds, 1), result, layer)
        one = self._add(f"{name}.{index}" if index else name, arguments, result, layer)
        if place in self._random:
            self._random.add(one)
        return one

    def _add(self, operation: str, arguments: tuple[Any, ...], result: Any, layer: str = "") -> int:
        node = Node(operation, arguments, *_form(result))
        if node not in self._places:
            self._places[node] = len(self.nodes)
            self.nodes.append(node._replace(layer=layer))
        return self._places[node]

    def constant(self, tensor: torch.Tensor) -> int:
        array = to_numpy(tensor.float() if tensor.dtype in (torch.half, torch.bfloat16) else tensor)
        data = array.astype(array.dtype.newbyteorder("<")).tobytes()
        return self._add(CONSTANT, (base64.b64encode(data).decode(),), array)

    def _tensor(self, name: str, tensor: torch.Tensor) -> int:
        """An entry of the state dict. Tied weights go by their first name."""
        if id(tensor) not in self._tensors:
            owner, _, own_name = name.rpartition(".")
            start = _untrained(self.module.get_submodule(owner), own_name, tensor)
            if start is None:
                self._tensors[id(tensor)] = self.constant(tensor)
            else:
                self.weights[name] = to_numpy(tensor)
                weight = Weight(name, isinstance(tensor, nn.Parameter), *map(float, start))
                self._tensors[id(tensor)] = self._add(WEIGHT, tuple(weight), tensor)
        return self._tensors[id(tensor)]


def _in_place(step: Any) -> bool:
    """Whether `as_strided` changes only the strides of axes of length 1, as a global pool does."""

    def layout(x: torch.Tensor) -> tuple[int, ...]:
        strides = (stride for size, stride in zip(x.shape, x.stride(), strict=True) if size > 1)
        return int(x.storage_offset()), *strides

    return layout(step.meta["val"]) == layout(step.args[0].meta["val"])


def _form(result: Any) -> tuple[tuple[int, ...], str]:
    """The shape and type of a tensor. Anything else has a type that a `Graph` refuses."""
    if not isinstance(result, torch.Tensor | np.ndarray):
        return (), "what is no tensor"
    if not all(isinstance(size, int) for size in result.shape):
        return (), "a varying shape"
    return tuple(result.shape), str(result.dtype).removeprefix("torch.")


def _untrained(layer: nn.Module, name: str, tensor: torch.Tensor) -> tuple[float, float] | None:
    """The mean and deviation that PyTorch starts this tensor with; None if it is never learned."""
    if isinstance(layer, _NORMS) and tensor.is_floating_point():
        return name in ("weight", "running_var"), 0
    if not isinstance(tensor, nn.Parameter):
        return None
    if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
        return 0, (3 * layer.hidden_size) ** -0.5
    if isinstance(layer, nn.Embedding | nn.PReLU):
        return (0, 1) if isinstance(layer, nn.Embedding) else (layer.init, 0)
    matrix = getattr(layer, name.replace("bias", "weight"), None)
    if name.endswith(("weight", "bias")) and torch.is_tensor(matrix) and matrix.ndim > 1:
        return 0, (3 * max(math.prod(matrix.shape[1:]), 1)) ** -0.5
    if not tensor.requires_grad:
        return None
    if "log" in name and "std" in name:
        return getattr(layer, "log_std_init", 0), 0
    # Nothing says how any other parameter began, so it keeps its spread and loses its order.
    values = np.nan_to_num(to_numpy(tensor))
    return values.mean(dtype=float), values.std(dtype=float)
