"""Episodes in pairs of worlds: one of training and one of deployment, from the same seed.

A world's number also fixes its episode's random draws, whatever was changed. So
a change that the agent cannot notice has an effect of exactly 0.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray
from scipy import special

from gmjax.agents import Agent
from gmjax.analysis.discover.fields import Fields, Values, Wanted, Watcher
from gmjax.analysis.measures.rollouts import returns
from gmjax.engine import worlds
from gmjax.engine.player import Player
from gmjax.engine.playing import Outcomes, play, replayed
from gmjax.engine.rows import concatenate, take
from gmjax.envs.contract import Env, State
from gmjax.envs.found.notes import Change, made
from gmjax.errors import InputError
from gmjax.results import Estimate, statistics
from gmjax.runtime import backend, progress, seeds

Who = Literal["agent", "chance", "reference"]
Scores = Float[np.ndarray, " worlds"]  # NaN where an episode diverged
Rewrite = Callable[["Pairs"], Values]

MARGIN = 0.1  # a loss, or an effect, that is shown to be smaller counts as none
_EPISODES_AT_ONCE, _BYTES_AT_ONCE = 4096, 16 << 20


class Pairs(NamedTuple):
    numbers: Int[np.ndarray, " worlds"]
    training: State
    deployed: State
    trained: Values  # the fields of `training`
    values: Values  # and of `deployed`


class Watched(NamedTuple):
    """Episodes with all that happened in them."""

    won: Bool[np.ndarray, " episodes"]
    lost: Bool[np.ndarray, " episodes"]  # one that diverged is neither
    ended: Outcomes
    actions: np.ndarray  # [episodes, steps, ...]
    rewards: Float[np.ndarray, "episodes steps"]
    numbers: Values  # [episodes, steps + 1, ...]


@dataclasses.dataclass
class Trials:
    env: Env
    fields: Fields
    agent: Agent
    control: Agent | None
    key: PRNGKeyArray
    max_steps: int | None
    split: str  # of deployment
    # The returns that score 0 and 1, in a task that does not report its goal.
    scale: tuple[float, float] = (0.0, 1.0)
    scale_errors: tuple[float, float] = (0.0, 0.0)  # their standard errors, as scores
    passing: float = 0.5  # the score from which an episode has succeeded
    stake: float = 1.0  # what one episode may lose, which intervals allow for even if unseen
    has_reference: bool = False
    _drawn: int = 0

    def __post_init__(self) -> None:
        self.has_reference = self.control is not None or self.env.provides("oracle")
        self.by_goal = self.env.reports("goal")

    def fresh(self, count: int) -> Pairs:
        """Worlds that no earlier step has seen."""
        numbers, self._drawn = self._drawn + np.arange(count), self._drawn + count
        key = seeds.folded(self.key, 0)
        states = [worlds.sample(self.env, "reset", key, numbers, x) for x in ("gm", self.split)]
        return Pairs(numbers, *states, *(self.fields.read(x.world) for x in states))

    def ended(self, who: Who, states: State, numbers: np.ndarray, record: Any = None) -> Outcomes:
        agent = self.control if who == "reference" and self.control else self.agent
        scripted = who == "reference" and not self.control
        script = "goal" if not self.control and self.env.provides("oracle") else None
        player = Player(agent, script=script).playing(
            scripted=scripted, noise=float(who == "chance")
        )
        greedy = not self.env.actions.arrives if scripted else agent.is_deterministic
        options = (
            seeds.folded(self.key, 1 + (who == "chance")),
            greedy and who != "chance",
            self.max_steps,
        )
        return play(self.env, player, states, *options, noise=numbers, record=record)

    def score(self, ended: Outcomes) -> Scores:
        return ended.reach() if self.by_goal else self._scaled(returns(ended))

    def scores(self, who: Who, states: State, numbers: np.ndarray) -> Scores:
        return self.score(self.ended(who, states, numbers))

    def watched(
        self, who: Who, states: State, numbers: np.ndarray, wanted: Wanted | None = None
    ) -> Watched:
        """It keeps the fields that are `wanted`, by their shape and kind."""
        ended = self.ended(who, states, numbers, seen := Watcher(self.fields, states.world, wanted))
        tables = (seen.table(name, ended.steps) for name in ("action", "reward"))
        moved = seen.numbers(ended.steps) if wanted else {}
        scores = self.score(ended)
        return Watched(scores >= self.passing, scores < self.passing, ended, *tables, moved)  # type: ignore[call-arg, arg-type]

    def rewritten(self, pairs: Pairs, rewrite: Rewrite) -> State:
        """The deployment worlds with some fields replaced. They last until the next `under`."""
        values = rewrite(pairs)
        world = self.fields.written(pairs.deployed.world, values) if values else None
        return pairs.deployed.replace(world=world) if values else pairs.deployed

    def under(
        self, who: Who, pairs: Pairs, rewrites: Sequence[Rewrite], title: str = ""
    ) -> list[Scores | InputError]:
        """The scores after each rewrite, or why it cannot be played."""
        count = len(pairs.numbers)
        fitting = _BYTES_AT_ONCE // backend.size_in_bytes(pairs.deployed)
        size = 1 if self.env.episodes_at_once else max(min(_EPISODES_AT_ONCE // count, fitting), 1)

        def played(some: Sequence[Rewrite]) -> Iterator[Scores | InputError]:
            try:
                states = concatenate(self.rewritten(pairs, x) for x in some)
                found = self.scores(who, states, np.tile(pairs.numbers, len(some)))
            except InputError as error:
                yield from (x for one in some for x in played([one])) if some[1:] else [error]
                return
            finally:
                self.fields.forget()
            for scores in np.split(found, len(some)):
                diverged = np.isnan(scores).mean() > 0.5
                yield InputError("Most episodes then diverge.") if diverged else scores

        parts = [rewrites[first : first + size] for first in range(0, len(rewrites), size)]
        return [
            x for part in (progress.each(title, parts) if title else parts) for x in played(part)
        ]

    def after(self, who: Who, pairs: Pairs, changes: Sequence[Change]) -> Scores:
        """NaN throughout, if the changed worlds cannot be played."""
        (found,) = self.under(who, pairs, [changing(changes)])
        return np.full(len(pairs.numbers), np.nan) if isinstance(found, InputError) else found

    def is_only_seen(self, pairs: Pairs, kept: Sequence[Change], tested: Sequence[Change]) -> bool:
        """Whether the actions that succeed only after `tested` would have succeeded without it."""
        before = self.after("agent", pairs, kept)
        mended = self.watched(
            "agent", self.rewritten(pairs, changing([*kept, *tested])), pairs.numbers
        )
        rows = np.flatnonzero((mended.won) & (before < self.passing))[:32]
        starts = take(self.rewritten(pairs, changing(kept)), rows)
        earned, reached = replayed(
            self.env, starts, mended.actions[rows], mended.ended.steps[rows]
        ).T
        succeeded = (reached if self.by_goal else self._scaled(earned)) >= self.passing
        return len(rows) > 0 and bool(succeeded.mean() > 0.75)

    def mean(self, scores: Scores) -> Estimate:
        sample = statistics.Sample(np.arange(len(scores)))
        if self.by_goal:
            return sample.rate(scores)
        value = (found := sample.mean(scores))["value"] or 0
        return self._with_scale_error(found, (1 - value, value), statistics.USUAL_MISSES)

    def change(self, differences: Scores, misses: float = statistics.USUAL_MISSES) -> Estimate:
        """The mean of differences between two scores of the same worlds."""
        sample, known = (
            statistics.Sample(np.arange(len(differences)), misses),
            differences[~np.isnan(differences)],
        )
        value, low, high = self.stake * statistics.bounds(
            sample.rate(differences / self.stake, lowest=-1)
        )
        # A bootstrap cannot reach the far tails that many tests at once ask for.
        _, *ends = statistics.bounds(statistics.t_interval(known, misses))
        found = statistics.estimate(
            value, np.minimum(low, ends[0]), np.maximum(high, ends[1]), len(known)
        )
        if self.by_goal:
            return statistics.within(found, (-1, 1))
        return self._with_scale_error(found, [found["value"] or 0] * 2, misses)

    def _with_scale_error(
        self, found: Estimate, slopes: Sequence[float], misses: float
    ) -> Estimate:
        """The two ends of the scale are estimates too. `slopes` is how much each one matters."""
        margin = special.ndtri(1 - misses / 2) * np.hypot(*np.multiply(slopes, self.scale_errors))
        widened = statistics.widened_by(found, statistics.estimate(0, -margin, margin))
        return statistics.from_bounds(statistics.bounds(widened).round(9) + 0, found["n"])

    def _scaled(self, earned: np.ndarray) -> Scores:
        return (earned - self.scale[0]) / (self.scale[1] - self.scale[0])


def changing(changes: Sequence[Change]) -> Rewrite:
    return lambda pairs: made(changes, pairs.values, pairs.trained)


def exceeds(estimate: Estimate, threshold: float) -> bool:
    return estimate["low"] is not None and estimate["low"] > threshold


def is_under(estimate: Estimate, threshold: float) -> bool:
    return estimate["high"] is not None and estimate["high"] < threshold
