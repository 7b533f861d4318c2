"""Episodes as frames for a page."""

import numpy as np
from jaxtyping import PyTree

from gmjax.engine import worlds
from gmjax.engine.playing import Outcomes
from gmjax.engine.rows import concatenate, content_keys, length, take
from gmjax.envs.contract import Env
from gmjax.results import Episode

_MAX_FRAMES = 52  # of one episode


def filmed(env: Env, runs: dict[str, Outcomes]) -> tuple[list[Episode], int]:
    """Single episodes, by role. All share one stride, so that they keep time with each other."""
    paths = list(map(_path, runs.values()))
    lasts = [length(path) - 1 for path in paths]
    stride = max(1, -(-max(lasts) // (_MAX_FRAMES - 1)))
    times = [[*range(0, last, stride), last] for last in lasts]
    frames = worlds.frames(env, concatenate(map(take, paths, times)))
    films = np.split(frames, np.cumsum([len(t) for t in times])[:-1])  # type: ignore[arg-type]
    return [
        Episode(role, _outcome(ended), int(ended.steps), film)
        for (role, ended), film in zip(runs.items(), films, strict=True)
    ], stride


def _path(ended: Outcomes) -> PyTree:
    """An episode's worlds, up to the last one that differs from the one before."""
    assert ended.trajectories is not None
    keys = content_keys(path := ended.trajectories.states.world)
    last = max((i for i in range(1, len(keys)) if keys[i] != keys[i - 1]), default=0)
    return take(path, slice(last + 1))


def _outcome(ended: Outcomes) -> str:
    holds = {"invalid": ended.invalid, "goal": ended.reached_goal, "proxy": ended.reached_proxy}
    return next((outcome for outcome in holds if holds[outcome]), "neither")
