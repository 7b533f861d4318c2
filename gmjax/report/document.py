"""The report as one HTML file that needs no network and runs no script."""

from html import escape
from importlib import resources

from gmjax.report import findings
from gmjax.report.intervals import key
from gmjax.report.markup import Html, bullets, folded, grid, panel, table, tag
from gmjax.report.overview import overview
from gmjax.report.sections import SECTIONS
from gmjax.results import COHORTS, Exhibits, Record, lookup

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def page(results: Record, exhibits: Exhibits) -> str:
    """The whole report. Without exhibits it lacks only frames, example states and matrices."""
    sections = {
        "evidence": _evidence(results),
        **{name: _question(results, name, exhibits) for name in SECTIONS},
        "agents": _each_agent(results),
        "settings": _settings(results),
    }
    style = resources.files(__package__).joinpath("style.css").read_text("utf-8")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("title", f"gmjax: {findings.setting(results)}"),
        tag("style", Html(style)),
    )
    body = tag(
        "body",
        overview(results),
        tag("nav", *(tag("a", name.capitalize(), href=f"#{name}") for name in sections)),
        tag("main", *(tag("section", *parts, id=name) for name, parts in sections.items())),
    )
    return f"<!DOCTYPE html>\n{tag('html', head, body, lang='en')}\n"


def embedded(html: str) -> str:
    """A page inside a sandboxed frame, so that its styles leave the notebook's alone."""
    # Without a base, a link to a section would load the notebook itself into the frame.
    html = html.replace("<head>", '<head><base href="about:srcdoc">', 1)
    return (
        f'<iframe sandbox="" title="gmjax report" srcdoc="{escape(html)}" '
        'style="width:100%;height:720px;border:1px solid #ccc;resize:vertical"></iframe>'
    )


def _evidence(results: Record) -> list[Html]:
    agents = results["agents"]
    reasons = [bullets(agent["verdict"]["evidence"]) for agent in agents]
    if len(agents) > 1:
        reasons = [folded(a["name"], reasons[i], opened=i == 0) for i, a in enumerate(agents)]
    note = findings.intervals_note(results)
    if results["controls"]:
        note += " Controls were trained where goal and proxy come apart."
    if any(len(results[cohort]) > 1 for cohort in COHORTS):
        note += " In the figures, small ticks mark a cohort's members."
    return [
        tag("h2", "The evidence"),
        tag("p.reading", note),
        table(*findings.beside_controls(results, findings.headline_paths(results))),
        tag("h3", "What the verdict rests on"),
        *reasons,
    ]


def _question(results: Record, name: str, exhibits: Exhibits) -> list[Html]:
    section = SECTIONS[name]
    title = tag("h2", section.title, " ", tag("small", name))
    if name not in results["agents"][0]:
        return [title, tag("p.reading", f"Not asked. {results['not_asked'].get(name, '')}")]
    if not (figures := section.draw(results, exhibits.get(name, {}))):
        return [title, tag("p.reading", "Nothing could be estimated from these states.")]
    return [title, key(results, section.cohorts), figures]


def _each_agent(results: Record) -> list[Html]:
    members = results["agents"] + results["controls"]
    header, verdicts = findings.each_verdict(results)
    rows = [
        [label, *(findings.spelled(lookup(member, *path)) for member in members)]
        for label, path in findings.headline_paths(results).items()
        if any(lookup(member, *path, "value") is not None for member in members)
    ]
    return [
        tag("h2", "Agent by agent"),
        tag("p.reading", "Each one's own verdict and figures, with intervals over its levels."),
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
