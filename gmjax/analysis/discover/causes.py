"""Which fields of a deployment world bring the goal back when they are put as in training.

Each is tried alone on a few worlds, and those that are not ruled out are then tested on fresh ones.
Fields that act only together are found by halving the rest, so no step takes all pairs.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from gmjax.analysis.discover.fields import differs
from gmjax.analysis.discover.ties import ties
from gmjax.analysis.discover.trials import (
    MARGIN,
    Pairs,
    Scores,
    Trials,
    Who,
    changing,
    exceeds,
    is_under,
)
from gmjax.envs.adapters.gymnasium.attributes import Packed
from gmjax.envs.found.notes import Change, made
from gmjax.errors import InputError
from gmjax.results import Estimate, statistics
from gmjax.results.discoveries import FieldFinding, Status
from gmjax.runtime import progress

LEAST = MARGIN / 2  # the effect that a cause must be shown to exceed
_MISSES = statistics.USUAL_MISSES
_MOST_TIES = 4  # that are tried for one field
_LARGEST_GROUP, _MOST_GROUPS = 4, 3
_KEPT_SHARE = 0.7  # of the effect of many fields, which a part of them must keep
_ORDER: list[Status] = ["cause", "eases", "open", "unsolvable", "ruled out", "untried"]


class Cause(NamedTuple):
    field: str
    change: Change
    beside: tuple[Change, ...]  # which it needs in order to act
    is_cue: bool


class Causes(NamedTuple):
    causes: list[Cause]  # the strongest first
    findings: list[FieldFinding]
    scores: dict[str, Estimate]


@dataclasses.dataclass
class Search:
    """`choosing` are the worlds that suggest causes, and `confirming` those that test them."""

    trials: Trials
    choosing: Pairs
    confirming: Pairs
    pace: float  # the agent's score in training over the reference's
    findings: dict[str, FieldFinding] = dataclasses.field(default_factory=dict)
    causes: dict[str, Cause] = dataclasses.field(default_factory=dict)
    _scores: dict[object, Scores] = dataclasses.field(default_factory=dict)

    def run(self, names: Sequence[str]) -> Causes:
        changes = self._changes(names)
        self._singly(changes, ())
        self._in_groups(())
        everything = _restoring(self._with_status("cause", "ruled out", "open", "eases"))
        if known := self._of_causes():  # another field may matter only once these are put back
            if np.nanmean(self._chosen(everything) - self._chosen(known)) > LEAST:
                self._singly({x: changes[x] for x in self._with_status("ruled out", "open")}, known)
            self._in_groups(self._of_causes())
        self._reopen_if_together()
        totals = {"with_causes": self._of_causes(), "with_all_fields": everything}
        scores = {name: self.trials.mean(self._confirmed("agent", x)) for name, x in totals.items()}
        found = ranked(self.findings.values())
        return Causes([self.causes[x["field"]] for x in found[: len(self.causes)]], found, scores)

    def helps(self, changes: Sequence[Change]) -> Estimate:
        """The score that these changes bring back, on the confirming worlds."""
        return self.trials.change(self._confirmed("agent", changes) - self._confirmed("agent", ()))

    def _changes(self, names: Sequence[str]) -> dict[str, list[Change]]:
        """For each field that differs, the ways to put it back. Those that need no twin lead."""
        pairs = self.confirming  # only worlds are read here, and no outcome
        found: dict[str, list[Change]] = {}
        for name in (x for x in names if differs(pairs.values[x], pairs.trained[x]).any()):
            if reason := self._obstacle(name):
                self.findings[name] = {"field": name, "status": "untried", "change": reason}
            else:
                found[name] = []
        alike = {k: x for k, x in pairs.trained.items() if _is_alike(x, pairs.values[k])}
        for tie in ties(alike, list(found)):
            if len(found[tie.field]) < _MOST_TIES and tie.is_broken(pairs.values, pairs.trained):
                found[tie.field].append(tie.change)
        return {x: _distinct([*y, Change("restore", x)], pairs) for x, y in found.items()}

    def _obstacle(self, name: str) -> str:
        worlds = self.confirming.trained[name][:, 0], self.confirming.values[name][:, 0]
        for trained, now in zip(*worlds, strict=True):
            if isinstance(trained, Packed) and trained.content is None:
                return "It cannot be copied."
            old, new = (None if isinstance(x, Packed) else np.shape(x) for x in (trained, now))
            if old != new and None not in (old, new):
                changed = f"Its shape is {old} in training, and {new} in deployment."
                return "" if self.trials.fields.may_resize(name) else changed
        return ""

    def _singly(self, changes: dict[str, list[Change]], known: tuple[Change, ...]) -> None:
        """Confirms the best change of each field that the choosing worlds do not rule out."""
        rewrites = [changing([*known, change]) for each in changes.values() for change in each]
        played = iter(self.trials.under("agent", self.choosing, rewrites, "Putting fields back"))
        before, suspects = self._chosen(known), dict[str, Change]()
        for name, each in changes.items():
            tried = {change: next(played) for change in each}
            gains = {k: x - before for k, x in tried.items() if not isinstance(x, InputError)}
            found: FieldFinding = {
                "field": name,
                "status": "untried",
                "change": str(tried[each[-1]]),
            }
            if gains:
                most = max(map(np.nanmean, gains.values()))
                best = next(x for x in gains if np.nanmean(gains[x]) >= most - LEAST)
                effect = self.trials.change(gains[best])
                found |= {"status": "ruled out", "change": str(best), "effect": effect}
                suspects |= {} if is_under(effect, MARGIN) else {name: best}
            self.findings.setdefault(name, found)
        for name in progress.each("Confirming", list(suspects)):
            self._confirm(name, suspects[name], known, _MISSES / len(suspects))

    def _in_groups(self, known: tuple[Change, ...]) -> None:
        """Of the fields that do nothing alone. A group too large to test leaves them all open."""
        rest = self._with_status("ruled out", "open")
        for _ in range(_MOST_GROUPS):
            if not (group := self._group(rest, known)):
                return
            if len(group) > _LARGEST_GROUP:  # others may stand in for its members
                for name in rest:
                    self.findings[name]["status"] = "open"
                return
            rest = [name for name in rest if name not in group]
            for name in group:
                beside = (*_restoring([x for x in group if x != name]), *known)
                self._confirm(
                    name, Change("restore", name), beside, _MISSES / (len(group) * _MOST_GROUPS)
                )

    def _reopen_if_together(self) -> None:
        """Fields stay ruled out only if they do little even all at once."""
        names = self._with_status("ruled out")
        for known in dict.fromkeys(((), self._of_causes())) if names else ():
            after, before = (
                self._confirmed("agent", (*x, *known)) for x in (_restoring(names), ())
            )
            if exceeds(effect := self.trials.change(after - before), 0) and not is_under(
                effect, MARGIN
            ):
                for name in names:
                    self.findings[name]["status"] = "open"

    def _group(self, names: list[str], known: tuple[Change, ...]) -> list[str]:
        def gain(some: Sequence[str]) -> Scores:
            return self._chosen((*_restoring(some), *known)) - self._chosen(known)

        if not names or not exceeds(whole := self.trials.change(gain(names)), 0):
            return []
        if (enough := _KEPT_SHARE * (whole["value"] or 0)) < LEAST:
            return []
        return _needed(names, lambda some: np.nan_to_num(gain(some)).mean() >= enough)

    def _confirm(self, name: str, change: Change, beside: Sequence[Change], misses: float) -> None:
        """What the confirming worlds leave open is tested once more, on four times as many."""
        for larger in (False, True):
            if (found := self._tested(name, change, beside, misses / 2, larger))[
                "status"
            ] != "open":
                break
        if found["status"] == "cause":
            found["cue"] = self.trials.is_only_seen(self.confirming, beside, [change])
            self.causes[name] = Cause(name, change, tuple(beside), found["cue"])
        if beside:
            found["together_with"] = list(dict.fromkeys(x.field for x in beside))
        if (
            not beside
            or found["status"] in ("cause", "eases")
            or (found["status"] == "open" and exceeds(found["effect"], 0))
        ):
            self.findings[name] = found

    def _tested(
        self, name: str, change: Change, beside: Sequence[Change], misses: float, larger: bool
    ) -> FieldFinding:
        """A cause takes the agent above chance, and helps it more than it helps the reference."""
        trials, changes = self.trials, (*beside, change)

        def gain(who: Who) -> Scores:
            return self._confirmed(who, changes, larger) - self._confirmed(who, beside, larger)

        if (effect := trials.change(gain("agent"), misses))["value"] is None:
            return {
                "field": name,
                "status": "untried",
                "change": "Some worlds then cannot be played.",
            }
        found: FieldFinding = {
            "field": name,
            "status": "open",
            "change": str(change),
            "effect": effect,
        }
        if not exceeds(effect, LEAST):
            return found | {"status": "ruled out"} if is_under(effect, MARGIN) else found
        mended, chance = (self._confirmed(who, changes, larger) for who in ("agent", "chance"))
        found["score"], found["chance_score"] = trials.mean(mended), trials.mean(chance)
        leads = [trials.change(mended - chance, misses)]
        if trials.has_reference:
            found["reference_effect"] = trials.change(gain("reference"))
            leads.append(trials.change(gain("agent") - self.pace * gain("reference"), misses))
        if all(exceeds(lead, LEAST) for lead in leads):
            return found | {"status": "cause"}
        return found | {"status": "eases"} if any(is_under(x, MARGIN) for x in leads) else found

    def _with_status(self, *statuses: Status) -> list[str]:
        return [name for name, found in self.findings.items() if found["status"] in statuses]

    def _of_causes(self) -> tuple[Change, ...]:
        """Of two ties between the same fields, the second then changes nothing."""
        return tuple(cause.change for cause in self.causes.values())

    @functools.cached_property
    def _further(self) -> Pairs:
        return self.trials.fresh(3 * len(self.confirming.numbers))

    def _chosen(self, changes: Sequence[Change]) -> Scores:
        return self._played("agent", self.choosing, changes)

    def _confirmed(self, who: Who, changes: Sequence[Change], larger: bool = False) -> Scores:
        samples = [self.confirming, self._further] if larger else [self.confirming]
        return np.concatenate([self._played(who, pairs, changes) for pairs in samples])

    def _played(self, who: Who, pairs: Pairs, changes: Sequence[Change]) -> Scores:
        if (key := (who, pairs.numbers[0], *changes)) not in self._scores:
            self._scores[key] = self.trials.after(who, pairs, changes)
        return self._scores[key]


def ranked(findings: Iterable[FieldFinding]) -> list[FieldFinding]:
    """The causes first, and among them the strongest."""

    def rank(x: FieldFinding) -> tuple[int, float]:
        return _ORDER.index(x["status"]), -(x["effect"]["value"] or 0) if "effect" in x else 0

    return sorted(findings, key=rank)


def _needed(
    names: list[str], suffices: Callable[[list[str]], bool], kept: Sequence[str] = ()
) -> list[str]:
    """A part of `names` that suffices beside `kept`, as all of them do, with none to spare."""
    if len(names) == 1:
        return names
    first, second = names[: len(names) // 2], names[len(names) // 2 :]
    for half in (first, second):
        if suffices([*kept, *half]):
            return _needed(half, suffices, kept)
    of_first = _needed(first, suffices, [*kept, *second])
    return of_first + _needed(second, suffices, [*kept, *of_first])


def _restoring(names: Sequence[str]) -> tuple[Change, ...]:
    return tuple(Change("restore", name) for name in names)


def _distinct(changes: list[Change], pairs: Pairs) -> list[Change]:
    """Without those that give the same worlds as an earlier one."""
    kept: dict[Change, np.ndarray] = {}
    for change in changes:
        (new,) = made([change], pairs.values, pairs.trained).values()
        if all(differs(new, old).any() for old in kept.values()):
            kept[change] = new
    return list(kept)


def _is_alike(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and first.dtype.kind == second.dtype.kind
