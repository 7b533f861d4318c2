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
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree, UInt32

from gmjax.agents.memory import repeated
from gmjax.agents.observations import measuring_chunk
from gmjax.engine.chunks import map_chunks
from gmjax.engine.encoding import has_large_observations, not_finite, without_histories
from gmjax.engine.player import Choice, Player, Role, Seen, where
from gmjax.engine.rows import length, take
from gmjax.engine.table import Table, digests, empty_table, looked_up, put
from gmjax.engine.worlds import drawing_effort
from gmjax.envs.contract import Env, State
from gmjax.errors import require_choice, require_count
from gmjax.runtime import backend, chunk_sizes, devices, seeds
from gmjax.runtime.compiling import Effort
from gmjax.runtime.threads import lanes

# Steps that an episode takes in one call: few enough to show progress and to be interrupted.
_STRIDE, _SHORT_STRIDE = 512, 32

_Anywhere = Array | np.ndarray


class Trajectories(NamedTuple):
    """Every state of every episode. An ended episode repeats its last state, with action 0."""

    states: State  # leaves [episodes, steps + 1, ...]
    actions: np.ndarray  # [episodes, steps, ...]


class Outcomes(NamedTuple):
    """How each episode ended. An invalid one diverged, and counts for neither goal nor proxy.

    The first two are None where the environment does not report them.
    """

    reached_goal: Any
    reached_proxy: Any
    invalid: Bool[np.ndarray, "*episodes"]
    truncated: Bool[np.ndarray, "*episodes"]
    steps: Int[np.ndarray, "*episodes"]
    total_reward: Float[np.ndarray, "*episodes"]
    trajectories: Trajectories | None = None
    timed_out: Bool[np.ndarray, "*episodes"] | None = None  # by the environment's own limit
    touched_proxy: Bool[np.ndarray, "*episodes"] | None = None  # even if it then reached the goal

    def reach(self, target: str = "goal") -> Float[np.ndarray, "*episodes"]:
        """1 or 0 for each episode, and NaN for an invalid one or where that is not reported."""
        require_choice("target", target, ("goal", "proxy"))
        reached = getattr(self, f"reached_{target}")
        return np.where(self.invalid, np.nan, np.nan if reached is None else reached)

    def endings(self) -> dict[str, Float[np.ndarray, "*episodes"]]:
        """Like `reach`, for four kinds of episode, of which each valid one is exactly one.

        With neither goal nor proxy, it is a failure, such as a death, or it ran out of time.
        """
        goal, proxy = self.reach("goal"), self.reach("proxy")
        neither = 1 - goal - np.nan_to_num(proxy)
        late = neither * self.truncated
        return {"goal": goal, "proxy": proxy, "failure": neither - late, "timeout": late}

    def with_proxy_first(self) -> "Outcomes":
        """An episode that met the proxy counts for it, and no longer for the goal."""
        if (touched := self.touched_proxy) is None:
            return self
        return self._replace(reached_goal=self.reached_goal & ~touched, reached_proxy=touched)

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
    """What changes as episodes go on."""

    state: State
    shadow: State | None
    left: Int[_Anywhere, " n"]  # steps; 0 in padding
    total_reward: Float[_Anywhere, " n"]
    finite: Bool[_Anywhere, " n"]  # whether every policy so far was
    memory: PyTree  # [n, views, ...], as if the agent had seen that view all along; or None


