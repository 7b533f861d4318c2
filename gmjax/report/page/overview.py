"""The page's first screen: the verdict, how far the goal gets, and what to do next."""

from gmjax.report import findings
from gmjax.report.charts.films import Films
from gmjax.report.charts.parts import Part
from gmjax.report.charts.stages import Stages, stages
from gmjax.report.markup import Html, bullets, join, panel, tag
from gmjax.report.sections import SECTIONS
from gmjax.results import Exhibits, Record, lookup

_AFTER_REPAIR = {
    "steering": "Choose a dose with `gmjax steer`. The push knows where the goal is, so check how "
    "much of the gain remains with the goal cue removed.",
    "rewiring": "Save a repaired agent with `gmjax rewire`, which keeps the trunk and trains a new "
    "readout.",
    "none": "Retrain on levels where goal and proxy come apart, as `gmjax train --cohort control` "
    "does.",
}


def overview(results: Record, exhibits: Exhibits) -> Html:
    how_far, kind, repair = findings.findings(results)
    headline, gist = findings.conclusion(results), findings.gist(results)
    agreement = findings.agreement(results, "misgeneralizes")
    if (
        results["verdict"]["reason"] == "no rollouts"
        and results["verdict"]["depth"] != "undetermined"
    ):
        # Lead with what is known.
        headline, gist, agreement = how_far.answer.partition(":")[0].rstrip(".") + ".", headline, ""
    steps = (_with_code(step) for step in _next_steps(results))
    remarks = [("Warning: ", text) for text in results["warnings"]]
    remarks += [("Note: ", text) for text in findings.notes(results)]
    verdict = tag(
        "div.verdict",
        _finding(how_far),
        *(diagram.html() for diagram in depth(results).panels),
        _finding(kind, _answers(results, "edits", "habits")),
        _finding(repair, _answers(results, "steering", "rewiring")),
        tag("div.next", tag("b", "What to do next"), bullets(steps)),
    )
    films = (
        panel(p.title, p.html(), tag("small", p.note)) for p in rollouts(results, exhibits).panels
    )
    return tag(
        "header",
        tag("p.setting", tag("b", "gmjax"), f" diagnosis: {findings.setting(results)}"),
        tag("h1", headline, " ", tag("small", agreement)),
        tag("p.gist", gist) if gist else "",
        tag("div.warning", *(tag("div", tag("b", a), b) for a, b in remarks)) if remarks else "",
        tag("div.summary", verdict, *films),
    )


def depth(results: Record) -> Part:
    found = findings.findings(results)[0]
    return Part("depth", found.question, "", [Stages(found.answer, stages(results))])


def rollouts(results: Record, exhibits: Exhibits) -> Part:
    replay = lookup(exhibits, "level", "replay")
    return Part("rollouts", "Episodes", "", [Films(results, replay) if replay else None])


def _finding(found: findings.Finding, detail: str = "") -> Html:
    answer = tag("span", found.answer, " ", tag("small", found.agreement))
    return tag("p.finding", tag("b", found.question), answer, tag("span.detail", detail))


def _answers(results: Record, *questions: str) -> str:
    asked = (question for question in questions if question in results["agents"][0])
    return " ".join(SECTIONS[question].answer(results) for question in asked)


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
    if results["design"].get("playable") is False:
        if verdict["depth"] == "undetermined":
            steps.append("To settle the depth, see what the evidence below says is missing.")
        steps.append(
            "Recorded frames show neither behaviour nor repairs. For those, write the task as a "
            "`gmjax.Env`."
        )
    elif any(verdict[field] in (None, "undetermined") for field in verdict["agreement"]):
        more = ""
        if "Not chosen." in results["not_asked"].values():
            more = "ask the questions that were left out, or "
        elif results["not_asked"]:
            more = "add what the questions that were not asked need, or "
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
