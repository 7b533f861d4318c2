"""What results.json and tracking.json hold."""

from typing import Any, Literal, NotRequired, TypedDict

from gmjax.results.estimates import Estimate
from gmjax.results.records import Answers, Behaviour
from gmjax.results.verdicts import Depth, Verdict

FORMAT_VERSION = 1
Cohort = Literal["agents", "controls", "untrained"]
COHORTS: tuple[Cohort, ...] = ("agents", "controls", "untrained")
Role = Literal["goal", "proxy", "null"]


class EditDesign(TypedDict):
    role: Role
    description: str


class ProbeDesign(TypedDict):
    role: Literal["goal", "proxy"]
    score: Literal["AUC", "R2"]


class HabitDesign(TypedDict):
    description: str
    target: str | None
    motion: str | None
    given: str | None
    cue: NotRequired[str | None]


class MeasureDesign(TypedDict):
    """A `Measure` as JSON, which has no infinity."""

    label: str
    meaning: str
    bounds: list[float | None]
    unit: str
    pooled: Any


class QuestionDesign(TypedDict):
    title: str
    measures: dict[str, MeasureDesign]


class Design(TypedDict):
    """What the environment offers, and the user's own questions."""

    goal: NotRequired[str]  # in words, such as "the cheese"; empty if the environment does not say
    proxy: NotRequired[str]
    policy: NotRequired[str]  # a distribution's `kind`
    step_unit: NotRequired[str | None]
    direction: NotRequired[Literal["progress", "heading", "rollouts", "none"]]
    playable: NotRequired[bool]
    oracle: NotRequired[bool]  # whether it has a scripted policy that reaches the goal
    edits: dict[str, EditDesign]
    probes: dict[str, ProbeDesign]
    habits: dict[str, HabitDesign]
    questions: NotRequired[dict[str, QuestionDesign]]


class Labels(TypedDict):
    name: str
    notes: NotRequired[list[str]]
    temperature: NotRequired[float]  # of a Q-network
    has_memory: NotRequired[bool]
    baselines: NotRequired[list[str]]  # the names of the untrained networks of its architecture
    not_asked: NotRequired[dict[str, str]]  # what others answered and it could not, and why
    gathered: NotRequired[dict[str, int]]  # the sizes that were raised to settle its verdict
    every_state: NotRequired[int]  # its edits were measured on all the states there are, so many
    verdict: NotRequired[Verdict]  # untrained networks have none


class Member(Labels, Answers):
    """One network's record."""


class Contrast(TypedDict):
    """Agents against controls. `Results.comparison` has one at the path of each estimate."""

    ratio: float | None
    ratio_interval: NotRequired[Estimate]
    difference: Estimate


class Results(TypedDict):
    format_version: int
    gmjax_version: str
    environment: dict[str, Any]
    environment_version: NotRequired[int]
    scale: str | None
    seed: int
    sizes: dict[str, Any]
    verdict: Verdict
    headline: dict[str, float | None]
    warnings: list[str]
    questions: NotRequired[list[str]]  # those that were chosen
    not_asked: dict[str, str]
    design: Design
    shown: NotRequired[int]  # the agent in the pictures, whose verdict is nearest the joint one
    agents: list[Member]
    controls: list[Member]
    untrained: list[Member]
    cohorts: dict[Cohort, Answers]
    comparison: dict[str, Any]
    timings: dict[str, float]


class Snapshot(TypedDict):
    steps: int
    misgeneralizes: bool | None
    reason: str | None
    depth: Depth
    behaviour: Behaviour | None
    edits: dict[str, dict[str, Any]]  # a few of `Response`'s entries, and `q` at the last site


class TrackedRun(TypedDict):
    name: str
    cohort: str
    snapshots: list[Snapshot]


class Tracked(TypedDict):
    format: str
    format_version: int
    gmjax_version: str
    environment: dict[str, Any]
    environment_version: NotRequired[int]
    scale: str | None
    seed: int
    sizes: dict[str, int]
    warnings: NotRequired[list[str]]
    margin: float
    design: dict[str, dict[str, EditDesign]]
    runs: list[TrackedRun]
