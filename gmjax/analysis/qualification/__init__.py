"""Which trained agents may stand for their cohort.

Selection scores every snapshot of every run and asks each whole 95% interval to clear its bound,
because the best of many scores flatters its agent. Confirmation then scores the chosen agents on
a separate draw of levels, and asks the rates themselves to meet the bounds. By the paper's rule,
the rates on one draw decide alone.
"""

import dataclasses
import itertools
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gmjax.agents import Agent, load_agent, save_agent
from gmjax.analysis.qualification.scoring import STAGES, Rule, Scores, Stage, checked_terms, score
from gmjax.engine.fit import require_fit
from gmjax.envs.contract import Env
from gmjax.envs.registry import completed
from gmjax.errors import InputError, require_choice, require_count
from gmjax.results import card_entry
from gmjax.runtime import devices, files, progress, seeds
from gmjax.training import run_folder
from gmjax.training.presets import TRAINING_COHORTS

FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True)
class _Entry:
    source: str
    run: str
    cohort: str
    seed: int | None
    steps: int | None


@dataclasses.dataclass(frozen=True)
class Candidate(_Entry):
    """One snapshot of a run. Only the selected ones have a `confirmation`.

    Where point estimates decide, that is the `selection` again.
    """

    selection: Scores
    confirmation: Scores | None = None


@dataclasses.dataclass(frozen=True)
class Qualification:
    """Every candidate, by cohort, then seed, then steps."""

    environment: dict[str, Any]
    environment_version: int
    rule: Rule
    size: int
    episodes: int
    seed: int
    candidates: list[Candidate]

    @property
    def cohorts(self) -> list[str]:
        return list(dict.fromkeys(candidate.cohort for candidate in self.candidates))

    def selected(self, cohort: str) -> list[Candidate]:
        return [c for c in self.candidates if c.cohort == cohort and c.confirmation]

    def rejected(self, cohort: str) -> list[Candidate]:
        """The last snapshot of each run that has no qualifying one."""
        passed = {c.run for c in self.candidates if not c.selection.failures}
        last = {c.run: c for c in self.candidates if c.cohort == cohort and c.run not in passed}
        return list(last.values())

    @property
    def shortfalls(self) -> list[str]:
        """Why the cohorts are not complete and confirmed; empty if they are."""
        found = [
            f"{c.source} failed confirmation: {'; '.join(c.confirmation.failures)}"
            for c in self.candidates
            if c.confirmation and c.confirmation.failures
        ]
        for cohort in self.cohorts:
            if (count := len(self.selected(cohort))) < self.size:
                found.append(f"{count} of the {self.size} {cohort} agents wanted qualified")
        return found

    def record(self) -> dict[str, Any]:
        facts = dataclasses.asdict(self)
        return {"format_version": FORMAT_VERSION, **facts, "shortfalls": self.shortfalls}

    def install(
        self, folder: files.PathLike, dtype: str | None = None, prefix: str = "", add: bool = False
    ) -> list[Path]:
        """Saves the cohorts as gm-0, control-0 and so on, with their scores on their cards.

        Args:
            folder: Where they go. Nothing there is replaced.
            dtype: "float16" halves their size.
            prefix: Precedes each name, as "paper-" does.
            add: Join the cohorts that are there, under the next numbers. Those must have been
                qualified in the same environment by the same rule, and have other seeds.

        Returns:
            The new agents' folders.
        """
        if self.shortfalls:
            raise InputError(f"Nothing was installed: {'; '.join(self.shortfalls)}.")
        with devices.writing() as mine:
            return self._install(folder, dtype, prefix, add) if mine else []

    def _install(
        self, folder: files.PathLike, dtype: str | None, prefix: str, add: bool
    ) -> list[Path]:
        written: list[Path] = []
        places = {c: require_vacant(folder, prefix + c, self.size, add) for c in self.cohorts}
        for cohort in self.cohorts if add else ():
            for path in _members(Path(folder).expanduser(), prefix + cohort):
                self._require_alike(path, self.selected(cohort))
        try:
            for cohort, paths in places.items():
                for candidate, path in zip(self.selected(cohort), paths, strict=True):
                    agent = load_agent(candidate.source)
                    card = agent.card | {"cohort": cohort, "scores": self._card_scores(candidate)}
                    written.append(save_agent(agent.replace(card=card), path, dtype))
        except BaseException:
            for path in written:
                shutil.rmtree(path)
            raise
        return written

    def _require_alike(self, member: Path, newcomers: list[Candidate]) -> None:
        agent = load_agent(member)
        scores = agent.card.get("scores") or {}
        there = {
            "environment": completed(scores.get("environment")),
            "environment version": scores.get("environment_version", 1),
            "rule": vars(Rule()) | scores.get("rule", {}),
        }
        here = self.environment, self.environment_version, vars(self.rule)
        for (name, theirs), ours in zip(there.items(), here, strict=True):
            if theirs != json.loads(files.as_json(ours)):
                raise InputError(f"{member} was qualified with the {name} {theirs}, not {ours}.")
        if (seed := _recipe_count(agent, "seed")) in {c.seed for c in newcomers} - {None}:
            raise InputError(f"{member} is of seed {seed} already; a cohort has each seed once.")

    def _card_scores(self, candidate: Candidate) -> dict[str, Any]:
        stages = {stage: dataclasses.asdict(getattr(candidate, stage)) for stage in STAGES}
        runs = {c.run for c in self.candidates if c.cohort == candidate.cohort}
        return {
            "environment": self.environment,
            "environment_version": self.environment_version,
            "rule": vars(self.rule),
            "seed": self.seed,
            "runs_scored": len(runs),
            "runs_rejected": len(self.rejected(candidate.cohort)),
            **stages,
        }


