"""The report as one HTML file that needs no network. Below the first screen, details fold away."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from html import escape
from importlib import resources

from gmjax.report import findings, readings
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.parts import DASHES, Part
from gmjax.report.markup import (
    Cell,
    Html,
    bullets,
    csv_link,
    download,
    folded,
    grid,
    join,
    panel,
    spelled,
    table,
    tag,
    unbroken,
)
from gmjax.report.page.overview import HOW_JUDGED, overview, with_code
from gmjax.report.page.terms import explained
from gmjax.report.sections import Section, sections
from gmjax.results import COHORTS, Exhibits, Member, Results

MAX_BYTES = 10_000_000

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_LISTED = 100  # agents and controls; results.json has the rest
_FILES = {
    "results.json": "the verdict and every estimate",
    "estimates.csv": "one estimate a row",
    "states.csv": "one row for each state and measure",
    "figures/": "each figure as SVG",
}


def html_page(
    results: Results,
    exhibits: Exhibits,
    drawings: Mapping[str, str] | None = None,
    arguments: findings.Arguments = (),
) -> str:
    """The whole report. Without exhibits it lacks only the pictures of single states.

    `drawings` are the SVG files that are saved beside it, by name. It offers each for download.
    """
    links = {n: download(f"{n}.svg", "image/svg+xml", x) for n, x in (drawings or {}).items()}
    blocks = [
        ("agents", _each_agent(results)),
        ("evidence", _headline(results)),
        *((n, _question(results, exhibits, n, x, links)) for n, x in sections(results).items()),
        ("settings", _settings(results)),
        ("files", _files(exhibits, saved=drawings is not None)),
    ]
    html = document(
        f"gmjax: {findings.setting(results)}",
        overview(results, exhibits, links, arguments),
        tag("main", *(tag("section", block, id=name) for name, block in blocks)),
        script=asset("controls.js") if exhibits.get("level") else "",
    )
    if len(html.encode()) <= MAX_BYTES or not (links or exhibits.keys() - {"states"}):
        return html
    if links:  # figures/ still has them
        return html_page(results, exhibits, {}, arguments)
    warnings = [*results["warnings"], "The pictures were left out, to keep this page under 10 MB."]
    states = {name: exhibits[name] for name in exhibits.keys() & {"states"}}
    return html_page({**results, "warnings": warnings}, states, drawings, arguments)


def document(title: str, *body: str, script: str = "") -> str:
    """A page in the report's light and dark style, which may load nothing and run only `script`.

    The glossary's terms are explained in the header or section that first uses them.
    """
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = _POLICY + f"; script-src 'sha256-{digest}'" * bool(script)
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", asset("style.css")),
    )
    content = tag(
        "body", unbroken(explained(join(body))), tag("script", Html(script)) if script else ""
    )
    return f"<!DOCTYPE html>\n{tag('html', head, content, lang='en')}\n"


def embedded(html: str) -> str:
    """A page inside a sandboxed frame, so that its styles and script leave the notebook alone."""
    allowed = "allow-downloads" + " allow-scripts" * ("<script>" in html)
    return (
        f'<iframe sandbox="{allowed}" title="gmjax report" srcdoc="{escape(html)}" '
        'style="width:100%;height:720px;border:1px solid #ccc;resize:vertical"></iframe>'
    )


def asset(name: str) -> Html:
    return Html(resources.files(__package__).joinpath(name).read_text("utf-8"))


def _fold(title: str, answer: str, *body: str) -> Html:
    """A section's question and short answer, which open on its details."""
    heading = tag("h2", title), tag("span.answer", answer)
    if not any(body):
        return tag("div.shut", *heading)
    return tag("details", tag("summary", *heading), *body)


def _each_agent(results: Results) -> Html:
    header, rows, _ = findings.each_verdict(results)
    members = results["agents"] + results["controls"]
    note = (
        f"Open one for its evidence. {HOW_JUDGED} Brackets are 95% intervals over its own levels "
        "or episodes."
    )
    if len(members) > _MAX_LISTED:
        note += f" results.json has those beyond the first {_MAX_LISTED}."
    listed = (_agent(results, *x, header) for x in zip(members[:_MAX_LISTED], rows, strict=False))
    link = csv_link("verdicts", header, rows)
    return join([tag("h2", "Agent by agent"), tag("p.reading", note, " ", link), *listed])


