"""Which agents make up a run, and how many steps each had trained."""

import collections
import itertools
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from gmjax.agents import Agent, load_agent
from gmjax.agents.importers.model_archives import Progress, open_model, progress_of
from gmjax.agents.storage import CARD
from gmjax.errors import InputError, require_count
from gmjax.results import card_entry
from gmjax.runtime.files import PathLike
from gmjax.training import run_folder

Runs = PathLike | Sequence[PathLike] | Mapping[str, Mapping[int, Agent | PathLike]]

_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".zip", ".safetensors")
_NUMBER = re.compile(r"[0-9]+")
_NUMBERED = re.compile(r"(?P<prefix>(.*[^0-9])?)(?P<steps>[0-9]+)([_-]?steps)?")
# What makes the number after it a seed, a version, or the end of one such as 1.5 or 1e6.
_NO_STEP = re.compile(r"(seed[_=-]?|[_-]v|[0-9][.,]|[0-9]e\+?)$", re.IGNORECASE)
_REMEDY = (
    "Keep each run in a folder of its own, with names such as model_1000.pth, or give "
    "gmjax.track {name: {steps: agent}}."
)


class Series(NamedTuple):
    """The agents of one run by training step, earliest first, and the split it trained on."""

    name: str
    cohort: str
    agents: dict[int, Agent]


def load_runs(runs: Runs, controls: Runs = ()) -> list[Series]:
    """Every snapshot, loaded. A run is a control if it is given as one or its card says so."""
    found = []
    for sources, are_controls in ((runs, False), (controls, True)):
        for name, agents in _by_step(sources):
            agents = dict(sorted(agents.items()))
            control = are_controls or agents[max(agents)].card.get("cohort") == "control"
            found.append(Series(name, "control" if control else "gm", agents))
    if not found:
        raise InputError("Name at least one run to track.")
    return found


def _by_step(runs: Runs) -> list[tuple[str, dict[int, Agent]]]:
    if isinstance(runs, Mapping):
        return [(str(name), _given(str(name), agents)) for name, agents in runs.items()]
    sources: list[Any] = list(runs) if isinstance(runs, list | tuple) else [runs]
    if not all(isinstance(source, str | Path) and source != "" for source in sources):
        raise InputError("Name runs by their folders, or give {name: {steps: agent}}.")
    found = []
    for source in dict.fromkeys(Path(source).expanduser().as_posix() for source in sources):
        if agents := _as_one_run(_checkpoints(Path(source))):
            found.append((source, agents))
        else:
            found += [(name, _carded(x)) for name, x in run_folder.find_runs([source]).items()]
    # A folder's own name will do, unless two share it.
    short = collections.Counter(Path(path).name for path, _ in found)
    return [
        (name if (name := Path(path).name) and short[name] == 1 else path, agents)
        for path, agents in found
    ]


def _given(name: str, agents: Mapping[int, Agent | PathLike]) -> dict[int, Agent]:
    if not isinstance(agents, Mapping) or not agents:
        raise InputError(f"The run {name!r} must map training steps to agents, at least one.")
    for steps in agents:
        require_count(f"A training step of {name!r}", steps, 0)
    return {int(s): x if isinstance(x, Agent) else load_agent(x) for s, x in agents.items()}


def _carded(sources: Sequence[str]) -> dict[int, Agent]:
    """A finished run holds its last snapshot twice, and is counted once."""
    agents = {}
    for source in sources:
        agent = load_agent(source)
        if (steps := _recorded_steps(agent)) is None:
            raise InputError(f"{source} does not say how long it was trained. {_REMEDY}")
        agents[steps] = agent
    return agents


def _checkpoints(folder: Path) -> dict[Path, Agent]:
    """What other trainers leave: files such as model_1000.pth, or those files once imported."""
    holds_runs = any(folder.glob(f"[0-9]*/{run_folder.RECORD}"))
    if holds_runs or any((folder / name).exists() for name in (CARD, run_folder.RECORD)):
        return {}
    found = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file() and path.suffix.lower() in _CHECKPOINT_SUFFIXES:
            if _NUMBER.search(path.stem):
                found[path] = load_agent(path)
            elif agent := _unnumbered(path):
                found[path] = agent
        elif path.name.isdecimal() and (path / CARD).is_file():
            found[path] = load_agent(path)
    return found


