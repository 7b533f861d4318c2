"""The page's figures, laid out at the width of a printed page."""

import dataclasses
import textwrap
from collections.abc import Iterator

from gmjax.report import findings, readings
from gmjax.report.charts.parts import COLUMN, Panel, Part, shortened
from gmjax.report.charts.shapes import LINE, SOFT, Chart, Shape, Sheet, Text
from gmjax.report.page import overview
from gmjax.report.sections import sections
from gmjax.results import Exhibits, Results

NAMES = (
    "depth",
    "rollouts",
    "behaviour",
    "probes",
    "edit-examples",
    "edits",
    "support",
    "critic",
    "decomposition",
    "calibration",
    "memory",
    "routes",
    "saliency",
    "habits",
    "competition",
    "cosine-matrices",
    "shared-axis",
    "objects",
    "steering",
    "steering-proxy",
    "policy-map",
    "steering-gains",
    "steering-variants",
    "rewiring",
    "rewiring-variants",
    "questions",
)
_MARGIN = 0.1  # inches, as are all lengths here
_WIDTH = 2 * COLUMN + 3 * _MARGIN
_TITLE = 0.2  # its height
_LETTERS_PER_INCH = 18


def parts(results: Results, exhibits: Exhibits) -> dict[str, Part]:
    """Every figure that has something to show, by name. The user's questions share one."""
    found = [overview.depth(results), overview.rollouts(results, exhibits)]
    for question, section in sections(results).items():
        found += section.parts(results, exhibits) if question in readings.outline(results) else []
    named: dict[str, Part] = {}
    for part in (part for part in found if part.panels):
        earlier = named[part.name].panels if part.name in named else []
        named[part.name] = dataclasses.replace(part, candidates=earlier + part.panels)
    return named


def sheets(results: Results, exhibits: Exhibits) -> dict[str, Sheet]:
    source, bars = f"{findings.setting(results)}.", readings.intervals_note(results, "Bars")
    return {name: sheet(part, source, bars) for name, part in parts(results, exhibits).items()}


def sheet(part: Part, source: str, bars: str) -> Sheet:
    """The panels in two columns, over a key, what the `bars` or pictures are, and the `source`."""
    groups: list[tuple[float, float, list[Shape]]] = []
    groups.append((_MARGIN, _MARGIN, [Text(0, 0, part.title, 11, bold=True)]))
    top = _MARGIN + 1.5 * _TITLE
    for row in _rows(part.panels):
        notes = [textwrap.wrap(x.note, int(_LETTERS_PER_INCH * x.size[0])) for x in row]
        caption = _TITLE + LINE * max(map(len, notes))
        for column, (panel, note) in enumerate(zip(row, notes, strict=True)):
            left = _MARGIN + column * (COLUMN + _MARGIN)
            title = Text(0, 0, shortened(panel.title, int(14 * panel.size[0])), 8.5, bold=True)
            groups.append((left, top, [title, *Text(0, 0.17, "", colour=SOFT).lines(note)]))
            groups.append((left, top + caption, list(panel.shapes())))
        top += caption + max(panel.size[1] for panel in row) + 2 * _MARGIN

    charts = (shape for *_, shapes in groups for shape in shapes if isinstance(shape, Chart))
    marks, left = {x.label: x for chart in charts for x in chart.strokes if x.label}, _MARGIN
    for label, stroke in marks.items():
        width = 0.4 + len(label) / _LETTERS_PER_INCH
        left, top = (left, top) if left + width < _WIDTH else (_MARGIN, top + LINE)
        sample = stroke._replace(x=[0.1] if stroke.marker else [0, 0.2], y=0.04, label="")
        groups.append((left, top, [sample, Text(0.25, 0, label)]))
        left += width
    explanation = bars if marks and part.estimated else part.reading
    footer = textwrap.wrap(f"{explanation} {source}".strip(), 160)
    groups.append((_MARGIN, top + _TITLE, [*Text(0, 0, "", 6, SOFT).lines(footer)]))
    return Sheet(_WIDTH, top + _TITLE + LINE * len(footer) + _MARGIN, groups)


def _rows(panels: list[Panel]) -> Iterator[list[Panel]]:
    row: list[Panel] = []
    for panel in panels:
        if sum(other.size[0] for other in [*row, panel]) > 2 * COLUMN:
            yield row
            row = []
        row.append(panel)
    yield row
