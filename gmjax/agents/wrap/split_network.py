"""Someone else's policy as a `Network`: its program, traced once and cut at the sites."""

import dataclasses
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Var
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.agents.network import Params
from gmjax.agents.weights import named_leaves
from gmjax.agents.wrap.checking import Original
from gmjax.agents.wrap.dataflow import Dataflow, Value, is_float, spec, variables
from gmjax.agents.wrap.foreign import Weights
from gmjax.errors import InputError, require_choice
from gmjax.kernels import Distribution
from gmjax.runtime.backend import size_in_bytes


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SplitNetwork:
    """A program for one observation, and the values in it that have a meaning to an `Agent`.

    Networks with one `identity` compute the same function, and so share compiled programs.
    """

    identity: Hashable
    flow: Dataflow
    observation_spec: PyTree[jax.ShapeDtypeStruct]
    specs: dict[str, jax.ShapeDtypeStruct]  # of `params`, which also keeps the unused weights
    rebuild: Callable[[Weights], PyTree]
    weights: dict[str, Var]
    observed: list[Var]
    sites: dict[str, Var]
    shapes: dict[str, tuple[int, ...]]
    policy: PyTree  # a distribution whose leaves are values of the program
    value: Value | None
    carried: tuple[int, ...]  # the parts of an observation that join after the first site
    initial_memory: PyTree
    next_memory: list[Value]
    original: Original | None = dataclasses.field(default=None, kw_only=True)

    def __hash__(self) -> int:
        return hash(self.identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SplitNetwork) and self.identity == other.identity

    @property
    def site_names(self) -> tuple[str, ...]:
        return tuple(self.sites)

    @property
    def activation_bytes(self) -> int:
        return max(map(size_in_bytes, map(spec, self.flow.downstream(self.observed))))

    def original_tree(self, params: Params) -> PyTree:
        """`params` in the tree that the user's weights came in."""
        return self.rebuild(named_leaves(params))

    def context(self, observation: PyTree) -> PyTree:
        parts = self._parts(observation)
        return tuple(parts[index] for index in self.carried) or None

    def stage(self, params: Params, site: str, x: PyTree) -> Array:
        return self.joined_stage(params, site, x, None)

    def joined_stage(self, params: Params, site: str, x: PyTree, context: PyTree) -> Array:
        place = self.site_names.index(site)
        known = self._at(self.site_names[place - 1], x, context) if place else self._seeing(x)
        (h,) = self._run(params, [self.sites[site]], known)
        return h.reshape(len(h), *self.shapes[site]).astype(jnp.promote_types(h.dtype, jnp.float32))

    def heads(self, params: Params, h: Array, context: PyTree) -> tuple[Distribution, Any]:
        wanted, structure = jax.tree.flatten(self.policy)
        rows = self._run(params, wanted, self._at(self.site_names[-1], h, context))
        return jax.tree.unflatten(structure, [row[:, 0] for row in rows]), None

    def value_from(self, params: Params, observation: PyTree, activations: dict[str, Array]) -> Any:
        if self.value is None:
            return None
        return self._run(params, [self.value], self._knowing(observation, activations))[0][:, 0]

    def memory_from(
        self, params: Params, observation: PyTree, activations: dict[str, Array]
    ) -> Any:
        found = self._run(params, self.next_memory, self._knowing(observation, activations))
        before, structure = jax.tree.flatten(self.initial_memory)
        parts = (
            x.reshape(len(x), *y.shape).astype(y.dtype) for x, y in zip(found, before, strict=True)
        )
        return jax.tree.unflatten(structure, parts)

    def _knowing(self, observation: PyTree, activations: dict[str, Array]) -> dict[Var, Array]:
        return self._seeing(observation) | {v: activations[s] for s, v in self.sites.items()}

    def _parts(self, observation: PyTree) -> list[Array]:
        return jax.tree.leaves(observation)

    def _seeing(self, observation: PyTree) -> dict[Var, Array]:
        return dict(zip(self.observed, self._parts(observation), strict=True))

    def _at(self, site: str, h: Array, context: PyTree) -> dict[Var, Array]:
        parts = zip(self.carried, jax.tree.leaves(context), strict=False)
        return {self.observed[index]: part for index, part in parts} | {self.sites[site]: h}

    def _run(self, params: Params, wanted: list[Value], known: dict[Var, Array]) -> list[Array]:
        if self.flow.sources(wanted, known) & set(self.observed) - known.keys():
            raise InputError(
                "This readout also needs the parts of the observation that join after its site: "
                "pass context=agent.context(observation)."
            )
        given = named_leaves(params)
        for name, var in self.weights.items():
            found, needed = getattr(given.get(name), "shape", "none"), spec(var).shape
            if found != needed:
                raise InputError(
                    f"For the weights {name}, the network needs {needed} but has {found}."
                )
        weights = {var: given[name] for name, var in self.weights.items()}

        def for_one(*row: Array) -> list[Array]:
            return self.flow.run(wanted, weights | dict(zip(known, row, strict=True)))

        return jax.vmap(for_one)(*known.values())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class RenewableNetwork(SplitNetwork):
    """One that can also draw untrained weights, which baselines and rewiring need."""

    draw: Callable[[PRNGKeyArray], dict[str, Array]]
    trainable: frozenset[str]

    def init_params(self, key: PRNGKeyArray) -> Params:
        drawn = self.draw(key)
        return {name: drawn.get(name, jnp.zeros_like(spec)) for name, spec in self.specs.items()}

    def readout_layers(self, site: str) -> tuple[str, ...]:
        """A weight that is also used before the site belongs to the trunk."""
        require_choice("site", site, self.sites)
        cut = [self.sites[site]]
        after = self.flow.sources(jax.tree.leaves(self.policy), cut) - self.flow.sources(cut)
        return tuple(n for n, var in self.weights.items() if var in after and n in self.trainable)


