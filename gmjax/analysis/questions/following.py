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
    env, bank = study.env, study.starts(agent)
    pair = bank.edit(edit).states, bank.states
    greedy = is_noise_free(env, agent)
    options = study.key("follow"), greedy, study.max_steps
    seeing, blind = (x.replace(sharpness=sharpness) for x in (study.player(agent), Player(agent)))

    def reach(player: Player, shadowed: bool = False) -> Float[np.ndarray, "2 states"]:
        """In the edited episodes, then in the unedited. A shadow is the other of the two."""
        ended = (
            play(env, player, states, *options, shadow=other if shadowed else None)
            for states, other in (pair, pair[::-1])
        )
        return np.where(visible, [x.reach() for x in ended], np.nan)

    def gains(ahead: np.ndarray, behind: np.ndarray) -> Float[np.ndarray, "2 3"]:
        rates = (study.sample().rate(x, lowest=-1) for x in ahead - behind)
        return np.array([statistics.bounds(x) for x in rates])

    estimate = functools.partial(statistics.from_bounds, n=int(visible.sum()))
    seen = reach(seeing)
    both, movement = gains(seen, reach(blind, shadowed=True)), response["movement"]
    # One way alone would credit an agent that is merely thrown by an unfamiliar scene.
    directed = both.min(axis=0)
    if not greedy and above(estimate(directed), MARGIN) is not False:
        # One that is only less sure in conflict strays to the goal, but no more than chance does.
        directed = np.minimum(directed, gains(seen, reach(seeing.playing(noise=1))).min(axis=0))
    unsettled = above(movement, MARGIN) is not False and not above(estimate(directed), MARGIN)
    if unsettled and env.actions.arrives:
        # A pull that always loses changes no outcome, so it is magnified to see where it leads.
        toward, away = (reach(blind.playing(magnified=x * _MAGNIFIED), True) for x in (1, -1))
        leads = np.minimum(gains(toward, away).min(axis=0), statistics.bounds(movement))
        directed = np.fmax(directed, leads)
    return {
        "directed_follow": estimate(directed),
        "one_way_follow": estimate(both.max(axis=0)),
        # A step that turns part of the way never arrives, and nor does a greedy choice that only
        # weakens. There, rollouts can show following but cannot rule it out.
        "rollouts_rule_out_following": not greedy,
    }
