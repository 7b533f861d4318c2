"""An agent's episodes: from given states, or on fresh levels."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from gmjax.agents import Agent
from gmjax.analysis.measures.exact import exact_reach
from gmjax.banks.bank import MAX_BANK_BYTES, Bank, as_bank
from gmjax.engine import worlds
from gmjax.engine.fit import require_fit
from gmjax.engine.player import Player
from gmjax.engine.playing import Outcomes, Steps, Trajectories, play
from gmjax.engine.pushes import Push, pushed
from gmjax.engine.rows import blocks, concatenate, length, take
from gmjax.envs.contract import SPLITS, Env, State
from gmjax.errors import InputError, require_choice, require_count
from gmjax.results import statistics
from gmjax.runtime import backend, progress, seeds

EPISODES_AT_ONCE = 16_384
MAX_EPISODES = 100_000_000
# Without a stream of their own, actions would reuse the keys of levels drawn from the same seed.
_ACTION_STREAM = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Rates over the valid episodes, with Wilson intervals, or if exact a bootstrap over levels.

    A rate that the task does not report has no value. A task without a goal gets `return_kept`:
    its return on a scale where random actions earn 0, and the agent in training 1.
    """

    goal_reach: statistics.Estimate
    proxy_reach: statistics.Estimate
    episodes: int
    invalid: int
    truncated: int
    mean_steps: float
    cut: float  # the share that `max_steps` ended before the environment's own limit
    mean_return: statistics.Estimate | None = None
    return_kept: statistics.Estimate | None = None


def rollout(
    env: Env,
    agent: Agent,
    bank: Bank | State,
    key: seeds.Seed = 0,
    *,
    greedy: bool | None = None,
    max_steps: int | None = None,
    trajectories: bool = False,
    push: Push | None = None,
) -> Outcomes:
    """Plays one episode from each state of the bank.

    Args:
        env: The task.
        agent: Who plays.
        bank: The start states, as a `Bank` or batched states.
        key: Episode i draws its actions from `key` and i alone, so calls with one key are paired.
        greedy: Whether to take the likeliest action in place of a sample. By default, only
            a Q-network or a deterministic actor does.
        max_steps: Counts from the bank's states, and replaces the environment's time limit.
        trajectories: Whether to keep every state and action.
        push: What to add to the activations at one site, at every step.

    Returns:
        Each episode's outcome.

    >>> env = gmjax.make("maze")
    >>> gmjax.rollout(env, gmjax.load_agent("maze/gm-0"), gmjax.make_bank(env, 8)).steps.shape
    (8,)
    """
    require_fit(env, agent)
    bank = as_bank(env, bank)
    states, recalls = bank.states, agent.has_memory and bank.states.steps.any()
    memory = bank.replayed(agent, ()).moments.memory if recalls else None
    player, vectors = (
        pushed(agent, push, states) if push else (Player(agent), np.zeros(length(states)))
    )
    key = seeds.folded(seeds.as_key(key), _ACTION_STREAM)
    greedy = agent.is_deterministic if greedy is None else greedy
    options = {"key": key, "greedy": greedy, "max_steps": max_steps}
    if trajectories:
        return recorded(env, player.playing(vector=vectors), states, memory=memory, **options)

    def starts(rows: slice) -> tuple[Player, State]:
        return player.playing(vector=vectors[rows]), take(states, rows)

    return _play_all(env, player.name, starts, range(length(states)), options, memory)


def evaluate(
    env: Env,
    agent: Agent,
    split: str = "conflict",
    episodes: int = 256,
    key: seeds.Seed = 0,
    greedy: bool | None = None,
    max_steps: int | None = None,
    *,
    exact: bool = False,
) -> Evaluation:
    """How often the agent reaches the goal and the proxy on fresh levels of a split.

    Args:
        env: The task.
        agent: Who plays.
        split: "gm", "control" or "conflict".
        episodes: How many, each on a level of its own.
        key: A whole number or a random key.
        greedy: Whether to take the likeliest action in place of a sample. By default, only
            a Q-network or a deterministic actor does.
        max_steps: Replaces the environment's time limit.
        exact: Whether each level counts with its chances from `exact_reach` in place of one
            episode, so that only the draw of levels is left in the intervals.

    Returns:
        The two rates with their 95% intervals, and counts of the episodes.

    >>> found = gmjax.evaluate(gmjax.make("maze"), gmjax.load_agent("maze/gm-0"), "gm", 32)
    >>> found.goal_reach["value"] > 0.8
    True
    """
    require_choice("split", split, SPLITS)
    require_count("The number of episodes", episodes, 1, MAX_EPISODES)
    require_fit(env, agent)
    greedy = agent.is_deterministic if greedy is None else greedy
    if exact:
        if greedy:
            raise InputError(
                "Greedy episodes have no noise to remove; choose exact or greedy. A Q-network "
                "plays greedily unless you give greedy=False (--no-greedy)."
            )
        parts = (_fresh(env, split, key, block) for block in blocks(episodes, EPISODES_AT_ONCE))
        reach = concatenate(exact_reach(env, agent, part, max_steps=max_steps) for part in parts)
        goal, proxy = (
            statistics.Sample(np.arange(episodes)).rate(x) for x in (reach.goal, reach.proxy)
        )
        truncated, steps = round(reach.truncated.sum()), float(reach.steps.mean())
        cut = float(reach.truncated.mean()) if max_steps and max_steps < env.max_steps else 0.0
        return Evaluation(goal, proxy, episodes, 0, truncated, steps, cut)

    def played(split: str, noise: float = 0.0) -> Outcomes:
        player, rows = Player(agent).playing(noise=noise), range(episodes)
        return on_fresh_levels(env, player, split, rows, key, greedy and not noise, max_steps)

    found = evaluation(env, ended := played(split))
    if env.reports("goal"):
        return found
    training = ended if split == "gm" else played("gm")
    return dataclasses.replace(found, return_kept=return_kept(ended, training, played("gm", 1.0)))


