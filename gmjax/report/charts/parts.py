"""What the report is made of. A panel draws itself twice: for the page, and for Matplotlib."""

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from gmjax.report.markup import Html, printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

INK, SOFT = "#1d232a", "#56606b"
# Okabe and Ito's colours, as in style.css; shapes and dashes tell them apart without colour.
MARKS = {"agents": ("#d55e00", "o"), "controls": ("#0072b2", "s"), "untrained": ("#777777", "D")}
DASHES = ("dashed", "dotted", "solid")  # of a chart's baselines, in order
COLUMN = 3.5  # inches; a figure has up to two columns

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


class Area(NamedTuple):
    """A rectangle of a Matplotlib figure, in inches from its top left corner."""

    figure: "Figure"
    left: float
    top: float
    width: float
    height: float

    def axes(self, left: float = 0, top: float = 0, right: float = 0, bottom: float = 0) -> "Axes":
        """Axes that leave these margins."""
        width, height = self.width - left - right, self.height - top - bottom
        across, down = self.figure.get_size_inches()
        x, y = (self.left + left) / across, 1 - (self.top + top + height) / down
        return self.figure.add_axes((x, y, width / across, height / down))

    def canvas(self) -> "Axes":
        """Bare axes whose coordinates are those of `text`."""
        axes = self.axes()
        axes.set(xlim=(0, self.width), ylim=(self.height, 0), aspect="equal")
        axes.set_axis_off()
        return axes

    def text(self, x: float, y: float, text: str, **style: Any) -> None:
        across, down = self.figure.get_size_inches()
        lines = "\n".join(map(printable, text.split("\n")))
        at = (self.left + x) / across, 1 - (self.top + y) / down
        defaults: dict[str, Any] = {"size": 7.5, "va": "top"}
        self.figure.text(*at, lines, **defaults | style)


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
        """In inches, in a Matplotlib figure."""

    def html(self) -> Html: ...

    def plot(self, area: Area) -> None: ...


@dataclasses.dataclass
class Part:
    """Panels under a heading and a word on how to read them: one figure, called `name`."""

    name: str
    title: str
    reading: str
    candidates: Sequence[Panel | None]  # None where there was nothing to draw
    baselines: Sequence[str] = ()
    tables: Html = dataclasses.field(default_factory=Html)  # on the page only
    folded: bool = False

    @property
    def panels(self) -> list[Panel]:
        return [panel for panel in self.candidates if panel is not None]


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """The user's own Matplotlib settings are neither used nor changed."""
    # Imported late: the terminal summary should not wait for Matplotlib.
    from matplotlib import style

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def shortened(text: str, limit: int) -> str:
    """Names that are paths differ at their ends."""
    return text if len(text) <= limit else f"…{text[1 - limit :]}"


def round_ticks(low: float, high: float, log: bool) -> tuple[list[float], list[str]]:
    """A few round numbers within an axis, and their labels."""
    from matplotlib.ticker import MaxNLocator

    scale = math.log10 if log else float
    start, stop = scale(low), scale(high)
    found = MaxNLocator(5 if log else 4, steps=[1, 2, 2.5, 5, 10], integer=log).tick_values(
        start, stop
    )
    slack = 1e-9 * (stop - start)
    ticks = [10.0**x if log else x for x in found if start - slack <= x <= stop + slack]
    return ticks, [f"{tick:g}" for tick in ticks]
