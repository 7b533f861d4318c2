"""Playing episodes. Ended ones leave the batch, and equal worlds are encoded once."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import MAX_BANK_BYTES, Bank, as_bank
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.cover import chunk_size, map_chunks
from gmjax.analysis.engine.encoding import encode
from gmjax.analysis.engine.exact import exact_reach
from gmjax.analysis.engine.rows import Memo, blocks, concatenate, length, take
from gmjax.analysis.fit import require_fit
from gmjax.envs.contract import SPLITS, Env, State
from gmjax.errors import InputError, require_choice, require_count
from gmjax.kernels import Distribution
from gmjax.results import statistics
from gmjax.runtime import progress, seeds

EPISODES_AT_ONCE = 16_384
MAX_EPISODES = 100_000_000
_COSTLY_CHUNK = 16  # padding is stepped too, and most of a rollout has few episodes left
_TABULAR_CHUNK = 1024  # such a step costs less than the call that makes it

# Takes the worlds of the episodes still running, and those episodes' rows.
Policy = Callable[[PyTree, Int[np.ndarray, " live"]], Distribution]


class Step(NamedTuple):
    """One step of the episodes `rows`."""

    rows: Int[np.ndarray, " live"]
    before: State
    policy: Distribution
    action: np.ndarray
    after: State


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

    def cut(self, env: Env, first_step: Int[np.ndarray, "*episodes"] | int = 0) -> np.ndarray:
        """Where `max_steps` ended an episode that the environment would have let go on."""
        return self.truncated & (first_step + self.steps < env.max_steps)

    def reach(self, target: str = "goal") -> Float[np.ndarray, "*episodes"]:
        """1 or 0 for each episode, and NaN for an invalid one."""
        require_choice("target", target, ("goal", "proxy"))
        return np.where(self.invalid, np.nan, getattr(self, f"reached_{target}"))


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Rates over the valid episodes, with Wilson intervals, or if exact a bootstrap over levels."""

    goal_reach: statistics.Estimate
    proxy_reach: statistics.Estimate
    episodes: int
    invalid: int
    truncated: int
    mean_steps: float
    cut: float  # the share that `max_steps` ended before the environment's own limit


def rollout(
    env: Env,
    agent: Agent,
    bank: Bank | State,
    key: seeds.Seed = 0,
    *,
    greedy: bool = False,
    max_steps: int | None = None,
    trajectories: bool = False,
) -> Outcomes:
    """Plays one episode from each state of the bank.

    Episode i draws its actions from `key` and i alone, so two calls with one key are paired.
    `max_steps` counts from the bank's states and replaces the environment's time limit.
    """
    require_fit(env, agent)
    states = as_bank(env, bank).states
    if trajectories:
        steps = play(env, agent_policy(env, agent), states, key, greedy, max_steps)
        return _recorded(states, steps, max_steps or env.max_steps)
    starts = functools.partial(take, states)
    return _play_all(env, agent, starts, length(states), key, greedy, max_steps)


def evaluate(
    env: Env,
    agent: Agent,
    split: str = "conflict",
    episodes: int = 256,
    key: seeds.Seed = 0,
    greedy: bool = False,
    max_steps: int | None = None,
    *,
    exact: bool = False,
) -> Evaluation:
    """How often the agent reaches the goal and the proxy on fresh levels of a split.

    With `exact`, each level counts with its chances from `exact_reach` in place of one episode,
    so only the draw of levels is left in the intervals.
    """
    require_choice("split", split, SPLITS)
    require_count("The number of episodes", episodes, 1, MAX_EPISODES)
    require_fit(env, agent)
    level_key, action_key = jax.random.split(seeds.as_key(key))

    def starts(block: slice) -> State:
        return worlds.sample(env, "reset", level_key, np.arange(block.start, block.stop), split)

    if exact:
        if greedy:
            raise InputError("Greedy episodes have no noise to remove; choose exact or greedy.")
        parts = map(starts, blocks(episodes, EPISODES_AT_ONCE))
        reach = concatenate(exact_reach(env, agent, part, max_steps=max_steps) for part in parts)
        goal, proxy = (statistics.rate(x, np.arange(episodes)) for x in (reach.goal, reach.proxy))
        truncated, steps = round(reach.truncated.sum()), float(reach.steps.mean())
        cut = float(reach.truncated.mean()) if max_steps and max_steps < env.max_steps else 0.0
        return Evaluation(goal, proxy, episodes, 0, truncated, steps, cut)
    ended = _play_all(env, agent, starts, episodes, action_key, greedy, max_steps)
    valid = episodes - int(ended.invalid.sum())
    return Evaluation(
        goal_reach=statistics.wilson(int(ended.reached_goal.sum()), valid),
        proxy_reach=statistics.wilson(int(ended.reached_proxy.sum()), valid),
        episodes=episodes,
        invalid=episodes - valid,
        truncated=int(ended.truncated.sum()),
        mean_steps=float(ended.steps.mean()),
        cut=float(ended.cut(env).mean()),
    )


