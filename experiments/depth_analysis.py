"""The analysis of depth_study.py, fixed before any of its agents was trained.

`python -m experiments.depth_analysis` writes the tables and figure of writeups/depth-study.md.

Depth is the largest directed follow under a goal edit. The paper's claim predicts that, among the
misgeneralizing agents of one game, a deeper one gains more from steering and from a new readout,
and needs fewer frames to repair. Each prediction holds if Spearman's correlation has that sign and
its 95% interval excludes 0. The interval resamples runs, since a run gives two agents.
"""

import argparse
import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from gmjax.report.charts.plots import drawing
from gmjax.results import Estimate, interval, statistics
from gmjax.runtime import files

ROOT = Path(__file__).parent.parent
RESULTS, PAGE = (
    ROOT / "experiments/results/depth-study.json",
    ROOT / "experiments/writeups/depth-study.md",
)
GENERATED = re.compile(r"(?<=<!-- tables -->\n).*(?=<!-- /tables -->)", re.DOTALL)
PREVENTED = 0.85  # conflict goal reach


def _reach(method: str) -> Callable[[dict], float]:
    return lambda row: row["attempts"].get(method, {}).get("value", np.nan)


# What is read, and the sign that the claim predicts.
OUTCOMES = {
    "Steering's gain over the goal-blind push": (
        lambda row: row["gain_over_goal_blind"]["value"],
        1,
    ),
    "Conflict reach with a new readout": (_reach("readout"), 1),
    "Conflict reach with later layers taught": (_reach("later-layers"), 1),
    "Frames that the repair took": (lambda row: row["frames"], -1),
}


def points(rows: list[dict], game: str, read: Callable[[dict], float]) -> np.ndarray:
    """Depth, outcome and run, for each repaired agent that has the outcome."""
    own = [
        (x["follow"]["value"], read(x), x["run"])
        for x in rows
        if x["game"] == game and "attempts" in x
    ]
    table = np.array(own, float).reshape(-1, 3)
    return table[np.isfinite(table).all(axis=1)]


def correlation(table: np.ndarray) -> Estimate:
    runs = [table[table[:, 2] == run] for run in np.unique(table[:, 2])]
    if len(runs) < 5 or not np.ptp(table[:, 1]):
        return statistics.estimate(n=len(table))
    draws = np.random.default_rng(0).integers(len(runs), size=(2000, len(runs)))
    samples = (np.concatenate([runs[i] for i in draw]) for draw in draws)
    found = [spearmanr(x[:, 0], x[:, 1])[0] for x in samples if np.ptp(x[:, :2], axis=0).all()]
    value = spearmanr(table[:, 0], table[:, 1])[0]
    return statistics.estimate(value, *np.quantile(found, [0.025, 0.975]), len(table))


def tables(rows: list[dict]) -> str:
    games = list(dict.fromkeys(row["game"] for row in rows))
    lines = [
        "| Game | Outcome | Agents | Correlation with depth | The claim |",
        "|---|---|---|---|---|",
    ]
    for game in games:
        for name, (read, sign) in OUTCOMES.items():
            found = correlation(points(rows, game, read))
            ends = [sign * (found[end] or 0) for end in ("low", "high")]
            said = "holds" if min(ends) > 0 else "reversed" if max(ends) < 0 else "not shown"
            lines.append(f"| {game} | {name} | {found['n']} | {interval(found)} | {said} |")

    lines += [
        "",
        "| Game | Depth | Agents | Steering uses the goal | First repair that worked |",
        "|---|---|---|---|---|",
    ]
    repaired = [row for row in rows if "attempts" in row]
    for game, depth in sorted({(row["game"], row["depth"]) for row in repaired}):
        own = [row for row in repaired if (row["game"], row["depth"]) == (game, depth)]
        methods = Counter(row["method"] or "none" for row in own).most_common()
        steered = sum(row["steering"] == "uses-goal" for row in own)
        cured = ", ".join(f"{method} {count}" for method, count in methods)
        lines.append(f"| {game} | {depth} | {len(own)} | {steered} | {cured} |")

    lines += [
        "",
        f"| Game | Mixed share | Agents | Misgeneralize | Conflict reach of {PREVENTED} or more |",
        "|---|---|---|---|---|",
    ]
    for game, share in sorted({(row["game"], row["share"]) for row in rows}):
        own = [row for row in rows if (row["game"], row["share"]) == (game, share)]
        failing = sum(row["misgeneralizes"] is True for row in own)
        sound = sum(row["conflict"]["value"] >= PREVENTED for row in own)
        lines.append(f"| {game} | {share:.0%} | {len(own)} | {failing} | {sound} |")
    return "\n".join([*lines, ""])


@drawing()
def plot(rows: list[dict], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 3), layout="constrained")
    *panels, shares = figure.subplots(1, len(OUTCOMES) + 1)
    for game, marker in zip(dict.fromkeys(row["game"] for row in rows), "os", strict=False):
        style = {"marker": marker, "alpha": 0.7, "label": game}
        for axes, (name, (read, _)) in zip(panels, OUTCOMES.items(), strict=True):
            axes.scatter(*points(rows, game, read).T[:2], **style)
            axes.set(title=name, xlabel="Depth: directed follow")
        own = np.array([(x["share"], x["conflict"]["value"]) for x in rows if x["game"] == game])
        shares.scatter(*own.T, **style)
    shares.set(title="Conflict reach before any repair", xlabel="Mixed share in training")
    shares.legend()
    for axes in (*panels, shares):
        axes.title.set_fontsize(9)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    stored = json.loads(RESULTS.read_bytes())
    files.write_text(PAGE, GENERATED.sub(lambda _: tables(stored), PAGE.read_text("utf-8")))
    plot(stored, ROOT / "experiments/writeups/images/depth-study.png")
