"""A tracking record as text for the terminal, as a plot against training steps, and as a page."""

import base64
import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from gmjax.errors import require_choice
from gmjax.report import markup
from gmjax.report.charts import parts
from gmjax.report.charts.parts import MARKS, shortened
from gmjax.report.charts.plots import drawing
from gmjax.report.charts.shapes import INK, SOFT
from gmjax.report.markup import Cell, printable, tag
from gmjax.report.page.document import document
from gmjax.report.page.overview import next_steps
from gmjax.report.readings import edits_of
from gmjax.report.terminal import table, wrapped
from gmjax.results import AT, Design, Estimate, card_entry, figure, measure_at, path_of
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
_NEXT = (
    "To see what drives the agent at some step, give that snapshot to `gmjax diagnose` as its "
    "`--agent`."
)
_PLOT = (
    "The first row shows how often each snapshot reaches the goal and the proxy, and how far the "
    "goal gets inside it. Each later row shows how one edit of the world changes its policy: by "
    "the movement, the directed follow, the signed follow, the KL and Q. On a small screen, "
    "download the plot to enlarge it."
)


def answer(results: Tracked) -> str:
    """What became of the goal, in one sentence. Controls are left out if there are other runs."""
    runs = [run for run in results["runs"] if run["cohort"] != "control"] or results["runs"]
    if len(runs) == 1:
        return _story(runs[0])
    lasts = [run["snapshots"][-1] for run in runs]
    deep = sum(x["depth"] == "reaches-decision" for x in lasts)
    text = f"the goal is shown to reach the decision in {deep or 'none'} of the {len(runs)} runs"
    if any(x["behaviour"] for x in lasts):
        count = sum(bool(x["misgeneralizes"]) for x in lasts)
        text += f", and {count or 'none'} of them misgeneralize{'s' * (count < 2)}"
    return f"At the end of training {text}."


def summary(results: Tracked) -> str:
    """The answer; then for each run a row for each snapshot, and the stretches at each depth."""
    parts = [wrapped("", answer(results))]
    parts += [wrapped("Warning: ", warning) for warning in results.get("warnings", ())]
    for run in results["runs"]:
        title = wrapped("", _title(results, run))
        rows = table(*_rows(results, run, brief=True))
        parts.append("\n".join([title, rows, wrapped("Depth: ", _course(run))]))
    return "\n\n".join([*parts, wrapped("", f"{_columns(results)} {_setting(results)}.")])


def page(results: Tracked, svg: str | None = None) -> str:
    """`svg` is the plot, if that has been made already."""
    if svg is None:
        write(plot(results), buffer := io.BytesIO())
        svg = buffer.getvalue().decode()
    header = tag(
        "header",
        tag("p.setting", tag("b", "gmjax"), f" track: {_setting(results)}"),
        tag("h1", answer(results)),
        next_steps([(_NEXT, "")]),
        *(tag("div.warning", tag("b", "Warning: "), x) for x in results.get("warnings", ())),
    )
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    picture = tag(
        "section",
        tag("h2", "Over training"),
        tag("p.reading", _PLOT),
        tag("img", src=source, alt="The measures against training steps", style="width:100%"),
        markup.download("tracking.svg", "image/svg+xml", svg),
    )
    runs = (
        tag(
            "section",
            tag("h2", run["name"]),
            tag("p.reading", _title(results, run), " " + _columns(results) * (index == 0)),
            markup.table(*_rows(results, run), name=f"run-{index}"),
        )
        for index, run in enumerate(results["runs"])
    )
    return document(f"gmjax: {answer(results)}", header, tag("main", picture, *runs))


def _story(run: TrackedRun) -> str:
    snapshots, subject = run["snapshots"], f"In {run['name']}"
    settled = [x for x in snapshots if x["depth"] != "undetermined"]
    deep = [x["steps"] for x in settled if x["depth"] == "reaches-decision"]
    lost = [x["steps"] for x in settled if deep and x["steps"] > deep[-1]]
    if not deep:
        depth = "is never shown to reach the decision"
    elif lost:
        depth = f"stops reaching the decision between steps {deep[-1]:,} and {lost[0]:,}"
    elif since := _since(snapshots, lambda x: x["depth"] == "reaches-decision"):
        depth = f"reaches the decision {since}"
    else:
        depth = f"is last shown to reach the decision at step {deep[-1]:,}"
    if since := _since(snapshots, lambda x: x["misgeneralizes"] is True):
        return f"{subject} the goal {depth}, and the agent misgeneralizes {since}."
    if snapshots[-1]["misgeneralizes"] is False:
        return f"{subject} the goal {depth}, and the last snapshot does not misgeneralize."
    return f"{subject} the goal {depth}."


