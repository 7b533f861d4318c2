"""The page's first screen: the finding, what to do next, and then the evidence."""

import re
from collections.abc import Iterable

from gmjax.report import account, findings
from gmjax.report.charts.films import Films
from gmjax.report.charts.parts import Part
from gmjax.report.charts.stages import stages
from gmjax.report.markup import Html, bullets, folded, join, panel, tag
from gmjax.results import Exhibits, Results

HOW_JUDGED = "Each answer rests on measures that are compared with a threshold."


def overview(
    results: Results,
    exhibits: Exhibits,
    links: dict[str, Html] | None = None,
    arguments: findings.Arguments = (),
) -> Html:
    """`links` download the figures, by name."""
    diagram, links = stages(results), links or {}
    opening, *later = account.paragraphs(results)
    parts = [_finding(title, with_code(text)) for title, text in later]
    # The diagram follows the words on depth, which are the lead where nothing was played.
    place = int(any(title == findings.QUESTIONS["depth"] for title, _ in later))
    parts.insert(place, diagram.html())
    warnings = [tag("div", tag("b", "Warning: "), text) for text in results["warnings"]]
    notes = [tag("div", tag("b", "Note: "), text) for text in findings.notes(results)]
    verdict = tag(
        "div.verdict",
        *parts,
        _comparisons(results, diagram.note, links.get("depth", "")),
        tag("div.detail", *notes) if notes else "",
    )
    films = (
        panel(p.title, p.html(), tag("p.detail", p.note, " ", links.get("rollouts", "")))
        for p in rollouts(results, exhibits).panels
    )
    hint = tag("small.hint", "Point at or tap a dotted word for its meaning.")
    lead, design = account.lead(results), results["design"]
    named = all(design.get(role) and f"({design.get(role)})" in lead for role in ("goal", "proxy"))
    return tag(
        "header",
        tag("p.setting", tag("b", "gmjax"), f" diagnosis: {findings.setting(results)} ", hint),
        tag("h1", lead),
        tag("p.gist", "" if named else f"{findings.cues(results)} ", with_code(opening.text)),
        next_steps(findings.next_steps(results, arguments)),
        tag("div.warning", *warnings) if warnings else "",
        tag("div.summary", verdict, *films),
    )


def next_steps(steps: Iterable[tuple[str, str]]) -> Html:
    """Each piece of advice over its command, if it has one."""
    items = (
        join([with_code(advice), " ", tag("pre", command) if command else ""])
        for advice, command in steps
    )
    return tag("div.next", tag("b", "What to do next"), bullets(items))


def depth(results: Results) -> Part:
    return Part("depth", findings.QUESTIONS["depth"], "", [stages(results)])


def rollouts(results: Results, exhibits: Exhibits) -> Part:
    replay = exhibits.get("level", {}).get("replay")
    return Part("rollouts", "Episodes", "", [Films(results, replay) if replay else None])


def with_code(text: str) -> Html:
    parts = re.split("`([^`]*)`", text)
    return join(tag("code", part) if i % 2 else part for i, part in enumerate(parts))


def _comparisons(results: Results, diagram_note: str, link: str) -> Html:
    """Each field of the verdict, with the measure and the threshold that decided it."""
    answers = findings.answers(results).values()
    lines = (
        _finding(
            x.question,
            join([with_code(x.text), " ", tag("small", x.agreement)]),
            tag("span.detail", with_code(x.evidence)),
        )
        for x in answers
    )
    definitions = dict.fromkeys(x.definition for x in answers if x.evidence and x.definition)
    meanings = tag("p.detail", " ".join([diagram_note, *definitions]), " ", link)
    whose = tag("p.reading", f"{HOW_JUDGED} {findings.whose_figures(results)}")
    return folded("The comparison behind each answer", whose, *lines, meanings)


def _finding(title: str, text: Html, evidence: str = "") -> Html:
    return tag("p.finding", tag("b", title), " ", tag("span", text), evidence)
