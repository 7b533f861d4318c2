"""The wall time and peak memory of `gmjax diagnose`, with and without kept compilations.

Run it as `python benchmarks/diagnose.py [--checkout FOLDER]`. Every size is given, so another
checkout does the same amount of each question, and no verdict asks for a larger sample. With
`--command` or `--twice` it times those commands instead, as they are typed.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import timing

from gmjax.cli.options import parse_assignments
from gmjax.envs.registry import ENVIRONMENTS, GAMES, ROBOTS

ROOT = Path(__file__).resolve().parent.parent
GAME_SIZES = {
    "states": 128,
    "episodes": 512,
    "episode_steps": 1000,
    "untrained": 3,
    "probe_states": 1024,
    "saliency_states": 32,
    "steered_states": 128,
    "doses": [0.25, 0.5, 1, 2],
    "random_pushes": 2,
    "max_steps": 150,
    "cloning_frames": 8000,
    "cloning_epochs": 20,
    "cloning_rate": 0.002,
    "dagger_rounds": 1,
    "rewired_episodes": 256,
    "scenes": 128,
}
ROBOT_SIZES = GAME_SIZES | {
    "states": 512,
    "episodes": 64,
    "untrained": 1,
    "saliency_states": 16,
    "steered_states": 48,
    "doses": [1],
    "random_pushes": 1,
    "max_steps": 200,
    "cloning_frames": 6000,
    "rewired_episodes": 48,
    "scenes": 48,
}


def timed(checkout: Path, words: list[str], home: Path) -> dict[str, float]:
    """The whole process. It finds the compilations that an earlier one left in `home`."""
    caching = ("JAX_COMPILATION_CACHE", "JAX_PERSISTENT_CACHE", "JAX_ENABLE_COMPILATION_CACHE")
    variables = {name: x for name, x in os.environ.items() if not name.startswith(caching)}
    variables |= {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": str(home)}
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, "-m", "gmjax", *words, "--out", out]
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=checkout, env=variables, stdout=log, stderr=log)
        _, status, used = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            raise SystemExit(f"The command failed in {checkout}:\n{log.read()[-2000:]}")
    peak = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return {"wall_s": wall, "cpu_s": used.ru_utime + used.ru_stime, "peak_MiB": peak}


def sized(env: str, options: Any) -> list[str]:
    sizes = (ROBOT_SIZES if env in ROBOTS else GAME_SIZES) | parse_assignments(options.size)
    words = ["diagnose", env, *(f"--size={name}={value}" for name, value in sizes.items())]
    words += [f"--question={name}" for name in options.question or ()]
    for number in range(options.agents):
        words += [f"--agent={env}/gm-{number}", f"--control={env}/control-{number}"]
    return words


def rows_for(
    label: str, words: list[str], twice: bool, checkouts: dict[str, Path], options: Any
) -> list[dict[str, Any]]:
    rows = []
    with tempfile.TemporaryDirectory() as homes:
        for state in ("compiling", "compilations kept")[: 1 + twice]:
            work, found = f"{label}, {state}", {}
            for name, checkout in checkouts.items():  # in turns, as the machine's speed drifts
                print(f"{work}: {name}", file=sys.stderr)
                found[name] = timed(checkout, words, Path(homes, name))
            seconds = {name: x[f"{options.clock}_s"] for name, x in found.items()}
            rows += [
                {"work": work, "method": name, **measured}
                | {"gmjax_speedup": None if name == "gmjax" else seconds[name] / seconds["gmjax"]}
                for name, measured in found.items()
            ]
    return rows


def main() -> None:
    parser = timing.parser(__doc__)
    add = parser.add_argument
    add("--envs", nargs="+", choices=ENVIRONMENTS, default=[*GAMES, "location-reach"])
    add("--checkout", type=Path, metavar="FOLDER", help="another version of gmjax, to time too")
    add("--agents", type=int, choices=(1, 2, 3), default=1, help="shipped ones, of each cohort")
    add("--size", action="append", metavar="NAME=VALUE", help="changes one, for both checkouts")
    add("--question", action="append", help="ask only this")
    add("--command", action="append", default=[], metavar="WORDS", help="to time from cold")
    add("--twice", action="append", default=[], metavar="WORDS", help="also with kept programs")
    options, checkouts = parser.parse_args(), {"gmjax": ROOT}
    if options.checkout:
        if not (options.checkout / "gmjax" / "__main__.py").is_file():
            parser.error(f"{options.checkout} is not a checkout of gmjax")
        checkouts["the other checkout"] = options.checkout.resolve()
    works = [(x, shlex.split(x), x in options.twice) for x in options.twice + options.command]
    works = works or [(f"diagnose {env}", sized(env, options), True) for env in options.envs]
    rows = [row for work in works for row in rows_for(*work, checkouts, options)]
    timing.report(rows, options)  # only now does this process claim the accelerator


if __name__ == "__main__":
    main()
