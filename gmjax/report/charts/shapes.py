"""What a figure is drawn from. `svg.py` writes these shapes out, and `plots.py` plots them.

Places are in inches from a panel's top left corner. Sizes of text, lines and markers are in points.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float, UInt8

INK, SOFT, GREY, RULE, GREEN = "#1d232a", "#56606b", "#8b949e", "#dde1e6", "#007a5a"
LINE = 0.125  # the height of a line of small text


class Text(NamedTuple):
    x: float
    y: float  # of its top
    text: str
    size: float = 7
    colour: str = INK
    anchor: Literal["start", "middle", "end"] = "start"
    bold: bool = False
    turn: float = 0  # degrees, anticlockwise

    def lines(self, texts: Sequence[str]) -> Iterator["Text"]:
        """These texts in its style, one below the other."""
        return (self._replace(y=self.y + i * LINE, text=text) for i, text in enumerate(texts))


class Stroke(NamedTuple):
    """A line through points, broken at each NaN, with a marker at each. `label` is for the key."""

    x: Any
    y: Any
    colour: str
    width: float = 1
    dash: str = "solid"
    alpha: float = 1
    marker: str = ""  # Matplotlib's "o", "s", "D" or "|"
    marker_size: float = 4
    fill: str = ""  # of the markers, if not the colour
    label: str = ""


class Picture(NamedTuple):
    """Pixel for pixel, in a border."""

    x: float
    y: float
    width: float
    height: float
    pixels: UInt8[np.ndarray, "rows columns 3"]


class Patches(NamedTuple):
    outlines: Float[np.ndarray, "n corners 2"]
    fills: Sequence[str]


class Axis(NamedTuple):
    """It runs from `low` to `high`, rightward or upward. Without ticks it is not drawn."""

    low: float
    high: float
    log: bool = False
    ticks: Mapping[float, str] = {}
    label: str = ""
    slanted: bool = False

    def share(self, values: Any) -> Any:
        """How far along each value is. What lies beyond the axis is at its end."""
        scale: Any = np.log if self.log else np.asarray
        within = np.clip(values, min(self.low, self.high), max(self.low, self.high))
        return (scale(within) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def with_round_ticks(self) -> "Axis":
        """Up to five. Those of a log axis are whole decades."""
        start, stop = np.log10([self.low, self.high]) if self.log else (self.low, self.high)
        steps = np.array([1, 2, 2.5, 5, 10]) * 10 ** np.floor(np.log10((stop - start) / 4))
        step = steps[steps > (stop - start) / 4.5][0]
        step = np.ceil(step) if self.log else step
        found = step * np.arange(np.ceil(start / step - 1e-9), stop / step + 1e-9) + 0.0
        return self._replace(ticks={x: f"{x:g}" for x in (10**found if self.log else found)})


class Chart(NamedTuple):
    """Strokes in the data's own coordinates."""

    x: float
    y: float
    width: float
    height: float
    across: Axis
    up: Axis
    strokes: Sequence[Stroke]


Shape = Text | Stroke | Picture | Patches | Chart


def lowered(shape: Shape, by: float) -> Shape:
    if isinstance(shape, Patches):
        return shape._replace(outlines=shape.outlines + np.array([0, by]))
    return shape._replace(y=np.add(shape.y, by))


class Sheet(NamedTuple):
    """A whole figure. Each group of shapes has its own top left corner."""

    width: float
    height: float
    groups: Sequence[tuple[float, float, Sequence[Shape]]]
