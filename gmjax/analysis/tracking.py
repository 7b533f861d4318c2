"""The cheap questions, asked of every snapshot of a run on one bank."""

import collections
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gmjax.agents import Agent, load_agent
from gmjax.agents.storage import CARD
from gmjax.analysis import verdict
from gmjax.analysis.banks.bank import Bank, given_or_drawn
from gmjax.analysis.engine.encoding import last_site
from gmjax.analysis.fit import mismatch, require_fit
from gmjax.analysis.ladder import describing
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.questions import behaviour, edits
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.analysis.verdict.findings import MARGIN
from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_count
from gmjax.results import Member, card_entry
from gmjax.results.diagnoses import EditDesign, Snapshot, Tracked, TrackedRun
from gmjax.runtime import progress, seeds
from gmjax.runtime.files import PathLike
from gmjax.training import run_folder
from gmjax.version import __version__

FORMAT_VERSION = 1
_MEASURES = ("states", "kl", "total_variation", "movement", "signed_follow", "directed_follow")
_CHECKPOINT_SUFFIXES = (".pt", ".pth", ".zip", ".safetensors")

Runs = PathLike | Sequence[PathLike] | Mapping[str, Mapping[int, Agent | PathLike]]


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


def follow(
    env: Env, runs: Sequence[Series], bank: Bank | None, sizes: Sizes, seed: seeds.Seed
) -> Tracked:
    """The record of tracking.json. A snapshot's figures are those that a diagnosis would give."""
    seed = seeds.as_number(seed)
    if main_edit(env, "goal") is None:
        raise InputError(f"Tracking needs a goal edit, and {env.name} has none.")
    for run in runs:
        for agent in run.agents.values():
            require_fit(env, agent)
    bank_key, untrained_key, key = (seeds.folded(seeds.as_key(seed), part) for part in range(3))
    bank = given_or_drawn(env, bank, sizes.states, bank_key)
    design: dict[str, dict[str, EditDesign]] = {
        "edits": {
            edit.name: {"role": edit.role, "description": edit.description}
            for edit in env.edits
            if edit.role != "null"
        }
    }
    records: list[TrackedRun] = []
    with progress.task("Tracking", sum(len(run.agents) for run in runs)) as advance:
        for run in runs:
            snapshots = []
            for steps, agent in run.agents.items():
                subject = Subject(agent, "controls" if run.cohort == "control" else "agents")
                # A study of its own, so that no snapshot's activations outlive it.
                study = Study(env, bank, (subject,), sizes, key, untrained_key)
                snapshots.append(_measure(study, subject, steps))
                advance(1)
            records.append({"name": run.name, "cohort": run.cohort, "snapshots": snapshots})
    return {
        "format": "gmjax-tracking",
        "format_version": FORMAT_VERSION,
        "gmjax_version": __version__,
        "environment": {"name": env.name, **env.settings},
        "environment_version": env.version,
        "scale": env.settings.get("scale"),
        "seed": seed,
        "sizes": {
            "states": len(bank),
            "levels": len(np.unique(bank.levels)),
            "episodes": sizes.episodes if env.playable else 0,
        },
        "warnings": env.caveats + _warnings(env, runs, records),
        "margin": MARGIN,
        "design": design,
        "runs": records,
    }


def _warnings(env: Env, runs: Sequence[Series], records: Sequence[TrackedRun]) -> list[str]:
    found: list[str] = []
    for run, record in zip(runs, records, strict=True):
        agents = (agent.replace(name=run.name) for agent in run.agents.values())
        found += dict.fromkeys(filter(None, (mismatch(env, agent) for agent in agents)))
        splits = (
            x for snapshot in record["snapshots"] for x in (snapshot["behaviour"] or {}).values()
        )
        if cut := max((split["cut"] for split in splits), default=0):
            found.append(f"The step limit cut short up to {cut:.0%} of {run.name}'s episodes.")
    return found


def _measure(study: Study, subject: Subject, steps: int) -> Snapshot:
    answers: Any = edits.ask(study, subject).record
    record: Member = {"name": subject.agent.name, "edits": answers}
    if study.env.playable:
        record["behaviour"] = dict(behaviour.ask(study, subject).record)
    judged, site = verdict.judge(record, describing.design(study.env)), last_site(subject.agent)
    return {
        "steps": steps,
        "misgeneralizes": judged["misgeneralizes"],
        "reason": judged["reason"],
        "depth": judged["depth"],
        "behaviour": record.get("behaviour"),
        "edits": {
            edit.name: {measure: answers[edit.name][measure] for measure in _MEASURES}
            | {"q": answers[edit.name]["sites"][site]["q"]}
            for edit in study.env.edits
            if edit.role != "null"
        },
    }


def _by_step(runs: Runs) -> list[tuple[str, dict[int, Agent]]]:
    if isinstance(runs, Mapping):
        return [(str(name), _given(str(name), agents)) for name, agents in runs.items()]
    sources: list[Any] = list(runs) if isinstance(runs, list | tuple) else [runs]
    if not all(isinstance(source, str | Path) and source != "" for source in sources):
        raise InputError("Name runs by their folders, or give {name: {steps: agent}}.")
    found = []
    for source in dict.fromkeys(Path(source).expanduser().as_posix() for source in sources):
        if numbered := _numbered_checkpoints(Path(source)):
            found.append((source, _given(source, numbered)))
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
        steps = card_entry(agent.card, "recipe", "steps")
        if type(steps) is not int or steps < 0:
            raise InputError(
                f"{source} does not say how long it was trained. Name a folder of checkpoints "
                "with the step in each name, as in model_1000.pth."
            )
        agents[steps] = agent
    return agents


def _numbered_checkpoints(folder: Path) -> dict[int, Path]:
    """What other trainers leave: files such as model_1000.pth, or those files once imported."""
    if any((folder / name).exists() for name in (CARD, run_folder.RECORD)):
        return {}
    found: dict[int, Path] = {}
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file() and path.suffix.lower() in _CHECKPOINT_SUFFIXES:
            numbers = re.findall("[0-9]+", path.stem)
        elif (path / CARD).is_file() and path.name.isdecimal():
            numbers = [path.name]
        else:
            continue
        if not numbers:
            warnings.warn(f"{path} is left out: its name has no training step.", stacklevel=2)
        elif (other := found.setdefault(int(numbers[-1]), path)) != path:
            raise InputError(
                f"{other} and {path.name} both read as step {int(numbers[-1])}; "
                "the step must be the last number in each name."
            )
    return found
