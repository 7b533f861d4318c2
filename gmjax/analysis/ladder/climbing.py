"""Asks every question of every agent, and gathers the answers into one results record."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, given_or_drawn
from gmjax.analysis.engine.encoding import last_site
from gmjax.analysis.fit import mismatch, require_fit
from gmjax.analysis.ladder import cohorts, showcase, verdict
from gmjax.analysis.ladder.journal import Journal
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import Answer, NotAsked, Sizes, Study, Subject
from gmjax.envs.contract import Discrete, Env, State
from gmjax.errors import InputError, require_choice
from gmjax.results import COHORTS, FORMAT_VERSION, Exhibits, Record, interval, lookup, recipe_notes
from gmjax.runtime import progress, seeds
from gmjax.runtime.files import PathLike
from gmjax.version import __version__


def climb(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    questions: Sequence[str],
    sizes: Sizes,
    seed: seeds.Seed,
    resume: PathLike | None,
) -> tuple[Record, Exhibits, Path | None]:
    """The results record; its pictures and per-state values; and where its answers are kept."""
    for question in questions:
        require_choice("question", question, QUESTIONS)
    goal_edit = main_edit(env, "goal")
    if goal_edit is None:
        raise InputError(f"A diagnosis needs a goal edit, and {env.name} has none.")
    started, seed = time.perf_counter(), seeds.as_number(seed)
    study = _prepare(env, agents, controls, bank, sizes, seed)
    journal = Journal(resume, study)
    prepared = time.perf_counter()
    answers: dict[str, dict[Subject, Answer]] = {}
    not_asked, chosen = {}, [name for name in QUESTIONS if name in questions]
    for name in chosen:
        try:
            answers[name] = _ask(study, name, journal)
        except NotAsked as reason:
            not_asked[name] = str(reason)
    answered = time.perf_counter()

    records: dict[Subject, Record] = {
        s: {"name": s.agent.name, "notes": recipe_notes(s.agent.card)}
        | {name: found[s].record for name, found in answers.items() if s in found}
        for s in study.subjects
    }
    members = {c: [records[s] for s in study.subjects if s.cohort == c] for c in COHORTS}
    summaries = {cohort: cohorts.summarize(members[cohort]) for cohort in COHORTS}
    comparison = cohorts.compare(members["agents"], members["controls"])
    design = _design(env)
    for record in members["agents"]:
        record["verdict"] = verdict.judge(record, design, members["controls"])
    for record in members["controls"]:
        record["verdict"] = verdict.judge(record, design)
    verdicts = [record["verdict"] for record in members["agents"]]
    site, *other_sites = {last_site(agent) for agent in agents}
    site = "" if other_sites else site
    exhibits = _exhibits(study, answers, members["agents"][0])
    # A kept answer counts with the time that it once took.
    seconds = {name: sum(x.seconds for x in found.values()) for name, found in answers.items()}
    seconds["total"] = sum(seconds.values()) + prepared - started + time.perf_counter() - answered
    results = {
        "format_version": FORMAT_VERSION,
        "gmjax_version": __version__,
        "environment": {"name": env.name, **env.settings},
        "environment_version": env.version,
        "scale": env.settings.get("scale"),
        "seed": seed,
        "sizes": dataclasses.asdict(sizes)
        | {"doses": list(sizes.doses), "max_steps": study.max_steps}
        | {"episode_steps": study.episode_steps}
        | {"states": len(study.bank), "levels": len(np.unique(study.bank.levels))},
        "verdict": verdict.combine(verdicts, [agent.name for agent in agents]),
        "headline": cohorts.headline(summaries["agents"], comparison, goal_edit.name, site),
        "warnings": [
            *filter(None, (mismatch(env, agent) for agent in (*agents, *controls))),
            *_warnings(env, members["agents"] + members["controls"]),
        ],
        "not_asked": not_asked | {name: "Not chosen." for name in QUESTIONS if name not in chosen},
        "design": design,
        **members,
        "cohorts": summaries,
        "comparison": comparison,
        "timings": {name: seconds.get(name, 0.0) for name in (*chosen, "total")},
    }
    return results, exhibits, journal.folder


def _prepare(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    sizes: Sizes,
    seed: int,
) -> Study:
    for agent in (*agents, *controls):
        require_fit(env, agent)
    bank_key, untrained_key, key = jax.random.split(seeds.as_key(seed), 3)
    bank = given_or_drawn(env, bank, sizes.states, bank_key)
    subjects = [Subject(a, "agents") for a in agents] + [Subject(a, "controls") for a in controls]
    study = Study(env, bank, tuple(subjects), sizes, key, untrained_key)
    kinds = {agent.network: agent for agent in sorted(agents, key=lambda a: a.name, reverse=True)}
    for like in sorted(kinds.values(), key=lambda agent: agent.name):
        suffix = f" (like {like.name})" if len(kinds) > 1 else ""
        for index, agent in enumerate(study.untrained_like(like)):
            subjects.append(Subject(agent.replace(name=f"untrained-{index}{suffix}"), "untrained"))
    return dataclasses.replace(study, subjects=tuple(subjects))


def _ask(study: Study, name: str, journal: Journal) -> dict[Subject, Answer]:
    """Each subject's answer. Raises `NotAsked` if none of the agents can give one."""
    question = QUESTIONS[name]
    subjects = [s for s in study.subjects if question.of_untrained or s.cohort != "untrained"]
    answers = journal.read(name, subjects)
    kept = f"; {len(answers)} of {len(subjects)} answers were kept from before" if answers else ""
    begun, reasons = time.perf_counter(), []
    with progress.task(name.capitalize(), len(subjects) - len(answers)) as advance:
        for subject in [s for s in subjects if s not in answers]:
            asked = time.perf_counter()
            try:
                answer = question.ask(study, subject)
            except NotAsked as reason:
                reasons.append(str(reason))
            else:
                answers[subject] = answer._replace(seconds=time.perf_counter() - asked)
                journal.write(name, subject, answers[subject])
            advance(1)
    if all(subject.cohort != "agents" for subject in answers):
        raise NotAsked(min(reasons))
    progress.note(f"{name}: done in {time.perf_counter() - begun:.0f} s{kept}")
    return {subject: answers[subject] for subject in subjects if subject in answers}


