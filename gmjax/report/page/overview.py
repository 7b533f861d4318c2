"""The page's first screen: the task, the verdict with its evidence, and what to run next."""

from gmjax.report import findings, readings
from gmjax.report.charts.films import Films
from gmjax.report.charts.parts import Part
from gmjax.report.charts.stages import stages
from gmjax.report.markup import Html, bullets, folded, join, panel, tag
from gmjax.results import Exhibits, Results
from gmjax.results.sentences import LACKS
from gmjax.results.verdicts import Field


def overview(
    results: Results,
    exhibits: Exhibits,
    links: dict[str, Html] | None = None,
    arguments: findings.Arguments = (),
) -> Html:
    """`links` download the figures, by name."""
    answers, diagram, links = findings.answers(results), stages(results), links or {}
    lead, gist = answers["misgeneralizes"], findings.gist(results)
    depth_known = results["verdict"]["depth"] != "undetermined"
    if depth_known and "behaviour" not in readings.outline(results):  # lead with what is known
        gist = f"{lead.text} Behaviour was not measured."
        lead = answers["depth"]._replace(evidence="")
    remarks = [tag("div", tag("b", kind), text) for kind, text in findings.remarks(results)]
    lacking = findings.lacks(results["verdict"], "depth")  # the diagram has its other evidence
    answers["depth"] = answers["depth"]._replace(evidence=LACKS[lacking] if lacking else "")
    later: list[Field] = ["memory", "type", "steering", "rewiring", "repair"]
    shown = [answers[field] for field in later if field in answers]
    definitions = dict.fromkeys(x.definition for x in (lead, *shown) if x.evidence and x.definition)
    steps = (
        join([with_code(advice), tag("pre", command) if command else ""])
        for advice, command in findings.next_steps(results, arguments)
    )
    verdict = tag(
        "div.verdict",
        _answer(answers["depth"]),
        diagram.html(),
        *map(_answer, shown),
        tag("p.detail", findings.whose_figures(results), " ", links.get("depth", "")),
        folded("What these measures mean", tag("p.detail", " ".join([diagram.note, *definitions]))),
        tag("div.next", tag("b", "What to do next"), bullets(steps)),
    )
    films = (
        panel(p.title, p.html(), tag("p.detail", p.note, " ", links.get("rollouts", "")))
        for p in rollouts(results, exhibits).panels
    )
    return tag(
        "header",
        tag("p.setting", tag("b", "gmjax"), f" diagnosis: {findings.setting(results)}"),
        tag("h1", lead.text, " ", tag("small", lead.agreement)),
        *(tag("p.gist", text) for text in (findings.cues(results), gist) if text),
        tag("p.detail", lead.evidence) if lead.evidence else "",
        tag("div.warning", *remarks) if remarks else "",
        tag("div.summary", verdict, *films),
    )


def depth(results: Results) -> Part:
    return Part("depth", findings.QUESTIONS["depth"], "", [stages(results)])


def rollouts(results: Results, exhibits: Exhibits) -> Part:
    replay = exhibits.get("level", {}).get("replay")
    return Part("rollouts", "Episodes", "", [Films(results, replay) if replay else None])


def with_code(text: str) -> Html:
    return join(tag("code", part) if i % 2 else part for i, part in enumerate(text.split("`")))


def _answer(found: findings.Answer) -> Html:
    text = tag("span", found.text, " ", tag("small", found.agreement))
    return tag("p.finding", tag("b", found.question), text, tag("span.detail", found.evidence))
