"""Line charts. On the page each is inline SVG, drawn at the width of a phone."""

import dataclasses
import io
import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from gmjax.report.charts.parts import COLUMN, DASHES, MARKS, Area, drawing, round_ticks, shortened
from gmjax.report.markup import Html, folded, join, printable
from gmjax.results import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Series = Mapping[str, Sequence[Estimate | None]]

_MAX_LABEL = 14
_PAGE_WIDTH = 2.8  # inches; narrow, so that the text stays legible in a narrow column


@dataclasses.dataclass(frozen=True)
class Curve:
    """Each cohort's estimates at the labelled `places`, over up to three baselines.

    The labels are slanted unless there is an `x_label`. What lies beyond `span` is drawn at its
    edge.
    """

    title: str
    places: Mapping[str, float]
    cohorts: Series
    baselines: Series
    span: tuple[float, float]
    y_label: str
    x_label: str = ""
    note: str = ""
    log: bool = False
    values: Html = dataclasses.field(default_factory=Html)  # the same, as a table

    @property
    def size(self) -> tuple[float, float]:
        return COLUMN, 1.55 + self._below

    @property
    def _below(self) -> float:
        return 0.45 if self.x_label else 0.65

    def html(self) -> Html:
        from matplotlib.figure import Figure

        output = io.StringIO()
        with drawing():
            size = _PAGE_WIDTH, self.size[1]
            figure = Figure(figsize=size)
            self.plot(Area(figure, 0, 0, *size))
            figure.savefig(output, format="svg", transparent=True, metadata={"Date": None})
        chart = _inline(output.getvalue(), f"{self.title}: {self.y_label}")
        return join([chart, folded("Values", self.values)])

    def plot(self, area: Area) -> None:
        axes = area.axes(0.55, 0.06, 0.1, self._below)
        x = np.array(list(self.places.values()), float)
        for index, (cohort, estimates) in enumerate(self.cohorts.items()):
            apart = 0.012 * (np.ptp(x) or 2) * (index - (len(self.cohorts) - 1) / 2)
            _draw_cohort(axes, x + apart, self._columns(estimates), cohort)
        for (name, estimates), dash in zip(self.baselines.items(), DASHES, strict=False):
            flat = len(x) == 1  # one point makes no line, so stretch it across
            value = self._columns(estimates)[0].repeat(1 + flat)
            at = x + np.array([-1, 1]) if flat else x
            axes.plot(at, value, "#222222", lw=0.9, ls=dash, label=name, zorder=1)
        self._label(axes)
        # Placed by hand: Matplotlib would measure every tick's label again to do it.
        axes.xaxis.set_label_coords(0.5, -0.18)
        axes.yaxis.set_label_coords(-0.4 / (area.width - 0.65), 0.5)

    def _columns(self, estimates: Sequence[Estimate | None]) -> np.ndarray:
        rows = [(e["value"], e["low"], e["high"]) if e else (None,) * 3 for e in estimates]
        return np.array(rows, float).T.clip(*self.span)

    def _label(self, axes: "Axes") -> None:
        room = np.ptp(list(self.places.values())) / (7 if self.x_label else 16)
        ticks: dict[float, str] = {}
        for label, at in self.places.items():
            if all(abs(at - other) >= room for other in ticks):
                ticks[at] = shortened(printable(label), _MAX_LABEL)
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(
            list(ticks), list(ticks.values()), size=8, **({} if self.x_label else slant)
        )
        low, high = self.span
        if self.log:
            axes.set(yscale="log", ylim=(low / 1.2, high * 1.2))
            axes.minorticks_off()
        else:
            axes.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))
        axes.set_yticks(*round_ticks(low, high, self.log), size=8)
        axes.set_xlabel(self.x_label, size=8)
        axes.set_ylabel(self.y_label, size=8)


def _draw_cohort(axes: "Axes", x: np.ndarray, columns: np.ndarray, cohort: str) -> None:
    (value, low, high), (colour, shape) = columns, MARKS[cohort]
    # One broken line for all intervals keeps the file small.
    bars = np.column_stack([low, high, np.full_like(low, np.nan)]).ravel()
    axes.plot(x.repeat(3), bars, color=colour, lw=1, alpha=0.6)
    axes.plot(x, value, color=colour, marker=shape, markersize=4, lw=1.4, label=cohort)


def _inline(svg: str, description: str) -> Html:
    """Drops the file's preamble, its styles for the whole page, and needless digits and ids."""
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', svg)
    assert opening is not None
    body = re.sub(r"(?s)<(metadata|style)\b.*?</\1>", "", svg[opening.end() :])
    body = re.sub(r"<[^>]*>", lambda found: re.sub(r"(\.\d\d)\d+", r"\1", found[0]), body)
    body = re.sub(r"\s+", " ", re.sub(r'<g id="[^"]*"', "<g", body)).replace("> <", "><")
    label = escape(description)
    return Html(f'<svg class="chart" {opening[1]} role="img" aria-label="{label}">{body}')
