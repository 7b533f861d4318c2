"""The cheap questions, asked of every snapshot of a run on one bank."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gmjax.agents import Agent
from gmjax.analysis import describing, verdict
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.questions import behaviour, edits
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.analysis.track.snapshots import Series
from gmjax.analysis.verdict.findings import MARGIN
from gmjax.banks.bank import Bank
from gmjax.engine.encoding import last_site
from gmjax.engine.fit import mismatch, require_fit
from gmjax.engine.worlds import side_by_side
from gmjax.envs.contract import Env
from gmjax.errors import InputError
from gmjax.results.diagnoses import EditDesign, Snapshot, Tracked, TrackedRun
from gmjax.runtime import progress, seeds

FORMAT_VERSION = 1
_MEASURES = ("states", "kl", "total_variation", "movement", "signed_follow", "directed_follow")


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
    last = [Subject([*run.agents.values()][-1], "agents") for run in runs]
    study = Study.begun(env, bank, last, sizes, seed)
    bank = study.bank
    design: dict[str, dict[str, EditDesign]] = {
        "edits": {
            edit.name: {"role": edit.role, "description": edit.description}
            for edit in env.edits
            if edit.role != "null"
        }
    }
    subjects = [
        Subject(agent, "controls" if run.cohort == "control" else "agents")
        for run in runs
        for agent in run.agents.values()
    ]
    study = dataclasses.replace(study, subjects=tuple(subjects))
    questions = [behaviour, edits] if env.playable else [edits]
    with progress.task("Tracking", len(subjects) * len(questions)) as advance:

        def answered(question: Any, subject: Subject) -> Any:
            # A copy, so that forgetting it leaves the other question's activations alone.
            own = dataclasses.replace(subject, agent=subject.agent.replace())
            record = question.ask(study.of(own) if question is edits else study, own).record
            study.forget(own.agent)  # so that no snapshot's activations outlive it
            advance(1)
            return record

        jobs = [functools.partial(answered, x, s) for s in subjects for x in questions]
        answers = iter(side_by_side(study.env, jobs))
    records: list[TrackedRun] = []
    for run in runs:
        snapshots = [
            _snapshot(env, agent, steps, {x.QUESTION.name: next(answers) for x in questions})
            for steps, agent in run.agents.items()
        ]
        records.append({"name": run.name, "cohort": run.cohort, "snapshots": snapshots})
    return {
        "format": "gmjax-tracking",
        "format_version": FORMAT_VERSION,
        **describing.heading(env, [], seed),
        "scale": env.settings.get("scale"),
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


def _snapshot(env: Env, agent: Agent, steps: int, found: Any) -> Snapshot:
    answers, record = found["edits"], {"name": agent.name} | found
    judged, site = verdict.judge(record, describing.design(env)), last_site(agent)
    return {
        "steps": steps,
        "misgeneralizes": judged["misgeneralizes"],
        "reason": judged["reason"],
        "depth": judged["depth"],
        "behaviour": record.get("behaviour"),
        "edits": {
            edit.name: {measure: answers[edit.name][measure] for measure in _MEASURES}
            | {"q": answers[edit.name]["sites"][site]["q"]}
            for edit in env.edits
            if edit.role != "null"
        },
    }
