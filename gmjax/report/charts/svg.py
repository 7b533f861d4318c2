"""Shapes as SVG, with text as text. Saving a diagnosis thus never waits for Matplotlib."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gmjax.report.charts import pictures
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
from gmjax.report.markup import Html, printable, tag

_POINTS = 72  # to an inch
_DASHES = {"solid": "none", "dashed": "3.5 1.5", "dotted": "1 1.5", "dashdot": "6 1.5 1 1.5"}
_MARKERS = {  # from the centre, where {0} is the radius and {1} the diameter
    "o": "m-{0} 0a{0} {0} 0 0 0 {1} 0a{0} {0} 0 0 0-{1} 0",
    "s": "m-{0}-{0}h{1}v{1}h-{1}z",
    "D": "m-{0} 0l{0}-{0} {0} {0}-{0} {0}z",
    "|": "m0-{0}v{1}",
}


def file(sheet: Sheet) -> str:
    paper = tag("rect", width="100%", height="100%", fill="#fff")
    size = {"width": f"{_points(sheet.width)}pt", "height": f"{_points(sheet.height)}pt"}
    spaces = {"xmlns": "http://www.w3.org/2000/svg", "xmlns:xlink": "http://www.w3.org/1999/xlink"}
    return element(sheet, paper, font_family="DejaVu Sans, sans-serif", **size, **spaces) + "\n"


def element(sheet: Sheet, *first: str, **attributes: str) -> Html:
    groups = (
        tag("g", *_elements(shapes), transform=f"translate({_points(x)} {_points(y)})")
        for x, y, shapes in sheet.groups
    )
    box = f"0 0 {_points(sheet.width)} {_points(sheet.height)}"
    return tag("svg", *first, *groups, viewBox=box, **attributes)


def outline(corners: Iterable[Any]) -> str:
    return "M" + " ".join(f"{x:.2f} {y:.2f}" for x, y in corners) + "z"


def _points(inches: float) -> str:
    return f"{round(_POINTS * inches, 2):g}"


def _elements(shapes: Iterable[Shape]) -> Iterator[Html]:
    for shape in shapes:
        match shape:
            case Text(x, y, text, size, colour, anchor, bold, turn):
                yield tag(
                    "text",
                    printable(text),
                    transform=f"translate({_points(x)} {_points(y)}) rotate({-turn:g})",
                    y=f"{0.76 * size:g}",
                    font_size=f"{size:g}",
                    font_weight="bold" if bold else "normal",
                    text_anchor=anchor,
                    fill=colour,
                )
            case Stroke():
                yield from _stroke(shape)
            case Picture(x, y, width, height, pixels):
                box = dict(zip(Picture._fields, map(_points, (x, y, width, height)), strict=False))
                look = {"xlink:href": pictures.source(pixels), "preserveAspectRatio": "none"}
                yield tag("image", style="image-rendering:pixelated", **box, **look)
                yield tag("rect", fill="none", stroke=GREY, stroke_width="0.6", **box)
            case Patches(outlines, fills):
                for corners, fill in zip(_POINTS * outlines, fills, strict=True):
                    yield tag("path", d=outline(corners), fill=fill, stroke=INK, stroke_width="0.4")
            case Chart():
                yield from _elements(_in_inches(shape))


def _stroke(stroke: Stroke) -> Iterator[Html]:
    x, y = np.broadcast_arrays(stroke.x, stroke.y)
    known = ~np.isnan(x + y)
    places = [f"{_points(a)} {_points(b)}" for a, b in zip(x[known], y[known], strict=True)]
    look = {"stroke": stroke.colour, "opacity": f"{stroke.alpha:g}"}
    if stroke.width:
        steps = np.where([False, *known[:-1]], "L", "M")[known]
        course = "".join(step + place for step, place in zip(steps, places, strict=True))
        dash = {"stroke_width": f"{stroke.width:g}", "stroke_dasharray": _DASHES[stroke.dash]}
        yield tag("path", d=course, fill="none", **dash, **look)
    if stroke.marker:
        radius = stroke.marker_size * (0.7 if stroke.marker == "D" else 0.5)
        marker = _MARKERS[stroke.marker].format(f"{radius:g}", f"{2 * radius:g}")
        marks = "".join(f"M{place}{marker}" for place in places)
        yield tag("path", d=marks, fill=stroke.fill or stroke.colour, stroke_width="0.8", **look)


def _in_inches(chart: Chart) -> Iterator[Shape]:
    left, top, width, height, across, up, strokes = chart
    bottom = top + height
    yield Stroke([left, left + width], bottom, GREY, 0.8)
    for at, label in across.ticks.items():
        x = left + width * across.share(at)
        yield Stroke(x, [bottom, bottom + 0.04], GREY, 0.8)
        text = Text(x, bottom + 0.08, label, 8, anchor="middle")
        yield text._replace(y=bottom + 0.04, anchor="end", turn=40) if across.slanted else text
    yield Text(left + width / 2, bottom + 0.25, across.label, 8, anchor="middle")
    for at, label in up.ticks.items():
        y = bottom - height * up.share(at)
        yield Stroke([left - 0.04, left], y, GREY, 0.8)
        yield Text(left - 0.07, y - 0.045, label, 8, anchor="end")
    if up.ticks:
        yield Stroke(left, [top, bottom], GREY, 0.8)
        yield Text(left - 0.54, top + height / 2, up.label, 8, anchor="middle", turn=90)
    for stroke in strokes:
        x, y = left + width * across.share(stroke.x), bottom - height * up.share(stroke.y)
        yield stroke._replace(x=x, y=y)
