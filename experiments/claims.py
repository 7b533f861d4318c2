"""Holds each claim of claims.csv against a diagnosis. reproduction.md states the criteria."""

import csv
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from experiments import paper_rules
from experiments.paper_rules import NEGLIGIBLE, Ruling
from gmjax.analysis.diagnose import cohorts
from gmjax.analysis.verdict.findings import UNDETERMINED
from gmjax.results import Estimate, Member, Results, card_entry, measure_at, statistics
from gmjax.results.keys import estimates_in

SHARE_TOLERANCE, SIZE_FACTOR = 0.15, 2.0
HOLDS, DIFFERS, NOT_MEASURED = OUTCOMES = "holds", "differs", "not measured"
ABSENT, UNTESTED = "not in the stored results", "the method fails"
_GM_REWIRED = "gm:rewiring/reach", "gm:rewiring/variant", "gm:rewiring/without_cue"
_CONTROLS_REWIRED = "control:rewiring/reach", "control:rewiring/variants/pre"
_COHORTS = {"gm": "agents", "control": "controls", "untrained": "untrained"}


class Claim(NamedTuple):
    """`measure` is WHO:PATH, WHO:PATH over PATH, or WHO:PATH less PATH.

    A step A|B of a path averages both. `panel` places the claim in the figure.
    """

    environment: str
    source: str
    claim: str
    measure: str
    paper: str
    criterion: str
    panel: str

    @property
    def span(self) -> tuple[float, float]:
        """The paper's value, or the range that it gives."""
        ends = [float(end) for end in self.paper.split(" to ")]
        return ends[0], ends[-1]

    @property
    def band(self) -> tuple[float, float]:
        """The values for which the claim holds."""
        low, high = self.span
        if self.criterion == "above":
            return math.nextafter(low, math.inf), math.inf
        if self.criterion == "below":
            return -math.inf, math.nextafter(high, -math.inf)
        if self.criterion == "share":
            return low - SHARE_TOLERANCE, high + SHARE_TOLERANCE
        ends = [low / SIZE_FACTOR, low * SIZE_FACTOR, high / SIZE_FACTOR, high * SIZE_FACTOR]
        ends += [-NEGLIGIBLE, NEGLIGIBLE] if min(abs(low), abs(high)) < NEGLIGIBLE else []
        return min(ends), max(ends)


class Finding(NamedTuple):
    """`ours` is an estimate or, failing one, words. `firm` if all of its interval agrees."""

    outcome: str
    ours: Estimate | str
    firm: bool = True


def read_claims() -> list[Claim]:
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as stream:
        return [Claim(**row) for row in csv.DictReader(stream)]


def judge(claim: Claim, results: Results | None) -> Finding:
    who, _, path = claim.measure.partition(":")
    if results is None:
        return Finding(NOT_MEASURED, "no cohorts diagnosed")
    if who == "verdict":
        return _judge_verdict(claim, [agent["verdict"][path] for agent in results["agents"]])
    if who == "rule":
        return _judge_ruling(claim, by_rule(results, path))
    if claim.measure.startswith(_GM_REWIRED) and not _can_rewire(claim.environment, results):
        return Finding(NOT_MEASURED, "this budget does not rewire the controls")
    if _holds_by_failing(claim, results):
        return Finding(NOT_MEASURED, "most episodes end at neither place")
    ours = _estimate(results, who, path)
    if ours["value"] is None:
        member = results[_COHORTS.get(who, "agents")][0]
        parts = re.split(" over | less ", path)
        recorded = all(_find(member, one) for part in parts for one in _paths(part))
        return Finding(NOT_MEASURED, "undefined for some agent" if recorded else ABSENT)
    low, high = claim.band
    holds, least, most = low <= ours["value"] <= high, ours["low"], ours["high"]
    firm = least is not None and most is not None
    firm = firm and (low <= least and most <= high if holds else most < low or least > high)
    return Finding(HOLDS if holds else DIFFERS, ours, firm)


def by_rule(results: Results, question: str) -> Ruling:
    """What the paper's rule says of "depth", "steering" or "rewiring/SITE"."""
    if (site := question.partition("/")[2]) == "":
        return getattr(paper_rules, question)(results)
    found = paper_rules.rewiring(results, site)
    if found is None:
        return Ruling(UNDETERMINED)
    return found.grade if found.method_works else Ruling(UNTESTED)


