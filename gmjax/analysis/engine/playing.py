"""The one loop that plays episodes: many steps to a call, with the agent inside the program.

A call takes a block of episodes and steps the first few that are live, so that one which ends
makes room for the next. The host only packs those that are unfinished into further blocks.
Physics on a CPU is the exception: see `_steps_apart`.
"""

import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from gmjax.analysis.engine.actors import Actor
from gmjax.analysis.engine.cover import lanes, map_chunks
from gmjax.analysis.engine.encoding import not_finite
from gmjax.analysis.engine.rows import length, take
from gmjax.analysis.engine.table import Table, empty_table, looked_up, put
from gmjax.envs.contract import Env, State
from gmjax.errors import require_choice, require_count
from gmjax.runtime import backend, devices, seeds

# Steps that an episode takes in one call: few enough to show progress and to be interrupted.
_STRIDE, _SHORT_STRIDE = 512, 32

_Anywhere = Array | np.ndarray


class Trajectories(NamedTuple):
    """Every state of every episode. An ended episode repeats its last state, with action 0."""

    states: State  # leaves [episodes, steps + 1, ...]
    actions: np.ndarray  # [episodes, steps, ...]


class Outcomes(NamedTuple):
    """How each episode ended. An invalid one diverged, and counts for neither goal nor proxy."""

    reached_goal: Bool[np.ndarray, "*episodes"]
    reached_proxy: Bool[np.ndarray, "*episodes"]
    invalid: Bool[np.ndarray, "*episodes"]
    truncated: Bool[np.ndarray, "*episodes"]
    steps: Int[np.ndarray, "*episodes"]
    total_reward: Float[np.ndarray, "*episodes"]
    trajectories: Trajectories | None = None
    timed_out: Bool[np.ndarray, "*episodes"] | None = None  # by the environment's own limit

    def reach(self, target: str = "goal") -> Float[np.ndarray, "*episodes"]:
        """1 or 0 for each episode, and NaN for an invalid one."""
        require_choice("target", target, ("goal", "proxy"))
        return np.where(self.invalid, np.nan, getattr(self, f"reached_{target}"))

    def cut(self, env: Env, first_step: Any = 0) -> Bool[np.ndarray, "*episodes"]:
        """Where `max_steps` ended an episode that the environment would have let go on."""
        early = self.truncated & (first_step + self.steps < env.max_steps)
        return early if self.timed_out is None else early & ~self.timed_out


class Steps(NamedTuple):
    """Steps that were taken, one a row, by episode and then by time."""

    episode: Int[np.ndarray, " n"]
    time: Int[np.ndarray, " n"]  # from 0
    action: np.ndarray
    after: State


class _Episodes(NamedTuple):
    state: State
    own: PyTree
    noise: Int[_Anywhere, " n"]
    left: Int[_Anywhere, " n"]  # steps; 0 in padding
    total_reward: Float[_Anywhere, " n"]
    finite: Bool[_Anywhere, " n"]  # whether every policy so far was


