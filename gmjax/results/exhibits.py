"""The arrays behind a report's pictures, which results.json leaves out."""

from typing import Any, NamedTuple

# Under a question: pictures from one member of each cohort, by cohort and name. Under "level": its
# `Replay` and `PolicyMap`. Under "states": each cohort's list of `StateValues`.
Exhibits = dict[str, dict[str, Any]]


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
