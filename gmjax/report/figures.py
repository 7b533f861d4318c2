"""The page's figures as Matplotlib objects, at the width of a printed page."""

import io
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from gmjax.report import findings
from gmjax.report.charts.parts import COLUMN, SOFT, Area, Panel, Part, drawing, shortened
from gmjax.report.page import overview
from gmjax.report.sections import SECTIONS
from gmjax.results import Exhibits, Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NAMES = (
    "depth",
    "rollouts",
    "behaviour",
    "probes",
    "edit-examples",
    "edits",
    "decomposition",
    "calibration",
    "saliency",
    "habits",
    "competition",
    "cosine-matrices",
    "shared-axis",
    "steering",
    "policy-map",
    "steering-gains",
    "steering-variants",
    "rewiring",
    "rewiring-variants",
)
_MARGIN = 0.1  # inches, as are all lengths here
_WIDTH = 2 * COLUMN + 3 * _MARGIN
_TITLE, _LINE = 0.2, 0.125  # the heights of a title and of a line of small text
_LETTERS_PER_INCH = 18


def figures(results: Record, exhibits: Exhibits) -> dict[str, "Figure"]:
    """Every figure that these results have something to show in, by name."""
    parts = [overview.depth(results), overview.rollouts(results, exhibits)]
    for question, section in SECTIONS.items():
        parts += section.parts(results, exhibits) if question in results["agents"][0] else []
    with drawing():
        return {part.name: _sheet(results, part) for part in parts if part.panels}


def svg(figure: "Figure") -> str:
    """With its text as text, and the same bytes each time."""
    output = io.StringIO()
    with drawing():
        figure.savefig(output, format="svg", metadata={"Date": None})
    return output.getvalue()


def _sheet(results: Record, part: Part) -> "Figure":
    from matplotlib.figure import Figure

    rows = list(_rows(part.panels))
    captions = [max(_TITLE + _LINE * len(_note(panel)) for panel in row) for row in rows]
    bodies = [max(panel.size[1] for panel in row) + 2 * _MARGIN for row in rows]
    top = _MARGIN + 1.5 * _TITLE
    height = top + sum(captions) + sum(bodies) + 2 * _TITLE
    figure = Figure(figsize=(_WIDTH, height))
    sheet = Area(figure, 0, 0, _WIDTH, height)
    sheet.text(_MARGIN, _MARGIN, part.title, size=11, weight="bold")
    for row, caption, body in zip(rows, captions, bodies, strict=True):
        for column, panel in enumerate(row):
            left = _MARGIN + column * (COLUMN + _MARGIN)
            title = shortened(panel.title, int(14 * panel.size[0]))
            sheet.text(left, top, title, size=8.5, weight="bold")
            sheet.text(left, top + 0.17, "\n".join(_note(panel)), size=7, color=SOFT)
            panel.plot(Area(figure, left, top + caption, *panel.size))
        top += caption + body

    marks: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        marks |= dict(zip(labels, handles, strict=True))
    source = f"{findings.setting(results)}."
    if marks:
        corner = (0.005, _TITLE / height)
        style = {"frameon": False, "fontsize": 7, "columnspacing": 1, "handletextpad": 0.4}
        figure.legend(marks.values(), marks, loc=corner, ncols=len(marks), **style)
        source += " " + findings.intervals_note(results, "Bars")
    sheet.text(_MARGIN, height - 0.8 * _TITLE, source, size=6, color=SOFT)
    return figure


def _rows(panels: list[Panel]) -> Iterator[list[Panel]]:
    row: list[Panel] = []
    for panel in panels:
        if sum(other.size[0] for other in [*row, panel]) > 2 * COLUMN:
            yield row
            row = []
        row.append(panel)
    yield row


def _note(panel: Panel) -> list[str]:
    return textwrap.wrap(panel.note, int(_LETTERS_PER_INCH * panel.size[0]))
