"""Panels of still pictures."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gmjax.report.charts import pictures
from gmjax.report.charts.parts import COLUMN, shortened
from gmjax.report.charts.pictures import Pixels
from gmjax.report.charts.shapes import SOFT, Picture, Shape, Text
from gmjax.report.markup import Html, join, tag

_GAP, _LABEL = 0.05, 0.17  # inches


class Row(NamedTuple):
    """Pictures side by side, under a label and each above its caption."""

    label: str
    pixels: Sequence[Pixels]
    captions: Sequence[str] = ()

    def html(self) -> Html:
        label, pixels, captions = self
        cells = (
            tag("div", pictures.image(x, f"{label} {caption}".strip()), tag("small", caption))
            for x, caption in zip(pixels, captions or [""] * len(pixels), strict=True)
        )
        return join([tag("div.label", label) if label else "", tag("div.pictures", *cells)])


@dataclasses.dataclass(frozen=True)
class Gallery:
    """`scale` is a strip of colours that runs from -1 to 1. `lines` of text stand last."""

    title: str
    note: str
    rows: Sequence[Row]
    arrays: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    lines: Sequence[str] = ()
    scale: Pixels | None = None
    width: float = COLUMN
    cohorts = ()

    @property
    def size(self) -> tuple[float, float]:
        heights = (
            self._cell(r)[1] + _GAP + _LABEL * (bool(r.label) + bool(r.captions)) for r in self.rows
        )
        return self.width, sum(heights) + _LABEL * (len(self.lines) + (self.scale is not None))

    def _cell(self, row: Row) -> tuple[float, float]:
        height, width = row.pixels[0].shape[:2]
        across = self.width / max(2, *(len(row.pixels) for row in self.rows)) - _GAP
        down = across * min(height / width, 1.5)
        return down * width / height, down

    def html(self) -> Html:
        parts = [row.html() for row in self.rows]
        if self.scale is not None:
            parts.append(tag("div.scale", "-1", pictures.image(self.scale, "colour scale"), "1"))
        return join([*parts, *(tag("div.label", line) for line in self.lines)])

    def shapes(self) -> Iterator[Shape]:
        y = 0.0
        for row in self.rows:
            yield Text(0, y + 0.03, shortened(row.label, int(16 * self.width)))
            y += _LABEL * bool(row.label)
            across, down = self._cell(row)
            for column, pixels in enumerate(row.pixels):
                yield Picture(column * (across + _GAP), y, across, down, pixels)
            for column, caption in enumerate(row.captions):
                yield Text(column * (across + _GAP), y + down + 0.03, caption, colour=SOFT)
            y += down + _GAP + _LABEL * bool(row.captions)
        if self.scale is not None:
            yield Picture(0.2, y, self.width - 0.45, 0.08, self.scale)
            yield from (Text(0, y, "-1"), Text(self.width - 0.2, y, "1"))
        yield from Text(0, y, "").lines([shortened(line, 68) for line in self.lines])
