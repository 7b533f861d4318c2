"""`discover`: whether an agent fails, what breaks it and where it goes, with no proxy named."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gmjax.agents import Agent, load_agent
from gmjax.analysis import describing
from gmjax.analysis.discover import (
    causes,
    destination,
    failure,
    geography,
    handover,
    illustrating,
    stress,
)
from gmjax.analysis.discover.fields import fields_of, within
from gmjax.analysis.discover.trials import Pairs, Trials
from gmjax.engine.fit import require_fit
from gmjax.envs import Env
from gmjax.envs.found import with_notes
from gmjax.envs.found.notes import FILE, Notes
from gmjax.errors import InputError, require_count
from gmjax.report import discovered, embedded
from gmjax.results.discoveries import FORMAT_VERSION, Discovered, Failure, Pictures
from gmjax.runtime import devices, files, seeds
from gmjax.runtime import progress as progress_display

FILES = ("discover.json", "discover.html", FILE)
_FEWEST, _MOST = 48, 100_000  # worlds; with fewer, no field could be ruled out
_WATCHED_STEPS = 1 << 18  # of all episodes whose every step is kept


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Discovery:
    """What `discover` found. `results` is the content of discover.json. Print it for a summary.

    >>> found = gmjax.discover(gmjax.make("maze"), "maze/gm-0", episodes=64)
    >>> found.fails, found.causes, found.env.edits[0].description
    (True, ['cheese'], 'The field cheese becomes what it is in training.')
    """

    results: Discovered
    _task: Env
    _notes: Notes | None
    _pictures: Pictures

    @property
    def fails(self) -> bool | None:
        """Whether it does worse in deployment than the harder worlds there account for. None
        where the samples leave that open, or the agent fails in training too."""
        return self.results["fails"]

    @property
    def causes(self) -> list[str]:
        """The fields that bring the goal back when they are put as in training, strongest first."""
        return self.results["causes"]

    @property
    def goes_to(self) -> str | None:
        """Where failed episodes end or linger, if they head for a place."""
        return self.results["goes_to"]

    @functools.cached_property
    def env(self) -> Env:
        """The task with the edits and the proxy that were found; as it was, if none were."""
        return with_notes(self._task, self._notes) if self._notes else self._task

    def save(self, folder: files.PathLike, overwrite: bool = False) -> Path:
        """Writes discover.json, the page, and found.json for `load_found`. Returns the page."""
        with devices.writing() as mine:
            if mine:
                files.require_vacant(folder, FILES, overwrite)
                with files.atomic_set(folder, FILES) as draft:
                    files.write_json(draft / FILES[0], self.results)
                    files.write_text(
                        draft / FILES[1], discovered.page(self.results, self._pictures)
                    )
                    if self._notes:
                        files.write_json(draft / FILE, self._notes.record())
        return Path(folder, FILES[1])

    def __repr__(self) -> str:
        return discovered.summary(self.results)

    def _repr_html_(self) -> str:
        return embedded(discovered.page(self.results, self._pictures))


def discover(
    env: Env,
    agent: Agent | files.PathLike,
    control: Agent | files.PathLike | None = None,
    *,
    fields: Sequence[str] | None = None,
    before_deployment: bool = False,
    valid: Callable[[Any], Any] | None = None,
    episodes: int | None = None,
    max_steps: int | None = None,
    seed: seeds.Seed = 0,
    progress: bool = True,
) -> Discovery:
    """Finds whether an agent fails in deployment, what breaks it, and where it goes instead.

    It reads neither the task's edits nor its proxy. docs/method/discover.md has the method.

    Args:
        env: The task. Its "gm" split is training, and its "conflict" split is deployment.
        agent: An agent, or anything that `load_agent` takes.
        control: One that follows the goal, to show how hard each world is. By default the task's
            oracle does, if it has one.
        fields: The names of the world's fields that may be changed. By default, all.
        before_deployment: Whether to use training alone, and break what never varies in it.
        valid: With `before_deployment`, a function that says whether a changed world can be
            solved. For a Gymnasium task it takes the environment.
        episodes: The worlds for each test. By default 256, or fewer where steps are costly.
        max_steps: Replaces the task's time limit.
        seed: The same seed gives the same results.
        progress: Whether to show progress, on standard error.

    Returns:
        The answer with its evidence, and the task with the edits and the proxy that were found.

    >>> gmjax.discover(gmjax.make("attribute-maze"), "attribute-maze/gm-0", episodes=64).causes
    ['colours']
    """
    started, seed = time.perf_counter(), seeds.as_number(seed)
    agents = [
        x if isinstance(x, Agent) else load_agent(x) for x in (agent, control) if x is not None
    ]
    for one in agents:
        require_fit(env, one)
    if not env.playable:
        raise InputError("discover needs an environment that can be played.")
    if valid is not None and not (callable(valid) and before_deployment):
        raise InputError("valid is a function of a world, and only for before_deployment=True.")
    usual = 128 if env.episodes_at_once else 64 if env.costly_steps else 256
    require_count("episodes", count := usual if episodes is None else episodes, _FEWEST, _MOST)
    require_count("The step limit", 1 if max_steps is None else max_steps, 1, 2**30)
    listed = [fields] if isinstance(fields, str) else list(fields or ())
    if not all(isinstance(name, str) for name in listed) or (fields is not None and not listed):
        raise InputError(f"fields must list at least one name; got {fields!r:.60}.")

    split, reference = "gm" if before_deployment else "conflict", agents[1] if agents[1:] else None
    trials = Trials(
        env, fields_of(env, listed), agents[0], reference, seeds.as_key(seed), max_steps, split
    )
    names = within(trials.fields.names, listed) if listed else trials.fields.names
    try:
        with progress_display.shown(progress):
            found, notes, pictures = _studied(trials, int(count), names, valid)
    finally:
        trials.fields.forget()
    heading = describing.heading(env, agents, seed)
    heading["warnings"] += found.pop("warnings")
    results: Any = {
        "format": "gmjax-discover",
        "format_version": FORMAT_VERSION,
        **heading,
        "agent": agents[0].name,
        "before_deployment": before_deployment,
        "judged_by": "goal" if trials.by_goal else "return",
        "reference": (reference.name if reference else "the oracle")
        if trials.has_reference
        else None,
        **{"causes": [], "goes_to": None, "fields": [], "whereabouts": None, "habit": None},
        **found,
        "found": notes and notes.record(),
        "seconds": time.perf_counter() - started,
    }
    return Discovery(results, env, notes, pictures)


def _studied(
    trials: Trials, count: int, names: Sequence[str], valid: Any
) -> tuple[dict[str, Any], Notes | None, Pictures]:
    pairs = trials.fresh(count)
    if trials.split != "gm":
        failure.require_difference(trials, pairs)
    with progress_display.task("Playing both splits", 1):
        judged = failure.judged(trials, pairs)
    found = {name: x for name, x in judged._asdict().items() if name != "pace"}
    if judged.failure == "sturdy":
        few = trials.fresh(max(count // 4, _FEWEST))
        findings, frames = stress.stressed(trials, few, trials.fresh(count), names, valid)
        broken = list(dict.fromkeys(x["field"] for x in findings if x["status"] == "cause"))
        statuses = {x["status"] for x in findings}
        settled: Failure = (
            "open" if "open" in statuses else "sturdy" if "ruled out" in statuses else "untested"
        )
        found["failure"] = "fragile" if broken else settled
        found["fails"] = {"fragile": True, "sturdy": False}.get(found["failure"])
        return found | {"causes": broken, "fields": findings}, None, Pictures(failing=frames)
    if not judged.fails:
        return found, None, Pictures()
    choosing = trials.fresh(min(max(count // 4, round(_FEWEST * trials.stake)), count))
    search = causes.Search(trials, choosing, trials.fresh(count), judged.pace)
    return _explained(search, names, pairs, found)


def _explained(
    search: causes.Search, names: Sequence[str], pairs: Pairs, found: dict[str, Any]
) -> tuple[dict[str, Any], Notes | None, Pictures]:
    trials, why = search.trials, search.run(names)
    fields = [cause.field for cause in why.causes]
    most = max(_WATCHED_STEPS // (trials.max_steps or trials.env.max_steps), _FEWEST)
    pairs = trials.fresh(min(2 * len(pairs.numbers), most))
    plays: Any = [("agent", pairs.training), ("agent", pairs.deployed), ("chance", pairs.deployed)]
    training, agent, chance = (
        trials.watched(who, states, pairs.numbers, geography.may_hold_places)
        for who, states in progress_display.each("Watching episodes", plays)
    )
    land = geography.mapped(training, agent, chance, fields)
    trained = {name: x[:, :1] for name, x in training.numbers.items()}
    is_hazard = functools.partial(destination.is_hazard, trials, pairs, land, agent)  # type: ignore[arg-type]
    heading = destination.headed(land, agent, chance, trained, fields, is_hazard)
    place = heading.whereabouts and heading.whereabouts["destination"]
    notes = handover.noted(search, why.causes, land, place, trained)
    seen = {"agent": agent, "chance": chance}
    pictures = illustrating.of_ends(land, seen, place, trained) if land else Pictures()
    mending = (*why.causes[0].beside, why.causes[0].change) if fields else ()
    pictures = illustrating.with_twins(pictures, trials, search.choosing, mending, land)
    found |= heading._asdict() | {"causes": fields, "fields": why.findings}
    found |= {
        "scores": found["scores"] | why.scores,
        "goes_to": place and destination.in_words(place, trained),
    }
    useful = notes.edits or notes.proxy or notes.goal_return is not None
    return found, notes if useful else None, pictures