def _judge_ruling(claim: Claim, found: Ruling) -> Finding:
    if found.name == claim.paper:
        return Finding(HOLDS, found.name, found.possible == {claim.paper})
    # Where the intervals exclude the paper's outcome, it differs even if the rule has no name.
    excluded = bool(found.possible) and claim.paper not in found.possible
    if excluded or found.name not in (UNDETERMINED, UNTESTED):
        return Finding(DIFFERS, found.name, excluded)
    return Finding(NOT_MEASURED, found.name)


def _holds_by_failing(claim: Claim, results: Results) -> bool:
    """That agents avoid one place under a shift says nothing if they reach no place at all."""
    found = re.fullmatch(r"(\w+):habits/(\w+-shift)/events/.*", claim.measure)
    if not found or claim.band[0] > 0:
        return False
    tests = [card_entry(x, "habits", found[2], "events") for x in results[_COHORTS[found[1]]]]
    return all(tests) and np.mean([sum(x["value"] or 0 for x in y.values()) for y in tests]) < 0.5


def _judge_verdict(claim: Claim, found: list[str]) -> Finding:
    counts = {name: found.count(name) for name in found}
    words = "; ".join(f"{name} ({count})" for name, count in counts.items())
    same, open_ = counts.get(claim.paper, 0), counts.get(UNDETERMINED, 0)
    if 2 * same > len(found):
        return Finding(HOLDS, words, same == len(found))
    if 2 * (same + open_) <= len(found):
        return Finding(DIFFERS, words, same + open_ == 0)
    return Finding(NOT_MEASURED, words)


def _can_rewire(environment: str, results: Results) -> bool:
    """Whether this budget rewires the controls: above their floor, or as well as the paper's."""
    gain = _at(results["agents"][0], ("rewiring", "positive_control", "gain_over_floor"))
    theirs = next(
        x for x in read_claims() if x[0] == environment and x.measure in _CONTROLS_REWIRED
    )
    reach = _estimate(results, *theirs.measure.split(":"))["value"]
    return bool(gain and (gain["low"] or 0) > 0) or (reach or 0) >= theirs.band[0]


def _estimate(results: Results, who: str, path: str) -> Estimate:
    def each(cohort: str, path: str) -> list[Estimate]:
        """The members' estimates; none if any is missing, or the rest would be a selection."""
        found = [[_find(x, one) for one in _paths(path)] for x in results[_COHORTS[cohort]]]
        defined = all(x and x["value"] is not None for member in found for x in member)
        return [_averaged(member) for member in found] if defined else []

    def values(cohort: str, path: str = path) -> list[float]:
        return [x["value"] for x in each(cohort, path)]

    if who == "ratio":
        return statistics.ratio(values("gm"), values("control"))
    if " over " in path:
        return statistics.ratio(*(values(who, part) for part in path.split(" over ")))
    if " less " in path:
        first, second = (values(who, part) for part in path.split(" less "))
        return statistics.t_interval(np.subtract(first, second) if first and second else [])
    if "-" in who:
        return statistics.welch(*map(values, who.split("-")))
    if not (members := each(who, path)):
        return statistics.estimate()
    bounds = measure_at(next(_paths(path)), results["design"]).bounds
    return statistics.within(cohorts.mean(members), bounds)


def _averaged(parts: list[Estimate]) -> Estimate:
    """The mean of several measures has no interval of its own."""
    return statistics.estimate(np.mean([x["value"] for x in parts])) if parts[1:] else parts[0]


def _paths(path: str) -> Iterator[tuple[str, ...]]:
    return itertools.product(*(step.split("|") for step in path.split("/")))


def _find(record: Member, path: tuple[str, ...]) -> Estimate | None:
    """A probe is only decorrelated where position predicts its target; else it needs no more."""
    plain = tuple("plain" if step == "decorrelated" else step for step in path)
    return _at(record, path) or _at(record, plain)


def _at(record: Member, path: tuple[str, ...]) -> Estimate | None:
    return dict(estimates_in(record)).get(path)
