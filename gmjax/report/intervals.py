"""Estimates as dots with their intervals, a line for each cohort.

These are laid out by the browser, so that their labels wrap and stay legible at any width.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gmjax.report import findings
from gmjax.report.markup import Html, panel, tag
from gmjax.results import COHORTS, Estimate, Record, interval, lookup

RATE = (0.0, 1.0)
SIGNED = (-1.0, 1.0)


class _Line(NamedTuple):
    cohort: str
    estimate: Estimate
    members: list[float]


class _Axis(NamedTuple):
    low: float
    high: float
    log: bool = False

    def percent(self, value: float) -> float:
        """What lies beyond the axis is drawn at its end."""
        scale = math.log if self.log else float
        low, at, high = map(scale, (self.low, min(max(value, self.low), self.high), self.high))
        return round(100 * (at - low) / (high - low), 1)


def dots(
    results: Record,
    title: str,
    paths: Mapping[str, Sequence[str]],
    span: tuple[float, float] | None = None,
    *,
    log: bool = False,
    reference: float | None = None,
    note: str = "",
) -> Html:
    """A panel with a row for each path that some cohort measured; nothing if none did."""
    rows = {label: lines for label, path in paths.items() if (lines := _lines(results, path))}
    if not rows:
        return Html()
    every = [line for lines in rows.values() for line in lines]
    axis = _Axis(*span) if span else _fitted(every, log, reference)
    body = []
    for label, lines in rows.items():
        body += [tag("div.label", label), *(_draw(line, axis, reference) for line in lines)]
    ends = (f"{axis.low:g}", "log scale" if log else "", f"{axis.high:g}")
    body.append(tag("div.line", tag("div.axis", *(tag("span", end) for end in ends))))
    return panel(title, *body, note=note)


def key(results: Record, cohorts: Sequence[str] = COHORTS) -> Html:
    shown = [cohort for cohort in cohorts if results[cohort]]
    return tag("p.key", *(tag(f"span.{cohort}", tag("i.dot"), cohort) for cohort in shown))


def _lines(results: Record, path: Sequence[str]) -> list[_Line]:
    lines = []
    for cohort in COHORTS:
        if estimate := findings.measured(results, cohort, *path):
            values = [lookup(member, *path, "value") for member in results[cohort]]
            members = [value for value in values if value is not None and len(values) > 1]
            lines.append(_Line(cohort, estimate, members))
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


def _draw(line: _Line, axis: _Axis, reference: float | None) -> Html:
    def mark(kind: str, value: float) -> Html:
        return tag(f"i.{kind}", style=f"left:{axis.percent(value):g}%")

    low, high = line.estimate["low"], line.estimate["high"]
    marks = [] if reference is None else [mark("reference", reference)]
    if low is not None and high is not None:
        extent = f"left:{axis.percent(low):g}%;right:{100 - axis.percent(high):g}%"
        marks.append(tag("i.bar", style=extent))
    value, _, bounds = interval(line.estimate).partition(" ")
    marks += [mark("tick", member) for member in line.members]
    marks.append(mark("dot", line.estimate["value"] or 0))
    return tag(
        f"div.line.{line.cohort}",
        tag("div.track", *marks, role="img", aria_label=line.cohort),
        tag("span", value, " ", tag("span.bounds", bounds)),
        title=f"{line.cohort}, n = {line.estimate['n']}",
    )