def agent_policy(env: Env, agent: Agent) -> Policy:
    table = Memo(lambda batch: encode(env, agent, batch).policy)
    return lambda batch, rows: table(batch)


def play(
    env: Env,
    policy: Policy,
    states: State,
    key: seeds.Seed,
    greedy: bool,
    max_steps: int | None = None,
    noise: Int[np.ndarray, " episodes"] | None = None,
) -> Iterator[Step]:
    """The one rollout loop. Episodes with equal `noise` draw their actions alike."""
    if max_steps is not None:
        require_count("The step limit", max_steps, 1, 2**30)
        if env.judged_at_end and max_steps < env.max_steps:
            message = f"{env.name} is judged at its last step, which is now step {max_steps}."
            warnings.warn(f"{message} Whatever is passing by then counts.", stacklevel=2)
        # The loop enforces the limit, so the environment's own must not come first.
        if states.steps.max(initial=0) + max_steps > env.max_steps:
            env = dataclasses.replace(env, max_steps=2**31 - 1)  # type: ignore[type-var]
    noise = np.arange(length(states)) if noise is None else noise
    act = functools.partial(map_chunks, _act, shared=(env, seeds.as_key(key), greedy))
    usual = _TABULAR_CHUNK if env.tabular else worlds.CHUNK
    chunk = chunk_size(_COSTLY_CHUNK if env.costly_steps else usual)
    rows = np.flatnonzero(~states.done)
    current = take(states, rows)
    for _ in range(max_steps or env.max_steps):
        if not len(rows):
            return
        distribution = policy(current.world, rows)
        action, after = act(current, distribution, noise[rows], size=chunk)
        yield Step(rows, current, distribution, action, after)
        running = ~after.done
        rows, current = rows[running], (after if running.all() else take(after, running))


def outcomes(
    states: State, steps: Iterator[Step], advance: Callable[[float], None] = lambda amount: None
) -> Outcomes:
    """Runs `steps` to their end. `advance` hears of episodes as they finish."""
    last = jax.tree.map(np.array, states.replace(world=None))
    total_reward = np.zeros(length(last), np.float32)
    for step in steps:
        now = step.after.replace(world=None)
        for kept, new in zip(jax.tree.leaves(last), jax.tree.leaves(now), strict=True):
            kept[step.rows] = new
        total_reward[step.rows] += now.reward
        advance(int(now.done.sum()))
    advance(int((~last.done).sum()))
    valid = ~last.invalid
    return Outcomes(
        reached_goal=last.reached_goal & valid,
        reached_proxy=last.reached_proxy & valid,
        invalid=last.invalid,
        truncated=valid & ~last.terminated,
        steps=last.steps - states.steps,
        total_reward=total_reward,
    )


def _play_all(
    env: Env,
    agent: Agent,
    starts: Callable[[slice], State],
    count: int,
    key: seeds.Seed,
    greedy: bool,
    max_steps: int | None,
) -> Outcomes:
    policy, parts = agent_policy(env, agent), []
    with progress.task(f"Playing {agent.name}", count) as advance:
        for block in blocks(count, EPISODES_AT_ONCE):
            states, noise = starts(block), np.arange(block.start, block.stop)
            steps = play(env, policy, states, key, greedy, max_steps, noise)
            parts.append(outcomes(states, steps, advance))
    return concatenate(parts)


def _recorded(states: State, steps: Iterator[Step], limit: int) -> Outcomes:
    needed = (limit + 1) * sum(leaf.nbytes for leaf in jax.tree.leaves(states))
    if needed > MAX_BANK_BYTES:
        raise InputError(
            f"These trajectories could take {needed / 2**30:.1f} GiB, past the limit of "
            f"{MAX_BANK_BYTES >> 30}. Use fewer states or a lower max_steps."
        )
    taken = list(steps)
    history = jax.tree.map(lambda x: np.repeat(x[:, None], len(taken) + 1, axis=1), states)
    like = taken[0].action if taken else np.zeros(0, np.int32)
    actions = np.zeros((length(states), len(taken), *like.shape[1:]), like.dtype)
    for time, step in enumerate(taken):
        actions[step.rows, time] = step.action
        for kept, new in zip(jax.tree.leaves(history), jax.tree.leaves(step.after), strict=True):
            kept[:, time + 1] = kept[:, time]
            kept[step.rows, time + 1] = new
        history.reward[history.done[:, time], time + 1] = 0
    return outcomes(states, iter(taken))._replace(trajectories=Trajectories(history, actions))


def _act(
    env: Env, key: PRNGKeyArray, greedy: bool, states: State, policy: Distribution, noise: Array
) -> tuple[Array, State]:
    def one(state: State, policy: Distribution, noise: Array) -> tuple[Array, State]:
        action_key = jax.random.fold_in(jax.random.fold_in(key, noise), state.steps)
        action = jax.lax.cond(greedy, policy.mode, lambda: policy.sample(action_key))
        return action, env.step(state, action)

    return jax.vmap(one)(states, policy, noise)
