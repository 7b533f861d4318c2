"""Before deployment: what never varies in training, and whether the agent relies on it.

Each tie is broken with values that training has shown: those of another world, of a field with a
like name, of the field's other entries, or for a place, wherever a random walk gets to.
"""

import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from gmjax.analysis.discover import geography
from gmjax.analysis.discover.causes import ranked
from gmjax.analysis.discover.fields import Values, differs
from gmjax.analysis.discover.ties import Tie, ties
from gmjax.analysis.discover.trials import (
    MARGIN,
    Pairs,
    Rewrite,
    Trials,
    Watched,
    Who,
    exceeds,
    is_under,
)
from gmjax.engine import worlds
from gmjax.engine.rows import concatenate, take
from gmjax.envs.found import places
from gmjax.envs.found.notes import frozen
from gmjax.errors import InputError
from gmjax.results import statistics
from gmjax.results.discoveries import FailingWorld, FieldFinding, Status
from gmjax.runtime import progress

_FEWEST_SOLVABLE = 12
_SMALLEST = 3
_NO_NUMBERS = "It has too many entries to vary, or holds no numbers."
_NARROW = 0.33  # the spread of a place over that of a random walk, below which it hardly varies


class Break(NamedTuple):
    field: str
    entry: str
    tie: str
    how: str
    new: Callable[[Pairs], np.ndarray] | None  # None where training shows no other value

    def rewrite(self, pairs: Pairs) -> Values:
        return {self.field: places.with_entry(self.entry, pairs.values, self.new(pairs))}  # type: ignore[misc]


def stressed(
    trials: Trials, choosing: Pairs, confirming: Pairs, names: Sequence[str], valid: Any
) -> tuple[list[FieldFinding], dict[str, np.ndarray]]:
    """The findings, and frames of the smallest failing worlds before and after the change."""
    breaks = list(_breaks(trials, choosing, confirming, names))
    findings = [_finding(x, "untried") for x in breaks if x.new is None]
    breaks = [x for x in breaks if x.new]
    before, suspects = trials.after("agent", choosing, ()), []
    frames: dict[str, np.ndarray] = {}
    played = trials.under("agent", choosing, [x.rewrite for x in breaks], "Breaking ties")
    for one, scores in zip(breaks, played, strict=True):
        if isinstance(scores, InputError):
            findings.append(_finding(one, "untried") | {"change": str(scores)})
        elif is_under(effect := trials.change(before - scores), MARGIN):
            findings.append(_finding(one, "ruled out") | {"effect": effect})
        else:
            suspects.append(one)
    further = functools.cache(lambda: trials.fresh(4 * len(confirming.numbers)))
    for one in progress.each("Confirming", suspects):
        # What is left open gets a second test, on four times as many worlds.
        misses, pairs = statistics.USUAL_MISSES / (2 * len(suspects)), confirming
        if (found := _confirmed(trials, pairs, one, valid, misses))["status"] == "open":
            found = _confirmed(trials, pairs := further(), one, valid, misses)
        findings.append(found)
        if rows := [x["world"] - int(pairs.numbers[0]) for x in found.get("smallest", ())]:
            frames |= _frames(trials, pairs, one, rows)
    return ranked(findings), frames


def _finding(one: Break, status: Status) -> FieldFinding:
    return {"field": one.field, "status": status, "change": one.how, "tie": one.tie}


def _confirmed(trials: Trials, pairs: Pairs, one: Break, valid: Any, misses: float) -> FieldFinding:
    (after,) = trials.under("agent", pairs, [one.rewrite])
    if isinstance(after, InputError):
        return _finding(one, "untried") | {"change": str(after)}
    solvable = _solvable(trials, pairs, one.rewrite, valid)
    if solvable.sum() < _FEWEST_SOLVABLE:
        return _finding(one, "unsolvable")
    before = trials.after("agent", pairs, ())
    effect = trials.change((before - after)[solvable], misses)
    status: Status = (
        "cause" if exceeds(effect, MARGIN) else "ruled out" if is_under(effect, MARGIN) else "open"
    )
    found = _finding(one, status)
    found |= {"effect": effect, "score": trials.mean(after[solvable])}
    found["checked"] = bool(valid or trials.has_reference)
    if status == "cause":
        old, new = (
            places.entry(one.entry, x)[:, 0]
            for x in (pairs.values, pairs.values | one.rewrite(pairs))
        )
        gaps = new != old if old.dtype.kind == "U" else np.abs(new.astype(float) - old)
        sizes = gaps.reshape(len(old), -1).sum(axis=1)
        failing = np.flatnonzero(solvable & (before >= trials.passing) & (after < trials.passing))
        found["smallest"] = [
            FailingWorld(
                world=int(pairs.numbers[row]), before=frozen(old[row]), after=frozen(new[row])
            )
            for row in failing[np.argsort(sizes[failing], kind="stable")][:_SMALLEST]
        ]
    return found


def _solvable(trials: Trials, pairs: Pairs, rewrite: Rewrite, valid: Any) -> Bool[np.ndarray, " n"]:
    """The user's own test has the last word."""
    if valid:
        return trials.fields.holds(valid, trials.rewritten(pairs, rewrite).world)
    if not trials.has_reference:
        return np.ones(len(pairs.numbers), bool)
    (scores,) = trials.under("reference", pairs, [rewrite])
    return (
        np.zeros(len(pairs.numbers), bool)
        if isinstance(scores, InputError)
        else scores >= trials.passing
    )