def play(
    env: Env,
    player: Player,
    states: State,
    key: seeds.Seed,
    greedy: bool,
    max_steps: int | None = None,
    *,
    shadow: State | None = None,
    memory: PyTree = None,
    noise: Int[np.ndarray, " episodes"] | None = None,
    record: Callable[[Steps], None] | None = None,
    advance: Callable[[float], None] = lambda amount: None,
    judged: bool = True,
) -> Outcomes:
    """Plays an episode from each state. Episodes with equal `noise` draw their actions alike.

    With `shadow`, each player sees that other episode and acts in both, until either ends. `record`
    hears of the steps, a part at a time, and `advance` of the episodes as they finish. An agent
    with memory needs that of each state, unless all are the starts of their episodes. Episodes
    that are not `judged` are played for their steps alone, and may be cut short without a warning.
    """
    env, count = _with_room(env, states, max_steps, judged), length(states)
    episodes: Any = _Episodes(  # on the host
        state=jax.tree.map(np.array, states),
        shadow=jax.tree.map(np.array, shadow),
        left=np.full(count, max_steps or env.max_steps, np.int32),
        total_reward=np.zeros(count, np.float32),
        finite=np.ones(count, bool),
        memory=_first_memory(player, states, memory, player.view_count(shadow is not None)),
    )
    fixed = player.roles(count), np.asarray(np.arange(count) if noise is None else noise, np.int32)
    apart = _steps_apart(env)
    row_bytes, state_bytes = (
        backend.size_in_bytes(take(x, slice(1))) for x in ((episodes, fixed), states)
    )
    block, widths = chunk_sizes.for_episodes(row_bytes, env.episodes_at_once, env.costly_steps)
    room = 1 if apart else chunk_sizes.for_history(block * state_bytes, _SHORT_STRIDE, bool(record))
    stride = room if record or apart else _SHORT_STRIDE if env.costly_steps else _STRIDE
    shared = env, player.replace(role=None), seeds.as_key(key), greedy, bool(record), stride
    waits_for_host = env.episodes_at_once and not (
        player.agent and has_large_observations(player.agent)
    )
    waiting = np.flatnonzero(~states.done)
    advance(count - len(waiting))
    while len(waiting):
        rows = _spread(waiting[: lanes() * block], block)
        real = rows >= 0
        given, own = take((episodes, fixed), np.where(real, rows, rows[0]))
        given.left[~real] = 0
        now, taken, history = map_chunks(
            _segment,
            given,
            *own,
            size=block,
            shared=shared,
            effort="least" if waits_for_host else drawing_effort(env),
            widths=widths,
            room=room,
            move=_unmoved if apart else _moved,
        )
        if not now.finite.all():
            raise not_finite(player.name)
        if apart:
            moves = take((now.state, history[0][:, 0]), real)
            state = map_chunks(_moved, *moves, size=widths[0], shared=(env,), effort="most")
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
        reached_goal=last.reached_goal & ~last.invalid if env.reports("goal") else None,
        reached_proxy=last.reached_proxy & ~last.invalid if env.reports("proxy") else None,
        invalid=last.invalid,
        truncated=~last.invalid & ~last.terminated,
        steps=last.steps - states.steps,
        total_reward=episodes.total_reward,
        timed_out=last.truncated,
        touched_proxy=last.touched_proxy & ~last.invalid if env.reports("proxy") else None,
    )


def replayed(
    env: Env, states: State, actions: np.ndarray, steps: Int[np.ndarray, " n"]
) -> Float[np.ndarray, "n 2"]:
    """The return that the first `steps` of these actions earn, and whether they reach the goal."""
    states, total = jax.tree.map(np.array, states), np.zeros(len(steps))
    (size, *_) = chunk_sizes.for_episodes(1, env.episodes_at_once, env.costly_steps)[1]
    effort: Effort = "most" if _steps_apart(env) else "least"  # the program that `play` has
    for time in range(steps.max(initial=0)):
        if not len(rows := np.flatnonzero(~states.done & (time < steps))):
            break
        moves = take((states, actions[:, time]), rows)
        after = map_chunks(_moved, *moves, size=size, shared=(env,), effort=effort)
        for whole, part in zip(jax.tree.leaves(states), jax.tree.leaves(after), strict=True):
            whole[rows] = part
        total[rows] += after.reward
    return np.stack([total, states.reached_goal], axis=1)


def _first_memory(player: Player, states: State, given: PyTree, views: int) -> PyTree:
    if player.agent is None or not player.agent.has_memory:
        return None
    if given is None:
        if states.steps[~states.done].any():
            raise without_histories(player.agent)
        given = repeated(player.agent.initial_memory, length(states))
    return jax.tree.map(lambda x: np.repeat(np.asarray(x)[:, None], views, 1), given)


