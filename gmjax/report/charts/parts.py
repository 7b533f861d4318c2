"""What the report is made of: panels, under a heading."""

import dataclasses
from collections.abc import Collection, Iterable, Sequence
from typing import Protocol

import numpy as np

from gmjax.report.charts.shapes import Shape
from gmjax.report.markup import Html
from gmjax.results import Estimate

# Okabe and Ito's colours, as in style.css; shapes and dashes tell them apart without colour.
MARKS = {"agents": ("#d55e00", "o"), "controls": ("#0072b2", "s"), "untrained": ("#777777", "D")}
DASHES = ("dashed", "dotted", "solid", "dashdot")  # of a chart's baselines, in order
COLUMN = 3.5  # inches; a figure has up to two columns
PAGE_COLUMN = 2.8  # of a chart on the page: narrow, so that its text stays legible on a phone


class Panel(Protocol):
    """One chart or group of pictures, less its title and note, which its frame shows."""

    @property
    def title(self) -> str: ...

    @property
    def note(self) -> str: ...

    @property
    def cohorts(self) -> Collection[str]:
        """Those whose marks it uses."""

    @property
    def size(self) -> tuple[float, float]:
        """Of its shapes, in inches."""

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The numbers that it shows."""

    def html(self) -> Html:
        """For the page, where it should stay legible at any width."""

    def shapes(self) -> Iterable[Shape]:
        """For print."""


@dataclasses.dataclass
class Part:
    """Panels under a heading and a word on how to read them: one figure, called `name`."""

    name: str
    title: str
    reading: str
    candidates: Sequence[Panel | None]  # None where there was nothing to draw
    folded: bool = False
    estimated: bool = True  # if not, its marks have no intervals to explain

    @property
    def panels(self) -> list[Panel]:
        return [panel for panel in self.candidates if panel is not None]


def shortened(text: str, limit: int) -> str:
    """Names that are paths differ at their ends."""
    return text if len(text) <= limit else f"…{text[1 - limit :]}"


def columns(estimates: Sequence[Estimate | None]) -> np.ndarray:
    """A row of value, low and high for each estimate. NaN where there is none."""
    return np.array(
        [(e["value"], e["low"], e["high"]) if e else (None,) * 3 for e in estimates], float
    )


def bars(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """All intervals as one broken line, to go with places that are each repeated three times."""
    return np.column_stack([low, high, low * np.nan]).ravel()