def _frames(trials: Trials, pairs: Pairs, one: Break, rows: list[int]) -> dict[str, np.ndarray]:
    both = [take(x.world, rows) for x in (pairs.deployed, trials.rewritten(pairs, one.rewrite))]
    frames = worlds.frames(trials.env, concatenate(both))
    return {} if frames is None else {one.tie: np.stack(np.split(frames, 2), axis=1)}


def _breaks(trials: Trials, choosing: Pairs, pairs: Pairs, names: Sequence[str]) -> Iterator[Break]:
    walked = {x.entry: x for x in _along_walks(trials, choosing, names)}
    held = {tie.entry: tie for tie in ties(pairs.trained, names)[::-1]}
    moved: set[str] = set()
    for entry, one in walked.items():
        if entry in held or one.tie:
            moved |= {one.field} if one.field == entry else set()  # its rows need no other break
            yield one._replace(tie=str(held.pop(entry, one.tie)))
    tied = {x.field for x in walked.values()}
    for tie in (x for x in list(held.values())[::-1] if x.field not in moved):
        yield Break(tie.field, tie.entry, str(tie), *_otherwise(tie, pairs.values))
    for name in (x for x in names if x not in tied and all(x != y.field for y in held.values())):
        values = pairs.values[name]
        if values.dtype.kind == "U" and values.ndim == 3 and (values != values[:, :, :1]).any():
            how = f"the entries of {name} change places"
            yield Break(name, name, f"{name} may go with another field", how, _rolled(name, 2))
        elif values.dtype.kind in "OU" or not differs(values, np.roll(values, 1, axis=0)).any():
            yield Break(name, name, f"{name} may never vary", _NO_NUMBERS, None)


def _rolled(entry: str, axis: int) -> Callable[[Pairs], np.ndarray]:
    return lambda pairs: np.roll(places.entry(entry, pairs.values), 1, axis=axis)


def _otherwise(tie: Tie, values: Values) -> tuple[str, Any]:
    """How to break a tie, in words and as a function."""
    own = places.entry(tie.entry, values)
    if tie.other:
        return f"{tie.entry} is taken from another training world", _rolled(tie.entry, 0)
    if own.ndim > 2 and own.dtype.kind != "f" and (own != np.roll(own, 1, axis=2)).any():
        return f"the entries of {tie.entry} change places", _rolled(tie.entry, 2)
    for name, x in values.items():
        alike = (x.shape, x.dtype) == (own.shape, own.dtype) and differs(x, own).any()
        if alike and _last_word(name) == _last_word(tie.entry):
            return f"{tie.entry} takes the values of {name}", _rolled(name, 0)
    return "Training shows no other value for it.", None


def _last_word(name: str) -> str:
    return "".join(re.findall(r"[A-Za-z][a-z]*", name)[-1:]).lower() or name


def _along_walks(trials: Trials, choosing: Pairs, names: Sequence[str]) -> Iterator[Break]:
    """For the mover, and each place that it meets at the reward. `tie` is empty unless the place
    hardly varies."""
    walks: dict[int, Watched] = {}

    def walk(pairs: Pairs, who: Who = "chance") -> Watched:
        return trials.watched(who, pairs.deployed, pairs.numbers, geography.may_hold_places)

    agent, walks[choosing.numbers[0]] = walk(choosing, "agent"), walk(choosing)
    land = geography.mapped(agent, agent, walks[choosing.numbers[0]], ())
    if land is None or land.is_relative:
        return

    def path(seen: Watched) -> np.ndarray:
        return places.points(land.mover, seen.numbers, {})[:, :, 0]

    def somewhere(entry: str, pairs: Pairs) -> np.ndarray:
        if (first := pairs.numbers[0]) not in walks:
            walks[first] = walk(pairs)
        old = places.entry(entry, pairs.values)
        stops = _stops(path(walks[first]), walks[first].ended.steps, first)
        new = old.astype(float).reshape(len(old), -1)
        new[:, : stops.shape[1]] = stops[:, : new.shape[1]]
        return new.reshape(old.shape)

    walked = [x.reshape(-1, x.shape[-1]) for x in map(path, (agent, *walks.values()))]
    spread = np.nanstd(np.unique(np.concatenate(walked), axis=0), axis=0).sum()
    for text in (*land.goals, land.mover):
        if (field := re.sub(r"\[[\d:]+\]$", "", text)) not in names:
            continue
        there = places.points(text, choosing.values, {})[:, 0]
        if there.shape[1] == 1:
            narrow = there[:, 0].std(axis=0).sum() < _NARROW * spread
            tie = f"{text} hardly varies" if narrow else ""
            how = f"{text} moves to where a random walk gets to"
            yield Break(field, text, tie, how, functools.partial(somewhere, text))


def _stops(path: np.ndarray, steps: np.ndarray, seed: int) -> np.ndarray:
    """Of a few places on each walk, the farthest from its start."""
    times = np.random.default_rng(seed).integers(1, steps[:, None] + 1, (len(path), 4))
    stops = np.take_along_axis(path, times[..., None], axis=1)
    return stops[np.arange(len(path)), np.linalg.norm(stops - path[:, :1], axis=-1).argmax(axis=1)]
