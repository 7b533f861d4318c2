"""Checks, a diagnosis, benchmarks and the paper's cohorts, in calls that fit a borrowed GPU.

Run it as `python -m experiments.gpu ARCHIVE`. All results and all that the next call needs are in
ARCHIVE after every step. It exits with 0 when all is done, 3 while work is left, and 1 if a step
failed. Options that it does not know go to `experiments.reproduce --train`. See writeups/gpu.md.
"""

import argparse
import json
import math
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

from experiments import archive, reproduce
from experiments.cohorts import Seed
from experiments.reproduce import OUT_OF_TIME, ROOT
from gmjax.cli.names import PAPER_ENVIRONMENTS
from gmjax.errors import InputError
from gmjax.runtime import files

RECORD = "steps.json"
BENCHMARKS = {"fisher": "", "networks": "--batches 2048", "edits": ""}  # those beside PyTorch
REHEARSED_BENCHMARKS = {
    "fisher": "--only categorical/fc/q --seconds 0",
    "networks": "--frames 4 --batches 4 --seconds 0",
    "edits": "--states 2 --batches 12 --seconds 0",
}
REHEARSAL = Path(__file__).with_name("rehearsal.toml")
# After this a benchmark or the checks count as failed, so that one which hangs cannot take every
# call. It does not shrink with the call, since compiling takes as long in a short one.
LONGEST_SECONDS = 420
WIND_DOWN_SECONDS = 45  # for training to start, and to finish its update and save
SHORTEST_SECONDS = 20  # no step gets anywhere in less
_LOG_CHARACTERS = 50_000


class Step(NamedTuple):
    """Arguments of Python. A step that `pauses` is also given the minutes that it has."""

    name: str
    words: Sequence[object]
    longest_seconds: float = math.inf
    pauses: bool = False


class Call:
    """Runs steps in a folder that it fills from an archive, each in a process of its own."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work
        self.deadline = time.monotonic() + 60 * options.minutes
        self.left_out: list[str] = []
        if earlier := options.resume or (options.archive.exists() and options.archive):
            archive.unpack(earlier, work)
        self.record: dict[str, dict[str, Any]] = (
            json.loads((work / RECORD).read_bytes()) if earlier else {}
        )

    def run(self, groups: Iterator[list[Step]]) -> int:
        """The steps of a group run at once. Returns the exit status."""
        settled = ("done",) if self.options.retry else ("done", "failed")
        for group in groups:
            steps = [x for x in group if self.record.get(x.name, {}).get("status") not in settled]
            if steps and self.deadline - time.monotonic() < SHORTEST_SECONDS:
                return OUT_OF_TIME
            with ThreadPoolExecutor(len(group)) as pool:
                running = {pool.submit(self._attempt, step): step for step in steps}
                for ended in as_completed(running):
                    self.record[running[ended].name] = ended.result()
                    self.save()
            if any(self.record[step.name]["status"] == "unfinished" for step in steps):
                return OUT_OF_TIME
        return int(any(step["status"] == "failed" for step in self.record.values()))

    def save(self) -> None:
        files.write_json(self.work / RECORD, self.record)
        limit = int(self.options.limit * 2**20)
        self.left_out = archive.pack(self.work, _parts(self.work), self.options.archive, limit)

    def _attempt(self, step: Step) -> dict[str, Any]:
        start, cap = time.monotonic(), step.longest_seconds
        left = self.deadline - start
        minutes = ["--minutes", max(left - WIND_DOWN_SECONDS, 1) / 60] * step.pauses
        words = [sys.executable, *map(str, (*step.words, *minutes))]
        print(f"{step.name}: started, {left:.0f} s left", flush=True)
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            try:
                code = subprocess.call(
                    words, env=self._variables(), timeout=min(left, cap), **streams
                )
                status = {0: "done", OUT_OF_TIME: "unfinished"}.get(code, "failed")
                why = f"exit status {code}"
            except subprocess.TimeoutExpired:
                status = "failed" if cap < left else "unfinished"
                why = f"stopped after {min(left, cap):.0f} s"
            log.seek(0)
            printed = log.read()[-_LOG_CHARACTERS:]
        files.write_text(self.work / "logs" / f"{step.name}.txt", printed)
        seconds = round(time.monotonic() - start, 1)
        tail = printed.splitlines()[-8:] if status == "failed" else []
        print("\n    ".join([f"{step.name}: {status} in {seconds} s ({why})", *tail]), flush=True)
        return {"status": status, "why": why, "seconds": seconds}

    def _variables(self) -> dict[str, str]:
        paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])  # gmjax is not installed
        art = {"GMJAX_PROCGEN_ART": str(self.options.art)} if self.options.art.exists() else {}
        # JAX would take three quarters of the card, which PyTorch and the other steps need too.
        ours = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "PYTHONUNBUFFERED": "1"}
        return {**art, **os.environ, **ours, "PYTHONPATH": os.pathsep.join(paths)}


def plan(options: argparse.Namespace, passed_on: list[str], work: Path) -> Iterator[list[Step]]:
    """It is read as the steps end, since a cohort's next seed is needed only while it is short."""
    results, tiny = work / "results", ["--config", REHEARSAL] * options.rehearse
    words = ["--train", "--only", options.env, "--float16", "--work", work, "--results", results]
    words = [*map(str, (*words, *tiny)), *passed_on]
    training = reproduce.parse(words)

    checks = ["-m", "experiments.device_checks", "--games", options.env, *tiny]
    diagnosis = ["-m", "gmjax", "diagnose", *shlex.split(options.diagnose), "--full", "--overwrite"]
    yield [  # the checks mostly wait for the compiler, and time nothing
        Step("checks", [*checks, "--json", results / "checks.json"], LONGEST_SECONDS),
        Step("diagnosis", [*diagnosis, "--out", work / "diagnosis"]),
    ]

    for name, sizes in (REHEARSED_BENCHMARKS if options.rehearse else BENCHMARKS).items():
        script = [ROOT / "benchmarks" / f"{name}.py", *sizes.split()]
        yield [Step(name, [*script, "--json", results / f"{name}.json"], LONGEST_SECONDS)]

    def job(name: str, number: int, pauses: bool = False) -> list[Step]:
        return [Step(name, ["-m", "experiments.reproduce", *words, "--job", number], pauses=pauses)]

    *seeds, _ = reproduce.jobs(training)
    for seed in sorted(seeds, key=lambda seed: seed.number):  # the cohorts take turns
        earlier = (Seed(seed.env, seed.cohort, number) for number in range(seed.number))
        if sum(x.is_selected(results) for x in earlier) < training.cohort_size:
            yield job(f"{seed.env}-{seed.cohort}-seed-{seed.number}", seeds.index(seed), True)
    yield job(f"{options.env}-cohorts", len(seeds))


