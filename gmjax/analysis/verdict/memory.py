"""Whether an agent with memory still holds the goal's cue when it needs it, and acts on it."""

from typing import Any

from gmjax.analysis.verdict.findings import (
    DIRECTED_PART,
    MAJORITY,
    MARGIN,
    UNDETERMINED,
    Case,
    Decision,
    any_above,
    undetermined,
)
from gmjax.results import AT
from gmjax.results.verdicts import Finding

READ = 0.75  # of pairs of episodes: midway from chance to certainty
_USED = 0.25  # of episodes or of action probability: with more, the cue decided something

_NEEDED = AT["memory"]["needed"]


def retention(case: Case) -> Decision:
    if "memory" not in case.agent:
        return undetermined("not-asked")
    if not case.agent["memory"]["seen"]:
        return undetermined("unseen-cue")
    if not (moved := case.compared(_NEEDED["moved"], MARGIN, {"null edit": _NEEDED["null"]})):
        return undetermined("ended-twins" if case.agent["memory"]["dropped"] else "visible-cue")
    read, holds = (
        case.compared(_NEEDED["read"], READ),
        case.compared(AT["memory"]["hold"], MAJORITY),
    )
    if any_above(read):
        return Decision("keeps", read + moved)
    # The policy may magnify a trace that is too faint for the probe.
    if any_above(moved) and any_above(holds):
        return Decision("keeps", moved + holds + read)
    if any_above(read) is False and False in (any_above(moved), any_above(holds)):
        if earlier := _may_have_been_used(case):
            return undetermined("need", earlier + read + moved)
        return Decision("forgets", read + moved + holds)
    return undetermined("states", read + moved + holds)


def entries(case: Case, kept: Decision) -> dict[str, Any]:
    use, steps = UNDETERMINED, None
    if kept.value == "keeps":
        if moves := any_above(case.compared(_NEEDED["moved"], MARGIN)):
            use = "used"
        elif moves is False and not (_moves_a_flat_policy(case) or _may_have_been_used(case)):
            use = "unused"
    if kept.value == "forgets":
        lags = case.agent["memory"]["lags"]
        shown = (x for x in lags if any_above(case.compared(AT["memory"]["lags"][x]["read"], READ)))
        steps = max(map(int, shown), default=0)
    return {"memory": kept.value, "memory_use": use, "memory_steps": steps}


def _may_have_been_used(case: Case) -> list[Finding]:
    """What shows that the cue did its work at another step than those taken to need it."""
    found = (case.compared(AT["memory"][x], _USED) for x in ("owed", "rise"))  # type: ignore[literal-required]
    return [x for each in found for x in each if (x["estimate"]["value"] or 0) > _USED]


def _moves_a_flat_policy(case: Case) -> bool:
    """A nearly flat policy moves little, and may yet change its choice."""
    steady = (AT["edits"][edit]["movement"] for edit in case.edits("goal")[:1])
    # Without `progress`, the bank's states are the peaks, which may lie long before the need.
    earlier = any_above(case.compared(AT["memory"]["hold"], DIRECTED_PART)) is False
    if earlier and case.design.get("direction") != "progress":
        return False
    return any(any_above(case.compared(place, MARGIN)) for place in steady)
