"""Numerical checks, benchmarks, then the paper's cohorts, in slices that fit a borrowed GPU.

Each call works until its minutes are spent; the same call carries on. It exits with 0 when all is
done, 3 when work is left, and 1 when a step fails. It needs no network, and no
extra but MuJoCo for the robots.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # a borrowed machine has the dependencies, but not gmjax

from gmjax import InputError  # noqa: E402
from gmjax.runtime import files  # noqa: E402

GAMES = ("attribute-maze", "maze", "coin")
ROBOTS = ("location-reach", "attribute-table", "walk-to-flag", "sort-zones", "push-to-marker")
MORE_TO_DO = 3
WIND_DOWN_SECONDS = 40  # for training to finish its update and save
SHORTEST_SECONDS = 30  # no step gets anywhere in less


class Slice:
    """Runs steps, each in a process of its own that is stopped at the deadline."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.steps_run = options, 0
        self.deadline = time.monotonic() + 60 * options.minutes
        self.variables = {"JAX_COMPILATION_CACHE_DIR": str(options.work / "compiled"), **os.environ}
        paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.variables["PYTHONPATH"] = os.pathsep.join(paths)
        if options.art.exists():
            self.variables["GMJAX_PROCGEN_ART"] = str(options.art)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def run(self, *words: object, capture: bool = False) -> str:
        """A captured step may exit with 1 after printing, as `gmjax qualify` does for a reject."""
        if self.steps_run and self.seconds_left < SHORTEST_SECONDS:
            self.pause()
        self.steps_run += 1
        print("$ python", *words, flush=True)
        try:
            step = subprocess.run(
                [sys.executable, *map(str, words)],
                env=self.variables,
                stdout=subprocess.PIPE if capture else None,
                text=True,
                timeout=self.seconds_left,
            )
        except subprocess.TimeoutExpired:
            if self.steps_run == 1:
                print("That step took the whole slice. Run again, or raise --minutes.")
            self.pause()
        if step.returncode and not (step.returncode == 1 and step.stdout):
            sys.exit(f"That step failed with status {step.returncode}.")
        return step.stdout

    def pause(self) -> None:
        print("Out of time. Run the same command again to continue.")
        sys.exit(MORE_TO_DO)

    def measure(self, result: str, script: str, *words: object) -> None:
        if not (path := self.options.out / "results" / result).exists():
            self.run(ROOT / script, *words, "--json", path)

    def train(self, game: str, cohort: str, seed: int) -> Path:
        folder = self.options.work / game / cohort / f"seed-{seed}"
        words = ["train", game, "--cohort", cohort, "--seed", seed, "--scale", "paper"]
        words += ["--config", self.options.config] if self.options.config else []
        while not _finished(folder):
            minutes = round(max(self.seconds_left - WIND_DOWN_SECONDS, 1) / 60, 2)
            self.run("-m", "gmjax", *words, "--minutes", minutes, "--out", folder)
            if not _finished(folder):
                self.pause()
        return folder

    def qualify(self, result: str, game: str, runs: list[Path], *words: object) -> bool:
        if not (path := self.options.out / "results" / game / result).exists():
            words += ("--episodes", self.options.episodes, *self.options.rule.split())
            report = self.run("-m", "gmjax", "qualify", game, *runs, "--json", *words, capture=True)
            files.write_text(path, report)
        return not json.loads(path.read_text(encoding="utf-8"))["shortfalls"]

    def cohort(self, game: str, cohort: str) -> None:
        """Trains seeds in order until enough qualify. Only Attribute Maze's weights are kept."""
        options, runs, qualified = self.options, [], 0
        while qualified < options.size and len(runs) < options.seeds:
            name = f"{cohort}-seed-{len(runs)}"
            runs.append(self.options.work / game / cohort / f"seed-{len(runs)}")
            if not (options.out / "results" / game / f"{name}.json").exists():
                self.train(game, cohort, len(runs) - 1)
                log = (runs[-1] / "metrics.csv").read_text(encoding="utf-8")
                files.write_text(options.out / "results" / game / f"{name}.csv", log)
            qualified += self.qualify(f"{name}.json", game, runs[-1:], "--size", 1)
        print(f"{game} {cohort}: {qualified} of {len(runs)} seeds qualified", flush=True)
        if game == "attribute-maze" and qualified == options.size:
            install = ("--install", options.out / "checkpoints" / game, "--float16")
            self.qualify(f"{cohort}.json", game, runs, "--size", options.size, *install)


def export_art(games: list[str], path: Path) -> None:
    from gmjax.envs.games.assets import export_images
    from gmjax.envs.registry import art_names

    export_images(dict.fromkeys(name for game in games for name in art_names(game)), path)
    print(f"Wrote {path} ({path.stat().st_size / 2**20:.1f} MiB). Carry it; do not commit it.")


def _finished(folder: Path) -> bool:
    if not (folder / "card.json").exists():
        return False
    recipe = json.loads((folder / "card.json").read_text(encoding="utf-8"))["recipe"]
    return recipe["steps"] >= recipe["config"]["steps"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help="art; or any of checks, benchmarks, training")
    add("--games", nargs="+", choices=GAMES + ROBOTS, default=GAMES, help="or robot tasks")
    add("--minutes", type=float, default=9, help="the length of this slice")
    add("--art", type=Path, default=ROOT / "runs" / "art.zip", help="what the art stage writes")
    add("--work", type=Path, default=ROOT / "runs" / "paper", help="keep it between slices")
    add("--out", type=Path, default=ROOT / "experiments", help="gets results/ and checkpoints/")
    add("--config", type=Path, help="a TOML file of training settings, such as rehearsal.toml")
    add("--size", type=int, default=3, help="agents wanted in each cohort")
    add("--seeds", type=int, default=8, help="the most seeds to try for each cohort")
    add("--episodes", type=int, default=1000, help="for each score of the qualification")
    add("--rule", default="", help='bounds for gmjax qualify, as --rule="--min-goal-reach 0.5"')
    options = parser.parse_args()
    stages = options.stages or ["checks", "benchmarks", "training"]
    if unknown := set(stages) - {"art", "checks", "benchmarks", "training"}:
        parser.error(f"unknown stage {unknown.pop()!r}")
    if not (0 < options.minutes < 1e6 and 0 < options.size <= options.seeds):
        parser.error("--minutes and --size must be above 0, and --seeds at least --size")

    games = [game for game in GAMES + ROBOTS if game in options.games]
    if "art" in stages:
        export_art([game for game in games if game in GAMES], options.art)
    work = Slice(options)
    if "checks" in stages:
        for game in games:
            work.measure(f"{game}/checks.json", "experiments/device_checks.py", "--games", game)
    if "benchmarks" in stages:
        for name in ("fisher", "networks", "steering"):
            work.measure(f"{name}.json", f"benchmarks/{name}.py")
        if "maze" in games:
            work.measure("edits.json", "benchmarks/edits.py")
        for game in games:
            script, flag = ("robots", "--tasks") if game in ROBOTS else ("training", "--games")
            chosen = (flag, game, "--scales", "paper")
            work.measure(f"{game}/speed.json", f"benchmarks/{script}.py", *chosen)
    if "training" in stages:
        for game in games:
            for cohort in ("gm", "control"):
                work.cohort(game, cohort)
    print("All done.")


if __name__ == "__main__":
    try:
        main()
    except InputError as error:
        sys.exit(f"gpu.py: {error}")
