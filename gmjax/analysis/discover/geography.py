"""Which fields are places, which of them the agent moves, and which is its goal.

Nothing is told by a field's name, except that `x` and `y` go together. The mover and the goal are
the two places that meet when the agent earns its best reward in training.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from json import dumps
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from gmjax.analysis.discover.fields import Values
from gmjax.analysis.discover.trials import Watched
from gmjax.envs.found import places
from gmjax.envs.found.notes import frozen

_LONGEST, _MOST_ROWS, _LARGEST_GRID = 32, 32, 4096
_MOST_KINDS = 8  # the values of a field that marks objects, such as their colours
_MOST_BEARERS = 256
_MET = 0.7  # the distance at the reward over that at the start, below which two places have met
_MET_A_FIXED_PLACE = 0.4
_RESTLESS = 0.25  # the share of steps in which a place moves, above which it is no destination
_LINGERING = 0.2  # the share of an episode's steps
_COLLECTED = 3  # things that vanish or move as they are touched
_AXES = (("x", "y"), ("X", "Y"), ("row", "col"), ("row", "column"))
_COMPARED = 64  # episodes

Flags = Bool[np.ndarray, " episodes"]


class Geography(NamedTuple):
    mover: str
    goals: list[str]  # names for the goal's place, the plainest first
    within: float
    places: list[str]  # all that could be a destination

    @property
    def is_relative(self) -> bool:
        """Whether the world is measured from the agent, so that `mover` is a fixed place."""
        return self.mover.startswith("[")

    def distances(self, place: str, seen: Watched, trained: Values) -> Float[np.ndarray, "n time"]:
        """What is touched may vanish or move, so where it lay a step before counts too."""
        mover, there = (places.points(x, seen.numbers, trained) for x in (self.mover, place))
        found = places.distance(mover, there)
        if there.shape[1] > 1 and mover.shape[1] > 1:
            found[:, 1:] = np.minimum(found[:, 1:], places.distance(mover[:, 1:], there[:, :-1]))
        return np.broadcast_to(found, (len(seen.won), seen.rewards.shape[1] + 1))

    def arrivals(self, place: str, seen: Watched, trained: Values) -> Float[np.ndarray, " n"]:
        """When each episode first gets to a place where it ends or lingers, or to a kind of thing
        that it keeps collecting; else infinity."""
        near, steps = self.distances(place, seen, trained) <= self.within, seen.ended.steps
        spent = (near & (np.arange(near.shape[1]) <= steps[:, None])).sum(axis=1)
        stays = near[:, -1] | (spent >= np.maximum(_LINGERING * steps, 3))
        there = np.nan_to_num(places.points(place, seen.numbers, trained), nan=1e9)
        if there.shape[1] > 1 and not self.is_relative:
            taken = near[:, 1:] & np.diff(there, axis=1).any(axis=(2, 3))
            stays |= taken.sum(axis=1) >= _COLLECTED
        return np.where(stays & ~near[:, 0], near.argmax(axis=1), np.inf)


def may_hold_places(shape: tuple[int, ...], kind: str) -> bool:
    if len(shape) == 2:
        return _is_table(shape, kind) or (kind != "f" and shape[0] * shape[1] <= _LARGEST_GRID)
    return not shape or (len(shape) == 1 and 0 < shape[0] <= _LONGEST)


def mapped(
    training: Watched, agent: Watched, chance: Watched, causes: Collection[str]
) -> Geography | None:
    """`agent` and `chance` play the same worlds. None if no two places meet at the reward."""
    if not len(rows := np.flatnonzero(training.won)[:_COMPARED]):
        return None
    usable = {k: x for k, x in training.numbers.items() if _is_everywhere(k, x, agent, chance)}
    moments, best = _moments(training, rows, usable), None
    for planar, texts in zip((True, False), _candidates(usable, causes), strict=True):
        steered = [x for x in texts if _is_steered(x, agent, chance)]
        still = [x for x in texts if x not in steered or _restlessness(x, chance) < _RESTLESS]
        at = {x: places.points(x, moments, {}) for x in texts}
        for mover, targets in _pairings(steered, still, at, usable, planar):
            at.setdefault(mover, places.points(mover, moments, {}))
            met = {x: _meeting(at[mover], at[x]) for x in targets if x != mover}
            for goal in (x for x in met if met[x].ratio < _MET):
                telling = _tells(goal, at[goal], usable, causes)
                rank = not telling, not planar, met[goal].ratio
                if best is None or rank < best[0]:
                    best = rank, mover, met, targets
        if best is None:
            best = _fixed_goal(steered, still, at, planar)
        if best and not best[0][0]:
            break
    if best is None:
        return None
    (*_, least), mover, met, targets = best
    goals = [x for x in met if met[x].ratio <= min(max(1.5 * least, least + 0.1), _MET)]
    closest = min((met[x] for x in goals), key=lambda x: x.ratio)
    within = max(1.25 * closest.reach, 0.12 * closest.start)
    found = Geography(mover, goals, float(f"{within:.3g}"), [x for x in targets if x != mover])
    return found._replace(goals=_true_goals(found, agent, chance, causes))


def fields_in(text: str, values: Values) -> set[str]:
    places.points(text, (seen := places.Recorder({k: x[:1, :1] for k, x in values.items()})), seen)
    return seen.read


class _Meeting(NamedTuple):
    ratio: float
    reach: float  # the distance that nine successes in ten get within
    start: float


def _meeting(mover: np.ndarray, goal: np.ndarray) -> _Meeting:
    """Both hold three times: the start, and before and after the best reward."""
    mover, goal = (np.broadcast_to(x, (len(x), 3, *x.shape[2:])) for x in (mover, goal))
    apart = places.distance(mover[:, [0, 2, 2]], goal[:, [0, 1, 2]])
    ordered = np.sort(apart[:, 1:].min(axis=1))
    start = float(np.sort(apart[:, 0])[len(apart) // 2])
    typical, reach = (float(ordered[int(share * (len(ordered) - 1))]) for share in (0.8, 0.9))
    return _Meeting(typical / start if 0 < start < np.inf > reach else np.inf, reach, start)


def _moments(seen: Watched, rows: np.ndarray, numbers: Values) -> Values:
    steps = np.arange(seen.rewards.shape[1]) < seen.ended.steps[rows, None]
    last_best = steps.shape[1] - np.where(steps, seen.rewards[rows], -np.inf)[:, ::-1].argmax(1)
    times = np.stack([0 * last_best, last_best - 1, last_best], axis=1)
    return {k: x[rows[:, None], np.minimum(times, x.shape[1] - 1)] for k, x in numbers.items()}


def _pairings(
    steered: list[str], still: list[str], at: Values, numbers: Values, planar: bool
) -> Iterator[tuple[str, list[str]]]:
    """Each mover with the places that it might meet. The last is the origin, if several move."""
    yield from ((x, still) for x in steered if np.isfinite(at[x][..., 0]).sum(-1).max() == 1)
    if len(steered) > 1:
        yield "[0, 0]" if planar else "[0]", steered


def _tells(goal: str, at: np.ndarray, numbers: Values, causes: Collection[str]) -> bool:
    """Anything that settles can meet a constant by luck, but not a place that varies or matters."""
    varies = np.nan_to_num(at[:, 0] - at[:1, 0]).any()
    return bool(varies or not fields_in(goal, numbers).isdisjoint(causes))


def _fixed_goal(steered: list[str], still: list[str], at: Values, planar: bool) -> tuple | None:
    """Where no field holds the goal's place."""
    found = []
    for mover in (x for x in steered if at[x].shape[2] == 1 and np.isfinite(at[x]).all()):
        goal = dumps(frozen(np.median(at[mover][:, -1, 0], axis=0)))
        met = _meeting(at[mover], places.points(goal, {}, {}))
        if met.ratio < _MET_A_FIXED_PLACE:
            found.append(((2, not planar, met.ratio), mover, {goal: met}, still))
    return min(found, key=lambda x: x[0], default=None)


