"""Regenerates the paper's results in all eight environments: `python -m experiments.reproduce`.

Run it again to resume. experiments/writeups/reproduction.md is its output, and its manual.
"""

import argparse
import dataclasses
import gzip
import json
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import gmjax
from experiments import cohorts
from experiments.cohorts import Seed
from experiments.paper_sizes import paper_sizes
from gmjax.cli.names import COHORTS, PAPER_ENVIRONMENTS, QUESTIONS, SCALES, SIZES, shipped_cards
from gmjax.cli.options import parse_assignments
from gmjax.cli.task import Task
from gmjax.errors import require_choice, require_count
from gmjax.runtime import files, progress
from gmjax.runtime.cache import cache_between_runs

ROOT = Path(__file__).resolve().parent.parent
OUT_OF_TIME = 3  # the exit status
# From the least like the paper to the most. Medium agents have nearly its recipe, which a CPU
# cannot afford at paper scale. The last two are at small scale: a cheese that is as hard to see as
# the paper's, and robots that cloned nothing.
SOURCES = ("small", "paper", "medium", "faint", "ppo")
SEEDS, MORE_SEEDS = 5, {("coin", "gm"): 8, ("attribute-maze", "gm"): 8}


class Diagnose(NamedTuple):
    env: str

    def __str__(self) -> str:
        return f"diagnose {self.env}"


def jobs(options: argparse.Namespace) -> list[Seed | Diagnose]:
    names = [name for name in PAPER_ENVIRONMENTS if name in (options.only or PAPER_ENVIRONMENTS)]
    seeds = [seed for name in names for c in COHORTS for seed in _seeds(name, c, options)]
    return [*(seeds if options.train else []), *map(Diagnose, names)]


def shipped(env: str, scale: str | None = None) -> tuple[str, list[str], list[str]] | None:
    """The last of `SOURCES` that has both cohorts, unless a scale is given, and their agents."""
    from gmjax.envs.registry import cohort_prefix

    names = sorted(shipped_cards())
    for each in [scale] if scale else reversed(SOURCES):
        prefix = cohort_prefix({"scale": each}) if each in SCALES else f"{each}-"
        start = re.escape(f"{env}/{prefix}")
        gm, controls = ([x for x in names if re.fullmatch(rf"{start}{c}-\d+", x)] for c in COHORTS)
        if gm and controls:
            return each, gm, controls
    return None


def installed(folder: Path) -> list[list[str]]:
    """Both cohorts, as `gmjax qualify --install FOLDER` leaves them."""
    groups = [sorted(map(str, folder.glob(f"{cohort}-[0-9]*"))) for cohort in COHORTS]
    if not all(groups):
        raise gmjax.InputError(f"{folder} needs agents named gm-0, control-0 and so on.")
    return groups


def diagnose(name: str, options: argparse.Namespace) -> None:
    from gmjax.analysis.second_look import GROWABLE

    source = "trained" if options.train else None
    if options.train:
        agents, controls = (cohorts.selected(_seeds(name, c, options), options) for c in COHORTS)
    elif options.agents:
        agents, controls = ([gmjax.load_agent(x) for x in xs] for xs in installed(options.agents))
    elif found := shipped(name, options.scale):
        agents, controls = ([gmjax.load_agent(x) for x in group] for group in found[1:])
        source = found[0]
    else:
        progress.note(f"{name} ships no such cohorts, so it is left out.")
        return
    env = Task(name, options.scale, options.mode).env(*agents, *controls)
    changes = parse_assignments(options.size)
    source = source or env.settings["scale"]
    folder = options.work / source / name
    # At paper scale a CPU cannot afford the paper's samples, so it adds to a verdict that is open.
    sparing = env.settings["scale"] == "paper" and not options.train
    base = gmjax.Sizes.default(agents[0], env) if sparing else None
    result = gmjax.diagnose(
        env,
        agents,
        controls,
        questions=options.question,
        sizes=dataclasses.replace(paper_sizes(env, base, options.train), **changes),
        gather=[size for size in GROWABLE if sparing and size not in changes],
        resume=folder / "answers",
    )
    result.save(folder / "diagnosis", overwrite=True)
    store(result.results, options.results / source / f"{name}.json.gz")


def store(results: Any, path: Path) -> None:
    """To six digits and compressed, which leaves the repository room for agents."""
    text = json.dumps(results, allow_nan=False)
    rounded = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.6g}"))
    with files.atomic_file(path) as draft:
        draft.write_bytes(gzip.compress(json.dumps(rounded).encode(), mtime=0))


def read(path: Path) -> Any:
    return json.loads(gzip.decompress(path.read_bytes()))


