"""Is the goal there? Linear probes at every site, beside what needs no training to decode."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from gmjax.agents import Agent
from gmjax.analysis.measures.ridge import FOLDS, held_out_predictions, training_parts
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.banks import from_play
from gmjax.banks.bank import Bank, distinct
from gmjax.banks.loading import whole_recording
from gmjax.engine import worlds
from gmjax.engine.encoding import not_finite, through
from gmjax.engine.moments import Moment
from gmjax.engine.rows import content_ids
from gmjax.envs.contract import Env, Probing
from gmjax.errors import InputError
from gmjax.results import Estimate, statistics
from gmjax.results.records import Probe, Probes
from gmjax.runtime import threads

_MIN_STATES = 50
_PLAIN = "plain"
_PIXEL_GRID = 16  # larger frames are averaged down to about this many blocks a side

Features = Float[np.ndarray, "states features"]
PerState = Float[np.ndarray, " states"]
_Name = tuple[str, str]  # the target and its version


class _Task(NamedTuple):
    fold: Int[np.ndarray, " states"]  # -1 where the target is not defined
    labels: Float[np.ndarray, "2 folds states 2"]  # for each fit: real, and permuted
    binary: bool


class _Score(NamedTuple):
    """Held-out AUC or R² across folds."""

    real: Estimate
    permuted: Estimate


class _Data(NamedTuple):
    bank: Bank
    tasks: dict[_Name, _Task]
    baselines: dict[_Name, list[_Score]]  # from the pixels, the position, and any goal's pixels


def ask(study: Study, subject: Subject) -> Answer:
    if study.env.probing is None:
        raise NotAsked("The environment has no probe targets.")
    record: Probes = {}
    for sample in (_PLAIN, *study.env.probing.other_samples):
        data = study.cached(
            ("probes", sample, study.owner), functools.partial(_prepare, study, sample)
        )
        for (target, version), probe in _probed(subject.agent, data):
            record.setdefault(target, {})[version] = probe
        if not record:
            raise NotAsked(f"No probe target is defined on {_MIN_STATES} states of {FOLDS} groups.")
    return Answer(record)


def _probed(agent: Agent, data: _Data) -> Iterator[tuple[_Name, Probe]]:
    if not data.tasks:
        return
    sites = tuple(site for site in agent.sites if site != "input")
    bank = data.bank
    bank = (
        bank.recalled(Moment(*bank.replayed(agent, ()).moments[:2])) if agent.has_memory else bank
    )
    features = through(_pooled, bank.env, agent, bank.states.world, sites=sites)
    if not all(np.isfinite(x).all() for x in features):
        raise not_finite(f"Agent {agent.name!r}")
    for name, scores in _scores(features, data.tasks).items():
        pixels, position, *goal_pixels = data.baselines[name]
        probe: Probe = {
            "states": int((data.tasks[name].fold >= 0).sum()),
            "pixels": pixels.real,
            "position": position.real,
            "sites": {site: x.real for site, x in zip(sites, scores, strict=True)},
            "permuted": {site: x.permuted for site, x in zip(sites, scores, strict=True)},
        }
        if goal_pixels:
            probe["goal_pixels"] = goal_pixels[0].real
        yield name, probe


def _prepare(study: Study, sample: str) -> _Data:
    env, key = study.env, study.key("probes")
    batch, labels, controls, group, inputs = distinct(
        lambda rows: worlds.sample(env, _sample, key, rows, sample),
        study.sizes.probe_states,
        identify=lambda found: worlds.identities(env, found[0]),
    )
    groups, bank = content_ids(group), Bank(env, worlds.start(env, batch, key))
    if study.owner:
        bank = _later(study, study.owner, bank)
        labels, controls, _, inputs = worlds.each(env, _described, bank.states.world)
    values: dict[str, PerState] = {}
    tasks: dict[_Name, _Task] = {}
    for target in _probing(env).targets:
        own = labels[target.name].astype(np.float64)
        own = values[target.name] = _two_classes(own, target.name) if target.binary else own
        if task := _task(own, groups, target.binary):
            tasks[target.name, sample] = task
    baselines = _scores(inputs, tasks)
    checks: dict[_Name, _Task] = {}
    for (name, _), (_, _, binary) in tasks.items() if sample == _PLAIN else ():
        confounds = controls[name]
        # If the agent's own place gives the target away, a probe may be reading only that.
        if (baselines[name, sample][1].real["low"] or 0) > 0.5 * binary:
            confounds = {"decorrelated": inputs[1]} | confounds
        for version, confound in confounds.items():
            own = _balanced(values[name], confound) if binary else values[name]
            if task := _task(own, groups, binary, None if binary else confound.astype(np.float64)):
                checks[name, version] = task
    return _Data(bank, tasks | checks, baselines | _scores(inputs, checks))


def _later(study: Study, agent: Agent, starts: Bank) -> Bank:
    """A random step of an episode from each world, so that there is something to remember."""
    env, key = study.env, study.key("probe episodes")
    if not env.playable:
        return whole_recording(env)[starts.states.world.row]  # type: ignore[arg-type]
    history = from_play.played(env, study.player(agent), starts.states, key, study.episode_steps)
    times = study.generator("probe steps").integers(history.lengths).astype(np.int32)
    bank = Bank(env, starts.states.replace(steps=times), history=history)
    world = bank.replayed(agent, ()).moments.world
    return dataclasses.replace(bank, states=bank.states.replace(world=world))


def _two_classes(labels: PerState, name: str) -> PerState:
    """1 for the larger label and 0 for the smaller, whichever two numbers they are."""
    classes = np.unique(labels[np.isfinite(labels)])
    if len(classes) > 2:
        raise InputError(f"The probe target {name} is binary, but has {len(classes)} labels.")
    return np.where(np.isfinite(labels), labels == classes.max(initial=-np.inf), np.nan)


def _task(
    labels: PerState, groups: np.ndarray, binary: bool, confound: Features | None = None
) -> _Task | None:
    """With `confound`, what that predicts is taken from the labels, on each training part."""
    rows = np.flatnonzero(np.isfinite(labels))
    _, group, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    if len(rows) < _MIN_STATES or len(sizes) < FOLDS:
        return None
    fold, source = np.full(len(labels), -1, np.int32), np.arange(len(labels))
    fold[rows] = (np.argsort(np.argsort(-sizes, kind="stable")) % FOLDS)[group]
    # A group takes another's labels. Shuffling states would hide how alike a group's states are.
    members = np.split(rows[np.argsort(group, kind="stable")], np.cumsum(sizes)[:-1])
    generator = np.random.default_rng(0)
    for own, other in zip(members, generator.permutation(len(members)), strict=True):
        source[own] = np.resize(generator.permutation(members[other]), len(own))
    known = np.where(fold >= 0, labels, 0)
    each = np.array(
        [[_residual(known, confound, x) for x in part] for part in training_parts(fold)]
    )
    return _Task(fold, np.stack([each, each[..., source]], axis=-1).astype(np.float32), binary)


def _residual(labels: PerState, confound: Features | None, train: np.ndarray) -> PerState:
    if confound is None:
        return labels
    from sklearn.linear_model import LinearRegression

    residual = labels - LinearRegression().fit(confound[train], labels[train]).predict(confound)
    return np.where(np.abs(residual) < 1e-6 * labels[train].std(), 0, residual)  # not rounding


def _balanced(labels: PerState, confound: Features) -> PerState:
    """Keeps, at each value of the confound, as many states of one class as of the other."""
    places, kept = content_ids(confound), np.zeros(len(labels), bool)
    for place in range(places.max() + 1):
        yes, no = (np.flatnonzero((places == place) & (labels == label)) for label in (1, 0))
        kept[yes[: len(no)]] = kept[no[: len(yes)]] = True
    return np.where(kept, labels, np.nan)


def _scores(features: Sequence[Features], tasks: dict[_Name, _Task]) -> dict[_Name, list[_Score]]:
    """For each task, a score for each source. Tasks on the same states share their fits."""
    alike: dict[bytes, list[_Name]] = {}
    for name, task in tasks.items():
        alike.setdefault(task.fold.tobytes(), []).append(name)
    found = {}
    for names in alike.values():
        fold = tasks[names[0]].fold
        labels = np.concatenate([tasks[name].labels for name in names], axis=-1)
        fits = [functools.partial(held_out_predictions, x, labels, fold) for x in features]
        guesses = np.split(np.array(threads.side_by_side(fits)), len(names), axis=-1)
        for name, own in zip(names, guesses, strict=True):
            real, permuted = (_scored(tasks[name], own[..., i], i) for i in range(2))
            found[name] = list(map(_Score, real, permuted))
    return {name: found[name] for name in tasks}


def _scored(
    task: _Task, guesses: Float[np.ndarray, "sources states"], column: int
) -> list[Estimate]:
    scores = []
    for fold, labels in enumerate(task.labels[0, ..., column]):
        truth, guess = (x[..., task.fold == fold].astype(float) for x in (labels, guesses))
        if np.ptp(truth) > 0:
            scores.append((_auc if task.binary else _r2)(truth, guess))
    bounds = 0 if task.binary else -np.inf, 1
    by_source = np.reshape(scores, (-1, len(guesses))).T
    return [statistics.within(statistics.t_interval(list(x)), bounds) for x in by_source]


def _auc(truth: PerState, guesses: Float[np.ndarray, "sources states"]) -> np.ndarray:
    """scikit-learn's, with its checks of each input, would take longer than the fits."""
    pairs = zip(np.sort(guesses[:, truth == 0]), guesses[:, truth == 1], strict=True)
    beaten = [[no.searchsorted(yes, side) for side in ("left", "right")] for no, yes in pairs]
    return np.mean(beaten, axis=(1, 2)) / (truth == 0).sum()


