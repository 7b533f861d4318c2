"""What drives the agent instead? The environment's behaviour tests, played greedily."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.banks.bank import Bank, distinct
from gmjax.engine import worlds
from gmjax.engine.playing import Steps, play
from gmjax.engine.rows import take
from gmjax.envs.contract import Env
from gmjax.results.records import Habit, Habits


def ask(study: Study, subject: Subject) -> Answer:
    if not (tests := study.env.behaviour_tests):
        raise NotAsked("The environment has no behaviour tests.")
    record: Habits = {test.name: _run(study, subject, index) for index, test in enumerate(tests)}
    return Answer(record)


def _run(study: Study, subject: Subject, index: int) -> Habit:
    test, count = study.env.behaviour_tests[index], study.sizes.scenes or study.sizes.states
    bank, marks = study.cached(("scenes", index, count), lambda: _stage(study, index, count))
    counted, first_at, readings = study.extended(
        ("habit", subject.agent, index),
        len(bank),
        lambda rows: _watched(
            study, subject, index, bank[rows.start :], take(marks, np.s_[rows.start :])
        ),
    )
    if test.given in first_at:
        counted = counted & np.isfinite(first_at.pop(test.given))
    earliest, sample = np.min(list(first_at.values()), 0, initial=np.inf), study.sample(bank.levels)
    shares = {
        event: sample.rate(np.where(counted, np.isfinite(when) & (when == earliest), np.nan))
        for event, when in first_at.items()
    }
    record: Habit = {"scenes": len(bank), "counted": int(counted.sum()), "events": shares}
    for gauge, values in zip(test.gauges, readings.T, strict=True):
        record.setdefault("gauges", {})[gauge.name] = sample.mean(np.where(counted, values, np.nan))
    return record


def _watched(
    study: Study, subject: Subject, index: int, bank: Bank, marks: PyTree
) -> tuple[np.ndarray, dict[str, np.ndarray], Float[np.ndarray, "scenes gauges"]]:
    """For each scene: whether it is valid, when each event first held, and what each gauge read."""
    env, test = study.env, study.env.behaviour_tests[index]
    first_at: dict[str, np.ndarray] = {}
    shape = len(bank), len(test.gauges)
    total, read, least = np.zeros(shape), np.zeros(shape), np.full(shape, np.nan)

    def watch(steps: Steps) -> None:
        watched = take(marks, steps.episode), steps.action, steps.after
        events, readings = worlds.each(env, _watch, watched, index)
        for event, holds in events.items():
            when = first_at.setdefault(event, np.full(len(bank), np.inf))
            np.minimum.at(when, steps.episode[holds], steps.time[holds])
        np.add.at(total, steps.episode, np.nan_to_num(readings))
        np.add.at(read, steps.episode, ~np.isnan(readings))
        np.fmin.at(least, steps.episode, readings)

    ended = play(env, study.player(subject.agent), bank.states, 0, True, test.horizon, record=watch)
    means = total / np.where(read, read, np.nan)
    return ~ended.invalid, first_at, np.where([x.least for x in test.gauges], least, means)


def _stage(study: Study, index: int, count: int) -> tuple[Bank, PyTree]:
    env, test = study.env, study.env.behaviour_tests[index]
    key = study.key(f"scenes {test.paired_with or test.name}")
    scenes, marks = distinct(
        lambda rows: worlds.sample(env, _setup, key, rows, index),
        count,
        identify=lambda scenes: worlds.identities(env, scenes[0]),
    )
    return Bank(env, worlds.start(env, scenes, key)), marks


def _setup(env: Env, key: PRNGKeyArray, index: int) -> tuple[Any, Any]:
    world, marks, usable = env.behaviour_tests[index].setup(key)
    return (world, marks), usable


def _watch(env: Env, watched: tuple, index: int) -> tuple[dict[str, Any], Float[Array, " gauges"]]:
    test = env.behaviour_tests[index]
    return test.watch(*watched), jnp.array([x.read(*watched) for x in test.gauges], jnp.float32)


QUESTION = BuiltInQuestion("habits", ask, of_untrained=False)
