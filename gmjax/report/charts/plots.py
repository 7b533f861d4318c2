"""Shapes as a Matplotlib figure, in which each chart is an `Axes` of its own."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gmjax.report.charts.shapes import (
    GREY,
    INK,
    Chart,
    Patches,
    Picture,
    Shape,
    Sheet,
    Stroke,
    Text,
)
from gmjax.report.markup import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gmjax",
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
}


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """The user's own Matplotlib settings are neither used nor changed."""
    # Imported late: it takes a second, and most runs never need it.
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


@drawing()
def figure(sheet: Sheet) -> "Figure":
    from matplotlib.figure import Figure

    page, size = Figure(figsize=sheet[:2]), np.array(sheet[:2] * 2)
    placed = [(x, y, shape) for x, y, shapes in sheet.groups for shape in shapes]
    for x, y, chart in placed:
        if isinstance(chart, Chart):
            box = x + chart.x, sheet.height - y - chart.y - chart.height, chart.width, chart.height
            _chart(page.add_axes(tuple(box / size)), chart)
    canvas = page.add_axes((0, 0, 1, 1), xlim=(0, sheet.width), ylim=(sheet.height, 0))
    canvas.set_axis_off()
    for x, y, shape in placed:
        _shape(canvas, x, y, shape)
    return page


def _shape(axes: "Axes", left: float, top: float, shape: Shape) -> None:
    from matplotlib.collections import PolyCollection

    match shape:
        case Text(x, y, text, size, colour, anchor, bold, turn):
            style: dict[str, Any] = {"ha": _ALIGNMENTS[anchor], "va": "top", "rotation": turn}
            style |= {"size": size, "c": colour, "weight": "bold" if bold else None}
            axes.text(left + x, top + y, printable(text), **style)
        case Stroke():
            points = np.broadcast_arrays(np.add(shape.x, left), np.add(shape.y, top))
            line: dict[str, Any] = {"c": shape.colour, "lw": shape.width, "alpha": shape.alpha}
            line |= {"ls": shape.dash if shape.width else "none", "solid_capstyle": "butt"}
            marks: dict[str, Any] = {"marker": shape.marker, "ms": shape.marker_size, "mew": 0.8}
            axes.plot(
                *points, mfc=shape.fill or None, label=shape.label, clip_on=False, **line, **marks
            )
        case Picture(x, y, width, height, pixels):
            x0, x1, y0, y1 = left + x, left + x + width, top + y, top + y + height
            axes.imshow(pixels, extent=(x0, x1, y1, y0), interpolation="none", aspect="auto")
            axes.plot([x0, x1, x1, x0, x0], [y0, y0, y1, y1, y0], GREY, lw=0.6)
        case Patches(outlines, fills):
            placed = list(outlines + np.array([left, top]))
            axes.add_collection(PolyCollection(placed, fc=fills, ec=INK, lw=0.4), autolim=False)


def _chart(axes: "Axes", chart: Chart) -> None:
    across, up = chart.across, chart.up
    axes.set(xscale="log" if across.log else "linear", xlim=(across.low, across.high))
    axes.set(yscale="log" if up.log else "linear", ylim=(up.low, up.high))
    for drawn, axis in ((axes.xaxis, across), (axes.yaxis, up)):
        slant = _SLANTED if axis.slanted else {}
        drawn.set_ticks(list(axis.ticks), [*map(printable, axis.ticks.values())], size=8, **slant)
        drawn.set_label_text(axis.label, size=8)
    axes.minorticks_off()
    axes.spines["left"].set_visible(bool(up.ticks))
    for stroke in chart.strokes:
        _shape(axes, 0, 0, stroke)