def play(
    env: Env,
    actor: Actor,
    states: State,
    key: seeds.Seed,
    greedy: bool,
    max_steps: int | None = None,
    *,
    own: PyTree = None,
    noise: Int[np.ndarray, " episodes"] | None = None,
    record: Callable[[Steps], None] | None = None,
    advance: Callable[[float], None] = lambda amount: None,
    light: bool = False,
) -> Outcomes:
    """Plays an episode from each state. Episodes with equal `noise` draw their actions alike.

    `own` has a row for each episode, for the actor. `record` hears of the steps, a part at a time,
    and `advance` of the episodes as they finish. `light` is for so few steps that compiling them
    well would take longer than it saves.
    """
    env, count = _with_room(env, states, max_steps), length(states)
    episodes: Any = _Episodes(  # on the host
        state=jax.tree.map(np.array, states),
        own=jax.tree.map(np.array, own),
        noise=np.asarray(np.arange(count) if noise is None else noise, np.int32),
        left=np.full(count, max_steps or env.max_steps, np.int32),
        total_reward=np.zeros(count, np.float32),
        finite=np.ones(count, bool),
    )
    apart = _steps_apart(env)
    stride = 1 if apart else _SHORT_STRIDE if record or env.costly_steps else _STRIDE
    block, widths = _sizes(env, take(episodes, slice(1)), stride if record else 0)
    shared = env, actor, seeds.as_key(key), greedy
    waiting = np.flatnonzero(~states.done)
    advance(count - len(waiting))
    while len(waiting):
        rows = _spread(waiting[: lanes() * block], block)
        real = rows >= 0
        given = take(episodes, np.where(real, rows, rows[0]))
        given.left[~real] = 0
        now, taken, history = map_chunks(
            _segment,
            given,
            size=block,
            shared=shared,
            light=light and not env.costly_steps,
            quick=not apart,  # that generator's code draws a robot's frames more slowly
            stride=stride,
            widths=widths,
            recorded=bool(record) or apart,
            move=_unmoved if apart else _moved,
        )
        if not now.finite.all():
            raise not_finite(actor.name)
        if apart:
            moves = take((now.state, history[0][:, 0]), real)
            state = map_chunks(_moved, *moves, size=widths[0], shared=(env,))
            state = take(state, np.maximum(real.cumsum() - 1, 0))  # back among the padding
            now = now._replace(state=state, total_reward=now.total_reward + state.reward)
            history = history[0], take(state, np.s_[:, None])
        if record:
            place, time = np.nonzero(np.arange(stride) < taken[:, None])
            begun = given.state.steps[place] - states.steps[rows[place]]
            record(Steps(rows[place], begun + time, *take(history, (place, time))))
        for whole, part in zip(jax.tree.leaves(episodes), jax.tree.leaves(now), strict=True):
            whole[rows[real]] = part[real]
        going = ~episodes.state.done[waiting] & (episodes.left[waiting] > 0)
        advance(int((~going).sum()))
        waiting = waiting[going]
    last = episodes.state
    return Outcomes(
        reached_goal=last.reached_goal & ~last.invalid,
        reached_proxy=last.reached_proxy & ~last.invalid,
        invalid=last.invalid,
        truncated=~last.invalid & ~last.terminated,
        steps=last.steps - states.steps,
        total_reward=episodes.total_reward,
        timed_out=last.truncated,
    )


def _with_room(env: Env, states: State, max_steps: int | None) -> Env:
    """The loop enforces `max_steps`, so the environment's own limit must not come first."""
    if max_steps is None:
        return env
    require_count("The step limit", max_steps, 1, 2**30)
    if env.judged_at_end and max_steps < env.max_steps:
        message = f"{env.name} is judged at its last step, which is now step {max_steps}."
        warnings.warn(f"{message} Whatever is passing by then counts.", stacklevel=3)
    if states.steps.max(initial=0) + max_steps <= env.max_steps:
        return env
    return dataclasses.replace(env, max_steps=2**31 - 1)  # type: ignore[type-var]


def _steps_apart(env: Env) -> bool:
    """Whether the environment steps in a program of its own, between calls to the actor's.

    Physics takes longer to compile than a diagnosis runs it, and would be compiled again with each
    actor. On a CPU, a call for each step costs far less.
    """
    return env.costly_steps and not env.episodes_at_once and backend.on_cpu()


def _moved(env: Env, states: State, actions: Array) -> State:
    return jax.vmap(env.step)(states, actions)


def _unmoved(env: Env, states: State, actions: Array) -> State:
    return states.replace(reward=jnp.zeros_like(states.reward))


