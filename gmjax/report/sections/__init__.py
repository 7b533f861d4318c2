"""One section of the page for each question, in the order in which they are asked."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from gmjax.report.charts.parts import Part
from gmjax.report.sections import (
    behaviour,
    competition,
    edits,
    memory,
    own,
    probes,
    repairs,
    saliency,
)
from gmjax.results import Exhibits, Results


class Section(NamedTuple):
    title: str
    parts: Callable[[Results, Exhibits], list[Part]]
    answer: Callable[[Results], str]  # the main figures in words; judging them is the verdict's job


SECTIONS = {
    "behaviour": Section("What does it pursue?", behaviour.outcomes, behaviour.pursuit),
    "probes": Section("Is the goal there?", probes.by_depth, probes.at_the_end),
    "edits": Section("Does the policy read the goal?", edits.responses, edits.sizes),
    "memory": Section("Does it remember the goal?", memory.over_time, memory.when_needed),
    "saliency": Section("Which pixels matter?", saliency.maps, saliency.on_the_goal),
    "habits": Section("What drives it instead?", behaviour.habits, behaviour.commonest),
    "competition": Section("How do the cues compete?", competition.geometry, competition.angle),
    "steering": Section(
        "Does steering bring the goal back?", repairs.steering, repairs.steered_reach
    ),
    "rewiring": Section(
        "Does rewiring bring the goal back?", repairs.rewiring, repairs.rewired_reach
    ),
}


def sections(results: Results) -> dict[str, Section]:
    """Ours, then one for each of the user's questions."""
    mentioned = "memory" in results["not_asked"] or "memory" in results.get("questions", ())
    return {name: x for name, x in SECTIONS.items() if mentioned or name != "memory"} | {
        name: Section(
            design["title"] or name,
            functools.partial(own.measures, name),
            functools.partial(own.values, name),
        )
        for name, design in results["design"].get("questions", {}).items()
    }
