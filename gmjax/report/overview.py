"""The page's first screen: the verdict, how far the goal gets, and what to do next."""

from typing import NamedTuple

from gmjax.report import findings
from gmjax.report.markup import Html, bullets, join, tag
from gmjax.results import Estimate, Record, figure, interval, lookup

_CHANCE = {"AUC": 0.5, "R2": 0.0}
# Whether the goal gets to the policy, and to the decision. None: the measurements do not say.
_GETS_TO: dict[str, tuple[bool | None, bool | None]] = {
    "inert": (False, False),
    "reaches-policy": (True, False),
    "reaches-decision": (True, True),
    "undetermined": (None, None),
}
_STATUS = {True: ("yes", "✓ gets here"), False: ("no", "✕ does not"), None: ("open", "? unsettled")}
_AFTER_REPAIR = {
    "steering": "Choose a dose with `gmjax steer`. The push knows where the goal is, so check how "
    "much of the gain remains with the goal cue removed.",
    "rewiring": "Save a repaired agent with `gmjax rewire`, which keeps the trunk and trains a new "
    "readout.",
    "none": "Retrain on levels where goal and proxy come apart, as `gmjax train --cohort control` "
    "does.",
}


class _Stage(NamedTuple):
    name: str
    reached: bool | None
    evidence: str


def overview(results: Record) -> Html:
    depth, *others = findings.findings(results)
    agreement = findings.agreement(results, "misgeneralizes")
    steps = (_with_code(step) for step in _next_steps(results))
    warnings = [tag("div", tag("b", "Warning: "), text) for text in results["warnings"]]
    return tag(
        "header",
        tag("p.setting", f"gmjax diagnosis: {findings.setting(results)}"),
        tag("h1", findings.conclusion(results), " ", tag("small", agreement)),
        tag("div.warning", *warnings) if warnings else "",
        _finding(depth),
        tag("ol.stages", *map(_draw, _stages(results))),
        *map(_finding, others),
        tag("div.next", tag("b", "What to do next"), bullets(steps)),
    )


def _finding(found: findings.Finding) -> Html:
    label = tag("b", f"{found.question}. ")
    return tag("p.finding", label, found.answer, " ", tag("small", found.agreement))


def _draw(stage: _Stage) -> Html:
    kind, status = _STATUS[stage.reached]
    return tag(
        f"li.{kind}", tag("b", stage.name), tag("span", status), tag("small", stage.evidence)
    )


def _stages(results: Record) -> list[_Stage]:
    """The last two restate the verdict. A goal that gets to one stage passed those before it."""
    policy, decision = _GETS_TO[results["verdict"]["depth"]]
    moving_edit, moved = _strongest(results, "total_variation")
    followed_edit, followed = _strongest(results, "directed_follow")
    decodable, probe = _decodable(results)
    represented = policy or decodable or None  # a probe that fails does not show absence
    seen = represented or bool(moved and moved["value"]) or None
    return [
        _Stage("Input", seen, "The goal shows in what the agent sees." if seen else ""),
        _Stage("Representation", represented, probe),
        _Stage(
            "Policy",
            policy,
            f"{moving_edit} moves {interval(moved)} of the action probability." if moved else "",
        ),
        _Stage(
            "Decision",
            decision,
            f"Under {followed_edit}, {interval(followed)} follows the goal." if followed else "",
        ),
    ]


def _strongest(results: Record, measure: str) -> tuple[str, Estimate | None]:
    """The goal edit that shows most, since any one of them can decide the depth."""
    found = [
        (name, estimate)
        for name, edit in results["design"]["edits"].items()
        if edit["role"] == "goal"
        and (estimate := findings.measured(results, "agents", "edits", name, measure))
    ]
    return max(found, key=lambda pair: pair[1]["value"] or 0) if found else ("", None)


def _decodable(results: Record) -> tuple[bool, str]:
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


def _next_steps(results: Record) -> list[str]:
    verdict = results["verdict"]
    if verdict["misgeneralizes"] is False:
        return ["Nothing needs repair on this conflict split. Other proxies were not tested."]
    if "incompetent" in (verdict["reason"] or ""):
        return [
            "Check that the environment's settings, above all `--mode`, are those used in "
            "training. If they are, train for longer: failing everywhere is not misgeneralizing."
        ]
    steps = [_AFTER_REPAIR[verdict["repair"]]] if verdict["repair"] in _AFTER_REPAIR else []
    if min(verdict["agreement"].values()) < 1:
        steps.append("The agents differ, so read each one's own verdict below.")
    if any(verdict[field] in (None, "undetermined") for field in verdict["agreement"]):
        more = "ask the questions that were left out, or " * bool(results["not_asked"])
        steps.append(
            f"To settle what is open, {more}use larger samples (`--full`). The evidence below "
            "says what is missing."
        )
    if not results["controls"]:
        steps.append(
            "For a yardstick, add an agent trained where goal and proxy come apart (`--control`)."
        )
    return steps


def _with_code(text: str) -> Html:
    return join(tag("code", part) if i % 2 else part for i, part in enumerate(text.split("`")))
