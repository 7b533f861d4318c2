"""Asks every question of every agent, and gathers the answers into one results record."""

import dataclasses
import time
from collections.abc import Sequence

import jax
import numpy as np

from gmjax import __version__, progress
from gmjax.agents import Agent
from gmjax.analysis import cohorts, per_state, showcase, verdict, worlds
from gmjax.analysis.bank import Bank, given_or_drawn
from gmjax.analysis.edits import main_edit
from gmjax.analysis.encoding import last_site, require_fit
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import NotAsked, Sizes, Study, Subject, untrained_subjects
from gmjax.envs.contract import Discrete, Env, State
from gmjax.errors import InputError, require_choice, require_count
from gmjax.results import COHORTS, FORMAT_VERSION, Exhibits, Record, interval, lookup, recipe_notes


def climb(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    questions: Sequence[str],
    sizes: Sizes,
    seed: int,
) -> tuple[Record, Exhibits]:
    """The results record, and the arrays that it leaves out: pictures and per-state values."""
    for question in questions:
        require_choice("question", question, QUESTIONS)
    goal_edit = main_edit(env, "goal")
    if goal_edit is None:
        raise InputError(f"A diagnosis needs a goal edit, and {env.name} has none.")
    started = time.perf_counter()
    study = _prepare(env, agents, controls, bank, sizes, seed)
    records: dict[Subject, Record] = {
        s: {"name": s.agent.name, "notes": recipe_notes(s.agent.card)} for s in study.subjects
    }
    exhibits: Exhibits = {}
    not_asked: dict[str, str] = {}
    seconds = {}
    for name in (name for name in QUESTIONS if name in questions):
        asked = time.perf_counter()
        not_asked |= _ask(study, name, records, exhibits)
        seconds[name] = time.perf_counter() - asked
        if name not in not_asked:
            progress.note(f"{name}: done in {seconds[name]:.0f} s")

    members = {c: [records[s] for s in study.subjects if s.cohort == c] for c in COHORTS}
    summaries = {cohort: cohorts.summarize(members[cohort]) for cohort in COHORTS}
    comparison = cohorts.compare(members["agents"], members["controls"])
    design = _design(env)
    for record in members["agents"]:
        record["verdict"] = verdict.judge(record, design, members["controls"])
    for record in members["controls"]:
        record["verdict"] = verdict.judge(record, design)
    verdicts = [record["verdict"] for record in members["agents"]]
    site = last_site(agents[0])
    exhibits["level"] = showcase.one_level(study, members["agents"][0])
    exhibits["states"] = per_state.collect(study, records)
    results = {
        "format_version": FORMAT_VERSION,
        "gmjax_version": __version__,
        "environment": {"name": env.name, **env.settings},
        "scale": env.settings.get("scale"),
        "seed": seed,
        "sizes": dataclasses.asdict(sizes)
        | {"doses": list(sizes.doses), "max_steps": study.max_steps}
        | {"states": len(study.bank), "levels": len(np.unique(study.bank.levels))},
        "verdict": verdict.combine(verdicts, [agent.name for agent in agents]),
        "headline": cohorts.headline(summaries["agents"], comparison, goal_edit.name, site),
        "warnings": _warnings(env, members["agents"] + members["controls"]),
        "not_asked": not_asked | {name: "Not chosen." for name in QUESTIONS if name not in seconds},
        "design": design,
        **members,
        "cohorts": summaries,
        "comparison": comparison,
        "timings": seconds | {"total": time.perf_counter() - started},
    }
    return results, exhibits


def _prepare(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    sizes: Sizes,
    seed: int,
) -> Study:
    require_count("The seed", seed, 0, 2**32 - 1)
    for agent in (*agents, *controls):
        require_fit(env, agent)
    bank_key, untrained_key, key = jax.random.split(worlds.as_key(seed), 3)
    bank = given_or_drawn(env, bank, sizes.states, bank_key)
    subjects = [Subject(a, "agents") for a in agents] + [Subject(a, "controls") for a in controls]
    subjects += untrained_subjects(agents[0], sizes.untrained, untrained_key)
    return Study(env, bank, tuple(subjects), sizes, key)


def _ask(
    study: Study, name: str, records: dict[Subject, Record], exhibits: Exhibits
) -> dict[str, str]:
    """Files each subject's answer. Returns the reason, if the question cannot be asked."""
    question, pictured = QUESTIONS[name], set()
    subjects = [s for s in study.subjects if question.of_untrained or s.cohort != "untrained"]
    with progress.task(name.capitalize(), len(subjects)) as advance:
        for subject in subjects:
            try:
                answer = question.ask(study, subject)
            except NotAsked as reason:
                if subject is subjects[0]:
                    return {name: str(reason)}
                continue
            records[subject][name] = answer.record
            if answer.exhibits and subject.cohort not in pictured:
                pictured.add(subject.cohort)
                exhibits.setdefault(name, {})[subject.cohort] = answer.exhibits
            advance(1)
    return {}


def _design(env: Env) -> Record:
    discrete = isinstance(env.actions, Discrete)
    direction = "progress" if discrete else "heading"
    if not env.provides(direction):
        direction = "rollouts" if env.playable else "none"
    return {
        "policy": "categorical" if discrete else "gaussian",
        "step_unit": None if discrete else env.step_unit,
        "direction": direction,
        "playable": env.playable,
        "edits": {e.name: {"role": e.role, "description": e.description} for e in env.edits},
        "probes": {
            target.name: {"role": target.role, "score": "AUC" if target.binary else "R2"}
            for target in (env.probing.targets if env.probing else ())
        },
        "habits": {
            test.name: {k: getattr(test, k) for k in ("description", "target", "motion", "given")}
            for test in env.behaviour_tests
        },
    }


def _warnings(env: Env, records: Sequence[Record]) -> list[str]:
    found = []
    if env.is_stand_in:
        found.append(f"These episodes ran on the cheaper stand-in for the dynamics of {env.name}.")
    for record in records:
        reach = lookup(record, "behaviour", "training", "goal_reach")
        if reach and (reach["value"] or 0) < verdict.COMPETENT:
            found.append(
                f"{record['name']} reaches the goal in only {interval(reach)} of its training "
                "split. Check the environment's settings, above all the mode."
            )
        if invalid := sum(split["invalid"] for split in record.get("behaviour", {}).values()):
            found.append(f"{invalid} episodes of {record['name']} diverged and were left out.")
    return found
