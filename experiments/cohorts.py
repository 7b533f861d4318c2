"""The paper's cohorts: each seed is trained and scored alone, and the first that qualify are taken.

JAX is imported late, so that the GPU command can read the scores without taking the device.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import gmjax
from gmjax.cli.options import parse_assignments
from gmjax.errors import InputError
from gmjax.runtime import files


class Unqualified(Exception):
    """Too few of an environment's agents meet the rule."""


class OutOfTime(Exception):
    """The run is saved, and the same job goes on with it."""


class Seed(NamedTuple):
    """One training run, and where it leaves what."""

    env: str
    cohort: str
    number: int

    def __str__(self) -> str:
        return f"train {self.env} {self.cohort} {self.number}"

    def run(self, work: Path) -> Path:
        return work / "paper" / self.env / self.cohort / f"seed-{self.number}"

    def qualified(self, work: Path) -> Path:
        """The snapshot that qualified, if one did."""
        return work / "paper" / self.env / "qualified" / f"{self.cohort}-seed-{self.number}"

    def scores(self, results: Path) -> Path:
        """It is written last, so a run that is merely unfinished is never taken as rejected."""
        return results / "trained" / self.env / f"{self.cohort}-seed-{self.number}.json"

    def is_selected(self, results: Path) -> bool:
        """Whether it has a place in its cohort, which it keeps even if it fails confirmation."""
        path = self.scores(results)
        return path.exists() and any(x["confirmation"] for x in _read(path)["candidates"])


def rule(
    env: "gmjax.Env | None", options: argparse.Namespace
) -> "gmjax.analysis.qualification.Rule":
    """The paper's, as `--rule` changes it. Without an environment, it only checks those changes."""
    from gmjax.analysis.qualification import Rule

    return (Rule() if env is None else Rule.paper(env)).replace(**parse_assignments(options.rule))


def train(seed: Seed, options: argparse.Namespace) -> None:
    """A run that diverges is scored by its snapshots, if it has any."""
    from gmjax import training

    recipe, folder = _recipe(seed, options), seed.run(options.work)
    try:
        run = training.train(
            recipe.env, seed.cohort, seed.number, folder, recipe.config, minutes=options.minutes
        )
    except training.DivergenceError:
        _score(seed, recipe, options)
        raise
    if not run.finished:
        raise OutOfTime(f"out of time at step {run.steps:,} of {recipe.config.steps:,}.")
    _score(seed, recipe, options)


def selected(seeds: list[Seed], options: argparse.Namespace) -> "list[gmjax.Agent]":
    """The cohort that these seeds give, in order. Later seeds than it needs may be untrained."""
    agents = []
    for scored, seed in enumerate(seeds, 1):
        path, terms = seed.scores(options.results), _terms(seed, options)
        if not path.exists() or any(_read(path).get(name) != terms[name] for name in terms):
            raise InputError(f"Run the job `{seed}` first: it has no scores by these settings.")
        if not seed.is_selected(options.results):
            continue
        if _read(path)["shortfalls"]:
            raise Unqualified(f"the agent of `{seed}` failed confirmation. See {path}.")
        name = f"{seed.env}/{seed.cohort}-{len(agents)}"
        agents.append(gmjax.load_agent(seed.qualified(options.work)).replace(name=name))
        if len(agents) == options.cohort_size:
            counts = {"runs_scored": scored, "runs_rejected": scored - len(agents)}
            return [x.replace(card=x.card | {"scores": x.card["scores"] | counts}) for x in agents]
    raise Unqualified(
        f"{len(agents)} of the {options.cohort_size} {seed.cohort} agents wanted qualified. "
        f"See {path.parent}."
    )


def _score(seed: Seed, recipe: Any, options: argparse.Namespace) -> None:
    from gmjax.analysis.qualification import qualify
    from gmjax.training import run_folder

    run, path = seed.run(options.work), seed.scores(options.results)
    record: dict[str, Any] = {"candidates": [], "shortfalls": ["no snapshot was saved"]}
    files.remove(path)
    files.remove(kept := seed.qualified(options.work))
    if run_folder.list_snapshots(run) or run_folder.published_steps(run):
        found = qualify(recipe.env, [run], 1, options.episodes, rule=rule(recipe.env, options))
        if not found.shortfalls:
            draft = kept.with_name(f"{files.DRAFT_PREFIX}{kept.name}")
            files.remove(draft)
            found.install(draft, "float16" if options.float16 else None)[0].rename(kept)
            files.remove(draft)
        record = found.record()
        for candidate in record["candidates"]:
            candidate |= {x: os.path.relpath(candidate[x], options.work) for x in ("source", "run")}
    if (log := run / run_folder.LOG).exists():
        files.write_text(path.with_suffix(".csv"), log.read_text("utf-8"))
    files.write_json(path, record | _terms(seed, options))


def _recipe(seed: Seed, options: argparse.Namespace) -> Any:
    from gmjax import training
    from gmjax.training.config import read_overrides
    from gmjax.training.recipe import Recipe

    env = gmjax.make(seed.env, scale="paper")
    changes = read_overrides(options.config) if options.config else {}
    return Recipe(env, seed.cohort, seed.number, training.preset(env, seed.cohort).replace(changes))


def _terms(seed: Seed, options: argparse.Namespace) -> dict[str, Any]:
    """What decides a seed's scores, as it reads back from them."""
    recipe = _recipe(seed, options)
    terms = {"rule": vars(rule(recipe.env, options)), "episodes": options.episodes}
    return json.loads(files.as_json(terms | {"recipe": recipe.record()}))


def _read(path: Path) -> dict[str, Any]:
    return files.read_json(path, "a seed's scores", 1 << 24)
