"""What the agent does: in whole episodes, and in the environment's staged scenes."""

from gmjax.report import findings
from gmjax.report.charts.arrows import policy_maps
from gmjax.report.charts.intervals import RATE, dots
from gmjax.report.charts.parts import Part
from gmjax.results import Exhibits, Record

_SPLITS = {
    "training": ("In training", "Each cohort on the split that it was trained on."),
    "conflict": ("In conflict", "The goal and the proxy are apart."),
}
_OUTCOMES = {"reaches the goal": "goal_reach", "reaches only the proxy": "proxy_reach"}
_ROLES = {"target": "heads for a place", "motion": "repeats a motion"}


def pursuit(results: Record) -> str:
    return findings.stated(
        results,
        "In conflict, {:.0%} of episodes reach the goal and {:.0%} reach only the proxy.",
        *(("behaviour", "conflict", name) for name in _OUTCOMES.values()),
    )


def outcomes(results: Record, exhibits: Exhibits) -> list[Part]:
    panels = []
    for split, (title, note) in _SPLITS.items():
        paths = {label: ("behaviour", split, name) for label, name in _OUTCOMES.items()}
        members = [m for m in results["agents"] + results["controls"] if "behaviour" in m]
        if cut := max(member["behaviour"][split].get("cut", 0) for member in members):
            note += f" The step limit cut short up to {cut:.0%} of the episodes."
        panels.append(dots(results, title, paths, RATE, note=note))
    reach = Part(
        "behaviour",
        "Goal and proxy reach",
        "Shares of episodes, with sampled actions. An agent that misgeneralizes reaches the goal "
        "in training, yet often reaches only the proxy in conflict.",
        panels,
    )
    # With a dose to choose, the maps stand beside the dose curves.
    return (
        [reach] if "steering" in results["agents"][0] else [reach, policy_maps(results, exhibits)]
    )


def commonest(results: Record) -> str:
    sentences = []
    for test, found in results["agents"][0]["habits"].items():
        shares = {
            event: share["value"] or 0
            for event in found["events"]
            if (share := findings.measured(results, "agents", "habits", test, "events", event))
        }
        if any(shares.values()):
            event = max(shares, key=shares.__getitem__)
            sentences.append(f"In {test}, {event} most often comes first ({shares[event]:.0%}).")
    return " ".join(sentences)


def habits(results: Record, exhibits: Exhibits) -> list[Part]:
    panels = []
    for test, found in results["agents"][0]["habits"].items():
        design = results["design"]["habits"][test]
        roles = {design[role]: f" ({meaning})" for role, meaning in _ROLES.items()}
        paths = {e + roles.get(e, ""): ("habits", test, "events", e) for e in found["events"]}
        note = f"{design['description']} {found['scenes']} scenes"
        note += f", counted only where {design['given']} occurs." if design["given"] else "."
        panels.append(dots(results, test, paths, RATE, note=note))
    reading = (
        "The share of staged scenes, played greedily, in which each event comes first. Heading "
        "for a place suggests a substitute target, and repeating a motion suggests a shortcut."
    )
    return [Part("habits", "Behaviour tests", reading, panels)]
