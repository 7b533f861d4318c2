"""Panels of still pictures: rows of them, and an edit's frames with the shift in the policy."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from gmjax.report.charts import pictures
from gmjax.report.charts.parts import COLUMN, MARKS, SOFT, Area, shortened
from gmjax.report.charts.pictures import Pixels
from gmjax.report.markup import Html, join, tag

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GAP, _LABEL = 0.05, 0.17  # inches
_SHOWN_ACTIONS = 3


class Row(NamedTuple):
    """Pictures side by side, under a label and each above its caption."""

    label: str
    pixels: Sequence[Pixels]
    captions: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Gallery:
    """`scale` is a strip of colours that runs from -1 to 1."""

    title: str
    note: str
    rows: Sequence[Row]
    scale: Pixels | None = None
    width: float = COLUMN
    cohorts = ()

    @property
    def size(self) -> tuple[float, float]:
        heights = (
            self._cell(r)[1] + _GAP + _LABEL * (bool(r.label) + bool(r.captions)) for r in self.rows
        )
        return self.width, sum(heights) + _LABEL * (self.scale is not None)

    def _cell(self, row: Row) -> tuple[float, float]:
        height, width = row.pixels[0].shape[:2]
        across = self.width / max(2, *(len(row.pixels) for row in self.rows)) - _GAP
        down = across * min(height / width, 1.5)
        return down * width / height, down

    def html(self) -> Html:
        parts = []
        for label, pixels, captions in self.rows:
            cells = (
                tag("div", pictures.image(x, f"{label} {caption}".strip()), tag("small", caption))
                for x, caption in zip(pixels, captions or [""] * len(pixels), strict=True)
            )
            parts += [tag("div.label", label) if label else "", tag("div.pictures", *cells)]
        if self.scale is not None:
            parts.append(tag("div.scale", "-1", pictures.image(self.scale, "colour scale"), "1"))
        return join(parts)

    def plot(self, area: Area) -> None:
        axes, y = area.canvas(), 0.0
        for row in self.rows:
            area.text(0, y + 0.03, shortened(row.label, int(16 * self.width)))
            y += _LABEL * bool(row.label)
            across, down = self._cell(row)
            for column, pixels in enumerate(row.pixels):
                show(axes, pixels, column * (across + _GAP), y, across, down)
            for column, caption in enumerate(row.captions):
                area.text(column * (across + _GAP), y + down + 0.03, caption, size=7, color=SOFT)
            y += down + _GAP + _LABEL * bool(row.captions)
        if self.scale is not None:
            show(axes, self.scale, 0.2, y + 0.02, self.width - 0.45, 0.08)
            area.text(0, y, "-1", size=7)
            area.text(self.width - 0.2, y, "1", size=7)


def show(axes: "Axes", pixels: Pixels, x: float, y: float, width: float, height: float) -> None:
    """A picture at this place on a canvas, pixel for pixel."""
    axes.imshow(pixels, extent=(x, x + width, y + height, y), interpolation="none")


class Shift(NamedTuple):
    """One network's policy before and after an edit: probabilities, or mean actions."""

    name: str
    cohort: str
    actions: Sequence[str]
    values: Float[np.ndarray, "2 actions"]

    def largest(self) -> list[tuple[str, float, float]]:
        order = np.argsort(-np.abs(self.values[1] - self.values[0]), kind="stable")
        return [(self.actions[i], *self.values[:, i]) for i in order[:_SHOWN_ACTIONS]]


@dataclasses.dataclass(frozen=True)
class Example:
    """An edit in one state: a hollow dot before it and a full one after."""

    title: str
    note: str
    frames: Pixels | None  # before and after
    shifts: Sequence[Shift]
    probabilities: bool

    @property
    def cohorts(self) -> list[str]:
        return [shift.cohort for shift in self.shifts]

    @property
    def _gallery(self) -> Gallery:
        rows = [] if self.frames is None else [Row("", list(self.frames), ("before", "after"))]
        return Gallery("", "", rows, width=0.7 * COLUMN)

    @property
    def size(self) -> tuple[float, float]:
        lines = sum(1 + len(shift.largest()) for shift in self.shifts)
        return COLUMN, self._gallery.size[1] + _LABEL * lines

    def _share(self, value: float) -> float:
        """The networks share one axis."""
        if self.probabilities:
            return value
        return 0.5 + 0.5 * value / (max(np.abs(shift.values).max() for shift in self.shifts) or 1)

    def _heading(self, name: str) -> str:
        return f"{name}: {'probability' if self.probabilities else 'mean action'}"

    def html(self) -> Html:
        parts = [self._gallery.html()]
        for shift in self.shifts:
            parts.append(tag("div.label", self._heading(shift.name)))
            for action, *values in shift.largest():
                before, after = (100 * self._share(value) for value in values)
                extent = f"left:{min(before, after):.1f}%;right:{100 - max(before, after):.1f}%"
                track = tag(
                    "div.track",
                    tag("i.bar", style=extent),
                    tag("i.dot.hollow", style=f"left:{before:.1f}%"),
                    tag("i.dot", style=f"left:{after:.1f}%"),
                )
                parts.append(
                    tag(f"div.line.{shift.cohort}", track, tag("span", _change(action, values)))
                )
        return join(parts)

    def plot(self, area: Area) -> None:
        width, y = self._gallery.size
        if self.frames is not None:
            self._gallery.plot(area._replace(width=width, height=y))
        axes = area.canvas()
        for shift in self.shifts:
            colour, shape = MARKS[shift.cohort]
            area.text(0, y + 0.03, self._heading(shortened(shift.name, 40)))
            for action, *values in shift.largest():
                y += _LABEL
                ends, middle = [0.08 + 1.8 * self._share(v) for v in values], y + _LABEL / 2
                axes.plot([0.08, 1.88], [middle] * 2, color="#dde1e6", lw=0.6)
                axes.plot(ends, [middle] * 2, color=colour, lw=2.5, alpha=0.4)
                axes.plot(ends[0], middle, shape, color=colour, mfc="white", ms=6, mew=0.7)
                axes.plot(ends[1], middle, shape, color=colour, ms=4)
                area.text(2, middle, _change(action, values), size=7, va="center", color=SOFT)
            y += _LABEL


def _change(action: str, values: Sequence[float]) -> str:
    return f"{action}: " + " → ".join(f"{value:.2f}" for value in values)
