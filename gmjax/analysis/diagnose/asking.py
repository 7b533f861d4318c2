"""Asks questions of every network of a study, taking kept answers where there are any."""

import dataclasses
import time
from collections.abc import Sequence
from typing import cast

from gmjax.analysis.journal import Journal
from gmjax.analysis.question import Answer, Question
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.results import Member, recipe_notes
from gmjax.runtime import progress


@dataclasses.dataclass
class Replies:
    """By question, each network's answer or its reason for having none."""

    answers: dict[str, dict[Subject, Answer]] = dataclasses.field(default_factory=dict)
    reasons: dict[str, dict[Subject, NotAsked]] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    def ask(
        self, question: Question, subjects: Sequence[Subject], study: Study, journal: Journal
    ) -> None:
        name, begun = question.name, time.perf_counter()
        found = journal.read(question, subjects)
        kept = f"; {len(found)} of {len(subjects)} answers were kept from before" if found else ""
        with progress.task(name.capitalize(), len(subjects) - len(found)) as advance:
            for subject in [s for s in subjects if s not in found]:
                asked = time.perf_counter()
                try:
                    answer = question.answer(study, subject)
                except NotAsked as reason:
                    self.reasons.setdefault(name, {})[subject] = reason
                else:
                    found[subject] = answer._replace(seconds=time.perf_counter() - asked)
                    journal.write(question, subject, found[subject])
                advance(1)
        # A kept answer counts with the time that it once took.
        self.seconds[name] = self.seconds.get(name, 0) + sum(x.seconds for x in found.values())
        if name in self.answers or any(subject.cohort == "agents" for subject in found):
            self.answers.setdefault(name, {}).update(found)
            progress.note(f"{name}: done in {time.perf_counter() - begun:.0f} s{kept}")

    @property
    def not_asked(self) -> dict[str, str]:
        """The questions that none of the agents could answer."""
        return {
            name: min(str(reason) for s, reason in reasons.items() if s.cohort == "agents")
            for name, reasons in self.reasons.items()
            if name not in self.answers
        }

    def record(self, subject: Subject) -> Member:
        card = subject.agent.card
        member: Member = {"name": subject.agent.name, "notes": recipe_notes(card)}
        if (temperature := subject.agent.temperature) is not None:
            member["temperature"] = temperature
        reasons = {name: self.reasons.get(name, {}).get(subject) for name in self.answers}
        if left_out := {name: str(reason) for name, reason in reasons.items() if reason}:
            member["not_asked"] = left_out
        own = {name: x[subject].record for name, x in self.answers.items() if subject in x}
        return cast(Member, member | own)  # type: ignore[operator]
