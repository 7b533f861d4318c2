"""Reach under sampled actions without sampling, where a level's worlds can be listed.

Each world that an episode can get to is encoded once. The policy then makes a Markov chain of
them, and the chances are computed backward from the time limit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree
from scipy import special

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, as_bank
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import encode
from gmjax.analysis.engine.rows import blocks, concatenate, content_keys, length, take
from gmjax.analysis.fit import require_fit
from gmjax.envs.contract import Env, State, Transition
from gmjax.errors import InputError, require_count
from gmjax.runtime import progress

MAX_WORLDS = 4096  # that one state may lead to, on average over a block
_BLOCK = 128
_KEYS = 8


class Reach(NamedTuple):
    """For each state, the expected values of what `rollout` gives for one episode."""

    goal: Float[np.ndarray, " states"]
    proxy: Float[np.ndarray, " states"]  # the proxy, and never the goal
    truncated: Float[np.ndarray, " states"]
    steps: Float[np.ndarray, " states"]


class _Chain(NamedTuple):
    worlds: PyTree
    after: Int[np.ndarray, "worlds actions"]  # the next world; -1 if the episode has terminated
    goal: Bool[np.ndarray, "worlds actions"]
    proxy: Bool[np.ndarray, "worlds actions"]


def exact_reach(
    env: Env, agent: Agent, bank: Bank | State, *, max_steps: int | None = None
) -> Reach:
    """The chance of each outcome from each state, for an environment that is `tabular`.

    `max_steps` counts from the bank's states and replaces the environment's time limit.
    """
    require_fit(env, agent)
    if not (env.tabular and env.actions.kind == "categorical") or env.judged_at_end:
        raise InputError(
            f"Exact reach needs a tabular environment, such as the mazes; {env.name} is not."
        )
    if max_steps is not None:
        require_count("The step limit", max_steps, 1, 2**30)
    states, parts = as_bank(env, bank).states, []
    with progress.task(f"Solving {agent.name}", length(states)) as advance:
        for block in blocks(length(states), _BLOCK):
            parts.append(_reach(env, agent, take(states, block), max_steps))
            advance(block.stop - block.start)
    return concatenate(parts)


def _reach(env: Env, agent: Agent, states: State, max_steps: int | None) -> Reach:
    horizons = np.full(length(states), max_steps) if max_steps else env.max_steps - states.steps
    horizons = np.where(states.done, 0, np.maximum(horizons, 1))
    chain, starts = _explore(env, states.world, horizons.max(initial=0))
    logits = encode(env, agent, chain.worlds).policy.logits  # type: ignore[union-attr]
    policy = special.softmax(np.float64(logits), axis=-1)

    # With no step left: the goal, either target, still running, and steps taken. The last two
    # columns stand for a world that only the last step gets to, and for a terminated episode.
    values, after = np.zeros((4, len(policy) + 2)), np.minimum(chain.after, len(policy))
    values[2, :-1] = 1
    found = np.zeros((4, len(starts)))
    for left in range(1, horizons.max(initial=0) + 1):
        goal, either, running, steps = values[:, after]
        goal, either = np.where(chain.goal, 1, goal), np.where(chain.goal | chain.proxy, 1, either)
        values[:, :-2] = np.einsum("wa,vwa->vw", policy, [goal, either, running, steps + 1])
        found[:, horizons == left] = values[:, starts[horizons == left]]
    goal = np.where(states.reached_goal, 1, found[0])
    either = np.where(states.reached_goal | states.touched_proxy, 1, found[1])
    chances = np.clip([goal, either - goal, np.where(states.truncated, 1, found[2])], 0, 1)
    return Reach(*np.where(states.invalid, np.nan, [*chances, found[3]]))


def _explore(env: Env, starts: PyTree, steps: int) -> tuple[_Chain, Int[np.ndarray, " states"]]:
    """A breadth-first search of so many steps, and each start's place in the chain."""
    numbers: dict[bytes, int] = {}

    def number(batch: PyTree) -> tuple[np.ndarray, PyTree]:
        """Each world's number, and those that had none before."""
        known = len(numbers)
        found = np.array([numbers.setdefault(k, len(numbers)) for k in content_keys(batch)], int)
        distinct, first = np.unique(found, return_index=True)
        return found, take(batch, first[distinct >= known])

    places, front = number(starts)
    layers: list[_Chain] = []
    while not layers or (length(front) and len(layers) < steps):
        if len(numbers) > MAX_WORLDS * max(length(starts), 1):
            raise InputError(f"A level of {env.name} has over {MAX_WORLDS:,} worlds to list.")
        change, varies = worlds.each(env, _every_action, front)
        if varies.any():
            raise InputError(f"{env.name} is declared tabular, but its steps depend on their key.")
        if change.invalid.any():
            raise InputError(f"Exact reach cannot leave out the invalid steps of {env.name}.")
        after = np.full(change.terminated.shape, -1)
        after[~change.terminated], fresh = number(take(change.world, ~change.terminated))
        layers.append(_Chain(front, after, change.goal, change.proxy))
        front = fresh
    return concatenate(layers), places


def _every_action(env: Env, world: PyTree) -> tuple[Transition, Bool[jax.Array, " actions"]]:
    """Each action's effect, and whether a few other keys show it to be random."""

    def step(action: jax.Array, key: jax.Array) -> Transition:
        change = env.advance(world, action, jax.random.fold_in(key, action))
        return Transition(change.world, 0.0, *(jnp.asarray(x, bool) for x in change[2:]))

    def tried(action: jax.Array) -> tuple[Transition, jax.Array]:
        changes = jax.vmap(step, (None, 0))(action, jax.random.split(jax.random.key(0), _KEYS))
        varies = jnp.stack([jnp.any(x != x[:1]) for x in jax.tree.leaves(changes)]).any()
        return take(changes, 0), varies

    return jax.vmap(tried)(jnp.arange(env.actions.size))
