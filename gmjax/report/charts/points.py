"""Small charts of raw numbers: where episodes end, and a distance over time."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from gmjax.report.charts import svg
from gmjax.report.charts.parts import MARKS
from gmjax.report.charts.shapes import GREEN, Axis, Chart, Sheet, Stroke, Text
from gmjax.report.markup import Html

_BINS = 40  # along each side of a map
_COLOURS = {"chance": MARKS["untrained"][0], "agent": MARKS["agents"][0]}


def crowds(ends: Mapping[str, Float[np.ndarray, "episodes dimensions"]]) -> Html:
    """A mark grows with the share of a player's episodes there. On a line, each has a row."""
    ends = {who: ends[who][np.isfinite(ends[who]).all(axis=1)] for who in _COLOURS}
    if flat := ends["agent"].shape[1] == 1:
        ends = {who: np.c_[x, np.full(len(x), row)] for row, (who, x) in enumerate(ends.items())}
    if not len(every := np.concatenate(list(ends.values()))):
        return Html()
    low, high = every.min(axis=0), every.max(axis=0)
    step, strokes = (high - low).clip(1e-6) / _BINS, []
    for who, own in ends.items():
        _, cell, counts = np.unique(
            (own - low) // step, axis=0, return_inverse=True, return_counts=True
        )
        for index, count in enumerate(counts):
            (x, y), size = (
                own[cell.ravel() == index].mean(axis=0),
                2 + 22 * np.sqrt(count / len(own)),
            )
            strokes.append(
                Stroke(
                    [x],
                    [y],
                    _COLOURS[who],
                    0,
                    alpha=0.55,
                    marker="o" if who == "agent" else "D",
                    marker_size=size,
                )
            )
    across, up = (_axis(*pair) for pair in zip(low, high, strict=True))
    chart = Chart(
        0.58, 0.06, 2.85, 0.8 if flat else 2.4, across, Axis(-0.8, 1.8) if flat else up, strokes
    )
    return _drawn("Where failed episodes end", chart)


def over_time(lines: Mapping[str, Float[np.ndarray, " steps"]], label: str) -> Html:
    """Of one or two lines."""
    kept = {name: np.where(np.isfinite(x), x, np.nan) for name, x in lines.items()}
    styles = zip(kept.items(), (_COLOURS["agent"], GREEN), ("solid", "dashed"), strict=False)
    strokes = [
        Stroke(np.arange(len(x)), x, colour, 1.6, dash, label=name)
        for (name, x), colour, dash in styles
    ]
    across = Axis(0, max(max(map(len, kept.values())) - 1, 1), label="step").with_round_ticks()
    up = _axis(0, max(np.nan_to_num(x).max() for x in kept.values()))._replace(label=label)
    key = (Text(0.55 + 0.9 * i, 0, x.label, 8, x.colour, bold=True) for i, x in enumerate(strokes))
    return _drawn(label, Chart(0.58, 0.2, 2.85, 1.5, across, up, strokes), *key)


def _axis(low: float, high: float) -> Axis:
    edge = 0.1 * (high - low) or 1
    return Axis(float(low - edge), float(high + edge)).with_round_ticks()


def _drawn(label: str, chart: Chart, *texts: Text) -> Html:
    sheet = Sheet(3.5, chart.y + chart.height + 0.4, [(0, 0, [chart, *texts])])
    return svg.element(sheet, role="img", aria_label=label, **{"class": "chart"})
