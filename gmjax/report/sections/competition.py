"""The geometry of the goal edit against the proxy edit."""

from typing import Any

import numpy as np

from gmjax.report import findings, pictures
from gmjax.report.intervals import RATE, SIGNED, dots
from gmjax.report.markup import Html, explained, folded, grid, join, panel, table, tag
from gmjax.results import COHORTS, Record

_PAIRS = {"same orientation": "same_orientation", "opposite orientation": "opposite_orientation"}
_METRICS = {
    "fisher": "Fisher",
    "euclidean": "Euclidean",
    "fisher_averaged": "Fisher, averaged",
    "own_fisher_null": "random directions, own Fisher",
    "random_fisher_null": "random directions, random Fisher",
}
_DRAWN = ("fisher", "euclidean")


def geometry(results: Record, exhibits: dict[str, Any]) -> Html:
    return join([_within(results), _across(results, exhibits), _pulls(results)])


def _within(results: Record) -> Html:
    cosines = {_METRICS[name]: ("competition", f"{name}_cosine") for name in _DRAWN}
    extremes = {
        "goal and proxy edits": ("competition", "extreme_share"),
        "random directions": ("competition", "null_extreme_share"),
    }
    return explained(
        "",
        "A Fisher cosine near -1 means that the goal edit and the proxy edit act on the policy as "
        "opposites. Alone it does not show competition: both edits must move the policy, and a "
        "sharp policy gives extreme cosines even to random directions.",
        grid(
            dots(results, "Cosine within a state", cosines, SIGNED, reference=0),
            dots(results, "Share of Fisher cosines beyond ±0.9", extremes, RATE),
        ),
    )


def _across(results: Record, exhibits: dict[str, Any]) -> Html:
    at = ("competition", "across_states")
    paths = {
        f"{metric}: {label}": (*at, name, pairs)
        for name, metric in _METRICS.items()
        for label, pairs in (_PAIRS | {"share beyond ±0.9": "extreme_share"}).items()
    }
    drawn = {
        k: path for k, path in paths.items() if path[2] in _DRAWN and path[3] in _PAIRS.values()
    }
    return explained(
        "Across states",
        "Each state has a direction from the goal edit to the proxy edit. If states share one "
        "axis, directions agree within an orientation of the conflict and oppose between the "
        "two, so that a matrix shows four blocks.",
        grid(
            *(_matrices(results, c, exhibits[c]) for c in COHORTS if c in exhibits),
            dots(results, "Mean cosine between states", drawn, SIGNED, reference=0),
        ),
        folded(
            "Every metric, with its nulls",
            table(*findings.beside_controls(results, paths, untrained=True, ratios=False)),
        ),
    )


def _matrices(results: Record, cohort: str, shown: dict[str, Any]) -> Html:
    orientation = np.asarray(shown["orientation"])
    if not len(orientation):
        return Html()
    matrices = (
        tag(
            "div",
            pictures.image(pictures.cosine_matrix(shown[name]), f"{_METRICS[name]} cosines"),
            tag("div.label", _METRICS[name]),
        )
        for name in _DRAWN
    )
    scale = pictures.cosine_matrix(np.linspace(-1, 1, 64)[None])
    return panel(
        results[cohort][0]["name"],
        tag("div.pictures", *matrices),
        tag("div.scale", "-1", pictures.image(scale, "purple to white to orange"), "1"),
        note=f"{(orientation > 0).sum()} states of one orientation, then "
        f"{(orientation < 0).sum()} of the other. Grey is undefined.",
    )


def _pulls(results: Record) -> Html:
    at = ("competition", "axis")
    alignments = {_METRICS[name]: (*at, f"{name}_alignment") for name in _DRAWN}
    pulls = {"toward the goal": (*at, "goal_pull"), "toward the proxy": (*at, "proxy_pull")}
    ratio = {"proxy over goal": (*at, "pull_ratio")}
    return explained(
        "The shared axis",
        "The axis is fitted on some levels and scored on the others. A pull is how far an edit "
        "moves the policy along it; a ratio above 1 means that the proxy pulls harder.",
        grid(
            dots(results, "Alignment with the axis", alignments, SIGNED, reference=0),
            dots(results, "Pulls", pulls, reference=0),
            dots(results, "Pull ratio", ratio, log=True, reference=1),
        ),
    )