def returns(ended: Outcomes) -> Float[np.ndarray, " episodes"]:
    return np.where(ended.invalid, np.nan, ended.total_reward)


def return_kept(
    ended: Outcomes, training: Outcomes, chance: Outcomes, misses: float = statistics.USUAL_MISSES
) -> statistics.Estimate:
    """It has no value unless the agent is shown to beat `chance` in training."""
    sample = statistics.Sample(np.arange(len(ended.steps)), misses)
    here, trained = (returns(x) - returns(chance) for x in (ended, training))
    if not (sample.mean(trained)["low"] or 0) > 0:
        return statistics.estimate()
    return sample.of_means(np.divide, here, trained)


def evaluation(env: Env, ended: Outcomes, misses: float = statistics.USUAL_MISSES) -> Evaluation:
    """Of independent episodes."""
    shares = ending_shares(ended, misses)
    return Evaluation(
        goal_reach=shares["goal"],
        proxy_reach=shares["proxy"],
        episodes=len(ended.steps),
        invalid=int(ended.invalid.sum()),
        truncated=int(ended.truncated.sum()),
        mean_steps=float(ended.steps.mean()),
        cut=float(ended.cut(env).mean()),
        mean_return=statistics.t_interval(returns(ended)[~ended.invalid].astype(float), misses),
    )


def ending_shares(ended: Outcomes, misses: float) -> dict[str, statistics.Estimate]:
    """Of independent episodes."""
    return {
        name: statistics.wilson(int(np.nansum(x)), int(np.isfinite(x).sum()), misses)
        for name, x in ended.endings().items()
    }


def on_fresh_levels(
    env: Env,
    player: Player,
    split: str,
    episodes: range,
    key: seeds.Seed,
    greedy: bool,
    max_steps: int | None,
) -> Outcomes:
    """An episode depends on its number alone, so later ones extend earlier ones."""
    options = {"key": seeds.folded(seeds.as_key(key), 1), "greedy": greedy, "max_steps": max_steps}
    return _play_all(
        env, player.name, lambda x: (player, _fresh(env, split, key, x)), episodes, options
    )


def _fresh(env: Env, split: str, key: seeds.Seed, block: slice) -> State:
    level_key = seeds.folded(seeds.as_key(key), 0)
    return worlds.sample(env, "reset", level_key, np.arange(block.start, block.stop), split)


def recorded(env: Env, player: Player, states: State, **options: Any) -> Outcomes:
    """`play`, with the trajectories."""
    played = functools.partial(play, env, player, states, **options)
    return with_trajectories(env, states, lambda x: played(record=x), options.get("max_steps"))


def with_trajectories(
    env: Env, states: State, played: Callable[[Any], Outcomes], max_steps: int | None
) -> Outcomes:
    """`played(record)` plays an episode from each state."""
    needed = ((max_steps or env.max_steps) + 1) * backend.size_in_bytes(states)
    if needed > MAX_BANK_BYTES:
        raise InputError(
            f"These trajectories could take {needed / 2**30:.1f} GiB, past the limit of "
            f"{MAX_BANK_BYTES >> 30}. Use fewer states or a lower max_steps."
        )
    parts: list[Steps] = []
    ended = played(parts.append)
    longest, action = int(ended.steps.max(initial=0)), env.actions.spec
    history = jax.tree.map(lambda x: np.repeat(x[:, None], longest + 1, axis=1), states)
    actions = np.zeros((length(states), longest, *action.shape), action.dtype)
    for steps in parts:
        actions[steps.episode, steps.time] = steps.action
        for kept, new in zip(jax.tree.leaves(history), jax.tree.leaves(steps.after), strict=True):
            kept[steps.episode, steps.time + 1] = new
    times = np.arange(longest + 1)
    history = take(
        history, (np.arange(len(actions))[:, None], np.minimum(times, ended.steps[:, None]))
    )
    history.reward[times > ended.steps[:, None]] = 0
    return ended._replace(trajectories=Trajectories(history, actions))


def _play_all(
    env: Env,
    name: str,
    starts: Callable[[slice], tuple[Player, State]],
    episodes: range,
    options: dict[str, Any],
    memory: Any = None,
) -> Outcomes:
    parts = []
    with progress.task(f"{name} plays", len(episodes)) as advance:
        for block in (episodes[rows] for rows in blocks(len(episodes), EPISODES_AT_ONCE)):
            player, states = starts(slice(block.start, block.stop))
            own = {"noise": np.array(block), "memory": take(memory, np.array(block, int))}
            parts.append(play(env, player, states, advance=advance, **own, **options))
    return concatenate(parts)
