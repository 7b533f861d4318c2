"""The arrays behind a discovery's page. Nothing here enters the results."""

from collections.abc import Sequence

import numpy as np

from gmjax.analysis.discover import destination, geography
from gmjax.analysis.discover.fields import Values
from gmjax.analysis.discover.geography import Geography
from gmjax.analysis.discover.trials import Pairs, Trials, Watched, changing
from gmjax.analysis.measures import films
from gmjax.analysis.measures.rollouts import with_trajectories
from gmjax.engine import worlds
from gmjax.engine.rows import concatenate, take
from gmjax.envs.found import places
from gmjax.envs.found.notes import Change
from gmjax.results.discoveries import Pictures


def of_ends(
    land: Geography, seen: dict[str, Watched], place: str | None, trained: Values
) -> Pictures:
    """Where each player's failed episodes end: as it is, and measured from the destination."""
    ends, offsets = {}, {}
    for who, one in seen.items():
        failed = one.lost
        mover = places.points(land.mover, one.numbers, trained)[:, -1]
        if not land.is_relative:
            ends[who] = destination.ends(land, one, failed)[:, :2]
        if there := place or (land.goals[0] if not ends else None):
            target = places.points(there, one.numbers, trained)[:, -1]
            both = min(mover.shape[-1], target.shape[-1], 2)
            gaps = np.broadcast_to(
                mover[:, :1, :both] - target[..., :both], (len(failed), target.shape[1], both)
            )
            nearest = np.nan_to_num(np.abs(gaps).sum(-1), nan=np.inf).argmin(axis=1)
            offsets[who] = gaps[np.arange(len(gaps)), nearest][failed]
    return Pictures(ends, offsets)


def with_twins(
    pictures: Pictures,
    trials: Trials,
    pairs: Pairs,
    changes: Sequence[Change],
    land: Geography | None,
) -> Pictures:
    """Adds the first failure that these changes mend, or without any the first failure."""
    before, after = (trials.after("agent", pairs, x) for x in ((), changes))
    if not len(
        rows := np.flatnonzero(
            (before < trials.passing) & ((after >= trials.passing) | (not changes))
        )
    ):
        return pictures
    one = take(pairs, rows[:1])
    roles = ["failure", "mended"][: 1 + bool(changes)]
    starts = concatenate([one.deployed, trials.rewritten(one, changing(changes))][: len(roles)])
    numbers = one.numbers.repeat(len(roles))
    if worlds.has_frames(trials.env):
        ended = with_trajectories(
            trials.env,
            starts,
            lambda x: trials.ended("agent", starts, numbers, x),
            trials.max_steps,
        )
        episodes, stride = films.filmed(
            trials.env, {x: take(ended, i) for i, x in enumerate(roles)}
        )
        episodes = [
            x._replace(outcome="goal" if x.role == "mended" else "failed") for x in episodes
        ]
        pictures.episodes, pictures.stride = episodes, stride
    if land:
        seen = trials.watched("agent", starts, numbers, geography.may_hold_places)
        apart = zip(roles, land.distances(land.goals[0], seen, {}), seen.ended.steps, strict=True)
        pictures.distances = {x: y[: steps + 1] for x, y, steps in apart}
    return pictures
