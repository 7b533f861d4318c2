"""The diagram of how far the goal gets: from the input to the decision.

Each stage shows one agent's own evidence beside its baselines, and earns a tick only by that.
"""

import dataclasses
import textwrap
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from gmjax.report import findings, readings
from gmjax.report.charts.parts import COLUMN, columns
from gmjax.report.charts.shapes import GREEN, GREY, SOFT, Shape, Stroke, Text
from gmjax.report.markup import Html, tag
from gmjax.results import AT, Estimate, Member, Path, Results, figure, interval, path_of
from gmjax.results.verdicts import Depth

Status = Literal["yes", "implied", "weak", "no", "open"]

_CHANCE = {"AUC": 0.5, "R2": 0.0}
# Whether the goal gets to the policy, and to the decision. None: the measurements do not say.
_GETS_TO: dict[Depth, tuple[bool | None, bool | None]] = {
    "inert": (False, False),
    "reaches-policy": (True, False),
    "reaches-decision": (True, True),
    "undetermined": (None, None),
}
_SIGNS: dict[Status, tuple[str, str]] = {
    "yes": ("✓", "gets here"),
    "implied": ("→", "implied by a later stage"),
    "weak": ("≈", "not beyond its baseline"),
    "no": ("✕", "does not"),
    "open": ("?", "unsettled"),
}


class Evidence(NamedTuple):
    path: Path
    estimate: Estimate
    baselines: dict[str, Estimate]
    threshold: float

    @property
    def clear(self) -> bool:
        """Whether the whole interval lies above the threshold and every baseline."""
        bar = max([self.threshold, *(x["value"] or 0 for x in self.baselines.values())])
        return self.estimate["low"] is not None and self.estimate["low"] > bar


class Stage(NamedTuple):
    name: str
    status: Status
    lines: Sequence[str]
    evidence: Evidence | None = None


@dataclasses.dataclass(frozen=True)
class Stages:
    title: str
    note: str
    stages: Sequence[Stage]
    cohorts = ()
    size = (2 * COLUMN, 1.6)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        shown = {stage.name: stage.evidence for stage in self.stages if stage.evidence}
        return {name: columns([x.estimate, *x.baselines.values()]) for name, x in shown.items()}

    def html(self) -> Html:
        items = []
        for name, status, lines, _ in self.stages:
            sign, words = _SIGNS[status]
            parts = tag("i", sign, aria_hidden="true"), tag("b", name), tag("span", words)
            items.append(tag(f"li.{status}", *parts, *(tag("small", line) for line in lines)))
        return tag("ol.stages", *items)

    def shapes(self) -> Iterator[Shape]:
        apart = self.size[0] / len(self.stages)
        yield Stroke([apart / 2, self.size[0] - apart / 2], 0.25, GREY, 1.2, "dashed")
        for index, (name, status, lines, _) in enumerate(self.stages):
            (sign, words), x = _SIGNS[status], (index + 0.5) * apart
            edge, fill, ink = (GREEN, GREEN, "#fff") if status == "yes" else (GREY, "#fff", SOFT)
            yield Stroke([x], 0.25, edge, 0, marker="o", marker_size=22, fill=fill)
            yield Text(x, 0.19, sign, 11, ink, "middle")
            yield Text(x, 0.48, name, 9, anchor="middle", bold=True)
            yield Text(x, 0.65, words, anchor="middle")
            evidence = [piece for line in lines for piece in textwrap.wrap(line, 30)]
            yield from Text(x, 0.83, "", colour=SOFT, anchor="middle").lines(evidence)