def _r2(truth: PerState, guesses: Float[np.ndarray, "sources states"]) -> np.ndarray:
    from sklearn.metrics import r2_score  # late, as it takes half a second

    return r2_score(np.broadcast_to(truth, guesses.shape).T, guesses.T, multioutput="raw_values")


def _pooled(env: Env, agent: Agent, batch: PyTree, sites: tuple[str, ...]) -> tuple[Array, ...]:
    """Feature maps are averaged down to the environment's grid."""
    found = agent.encode_sites(jax.vmap(env.render)(batch), sites)
    return tuple(_on_grid(found[site], _probing(env).grid) for site in sites)


def _on_grid(h: Float[Array, "n *space channels"], grid: int) -> Float[Array, "n features"]:
    for axis in range(1, h.ndim - 1):
        parts = jnp.array_split(h, min(grid, h.shape[axis]), axis)
        h = jnp.stack([part.mean(axis) for part in parts], axis)
    return h.reshape(len(h), -1)


def _coarse(x: Array) -> Float[Array, " features"]:
    if x.ndim == 3 and (step := min(x.shape[:2]) // _PIXEL_GRID) > 1:
        rows, columns = (size // step for size in x.shape[:2])
        x = x[: rows * step, : columns * step].reshape(rows, step, columns, step, -1)
        x = x.mean(axis=(1, 3))
    return x.ravel().astype(jnp.float32)


def _probing(env: Env) -> Probing:
    assert env.probing is not None
    return env.probing


def _sample(env: Env, key: PRNGKeyArray, sample: str) -> tuple[tuple[Any, ...], bool]:
    probing = _probing(env)
    world = probing.other_samples.get(sample, probing.sample)(key)
    return (world, *_described(env, world)), True


def _described(env: Env, world: PyTree) -> tuple[Any, ...]:
    """Its labels, their controls and its group; and the features that need no network."""
    probing = _probing(env)

    def features(function: Callable[[Any], Array]) -> Array:
        return jnp.ravel(function(world)).astype(jnp.float32)

    labels = {target.name: target.label(world) for target in probing.targets}
    controls = {x.name: jax.tree.map(features, dict(x.controls)) for x in probing.targets}
    pixels = jnp.concatenate([_coarse(leaf) for leaf in jax.tree.leaves(env.render(world))])
    inputs = pixels, *map(features, filter(None, (probing.position, probing.goal_pixels)))
    return labels, controls, probing.group(world), inputs


QUESTION = BuiltInQuestion("probes", ask)
