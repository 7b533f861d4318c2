"""A whole diagnosis: the study, its answers, the verdict, and one results record."""

import collections
import dataclasses
import functools
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import jax
import numpy as np

from gmjax.agents import Agent
from gmjax.agents.wrap.checking import check_conversion, original_of
from gmjax.analysis import describing, second_look, verdict
from gmjax.analysis.diagnose import cohorts, showcase
from gmjax.analysis.diagnose.asking import Replies
from gmjax.analysis.journal import Journal
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.question import Question
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import Sizes, Study, Subject
from gmjax.banks.bank import Bank
from gmjax.engine.encoding import last_site
from gmjax.engine.fit import require_fit
from gmjax.envs.contract import Env, State
from gmjax.results import (
    COHORTS,
    FORMAT_VERSION,
    Cohort,
    Design,
    Exhibits,
    Member,
    Results,
)
from gmjax.results.verdicts import Verdict
from gmjax.runtime import seeds
from gmjax.runtime.files import PathLike

_CHECKED_STATES = 64


def diagnosed(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    questions: Sequence[Question],
    sizes: Sizes,
    free: Collection[str],
    seed: seeds.Seed,
    resume: PathLike | None,
) -> tuple[Results, Exhibits, set[Path]]:
    """The results record; its pictures and per-state values; and where its answers are kept.

    The sizes named in `free` are raised for an agent whose verdict stays open.
    """
    started, seed = time.perf_counter(), seeds.as_number(seed)
    # Unless it is all that was asked, a question that no agent could have goes unmentioned.
    moot = set() if any(agent.has_memory for agent in agents) else {"memory"}
    questions = [x for x in questions if x.name not in moot] or questions
    chosen = [question.name for question in questions]
    free = set(free) - (set() if bank is None else {"states"})
    free -= set() if env.playable else {"episodes"}
    study = dataclasses.replace(
        _prepare(env, agents, controls, bank, sizes, seed, chosen),
        most_rewired=second_look.grown(sizes, free).rewired_episodes,
    )
    journal, replies, design = Journal(resume, study, free), Replies(), describing.design(env)
    replies.ask(
        [(x, second_look.first(study, x.name, free)) for x in questions], study.subjects, journal
    )
    larger = functools.cache(lambda: second_look.enlarged(study, free))
    gathered, censuses = _look_again(study, larger, free, replies, journal)

    members = _judged(study, replies, design)
    for member, subject in zip(
        members["agents"] + members["controls"], study.subjects, strict=False
    ):
        member["gathered"] = gathered[subject]
        if subject in censuses:
            member["every_state"] = gathered[subject]["states"]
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
    joint, shown = verdict.combine(members["agents"])
    exhibits = _exhibits(study, larger, replies, shown, members["agents"][shown])
    results: Results = {
        "format_version": FORMAT_VERSION,
        **describing.heading(env, [*agents, *controls], seed),
        "scale": env.settings.get("scale"),
        "sizes": dataclasses.asdict(sizes)
        | {"doses": list(sizes.doses), "max_steps": study.max_steps}
        | {"episode_steps": study.episode_steps, "steered_steps": study.steered_steps}
        | {"states": len(study.bank), "levels": len(np.unique(study.bank.levels))},
        "verdict": joint,
        "headline": {},
        "questions": chosen,
        "not_asked": replies.not_asked
        | {x: "Not chosen." for x in QUESTIONS if x not in {*chosen, *moot}},
        "design": design,
        "shown": shown,
        "agents": members["agents"],
        "controls": members["controls"],
        "untrained": members["untrained"],
        "cohorts": {cohort: cohorts.summarize(members[cohort], design) for cohort in COHORTS},
        "comparison": cohorts.compare(members["agents"], members["controls"], design),
        "timings": replies.seconds,
    }
    results["warnings"] += describing.warnings(env, members["agents"] + members["controls"])
    site, *other_sites = {last_site(agent) for agent in agents}
    goal_edit = getattr(main_edit(env, "goal"), "name", "")
    results["headline"] = cohorts.headline(results, goal_edit, "" if other_sites else site)
    results["timings"]["total"] = time.perf_counter() - started + replies.seconds_kept
    return results, exhibits, journal.used


def _judged(study: Study, replies: Replies, design: Design) -> dict[Cohort, list[Member]]:
    members = {c: [replies.record(s) for s in study.subjects if s.cohort == c] for c in COHORTS}
    for member in members["agents"]:
        member["verdict"] = verdict.judge(member, design, members["controls"])
    for member in members["controls"]:
        member["verdict"] = verdict.judge(member, design)
    return members


