"""A question: something to measure in every network of a diagnosis."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from gmjax.analysis.study import Study, Subject
from gmjax.envs.references import explain
from gmjax.errors import InputError, require_choice
from gmjax.results import Measure, StateValues, statistics
from gmjax.results.diagnoses import Labels, QuestionDesign
from gmjax.results.keys import as_design
from gmjax.results.records import Answers
from gmjax.runtime.sources import code_digest

_POOLS = {"mean": statistics.Sample.mean, "median": statistics.Sample.median}
_TAKEN = {*Labels.__annotations__, *Answers.__annotations__, "total", "level", "states"}


class Answer(NamedTuple):
    """One question's findings for one network: figures for results.json, arrays for pictures."""

    record: Mapping[str, Any]
    exhibits: dict[str, np.ndarray] | None = None
    states: Sequence[StateValues] = ()  # behind the record's estimates; `member` is left at 0
    weights: Sequence[np.ndarray] = ()  # the leaves of a repaired agent's `params`
    seconds: float = 0.0


@dataclasses.dataclass(frozen=True, eq=False)
class Question:
    """A measure of your own, for `diagnose(..., questions=[...])`.

    Each array is pooled over the bank, with a 95% bootstrap interval over its levels, and appears
    in the results, the cohort means, both CSV files and the report.

    The name may not be one that gmjax uses. An infinity, or a value beyond a measure's bounds, is
    refused. A resumed diagnosis asks again if `ask`, or anything that it reads, may have changed.

    Args:
        name: The key of the answer in each network's record.
        ask: `ask(agent, bank)` gives arrays by name, each with one number a state. NaN marks a
            state where the measure does not apply.
        title: The heading of its section in the report.
        measures: A `gmjax.Measure` for any of those names: its unit, bounds and pooling.
        of_untrained: Whether untrained networks are asked too, as a baseline.

    >>> def entropy(agent, bank):
    ...     return {"nats": agent.policy(bank.observations()).entropy()}
    >>> gmjax.Question("entropy", entropy).name
    'entropy'
    """

    name: str
    ask: Callable[..., Any]
    title: str = ""
    measures: Mapping[str, Measure] = dataclasses.field(default_factory=dict)
    of_untrained: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name or not callable(self.ask):
            raise InputError("A Question takes a name, and a function of an agent and a bank.")
        if self.name in _TAKEN:
            raise InputError(f"The name {self.name!r} is taken; give your question another.")
        for name, measure in self.measures.items():
            if not isinstance(measure, Measure):
                raise InputError(f"The measure {name!r} must be a gmjax.Measure.")
            require_choice("pooling", measure.pooled, _POOLS)

    def answer(self, study: Study, subject: Subject) -> Answer:
        """Raises `NotAsked` if the environment or the agent lacks what the question needs."""
        try:
            seen = study.seen_by(subject.agent) if subject.agent.has_memory else None
            found = self.ask(subject.agent, study.bank.showing(seen))
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The question {self.name} fails with {explain(error)}") from error
        if (
            not isinstance(found, Mapping)
            or not found
            or not all(isinstance(x, str) for x in found)
        ):
            raise InputError(f"The question {self.name} must return arrays by name.")
        levels = study.bank.levels
        arrays = {name: self._checked(name, x, len(levels)) for name, x in found.items()}
        record = {
            name: _POOLS[self._measure(name).pooled](study.sample(), x)
            for name, x in arrays.items()
        }
        states = [StateValues(0, self.name, "", name, x, levels) for name, x in arrays.items()]
        return Answer(record, states=states)

    def digest(self) -> str | None:
        """Of its code and all that this reads. With None, its answers are never kept."""
        return code_digest(functools.partial(self.ask, self.name, dict(self.measures)))

    def design(self, records: Sequence[Mapping[str, Any]]) -> QuestionDesign | None:
        """What the results must say of it, where the table of measures does not."""
        names = dict.fromkeys(name for record in records for name in record)
        measures = {name: as_design(self._measure(name)) for name in names}
        return {"title": self.title or self.name, "measures": measures}

    def _measure(self, name: str) -> Measure:
        return self.measures.get(name, Measure(name))

    def _checked(self, name: str, given: ArrayLike, count: int) -> Float[np.ndarray, " states"]:
        values, (low, high) = np.asarray(given), self._measure(name).bounds
        subject = f"{name!r} of the question {self.name}"
        if values.shape != (count,) or values.dtype.kind not in "biufV":
            raise InputError(
                f"{subject} must hold one number for each of {count:,} states; "
                f"it is {values.dtype}{list(values.shape)}."
            )
        values = values.astype(np.float64)
        if np.isinf(values).any() or (values < low - 1e-6).any() or (values > high + 1e-6).any():
            raise InputError(f"{subject} is infinite, or beyond its bounds, in some states.")
        return values


class BuiltInQuestion(Question):
    """One of ours. Its `ask(study, subject)` may also play episodes, and gives the `Answer`."""

    def __post_init__(self) -> None:
        require_choice("question", self.name, Answers.__annotations__)

    def answer(self, study: Study, subject: Subject) -> Answer:
        return self.ask(study, subject)

    def digest(self) -> str:
        return ""  # gmjax's own source is part of every study's digest

    def design(self, records: Sequence[Mapping[str, Any]]) -> None:
        return None
