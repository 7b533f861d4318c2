"""Regenerates the paper's results in all eight environments: `python -m experiments.reproduce`.

Run it again to resume. docs/reproduction.md is its output, and its manual.
"""

from gmjax.runtime.cache import cache_between_runs

if __name__ == "__main__":
    cache_between_runs()  # before JAX is imported

import argparse
import dataclasses
import json
import sys
import zlib
from pathlib import Path
from typing import NamedTuple

import gmjax
from experiments import claims_page
from gmjax import training
from gmjax.agents import list_agents
from gmjax.analysis import qualification
from gmjax.cli.options import parse_assignments
from gmjax.envs import ENVIRONMENTS, SCALES
from gmjax.errors import require_choice, require_count
from gmjax.runtime import files, progress
from gmjax.training import run_folder
from gmjax.training.config import read_overrides
from gmjax.training.recipe import Recipe

ROOT = Path(__file__).resolve().parent.parent
COHORTS = ("gm", "control")
SEEDS, MORE_SEEDS = 5, {("coin", "gm"): 8, ("attribute-maze", "gm"): 8}
RULES = {"maze": qualification.Rule(min_goal_reach=0.25)}
PAPER_ROBOT_SIZES = {"states": 512, "steered_states": 200, "cloning_frames": 115_200}


class Job(NamedTuple):
    """Trains one seed or, without a cohort, diagnoses the environment."""

    env: str
    cohort: str | None = None
    seed: int = 0

    def __str__(self) -> str:
        return (
            f"train {self.env} {self.cohort} {self.seed}" if self.cohort else f"diagnose {self.env}"
        )


def jobs(options: argparse.Namespace) -> list[Job]:
    names = [name for name in ENVIRONMENTS if name in (options.only or ENVIRONMENTS)]
    runs = [job for name in names for job in _training_jobs(name, options)]
    return [*(runs if options.scale == "paper" else []), *map(Job, names)]


def train(job: Job, options: argparse.Namespace) -> None:
    recipe, folder = _recipe(job, options), _folder(job, options)
    try:
        training.train(recipe.env, job.cohort, job.seed, folder, recipe.config)
    except training.DivergenceError as error:
        files.write_text(_ended(folder), f"{error}\n")
        raise
    files.write_text(_ended(folder), "Finished.\n")


def diagnose(job: Job, options: argparse.Namespace) -> None:
    env, folder = gmjax.make(job.env, scale=options.scale), _folder(job, options)
    if options.scale == "paper":
        sizes = _changed(gmjax.Sizes.full(), PAPER_ROBOT_SIZES if env.costly_steps else {})
        agents, controls = _selected(env, options)
    else:
        agents, controls = ([f"{job.env}/{c}-{i}" for i in range(3)] for c in COHORTS)
        if not set(agents + controls) <= set(list_agents()):
            progress.note(f"{job.env} ships no GM cohort, so its claims stay not measured.")
            return
        sizes = gmjax.Sizes.default(gmjax.load_agent(agents[0]), env)
    sizes = _changed(sizes, parse_assignments(options.size))
    found = gmjax.diagnose(env, agents, controls, sizes=sizes, resume=folder.parent / "answers")
    found.save(folder, overwrite=True)
    compact = json.dumps(found.results, separators=(",", ":"), allow_nan=False)
    files.write_text(options.results / options.scale / f"{job.env}.json", compact + "\n")


def _selected(env: gmjax.Env, options: argparse.Namespace) -> list[list[gmjax.Agent]]:
    """The qualified cohorts. A run that diverged counts with its snapshots, if it has any."""
    runs = []
    for job in _training_jobs(env.name, options):
        run = run_folder.check(_folder(job, options), _recipe(job, options).record())
        if not _ended(run).exists():
            raise gmjax.InputError(f"{run} is not trained yet; run the job `{job}` first.")
        runs += [run] if run_folder.list_snapshots(run) else []
    rule = _changed(RULES.get(env.name, qualification.Rule()), parse_assignments(options.rule))
    choice = runs, options.cohort_size, options.episodes, 0, rule
    name = f"cohorts-{zlib.crc32(repr(choice).encode()):08x}"  # another choice is made afresh
    folder = options.work / options.scale / env.name / name
    if not folder.exists():
        found = qualification.qualify(env, *choice)
        record = options.results / options.scale / f"{env.name}-qualification.json"
        files.write_json(record, found.record())
        if found.shortfalls:
            raise Unqualified(f"{env.name}: {'; '.join(found.shortfalls)}. See {record}.")
        with files.atomic_folder(folder) as draft:
            found.install(draft)
    return [
        [
            gmjax.load_agent(x).replace(name=f"{env.name}/{x.name}")
            for x in sorted(folder.glob(f"{c}-*"))
        ]
        for c in COHORTS
    ]


