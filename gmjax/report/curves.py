"""Line charts as inline SVG, each drawn at the width of a phone."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from gmjax.report.markup import Html, tag
from gmjax.results import Estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Series = Mapping[str, Sequence[Estimate | None]]

# Okabe and Ito's colours, as in style.css; shapes and dashes tell them apart without colour.
_COHORTS = {"agents": ("#d55e00", "o"), "controls": ("#0072b2", "s"), "untrained": ("#777777", "D")}
_DASHES = ("dashed", "dotted", "solid")
_WIDTH, _HEIGHT = 3.3, 1.9  # inches
_MAX_LABEL = 14
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gmjax",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#999999",
}


def curve(
    description: str,
    places: Mapping[str, float],
    cohorts: Series,
    baselines: Series,
    *,
    span: tuple[float, float],
    x_label: str = "",
) -> Html:
    """Each cohort's estimates at the labelled `places`, over up to three baselines.

    The labels are slanted unless there is an `x_label`. What lies beyond `span` is drawn at its
    edge.
    """
    # Imported late: the terminal summary should not wait for Matplotlib.
    from matplotlib import style
    from matplotlib.figure import Figure

    x, output = np.array(list(places.values()), float), io.StringIO()
    # The user's own Matplotlib settings are neither used nor changed.
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        below = 0.45 if x_label else 0.65
        figure = Figure(figsize=(_WIDTH, _HEIGHT + below - 0.45))
        bottom = below / figure.get_figheight()
        axes = figure.add_axes((0.13, bottom, 0.84, 0.97 - bottom))
        for estimates, dash in zip(baselines.values(), _DASHES, strict=False):
            flat = len(x) == 1  # one point makes no line, so stretch it across
            value = _columns(estimates, span)[0].repeat(1 + flat)
            axes.plot(x + np.array([-1, 1]) if flat else x, value, "#222222", lw=0.9, ls=dash)
        for index, (cohort, estimates) in enumerate(cohorts.items()):
            apart = 0.012 * (np.ptp(x) or 2) * (index - (len(cohorts) - 1) / 2)
            _draw_cohort(axes, x + apart, _columns(estimates, span), *_COHORTS[cohort])
        _label(axes, places, x_label, span)
        figure.savefig(output, format="svg", transparent=True, metadata={"Date": None})
    return _inline(output.getvalue(), description)


def baseline_key(names: Sequence[str]) -> Html:
    pairs = zip(names, _DASHES, strict=False)
    return tag("p.key", *(tag("span", tag(f"i.rule.{dash}"), name) for name, dash in pairs))


def _columns(estimates: Sequence[Estimate | None], span: tuple[float, float]) -> np.ndarray:
    rows = [(e["value"], e["low"], e["high"]) if e else (None,) * 3 for e in estimates]
    return np.array(rows, float).T.clip(*span)


def _draw_cohort(axes: "Axes", x: np.ndarray, columns: np.ndarray, colour: str, shape: str) -> None:
    value, low, high = columns
    # One broken line for all intervals keeps the file small.
    bars = np.column_stack([low, high, np.full_like(low, np.nan)]).ravel()
    axes.plot(x.repeat(3), bars, color=colour, lw=1, alpha=0.6)
    axes.plot(x, value, color=colour, marker=shape, markersize=4, lw=1.4)


def _label(
    axes: "Axes", places: Mapping[str, float], x_label: str, span: tuple[float, float]
) -> None:
    room = np.ptp(list(places.values())) / (8 if x_label else 16)
    ticks: dict[float, str] = {}
    for label, at in places.items():
        if all(abs(at - other) >= room for other in ticks):
            ticks[at] = label if len(label) <= _MAX_LABEL else f"…{label[1 - _MAX_LABEL :]}"
    slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor", "size": 8}
    axes.set_xticks(list(ticks), list(ticks.values()), **({} if x_label else slant))
    heights = np.linspace(*span, 5)
    axes.set_yticks(heights, [f"{height:.3g}" for height in heights])
    margin = 0.04 * (span[1] - span[0])
    axes.set(ylim=(span[0] - margin, span[1] + margin), xlabel=x_label)


def _inline(svg: str, description: str) -> Html:
    """Drops the file's preamble, its styles for the whole page, and needless digits and ids."""
    opening = re.search(r'<svg [^>]*(viewBox="[^"]*")[^>]*>', svg)
    assert opening is not None
    body = re.sub(r"(?s)<(metadata|style)\b.*?</\1>", "", svg[opening.end() :])
    body = re.sub(r"<[^>]*>", lambda found: re.sub(r"(\.\d\d)\d+", r"\1", found[0]), body)
    body = re.sub(r"\s+", " ", re.sub(r'<g id="[^"]*"', "<g", body)).replace("> <", "><")
    return Html(f'<svg {opening[1]} role="img" aria-label="{escape(description)}">{body}')
