"""Learning through time: when it is needed, the policy along episodes, and their batches."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.memory import repeated
from gmjax.agents.networks.recurrent import Recurrent, through_time
from gmjax.engine.dependence import wiring
from gmjax.engine.unrolling import Time
from gmjax.kernels import Distribution

_SHORTEST_LANE = 32  # steps; each length is a program of its own


def readout_feeds_memory(agent: Agent, site: str) -> bool:
    """Whether other layers after `site` would make the agent remember something else."""
    if not agent.has_memory:
        return False
    feeding = wiring(agent).feeding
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
    known = stepped(agent, pairs, wiring(agent).memoryless, flat[1])[0]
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