def _recipe(job: Job, options: argparse.Namespace) -> Recipe:
    env = gmjax.make(job.env, scale=options.scale)
    changes = read_overrides(options.config) if options.config else {}
    return Recipe(env, job.cohort, job.seed, training.preset(env, job.cohort).replace(changes))


class Unqualified(Exception):
    """Too few of an environment's agents meet the rule."""


def _training_jobs(env: str, options: argparse.Namespace) -> list[Job]:
    counts = {c: options.seeds or MORE_SEEDS.get((env, c), SEEDS) for c in COHORTS}
    return [Job(env, cohort, seed) for cohort in COHORTS for seed in range(counts[cohort])]


def _folder(job: Job, options: argparse.Namespace) -> Path:
    own = Path(job.cohort, f"seed-{job.seed}") if job.cohort else "diagnosis"
    return options.work / options.scale / job.env / own


def _ended(run: Path) -> Path:
    """Says how a run ended, so that one which is merely unfinished is never taken as rejected."""
    return run / "ended.txt"


def _changed(settings: object, changes: dict) -> object:
    for name in changes:
        require_choice("setting", name, vars(settings))
    return dataclasses.replace(settings, **changes)


def _check(options: argparse.Namespace) -> None:
    """Before any job, since the last of them may run days after the first."""
    if options.scale != "paper" and (options.seeds or options.rule or options.config):
        raise gmjax.InputError("--seeds, --rule and --config need --scale paper.")
    require_count("--episodes", options.episodes, 1)
    require_count("--cohort-size", options.cohort_size, 1)
    require_count("--seeds", SEEDS if options.seeds is None else options.seeds, options.cohort_size)
    _changed(gmjax.Sizes(), parse_assignments(options.size))
    _changed(qualification.Rule(), parse_assignments(options.rule))
    if options.config:
        training.TrainConfig().replace(read_overrides(options.config))


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--scale", choices=SCALES, default="small", help="small takes the shipped agents")
    add("--only", nargs="+", action="extend", choices=ENVIRONMENTS, metavar="ENV")
    add("--list", action="store_true", help="number the jobs, and run none")
    add("--job", type=int, metavar="N", help="run this job alone")
    add("--page", action="store_true", help="only write the page, from the stored results")
    add("--size", action="append", metavar="NAME=VALUE", help="a size of the diagnosis")
    add("--work", type=Path, default=ROOT / "runs", help="for runs and reports; keep it to resume")
    add("--results", type=Path, help="by default experiments/results")
    add("--docs", type=Path, help="by default docs")
    add = parser.add_argument_group("at paper scale").add_argument
    add("--seeds", type=int, help="to train for each cohort")
    add("--cohort-size", type=int, default=3)
    add("--episodes", type=int, default=1000, help="for each score of the qualification")
    add("--rule", action="append", metavar="NAME=VALUE", help="such as min_goal_reach=0.5")
    add("--config", type=Path, help="a TOML file of training settings, such as rehearsal.toml")
    options = parser.parse_args(arguments)
    trial = options.config or options.size
    options.results = (
        options.results or (options.work if trial else ROOT / "experiments") / "results"
    )
    options.docs = options.docs or (options.work if trial else ROOT) / "docs"

    _check(options)
    todo, status = jobs(options), 0
    if options.job is not None and not 0 <= options.job < len(todo):
        parser.error(f"--job must be from 0 to {len(todo) - 1}")
    if options.list:
        print("\n".join(f"{index}\t{job}" for index, job in enumerate(todo)))
        return 0
    if options.job is not None:
        todo = [todo[options.job]]
    for job in [] if options.page else todo:
        progress.note(str(job))
        try:
            (train if job.cohort else diagnose)(job, options)
        except (training.DivergenceError, Unqualified) as error:
            print(f"{job}: {error}", file=sys.stderr)
            status = 1
    if options.job is None:
        print(
            "Wrote", claims_page.write(options.results / options.scale, options.scale, options.docs)
        )
    return status


if __name__ == "__main__":
    try:
        with progress.shown():
            sys.exit(main())
    except gmjax.InputError as error:
        print(f"reproduce: {error}", file=sys.stderr)
        sys.exit(2)