def chain(
    flow: Dataflow,
    observed: list[Var],
    frame: list[Var],
    named: dict[str, Value],
    policy: list[Value],
    skips: bool,
) -> tuple[dict[str, Var], tuple[int, ...]]:
    """All sites in order, and the parts of the observation that must be carried past them.

    `frame` is what is `observed`, less any memory. Unless `skips` are allowed, nothing that feeds
    a site may also reach the policy round it.
    """
    for name, site in named.items():
        seen = flow.sources([site]) & set(observed)
        if not seen:
            raise InputError(f"The site {name!r} does not depend on the observation.")
        if site not in flow.sources(policy, [site]):
            raise InputError(
                f"The site {name!r} does not lead to the policy; it may be part of the critic."
            )
        if not skips and (flow.sources(policy, [site]) - {site}) & seen:
            raise InputError(
                f"The policy cannot be split at {name!r}: a skip connection or a parallel branch "
                "goes round it. Name a layer before the paths part or after they join."
            )
    sites = dict(sorted(named.items(), key=lambda item: flow.step(item[1])))
    for (before, early), (after, late) in itertools.pairwise(sites.items()):
        if early not in flow.sources([late], [early]):
            raise InputError(
                f"The sites {before!r} and {after!r} lie on parallel branches; keep one of them."
            )
    if len(sites) == 1:
        # Rewiring retrains all after the last site but one, which must not mean the whole network.
        ((name, site),) = sites.items()
        sites = {"pre": site, "fc" if name == "pre" else name: site}
    first = next(iter(sites.values()))
    entrance = _input_site(flow, frame, first, policy)
    if entrance is not None:
        sites, first = {"input": entrance, **sites}, entrance
    late_parts = flow.sources(policy, [first]) - {first}
    return sites, tuple(index for index, part in enumerate(observed) if part in late_parts)


def _input_site(flow: Dataflow, observed: list[Var], first: Var, policy: list[Value]) -> Var | None:
    """The one array, or else the one image, that feeds the first site, once it is floats."""
    feeding = [part for part in observed if part in flow.sources([first])]
    if len(feeding) > 1:
        feeding = [part for part in feeding if _is_image(spec(part).shape)]
    if len(feeding) != 1 or feeding[0] in flow.sources(policy, [first]) - {first}:
        return None
    value, operations = feeding[0], flow.operations([first])
    while len(readers := _readers(operations, value)) == 1 and _only_arranges(readers[0]):
        value = readers[0].outvars[0]
    return value if is_float(value.aval) else None


def _only_arranges(operation: Any) -> bool:
    """Whether it turns integers into floats, or moves an image's channels to the end."""
    if operation.primitive.name == "convert_element_type":
        return is_float(operation.outvars[0].aval) and not is_float(operation.invars[0].aval)
    moved = tuple(operation.params.get("permutation", ()))
    return operation.primitive.name == "transpose" and moved == (0, 2, 3, 1)


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 or sum(size > 1 for size in shape[:-1]) == 2


def _readers(operations: Sequence[Any], value: Var) -> list[Any]:
    return [operation for operation in operations if value in variables(operation.invars)]
