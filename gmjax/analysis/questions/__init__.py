"""The questions of a diagnosis, in the order in which they are asked."""

from collections.abc import Callable
from typing import NamedTuple

from gmjax.analysis.questions import (
    behaviour,
    competition,
    edits,
    habits,
    probes,
    rewiring,
    saliency,
    steering,
)
from gmjax.analysis.study import Answer, Study, Subject


class Question(NamedTuple):
    ask: Callable[[Study, Subject], Answer]
    of_untrained: bool  # whether untrained networks are asked too, as a baseline


QUESTIONS = {
    "behaviour": Question(behaviour.ask, of_untrained=False),
    "probes": Question(probes.ask, of_untrained=True),
    "edits": Question(edits.ask, of_untrained=True),
    "saliency": Question(saliency.ask, of_untrained=True),
    "habits": Question(habits.ask, of_untrained=False),
    "competition": Question(competition.ask, of_untrained=True),
    "steering": Question(steering.ask, of_untrained=False),
    "rewiring": Question(rewiring.ask, of_untrained=False),
}
