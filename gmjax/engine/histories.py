"""Replays whole episodes for an agent with memory, each beside its twins.

A twin is the same episode with its start edited, and the same actions taken.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from gmjax.agents import Agent
from gmjax.agents.memory import as_vectors, repeated
from gmjax.engine import worlds
from gmjax.engine.chunks import device_chunks
from gmjax.engine.encoding import not_finite
from gmjax.engine.moments import Moment, Twins
from gmjax.engine.player import where
from gmjax.engine.rows import allocate, length, take
from gmjax.engine.table import Table, put
from gmjax.engine.trunks import Stepper
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError
from gmjax.runtime import backend, chunk_sizes, progress, threads
from gmjax.runtime.callbacks import plain_errors

# A lag is the number of steps since an edit last changed a frame. These begin their ranges.
LAGS = np.array([*range(9), *(x * 2**i for i in range(2, 10) for x in (3, 4))])
_LAST_PART = 0.75  # of an episode, from where a cue is taken to be needed if the task cannot say
_LEAST_STEPS = 64  # of the arrays, so that short episodes share a program


class History(NamedTuple):
    """The episodes that a bank's states come from. A state's `steps` is its place in its own."""

    starts: State
    actions: np.ndarray  # [episodes, steps, ...]
    lengths: Int[np.ndarray, " episodes"]
    episode: Int[np.ndarray, " states"]

    def of(self, rows: Any) -> "History":
        """For these states, without the episodes that they leave unused."""
        used, episode = np.unique(self.episode[rows], return_inverse=True)
        return take(self._replace(episode=None), used)._replace(episode=episode)  # type: ignore[arg-type]


class Trace(NamedTuple):
    """How each episode and its twin under one edit, the cue, part over time."""

    lag: Int[Any, "episodes steps"]  # -1 before the cue is first seen, and once either has ended
    moved: Float[Any, "episodes steps edits"]  # total variation; NaN once that twin has ended
    conflict: Bool[Any, "episodes steps"]  # whether goal and proxy call for different actions
    needed: Bool[Any, "episodes steps"]  # out of view, where it should decide the action
    # The episode's memory and the twin's: on entering each range of lags, and when last needed.
    traces: Float[Any, "episodes lags_and_needed 2 units"]
    traced: Bool[Any, "episodes lags_and_needed"]
    lead: Float[Any, " episodes"]  # its return, less what the same actions earn in the twin


class Replayed(NamedTuple):
    moments: Moment  # of each state
    trace: Trace | None


@plain_errors()
def replay(
    env: Env,
    agent: Agent,
    history: History,
    times: Int[np.ndarray, " states"],
    edits: Sequence[Any] = (),
    cue: int | None = None,
) -> Replayed:
    """What the agent remembers at these steps. With the index of a `cue`, also the trace."""
    starts, count = history.starts, length(history.starts)
    changed = [worlds.edited(env, starts.world, edit) for edit in edits]
    versions = [starts, *(starts.replace(world=world) for world, _ in changed)]
    versions = jax.tree.map(lambda *x: np.stack(x, 1), *versions)
    edited = np.stack([np.ones(count, bool), *(applies for _, applies in changed)], 1)
    slot = _places(history.episode)
    wanted = np.full((count, _power_of_two(slot.max(initial=0) + 1)), -1, np.int32)
    wanted[history.episode, slot] = times
    lengths = history.lengths if cue is not None else wanted.max(axis=1) + 1
    steps = _power_of_two(
        max(history.actions.shape[1], history.lengths.max(initial=0), _LEAST_STEPS)
    )
    actions = np.zeros((count, steps, *history.actions.shape[2:]), history.actions.dtype)
    actions[:, : history.actions.shape[1]] = history.actions

    # A block runs for as long as its longest episode.
    order = np.argsort(lengths, kind="stable")
    given = take((versions, edited, actions, lengths.astype(np.int32), wanted), order)
    size = _episodes_at_once(env, edited.shape[1], count)
    options: Any = {"size": size, "shared": (env, agent), "effort": worlds.drawing_effort(env)}
    whole = None
    with progress.task(f"Replaying for {agent.name}", count) as advance:
        for block, part in device_chunks(_replayed, *given, cue=cue, **options):
            whole = allocate(part, count) if whole is None else whole
            for into, rows in zip(*map(jax.tree.leaves, (whole, part)), strict=True):
                into[order[block]] = np.asarray(rows)[: block.stop - block.start]
            advance(block.stop - block.start)
    moments, reached, finite, trace = cast(Any, whole)
    if not finite.all():
        raise not_finite(f"Agent {agent.name!r}")
    if not reached[history.episode, slot].all():
        raise InputError(
            f"Some of the bank's episodes now end sooner in {env.name} than when they were "
            "played. Its rules or its time limit have changed; draw the bank again."
        )
    return Replayed(take(moments, (history.episode, slot)), trace)


def _places(episode: Int[np.ndarray, " states"]) -> Int[np.ndarray, " states"]:
    """Numbers the states of each episode from 0."""
    order = np.argsort(episode, kind="stable")
    return (np.arange(len(order)) - np.searchsorted(episode[order], episode[order]))[
        order.argsort()
    ]


def _power_of_two(least: int) -> int:
    return 1 << int(least - 1).bit_length()


def _episodes_at_once(env: Env, versions: int, count: int) -> int:
    if env.episodes_at_once:
        return max(env.episodes_at_once // threads.lanes() // versions, 1)
    row_bytes = 32 * versions * backend.size_in_bytes(env.observation_spec)
    return chunk_sizes.rows_at_once(row_bytes, 64, count)


class _Loop(NamedTuple):
    time: Int[Array, ""]
    states: State  # [n, versions]
    memory: PyTree
    seen: Bool[Array, "n versions"]
    lag: Int[Array, " n"]
    tables: list[Table]
    moments: Moment  # [n, wanted]
    reached: Bool[Array, "n wanted"]
    finite: Bool[Array, " n"]
    trace: Trace | None


def _replayed(
    env: Env,
    agent: Agent,
    starts: State,
    edited: Bool[Array, "n versions"],
    actions: Array,
    lengths: Int[Array, " n"],
    wanted: Int[Array, "n wanted"],
    cue: int | None,
) -> tuple[Moment, Array, Array, Trace | None]:
    shape, stepper = edited.shape, Stepper(agent, (), edited.size)

    def flat(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(edited.size, *x.shape[2:]), tree)

    def by_episode(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), tree)

    def step(loop: _Loop) -> _Loop:
        time, world = loop.time, loop.states.world
        live = edited & ~loop.states.done & (time < lengths)[:, None]
        live &= live[:, :1]
        frames = jax.vmap(env.render)(flat(world))
        table, (_, *outputs) = stepper(loop.tables, frames, flat(loop.memory), live.ravel())
        policy, memory = by_episode(outputs)
        differs = live & _differ(by_episode(frames))
        seen = loop.seen | differs
        # Rounding can depend on the row, and would leave a trace of what was never seen.
        policy, memory = where(seen, (policy, memory), take((policy, memory), np.s_[:, :1]))
        twins = Twins(*take((world, loop.memory, edited, live, seen), np.s_[:, 1:]))
        now = take(Moment(world, loop.memory), np.s_[:, 0])._replace(twins=twins)
        is_wanted = (wanted == time) & live[:, :1]
        moments = where(is_wanted, take(now, np.s_[:, None]), loop.moments)
        states = flat(loop.states.replace(terminated=~live))
        states = by_episode(jax.vmap(env.step)(states, actions[:, time].repeat(shape[1], axis=0)))
        lag, trace = loop.lag, loop.trace
        if cue is not None and trace is not None:
            lag = jnp.where(differs[:, cue + 1], 0, jnp.where(lag < 0, -1, lag + 1))
            pair = np.s_[:, np.array([0, cue + 1])]
            late = time >= jnp.floor(_LAST_PART * lengths)
            both = take((world, loop.memory), pair)
            counted = jnp.where(live[:, cue + 1], lag, -1)
            trace = _traced(env, trace, time, counted, late, _moved(policy, live), *both)
            lead = (states.reward[:, 0] - states.reward[:, cue + 1]) * edited[:, cue + 1]
            trace = trace._replace(lead=trace.lead + lead)
        finite = loop.finite & (policy.is_finite() | ~live).all(axis=1)
        reached = loop.reached | is_wanted
        found = states, memory, seen, lag, table, moments, reached, finite, trace
        return _Loop(time + 1, *found)

    count = shape[0]
    memory, unseen = by_episode(repeated(agent.initial_memory, edited.size)), jnp.zeros(shape, bool)
    twins = Twins(*take((starts.world, memory, edited, unseen, unseen), np.s_[:, 1:]))
    first = take(Moment(starts.world, memory), np.s_[:, 0])._replace(twins=twins)
    loop = _Loop(
        jnp.int32(0),
        starts,
        memory,
        unseen,
        jnp.full(count, -1, jnp.int32),
        stepper.table(edited.size * actions.shape[1]),
        jax.tree.map(lambda x: x[:, None].repeat(wanted.shape[1], axis=1), first),
        jnp.zeros(wanted.shape, bool),
        jnp.ones(count, bool),
        None if cue is None else _blank_trace(agent, count, shape[1], actions.shape[1]),
    )
    loop = jax.lax.while_loop(lambda x: x.time < lengths.max(), step, loop)
    return loop.moments, loop.reached, loop.finite, loop.trace


def _differ(frames: PyTree) -> Bool[Array, "n versions"]:
    """From the first version. By value and not by bits, in which 0 and -0 differ."""
    parts = (
        (x != x[:, :1]).reshape(*x.shape[:2], -1).any(axis=-1) for x in jax.tree.leaves(frames)
    )
    return functools.reduce(jnp.logical_or, parts)


def _moved(policies: Any, live: Bool[Array, "n versions"]) -> Float[Array, "n edits"]:
    moved = jax.vmap(lambda x: policies[:, 0].total_variation(x), 1, 1)(policies[:, 1:])
    return jnp.where(live[:, 1:], moved, jnp.nan)


def _blank_trace(agent: Agent, count: int, versions: int, steps: int) -> Trace:
    units = agent.sites["memory"][0] if agent.has_memory else 0
    slots = int((steps >= LAGS).sum()) + 1
    return Trace(
        jnp.full((count, steps), -1, jnp.int32),
        jnp.full((count, steps, versions - 1), jnp.nan, jnp.float32),
        jnp.zeros((count, steps), bool),
        jnp.zeros((count, steps), bool),
        jnp.zeros((count, slots, 2, units), jnp.float32),
        jnp.zeros((count, slots), bool),
        jnp.zeros(count, jnp.float32),
    )


def _traced(
    env: Env,
    trace: Trace,
    time: Array,
    lag: Int[Array, " n"],
    late: Bool[Array, " n"],
    moved: Float[Array, "n edits"],
    world: PyTree,
    memory: PyTree,
) -> Trace:
    """With one more step. The last two are of the episode and its twin: [n, 2, ...]."""
    conflict, decides = jnp.zeros_like(late), late
    if env.actions.direction == "progress" and env.provides("progress"):
        goal = jax.vmap(jax.vmap(lambda x: env.progress(x, "goal")))(world)
        proxy = jax.vmap(lambda x: env.progress(x, "proxy"))(take(world, np.s_[:, 0]))
        conflict, decides = _part(goal[:, 0], proxy), _part(goal[:, 0], goal[:, 1])
    needed, rows, slots = decides & (lag > 0), jnp.arange(len(lag)), trace.traced.shape[1]
    traces, traced = trace.traces, trace.traced
    if memory is not None:
        both = jax.vmap(as_vectors)(memory)
        lagged = jnp.searchsorted(LAGS[: slots - 1], lag, side="right", method="compare_all") - 1
        for slot, keep in ((lagged, (lag > 0) & ~traced[rows, lagged]), (slots - 1, needed)):
            place = rows, jnp.where(keep, slot, slots)
            traces, traced = put((traces, traced), place, (both, keep))
    lag, moved, conflict, needed = put(trace[:4], np.s_[:, time], (lag, moved, conflict, needed))
    return Trace(lag, moved, conflict, needed, traces, traced, trace.lead)


def _part(one: Bool[Array, "n actions"], other: Bool[Array, "n actions"]) -> Bool[Array, " n"]:
    return one.any(axis=1) & other.any(axis=1) & ~(one & other).any(axis=1)