def _agent(results: Results, member: Member, row: Sequence[Cell], header: Sequence[str]) -> Html:
    name, *answers = map(spelled, row)
    chips = (
        tag("span.chip", tag("small", a), " ", b) for a, b in zip(header[1:], answers, strict=True)
    )
    lines = list(member["verdict"]["evidence"])
    if count := member.get("every_state"):  # beside its own intervals, and no other agent's
        lines.insert(0, findings.EVERY_STATE.format(count))
    if gathered := member.get("gathered"):
        sizes = ", ".join(f"{size} {count:,}" for size, count in gathered.items())
        lines.append(f"To settle its verdict, these sizes were raised: {sizes}.")
    paths = readings.headline_paths(results).values()
    found = ((readings.label(results, x), readings.own(results, member, x)) for x in paths)
    figures = table(["", "estimate"], [pair for pair in found if pair[1]], name="agent")
    body = tag("div.grid.wide", bullets(map(with_code, lines)), figures)
    return tag("details.agent", tag("summary", tag("b", name), *chips), body)


def _headline(results: Results) -> Html:
    if not (figures := table(*readings.headline(results), name="headline")):
        return Html()
    answer = "The measures that the paper reports"
    note = readings.intervals_note(results, cohorts=COHORTS[:2]) + readings.starts_note(results)
    if results["controls"]:
        answer += ", beside the controls"
        note += (
            " Controls were trained where goal and proxy come apart. A ratio is the agents' mean "
            "over theirs. It is fragile, since a very sharp control makes any KL look small: read "
            "direction before size."
        )
    return _fold("Headline figures", f"{answer}.", tag("p.reading", note), figures)


def _question(
    results: Results, exhibits: Exhibits, name: str, section: Section, links: dict[str, Html]
) -> Html:
    if name not in readings.outline(results):
        reason = results["not_asked"].get(name, "")
        why = ", since you chose other questions." if reason == "Not chosen." else f". {reason}"
        return _fold(section.title, with_code(f"Not asked{why}"))
    parts = [part for part in section.parts(results, exhibits) if part.panels]
    note, answer = readings.intervals_note(results), section.answer(results)
    figures = table(*readings.every_measure(results, name), name=name)
    if not parts and not figures:
        return _fold(section.title, "Nothing could be estimated from these states.")
    if judged := next((x for field, x in findings.answers(results).items() if field == name), None):
        answer = f"{judged.text} {answer}"
    for agent in (agent for agent in results["agents"] if name not in agent):
        answer += f" Not asked of {agent['name']}. {agent.get('not_asked', {}).get(name, '')}"
    if any(len(results[cohort]) > 1 for cohort in COHORTS):
        note += " Small ticks mark a cohort's members."
    drawn = (_part(part, links.get(part.name, Html())) for part in parts)
    every = folded("Every measure, by its key in results.json", figures)
    return _fold(section.title, answer, tag("p.detail", note), *drawn, every)


def key(part: Part, link: Html) -> Html:
    """The marks that its panels use, and the link to its file."""
    cohorts = [c for c in COHORTS if any(c in panel.cohorts for panel in part.panels)]
    marks = [tag(f"span.{cohort}", tag("i.dot"), cohort) for cohort in cohorts]
    baselines = next((x.baselines for x in part.panels if isinstance(x, Curve)), {})
    marks += [tag("span", tag(f"i.rule.{b}"), a) for a, b in zip(baselines, DASHES, strict=False)]
    return tag("p.key", *marks, link)


def _part(part: Part, link: Html) -> Html:
    panels = grid(*(panel(p.title, p.html(), note=p.note) for p in part.panels))
    body = tag("p.reading", part.reading), key(part, link), panels
    return folded(part.title, *body) if part.folded else join([tag("h3", part.title), *body])


def _settings(results: Results) -> Html:
    run = {"scale": results["scale"], "seed": results["seed"], "gmjax": results["gmjax_version"]}
    groups = {"environment": results["environment"], "run": run, "sizes": results["sizes"]}
    tables = (
        table([title, "value"], [[k, _value(v)] for k, v in settings.items()], name=title)
        for title, settings in groups.items()
    )
    answer = "The environment's settings, the seed and the sizes."
    return _fold("What was run", answer, grid(*tables))


def _files(exhibits: Exhibits, saved: bool) -> Html:
    has_states = any(exhibits.get("states", {}).values())
    files = (
        join([tag("a", name, href=name) if saved else tag("code", name), f": {content}"])
        for name, content in _FILES.items()
        if has_states or name != "states.csv"
    )
    where = (
        "Saved beside this page:" if saved else "`save(folder)` writes this page, and beside it:"
    )
    return join([tag("h2", "Files"), tag("p.reading", with_code(where)), bullets(files)])


def _value(setting: object) -> str:
    if isinstance(setting, list | tuple):
        return ", ".join(map(_value, setting))
    return "none" if setting is None else str(setting)
