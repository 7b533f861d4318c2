"""What drives the agent instead? The environment's behaviour tests, played greedily."""

from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from gmjax.analysis.banks.bank import Bank, distinct
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.rollouts import Policy, agent_policy, play
from gmjax.analysis.engine.rows import take
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.envs.contract import Env
from gmjax.results import Record, statistics


def ask(study: Study, subject: Subject) -> Answer:
    tests = study.env.behaviour_tests
    if not tests:
        raise NotAsked("The environment has no behaviour tests.")
    policy = agent_policy(study.env, subject.agent)
    return Answer({test.name: _run(study, policy, index) for index, test in enumerate(tests)})


def _run(study: Study, policy: Policy, index: int) -> Record:
    env, test = study.env, study.env.behaviour_tests[index]
    bank, marks = study.cached(("scenes", index), lambda: _stage(study, index))
    first_at: dict[str, np.ndarray] = {}
    counted = np.ones(len(bank), bool)
    for time, step in enumerate(play(env, policy, bank.states, 0, True, test.horizon)):
        watched = take(marks, step.rows), step.action, step.after
        for event, holds in worlds.each(env, _watch, watched, index).items():
            when = first_at.setdefault(event, np.full(len(bank), np.inf))
            when[step.rows[holds]] = np.minimum(when[step.rows[holds]], time)
        counted[step.rows[step.after.invalid]] = False
    if test.given in first_at:
        counted &= np.isfinite(first_at.pop(test.given))
    earliest = np.min(list(first_at.values()), axis=0) if first_at else np.inf
    shares = {
        event: statistics.rate(
            np.where(counted, np.isfinite(when) & (when == earliest), np.nan), bank.levels
        )
        for event, when in first_at.items()
    }
    return {"scenes": len(bank), "counted": int(counted.sum()), "events": shares}


def _stage(study: Study, index: int) -> tuple[Bank, PyTree]:
    env = study.env
    key = study.key(f"scenes {env.behaviour_tests[index].name}")
    scenes, marks = distinct(
        lambda rows: worlds.sample(env, _setup, key, rows, index),
        study.sizes.scenes or study.sizes.states,
    )
    return Bank(env, worlds.start(env, scenes, key)), marks


def _setup(env: Env, key: PRNGKeyArray, index: int) -> tuple[Any, Any]:
    world, marks, usable = env.behaviour_tests[index].setup(key)
    return (world, marks), usable


def _watch(env: Env, watched: tuple, index: int) -> dict[str, Any]:
    return env.behaviour_tests[index].watch(*watched)


QUESTION = BuiltInQuestion("habits", ask, of_untrained=False)