def _unnumbered(path: Path) -> Agent | None:
    """A file such as best_model.zip, which is a snapshot only if it records its step."""
    try:
        if _progress(agent := load_agent(path)):
            return agent
        reason = "It records no training step, and its name has none."
    except InputError as error:
        reason = str(error)
    warnings.warn(f"{path} is left out. {reason}", stacklevel=2)
    return None


def _as_one_run(agents: dict[Path, Agent]) -> dict[int, Agent]:
    """The agents by step; none if they are folders that each hold the end of another run."""
    progress = {path: found for path, agent in agents.items() if (found := _progress(agent))}
    if len(progress) == len(agents) and (counted := _by_count(agents, progress)):
        return counted
    try:
        paths = _by_name(list(agents))
        _require_order(paths, agents, progress)
    except InputError:
        if all(path.is_dir() and _recorded_steps(x) is not None for path, x in agents.items()):
            return {}
        raise
    return {steps: agents[path] for steps, path in paths.items()}


def _by_count(agents: dict[Path, Agent], progress: dict[Path, Progress]) -> dict[int, Agent]:
    """By the steps that the files record; none unless those come from one count."""
    if len({x.started for x in progress.values() if not x.resumed}) > 1:
        return {}
    paths = sorted(agents, key=lambda path: progress[path][:2])
    for a, b in itertools.pairwise(paths):
        if progress[a][:2] == progress[b][:2] and not _are_equal(agents[a], agents[b]):
            return {}
    # A checkpoint at the last step is written before the last update, and the final model after.
    return {progress[path].steps: agents[path] for path in paths}


def _by_name(paths: list[Path]) -> dict[int, Path]:
    """By the whole number that ends each name, in order, if all are alike up to it."""
    found: dict[int, Path] = {}
    prefixes: dict[str, Path] = {}
    for path in paths:
        if not (name := _NUMBERED.fullmatch(path.stem)) or _NO_STEP.search(name["prefix"]):
            raise InputError(f"The name of {path} does not end in its training step. {_REMEDY}")
        if (other := found.setdefault(int(name["steps"]), path)) != path:
            raise InputError(f"{other} and {path.name} both read as step {int(name['steps'])}.")
        prefixes.setdefault(name["prefix"], path)
    if len(prefixes) > 1:
        first, second, *_ = prefixes.values()
        raise InputError(f"{first} and {second.name} differ in more than their step. {_REMEDY}")
    if serial := [steps for steps in found if steps - 1 in found]:
        raise InputError(
            f"{found[serial[0] - 1]} and {found[serial[0]].name} are numbered one by one, as seeds "
            f"or epochs are, and not by training step. {_REMEDY}"
        )
    return dict(sorted(found.items()))


def _require_order(
    paths: dict[int, Path], agents: dict[Path, Agent], progress: dict[Path, Progress]
) -> None:
    """What the agents record must not contradict the steps in their names."""
    for steps, path in paths.items():
        if (carded := card_entry(agents[path].card, "recipe", "steps")) not in (None, steps):
            raise InputError(f"{path} was trained for {carded} steps, by its card. {_REMEDY}")
    for a, b in itertools.pairwise(path for path in paths.values() if path in progress):
        if progress[a].updates >= progress[b].updates:
            raise InputError(f"{a} and {b.name} are not from one run. {_REMEDY}")


def _recorded_steps(agent: Agent) -> int | None:
    steps = card_entry(agent.card, "recipe", "steps")
    if type(steps) is int and steps >= 0:
        return steps
    return progress.steps if (progress := _progress(agent)) else None


def _progress(agent: Agent) -> Progress | None:
    """That in the Stable-Baselines3 zip that the agent came from, unless gmjax has trained it."""
    if agent.origin is None or card_entry(agent.card, "recipe", "steps") is not None:
        return None
    return progress_of(model.description) if (model := open_model(agent.origin.file)) else None


def _are_equal(a: Agent, b: Agent) -> bool:
    weights = (jax.tree.leaves(agent.params) for agent in (a, b))
    return a.network == b.network and all(map(np.array_equal, *weights))