def _look_again(
    study: Study,
    larger: Callable[[], Study],
    free: Collection[str],
    replies: Replies,
    journal: Journal,
) -> tuple[dict[Subject, dict[str, int]], set[Subject]]:
    """Asks open questions of larger samples.

    Gives the sizes that it raised, and the subjects whose edits then met every state there is.
    """
    raised: dict[Subject, dict[str, int]] = collections.defaultdict(dict)
    design, censuses = describing.design(study.env), set()

    def verdicts(cohort: Cohort) -> dict[Subject, Verdict]:
        subjects = (s for s in study.subjects if s.cohort == cohort)
        members = _judged(study, replies, design)[cohort]
        return {s: x["verdict"] for s, x in zip(subjects, members, strict=True)}

    def ask(name: str, cohort: Cohort) -> None:
        first = {s: x for s, x in verdicts(cohort).items() if name in verdict.open_questions(x)}
        if not first or not second_look.may_grow(name, free):
            return
        size, amount = second_look.GROWTH[name][0], second_look.amount(larger(), name)
        census = second_look.is_census(larger(), name)
        if amount < second_look.LEAST_GROWTH * second_look.amount(study, name) and not census:
            return
        earlier = dict(replies.answers[name])
        again = [(QUESTIONS[name], second_look.second(larger(), name))]
        replies.ask(again, list(first), journal, f"Measuring {name} again, on a larger sample")
        second = verdicts(cohort)
        for subject, found in first.items():
            # Its stricter intervals can be the wider ones, if the new states are of the old levels.
            if not verdict.settled(found) <= verdict.settled(second[subject]):
                replies.answers[name][subject] = earlier[subject]
                continue
            raised[subject][size] = amount
            if census:
                censuses.add(subject)

    journal.look = 1
    ask("edits", "controls")  # an agent's depth rests on their following the goal
    for name in second_look.GROWTH:
        ask(name, "agents")
    return raised, censuses


def _prepare(
    env: Env,
    agents: Sequence[Agent],
    controls: Sequence[Agent],
    bank: Bank | State | None,
    sizes: Sizes,
    seed: int,
    questions: Collection[str],
) -> Study:
    for agent in (*agents, *controls):
        require_fit(env, agent)
    subjects = [Subject(a, "agents") for a in agents] + [Subject(a, "controls") for a in controls]
    study = Study.begun(env, bank, subjects, sizes, seed, questions)
    for subject in (s for s in subjects if original_of(s.agent)):
        check_conversion(
            subject.agent, study.of(subject).seen_by(subject.agent)[:_CHECKED_STATES].observations()
        )
    kinds = {agent.network: agent for agent in sorted(agents, key=lambda a: a.name, reverse=True)}
    for like in sorted(kinds.values(), key=lambda agent: agent.name):
        suffix = f" (like {like.name})" if len(kinds) > 1 else ""
        for index, agent in enumerate(study.untrained_like(like)):
            subjects.append(Subject(agent.replace(name=f"untrained-{index}{suffix}"), "untrained"))
    return dataclasses.replace(study, subjects=tuple(subjects))


def _exhibits(
    study: Study, larger: Callable[[], Study], replies: Replies, shown: int, record: Member
) -> Exhibits:
    exhibits: Exhibits = {"states": {cohort: [] for cohort in COHORTS}}
    star = study.subjects[shown]
    for cohort in COHORTS:
        for member, subject in enumerate(s for s in study.subjects if s.cohort == cohort):
            for name, answer in (
                (n, x[subject]) for n, x in replies.answers.items() if subject in x
            ):
                if answer.exhibits and (subject is star or cohort not in exhibits.get(name, ())):
                    exhibits.setdefault(name, {})[cohort] = answer.exhibits
                exhibits["states"][cohort] += [x._replace(member=member) for x in answer.states]
    if "agents" in (picked := exhibits.pop("edits", {})):
        whose = next(
            s for s, x in replies.answers["edits"].items() if x.exhibits is picked["agents"]
        )
        measured = max(len(x) for name, x in picked["agents"].items() if name.endswith("/moved"))
        own = (larger() if measured > len(study.of(whose).bank) else study).of(whose)
        exhibits["edits"] = showcase.edit_examples(own, whose.agent, picked)
    agent, rewired = star.agent, None
    if found := replies.answers.get("rewiring", {}).get(star):
        weights = jax.tree.unflatten(jax.tree.structure(agent.params), found.weights)
        rewired = agent.replace(params=weights)
    return exhibits | {"level": showcase.one_level(study.of(star), agent, record, rewired)}
