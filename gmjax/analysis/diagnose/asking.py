"""Asks questions of every network of a study, taking kept answers where there are any."""

import dataclasses
import functools
import time
from collections.abc import Sequence
from typing import cast

from gmjax.analysis.journal import Journal
from gmjax.analysis.question import Answer, Question
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.engine.worlds import side_by_side
from gmjax.results import Member, recipe_notes
from gmjax.runtime import progress


@dataclasses.dataclass
class Replies:
    """By question, each network's answer or its reason for having none."""

    answers: dict[str, dict[Subject, Answer]] = dataclasses.field(default_factory=dict)
    reasons: dict[str, dict[Subject, NotAsked]] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    seconds_kept: float = 0.0

    def ask(
        self,
        questions: Sequence[tuple[Question, Study]],
        subjects: Sequence[Subject],
        journal: Journal,
        description: str = "Answering questions",
    ) -> None:
        """Ours side by side, and then the user's, whose code need not be ready for threads."""
        found: dict[str, dict[Subject, Answer | NotAsked]] = {x.name: {} for x, _ in questions}
        asked = {
            x: [s for s in subjects if x.of_untrained or s.cohort != "untrained"]
            for x, _ in questions
        }
        kept = {x.name: journal.read(x, own) for x, own in asked.items()}
        # Each network's questions lie together, so that different programs compile at once.
        # Rewiring leads, as it takes longest.
        tasks = [
            (question, study, subject)
            for subject in subjects
            for question, study in sorted(questions, key=lambda x: x[0].name != "rewiring")
            if subject in asked[question] and subject not in kept[question.name]
        ]

        def answer(question: Question, study: Study, subject: Subject) -> None:
            begun = time.perf_counter()
            try:
                new = question.answer(study.of(subject), subject)
            except NotAsked as reason:
                found[question.name][subject] = reason
            else:
                found[question.name][subject] = new = new._replace(
                    seconds=time.perf_counter() - begun
                )
                journal.write(question, subject, new)
            advance(1)

        old = [x for answers in kept.values() for x in answers.values()]
        self.seconds_kept += sum(x.seconds for x in old)
        if old:
            progress.note(f"Resuming: {len(old)} answers were kept from before.")
        # Rewiring can take a hundred times as long as another answer, and most of it comes first.
        with progress.task(description, len(tasks), even=False) as advance:
            ours = [functools.partial(answer, *x) for x in tasks if x[0].name in QUESTIONS]
            side_by_side(questions[0][1].env, ours)
            for task in (x for x in tasks if x[0].name not in QUESTIONS):
                answer(*task)
        for question, own in asked.items():
            self._add(
                question.name, {s: (found[question.name] | kept[question.name])[s] for s in own}
            )

    def _add(self, name: str, replies: dict[Subject, Answer | NotAsked]) -> None:
        answers = {s: x for s, x in replies.items() if isinstance(x, Answer)}
        reasons = {s: x for s, x in replies.items() if isinstance(x, NotAsked)}
        self.reasons.setdefault(name, {}).update(reasons)
        # A kept answer counts with the time that it once took.
        self.seconds[name] = self.seconds.get(name, 0) + sum(x.seconds for x in answers.values())
        if name in self.answers or any(subject.cohort == "agents" for subject in answers):
            self.answers.setdefault(name, {}).update(answers)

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
        if subject.agent.has_memory:
            member["has_memory"] = True
        reasons = {name: self.reasons.get(name, {}).get(subject) for name in self.answers}
        if left_out := {name: str(reason) for name, reason in reasons.items() if reason}:
            member["not_asked"] = left_out
        own = {name: x[subject].record for name, x in self.answers.items() if subject in x}
        return cast(Member, member | own)  # type: ignore[operator]