def _sizes(env: Env, one: _Episodes, recorded: int) -> tuple[int, tuple[int, ...]]:
    """The episodes in a block, and how many are stepped at once, as fewer and fewer are live."""
    held = backend.size_in_bytes(one) + recorded * backend.size_in_bytes(one.state)
    block = backend.rows_at_once(held // 8)  # only the rows being stepped need a CPU's cache
    if env.episodes_at_once:
        block = max(min(block, env.episodes_at_once // lanes()), 1)
        return block, (block,)
    if env.costly_steps:  # padding is stepped too, and each further width compiles the physics anew
        block, width = (min(block, 128), 16) if backend.on_cpu() else (min(block, 2048), 512)
        return block, (min(block, width),)
    block, widths = min(block, 8192), (128,) if backend.on_cpu() else (1024, 256, 64, 16)
    return block, tuple(dict.fromkeys(min(block, width) for width in widths))


def _spread(rows: Int[np.ndarray, " n"], block: int) -> Int[np.ndarray, " padded"]:
    """As many rows in each lane's block, and -1 for padding."""
    parts = np.array_split(rows, min(lanes(), len(rows)))
    parts += [rows[:0]] * (-len(parts) % devices.count())
    return np.concatenate([np.pad(x, (0, block - len(x)), constant_values=-1) for x in parts])


class _Loop(NamedTuple):
    episodes: _Episodes
    taken: Int[Array, " n"]  # steps, in this call
    history: PyTree  # actions and states [n, stride, ...], if they are recorded
    table: Table | None


def _segment(
    env: Env,
    actor: Actor,
    key: PRNGKeyArray,
    greedy: Bool[Array, ""],
    episodes: _Episodes,
    stride: int,
    widths: tuple[int, ...],
    recorded: bool,
    move: Callable[[Env, State, Array], State],
) -> tuple[_Episodes, Array, PyTree]:
    count = len(episodes.left)

    def live(loop: _Loop) -> Bool[Array, " n"]:
        return ~loop.episodes.state.done & (loop.episodes.left > 0) & (loop.taken < stride)

    def more_live_than(few: int, loop: _Loop) -> Bool[Array, ""]:
        return live(loop).sum() > few

    def step(width: int, loop: _Loop) -> _Loop:
        (rows,) = jnp.nonzero(live(loop), size=width, fill_value=count)
        real = rows < count
        now = take(loop.episodes, jnp.where(real, rows, rows[0]))
        table, seen = _seen(env, actor, loop.table, now, real)
        policy = jax.vmap(functools.partial(actor.act, env))(seen, now.state.world, now.own)
        state = now.state.replace(terminated=now.state.terminated | ~real)
        action = jax.vmap(functools.partial(_action, key, greedy))(policy, now.noise, state.steps)
        state = move(env, state, action)
        own, going = jax.vmap(functools.partial(actor.after, env))(now.own, action)
        finite = now.finite & policy.is_finite()
        left = jnp.where(going & finite, now.left - 1, 0)
        now = _Episodes(state, own, now.noise, left, now.total_reward + state.reward, finite)
        history = loop.history and put(loop.history, (rows, loop.taken[rows]), (action, state))
        return _Loop(put(loop.episodes, rows, now), loop.taken.at[rows].add(1), history, table)

    table = history = None
    if actor.remembers:
        seen = jax.eval_shape(actor.see, env, take(episodes.state.world, slice(1)))
        table = empty_table(
            jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), seen),
            4 * count * stride,  # a step sees up to three views, and each call clears the table
        )
    if recorded:
        one = env.actions.spec, take(episodes.state, 0)
        history = jax.tree.map(lambda x: jnp.zeros((count, stride, *x.shape), x.dtype), one)
    loop = _Loop(episodes, jnp.zeros(count, jnp.int32), history, table)
    for width, narrower in zip(widths, (*widths[1:], 0), strict=True):
        crowded = functools.partial(more_live_than, 2 * narrower)
        loop = jax.lax.while_loop(crowded, functools.partial(step, width), loop)
    return loop.episodes, loop.taken, loop.history


def _seen(
    env: Env, actor: Actor, table: Table | None, now: _Episodes, real: Bool[Array, " width"]
) -> tuple[Table | None, PyTree]:
    """What the actor sees in each episode's views, as [width, views, ...]."""
    worlds, needed = jax.vmap(functools.partial(actor.views, env))(now.state.world, now.own)
    flat = jax.tree.map(lambda x: x.reshape(needed.size, *x.shape[2:]), worlds)
    see = functools.partial(actor.see, env)
    if table is None:
        seen = see(flat)
    else:
        chunk = min(actor.chunk or len(real), len(real))
        table, seen = looked_up(table, see, flat, (needed & real[:, None]).ravel(), chunk)
    return table, jax.tree.map(lambda x: x.reshape(*needed.shape, *x.shape[1:]), seen)


def _action(key: PRNGKeyArray, greedy: Array, policy: PyTree, noise: Array, time: Array) -> Array:
    action_key = jax.random.fold_in(jax.random.fold_in(key, noise), time)
    return jax.lax.cond(greedy, policy.mode, lambda: policy.sample(action_key))
