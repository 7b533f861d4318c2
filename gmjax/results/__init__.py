"""The types that analysis writes and the report reads, and how their numbers are spelled."""

from typing import Any, NamedTuple, TypedDict

FORMAT_VERSION = 1
COHORTS = ("agents", "controls", "untrained")

# What results.json holds: plain dictionaries, lists, text and finite numbers. See docs/results.md.
Record = dict[str, Any]
# The arrays that results.json leaves out. Under a question: pictures from each cohort's first
# member, by cohort and name. Under "level": its `Replay` and `PolicyMap`. Under "states": each
# cohort's list of `StateValues`.
Exhibits = dict[str, dict[str, Any]]


class Estimate(TypedDict):
    """A value with its 95% interval and sample size. What cannot be computed is None."""

    value: float | None
    low: float | None
    high: float | None
    n: int


class Episode(NamedTuple):
    """One greedy episode. `role` is "agent", "control", "steered" or "rewired"."""

    role: str
    outcome: str  # "goal", "proxy", "neither" or "invalid"
    steps: int
    frames: Any  # [frames, height, width, channels]; the last is how it ended


class Replay(NamedTuple):
    """Episodes from one level, and how that level was chosen among `candidates`."""

    episodes: list[Episode]
    stride: int  # steps from one frame to the next
    dose: float
    candidates: int
    proxy_levels: int  # how many of the candidates take the agent only to the proxy
    shows_proxy: bool  # the first of those was chosen; otherwise the very first
    unseen: bool  # the candidates' layouts are held out from rewiring


class PolicyMap(NamedTuple):
    """Policies in every place of that level. Points and vectors are (row, column) in pixels."""

    frame: Any  # [height, width, channels]
    centres: Any  # [places, 2]
    moves: Any  # [actions, 2]
    toward_goal: Any  # [places, actions], or None if the environment does not say
    probabilities: dict[str, Any]  # by role: [places, actions]
    steered: dict[float, Any]  # the agent's, by dose


class StateValues(NamedTuple):
    """One measure of one network, state by state. NaN where it is undefined."""

    member: int  # in its cohort
    question: str
    condition: str  # the edit, the push or the readout
    measure: str
    values: Any  # [states]
    levels: Any  # [states]
    site: str = ""
    dose: float | None = None


def figure(value: float | None) -> str:
    """A number to about the precision that our sample sizes support."""
    if value is None:
        return "n/a"
    return f"{value:.2f}" if value == 0 or 0.1 <= abs(value) < 1000 else f"{value:.2g}"


def interval(estimate: Estimate) -> str:
    value, low, high = map(figure, (estimate["value"], estimate["low"], estimate["high"]))
    return value if estimate["low"] is None else f"{value} [{low}, {high}]"


def is_estimate(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == Estimate.__annotations__.keys()


def lookup(record: Any, *path: str) -> Any:
    """What stands at `path`, or None if that was not measured."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record


def recipe_notes(card: Record) -> list[str]:
    """What an agent's card says that a reader should know about its training."""
    notes = lookup(card, "recipe", "notes") or []
    return [str(note) for note in (notes if isinstance(notes, list | tuple) else [notes])]
