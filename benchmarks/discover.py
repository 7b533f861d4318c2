"""`discover` from cold on a small game, and its time and memory as the number of fields grows.

Run it as `python benchmarks/discover.py`. Each row is a process of its own, with no compiled
programs kept. The planted task has so many idle fields, each of which differs between the splits.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import timing

import gmjax

sys.path.append(str(Path(__file__).resolve().parent.parent))

from experiments import planted_worlds


def one(task: str, fields: int) -> dict[str, Any]:
    """The second call shows the time without tracing and compiling."""
    if task in gmjax.envs.ENVIRONMENTS:
        env, agent = gmjax.make(task), gmjax.load_agent(f"{task}/gm-0")
    else:
        make = planted_worlds.Meadow if task == "jax" else planted_worlds.gymnasium_meadow
        env, agent = make("one cause", fields), planted_worlds.planted("one cause")
    first, again = (gmjax.discover(env, agent, seed=seed, progress=False) for seed in (0, 1))
    seconds = {"first_call_s": first.results["seconds"], "second_call_s": again.results["seconds"]}
    return {"cause": first.causes[0], **seconds, "peak_MiB": timing.peak_memory_mib()["host"]}


def command_seconds(game: str) -> float:
    words = ["-m", "gmjax", "discover", game, "--agent", f"{game}/gm-0"]
    with tempfile.TemporaryDirectory() as folder:
        variables, start = os.environ | {"XDG_CACHE_HOME": folder}, time.perf_counter()
        variables.pop("JAX_COMPILATION_CACHE_DIR", None)
        words += ["--out", f"{folder}/out"]
        subprocess.run([sys.executable, *words], env=variables, check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--games", nargs="*", default=["maze", "attribute-maze", "coin"])
    parser.add_argument("--libraries", nargs="*", default=["jax", "gymnasium"])
    parser.add_argument("--fields", type=int, nargs="+", default=[10, 100])
    parser.add_argument("--one", nargs=2, help=argparse.SUPPRESS)
    options = timing.start(parser)
    if options.one:
        print(json.dumps(one(options.one[0], int(options.one[1]))))
        return

    def apart(task: str, fields: int = 0) -> dict[str, Any]:
        words = [sys.executable, __file__, "--one", task, str(fields)]
        return json.loads(subprocess.check_output(words))

    rows = [{"work": x, "command_s": command_seconds(x), **apart(x)} for x in options.games]
    for library in options.libraries:
        rows += [
            {"work": f"planted, {library}", "idle_fields": x, **apart(library, x)}
            for x in options.fields
        ]
    timing.report(rows, options)


if __name__ == "__main__":
    main()
