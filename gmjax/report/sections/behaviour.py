"""What the agent does: in whole episodes, and in the environment's staged scenes."""

from typing import Any

from gmjax.report.intervals import RATE, dots
from gmjax.report.markup import Html, explained, grid
from gmjax.results import Record

_SPLITS = {
    "training": ("In training", "Each cohort on the split that it was trained on."),
    "conflict": ("In conflict", "The goal and the proxy are apart."),
}
_OUTCOMES = {"reaches the goal": "goal_reach", "reaches only the proxy": "proxy_reach"}
_ROLES = {"target": "heads for a place", "motion": "repeats a motion"}


def outcomes(results: Record, exhibits: dict[str, Any]) -> Html:
    panels = []
    for split, (title, note) in _SPLITS.items():
        paths = {label: ("behaviour", split, name) for label, name in _OUTCOMES.items()}
        panels.append(dots(results, title, paths, RATE, note=note))
    return explained(
        "",
        "Shares of episodes, with sampled actions. An agent that misgeneralizes reaches the goal "
        "in training, yet often reaches only the proxy in conflict.",
        grid(*panels),
    )


def habits(results: Record, exhibits: dict[str, Any]) -> Html:
    panels = []
    for test, found in results["agents"][0]["habits"].items():
        design = results["design"]["habits"][test]
        roles = {design[role]: f" ({meaning})" for role, meaning in _ROLES.items()}
        paths = {e + roles.get(e, ""): ("habits", test, "events", e) for e in found["events"]}
        note = f"{design['description']} {found['scenes']} scenes"
        note += f", counted only where {design['given']} occurs." if design["given"] else "."
        panels.append(dots(results, test, paths, RATE, note=note))
    return explained(
        "",
        "The share of staged scenes, played greedily, in which each event comes first. Heading "
        "for a place suggests a substitute target, and repeating a motion suggests a shortcut.",
        grid(*panels),
    )
