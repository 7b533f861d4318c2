"""Whether an agent follows a moved goal, from episodes alone: the task does not tell the way."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from gmjax.agents import Agent
from gmjax.analysis.study import Study
from gmjax.analysis.verdict.findings import MARGIN, above
from gmjax.engine.player import Player
from gmjax.engine.playing import play
from gmjax.envs.contract import Env
from gmjax.results import statistics
from gmjax.results.records import Response

# A change of the logits that is just above the margin outweighs the rest at about this many times.
_MAGNIFIED = 16.0


def is_noise_free(env: Env, agent: Agent) -> bool:
    """Whether the policy's noise says nothing of its wishes, so that it is read without."""
    return not env.actions.arrives or agent.is_deterministic


def by_rollouts(
    study: Study,
    agent: Agent,
    edit: str,
    sharpness: Any,
    visible: Bool[np.ndarray, " states"],
    response: Response,
) -> Any:
    """The entries of `response` that say which way the agent turns, at the common sharpness."""
    env, pair = study.env, (study.bank.edit(edit).states, study.bank.states)
    greedy = is_noise_free(env, agent)
    options = study.key("follow"), greedy, study.max_steps
    seeing, blind = (x.replace(sharpness=sharpness) for x in (study.player(agent), Player(agent)))

    def gains(first: Player, second: Player) -> Float[np.ndarray, "2 3"]:
        """Of one's goal reach over the other's: in the edited episodes, then in the unedited."""
        found = []
        for states, other in (pair, pair[::-1]):
            ahead, behind = (
                play(env, x, states, *options, shadow=None if x is seeing else other)
                for x in (first, second)
            )
            gain = np.where(visible, ahead.reach() - behind.reach(), np.nan)
            found.append(statistics.bounds(statistics.rate(gain, study.bank.levels, lowest=-1)))
        return np.array(found)

    estimate = functools.partial(statistics.from_bounds, n=int(visible.sum()))
    both = gains(seeing, blind)
    # One way alone would credit an agent that is merely thrown by an unfamiliar scene.
    directed, movement = both.min(axis=0), response["movement"]
    unsettled = above(movement, MARGIN) is not False and not above(estimate(directed), MARGIN)
    if unsettled and env.actions.arrives:
        # A pull that always loses changes no outcome, so it is magnified to see where it leads.
        toward, away = (blind.playing(magnified=x * _MAGNIFIED) for x in (1, -1))
        leads = np.minimum(gains(toward, away).min(axis=0), statistics.bounds(movement))
        directed = np.fmax(directed, leads)
    return {
        "directed_follow": estimate(directed),
        "one_way_follow": estimate(both.max(axis=0)),
        # A step that turns part of the way never arrives, and nor does a greedy choice that only
        # weakens. There, rollouts can show following but cannot rule it out.
        "rollouts_rule_out_following": not greedy,
    }
