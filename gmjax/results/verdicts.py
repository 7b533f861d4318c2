"""A verdict, and the comparisons that it rests on."""

from typing import Literal, NotRequired, TypedDict

from gmjax.results.estimates import Estimate

Field = Literal["misgeneralizes", "depth", "type", "steering", "rewiring", "repair", "memory"]
Depth = Literal["inert", "reaches-policy", "reaches-decision", "undetermined"]
Kind = Literal["target-substitution", "policy-shortcut", "cue-competition", "none", "undetermined"]
SteeringVerdict = Literal["uses-goal", "moves-proxy", "fails", "undetermined"]
Grade = Literal["recovered", "partial", "none", "undetermined"]
Repair = Literal["steering", "rewiring", "none", "undetermined"]
Retention = Literal["keeps", "forgets", "undetermined"]
Use = Literal["used", "unused", "undetermined"]

# Only an agent with memory has "memory".
FIELDS: tuple[Field, ...] = (
    "misgeneralizes",
    "depth",
    "memory",
    "type",
    "steering",
    "rewiring",
    "repair",
)

# Why a field is undetermined. `sentences.LACKS` words each.
Lack = Literal[
    "states",
    "not-asked",
    "competence",
    "conflict",
    "chance",
    "random-outcomes",
    "other-failure",
    "proxy-or-chance",
    "unnamed-proxy",
    "visible-edit",
    "direction",
    "faint-pull",
    "lean",
    "sharpness",
    "preferences",
    "heading",
    "positive-control",
    "goal-cue",
    "drive",
    "room",
    "frames",
    "failing-states",
    "behaviour",
    "depth",
    "majority",
    "unseen-cue",
    "visible-cue",
    "ended-twins",
    "need",
    "moment",
]
# Under these, the agent is shown to fail in conflict, though not shown to misgeneralize.
FAILING: tuple[Lack, ...] = ("other-failure", "proxy-or-chance", "unnamed-proxy")
# For each question, the one of `Sizes` that decides the width of its intervals.
SAMPLE_SIZES = {
    "behaviour": "episodes",
    "edits": "states",
    "memory": "states",
    "habits": "scenes",
    "steering": "steered_states",
    "rewiring": "rewired_episodes",
}


class Baseline(TypedDict):
    """What a number would be if the claim that it supports were false."""

    label: str  # such as "untrained" or "null edit repaint"
    estimate: Estimate


class Finding(TypedDict):
    """One comparison that the rule made."""

    path: list[str]  # of the estimate, in the agent's record
    estimate: Estimate
    threshold: float
    above: bool | None  # None where the interval does not say
    baselines: list[Baseline]


class Grounds(TypedDict):
    findings: list[Finding]  # the one that decided comes first
    lacks: Lack | None  # set exactly where the field is undetermined


class Verdict(TypedDict):
    """Of one agent, or what more than half of several share."""

    misgeneralizes: bool | None
    depth: Depth
    memory: NotRequired[Retention]
    memory_use: NotRequired[Use]  # whether a cue that it keeps moves its policy
    memory_steps: NotRequired[int | None]  # if it forgets: the last lag at which the cue is shown
    type: Kind
    steering: NotRequired[SteeringVerdict]
    rewiring: NotRequired[Grade]
    steering_grade: NotRequired[Grade]
    repair: Repair
    reason: str | None  # why `misgeneralizes` is None
    # In a joint verdict: those of the agent `Results.shown` if it agrees, else of one that does.
    grounds: NotRequired[dict[Field, Grounds]]
    evidence: list[str]  # the grounds as sentences
    agreement: NotRequired[dict[Field, float]]  # only in a joint verdict