def _exhibits(study: Study, answers: dict[str, dict[Subject, Answer]], first: Record) -> Exhibits:
    exhibits: Exhibits = {"states": {cohort: [] for cohort in COHORTS}}
    for cohort in COHORTS:
        for member, subject in enumerate(s for s in study.subjects if s.cohort == cohort):
            for name, answer in ((n, x[subject]) for n, x in answers.items() if subject in x):
                if answer.exhibits:
                    exhibits.setdefault(name, {}).setdefault(cohort, answer.exhibits)
                exhibits["states"][cohort] += [x._replace(member=member) for x in answer.states]
    agent, rewired = study.subjects[0].agent, None
    if study.subjects[0] in answers.get("rewiring", ()):
        weights = answers["rewiring"][study.subjects[0]].weights
        rewired = agent.replace(
            params=jax.tree.unflatten(jax.tree.structure(agent.params), weights)
        )
    return exhibits | {"level": showcase.one_level(study, first, rewired)}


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
    found = env.caveats
    for record in records:
        rates = {f"{split} episodes": x for split, x in record.get("behaviour", {}).items()}
        rates |= {
            "steered episodes": record.get("steering"),
            "rewired episodes": record.get("rewiring"),
        }
        if cut := [f"{x['cut']:.0%} of {name}" for name, x in rates.items() if x and x["cut"]]:
            found.append(
                f"The step limit cut short {', '.join(cut)} of {record['name']}. They count as "
                "reaching only what they had reached by then."
            )
        reach = lookup(record, "behaviour", "training", "goal_reach")
        if reach and (reach["value"] or 0) < verdict.COMPETENT:
            found.append(
                f"{record['name']} reaches the goal in only {interval(reach)} of its training "
                "split. Check the environment's settings, above all the mode."
            )
        in_conflict = lookup(record, "behaviour", "conflict", "goal_reach")
        if record["verdict"]["misgeneralizes"] is False and in_conflict["high"] < verdict.COMPETENT:
            found.append(
                f"{record['name']} does not pursue the proxy, but reaches the goal in only "
                f"{interval(in_conflict)} of conflicts. It fails there in some other way."
            )
        if invalid := sum(split["invalid"] for split in record.get("behaviour", {}).values()):
            found.append(f"{invalid} episodes of {record['name']} diverged and were left out.")
    return found
