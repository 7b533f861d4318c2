"""What drives the agent instead? The environment's behaviour tests, played greedily."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.banks.bank import Bank, distinct
from gmjax.engine import worlds
from gmjax.engine.player import Player
from gmjax.engine.playing import Steps, play
from gmjax.engine.rows import take
from gmjax.envs.contract import Env, State
from gmjax.results import Estimate, statistics
from gmjax.results.records import Habit, Habits


def ask(study: Study, subject: Subject) -> Answer:
    if not (tests := study.env.behaviour_tests):
        raise NotAsked("The environment has no behaviour tests.")
    record: Habits = {test.name: _run(study, subject, index) for index, test in enumerate(tests)}
    return Answer(record)


def _run(study: Study, subject: Subject, index: int) -> Habit:
    test, count = study.env.behaviour_tests[index], study.sizes.scenes or study.sizes.states
    bank, marks = study.cached(("scenes", index, count), lambda: _stage(study, index, count))
    counted, first_at, readings, vectors = study.extended(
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
    names = [x.name for x in test.gauges] + [x.name for x in test.reactions]
    for name, values in zip(names, readings.T, strict=True):
        record.setdefault("gauges", {})[name] = sample.mean(np.where(counted, values, np.nan))
    for spread, ends in zip(test.spreads, vectors, strict=True):
        kept = np.where(counted[:, None, None], ends, np.nan)
        record.setdefault("gauges", {})[spread.name] = _spread_ratio(sample, kept)
    return record


def _spread_ratio(sample: statistics.Sample, ends: Float[np.ndarray, "scenes 2 n"]) -> Estimate:
    """The root of the total variance at the end, over that at the start."""
    ends = ends.astype(np.float64)

    def ratio(*means: np.ndarray) -> np.ndarray:
        start, end = (x[0] - np.square(x[1:]).sum(0) for x in np.split(np.array(means), 2))
        return np.sqrt(np.maximum(end, 0) / start)

    moments = np.concatenate([np.square(ends).sum(-1, keepdims=True), ends], axis=-1)
    return sample.of_means(ratio, *moments.reshape(len(ends), 2 * moments.shape[-1]).T)


def _watched(
    study: Study, subject: Subject, index: int, bank: Bank, marks: PyTree
) -> tuple[np.ndarray, dict[str, np.ndarray], Float[np.ndarray, "scenes gauges"], list[np.ndarray]]:
    """For each scene: whether it is valid, when each event first held, what each gauge and reaction
    read, and each spread's vector at the start and at the end."""
    env, test = study.env, study.env.behaviour_tests[index]
    player = study.player(subject.agent).replace(test=index if test.lens else None)
    started = worlds.each(env, _vectors, (marks, bank.states), index) if test.spreads else []
    vectors = [np.stack([x, x], axis=1) for x in started]
    first_at: dict[str, np.ndarray] = {}
    shape = len(bank), len(test.gauges)
    total, read, least = np.zeros(shape), np.zeros(shape), np.full(shape, np.nan)

    def watch(steps: Steps) -> None:
        watched = take(marks, steps.episode), steps.action, steps.after
        events, readings, latest = worlds.each(env, _watch, watched, index)
        for ends, now in zip(vectors, latest, strict=True):
            ends[steps.episode, 1] = now  # an episode's steps come in order, so its last stays
        for event, holds in events.items():
            when = first_at.setdefault(event, np.full(len(bank), np.inf))
            np.minimum.at(when, steps.episode[holds], steps.time[holds])
        np.add.at(total, steps.episode, np.nan_to_num(readings))
        np.add.at(read, steps.episode, ~np.isnan(readings))
        np.fmin.at(least, steps.episode, readings)

    valid = np.ones(len(bank), bool)
    if test.horizon:
        valid = ~play(env, player, bank.states, 0, True, test.horizon, record=watch).invalid
    means = total / np.where(read, read, np.nan)
    gauged = np.where([x.least for x in test.gauges], least, means)
    reacted = _reactions(player, index, bank, marks) if test.reactions else []
    return valid, first_at, np.column_stack([gauged, *reacted]), vectors


def _reactions(player: Player, index: int, bank: Bank, marks: PyTree) -> list[np.ndarray]:
    env, scenes = bank.env, bank.states
    others = worlds.each(env, _changed, (marks, scenes.world), index)
    before, *after = (
        _first_actions(env, player, scenes.replace(world=x)) for x in (scenes.world, *others)
    )
    return worlds.each(env, _react, (others, before, after), index)


def _first_actions(env: Env, player: Player, starts: State) -> np.ndarray:
    spec = env.actions.spec
    actions = np.zeros((len(starts.steps), *spec.shape), spec.dtype)

    def keep(steps: Steps) -> None:
        actions[steps.episode] = steps.action

    play(env, player, starts, 0, True, 1, record=keep, judged=False)
    return actions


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


def _watch(
    env: Env, watched: tuple, index: int
) -> tuple[dict[str, Any], Float[Array, " gauges"], list[Array]]:
    test, (marks, _, state) = env.behaviour_tests[index], watched
    readings = jnp.array([x.read(*watched) for x in test.gauges], jnp.float32)
    return test.watch(*watched), readings, _vectors(env, (marks, state), index)


def _vectors(env: Env, marked: tuple[PyTree, State], index: int) -> list[Array]:
    return [jnp.ravel(x.read(*marked)).astype(float) for x in env.behaviour_tests[index].spreads]


def _changed(env: Env, marked: tuple, index: int) -> list[PyTree]:
    return [x.change(*marked) for x in env.behaviour_tests[index].reactions]


def _react(env: Env, acted: tuple, index: int) -> list[Array]:
    others, before, after = acted
    each = zip(env.behaviour_tests[index].reactions, others, after, strict=True)
    return [x.read(other, before, action) for x, other, action in each]


QUESTION = BuiltInQuestion("habits", ask, of_untrained=False)
