"""The arrays behind a report's pictures, which results.json leaves out."""

from typing import Any, NamedTuple

# Under a question: pictures from one member of each cohort, by cohort and name. Under "edits": each
# edit's `Examples`. Under "level": its `Replay` and `PolicyMap`. Under "states": each cohort's list
# of `StateValues`.
Exhibits = dict[str, dict[str, Any]]

# The states that illustrate an edit, each by the share of the others that the edit moves more.
PICKS = {"strongest": 0.0, "strong": 0.1, "typical": 0.5, "weakest": 1.0}


def picked_ranks(count: int) -> list[int]:
    """The place of each of the `PICKS` among so many states, where 0 is the one that moves most."""
    return [round(share * (count - 1)) for share in PICKS.values()]


class Examples(NamedTuple):
    """One edit in all of the bank's states, and in detail in the agent's `PICKS`."""

    moved: dict[str, Any]  # by cohort: [states], NaN where the edit does not show
    rows: Any  # [picks], in the bank
    policies: dict[str, Any]  # by cohort: [picks, before and after, actions]
    frames: Any  # [picks, before and after, height, width, channels], or None
    at_start: bool = False  # with memory, the edit and the frames are of the episode's start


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
