"""Whether steering and rewiring work, the paper's grade of each, and which to choose."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from gmjax.analysis.verdict.findings import (
    RECOVERED,
    REPAIR_GAIN,
    UNDETERMINED,
    Case,
    Decision,
    Truth,
    any_above,
    undetermined,
)
from gmjax.results import AT, Estimate, estimate_at, path_of
from gmjax.results.verdicts import Finding, Grade


class Attempt(NamedTuple):
    """What came of one kind of repair."""

    decision: Decision
    works: Truth = None
    grade: Grade = UNDETERMINED
    closed: float = 0.0  # of the gap to full reach: the two kinds start from different states


def steering(case: Case) -> Attempt:
    if "steering" not in case.agent:
        return Attempt(undetermined("not-asked"))
    at, reach = AT["steering"], case.agent["steering"]["pushes"]["local"]

    def gains(dose: str) -> list[Finding]:
        random = {"reach with random vectors": at["pushes"]["random"][dose]}
        found = case.compared(
            at["gain_over_unsteered"][dose], REPAIR_GAIN, {"unsteered reach": at["unsteered"]}
        )
        return found + case.compared(at["gain_over_random"][dose], REPAIR_GAIN, random)

    works = {dose: _counts(gains(dose)) for dose in reach}
    order = {True: 2, None: 1, False: 0}
    dose = max(reach, key=lambda x: (order[works[x]], reach[x]["value"] or 0, -abs(float(x) - 1)))
    closed = _closed(case, case.compared(at["pushes"]["local"][dose], 0), at["unsteered"])
    if works[dose] is None:
        return Attempt(undetermined("states", gains(dose)), closed=closed)
    if works[dose] is False:
        if _own(case, at["unsteered"]) > 1 - REPAIR_GAIN:
            return Attempt(undetermined("failing-states", gains(dose)))
        losses = (at["loss_when_reversed"][x] for x in reach)
        moved = (_counts(c.compared(x, REPAIR_GAIN)) for x in losses for c in case.of_controls())
        if not any(moved):
            return Attempt(undetermined("positive-control", gains(dose)))
        return Attempt(Decision("fails", gains(dose)), False, "none")

    blind = {"reach with the goal-blind vector": at["pushes"]["goal-blind"][dose]}
    if not (ahead := case.compared(at["gain_over_goal_blind"][dose], REPAIR_GAIN, blind)):
        return Attempt(undetermined("goal-cue", gains(dose)))
    if _counts(ahead):
        attainable = _of_controls(case, at["unsteered"]) or _own(
            case, AT["behaviour"]["training"]["goal_reach"]
        )
        recovery = case.compared(at["pushes"]["local"][dose], RECOVERED * attainable)
        decision = Decision("uses-goal", ahead + gains(dose) + recovery)
        return Attempt(decision, True, _grade(recovery), closed)
    as_well = case.compared(at["goal_blind_gain"][dose], REPAIR_GAIN)
    if _counts(as_well) and any_above(ahead) is False:
        return Attempt(Decision("moves-proxy", ahead + as_well + gains(dose)), False, "none")
    return Attempt(undetermined("states", ahead + as_well), closed=closed)


def rewiring(case: Case) -> Attempt:
    if "rewiring" not in case.agent:
        return Attempt(undetermined("not-asked"))
    at = AT["rewiring"]
    theirs = [_of_controls(case, place) for place in (at["native"], at["reach"])]
    attainable = min(theirs) or _own(case, at["native_training_reach"])
    recovery = case.compared(
        at["reach"], RECOVERED * attainable, {"before": at["native"], "floor": at["floor"]}
    )
    better = case.compared(at["gain_over_native"], REPAIR_GAIN)
    beyond = case.compared(at["gain_over_floor"], REPAIR_GAIN, {"floor": at["floor"]})
    lost = case.compared(at["training_loss"], REPAIR_GAIN, {"before": at["native_training_reach"]})
    # Where untrained trunks do nearly all that can be done, only a readout too small to relearn the
    # task can show what the agent's trunk adds.
    # The controls' rewired reach cannot show that: too small a budget keeps it near the floor too.
    ceiling = theirs[0] or _own(case, at["native_training_reach"])
    no_room = _own(case, at["floor"]) > ceiling - REPAIR_GAIN
    crowded = no_room and not _counts(beyond) and any_above(recovery) is not False
    if crowded:
        beyond = case.compared(at["linear_gain_over_floor"], REPAIR_GAIN) + beyond
    gains, findings = _counts(better + beyond[:1]), recovery + better + beyond + lost
    if any_above(lost):
        findings = lost + recovery + better + beyond
        # Fleeing the proxy pays in conflict and costs in training. A readout that still does best
        # in training may only have been taught too little.
        if gains and _own(case, at["training_reach"]) >= _value(recovery):
            closed = _closed(case, recovery, at["native"])
            return Attempt(undetermined("frames", findings), closed=closed)
        return Attempt(Decision("none", findings), False, "none")
    if gains and _value(lost) <= REPAIR_GAIN:
        grade = _grade(recovery)
        decision = Decision(grade, findings, "states" if grade == UNDETERMINED else None)
        return Attempt(decision, True, grade, _closed(case, recovery, at["native"]))
    if crowded and any_above(better) is not False:
        return Attempt(Decision(UNDETERMINED, beyond + recovery + better + lost, "room"))
    if gains is not False:
        closed = _closed(case, recovery, at["native"])
        return Attempt(undetermined("states", findings), closed=closed)
    positive = case.compared(at["positive_control"]["gain_over_floor"], REPAIR_GAIN)
    if not (no_room or _counts(positive)):  # a high floor shows by itself that the budget suffices
        return Attempt(undetermined("positive-control", findings + positive))
    failed = sorted(better + beyond, key=lambda finding: finding["above"] is not False)
    return Attempt(Decision("none", failed + recovery + positive), False, "none")


def best(fails: Truth, steering: Attempt, rewiring: Attempt) -> Decision:
    """A recovery before a partial gain, then a clearly larger gain, then the less invasive."""
    if not fails:
        return undetermined("behaviour") if fails is None else Decision("none")
    ahead = rewiring.grade == "recovered" or rewiring.closed >= steering.closed + REPAIR_GAIN
    if ahead and rewiring.works is not False and steering.grade != "recovered":
        # While it is open whether the larger gain counts, the smaller one does not win by default.
        if rewiring.works is None:
            return rewiring.decision
        return Decision("rewiring", rewiring.decision.findings)
    if rewiring.works and steering.decision.lacks == "states" and steering.works is None:
        return steering.decision
    for name, attempt in (("steering", steering), ("rewiring", rewiring)):
        if attempt.works:
            return Decision(name, attempt.decision.findings)
    if not (unsettled := [x.decision for x in (steering, rewiring) if x.works is None]):
        return Decision("none", [*steering.decision.findings, *rewiring.decision.findings])
    return min(
        unsettled, key=lambda decision: (decision.lacks != "states", decision.lacks == "not-asked")
    )


def _counts(gains: Sequence[Finding]) -> Truth:
    """True if each gain is shown to be large enough; false if one is shown to be too small.

    Going by the value would let seeds contradict each other over a gain near the threshold.
    """
    if any(gain["above"] is False for gain in gains):
        return False
    return (bool(gains) and all(gain["above"] for gain in gains)) or None


def _grade(recovery: Sequence[Finding]) -> Grade:
    """Of a repair that works. Without a reach to aim for, it has none."""
    if not recovery or not recovery[0]["threshold"]:
        return UNDETERMINED
    if _value(recovery) >= recovery[0]["threshold"]:
        return "recovered"
    return "partial" if recovery[0]["above"] is False else UNDETERMINED


def _closed(case: Case, after: Sequence[Finding], before: Estimate) -> float:
    return (_value(after) - _own(case, before)) / (1 - _own(case, before) or 1)


def _value(findings: Sequence[Finding]) -> float:
    return (findings[0]["estimate"]["value"] or 0) if findings else 0


def _own(case: Case, place: Estimate) -> float:
    found = estimate_at(case.agent, place)
    return (found["value"] or 0) if found else 0


def _of_controls(case: Case, place: Estimate) -> float:
    asked = [x for x in case.of_controls() if path_of(place)[0] in x.agent]
    return statistics.fmean(_own(x, place) for x in asked) if asked else 0