def qualify(
    env: Env,
    runs: Sequence[files.PathLike],
    size: int = 3,
    episodes: int | None = None,
    seed: seeds.Seed = 0,
    rule: Rule | None = None,
    cohort: str | None = None,
) -> Qualification:
    """Selects the agents that may stand for each cohort, and confirms them on other levels.

    A cohort is the first `size` runs in seed order that qualify, each by its latest qualifying
    snapshot.

    Args:
        env: The environment to play.
        runs: Runs, agents, or folders of either.
        size: The agents wanted in each cohort.
        episodes: For each agent, split and stage; by default 2,000, or 500 by the paper's rule.
        seed: Draws the levels.
        rule: By default `Rule()`. The paper's is `Rule.paper(env)`.
        cohort: "gm" or "control", for agents whose card does not say.

    Returns:
        Every candidate's scores. Its `shortfalls` are empty if the cohorts are complete.

    Example:
        >>> from gmjax.analysis.qualification import qualify
        >>> qualify(gmjax.make("maze"), ["maze/gm-0", "maze/control-0"], size=1).shortfalls
        []
    """
    require_count("The cohort size", size, 1, 1000)
    rule, episodes = checked_terms(env, rule, episodes)
    size, seed = int(size), seeds.as_number(seed)
    entries, candidates = _entries(env, runs, cohort), []

    def scored(entry: _Entry, stage: Stage) -> Scores:
        return score(env, load_agent(entry.source), entry.cohort, stage, episodes, seed, rule)

    with progress.task("Scoring snapshots", len(entries)) as advance:
        for entry in entries:
            candidates.append(Candidate(**vars(entry), selection=scored(entry, "selection")))
            advance(1)
    chosen = select(candidates, size)
    for index, candidate in enumerate(candidates):
        if candidate in chosen:
            once = rule.point_estimates
            confirmation = candidate.selection if once else scored(candidate, "confirmation")
            candidates[index] = dataclasses.replace(candidate, confirmation=confirmation)
    environment = {"name": env.name, **env.settings}
    return Qualification(environment, env.version, rule, size, episodes, seed, candidates)


def select(candidates: Sequence[Candidate], size: int) -> list[Candidate]:
    """Order alone decides among those that qualify, so no agent is picked for its score."""
    latest = {c.run: c for c in candidates if not c.selection.failures}.values()
    return [
        c for cohort in TRAINING_COHORTS for c in [c for c in latest if c.cohort == cohort][:size]
    ]


def require_vacant(folder: files.PathLike, name: str, size: int, add: bool = False) -> list[Path]:
    """The places of `size` agents: from NAME-0 or, with `add`, after those that are there."""
    if not re.fullmatch(r"\w[\w-]*", name):
        raise InputError(f"An agent's name takes letters, digits and hyphens; got {name!r}.")
    root = files.require_writable(folder)
    first = len(_members(root, name)) if add else 0
    paths = [root / f"{name}-{i}" for i in range(first, first + size)]
    for path in paths:
        if path.exists():
            raise InputError(
                f"{path} exists; remove it, install elsewhere, or use --add (add=True)."
            )
    return paths


def _members(folder: Path, name: str) -> list[Path]:
    numbered = (folder / f"{name}-{i}" for i in itertools.count())
    return list(itertools.takewhile(Path.exists, numbered))


def _entries(env: Env, runs: Sequence[files.PathLike], given: str | None) -> list[_Entry]:
    """Loads and checks every agent before any is played."""
    if given is not None:
        require_choice("cohort", given, TRAINING_COHORTS)
    if not env.reports("proxy"):
        raise InputError(
            f"Qualification counts the proxy's reach, which {env.name} does not report."
        )
    entries = {}
    for run, sources in run_folder.find_runs(runs).items():
        for source in sources:
            agent = load_agent(source)
            trained_in = (agent.card.get("environment") or {}).get("name", env.name)
            if trained_in != env.name and agent.takes(env.observation_spec):
                raise InputError(f"{source} was trained in {trained_in}, not {env.name}.")
            require_fit(env, agent)
            cohort = agent.card.get("cohort") or given
            if cohort not in TRAINING_COHORTS:
                raise InputError(
                    f"{source} names no cohort; give gm or control as --cohort (cohort=)."
                )
            if given not in (None, cohort):
                raise InputError(f"{source} is a {cohort} agent, not a {given} one.")
            seed, steps = (_recipe_count(agent, name) for name in ("seed", "steps"))
            # A run's own agent is usually its last snapshot again.
            entries[run, steps] = _Entry(source, run, cohort, seed, steps)
    return sorted(
        entries.values(),
        key=lambda e: (TRAINING_COHORTS.index(e.cohort), e.seed or 0, e.run, e.steps or 0),
    )


def _recipe_count(agent: Agent, name: str) -> int | None:
    value = card_entry(agent.card, "recipe", name)
    return value if isinstance(value, int) else None
