"""Learning through time: which parts of an agent its memory involves, and batches of episodes."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.memory import repeated
from gmjax.agents.networks.recurrent import Recurrent, through_time
from gmjax.agents.observations import batch_spec
from gmjax.agents.wrap.dataflow import Dataflow, variables
from gmjax.engine.unrolling import Time
from gmjax.kernels import Distribution

_SHORTEST_LANE = 32  # steps; each length is a program of its own


class _Wiring(NamedTuple):
    feeding: PyTree[bool]  # for each array of `params`, whether the next memory depends on it
    memoryless: tuple[str, ...]  # the sites that the present frame alone decides


def readout_feeds_memory(agent: Agent, site: str) -> bool:
    """Whether other layers after `site` would make the agent remember something else."""
    if not agent.has_memory:
        return False
    feeding = _wiring(agent).feeding
    return any(jax.tree.leaves([feeding[layer] for layer in agent.readout_layers(site)]))


def policies(
    agent: Agent,
    observations: PyTree,
    time: Int[Array, "lanes steps"],
    stored: dict[str, Float[Array, "lanes steps *site"]],
) -> Distribution:
    """The policy at each step of lanes in which episodes follow one another, each from time 0.

    `stored` activations are used only where the memory has no part in them, since it has changed.
    """
    initial, restarts = agent.initial_memory, jnp.roll(time == 0, -1, axis=1)
    first = repeated(initial, len(time))
    if isinstance(agent.network, Recurrent) and not agent.interventions:
        return agent.network.training_sequences(agent.params, observations, first, restarts)[0][0]
    # These layers take all steps as one batch. Those that nothing reads are compiled away.
    flat = jax.tree.map(lambda x: x.reshape(time.size, *x.shape[2:]), (observations, stored))
    pairs = flat[0], repeated(initial, time.size)
    known = stepped(agent, pairs, _wiring(agent).memoryless, flat[1])[0]
    known = jax.tree.map(lambda x: x.reshape(*time.shape, *x.shape[1:]), known)

    def step(now: tuple[PyTree, dict[str, Array]], memory: PyTree) -> tuple[Distribution, PyTree]:
        _, policy, memory = stepped(agent, (now[0], memory), (), now[1])
        return policy.canonical(), memory

    return through_time(step, (observations, known), first, initial, restarts)[0]


def batch_shape(time: Time, frames: int) -> tuple[int, int]:
    """Lanes and steps of about so many frames in all, or else one lane for the longest episode."""
    steps = max(_SHORTEST_LANE, 1 << int(time.max()).bit_length())
    return max(frames // steps, 1), steps


def packed(time: Time, steps: int, generator: np.random.Generator) -> Int[np.ndarray, " rows"]:
    """Every row once, as shuffled whole episodes in lanes of `steps`, which -1 fills up."""
    starts = np.flatnonzero(time == 0)
    order = generator.permutation(len(starts))
    places, end = np.zeros(len(starts), int), 0
    for episode, size in zip(order, np.diff(starts, append=len(time))[order], strict=True):
        places[episode] = end if end % steps + size <= steps else end + -end % steps
        end = places[episode] + size
    rows = np.full(end + -end % steps, -1)
    rows[places[np.cumsum(time == 0) - 1] + time] = np.arange(len(time))
    return rows


def _wiring(agent: Agent) -> _Wiring:
    leaves, structure = jax.tree.flatten(agent)
    specs = (jax.ShapeDtypeStruct(np.shape(x), jax.typeof(x).dtype) for x in leaves)
    return _traced(structure, tuple(specs))


@functools.lru_cache(maxsize=64)
def _traced(structure: Any, specs: tuple[jax.ShapeDtypeStruct, ...]) -> _Wiring:
    """From the program and not from a gradient, which is also 0 where a gate happens to be shut."""
    agent = jax.tree.unflatten(structure, specs)
    arguments = agent, batch_spec(agent.network.observation_spec)
    names = tuple(agent.network.site_names)

    def sites_and_memory(agent: Agent, pairs: PyTree) -> PyTree:
        return stepped(agent, pairs, names, {})[::2]

    program, results = jax.make_jaxpr(sites_and_memory, return_shape=True)(*arguments)
    flow = Dataflow(program)
    agent, (_, memory) = jax.tree.unflatten(jax.tree.structure(arguments), flow.inputs)
    sites, after = jax.tree.unflatten(jax.tree.structure(results), flow.outputs)
    feeding = flow.sources(jax.tree.leaves(after))
    reading = flow.downstream(jax.tree.leaves(memory))
    return _Wiring(
        jax.tree.map(feeding.__contains__, agent.params),
        tuple(name for name in names if reading.isdisjoint(variables([sites[name]]))),
    )