def parse(arguments: list[str] | None) -> argparse.Namespace:
    """The options, checked as far as they can be without JAX."""
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add(
        "--scale",
        choices=SCALES,
        help="of the shipped agents; by default those most like the paper's",
    )
    add("--only", nargs="+", action="extend", choices=PAPER_ENVIRONMENTS, metavar="ENV")
    add("--agents", type=Path, metavar="DIR", help="cohorts that are not shipped, for one ENV")
    add("--mode", help="Procgen's, for --agents whose cards do not say")
    add("--list", action="store_true", help="number the jobs, and run none")
    add("--job", type=int, metavar="N", help="run this job alone")
    add("--page", action="store_true", help="only write the page, from the stored results")
    add("--size", action="append", metavar="NAME=VALUE", help="a size of the diagnosis")
    add("--question", action="append", choices=QUESTIONS, help="ask only this")
    add("--work", type=Path, default=ROOT / "runs", help="for runs and reports; keep it to resume")
    add("--results", type=Path, help="by default experiments/results")
    add("--docs", type=Path, help="for the page; by default experiments/writeups")
    add("--train", action="store_true", help="new cohorts by the paper's recipe, at paper scale")
    add = parser.add_argument_group("with --train").add_argument
    add("--seeds", type=int, help="to train for each cohort")
    add("--cohort-size", type=int, default=3)
    add("--episodes", type=int, default=500, help="for each score of the qualification")
    add("--rule", action="append", metavar="NAME=VALUE", help="such as min_goal_reach=0.5")
    add("--config", type=Path, help="a TOML file of training settings, such as rehearsal.toml")
    add("--minutes", type=float, help=f"stop a run after this long, and exit with {OUT_OF_TIME}")
    add("--float16", action="store_true", help="keep the qualified agents at half the size")
    options = parser.parse_args(arguments)
    trial = options.config or options.size or options.question
    stored = options.work if trial else ROOT / "experiments"
    options.results = options.results or stored / "results"
    options.docs = options.docs or stored / "writeups"

    if options.train and options.scale not in (None, "paper"):
        raise gmjax.InputError(f"--train is at paper scale, not {options.scale}.")
    if not options.train and (options.seeds or options.rule or options.config or options.minutes):
        raise gmjax.InputError("--seeds, --rule, --config and --minutes need --train.")
    if options.agents:
        if options.train or len(options.only or ()) != 1:
            raise gmjax.InputError("--agents needs --only with one environment, and no --train.")
        installed(options.agents)
    elif options.mode:
        raise gmjax.InputError("--mode needs --agents.")
    require_count("--episodes", options.episodes, 1)
    require_count("--cohort-size", options.cohort_size, 1)
    require_count("--seeds", SEEDS if options.seeds is None else options.seeds, options.cohort_size)
    for name in parse_assignments(options.size):
        require_choice("size", name, SIZES)
    if options.job is not None:
        require_count("--job", options.job, 0, len(jobs(options)) - 1)
    return options


def main(arguments: list[str] | None = None) -> int:
    options = parse(arguments)

    from gmjax.training import DivergenceError, TrainConfig
    from gmjax.training.config import read_overrides

    # Before any job, since the last of them may run days after the first.
    gmjax.Sizes(**parse_assignments(options.size))
    cohorts.rule(None, options)
    if options.config:
        TrainConfig().replace(read_overrides(options.config))

    todo, status = jobs(options), 0
    if options.list:
        print("\n".join(f"{index}\t{job}" for index, job in enumerate(todo)))
        return 0
    if options.job is not None:
        todo = [todo[options.job]]
    for job in [] if options.page else todo:
        progress.note(str(job))
        try:
            cohorts.train(job, options) if isinstance(job, Seed) else diagnose(job.env, options)
        except (DivergenceError, cohorts.Unqualified, cohorts.OutOfTime) as error:
            print(f"{job}: {error}", file=sys.stderr)
            if isinstance(error, cohorts.OutOfTime):
                return OUT_OF_TIME
            status = 1
    if options.job is None:
        from experiments import claims_page

        print("Wrote", claims_page.write(options.results, options.train, options.docs))
    return status


def _seeds(env: str, cohort: str, options: argparse.Namespace) -> list[Seed]:
    count = options.seeds or MORE_SEEDS.get((env, cohort), SEEDS)
    return [Seed(env, cohort, number) for number in range(count)]


if __name__ == "__main__":
    cache_between_runs()
    try:
        with progress.shown():
            sys.exit(main())
    except gmjax.InputError as error:
        print(f"reproduce: {error}", file=sys.stderr)
        sys.exit(2)
