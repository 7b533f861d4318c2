"""Estimates as dots with their intervals, a line for each cohort.

On the page the browser lays these out, so that their labels wrap and stay legible at any width.
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gmjax.report import readings
from gmjax.report.charts.parts import COLUMN, MARKS, bars, columns, shortened
from gmjax.report.charts.shapes import INK, RULE, Axis, Chart, Shape, Stroke, Text
from gmjax.report.markup import Html, join, number, tag
from gmjax.results import COHORTS, Estimate, Path, Place, Results, estimate_at, measure_at, path_of
from gmjax.results.measures import SHARE, Bounds

_MAX_TICKS = 20  # the members of a larger cohort are not marked
_LINE = 0.13  # inches, for a label or a cohort


class Line(NamedTuple):
    cohort: str
    estimate: Estimate
    members: list[float]


@dataclasses.dataclass(frozen=True)
class Dots:
    title: str
    note: str
    rows: dict[str, list[Line]]
    axis: Axis
    reference: float | None
    meanings: Mapping[str, str] = dataclasses.field(default_factory=dict)  # of some rows

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        found = {"labels": np.array(list(self.rows))}
        for cohort in (cohort for cohort in COHORTS if cohort in self.cohorts):
            rows = ({x.cohort: x.estimate for x in lines} for lines in self.rows.values())
            found[cohort] = columns([row.get(cohort) for row in rows])
        return found

    @property
    def cohorts(self) -> set[str]:
        return {line.cohort for lines in self.rows.values() for line in lines}

    @property
    def size(self) -> tuple[float, float]:
        return COLUMN, _LINE * sum(1.3 + len(lines) for lines in self.rows.values()) + 0.25

    def html(self) -> Html:
        body = []
        for label, lines in self.rows.items():
            meaning = tag("small", self.meanings.get(label, ""))
            body += [tag("div.label", label, " ", meaning), *map(self._marks, lines)]
        ends = (f"{self.axis.low:g}", "log scale" if self.axis.log else "", f"{self.axis.high:g}")
        return join([*body, tag("div.line", tag("div.axis", *(tag("span", end) for end in ends)))])

    def _marks(self, line: Line) -> Html:
        def percent(value: float) -> float:
            return round(100 * self.axis.share(value), 1)

        def mark(kind: str, value: float) -> Html:
            return tag(f"i.{kind}", style=f"left:{percent(value):g}%")

        low, high = line.estimate["low"], line.estimate["high"]
        marks = [] if self.reference is None else [mark("reference", self.reference)]
        if low is not None and high is not None:
            extent = f"left:{percent(low):g}%;right:{100 - percent(high):g}%"
            marks.append(tag("i.bar", style=extent))
        marks += [mark("tick", member) for member in line.members]
        marks.append(mark("dot", line.estimate["value"] or 0))
        return tag(
            f"div.line.{line.cohort}",
            tag("div.track", *marks, role="img", aria_label=line.cohort),
            tag("span", number(line.estimate)),
            title=f"{line.cohort}, n = {line.estimate['n']}",
        )

    def shapes(self) -> Iterator[Shape]:
        (low, high), y, strokes = self.axis[:2], 0.0, []
        placed: dict[str, list[tuple[float, Line]]] = {}
        for label, lines in self.rows.items():
            yield Text(0.1, y + 0.3 * _LINE, shortened(label, 58))
            for index, line in enumerate(lines):
                placed.setdefault(line.cohort, []).append((y + (1.8 + index) * _LINE, line))
            top, y = y + 1.3 * _LINE, y + (1.3 + len(lines)) * _LINE
            if self.reference is not None:
                strokes.append(Stroke(self.reference, [top, y], INK, 0.6, "dashed"))
        for cohort, found in placed.items():
            (colour, shape), ys = MARKS[cohort], np.array([y for y, _ in found])
            values, *ends = columns([x.estimate for _, x in found]).clip(low, high).T
            ticks = [(member, y) for y, line in found for member in line.members]
            tick_x, tick_y = np.reshape(ticks, (-1, 2)).T
            strokes += [
                Stroke([low, high, np.nan] * len(ys), ys.repeat(3), RULE, 0.5),
                Stroke(bars(*ends), ys.repeat(3), colour, 2.5, alpha=0.4),
                Stroke(tick_x.clip(low, high), tick_y, colour, 0, marker="|", marker_size=7),
                Stroke(values, ys, colour, 0, marker=shape, label=cohort),
            ]
        yield Chart(0.1, 0, COLUMN - 0.35, y, self.axis.with_round_ticks(), Axis(y, 0), strokes)


def dots(
    results: Results,
    places: Iterable[Place],
    title: str = "",
    note: str = "",
    *,
    labels: Sequence[str] = (),
    span: Bounds | None = None,
    log: bool = False,
    reference: float | None = None,
) -> Dots | None:
    """A panel with a row for each place that some cohort measured; None if none did.

    The table of measures gives the title, the rows' labels and meanings, and the axis of a share.
    """
    paths = [path_of(place) for place in places]
    measures = [measure_at(path, results["design"]) for path in paths]
    conditions = [readings.conditions(results, path) for path in paths]
    alike, rows, meanings = len(set(measures)) == 1, {}, dict[str, str]()
    for index, (path, measure) in enumerate(zip(paths, measures, strict=True)):
        own = [x for x in conditions[index] if alike or any(x not in c for c in conditions)]
        name = ", ".join([measure.label] * (not alike) + own) or measure.label
        name = labels[index] if labels else name
        if lines := _lines(results, path):
            rows[name] = lines
            if not alike and measure.meaning not in meanings.values():
                meanings[name] = measure.meaning
    if not rows:
        return None
    if reference is None and not log and measures[0].bounds[0] < 0:
        reference = 0
    span = SHARE if all(measure.bounds == SHARE for measure in measures) else span
    axis = Axis(*span, log) if span else fitted(rows, log, reference)
    name = readings.with_unit(measures[0])
    note = f"{measures[0].meaning * alike} {note}".strip()
    return Dots(title or name[0].upper() + name[1:], note, rows, axis, reference, meanings)


def _lines(results: Results, path: Path) -> list[Line]:
    lines = []
    for cohort in COHORTS:
        if estimate := readings.measured(results, cohort, path):
            marked = results[cohort] if 1 < len(results[cohort]) <= _MAX_TICKS else []
            found = (estimate_at(member, path) for member in marked)
            lines.append(Line(cohort, estimate, [x["value"] or 0 for x in found if x]))
    return lines


def fitted(rows: Mapping[str, list[Line]], log: bool, reference: float | None) -> Axis:
    """An axis with round ends that holds these rows."""
    lines = [line for row in rows.values() for line in row]
    values = [v for line in lines for v in (line.estimate["value"] or 0, *line.members)]
    values += [] if reference is None else [reference]
    if log:
        powers = [math.log10(value) for value in values if value > 0] or [0]
        return Axis(10.0 ** math.ceil(min(powers) - 1), 10.0 ** math.floor(max(powers) + 1), True)
    values += [end or 0 for line in lines for end in (line.estimate["low"], line.estimate["high"])]
    low, high = min(0, *values), max(0, *values)
    if low == high:
        return Axis(*SHARE)
    step = 10.0 ** math.floor(math.log10(high - low)) / 2
    return Axis(step * math.floor(low / step), step * math.ceil(high / step))