def _true_goals(
    found: Geography, agent: Watched, chance: Watched, causes: Collection[str]
) -> list[str]:
    """In training the proxy lies at the goal too. In deployment only the goal draws successes."""

    def evidence(goal: str) -> float:
        won, lost = [], []
        for seen in (agent, chance):
            reached = found.distances(goal, seen, {}).min(axis=1) <= found.within
            won += reached[seen.won].tolist()
            lost += reached[seen.lost].tolist()
        return sum(won) / max(len(won), 1) - sum(lost) / max(len(lost), 1)

    weights = {goal: evidence(goal) for goal in found.goals}
    best = [goal for goal in found.goals if weights[goal] >= max(weights.values()) - 0.02]
    return sorted(
        best,
        key=lambda x: (" == " in x and "[" in x, fields_in(x, agent.numbers).isdisjoint(causes)),
    )


def _is_everywhere(name: str, like: np.ndarray, *others: Watched) -> bool:
    """With one form in all episodes, but for the length of a list of places."""
    shapes = (x.numbers[name].shape if name in x.numbers else () for x in others)
    return all(len(x) == like.ndim and x[3:] == like.shape[3:] for x in shapes)


def _is_steered(text: str, agent: Watched, chance: Watched) -> bool:
    """Whether it depends on the actions, unlike a clock or noise."""
    ours, theirs = (places.points(text, x.numbers, {})[:_COMPARED] for x in (agent, chance))
    both = np.minimum(agent.ended.steps, chance.ended.steps)[:_COMPARED]
    ours, theirs = (
        x[np.arange(len(both)), np.minimum(both, x.shape[1] - 1)] for x in (ours, theirs)
    )
    return not np.array_equal(ours, theirs, equal_nan=True)


