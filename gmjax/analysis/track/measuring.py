"""The cheap questions, asked of every snapshot of a run on one bank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gmjax.analysis import describing, verdict
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.questions import behaviour, edits
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.analysis.track.snapshots import Series
from gmjax.analysis.verdict.findings import MARGIN
from gmjax.banks.bank import Bank, given_or_drawn
from gmjax.engine.encoding import last_site
from gmjax.engine.fit import mismatch, require_fit
from gmjax.envs.contract import Env
from gmjax.errors import InputError
from gmjax.results import Member
from gmjax.results.diagnoses import EditDesign, Snapshot, Tracked, TrackedRun
from gmjax.runtime import progress, seeds
from gmjax.version import __version__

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
