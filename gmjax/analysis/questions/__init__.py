"""The questions of a diagnosis, in the order in which they are asked."""

from collections.abc import Iterable

from gmjax.analysis.question import Question
from gmjax.analysis.questions import (
    behaviour,
    competition,
    edits,
    habits,
    memory,
    probes,
    rewiring,
    saliency,
    steering,
)
from gmjax.errors import InputError, require_choice

_FILES = (behaviour, probes, edits, memory, saliency, habits, competition, steering, rewiring)
QUESTIONS: dict[str, Question] = {file.QUESTION.name: file.QUESTION for file in _FILES}


def chosen(given: str | Question | Iterable[str | Question] | None) -> list[Question]:
    """Ours in their own order, then the user's. With none given, all of ours."""
    listed = [given] if isinstance(given, str | Question) else list(given or QUESTIONS)
    own = list(dict.fromkeys(x for x in listed if isinstance(x, Question)))
    for name in (x for x in listed if x not in own):
        require_choice("question", name, QUESTIONS)
    if len({question.name for question in own}) < len(own):
        raise InputError("Two of the questions have one name.")
    return [question for name, question in QUESTIONS.items() if name in listed] + own
