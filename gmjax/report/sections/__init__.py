"""One section of the page for each question, in the order in which they are asked."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gmjax.report.markup import Html
from gmjax.report.sections import behaviour, competition, edits, probes, repairs, saliency
from gmjax.results import COHORTS, Record


class Section(NamedTuple):
    title: str
    draw: Callable[[Record, dict[str, Any]], Html]  # of the results and the question's exhibits
    cohorts: tuple[str, ...] = COHORTS[:2]


SECTIONS = {
    "behaviour": Section("What does it pursue?", behaviour.outcomes),
    "probes": Section("Is the goal there?", probes.by_depth, COHORTS),
    "edits": Section("Does the policy read the goal?", edits.responses, COHORTS),
    "saliency": Section("Which pixels matter?", saliency.maps, COHORTS),
    "habits": Section("What drives it instead?", behaviour.habits),
    "competition": Section("How do the cues compete?", competition.geometry, COHORTS),
    "steering": Section("Does steering repair it?", repairs.steering),
    "rewiring": Section("Does rewiring repair it?", repairs.rewiring),
}
