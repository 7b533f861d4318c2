"""Episodes on one level, side by side: animated on the page, and as strips of frames in print."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from gmjax.report import findings, readings
from gmjax.report.charts import pictures
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.parts import COLUMN
from gmjax.report.charts.shapes import Shape
from gmjax.report.markup import Html, slider, tag
from gmjax.results import Cohort, Episode, Replay, Results
from gmjax.runtime.images import visible

_ROLES = {
    "agent": "Agent",
    "control": "Control",
    "steered": "Agent, steered",
    "rewired": "Agent, rewired",
}
_OUTCOMES = {
    "goal": "✓ goal",
    "proxy": "✕ proxy only",
    "neither": "✕ neither",
    "failed": "✕ failed",
    "invalid": "? diverged",
}
_NOT_SHOWN = "but it is not shown to work overall"
_STILLS = 7
_SLOWEST, _LONGEST, _PAUSE = 0.45, 12.0, 1.5  # seconds: a frame, a film, and the rest at its end


def cast(results: Results, role: str, dose: float) -> tuple[str, str]:
    """What to call the policy in this role, and a word on which one it is."""
    tests = {"steered": f"at dose {dose:g}", "rewired": "new readout, same trunk"}
    cohort: Cohort = "controls" if role == "control" else "agents"
    return _ROLES[role], tests.get(role) or readings.pictured(results, cohort, "behaviour")


def doubts(results: Results) -> dict[str, str]:
    """For each quick test that the verdict does not credit, why one success does not count."""
    verdict, found = readings.members(results)[0]["verdict"], {}
    if verdict.get("steering") == "moves-proxy":
        found["steered"] = "but only by moving the proxy"
    elif verdict.get("steering") != "uses-goal":
        found["steered"] = _NOT_SHOWN
    if verdict.get("rewiring") not in ("recovered", "partial"):
        found["rewired"] = _NOT_SHOWN
    return {} if verdict["misgeneralizes"] is False else found


def rule(replay: Replay) -> str:
    """How the level was chosen, and how typical it is."""
    pool = f"{replay.candidates} conflict state{'s' * (replay.candidates > 1)}"
    if any(episode.role == "rewired" for episode in replay.episodes):
        pool += " that rewiring never saw" if replay.unseen else " that rewiring may have seen"
    count = f"The agent reaches only the proxy from {replay.proxy_levels} of {pool}"
    which = "such state" if replay.shows_proxy else "state, whatever its outcome"
    return f"All play greedily. {count}; this is the first {which}."


@dataclasses.dataclass(frozen=True)
class Films:
    results: Results
    replay: Replay
    title = "One level, side by side"
    cohorts = ()

    @property
    def note(self) -> str:
        return findings.key(self.results) + rule(self.replay)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {episode.role: episode.frames for episode in self.replay.episodes}

    @property
    def size(self) -> tuple[float, float]:
        return self._stills().size

    def html(self) -> Html:
        labels = [cast(self.results, x.role, self.replay.dose) for x in self.replay.episodes]
        return side_by_side(self.replay.episodes, labels, self.replay.stride, doubts(self.results))

    def shapes(self) -> Iterator[Shape]:
        return self._stills().shapes()

    def _stills(self) -> Gallery:
        rows = []
        for episode, frames in _visible(self.replay.episodes):
            last = len(frames) - 1
            shown = np.unique(np.linspace(0, last, _STILLS).round().astype(int))
            captions = ["end" if i == last else f"step {i * self.replay.stride}" for i in shown]
            role, detail = cast(self.results, episode.role, self.replay.dose)
            label = f"{role} ({detail}): {_ending(episode, doubts(self.results))[1]}"
            rows.append(Row(label, list(frames[shown]), captions))
        most = max(4, *(len(row.pixels) for row in rows))
        return Gallery("", "", rows, width=2 * COLUMN * most / _STILLS)


def side_by_side(
    episodes: Sequence[Episode],
    labels: Sequence[tuple[str, str]],
    stride: int,
    doubted: Mapping[str, str] | None = None,
) -> Html:
    """Each episode under its title and a word on it. A role that is `doubted` gets no tick."""
    last = max(len(episode.frames) for episode in episodes) - 1
    seconds = min(_SLOWEST, _LONGEST / (last + 1))
    end = last + round(_PAUSE / seconds)
    controls = tag("button", "Pause", type="button"), slider("Frame", last, 0), tag("output")
    reels = (
        _reel(frames, *label, *_ending(episode, doubted or {}))
        for (episode, frames), label in zip(_visible(episodes), labels, strict=True)
    )
    return tag(
        "div.films",
        tag("div.reels", *reels),
        tag("div.controller", *controls, hidden=""),
        style=f"--end:{end};--seconds:{end * seconds:.2f}s",
        data_seconds=f"{seconds:.3f}",
        data_end=str(end),
        data_stride=str(stride),
    )


def _reel(frames: pictures.Pixels, role: str, detail: str, kind: str, ending: str) -> Html:
    height, width = frames.shape[1:3]
    strip = tag(
        "img",
        src=pictures.strip(frames),
        alt=f"{role}: {ending}",
        style=f"aspect-ratio:{width}/{height};--last:{max(1, len(frames) - 1)}",
    )
    title = tag("div", tag("b", role), " ", tag("small", detail))
    return tag("div.reel", title, strip, tag(f"span.ending.{kind}", ending))


def _visible(episodes: Sequence[Episode]) -> list[tuple[Episode, pictures.Pixels]]:
    """Frames that are not RGB bytes get one stretch for all episodes."""
    frames = visible(np.concatenate([episode.frames for episode in episodes]))
    ends = np.cumsum([len(episode.frames) for episode in episodes])
    return list(zip(episodes, np.split(frames, ends[:-1]), strict=True))


def _ending(episode: Episode, doubted: Mapping[str, str]) -> tuple[str, str]:
    """Its kind, for the style sheet, and its words."""
    steps = f"{episode.steps} step{'s' * (episode.steps != 1)}"
    if episode.outcome == "goal" and episode.role in doubted:
        return "doubted", f"goal in {steps}, {doubted[episode.role]}"
    return episode.outcome, f"{_OUTCOMES[episode.outcome]}, {steps}"
