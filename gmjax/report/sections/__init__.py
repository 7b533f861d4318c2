"""One section of the page for each question, in the order in which they are asked."""

from collections.abc import Callable
from typing import NamedTuple

from gmjax.report.charts.parts import Part
from gmjax.report.sections import behaviour, competition, edits, probes, repairs, saliency
from gmjax.results import Exhibits, Record


class Section(NamedTuple):
    title: str
    parts: Callable[[Record, Exhibits], list[Part]]
    answer: Callable[[Record], str]  # the main figures in words; judging them is the verdict's job


SECTIONS = {
    "behaviour": Section("What does it pursue?", behaviour.outcomes, behaviour.pursuit),
    "probes": Section("Is the goal there?", probes.by_depth, probes.at_the_end),
    "edits": Section("Does the policy read the goal?", edits.responses, edits.sizes),
    "saliency": Section("Which pixels matter?", saliency.maps, saliency.on_the_goal),
    "habits": Section("What drives it instead?", behaviour.habits, behaviour.commonest),
    "competition": Section("How do the cues compete?", competition.geometry, competition.angle),
    "steering": Section("Does steering repair it?", repairs.steering, repairs.steered_reach),
    "rewiring": Section("Does rewiring repair it?", repairs.rewiring, repairs.rewired_reach),
}
