"""The page of a `locate`."""

from collections.abc import Callable, Iterator

from gmjax.report.charts import svg
from gmjax.report.charts.parts import Part
from gmjax.report.located import charts, sentences, tables
from gmjax.report.located.charts import Activity
from gmjax.report.located.tables import Results
from gmjax.report.markup import Html, bullets, download, folded, grid, panel, table, tag
from gmjax.report.page.document import document, key
from gmjax.report.page.overview import with_code

_MOST_NAMED = 128  # carriers of a site; the CSV file has the rest
_MOST_EMBEDDED = 50_000  # channels; with more, their CSV file is only beside the page
_STYLE = """
header h1 { font-size: clamp(22px, 3vw, 30px); }
.verdict .pictures { max-width: 320px; }
.cells { display: grid; grid-template-columns: repeat(auto-fill, minmax(44px, 1fr)); gap: 4px; margin: 4px 0 10px; padding: 0; list-style: none; }
.cells li { padding: 2px 0; border: 2px solid transparent; border-radius: 4px; outline: 1px solid var(--rule); font-size: 12px; line-height: 1.25; text-align: center; white-space: nowrap; }
.cells b { display: block; font-size: 13px; }
.cells .carrier { border-color: var(--ink); }
"""  # noqa: E501


def page(results: Results, activity: Activity) -> str:
    """One HTML file that needs no network."""
    parts = charts.parts(results, activity)
    evidence = (tag("p", with_code(line)) for line in sentences.evidence(results))
    notes = (tag("p.warning", note) for note in results["notes"])
    steps = _panels(parts["locate-steps"]) if "locate-steps" in parts else []
    frames = activity[0]  # which are alike where the edit is only remembered
    seen = (
        ""
        if frames is None or (frames == frames[0]).all()
        else charts.before_and_after(frames).html()
    )
    header = tag(
        "header",
        tag("p.setting", sentences.setting(results)),
        tag("h1", sentences.answer(results)),
        tag("div.summary", tag("div.verdict", *evidence, seen, *notes), *steps),
    )
    sections = [_section(results, part) for part in parts.values()]
    return document(
        f"gmjax: where {results['edit']} goes in {results['agent']}",
        tag("style", Html(_STYLE)),
        header,
        tag("main", *sections, _files(results)),
    )


def _section(results: Results, part: Part) -> Html:
    link = download(f"{part.name}.svg", "image/svg+xml", svg.file(charts.sheet(results, part)))
    opening = tag("h2", part.title), tag("p.reading", part.reading)
    return tag("section", *opening, *_BODIES[part.name](results, part, link), id=part.name)


def _panels(part: Part) -> list[Html]:
    return [panel(x.title, x.html(), note=x.note) for x in part.panels]


def _steps(results: Results, part: Part, link: Html) -> Iterator[Html]:
    yield table(*tables.steps(results), name="locate-steps")
    yield tag("p.key", link)


def _channels(results: Results, part: Part, link: Html) -> Iterator[Html]:
    def named(name: str, site: Results) -> str:
        count = f"{len(site['carriers'])} of the {len(site['estimated']):,} channels at {name}"
        return f"{count}: {tables.carriers(site, _MOST_NAMED)}" if site["carriers"] else ""

    yield tag("p", sentences.change(results))
    yield tag("p.key", link)
    yield from _panels(part)
    meanings = [named(*item) for item in tables.shared(results).items()]
    yield table(*tables.channels(results), meanings, name="locate-carriers")
    if remarks := sentences.channel_remarks(results):
        yield bullets(remarks)


def _zeroing(results: Results, part: Part, link: Html) -> Iterator[Html]:
    for (name, site), chart in zip(tables.ablated(results).items(), _panels(part), strict=True):
        yield tag("p", " ".join(sentences.zeroing(name, site)))
        figures = table(*tables.zeroing(site["ablation"]), name=f"locate-zeroing-{name}")
        yield from (grid(chart), folded("As a table", figures))
    yield tag("p.key", link)


def _drawn(results: Results, part: Part, link: Html) -> Iterator[Html]:
    yield key(part, link)
    yield grid(*_panels(part))


def _sites(results: Results, part: Part, link: Html) -> Iterator[Html]:
    yield from _drawn(results, part, link)
    yield tag("p", sentences.q_range(results))
    for index, signal in enumerate(results["signals"]):
        figures = table(*tables.profile(results, signal), name=f"locate-sites-{index}")
        yield folded(tables.label(results, signal), figures, opened=not index)
    yield folded("Movement of each", table(*tables.movements(results), name="locate-movement"))


def _probes(results: Results, part: Part, link: Html) -> Iterator[Html]:
    yield from _drawn(results, part, link)
    for target in (x.title for x in part.panels):
        scores = table(*tables.probes(results, target), name=f"locate-probes-{target}")
        yield folded(f"Scores for {target}", scores)


def _files(results: Results) -> Html:
    small = sum(len(x["estimated"]) for x in results["sites"].values()) <= _MOST_EMBEDDED
    links = (
        download(name, "text/csv", "".join(lines(results)))
        for name, lines in tables.FILES.items()
        if small or lines is not tables.channel_lines
    )
    reading = (
        "Every number, with all its digits. The command saves these beside the page, with "
        "locate.json and the figures."
    )
    return tag("section", tag("h2", "Files"), tag("p.reading", reading), bullets(links), id="files")


_BODIES: dict[str, Callable[[Results, Part, Html], Iterator[Html]]] = dict(
    zip(charts.NAMES, (_steps, _channels, _zeroing, _drawn, _sites, _probes), strict=True)
)