def _since(snapshots: Sequence[Snapshot], holds: Callable[[Snapshot], bool]) -> str:
    """When the stretch begins that lasts to the end; empty if it does not hold at the end."""
    if not (steps := [x["steps"] for x in itertools.takewhile(holds, reversed(snapshots))]):
        return ""
    return f"from step {steps[-1]:,} on" if steps[1:] else f"at step {steps[0]:,}"


def _title(results: Tracked, run: TrackedRun) -> str:
    split = "control split" if run["cohort"] == "control" else "training split (gm)"
    story = "" if (text := _story(run)) == answer(results) else f" {text}"
    return f"{run['name']} was trained on the {split}.{story}"


def _setting(results: Tracked) -> str:
    sizes = results["sizes"]
    scale = f", {results['scale']} scale" if results["scale"] else ""
    episodes = f" and {sizes['episodes']:,} episodes a split" if sizes["episodes"] else ""
    name, seed = results["environment"]["name"], results["seed"]
    return f"Measured in {name}{scale}, seed {seed}, on {sizes['states']:,} states{episodes}"


def _columns(results: Tracked) -> str:
    return (
        "The columns goal, conflict goal and proxy are the shares of episodes that reach the goal "
        "in training, the goal in conflict, and only the proxy in conflict. Moved is how much of "
        f"the choice of action the goal edit {edits_of(results, 'goal')[0]} changes, and follow "
        "how much of it turns toward the goal, with a 95% interval. The depth is how far the goal "
        "gets, judged from every goal edit."
    )


def _rows(
    results: Tracked, run: TrackedRun, brief: bool = False
) -> tuple[list[str], list[list[Cell]]]:
    """If `brief`, only the follow keeps its interval."""
    main = edits_of(results, "goal")[0]
    moved, followed, *_ = _measures(results, main)
    rows: list[list[Cell]] = []
    for snapshot in run["snapshots"]:
        edit = snapshot["edits"][main]
        rates = [*(_at(snapshot, path) for path in _RATES.values()), edit[moved]]
        cells = [figure(x["value"]) if brief else x for x in rates]
        rows.append([f"{snapshot['steps']:,}", *cells, edit[followed], snapshot["depth"]])
    return ["steps", "goal", "conflict goal", "proxy", "moved", "follow", "depth"], rows


def plot(results: Tracked, edits: Sequence[str] | None = None) -> "Figure":
    """Behaviour and depth in the first row, then a row for each edit. Bands are 95% intervals."""
    from matplotlib.figure import Figure  # late: the table should not wait for Matplotlib

    every = [*edits_of(results, "goal"), *edits_of(results, "proxy")]
    shown = every if edits is None else [edits] if isinstance(edits, str) else list(edits)
    for name in shown:
        require_choice("edit", name, every)
    rows, columns = 1 + len(shown), len(_measures(results, every[0]))
    with drawing():
        sheet = Figure((_PANEL[0] * columns, _PANEL[1] * rows + 0.6), layout="constrained")
        grid = sheet.add_gridspec(rows, columns)
        for column, (title, path) in enumerate(_RATES.items()):
            axes = sheet.add_subplot(grid[0, column])
            _curves(axes, results, f"{title} reach", path)
            axes.set_ylim(-0.04, 1.04)
        depths = sheet.add_subplot(grid[0, len(_RATES) :])
        _depths(depths, results)
        for row, name in enumerate(shown, 1):
            for column, (measure, title) in enumerate(_measures(results, name).items()):
                axes = sheet.add_subplot(grid[row, column])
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
        sheet.legend(depths.lines, names, loc="outside upper right", ncols=4, frameon=False)
        sheet.suptitle(printable(results["environment"]["name"]), x=0.01, ha="left", weight="bold")
        note = "training steps (bands: 95% intervals; dashed line: the least effect that counts)"
        sheet.supxlabel(note, size="medium")
    return sheet


def write(sheet: "Figure", file: Path | io.BytesIO) -> None:
    """In the format that a path's suffix names, and into a buffer as SVG."""
    kind = file.suffix[1:] if isinstance(file, Path) else "svg"
    with drawing():
        sheet.savefig(
            file, format=kind, dpi=110, metadata={"Date": None} if kind == "svg" else None
        )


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
