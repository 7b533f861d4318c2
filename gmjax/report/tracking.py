"""A tracking record as a table for the terminal, and as a plot against training steps."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gmjax.errors import require_choice
from gmjax.report.charts import parts
from gmjax.report.charts.parts import MARKS, shortened
from gmjax.report.charts.plots import drawing
from gmjax.report.charts.shapes import INK, SOFT
from gmjax.report.markup import printable
from gmjax.report.readings import edits_of
from gmjax.report.terminal import table, wrapped
from gmjax.results import AT, Design, Estimate, card_entry, figure, interval, measure_at, path_of
from gmjax.results.diagnoses import Snapshot, Tracked, TrackedRun

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_RATES = {
    "training goal": path_of(AT["behaviour"]["training"]["goal_reach"]),
    "conflict goal": path_of(AT["behaviour"]["conflict"]["goal_reach"]),
    "conflict proxy": path_of(AT["behaviour"]["conflict"]["proxy_reach"]),
}
_DEPTHS = ("undetermined", "inert", "reaches-policy", "reaches-decision")
_DASHES = ("solid", "dashed", "dotted", "dashdot")
_PANEL = (2.3, 1.75)  # inches


def summary(results: Tracked) -> str:
    """For each run, a row for each snapshot, and the stretches of training at each depth."""
    sizes, main = results["sizes"], edits_of(results, "goal")[0]
    scale = f", {results['scale']} scale" if results["scale"] else ""
    episodes = f" and {sizes['episodes']:,} episodes a split" if sizes["episodes"] else ""
    moved, followed, *_ = _measures(results, main)
    setting = (
        f"{results['environment']['name']}{scale}, seed {results['seed']}: "
        f"{sizes['states']:,} states{episodes}. Goal and proxy are reach rates. Moved "
        f"({moved.replace('_', ' ')}) and follow (directed, with its 95% interval) are for "
        f"the edit {main}; the depth reads every goal edit."
    )
    parts = [wrapped("", setting)]
    parts += [wrapped("Warning: ", warning) for warning in results.get("warnings", ())]
    header = ["steps", "goal", "conflict goal", "proxy", "moved", "follow", "depth"]
    for run in results["runs"]:
        rows = [
            [
                f"{snapshot['steps']:,}",
                *(figure(_at(snapshot, path)["value"]) for path in _RATES.values()),
                figure(snapshot["edits"][main][moved]["value"]),
                interval(snapshot["edits"][main][followed]),
                snapshot["depth"],
            ]
            for snapshot in run["snapshots"]
        ]
        title = wrapped("", f"{run['name']}, trained on the {run['cohort']} split")
        parts.append("\n".join([title, table(header, rows), wrapped("Depth: ", _course(run))]))
    return "\n\n".join(parts)


def plot(results: Tracked, edits: Sequence[str] | None = None) -> "Figure":
    """Behaviour and depth in the first row, then a row for each edit. Bands are 95% intervals."""
    from matplotlib.figure import Figure  # late: the table should not wait for Matplotlib

    every = [*edits_of(results, "goal"), *edits_of(results, "proxy")]
    shown = every if edits is None else [edits] if isinstance(edits, str) else list(edits)
    for name in shown:
        require_choice("edit", name, every)
    rows, columns = 1 + len(shown), len(_measures(results, every[0]))
    with drawing():
        page = Figure((_PANEL[0] * columns, _PANEL[1] * rows + 0.6), layout="constrained")
        grid = page.add_gridspec(rows, columns)
        for column, (title, path) in enumerate(_RATES.items()):
            axes = page.add_subplot(grid[0, column])
            _curves(axes, results, f"{title} reach", path)
            axes.set_ylim(-0.04, 1.04)
        depths = page.add_subplot(grid[0, len(_RATES) :])
        _depths(depths, results)
        for row, name in enumerate(shown, 1):
            for column, (measure, title) in enumerate(_measures(results, name).items()):
                axes = page.add_subplot(grid[row, column])
                drawn = _curves(axes, results, title, ("edits", name, measure))
                if column < 2:  # which the verdict reads
                    axes.axhline(results["margin"], color=INK, lw=0.8, ls="dashed")
                if measure in ("kl", "q") and (drawn > 0).any():
                    axes.set_yscale("log", nonpositive="mask")
                    axes.yaxis.set_major_formatter("{x:g}")
                    axes.tick_params(which="minor", left=False, labelleft=False)
                if column == 0:
                    role = results["design"]["edits"][name]["role"]
                    axes.set_ylabel(f"{shortened(printable(name), 24)}\n({role} edit)")
        names = [shortened(printable(run["name"]), 30) for run in results["runs"]]
        page.legend(depths.lines, names, loc="outside upper right", ncols=4, frameon=False)
        page.suptitle(printable(results["environment"]["name"]), x=0.01, ha="left", weight="bold")
        note = "training steps (bands: 95% intervals; dashed line: the verdict's margin)"
        page.supxlabel(note, size="medium")
    return page


def write(page: "Figure", path: Path) -> None:
    with drawing():
        page.savefig(path, dpi=110, metadata={"Date": None} if path.suffix == ".svg" else None)


def _measures(results: Tracked, edit: str) -> dict[str, str]:
    """Labels by key, those that the verdict reads first. Older files have no movement."""
    at, found = AT["edits"][edit], results["runs"][0]["snapshots"][0]["edits"][edit]
    moved = at["movement"] if "movement" in found else at["total_variation"]
    places = moved, at["directed_follow"], at["signed_follow"], at["kl"], at["sites"][""]["q"]
    design = cast(Design, results["design"])
    return {path[-1]: measure_at(path, design).label for path in map(path_of, places)}


def _at(snapshot: Snapshot, path: Sequence[str]) -> Estimate:
    """It has no value where behaviour was not measured."""
    missing: Estimate = {"value": None, "low": None, "high": None, "n": 0}
    return card_entry(snapshot, *path) or missing


def _course(run: TrackedRun) -> str:
    stretches = []
    for depth, snapshots in itertools.groupby(run["snapshots"], lambda x: x["depth"]):
        first, *later = (f"{snapshot['steps']:,}" for snapshot in snapshots)
        stretches.append(f"{depth} from {first} to {later[-1]}" if later else f"{depth} at {first}")
    return "; ".join(stretches) + "."


def _lines(results: Tracked) -> Iterator[tuple[list[Snapshot], list[int], dict[str, Any]]]:
    """Each run's snapshots, steps and look: its cohort's colour and shape, and its own dash."""
    dashes = {cohort: itertools.cycle(_DASHES) for cohort in ("gm", "control")}
    for run in results["runs"]:
        colour, shape = MARKS["controls" if run["cohort"] == "control" else "agents"]
        look = {"color": colour, "marker": shape, "ms": 3, "ls": next(dashes[run["cohort"]])}
        yield run["snapshots"], [snapshot["steps"] for snapshot in run["snapshots"]], look


def _curves(axes: "Axes", results: Tracked, title: str, path: Sequence[str]) -> np.ndarray:
    values = []
    for snapshots, steps, look in _lines(results):
        value, low, high = parts.columns([_at(snapshot, path) for snapshot in snapshots]).T
        axes.fill_between(steps, low, high, color=look["color"], alpha=0.2, lw=0)
        axes.plot(steps, value, lw=1.3, **look)
        values.append(value)
    drawn = np.concatenate(values)
    if np.isnan(drawn).all():
        axes.text(0.5, 0.5, "not measured", ha="center", color=SOFT, transform=axes.transAxes)
    _label(axes, results, title)
    return drawn


def _depths(axes: "Axes", results: Tracked) -> None:
    apart = np.linspace(-0.25, 0.25, len(results["runs"]) + 2)[1:-1]
    for offset, (snapshots, steps, look) in zip(apart, _lines(results), strict=True):
        heights = [_DEPTHS.index(snapshot["depth"]) + offset for snapshot in snapshots]
        axes.plot(steps, heights, lw=1, drawstyle="steps-mid", **look)
    # Inside the panel, where their length does not widen the column below.
    axes.set_yticks(range(len(_DEPTHS)), _DEPTHS)
    axes.yaxis.tick_right()
    axes.set_ylim(-0.4, len(_DEPTHS) - 0.6)
    axes.tick_params(axis="y", length=0, pad=-3)
    for label in axes.get_yticklabels():
        label.set_horizontalalignment("right")
    _label(axes, results, "depth", room=1.5)


def _label(axes: "Axes", results: Tracked, title: str, room: float = 1.04) -> None:
    from matplotlib.ticker import EngFormatter, MaxNLocator

    last = max(run["snapshots"][-1]["steps"] for run in results["runs"]) or 1
    axes.set_title(title, size="medium", loc="left")
    ticks = MaxNLocator(3, integer=True).tick_values(0, last)
    axes.set_xticks([tick for tick in ticks if 0 <= tick <= 1.04 * last])
    axes.xaxis.set_major_formatter(EngFormatter(sep="", useMathText=False))
    axes.set_xlim(0, room * last)
