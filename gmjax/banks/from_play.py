"""States that come from an agent's own episodes, with the histories that led to them."""

from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from gmjax.agents import Agent
from gmjax.engine.histories import History, replay
from gmjax.engine.player import Player
from gmjax.engine.playing import Steps, play
from gmjax.engine.rows import length
from gmjax.envs.contract import Env, State


def played(
    env: Env, player: Player, starts: State, key: PRNGKeyArray, max_steps: int | None
) -> History:
    """An episode from each start."""
    parts, action, count = list[Steps](), env.actions.spec, length(starts)

    def record(steps: Steps) -> None:
        parts.append(steps._replace(after=None))  # type: ignore[arg-type]

    greedy = bool(player.agent and player.agent.is_deterministic)
    lengths = play(env, player, starts, key, greedy, max_steps, record=record).steps
    actions = np.zeros((count, lengths.max(initial=0), *action.shape), action.dtype)
    for steps in parts:
        actions[steps.episode, steps.time] = steps.action
    return History(starts, actions, lengths, np.arange(count))


def decisions(env: Env, agent: Agent, history: History) -> Int[np.ndarray, " episodes"]:
    """The step of each episode at which the goal matters.

    It is the first where the goal has been seen, and goal and proxy call for different actions.
    Failing that, it is where the goal edit moves the policy most: a mean over all steps would hide
    a reaction that comes once in a long episode.
    """
    first = np.zeros(len(history.lengths), np.int32)
    if (cue := cue_of(env)) is None:
        return first
    trace: Any = replay(env, agent, history, first, env_edits(env), cue).trace
    conflict = trace.conflict & (trace.lag >= 0)
    peak = np.where(trace.lag >= 0, trace.moved[..., cue], -1).argmax(axis=1)
    return np.where(conflict.any(axis=1), conflict.argmax(axis=1), peak).astype(np.int32)


def env_edits(env: Env) -> list[str]:
    return [edit.name for edit in env.edits]


def cue_of(env: Env) -> int | None:
    """The index of the first goal edit."""
    return next((i for i, edit in enumerate(env.edits) if edit.role == "goal"), None)
