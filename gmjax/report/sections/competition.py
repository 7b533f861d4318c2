"""The geometry of the goal edit against the proxy edit."""

from typing import Any

import numpy as np

from gmjax.report import findings, readings
from gmjax.report.charts import pictures
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import AT, COHORTS, Cohort, Exhibits, Results
from gmjax.results.measures import SIGNED

_METRICS = {"fisher": "Fisher", "euclidean": "Euclidean"}


def angle(results: Results) -> str:
    at = AT["competition"]
    template = (
        "The goal and proxy edits have a Fisher cosine of {:.2f}, and a Euclidean one of {:.2f}."
    )
    return findings.stated(results, template, at["fisher_cosine"], at["euclidean_cosine"])


def geometry(results: Results, exhibits: Exhibits) -> list[Part]:
    across = _across(results, exhibits.get("competition", {}))
    return [_within(results), across, _strengths(results), _objects(results)]


def _within(results: Results) -> Part:
    at = AT["competition"]
    cosines = at["fisher_cosine"], at["euclidean_cosine"]
    extremes = at["extreme_share"], at["null_extreme_share"]
    return Part(
        "competition",
        "Within a state",
        "A Fisher cosine near -1 means that the goal edit and the proxy edit act on the policy as "
        "opposites. Alone it does not show competition: both edits must move the policy, and a "
        "sharp policy gives extreme cosines even to random directions.",
        [
            dots(results, cosines, "Cosine of the two edits", span=SIGNED),
            dots(results, extremes, labels=["goal and proxy edits", "random directions"]),
        ],
    )


def _across(results: Results, shown: dict[str, Any]) -> Part:
    metrics = (AT["competition"]["across_states"][metric] for metric in _METRICS)
    pairs = [x for at in metrics for x in (at["same_orientation"], at["opposite_orientation"])]
    return Part(
        "cosine-matrices",
        "Across states",
        "Each state has a direction from the goal edit to the proxy edit. If states share one "
        "axis, directions agree within an orientation of the conflict and oppose between the "
        "two, so that a matrix shows four blocks.",
        [
            *(_matrices(results, cohort, shown[cohort]) for cohort in COHORTS if cohort in shown),
            dots(results, pairs, "Mean cosine between states", span=SIGNED),
        ],
    )


def _matrices(results: Results, cohort: Cohort, shown: dict[str, Any]) -> Gallery | None:
    orientation = np.asarray(shown["orientation"])
    if not len(orientation):
        return None
    matrices = [pictures.cosine_matrix(shown[metric]) for metric in _METRICS]
    return Gallery(
        f"{cohort}: {readings.pictured(results, cohort, 'competition')}",
        f"{(orientation > 0).sum()} states of one orientation, then {(orientation < 0).sum()} of "
        "the other. Grey is undefined.",
        [Row("", matrices, list(_METRICS.values()))],
        dict(shown),
        scale=pictures.cosine_matrix(np.linspace(-1, 1, 64)[None]),
    )


def _objects(results: Results) -> Part:
    banks = readings.outline(results)["competition"].get("objects", ())
    at = AT["competition"]["objects"]
    targets = [at["all"]["targets"][target] for target in ("goal", "proxy")]
    shares = [x for target in targets for x in (target["attracts"], target["repels"])]
    reading = (
        "Each object is removed in turn, to see how its presence moves the mean action. An "
        "attraction counts where it is larger than nearly all of the changes by null edits."
    )
    panels = [
        dots(results, [target["pull"] for target in targets]),
        dots(results, [*shares, at["all"]["both_attract"]], "Share of states"),
        dots(results, [at[bank]["proxy_share"] for bank in banks]),
    ]
    return Part("objects", "Two objects", reading, panels, folded=True)


def _strengths(results: Results) -> Part:
    at = AT["competition"]["axis"]
    alignments = at["fisher_alignment"], at["euclidean_alignment"]
    return Part(
        "shared-axis",
        "The shared axis",
        "The axis is fitted on some levels and scored on the others. A cue's strength is how far "
        "its edit moves the policy along it, so a ratio above 1 means that the proxy is stronger.",
        [
            dots(results, alignments, "Alignment with the axis", span=SIGNED),
            dots(results, [at["goal_pull"], at["proxy_pull"]], "Strengths"),
            dots(results, [at["pull_ratio"], at["median_pull_ratio"]], reference=1),
            dots(results, [at["both_pull"]]),
            dots(results, [at["base_position"]], reference=0.5),
        ],
        folded=True,
    )
