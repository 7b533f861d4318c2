"""The paper's own decision rules, on a diagnosis of both cohorts. reproduction.md states them."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gmjax.analysis.verdict.findings import UNDETERMINED
from gmjax.results import Estimate, Member, Results, card_entry, statistics

INERT_KL_RATIO = 0.05
# The paper gives no number here. This is the geometric middle of the gap between its groups.
UNDIRECTED_FOLLOW_RATIO = math.sqrt(0.017 * 0.234)
RECOVERED = 0.9  # of what the controls reach
NEGLIGIBLE = 0.05


class Ruling(NamedTuple):
    """What a rule says of the cohort's means, and all that it could say within their intervals."""

    name: str
    possible: frozenset[str] = frozenset()


class Rewired(NamedTuple):
    grade: Ruling  # "recovered", "partial" or "none"
    method_works: bool
    recovery: Estimate  # normalised: 0 at the floor, and 1 at the rewired controls


def depth(results: Results) -> Ruling:
    """From the main goal edit's KL, and then its signed follow, over the controls' (C.2)."""
    edit = next(name for name, x in results["design"]["edits"].items() if x["role"] == "goal")

    def ratio(measure: str) -> Estimate:
        gm, controls = (_values(results[x], "edits", edit, measure) for x in ("agents", "controls"))
        if not len(gm) or not len(controls) or controls.mean() <= 0:
            return statistics.estimate()
        return statistics.ratio(gm, controls) | {"value": gm.mean() / controls.mean()}

    kl, cut = ratio("kl"), UNDIRECTED_FOLLOW_RATIO
    # The paper has no name for a clear turn away from the goal.
    names = UNDETERMINED, "reaches-policy", "reaches-decision"
    follow = _placed(ratio("signed_follow"), (-cut, cut), names)
    return _unless(_placed(kl, (INERT_KL_RATIO,), ("inert", "moves")), "moves", follow)


def steering(results: Results) -> Ruling:
    """It works if the corrective push's interval at dose 1 lies above both others (Table 14)."""
    paths = ("pushes", "local", "1"), ("unsteered",), ("pushes", "random", "1")
    reaches = [_values(results["agents"], "steering", *x) for x in paths]
    pushed, *others = map(statistics.t_interval, reaches)
    if any(x["low"] is None for x in (pushed, *others)):
        return Ruling(UNDETERMINED)
    works = all(pushed["low"] > x["high"] for x in others)
    return _tested(works, reaches[0], max(reaches[1:], key=np.mean), "works", "fails")


def rewiring(results: Results, site: str = "pre") -> Rewired | None:
    """By cloning, or with DAgger if that alone does not work from "pre" (D.2.1)."""
    cloned = _rewired(results, "pre")
    if cloned is None or cloned.method_works:
        return cloned if site == "pre" else _rewired(results, site, cloned)
    helped = _rewired(results, "dagger") or cloned
    if site == "pre":
        return helped
    return _rewired(results, f"dagger-{site}", helped) or _rewired(results, site, cloned)


def linear_test(results: Results) -> list[float]:
    """The linear readouts' reach on GM and on random trunks, if a random trunk would itself count
    as recovered; otherwise nothing."""
    agents = results["agents"]
    random = _values(agents, "rewiring", "random_trunk_variants", "pre")
    native = _values(results["controls"], "rewiring", "native")
    linear = [
        _values(agents, "rewiring", x, "linear") for x in ("variants", "random_trunk_variants")
    ]
    if not all(map(len, (random, native, *linear))) or random.mean() < RECOVERED * native.mean():
        return []
    return [float(x.mean()) for x in linear]


def _rewired(results: Results, readout: str, method: Rewired | None = None) -> Rewired | None:
    """A later site may fail where the method works, so it takes that from `method`."""
    agents, controls = results["agents"], results["controls"]
    gm, taught = (_values(x, "rewiring", "variants", readout) for x in (agents, controls))
    native = _values(controls, "rewiring", "native")
    random = _values(agents, "rewiring", "random_trunk_variants", readout)
    # Plain cloning has a chance of its own, which its floor includes.
    plain = _values(agents, "rewiring", "cloning_floor") if readout == "pre" else []
    chance = plain if len(plain) else _values(agents, "rewiring", "chance")
    if not all(map(len, (gm, taught, native, random, chance))):
        return None
    floor = max(random, chance, key=np.mean)
    enough = RECOVERED * min(native, taught, key=np.mean)
    recovered = _placed(statistics.welch(gm, enough), (0,), ("short", "recovered"))
    gains = (statistics.welch(gm, floor)["low"] or 0) > 0
    works = recovered.name == "recovered" or bool(taught.mean() >= RECOVERED * native.mean())
    return Rewired(
        _unless(recovered, "short", _tested(gains, gm, floor, "partial", "none")),
        method.method_works if method else works,
        _normalised(gm, taught, floor),
    )


def _placed(found: Estimate, cuts: Sequence[float], names: Sequence[str]) -> Ruling:
    """By where an estimate falls among the cuts. Without an interval it could fall anywhere."""
    if found["value"] is None:
        return Ruling(UNDETERMINED, frozenset(names))
    ends = (-math.inf, math.inf) if found["low"] is None else (found["low"], found["high"])
    at, first, last = (bisect.bisect(cuts, x) for x in (found["value"], *ends))
    return Ruling(names[at], frozenset(names[first : last + 1]))


def _tested(passed: bool, reach: np.ndarray, baseline: np.ndarray, yes: str, no: str) -> Ruling:
    """A test that few agents fail leaves a gain possible, unless its interval excludes that."""
    most = statistics.welch(reach, baseline)["high"]
    possible = {yes} if passed else {no} if most is not None and most < NEGLIGIBLE else {yes, no}
    return Ruling(yes if passed else no, frozenset(possible))


def _unless(first: Ruling, open_: str, then: Ruling) -> Ruling:
    """The first ruling, with `then` deciding the case that it leaves open."""
    possible = first.possible - {open_} | (then.possible if open_ in first.possible else set())
    return Ruling(then.name if first.name == open_ else first.name, possible)


def _normalised(gm: np.ndarray, controls: np.ndarray, floor: np.ndarray) -> Estimate:
    """(GM - floor) / (controls - floor), with the delta method's interval."""
    groups = gm, controls, floor
    if (room := controls.mean() - floor.mean()) <= 0:
        return statistics.estimate()
    value = (gm.mean() - floor.mean()) / room
    if min(map(len, groups)) < 2:
        return statistics.estimate(value, n=len(gm))
    slopes = np.array([1, -value, value - 1]) / room
    margins = [(x := statistics.t_interval(group))["high"] - x["value"] for group in groups]
    half = np.linalg.norm(slopes * margins)
    return statistics.estimate(value, value - half, value + half, len(gm))


def _values(members: list[Member], *path: str) -> np.ndarray:
    """One for each member, or none if any lacks it: the rest would be a selection."""
    found = [card_entry(member, *path, "value") for member in members]
    return np.array([] if None in found else found, float)