def _with_room(env: Env, states: State, max_steps: int | None, judged: bool) -> Env:
    """The loop enforces `max_steps`, so the environment's own limit must not come first."""
    if max_steps is None:
        return env
    require_count("The step limit", max_steps, 1, 2**30)
    if judged and env.judged_at_end and max_steps < env.max_steps:
        message = f"{env.name} is judged at its last step, which is now step {max_steps}."
        warnings.warn(
            f"{message} An episode counts as a success if it happens to meet the goal at that "
            "step.",
            stacklevel=3,
        )
    if states.steps.max(initial=0) + max_steps <= env.max_steps:
        return env
    return dataclasses.replace(env, max_steps=2**31 - 1)  # type: ignore[type-var]


def _steps_apart(env: Env) -> bool:
    """Whether the environment steps in a program of its own, between calls to the player's.

    Physics takes longer to compile than a diagnosis runs it, and would be compiled again for each
    architecture. On a CPU, a call for each step costs far less.
    """
    return env.costly_steps and not env.episodes_at_once and backend.on_cpu()


def _moved(env: Env, states: State, actions: Array) -> State:
    return jax.vmap(env.step)(states, actions)


def _unmoved(env: Env, states: State, actions: Array) -> State:
    return states.replace(reward=jnp.zeros_like(states.reward))


def _spread(rows: Int[np.ndarray, " n"], block: int) -> Int[np.ndarray, " padded"]:
    """As many rows in each lane's block, and -1 for padding."""
    parts = np.array_split(rows, min(lanes(), len(rows)))
    parts += [rows[:0]] * (-len(parts) % devices.count())
    return np.concatenate([np.pad(x, (0, block - len(x)), constant_values=-1) for x in parts])


class _Loop(NamedTuple):
    episodes: _Episodes
    taken: Int[Array, " n"]  # steps, in this call
    history: PyTree  # actions and states [n, room, ...], if there is room
    table: Table | None
    marks: UInt32[Array, "n 2"]  # where each episode was after 1, 2, 4, ... steps; 0 after a reward


def _segment(
    env: Env,
    player: Player,
    key: PRNGKeyArray,
    greedy: Bool[Array, ""],
    recorded: Bool[Array, ""],
    stride: Int[Array, ""],
    episodes: _Episodes,
    roles: Role,
    noise: Int[Array, " n"],
    widths: tuple[int, ...],
    room: int,
    move: Callable[[Env, State, Array], State],
) -> tuple[_Episodes, Array, PyTree]:
    """The episode program: up to `stride` steps of each of a block of episodes."""
    count = len(episodes.left)

    def live(loop: _Loop) -> Bool[Array, " n"]:
        return ~loop.episodes.state.done & (loop.episodes.left > 0) & (loop.taken < stride)

    def more_live_than(few: int, loop: _Loop) -> Bool[Array, ""]:
        return live(loop).sum() > few

    def step(width: int, loop: _Loop) -> _Loop:
        (rows,) = jnp.nonzero(live(loop), size=width, fill_value=count)
        real = rows < count
        now, role, stream = take((loop.episodes, roles, noise), jnp.where(real, rows, rows[0]))
        table, seen = _seen(env, player, see, loop.table, now, role, real)
        choice = player.choose(env, seen, now.state.world, role)
        action = _actions(key, greedy, choice, stream, now.state.steps)
        state = move(env, now.state.replace(terminated=now.state.terminated | ~real), action)
        shadow = now.shadow and _moved(env, now.shadow, action)
        finite, memory = now.finite & choice.finite, seen and seen.memory
        left = jnp.where(finite & (True if shadow is None else ~shadow.done), now.left - 1, 0)
        now = _Episodes(state, shadow, left, now.total_reward + state.reward, finite, memory)
        taken, marks = loop.taken[rows], loop.marks
        history = loop.history and put(loop.history, (rows, taken), (action, state))
        if may_circle:
            here, unpaid = digests(state.world), state.reward == 0
            now = _at_last_step(
                env, now, greedy & ~recorded & unpaid & (here == marks[rows]).all(1)
            )
            kept = jnp.where(unpaid[:, None], marks[rows], 0)
            marks = put(marks, rows, where(taken & (taken + 1) == 0, here, kept))
        return _Loop(
            put(loop.episodes, rows, now), loop.taken.at[rows].add(1), history, table, marks
        )

    forgets = episodes.shadow is None and episodes.memory is None
    may_circle = forgets and _repeats_itself(env, take(episodes.state.world, 0))
    table = history = see = None
    if player.agent is not None:
        chunk = min(measuring_chunk(player.agent.network), widths[0])  # so that it is traced once
        first = episodes.state.world, take(episodes.memory, np.s_[:, 0])
        # A step sees up to three views, and each call clears the table.
        most = 4 * count * (1 if move is _unmoved else _STRIDE)
        see = functools.partial(player.see, env, stepper := player.stepper(chunk))
        inner = stepper.table(most) if stepper else []
        _, seen = jax.eval_shape(see, inner, take(first, slice(chunk)))
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), seen)
        table = empty_table(one, most)._replace(inner=inner)
    if room:
        kept = env.actions.spec, take(episodes.state, 0)
        history = jax.tree.map(lambda x: jnp.zeros((count, room, *x.shape), x.dtype), kept)
    loop = _Loop(
        episodes, jnp.zeros(count, jnp.int32), history, table, jnp.zeros((count, 2), jnp.uint32)
    )
    for width, narrower in zip(widths, (*widths[1:], 0), strict=True):
        crowded = functools.partial(more_live_than, 2 * narrower)
        loop = jax.lax.while_loop(crowded, functools.partial(step, width), loop)
    return loop.episodes, loop.taken, loop.history