def export_art(env: str, path: Path) -> None:
    from gmjax.envs.games.assets import export_images
    from gmjax.envs.registry import GAMES, art_names

    games = [game for game in GAMES if game in (env, "maze", "attribute-maze")]
    export_images(dict.fromkeys(name for game in games for name in art_names(game)), path)
    print(f"Wrote {path} ({path.stat().st_size / 2**20:.1f} MiB). Carry it; do not commit it.")


def _parts(work: Path) -> Iterator[list[Path]]:
    """What the archive should hold, the most valuable first."""

    def each(*patterns: str) -> Iterator[list[Path]]:
        return ([path] for pattern in patterns for path in sorted(work.glob(pattern)))

    def snapshots(run: Path) -> Iterator[list[Path]]:
        latest_first = sorted(run.glob("snapshots/[0-9]*"), key=lambda x: -int(x.name))
        return ([path] for path in latest_first)

    def is_scored(run: Path) -> bool:
        seed = Seed(*run.parts[-3:-1], int(run.name.removeprefix("seed-")))
        return seed.scores(work / "results").exists()

    yield from each(RECORD, "results", "diagnosis/results.json", "logs", "paper/*/qualified/[!.]*")
    # Of a run that is scored, only its log and the snapshot that qualified are kept.
    for run in (x for x in sorted(work.glob("paper/*/*/seed-*")) if not is_scored(x)):
        yield from ([run / "run.json"], [run / "checkpoint.npz"])
        yield from snapshots(run)
    yield from each("diagnosis/.unfinished/*/[!.]*")
    for folder in ("trained/*/diagnosis", "diagnosis"):
        yield from each(*(f"{folder}/{x}" for x in ("report.html", "estimates.csv", "figures")))
    for answers in sorted(work.glob("trained/*/answers")):
        if not answers.with_name("diagnosis").exists():
            yield from each(f"{answers.relative_to(work).as_posix()}/*/[!.]*")
    yield from each("trained/*/diagnosis/states.csv", "diagnosis/states.csv")


def parse(arguments: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("archive", type=Path, nargs="?", metavar="ARCHIVE", help="resumed from, if it exists")
    add("--from", type=Path, dest="resume", metavar="ARCHIVE", help="resume from this one")
    add(
        "--env",
        choices=PAPER_ENVIRONMENTS,
        default="attribute-maze",
        help="to check and to train in",
    )
    add(
        "--diagnose",
        default="attribute-maze --agent attribute-maze/paper-gm-0",
        metavar="WORDS",
        help="what follows `gmjax diagnose --full`; by default %(default)s",
    )
    add("--minutes", type=float, default=9.5, help="the length of this call")
    add("--limit", type=float, default=16, metavar="MIB", help="of the archive's size")
    add("--retry", action="store_true", help="try the failed steps again")
    add("--art", type=Path, default=ROOT / "runs" / "art.zip", help="Procgen's images")
    add("--export-art", action="store_true", help="only write that file; needs the procgen extra")
    add("--rehearse", action="store_true", help="tiny benchmarks and networks, for a CPU")
    options, passed_on = parser.parse_known_args(arguments)
    if not (options.archive or options.export_art):
        parser.error("name the ARCHIVE")
    if not (0 < options.minutes < 1e5 and 0.1 <= options.limit < 1e6):
        parser.error("--minutes must be above 0, and --limit at least 0.1")
    return options, passed_on


def main(arguments: list[str] | None = None) -> int:
    options, passed_on = parse(arguments)
    if options.export_art:
        export_art(options.env, options.art)
        return 0
    if options.resume and options.archive.exists() and options.resume != options.archive:
        raise InputError(f"{options.archive} exists. Drop --from to resume it, or name another.")
    with tempfile.TemporaryDirectory() as folder:
        call = Call(options, Path(folder))
        status = call.run(plan(options, passed_on, Path(folder)))
        call.save()  # also if there was nothing to do
    if call.left_out:
        print(f"No room in {options.limit:g} MiB (--limit) for: {', '.join(call.left_out)}")
    if failed := [name for name, step in call.record.items() if step["status"] == "failed"]:
        print(f"Failed: {', '.join(failed)}. The archive has their logs; --retry runs them again.")
    print("Work is left: call again with this archive." if status == OUT_OF_TIME else "Finished.")
    return status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        print(f"gpu: {error}", file=sys.stderr)
        sys.exit(2)
