"""Is the goal there? Linear probes at every site, beside what needs no training to decode."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import sklearn
from jaxtyping import Float, Int, PRNGKeyArray, PyTree
from sklearn.linear_model import LinearRegression, ridge_regression
from sklearn.model_selection import GroupKFold

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import distinct
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import encode
from gmjax.analysis.engine.rows import blocks, concatenate, content_ids, length, take
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.envs.contract import Env, Probing
from gmjax.errors import InputError
from gmjax.results import Record, statistics

_FOLDS = 5
_MIN_STATES = 50
_PIXEL_GRID = 16  # larger frames are averaged down to about this many blocks a side

Features = Float[np.ndarray, "states features"]
_Name = tuple[str, str]  # the target, and "plain" or "decorrelated"


class _Task(NamedTuple):
    """The states on which one target is defined, with its labels and held-out folds."""

    rows: Int[np.ndarray, " used"]
    labels: Float[np.ndarray, " used"]
    folds: list[tuple[np.ndarray, np.ndarray]]
    binary: bool
    position: Features | None = None  # to regress out of the labels, on each training part


class _Score(NamedTuple):
    """Held-out AUC or R^2 across folds."""

    real: statistics.Estimate
    permuted: statistics.Estimate


class _Data(NamedTuple):
    worlds: PyTree
    tasks: dict[_Name, _Task]
    baselines: dict[_Name, Record]


def ask(study: Study, subject: Subject) -> Answer:
    if study.env.probing is None:
        raise NotAsked("The environment has no probe targets.")
    data = study.cached("probes", lambda: _prepare(study))
    if not data.tasks:
        raise NotAsked(f"No probe target is defined on {_MIN_STATES} states of {_FOLDS} groups.")
    features = _features(study.env, subject.agent, data.worlds)
    scores = {site: _scores(x, data.tasks) for site, x in features.items()}
    record: Record = {}
    for (target, version), baseline in data.baselines.items():
        record.setdefault(target, {})[version] = baseline | {
            "sites": {site: found[target, version].real for site, found in scores.items()},
            "permuted": {site: found[target, version].permuted for site, found in scores.items()},
        }
    return Answer(record)


def _prepare(study: Study) -> _Data:
    env, key = study.env, study.key("probes")
    batch = distinct(lambda rows: worlds.sample(env, _sample, key, rows), study.sizes.probe_states)
    labels, group, position = worlds.each(env, _describe, batch)
    groups, position = content_ids(group), position.astype(np.float64)
    inputs = {"pixels": _pixels(env, batch), "position": position}
    tasks: dict[_Name, _Task] = {}
    for target in _probing(env).targets:
        values, name = labels[target.name].astype(np.float64), (target.name, "plain")
        values = _two_classes(values, target.name) if target.binary else values
        plain = _task(np.flatnonzero(np.isfinite(values)), values, groups, target.binary)
        if plain is None:
            continue
        tasks[name] = plain
        # If the agent's own place gives the target away, a probe may be reading only that.
        if (_scores(position, {name: plain})[name].real["low"] or 0) > (
            0.5 if target.binary else 0
        ):
            check = plain._replace(position=position[plain.rows])
            if target.binary:
                check = _task(_balanced(plain, position), values, groups, True)  # type: ignore[assignment]
            tasks |= {(target.name, "decorrelated"): check} if check else {}
    scores = {source: _scores(x, tasks) for source, x in inputs.items()}
    baselines = {
        name: {"states": len(task.rows)} | {source: x[name].real for source, x in scores.items()}
        for name, task in tasks.items()
    }
    return _Data(batch, tasks, baselines)


def _two_classes(labels: Float[np.ndarray, " states"], name: str) -> Float[np.ndarray, " states"]:
    """1 for the larger label and 0 for the smaller, whichever two numbers they are."""
    classes = np.unique(labels[np.isfinite(labels)])
    if len(classes) > 2:
        raise InputError(f"The probe target {name} is binary, but has {len(classes)} labels.")
    return np.where(np.isfinite(labels), labels == classes.max(initial=-np.inf), np.nan)


def _task(rows: np.ndarray, labels: np.ndarray, groups: np.ndarray, binary: bool) -> _Task | None:
    if len(rows) < _MIN_STATES or len(np.unique(groups[rows])) < _FOLDS:
        return None
    folds = list(GroupKFold(_FOLDS).split(rows, groups=groups[rows]))
    return _Task(rows, labels[rows].astype(np.float64), folds, binary)


def _balanced(task: _Task, position: Features) -> Int[np.ndarray, " kept"]:
    """Keeps, at each position, as many states of one class as of the other."""
    places = content_ids(position[task.rows])
    kept: list[int] = []
    for place in range(places.max() + 1):
        yes, no = (task.rows[(places == place) & (task.labels == label)] for label in (1, 0))
        kept += [*yes[: len(no)], *no[: len(yes)]]
    return np.sort(np.array(kept, int))


def _scores(features: Features, tasks: dict[_Name, _Task]) -> dict[_Name, _Score]:
    """Tasks on the same states have the same folds, and share one solution of the ridge."""
    alike: dict[bytes, list[_Name]] = {}
    for name, task in tasks.items():
        alike.setdefault(task.rows.tobytes(), []).append(name)
    found: dict[_Name, _Score] = {}
    for names in alike.values():
        own = [tasks[name] for name in names]
        by_fold = np.array(list(_fold_scores(features[own[0].rows].astype(float), own)))
        spread = [statistics.t_interval(x[np.isfinite(x)].tolist()) for x in by_fold.T]
        found |= dict(zip(names, map(_Score, spread[::2], spread[1::2]), strict=True))
    return found


def _fold_scores(features: Features, tasks: list[_Task]) -> Iterator[list[float]]:
    """For each task its score, and then that of its labels permuted."""
    order = np.random.default_rng(0).permutation(len(features))
    metrics = [_auc if task.binary else _r2 for task in tasks for _ in range(2)]
    for train, test in tasks[0].folds:
        plain = [_labels(task, train) for task in tasks]
        labels = np.stack([column for x in plain for column in (x, x[order])], axis=1)
        centre, spread = features[train].mean(axis=0), features[train].std(axis=0)
        # A rarely active unit would be scaled up until one held-out state swamps the score.
        scaled = (features - centre) / np.maximum(spread, spread.mean() or 1)
        # The paper's fixed strength of 1 lets a site wider than the data fit it exactly.
        strength = float(features.shape[1])
        offset = labels[train].mean(axis=0)
        with sklearn.config_context(skip_parameter_validation=True):
            weights = ridge_regression(
                scaled[train],
                labels[train] - offset,
                strength,
                solver="cholesky",
                check_input=False,
            )
        predicted = scaled[test] @ weights.T + offset
        columns = zip(metrics, labels[test].T, predicted.T, strict=True)
        yield [
            score(truth, guess) if np.ptp(truth) > 0 else np.nan for score, truth, guess in columns
        ]


def _labels(task: _Task, train: np.ndarray) -> Float[np.ndarray, " used"]:
    if task.position is None:
        return task.labels
    trend = LinearRegression().fit(task.position[train], task.labels[train])
    residual = task.labels - trend.predict(task.position)
    return np.where(np.abs(residual) < 1e-6 * task.labels.std(), 0, residual)  # not rounding


# scikit-learn's scalers and metrics take longer to check their input than a probe takes to fit.


def _auc(truth: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = scores[truth == 1], np.sort(scores[truth == 0])
    beaten = [np.searchsorted(negatives, positives, side) for side in ("left", "right")]  # type: ignore[call-overload]
    return float(np.mean(beaten)) / len(negatives)


def _r2(truth: np.ndarray, predicted: np.ndarray) -> float:
    return float(1 - np.mean(np.square(truth - predicted)) / truth.var())


def _features(env: Env, agent: Agent, batch: PyTree) -> dict[str, Features]:
    """Every site after the input. Feature maps are averaged down to the environment's grid."""
    sites = [site for site in agent.sites if site != "input"]

    def pooled(block: slice) -> dict[str, Features]:
        found = encode(env, agent, take(batch, block), sites).sites
        return {site: _on_grid(h, _probing(env).grid) for site, h in found.items()}

    features = concatenate(map(pooled, blocks(length(batch), 256)))
    return {site: features[site] for site in sites}