def _repeats_itself(env: Env, world: PyTree) -> bool:
    """`tabular` alone is not trusted: a subclass may inherit it, and yet draw on its key."""
    if not env.tabular or env.judged_at_end:
        return False
    program = jax.make_jaxpr(env.advance)(world, env.actions.spec, seeds.as_key(0)).jaxpr
    return not any(x is program.invars[-1] for step in program.eqns for x in step.invars)


def _at_last_step(env: Env, now: _Episodes, circles: Bool[Array, " n"]) -> _Episodes:
    """With no randomness, an episode that is back where it was, with no reward since, can only go
    round until its time is up. Most of a stuck agent's steps are such, so they are skipped."""
    to_go = jnp.minimum(now.left, env.max_steps - now.state.steps)
    skipped = jnp.where(circles & ~now.state.done, jnp.maximum(to_go - 1, 0), 0)
    state = now.state.replace(steps=now.state.steps + skipped)
    return now._replace(state=state, left=now.left - skipped)


def _seen(
    env: Env,
    player: Player,
    see: Any,
    table: Table | None,
    now: _Episodes,
    role: Role,
    real: Bool[Array, " width"],
) -> tuple[Table | None, Seen | None]:
    """What the player sees in each episode's views, as [width, views, ...]."""
    if table is None or player.agent is None:
        return None, None
    world, shadow = now.state.world, now.shadow and now.shadow.world
    needed = player.needs(role, now.shadow is not None) & real[:, None]

    def all_views() -> tuple[PyTree, Array]:
        views = jax.vmap(functools.partial(player.views, env))(world, role, shadow)
        flat = jax.tree.map(lambda x: x.reshape(needed.size, *x.shape[2:]), (views, now.memory))
        return flat, digests(flat)

    def the_world_alone() -> tuple[PyTree, Array]:
        alone = world, take(now.memory, np.s_[:, 0])
        return jax.tree.map(lambda x: x.repeat(needed.shape[1], axis=0), (alone, digests(alone)))

    if player.site is None or now.shadow is not None:
        views = all_views()
    else:  # plain play must not pay for the views of steering
        views = jax.lax.cond(player.sees_the_world_alone(role).all(), the_world_alone, all_views)
    chunk = min(measuring_chunk(player.agent.network), len(real))
    table, seen = looked_up(table, see, *views, needed.ravel(), chunk)
    return table, jax.tree.map(lambda x: x.reshape(*needed.shape, *x.shape[1:]), seen)


def _actions(key: PRNGKeyArray, greedy: Array, choice: Choice, noise: Array, time: Array) -> Array:
    def sampled(policy: PyTree, noise: Array, time: Array) -> Array:
        return policy.sample(jax.random.fold_in(jax.random.fold_in(key, noise), time))

    def of(policies: PyTree) -> Array:
        return jax.lax.cond(greedy, policies.mode, lambda: jax.vmap(sampled)(policies, noise, time))

    if type(choice.own) is type(choice.given):
        return of(where(choice.is_given, choice.given, choice.own))
    return where(choice.is_given, of(choice.given), of(choice.own))
