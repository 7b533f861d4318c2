"""Which parts of an agent's step depend on its memory, read from the traced program."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jaxtyping import Array, Bool, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.memory import as_vectors, repeated
from gmjax.agents.observations import batch_spec, measuring_chunk
from gmjax.engine.rows import length
from gmjax.engine.table import Table, digests, empty_table, looked_up
from gmjax.runtime import backend

_NEW_FRAMES = 8  # at once on a CPU, where all but the first few steps meet hardly any


def trunk_table(agent: Agent, most: int) -> dict[str, Table]:
    """For the last hidden site that depends on the frame alone, if there is one.

    Frames repeat far more than memories do, so those layers need see each only once.
    """
    names = tuple(name for name in agent.network.site_names if name != "input")
    reads = _reads(agent, lambda given: list(stepped(agent, given, names, {})[0].values()))
    free = [name for name, parts in zip(names, reads, strict=True) if not parts]
    specs = {x: jax.ShapeDtypeStruct(agent.sites[x], jnp.float32) for x in free[-1:]}
    return {site: empty_table(spec, most) for site, spec in specs.items()}


def through_trunk(
    agent: Agent, tables: dict[str, Table], frames: PyTree, needed: Bool[Array, " n"]
) -> tuple[dict[str, Table], dict[str, Array]]:
    """Traced: the tables after these frames, and the activations that are then known."""
    if not tables:
        return {}, {}
    ((site, table),) = tables.items()

    def trunk(frames: PyTree) -> Array:
        given = agent.given(frames, repeated(agent.initial_memory, length(frames)))
        return stepped(agent, given, (site,), {})[0][site]

    chunk = min(_NEW_FRAMES if backend.on_cpu() else measuring_chunk(agent.network), len(needed))
    table, h = looked_up(table, trunk, frames, digests(frames), needed, chunk)
    return {site: table}, {site: h}


def acting_units(agent: Agent) -> Bool[np.ndarray, " units"]:
    """The units of the site "memory" that can ever reach the policy; a critic's own cannot."""
    parts, structure = jax.tree.flatten(agent.initial_memory)
    reads = _reads(agent, lambda given: stepped(agent, given, (), {})[1:])
    acting = set[int]().union(*reads[: -len(parts)])
    for _ in parts:
        acting = acting.union(*(reads[index - len(parts)] for index in acting))
    marks = (np.full((1, *x.shape), i in acting, x.dtype) for i, x in enumerate(parts))
    return np.asarray(as_vectors(jax.tree.unflatten(structure, marks)))[0] > 0


def _reads(agent: Agent, function: Callable[[PyTree], PyTree]) -> list[set[int]]:
    """For each array that `function` gives, the arrays of the memory that it may depend on."""
    frames, memory = batch_spec(agent.observation_spec), batch_spec(agent.initial_memory)
    program = jax.make_jaxpr(lambda *x: function(agent.given(*x)))(frames, memory).jaxpr
    reads = {x: {i} for i, x in enumerate(program.invars[len(jax.tree.leaves(frames)) :])}

    def of(value: Any) -> set[int]:
        return set() if isinstance(value, Literal) else reads.get(value, set())

    for operation in program.eqns:
        reads |= dict.fromkeys(operation.outvars, set[int]().union(*map(of, operation.invars)))
    return list(map(of, program.outvars))