def _on_grid(h: Float[np.ndarray, "n *space channels"], grid: int) -> Features:
    space = tuple(range(1, h.ndim - 1))
    if grid == 1:
        return h.mean(axis=space)
    for axis in space:
        parts = np.array_split(h, min(grid, h.shape[axis]), axis)
        h = np.stack([part.mean(axis) for part in parts], axis)
    return h.reshape(len(h), -1)


def _pixels(env: Env, batch: PyTree) -> Features:
    def coarse(x: np.ndarray) -> Features:
        if x.ndim == 4 and (step := min(x.shape[1:3]) // _PIXEL_GRID) > 1:
            rows, columns = (size // step for size in x.shape[1:3])
            x = x[:, : rows * step, : columns * step]
            x = x.reshape(len(x), rows, step, columns, step, -1).mean(axis=(2, 4))
        return x.reshape(len(x), -1).astype(np.float32)

    def block_of(block: slice) -> Features:
        obs = worlds.each(env, "render", take(batch, block))
        return np.concatenate([coarse(leaf) for leaf in jax.tree.leaves(obs)], axis=1)

    return concatenate(map(block_of, blocks(length(batch), 256)))


def _probing(env: Env) -> Probing:
    assert env.probing is not None
    return env.probing


def _sample(env: Env, key: PRNGKeyArray) -> tuple[PyTree, bool]:
    return _probing(env).sample(key), True


def _describe(env: Env, world: PyTree) -> tuple[dict[str, Any], PyTree, Any]:
    probing = _probing(env)
    labels = {target.name: target.label(world) for target in probing.targets}
    return labels, probing.group(world), probing.position(world)


QUESTION = BuiltInQuestion("probes", ask)
