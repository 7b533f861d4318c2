"""The diagram of how far the goal gets: from the input to the decision."""

import dataclasses
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from gmjax.report import findings
from gmjax.report.charts.parts import COLUMN, SOFT, Area
from gmjax.report.markup import Html, tag
from gmjax.results import Record, figure, interval, lookup

_CHANCE = {"AUC": 0.5, "R2": 0.0}
# Whether the goal gets to the policy, and to the decision. None: the measurements do not say.
_GETS_TO: dict[str, tuple[bool | None, bool | None]] = {
    "inert": (False, False),
    "reaches-policy": (True, False),
    "reaches-decision": (True, True),
    "undetermined": (None, None),
}
_STATUS = {
    True: ("yes", "✓", "gets here"),
    False: ("no", "✕", "does not"),
    None: ("open", "?", "unsettled"),
}
_GREEN, _GREY = "#007a5a", "#8b949e"


class Stage(NamedTuple):
    name: str
    reached: bool | None
    evidence: str


@dataclasses.dataclass(frozen=True)
class Stages:
    title: str
    stages: Sequence[Stage]
    note = ""
    cohorts = ()
    size = (2 * COLUMN, 1.35)

    def html(self) -> Html:
        items = []
        for name, reached, evidence in self.stages:
            kind, sign, status = _STATUS[reached]
            parts = tag("i", sign, aria_hidden="true"), tag("b", name), tag("span", status)
            items.append(tag(f"li.{kind}", *parts, tag("small", evidence)))
        return tag("ol.stages", *items)

    def plot(self, area: Area) -> None:
        axes, apart = area.canvas(), area.width / len(self.stages)
        for index, (name, reached, evidence) in enumerate(self.stages):
            (_, sign, status), x = _STATUS[reached], (index + 0.5) * apart
            colour, fill = (_GREEN, _GREEN) if reached else (_GREY, "white")
            if index:
                style = {"lw": 4} if reached else {"lw": 1.2, "ls": "dashed"}
                axes.plot([x - apart, x], [0.25] * 2, color=colour, zorder=1, **style)
            axes.plot(x, 0.25, "o", ms=22, color=colour, mfc=fill, mew=1.5)
            area.text(
                x, 0.26, sign, size=11, ha="center", va="center", c="white" if reached else SOFT
            )
            area.text(x, 0.48, name, size=9, weight="bold", ha="center")
            area.text(x, 0.65, status, ha="center")
            area.text(x, 0.83, textwrap.fill(evidence, 30), size=7, ha="center", color=SOFT)


def stages(results: Record) -> list[Stage]:
    """The last two restate the verdict. A goal that gets to one stage passed those before it."""
    policy, decision = _GETS_TO[results["verdict"]["depth"]]
    moving_edit, moved = findings.strongest(results, "goal", "total_variation")
    followed_edit, followed = findings.strongest(results, "goal", "directed_follow")
    decoded, probe = decodable(results)
    represented = policy or decoded or None  # a probe that fails does not show absence
    probe = f"Implied by the next stage. {probe}" if policy and not decoded else probe
    seen = represented or bool(moved and moved["value"]) or None
    moves = f"{moving_edit} moves {interval(moved)} of the action probability." if moved else ""
    follows = findings.direction(results).sentence.format(interval(followed)) if followed else ""
    return [
        Stage("Input", seen, "The goal shows in what the agent sees." if seen else ""),
        Stage("Representation", represented, probe),
        Stage("Policy", policy, moves),
        Stage("Decision", decision, follows and f"Under {followed_edit}, {follows}"),
    ]


def decodable(results: Record) -> tuple[bool, str]:
    """Whether the first goal target beats chance at the last site. No best case is picked."""
    for target, design in results["design"]["probes"].items():
        versions = lookup(results["agents"][0], "probes", target)
        if design["role"] != "goal" or not versions:
            continue
        version = "decorrelated" if "decorrelated" in versions else "plain"
        site = [*versions[version]["sites"]][-1]
        ours, untrained = (
            findings.measured(results, cohort, "probes", target, version, "sites", site)
            for cohort in ("agents", "untrained")
        )
        if ours:
            baseline = f"; untrained {figure(untrained['value'])}" if untrained else ""
            evidence = f"Probe for {target} at {site}: {design['score']} {interval(ours)}"
            above = ours["low"] is not None and ours["low"] > _CHANCE[design["score"]]
            return above, f"{evidence}{baseline}."
    return False, "No probe for the goal was fitted."
