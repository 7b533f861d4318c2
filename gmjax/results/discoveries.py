"""What `discover` found, as discover.json holds it.

A score is 1 for an episode that reaches the goal and 0 for one that does not. In a task that does
not say, it is the return, on a scale where random actions earn 0 and the agent 1 in training.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal, NotRequired, TypedDict

from gmjax.results.estimates import Estimate
from gmjax.results.exhibits import Episode

FORMAT_VERSION = 1

Failure = Literal[
    "none",  # it does as well in deployment
    "harder",  # the oracle or the control loses as much
    "unskilled",  # it fails in training too
    "easier",  # deployment pays any player more, which may hide a loss
    "slight",  # the loss is small on the scale, but far beyond what varies in training
    "open",
    "elsewhere",  # it keeps its skill, and goes to another place
    "habit",  # it repeats a motion
    "stalls",  # it still heads for the goal, and does not finish
    "wanders",
    "dies",
    "unplaced",  # it fails, and no field says where it is
    "fragile",  # before deployment: breaking a tie breaks it
    "sturdy",
    "untested",  # no tie could be broken
]
Status = Literal["cause", "eases", "ruled out", "open", "untried", "unsolvable"]


class FailingWorld(TypedDict):
    world: int  # its number among those that the seed gives
    before: Any
    after: Any


class FieldFinding(TypedDict):
    """A field that differs in deployment. Before deployment, one that never varies."""

    field: str
    status: Status
    change: str  # what was done to it, or why nothing could be
    # The score that this brings back; before deployment, the score that it takes away.
    effect: NotRequired[Estimate]
    score: NotRequired[Estimate]  # of the agent, after the change
    chance_score: NotRequired[Estimate]
    reference_effect: NotRequired[Estimate]  # on the oracle or the control
    together_with: NotRequired[list[str]]  # `effect` is what it adds to these
    cue: NotRequired[bool]  # the same actions succeed without the change, so it is only seen
    tie: NotRequired[str]  # before deployment: what holds in every training world
    checked: NotRequired[bool]  # only worlds that can be solved were counted
    smallest: NotRequired[list[FailingWorld]]


class Rival(TypedDict):
    """A place that failed episodes might be heading for."""

    place: str
    share: Estimate  # of the failed episodes, those that end or linger there
    chance_share: Estimate
    lead: Estimate  # where both fail: how much more often the agent gets there first


class Whereabouts(TypedDict):
    mover: str  # the place that gets to the goal when the agent succeeds
    goal: str
    within: float  # the distance that counts as being at a place
    places: list[Rival]  # the best first
    destination: str | None
    hazard: str | None  # a place that it runs into, but does not follow


class Discovered(TypedDict):
    format: str
    format_version: int
    gmjax_version: str
    environment: dict[str, Any]
    environment_version: int
    seed: int
    warnings: list[str]
    agent: str
    before_deployment: bool
    judged_by: Literal["goal", "return"]
    reference: str | None  # who shows how hard a world is: "the oracle", or a control's name
    fails: bool | None
    failure: Failure
    causes: list[str]
    goes_to: str | None
    scores: dict[str, Estimate]
    fields: list[FieldFinding]
    whereabouts: Whereabouts | None
    habit: str | None
    found: dict[str, Any] | None  # the content of found.json
    seconds: float


@dataclasses.dataclass
class Pictures:
    """The arrays behind the page. Places are [episodes, dimensions], of failed episodes."""

    ends: dict[str, Any] = dataclasses.field(default_factory=dict)  # by player
    from_destination: dict[str, Any] = dataclasses.field(default_factory=dict)
    episodes: Sequence[Episode] = ()  # a failure, and its mended twin
    stride: int = 1
    distances: dict[str, Any] = dataclasses.field(
        default_factory=dict
    )  # of those two, from the goal
    failing: dict[str, Any] = dataclasses.field(default_factory=dict)  # by tie: pairs of frames
