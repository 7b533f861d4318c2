"""Line charts. On the page each is inline SVG, drawn at the width of a phone."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gmjax.report.charts import svg
from gmjax.report.charts.parts import COLUMN, DASHES, MARKS, PAGE_COLUMN, bars, columns, shortened
from gmjax.report.charts.shapes import INK, Axis, Chart, Sheet, Stroke
from gmjax.report.markup import Html
from gmjax.results import Estimate

Series = Mapping[str, Sequence[Estimate | None]]

_MAX_LABEL = 14


@dataclasses.dataclass(frozen=True)
class Curve:
    """Each cohort's estimates at the labelled `places`, over up to four baselines.

    The labels are slanted unless there is an `x_label`. What lies beyond `span` is drawn at its
    edge.
    """

    title: str
    places: Mapping[str, float]
    cohorts: Series
    baselines: Series
    span: tuple[float, float]
    y_label: str
    x_label: str = ""
    note: str = ""
    log: bool = False

    @property
    def size(self) -> tuple[float, float]:
        return COLUMN, 2.0 if self.x_label else 2.2

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        lines = {name: columns(x) for name, x in {**self.cohorts, **self.baselines}.items()}
        return {"labels": np.array(list(self.places)), "x": self._x, **lines}

    @property
    def _x(self) -> np.ndarray:
        return np.array(list(self.places.values()), float)

    def html(self) -> Html:
        sheet = Sheet(PAGE_COLUMN, self.size[1], [(0, 0, self.shapes(PAGE_COLUMN))])
        label = f"{self.title}: {self.y_label}"
        return svg.element(sheet, role="img", aria_label=label, **{"class": "chart"})

    def shapes(self, width: float = COLUMN) -> list[Chart]:
        x, (low, high) = self._x, self.span
        room, ticks = np.ptp(x) / (7 if self.x_label else 16), dict[float, str]()
        for label, at in self.places.items():
            if all(abs(at - other) >= room for other in ticks):
                ticks[at] = shortened(label, _MAX_LABEL)
        edge = 0.05 * np.ptp(x) or 1
        across = Axis(x.min() - edge, x.max() + edge, False, ticks, self.x_label, not self.x_label)
        edge = 0.04 * (high - low)
        ends = (low / 1.2, high * 1.2) if self.log else (low - edge, high + edge)
        up = Axis(*ends, self.log, label=self.y_label).with_round_ticks()
        return [Chart(0.55, 0.06, width - 0.65, 1.5, across, up, list(self._strokes()))]

    def _strokes(self) -> Iterator[Stroke]:
        x = self._x
        for (name, estimates), dash in zip(self.baselines.items(), DASHES, strict=False):
            at = x + np.array([-1, 1]) if len(x) == 1 else x  # one point makes no line
            yield Stroke(at, columns(estimates)[:, 0].clip(*self.span), INK, 0.9, dash, label=name)
        for index, (cohort, estimates) in enumerate(self.cohorts.items()):
            at = x + 0.012 * (np.ptp(x) or 2) * (index - (len(self.cohorts) - 1) / 2)
            (value, *ends), (colour, shape) = columns(estimates).T.clip(*self.span), MARKS[cohort]
            yield Stroke(at.repeat(3), bars(*ends), colour, alpha=0.6)
            yield Stroke(at, value, colour, 1.4, marker=shape, label=cohort)
