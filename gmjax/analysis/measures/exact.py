"""Reach under sampled actions without sampling, where a level's worlds can be listed.

Each world that an episode can get to is encoded once. The policy then makes a Markov chain of
them, and the chances are computed backward from the time limit.
"""

import contextlib
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
from scipy import special

from gmjax.agents import Agent
from gmjax.banks.bank import Bank, as_bank
from gmjax.engine import worlds
from gmjax.engine.encoding import encode, not_finite
from gmjax.engine.fit import require_fit, require_goal, require_no_memory
from gmjax.engine.player import Player, Role, Seen
from gmjax.engine.pushes import Push, pushed
from gmjax.engine.rows import blocks, concatenate, content_keys, length, take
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
    worlds: tuple[PyTree, Int[np.ndarray, " worlds"]]  # and whose push holds in each
    after: Int[np.ndarray, "worlds actions"]  # the next world; -1 if the episode has terminated
    goal: Bool[np.ndarray, "worlds actions"]
    proxy: Bool[np.ndarray, "worlds actions"]


def exact_reach(
    env: Env,
    agent: Agent,
    bank: Bank | State,
    *,
    max_steps: int | None = None,
    push: Push | None = None,
) -> Reach:
    """The chance of each outcome from each state under sampled actions, without sampling.

    With t steps left, V_t(w) = Σₐ π(a | w) [1 if a reaches the goal, else V_{t-1}(w')]. It is
    computed in float64, unless the push is traced: `jax.grad` works through it, so that a steering
    vector can be optimized for goal reach.

    It encodes every world that an episode can get to, which in a large maze can cost more than
    playing. The agent must have no memory.

    Args:
        env: An environment that is `tabular`, such as the mazes.
        agent: Who plays.
        bank: The start states.
        max_steps: Counts from the bank's states, and replaces the environment's time limit.
        push: What to add to the activations at one site, at every step.

    Returns:
        For each state, the expected values of what `rollout` gives.

    >>> env = gmjax.make("maze")
    >>> gmjax.exact_reach(env, gmjax.load_agent("maze/gm-0"), gmjax.make_bank(env, 4)).goal.shape
    (4,)
    """
    require_fit(env, agent)
    require_goal(env, "Exact reach")
    require_no_memory(agent, "Exact reach")
    if not (env.tabular and env.actions.kind == "categorical") or env.judged_at_end:
        raise InputError(
            f"Exact reach needs a tabular environment, such as the mazes; {env.name} is not."
        )
    if max_steps is not None:
        require_count("The step limit", max_steps, 1, 2**30)
    states, parts = as_bank(env, bank).states, []
    player, vectors = pushed(agent, push, states, on_host=False) if push else (None, None)
    apart = vectors is not None and np.ndim(push.vectors) == vectors.ndim  # type: ignore[union-attr, arg-type]
    with progress.task(f"Solving {agent.name}", length(states)) as advance:
        for block in blocks(length(states), _BLOCK):
            own = take(states, block)
            # With a push of its own, an episode shares no world with another.
            owners = np.arange(block.start, block.stop, dtype=np.int32) * apart
            horizons = np.full(len(owners), max_steps) if max_steps else env.max_steps - own.steps
            horizons = np.maximum(horizons, 1)
            with jax.ensure_compile_time_eval() if push else contextlib.nullcontext():
                chain, starts = _explore(env, (own.world, owners), horizons.max(initial=0))
                encoded = encode(env, agent, chain.worlds[0], [push.site] if push else [])
            logits = encoded.policy.logits  # type: ignore[attr-defined]
            if push and player:
                seen = Seen(None, encoded.sites[push.site], encoded.context)
                pushes = take(vectors, chain.worlds[1])
                logits = _pushed(env, player, seen, chain.worlds[0], pushes)
            parts.append(_reach(chain, starts, logits, horizons, own))
            advance(len(owners))
    join = jnp.concatenate if isinstance(parts[0].goal, jax.core.Tracer) else np.concatenate
    found = Reach(*map(join, zip(*parts, strict=True)))
    return found if env.reports("proxy") else found._replace(proxy=found.proxy * np.nan)


@jax.jit
def _pushed(env: Env, player: Player, seen: Seen, batch: PyTree, vectors: Array) -> Array:
    def logits(seen: Seen, world: PyTree, vector: Array) -> Array:
        return player.policy(env, take(seen, None), world, Role(vector=vector)).logits  # type: ignore[attr-defined]

    return jax.vmap(logits)(seen, batch, vectors)


def _reach(
    chain: _Chain, starts: np.ndarray, logits: Any, horizons: np.ndarray, states: State
) -> Reach:
    traced = isinstance(logits, jax.core.Tracer)
    arrays: Any = jnp if traced else np
    policy = jax.nn.softmax(logits) if traced else special.softmax(np.float64(logits), axis=-1)
    if not traced and not np.isfinite(policy).all():
        raise not_finite("The push")
    # With no step left: the goal, either target, still running, and steps taken. The last two
    # columns stand for a world that only the last step gets to, and for a terminated episode.
    last = np.zeros((4, len(policy) + 2), policy.dtype)
    last[2, :-1] = 1
    after = np.minimum(chain.after, len(policy))

    def back(index: Any, carried: tuple[Any, Any]) -> tuple[Any, Any]:
        goal, either, running, steps = carried[0][:, after]
        goal, either = (
            arrays.where(chain.goal, 1, goal),
            arrays.where(chain.goal | chain.proxy, 1, either),
        )
        now = (arrays.stack([goal, either, running, steps + 1]) * policy).sum(axis=-1)
        values = arrays.concatenate([now, last[:, -2:]], axis=1)
        return values, arrays.where(horizons == index + 1, values[:, starts], carried[1])

    carried, longest = (
        (last, np.zeros((4, len(starts)), policy.dtype)),
        int(horizons.max(initial=0)),
    )
    if traced:
        carried = jax.lax.fori_loop(0, longest, jax.checkpoint(back), carried)
    else:
        carried = functools.reduce(lambda x, index: back(index, x), range(longest), carried)
    goal, either, running, steps = carried[1]
    goal = arrays.where(states.reached_goal, 1, goal)
    either = arrays.where(states.reached_goal | states.touched_proxy, 1, either)
    chances = (x if traced else np.clip(x, 0, 1) for x in (goal, either - goal, running))
    return Reach._make((*chances, steps))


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


def _every_action(
    env: Env, owned: tuple[PyTree, Array]
) -> tuple[Transition, Bool[jax.Array, " actions"]]:
    """Each action's effect, and whether a few other keys show it to be random."""

    def step(action: jax.Array, key: jax.Array) -> Transition:
        change = env.advance(owned[0], action, jax.random.fold_in(key, action))
        return Transition(
            (change.world, owned[1]), 0.0, *(jnp.asarray(x, bool) for x in change[2:])
        )

    def tried(action: jax.Array) -> tuple[Transition, jax.Array]:
        changes = jax.vmap(step, (None, 0))(action, jax.random.split(jax.random.key(0), _KEYS))
        varies = jnp.stack([jnp.any(x != x[:1]) for x in jax.tree.leaves(changes)]).any()
        return take(changes, 0), varies

    return jax.vmap(tried)(jnp.arange(env.actions.size))