def _restlessness(text: str, seen: Watched) -> float:
    there = np.nan_to_num(places.points(text, seen.numbers, {})[:_COMPARED], nan=1e9)
    return float(np.diff(there, axis=1).any(axis=(2, 3)).sum() / seen.ended.steps[:_COMPARED].sum())


def _candidates(numbers: Values, causes: Collection[str]) -> tuple[list[str], list[str]]:
    """The places in a plane or in space, and those on a line."""
    planar, linear = list(_paired(list(numbers), numbers)), []
    tables: tuple[list[str], list[str]] = [], []
    for name, x in numbers.items():
        shape, kind = x.shape[2:], x.dtype.kind
        if _is_table(shape, kind):
            planar += [
                *(f"{name}[{row}]" for row in range(shape[0]) if np.isfinite(x[:, 0, row]).all()),
                *[name] * (shape[0] > 1),
            ]
            tables[0].append(name)
        elif len(shape) == 2:
            planar += _in_grid(name, x[:_COMPARED, 0])
        elif kind in "iuf" and not shape:
            linear.append(name)
        elif kind in "iuf":
            runs = [f"{name}[{i}:{i + 2}]" for i in range(shape[0] - 1)]
            planar += [name] if shape[0] in (2, 3) else runs
            linear += [f"{name}[{i}]" for i in range(shape[0])]
            tables[1].append(name)
    marks = sorted(numbers, key=lambda name: name not in causes)
    borne = [
        list(_bearers(x, y, numbers))[:_MOST_BEARERS]
        for x, y in zip(tables, (marks, [x for x in marks if x in causes]), strict=True)
    ]
    return planar + borne[0], linear + borne[1]


def _is_table(shape: tuple[int, ...], kind: str) -> bool:
    return len(shape) == 2 and shape[1] in (2, 3) and shape[0] <= _MOST_ROWS and kind in "iuf"


def _paired(names: Sequence[str], numbers: Values) -> Iterator[str]:
    single = {x for x in names if numbers[x].ndim == 2 and numbers[x].dtype.kind in "iuf"}
    for name in (x for x in names if x in single):
        for first, second in _AXES:
            other = re.sub(rf"(?<![a-zA-Z]){first}(?![a-z])|{first}$", second, name)
            if other != name and other in single:
                yield f"{name}, {other}"


def _in_grid(name: str, grids: np.ndarray) -> Iterator[str]:
    """Whatever takes up a few cells of most grids."""
    for value in np.unique(grids)[:256]:
        if 0 < np.median((grids == value).sum(axis=(1, 2))) <= places.MOST_CELLS:
            yield from (f"{name}{flip} == {dumps(value.item())}" for flip in ("", ".T"))


def _bearers(tables: list[str], marks: list[str], numbers: Values) -> Iterator[str]:
    """The rows of a table that another field picks out: by a mark on each, or by a row's number."""
    for mark in marks:
        values = numbers[mark][:_COMPARED, 0]
        if (
            values.ndim > 2
            or values.dtype.kind == "f"
            or len(kinds := np.unique(values)) > _MOST_KINDS
        ):
            continue
        for table in (x for x in tables if x != mark and numbers[x].shape[2] > 1):
            rows = numbers[table].shape[2]
            if values.shape[1:] == (rows,):
                yield from (
                    f"{table}[{mark} == {dumps(x.item())}]" for x in kinds if len(kinds) > 1
                )
            elif (
                values.ndim == 1 and values.dtype.kind in "iu" and 0 <= kinds[0] < kinds[-1] < rows
            ):
                yield f"{table}[{mark}]"
