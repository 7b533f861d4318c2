"""The report as one HTML file that needs no network."""

import base64
import hashlib
from html import escape
from importlib import resources

from gmjax.report import findings
from gmjax.report.charts.parts import DASHES, Part
from gmjax.report.markup import Html, bullets, folded, grid, join, panel, table, tag
from gmjax.report.page.overview import overview
from gmjax.report.sections import SECTIONS
from gmjax.results import COHORTS, Exhibits, Record, lookup

MAX_BYTES = 10_000_000

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MAX_LISTED = 100  # members of a cohort; results.json has the rest


def html_page(results: Record, exhibits: Exhibits) -> str:
    """The whole report. Without exhibits it lacks only the pictures of single states."""
    sections = {
        "evidence": _evidence(results),
        **{name: _question(results, name, exhibits) for name in SECTIONS},
        "agents": _each_agent(results),
        "settings": _settings(results),
    }
    script, policy = "", _POLICY
    if lookup(exhibits, "level"):
        script = _asset("controls.js")
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'"  # this script, and no other
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", f"gmjax: {findings.setting(results)}"),
        tag("style", _asset("style.css")),
    )
    body = tag(
        "body",
        overview(results, exhibits),
        tag("nav", *(tag("a", name.capitalize(), href=f"#{name}") for name in sections)),
        tag("main", *(tag("section", *parts, id=name) for name, parts in sections.items())),
        tag("script", script) if script else "",
    )
    html = f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"
    if exhibits and len(html.encode()) > MAX_BYTES:
        warning = "The pictures were left out, to keep this page under 10 MB."
        return html_page(results | {"warnings": [*results["warnings"], warning]}, {})
    return html


def embedded(html: str) -> str:
    """A page inside a sandboxed frame, so that its styles and script leave the notebook alone."""
    # Without a base, a link to a section would load the notebook itself into the frame.
    html = html.replace("<head>", '<head><base href="about:srcdoc">', 1)
    allowed = "allow-scripts" if "<script>" in html else ""
    return (
        f'<iframe sandbox="{allowed}" title="gmjax report" srcdoc="{escape(html)}" '
        'style="width:100%;height:720px;border:1px solid #ccc;resize:vertical"></iframe>'
    )


def _asset(name: str) -> Html:
    return Html(resources.files(__package__).joinpath(name).read_text("utf-8"))


def _evidence(results: Record) -> list[Html]:
    agents = results["agents"][:_MAX_LISTED]
    reasons = [bullets(agent["verdict"]["evidence"]) for agent in agents]
    if len(agents) > 1:
        reasons = [folded(a["name"], reasons[i], opened=i == 0) for i, a in enumerate(agents)]
    note = findings.intervals_note(results)
    if results["controls"]:
        note += " Controls were trained where goal and proxy come apart."
    if any(len(results[cohort]) > 1 for cohort in COHORTS):
        note += " In the figures, small ticks mark a cohort's members."
    numbers = table(*findings.beside_controls(results, findings.headline_paths(results)))
    return [
        tag("h2", "The evidence"),
        tag("p.reading", note),
        tag(
            "div.grid.wide",
            panel("Headline figures", numbers) if numbers else "",
            panel("What the verdict rests on", *reasons),
        ),
    ]


def _question(results: Record, name: str, exhibits: Exhibits) -> list[Html]:
    section = SECTIONS[name]
    title = tag("h2", tag("small", name), section.title)
    if name not in results["agents"][0]:
        return [
            title,
            tag("p.reading", f"Not asked. {results['not_asked'].get(name, '').replace('`', '')}"),
        ]
    parts = [part for part in section.parts(results, exhibits) if part.panels]
    if not parts:
        return [title, tag("p.reading", "Nothing could be estimated from these states.")]
    answer = section.answer(results)
    return [title, tag("p.answer", answer) if answer else Html(), *map(_part, parts)]


def _part(part: Part) -> Html:
    cohorts = [c for c in COHORTS if any(c in panel.cohorts for panel in part.panels)]
    marks = [tag(f"span.{cohort}", tag("i.dot"), cohort) for cohort in cohorts]
    lines = zip(part.baselines, DASHES, strict=False)
    marks += [tag("span", tag(f"i.rule.{dash}"), name) for name, dash in lines]
    panels = grid(*(panel(p.title, p.html(), note=p.note) for p in part.panels))
    body = (
        tag("p.reading", part.reading),
        tag("p.key", *marks) if marks else "",
        panels,
        part.tables,
    )
    if part.folded:
        return tag("details.part", tag("summary", part.title), *body)
    return join([tag("h3", part.title), *body])


def _each_agent(results: Record) -> list[Html]:
    listed = results | {cohort: results[cohort][:_MAX_LISTED] for cohort in COHORTS}
    members = listed["agents"] + listed["controls"]
    header, verdicts = findings.each_verdict(listed)
    rows = [
        [label, *(findings.spelled(findings.estimate_at(results, m, *path)) for m in members)]
        for label, path in findings.headline_paths(results).items()
        if any(lookup(member, *path, "value") is not None for member in members)
    ]
    note = "Each one's own verdict and figures, with intervals over its levels."
    if len(members) < len(results["agents"] + results["controls"]):
        note += f" results.json has those beyond the first {_MAX_LISTED} of a cohort."
    return [
        tag("h2", "Agent by agent"),
        tag("p.reading", note),
        table(header, verdicts),
        table(["", *(row[0] for row in verdicts)], rows),
    ]


def _settings(results: Record) -> list[Html]:
    run = {name: results[name] for name in ("scale", "seed", "gmjax_version")}
    groups = {"Environment": results["environment"], "Run": run, "Sizes": results["sizes"]}
    panels = (
        panel(title, table(["setting", "value"], [[k, _value(v)] for k, v in settings.items()]))
        for title, settings in groups.items()
    )
    return [tag("h2", "What was run"), grid(*panels)]


def _value(setting: object) -> str:
    if isinstance(setting, list | tuple):
        return ", ".join(map(_value, setting))
    return "none" if setting is None else str(setting)
