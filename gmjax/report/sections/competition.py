"""The geometry of the goal edit against the proxy edit."""

from typing import Any

import numpy as np

from gmjax.report import findings
from gmjax.report.charts import pictures
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.intervals import RATE, SIGNED, dots
from gmjax.report.charts.parts import Part
from gmjax.report.markup import folded, table
from gmjax.results import COHORTS, Exhibits, Record

_PAIRS = {"same orientation": "same_orientation", "opposite orientation": "opposite_orientation"}
_METRICS = {
    "fisher": "Fisher",
    "euclidean": "Euclidean",
    "fisher_averaged": "Fisher, averaged",
    "own_fisher_null": "random directions, own Fisher",
    "random_fisher_null": "random directions, random Fisher",
}
_DRAWN = ("fisher", "euclidean")


def angle(results: Record) -> str:
    return findings.stated(
        results,
        "The goal edit and the proxy edit have a Fisher cosine of {:.2f}, and a Euclidean one of "
        "{:.2f}.",
        *(("competition", f"{name}_cosine") for name in _DRAWN),
    )


def geometry(results: Record, exhibits: Exhibits) -> list[Part]:
    return [_within(results), _across(results, exhibits.get("competition", {})), _pulls(results)]


def _within(results: Record) -> Part:
    cosines = {_METRICS[name]: ("competition", f"{name}_cosine") for name in _DRAWN}
    extremes = {
        "goal and proxy edits": ("competition", "extreme_share"),
        "random directions": ("competition", "null_extreme_share"),
    }
    return Part(
        "competition",
        "Within a state",
        "A Fisher cosine near -1 means that the goal edit and the proxy edit act on the policy as "
        "opposites. Alone it does not show competition: both edits must move the policy, and a "
        "sharp policy gives extreme cosines even to random directions.",
        [
            dots(results, "Cosine of the two edits", cosines, SIGNED, reference=0),
            dots(results, "Share of Fisher cosines beyond ±0.9", extremes, RATE),
        ],
    )


def _across(results: Record, shown: dict[str, Any]) -> Part:
    at = ("competition", "across_states")
    paths = {
        f"{metric}: {label}": (*at, name, pairs)
        for name, metric in _METRICS.items()
        for label, pairs in (_PAIRS | {"share beyond ±0.9": "extreme_share"}).items()
    }
    drawn = {
        k: path for k, path in paths.items() if path[2] in _DRAWN and path[3] in _PAIRS.values()
    }
    return Part(
        "cosine-matrices",
        "Across states",
        "Each state has a direction from the goal edit to the proxy edit. If states share one "
        "axis, directions agree within an orientation of the conflict and oppose between the "
        "two, so that a matrix shows four blocks.",
        [
            *(_matrices(results[c][0]["name"], shown[c]) for c in COHORTS if c in shown),
            dots(results, "Mean cosine between states", drawn, SIGNED, reference=0),
        ],
        tables=folded(
            "Every metric, with its nulls",
            table(*findings.beside_controls(results, paths, untrained=True, ratios=False)),
        ),
    )


def _matrices(name: str, shown: dict[str, Any]) -> Gallery | None:
    orientation = np.asarray(shown["orientation"])
    if not len(orientation):
        return None
    matrices = [pictures.cosine_matrix(shown[metric]) for metric in _DRAWN]
    return Gallery(
        name,
        f"{(orientation > 0).sum()} states of one orientation, then {(orientation < 0).sum()} of "
        "the other. Grey is undefined.",
        [Row("", matrices, [_METRICS[metric] for metric in _DRAWN])],
        scale=pictures.cosine_matrix(np.linspace(-1, 1, 64)[None]),
    )


def _pulls(results: Record) -> Part:
    at = ("competition", "axis")
    alignments = {_METRICS[name]: (*at, f"{name}_alignment") for name in _DRAWN}
    pulls = {"toward the goal": (*at, "goal_pull"), "toward the proxy": (*at, "proxy_pull")}
    ratio = {"proxy over goal": (*at, "pull_ratio")}
    return Part(
        "shared-axis",
        "The shared axis",
        "The axis is fitted on some levels and scored on the others. A pull is how far an edit "
        "moves the policy along it; a ratio above 1 means that the proxy pulls harder. "
        "There is no ratio where the goal's pull is not shown to be above 0.",
        [
            dots(results, "Alignment with the axis", alignments, SIGNED, reference=0),
            dots(results, "Pulls", pulls, reference=0),
            dots(results, "Pull ratio", ratio, reference=1),
        ],
        folded=True,
    )
