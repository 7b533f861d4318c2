"""Which parts of an agent's step depend on its memory, read from the traced program."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.memory import as_vectors
from gmjax.agents.observations import batch_spec
from gmjax.agents.wrap.dataflow import Dataflow, variables


class Wiring(NamedTuple):
    feeding: PyTree[bool]  # for each array of `params`, whether the next memory depends on it
    memoryless: tuple[str, ...]  # the sites that the present frame alone decides
    critics: PyTree[bool]  # for each array of the memory, whether it is a critic's own


def wiring(agent: Agent) -> Wiring:
    leaves, structure = jax.tree.flatten(agent)
    specs = (jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype) for x in leaves)
    return _traced(structure, tuple(specs))


@functools.lru_cache(maxsize=64)
def _traced(structure: Any, specs: tuple[jax.ShapeDtypeStruct, ...]) -> Wiring:
    """From the program and not from a gradient, which is also 0 where a gate happens to be shut."""
    agent = jax.tree.unflatten(structure, specs)
    arguments = agent, batch_spec(agent.network.observation_spec)
    names = tuple(agent.network.site_names)

    def step(agent: Agent, pair: PyTree) -> PyTree:
        return stepped(agent, pair, names, {}), agent._forward(pair)[1]

    program, results = jax.make_jaxpr(step, return_shape=True)(*arguments)
    flow = Dataflow(program)
    agent, (_, memory) = jax.tree.unflatten(jax.tree.structure(arguments), flow.inputs)
    (sites, policy, after), value = jax.tree.unflatten(jax.tree.structure(results), flow.outputs)
    updates = list(zip(*map(jax.tree.leaves, (memory, after)), strict=True))

    def ever_reaching(outputs: PyTree) -> set[Any]:
        found = flow.sources(jax.tree.leaves(outputs))
        for _ in updates:  # one array may pass to another first
            found |= flow.sources([new for old, new in updates if old in found])
        return found.intersection(jax.tree.leaves(memory))

    reading, acting = flow.downstream(jax.tree.leaves(memory)), ever_reaching(policy)
    return Wiring(
        jax.tree.map(flow.sources(jax.tree.leaves(after)).__contains__, agent.params),
        tuple(name for name in names if reading.isdisjoint(variables([sites[name]]))),
        jax.tree.map((ever_reaching(value) - acting if acting else acting).__contains__, memory),
    )


def own_units(agent: Agent) -> Bool[np.ndarray, " units"]:
    """Those of the site "memory" that are not the critic's, if the actor has a memory apart."""
    parts = wiring(agent).critics, agent.initial_memory
    marks = jax.tree.map(lambda theirs, x: np.full((1, *x.shape), theirs, x.dtype), *parts)
    return np.asarray(as_vectors(marks))[0] == 0
