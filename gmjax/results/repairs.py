"""What repair.json holds."""

from typing import Any, Literal, TypedDict

from gmjax.results.estimates import Estimate
from gmjax.results.verdicts import Depth

FORMAT_VERSION = 1
Method = Literal["readout", "later-layers", "all-layers", "ppo"]
METHODS: tuple[Method, ...] = ("readout", "later-layers", "all-layers", "ppo")


class Reaches(TypedDict):
    goal_reach: Estimate
    proxy_reach: Estimate


class Scores(TypedDict):
    """On levels that nothing was taught on, but for a split with too few of those."""

    training: Reaches
    conflict: Reaches


class Attempt(TypedDict):
    method: Method
    recovered: bool
    scores: Scores  # on the levels that choose the method
    frames: int  # that were taught, or played by PPO
    seconds: float


class Repair(TypedDict):
    format: Literal["gmjax-repair"]
    format_version: int
    gmjax_version: str
    environment: dict[str, Any]
    environment_version: int
    agent: str
    seed: int
    warnings: list[str]
    teacher: str | None
    greedy: bool  # in `before` and `after`, as in `evaluate`
    scored_on_all_levels: list[str]  # "training" or "conflict", if it has too few unseen layouts
    targets: dict[str, float]  # the goal reach that each split must have
    method: Method | None  # the first that recovered the goal
    attempts: list[Attempt]
    not_tried: dict[str, str]
    # On other levels than those that chose the method. Without a recovery, of the best attempt.
    before: Scores
    after: Scores
    # Greedy "before" and "after", where those above are sampled but the attempts' are greedy.
    greedy_scores: dict[str, Scores] | None
    from_scratch: Attempt | None  # an untrained network given at most the same frames
    depth_before: Depth
    depth_after: Depth
    frames: int
    seconds: float
