"""Estimates as dots with their intervals, a line for each cohort.

On the page the browser lays these out, so that their labels wrap and stay legible at any width.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gmjax.report import findings
from gmjax.report.charts.parts import COLUMN, INK, MARKS, Area, round_ticks, shortened
from gmjax.report.markup import Html, join, tag
from gmjax.results import COHORTS, Estimate, Record, interval, lookup

RATE = (0.0, 1.0)
SIGNED = (-1.0, 1.0)

_MAX_TICKS = 20  # the members of a larger cohort are not marked
_LINE = 0.13  # inches, for a label or a cohort
_BEHIND = {"fc": "white", "lw": 0, "pad": 0.5}  # a label, so that no rule crosses it


class _Line(NamedTuple):
    cohort: str
    estimate: Estimate
    members: list[float]


class _Axis(NamedTuple):
    low: float
    high: float
    log: bool = False

    def clipped(self, value: float) -> float:
        """What lies beyond the axis is drawn at its end."""
        return min(max(value, self.low), self.high)

    def percent(self, value: float) -> float:
        scale = math.log if self.log else float
        low, at, high = map(scale, (self.low, self.clipped(value), self.high))
        return round(100 * (at - low) / (high - low), 1)


@dataclasses.dataclass(frozen=True)
class Dots:
    title: str
    note: str
    rows: dict[str, list[_Line]]
    axis: _Axis
    reference: float | None

    @property
    def cohorts(self) -> set[str]:
        return {line.cohort for lines in self.rows.values() for line in lines}

    @property
    def size(self) -> tuple[float, float]:
        return COLUMN, _LINE * sum(1.3 + len(lines) for lines in self.rows.values()) + 0.25

    def html(self) -> Html:
        body = []
        for label, lines in self.rows.items():
            body += [tag("div.label", label), *map(self._marks, lines)]
        ends = (f"{self.axis.low:g}", "log scale" if self.axis.log else "", f"{self.axis.high:g}")
        return join([*body, tag("div.line", tag("div.axis", *(tag("span", end) for end in ends)))])

    def _marks(self, line: _Line) -> Html:
        def mark(kind: str, value: float) -> Html:
            return tag(f"i.{kind}", style=f"left:{self.axis.percent(value):g}%")

        low, high = line.estimate["low"], line.estimate["high"]
        marks = [] if self.reference is None else [mark("reference", self.reference)]
        if low is not None and high is not None:
            extent = f"left:{self.axis.percent(low):g}%;right:{100 - self.axis.percent(high):g}%"
            marks.append(tag("i.bar", style=extent))
        value, _, bounds = interval(line.estimate).partition(" ")
        marks += [mark("tick", member) for member in line.members]
        marks.append(mark("dot", line.estimate["value"] or 0))
        return tag(
            f"div.line.{line.cohort}",
            tag("div.track", *marks, role="img", aria_label=line.cohort),
            tag("span", tag("b", value), " ", tag("span.bounds", bounds)),
            title=f"{line.cohort}, n = {line.estimate['n']}",
        )

    def plot(self, area: Area) -> None:
        axes, (low, high, log) = area.axes(0.1, 0, 0.25, 0.25), self.axis
        placed: dict[str, list[tuple[float, _Line]]] = {}
        y = 0.0
        for label, lines in self.rows.items():
            area.text(0.1, y + 0.3 * _LINE, shortened(label, 58), size=7, color=INK, bbox=_BEHIND)
            for index, line in enumerate(lines):
                placed.setdefault(line.cohort, []).append((y + (1.8 + index) * _LINE, line))
            y += (1.3 + len(lines)) * _LINE
        for cohort, found in placed.items():
            colour, shape = MARKS[cohort]
            ys = np.array([y for y, _ in found])
            rows = [[x.estimate["value"], x.estimate["low"], x.estimate["high"]] for _, x in found]
            values, *ends = np.array(rows, float).clip(low, high).T
            bars = np.column_stack([*ends, np.full(len(ys), np.nan)]).ravel()
            axes.hlines(ys, low, high, "#dde1e6", lw=0.5, zorder=0)
            axes.plot(bars, ys.repeat(3), color=colour, lw=2.5, alpha=0.4, solid_capstyle="butt")
            if ticks := [(self.axis.clipped(m), y) for y, line in found for m in line.members]:
                axes.plot(*np.transpose(ticks), "|", color=colour, ms=7, mew=0.7, clip_on=False)
            axes.plot(values, ys, shape, color=colour, ms=4, label=cohort, clip_on=False)
        if self.reference is not None:
            axes.axvline(self.reference, color=INK, lw=0.6, ls="dashed", alpha=0.6, zorder=0)
        axes.set(xscale="log" if log else "linear", xlim=(low, high), ylim=(y, 0), yticks=[])
        axes.set_xticks(*round_ticks(low, high, log), size=7)
        axes.minorticks_off()
        axes.spines["left"].set_visible(False)


def dots(
    results: Record,
    title: str,
    paths: Mapping[str, Sequence[str]],
    span: tuple[float, float] | None = None,
    *,
    log: bool = False,
    reference: float | None = None,
    note: str = "",
) -> Dots | None:
    """A panel with a row for each path that some cohort measured; None if none did."""
    rows = {label: lines for label, path in paths.items() if (lines := _lines(results, path))}
    if not rows:
        return None
    every = [line for lines in rows.values() for line in lines]
    return Dots(
        title, note, rows, _Axis(*span) if span else _fitted(every, log, reference), reference
    )


def _lines(results: Record, path: Sequence[str]) -> list[_Line]:
    lines = []
    for cohort in COHORTS:
        if estimate := findings.measured(results, cohort, *path):
            marked = results[cohort] if 1 < len(results[cohort]) <= _MAX_TICKS else []
            values = [lookup(member, *path, "value") for member in marked]
            lines.append(_Line(cohort, estimate, [x for x in values if x is not None]))
    return lines


def _fitted(lines: Sequence[_Line], log: bool, reference: float | None) -> _Axis:
    values = [v for line in lines for v in (line.estimate["value"] or 0, *line.members)]
    values += [] if reference is None else [reference]
    if log:
        powers = [math.log10(value) for value in values if value > 0] or [0]
        return _Axis(10.0 ** math.ceil(min(powers) - 1), 10.0 ** math.floor(max(powers) + 1), True)
    values += [end or 0 for line in lines for end in (line.estimate["low"], line.estimate["high"])]
    low, high = min(0, *values), max(0, *values)
    if low == high:
        return _Axis(*RATE)
    step = 10.0 ** math.floor(math.log10(high - low)) / 2
    return _Axis(step * math.floor(low / step), step * math.ceil(high / step))
