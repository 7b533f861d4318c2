"""Runs every benchmark, each in its own process: `python benchmarks --out FOLDER`.

It writes NAME.json for each, and speed.png from all that the folder holds. The same command serves
a CPU, GPU or TPU. PyTorch and the Procgen engine are compared with where they are installed.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

NAMES = (
    "diagnose",
    "discover",
    "fisher",
    "networks",
    "edits",
    "recurrent",
    "steering",
    "locate",
    "memory",
    "training",
    "robots",
)


def plot(folder: Path) -> None:
    paths = {name: folder / f"{name}.json" for name in NAMES}
    records = {name: json.loads(path.read_bytes()) for name, path in paths.items() if path.exists()}
    rows = [row for record in records.values() for row in record["rows"]]
    ratios = {
        f"{x['work']} / {x['method']}": x["gmjax_speedup"] for x in rows if x.get("gmjax_speedup")
    }
    peaks = {
        x["work"] + (f", {x['GiB_on_disk']:g} GiB" if x["GiB_on_disk"] else ""): x["peak_MiB"]
        / 1024
        for x in rows
        if x.get("peak_MiB") and "GiB_on_disk" in x
    }
    panels = {"Speed of gmjax, as a multiple of the baseline's": ratios, "Peak memory, GiB": peaks}
    if not (panels := {title: bars for title, bars in panels.items() if bars}):
        return
    heights = [len(bars) + 2 for bars in panels.values()]
    figure = Figure(figsize=(9, 0.8 + 0.24 * sum(heights)), layout="constrained")
    plots = figure.subplots(len(panels), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, bars) in zip(plots, panels.items(), strict=True):
        start = int(bars is ratios)
        drawn = axes.barh(
            list(bars), [x - start for x in bars.values()], left=start, color="#0072b2"
        )
        axes.bar_label(drawn, [f"{x:.3g}" for x in bars.values()], padding=3)
        axes.set(xlabel=title, xscale="log" if start else "linear", ylim=(len(bars) - 0.4, -0.6))
        axes.use_sticky_edges = not start
        axes.axvline(start, color="black", linewidth=0.8)
        axes.margins(x=0.1)
        axes.spines[["top", "right"]].set_visible(False)
    machines = (record["machine"] for record in records.values())
    described = {
        f"{x['device']}; {x['cores']} cores of {x['cpu']}; JAX {x['jax']}" for x in machines
    }
    figure.suptitle("\n".join(sorted(described)), fontsize=10)
    figure.savefig(folder / "speed.png", dpi=110)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=NAMES, default=NAMES, help="none: only plot")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), metavar="FOLDER")
    options, failed = parser.parse_args(), []
    for name in options.only:
        print(f"\n## {name}\n", flush=True)
        script, result = Path(__file__).with_name(f"{name}.py"), options.out / f"{name}.json"
        if subprocess.run([sys.executable, script, "--json", result], check=False).returncode:
            failed.append(name)
    plot(options.out)
    if failed:
        print(f"These failed, and wrote nothing: {', '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