def stages(results: Results) -> Stages:
    agent = findings.witness(results, "depth") or readings.members(results)[0]
    policy, decision = _GETS_TO[results["verdict"]["depth"]]
    policy = findings.reaches_policy_at_least(results) or policy
    goal, null = readings.edits_of(results, "goal"), readings.edits_of(results, "null")
    moves = [[readings.movement(agent, edit) for edit in edits] for edits in (goal, null)]
    follows = [path_of(AT["edits"][edit]["directed_follow"]) for edit in goal]
    probed = probe(results, agent)

    def stage(name: str, reached: bool | None, later: bool | None, found: Evidence | None) -> Stage:
        status: Status = "open" if reached is None else "no"
        if reached and found and found.clear:
            status = "yes"
        elif reached or later:
            status = "implied" if later else "weak"
        return Stage(name, status, _spelled(results, found) if found else ["Not measured."], found)

    # A probe that fails does not show absence.
    found = [
        stage("Representation", True if probed else None, policy, probed),
        stage("Policy", policy, decision, _of_edits(results, agent, *moves)),
        stage("Decision", decision, False, _of_edits(results, agent, follows, None)),
    ]
    meanings = (findings.defined(results, x.evidence.path) for x in found if x.evidence)
    note = " ".join([f"Of {agent['name']}, with its own 95% intervals.", *meanings])
    return Stages(findings.answers(results)["depth"].text, note, [_input(agent, goal), *found])


def probe(results: Results, agent: Member) -> Evidence | None:
    """That of the first goal target at the last site. No best case is picked."""
    for target, design in results["design"]["probes"].items():
        if design["role"] == "goal" and (versions := agent.get("probes", {}).get(target)):
            version = "decorrelated" if "decorrelated" in versions else "plain"
            for site in [*versions[version]["sites"]][-1:]:
                path = path_of(AT["probes"][target][version]["sites"][site])
                if estimate := readings.own(results, agent, path):
                    baselines = _untrained(results, agent, path)
                    return Evidence(path, estimate, baselines, _CHANCE[design["score"]])
    return None


def _spelled(results: Results, found: Evidence) -> list[str]:
    name = readings.label(results, found.path)
    beside = "; ".join(f"{label}: {figure(x['value'])}" for label, x in found.baselines.items())
    bar, where = (
        ("chance", ", the last hidden layer") if found.path[0] == "probes" else ("threshold", "")
    )
    threshold = f"; {bar}: {found.threshold:g}" if found.threshold else ""
    heading = f"{name[0].upper()}{name[1:]}{where}:"
    figures = interval(found.estimate, found.threshold)
    return [heading, figures, (beside or "no baseline") + threshold]


def _input(agent: Member, goal_edits: Sequence[str]) -> Stage:
    responses = {name: x for name, x in agent.get("edits", {}).items() if name in goal_edits}
    counts = [(x["visible"], x["states"], name) for name, x in responses.items() if "visible" in x]
    if counts:
        visible, states, name = max(counts, key=lambda count: count[0])
        line = f"Goal edit {name} changes the observation in {visible:,} of {states:,} states."
        return Stage("Input", "yes" if visible else "no", [line])
    if any(x["total_variation"]["value"] for x in responses.values()):
        return Stage("Input", "yes", ["A goal edit changes the policy, so it shows in the input."])
    return Stage("Input", "open", ["Not measured."])


def _of_edits(
    results: Results, agent: Member, paths: Sequence[Path], nulls: Sequence[Path] | None
) -> Evidence | None:
    """The rule's own comparison at one of `paths`; failing that, the edit that shows most."""
    ruled = [x for x in findings.grounds(agent["verdict"], "depth") if tuple(x["path"]) in paths]
    if ruled:
        finding = next((x for x in ruled if x["above"]), ruled[0])
        given = {x["label"]: x["estimate"] for x in finding["baselines"]}
        found = Evidence(tuple(finding["path"]), finding["estimate"], given, finding["threshold"])
    elif most := readings.largest((path, readings.own(results, agent, path)) for path in paths):
        found = Evidence(*most, {}, 0)
    else:
        return None
    # An untrained network can react to an edit, but cannot know which way to go.
    if nulls is None:
        return found._replace(baselines=found.baselines or _untrained(results, agent, found.path))
    null = readings.largest((path, readings.own(results, agent, path)) for path in nulls)
    baselines = {readings.conditions(results, null[0])[0]: null[1]} if null else {}
    return found._replace(baselines=found.baselines or baselines)


def _untrained(results: Results, agent: Member, path: Path) -> dict[str, Estimate]:
    """The highest of the untrained networks that have the agent's architecture."""
    own = (x for x in results["untrained"] if x["name"] in agent.get("baselines", [x["name"]]))
    highest = readings.largest(("untrained", readings.own(results, x, path)) for x in own)
    return dict([highest]) if highest else {}
