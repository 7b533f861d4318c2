"""A whole diagnosis: the study, its answers, the verdict, and one results record."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, given_or_drawn
from gmjax.analysis.engine.encoding import last_site
from gmjax.analysis.fit import described, mismatch, require_fit
from gmjax.analysis.ladder import cohorts, describing, showcase, verdict
from gmjax.analysis.ladder.asking import Replies
from gmjax.analysis.ladder.journal import Journal
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.question import Question
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError
from gmjax.results import COHORTS, FORMAT_VERSION, Exhibits, Member, Results
from gmjax.runtime import seeds
from gmjax.runtime.files import PathLike
from gmjax.version import __version__


def climb(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    questions: Sequence[Question],
    sizes: Sizes,
    seed: seeds.Seed,
    resume: PathLike | None,
) -> tuple[Results, Exhibits, Path | None]:
    """The results record; its pictures and per-state values; and where its answers are kept."""
    if (goal_edit := main_edit(env, "goal")) is None:
        raise InputError(f"A diagnosis needs a goal edit, and {env.name} has none.")
    started, seed = time.perf_counter(), seeds.as_number(seed)
    study = _prepare(env, agents, controls, bank, sizes, seed)
    journal, replies = Journal(resume, study), Replies()
    prepared = time.perf_counter()
    for question in questions:
        subjects = [s for s in study.subjects if question.of_untrained or s.cohort != "untrained"]
        replies.ask(question, subjects, study, journal)
    answered, design = time.perf_counter(), describing.design(env)

    members = {c: [replies.record(s) for s in study.subjects if s.cohort == c] for c in COHORTS}
    for member in members["agents"]:
        member["verdict"] = verdict.judge(member, design, members["controls"])
    for member in members["controls"]:
        member["verdict"] = verdict.judge(member, design)
    for member, agent in zip(members["agents"], agents, strict=True):
        like = (s for s in study.subjects if s.cohort == "untrained")
        member["baselines"] = [s.agent.name for s in like if s.agent.network == agent.network]
    design["questions"] = {
        question.name: found
        for question in questions
        if (
            found := question.design(
                [x.record for x in replies.answers.get(question.name, {}).values()]
            )
        )
    }
    chosen = [question.name for question in questions]
    exhibits = _exhibits(study, replies, members["agents"][0])
    results: Results = {
        "format_version": FORMAT_VERSION,
        "gmjax_version": __version__,
        "environment": described(env),
        "environment_version": env.version,
        "scale": env.settings.get("scale"),
        "seed": seed,
        "sizes": dataclasses.asdict(sizes)
        | {"doses": list(sizes.doses), "max_steps": study.max_steps}
        | {"episode_steps": study.episode_steps}
        | {"states": len(study.bank), "levels": len(np.unique(study.bank.levels))},
        "verdict": verdict.combine(
            [m["verdict"] for m in members["agents"]], [a.name for a in agents]
        ),
        "headline": {},
        "warnings": [
            *filter(None, (mismatch(env, agent) for agent in (*agents, *controls))),
            *env.caveats,
            *describing.warnings(members["agents"] + members["controls"]),
        ],
        "questions": chosen,
        "not_asked": replies.not_asked | {x: "Not chosen." for x in QUESTIONS if x not in chosen},
        "design": design,
        "agents": members["agents"],
        "controls": members["controls"],
        "untrained": members["untrained"],
        "cohorts": {cohort: cohorts.summarize(members[cohort]) for cohort in COHORTS},
        "comparison": cohorts.compare(members["agents"], members["controls"]),
        "timings": replies.seconds,
    }
    site, *other_sites = {last_site(agent) for agent in agents}
    results["headline"] = cohorts.headline(results, goal_edit.name, "" if other_sites else site)
    besides = prepared - started + time.perf_counter() - answered
    results["timings"]["total"] = sum(replies.seconds.values()) + besides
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
    bank_key, untrained_key, key = (seeds.folded(seeds.as_key(seed), part) for part in range(3))
    bank = given_or_drawn(env, bank, sizes.states, bank_key)
    subjects = [Subject(a, "agents") for a in agents] + [Subject(a, "controls") for a in controls]
    study = Study(env, bank, tuple(subjects), sizes, key, untrained_key)
    kinds = {agent.network: agent for agent in sorted(agents, key=lambda a: a.name, reverse=True)}
    for like in sorted(kinds.values(), key=lambda agent: agent.name):
        suffix = f" (like {like.name})" if len(kinds) > 1 else ""
        for index, agent in enumerate(study.untrained_like(like)):
            subjects.append(Subject(agent.replace(name=f"untrained-{index}{suffix}"), "untrained"))
    return dataclasses.replace(study, subjects=tuple(subjects))


def _exhibits(study: Study, replies: Replies, first: Member) -> Exhibits:
    exhibits: Exhibits = {"states": {cohort: [] for cohort in COHORTS}}
    for cohort in COHORTS:
        for member, subject in enumerate(s for s in study.subjects if s.cohort == cohort):
            for name, answer in (
                (n, x[subject]) for n, x in replies.answers.items() if subject in x
            ):
                if answer.exhibits:
                    exhibits.setdefault(name, {}).setdefault(cohort, answer.exhibits)
                exhibits["states"][cohort] += [x._replace(member=member) for x in answer.states]
    agent, rewired = study.subjects[0].agent, None
    if found := replies.answers.get("rewiring", {}).get(study.subjects[0]):
        weights = jax.tree.unflatten(jax.tree.structure(agent.params), found.weights)
        rewired = agent.replace(params=weights)
    return exhibits | {"level": showcase.one_level(study, agent, first, rewired)}
