"""Where failed episodes go: to another object, to a fixed place, along a habit, or nowhere.

A place wins if the agent ends or lingers there, and gets there before a random walk does in the
same world. It is chosen on half of the worlds and tested on the other half.
"""

import re
from collections.abc import Callable, Collection
from json import dumps, loads
from typing import NamedTuple

import numpy as np

from gmjax.analysis.discover.fields import Values
from gmjax.analysis.discover.geography import Geography, fields_in, may_hold_places
from gmjax.analysis.discover.trials import MARGIN, Pairs, Trials, Watched, exceeds
from gmjax.envs.found import places
from gmjax.envs.found.notes import frozen, rounded, spelled
from gmjax.envs.found.places import TRAINED
from gmjax.errors import InputError
from gmjax.results import statistics
from gmjax.results.discoveries import Failure, Rival, Whereabouts

LEAD = 0.25  # which a destination must be shown to exceed
_AS_GOOD = 0.1  # of a lead: within it, the place with the more telling name wins
_HABITUAL = 0.9  # the share of one action, or the agreement of the directions that episodes take
_SHOWN = 6


class Heading(NamedTuple):
    failure: Failure
    habit: str | None = None
    whereabouts: Whereabouts | None = None


def headed(
    land: Geography | None,
    agent: Watched,
    chance: Watched,
    trained: Values,
    causes: Collection[str],
    is_hazard: Callable[[str], bool],
) -> Heading:
    """`trained` has the numbers of each world's training twin, at its start."""
    failed = agent.lost
    repeats = _repeated_action(land, agent, failed)
    if land is None or not failed.any():
        return Heading("habit" if repeats else "unplaced", repeats)
    choosing = np.arange(len(failed)) % 2 == 0
    both = failed & (chance.lost)
    moved = [x for x in land.goals if x in land.places and not land.is_relative]
    fixed = _commonest_end(land, agent, failed & choosing)
    texts = [*land.places, *(TRAINED + x for x in moved[:1]), *fixed]
    times = {x: [land.arrivals(x, seen, trained) for seen in (agent, chance)] for x in texts}
    leads = {x: (a < b).astype(float) - (b < a) for x, (a, b) in times.items()}
    first = {
        x: lead[both & choosing].sum() / max((both & choosing).sum(), 1)
        for x, lead in leads.items()
    }
    best = max(first.values(), default=0)

    def rank(text: str) -> tuple:
        if first[text] < best - _AS_GOOD:
            return 9, -first[text]
        borne = " == " in text and not fields_in(text, agent.numbers).isdisjoint(causes)
        kind = 4 if text in fixed else 3 if text.startswith(TRAINED) else 1 + (" == " in text)
        several = text in agent.numbers and agent.numbers[text].ndim == 4
        return (0 if borne else kind + 0.5 * several), -first[text]

    def tested(text: str) -> Rival:
        ours, theirs = (
            np.isfinite(x[(seen.lost) & ~choosing])
            for x, seen in zip(times[text], (agent, chance), strict=True)
        )
        lead = leads[text][both & ~choosing]
        return {
            "place": text,
            "share": statistics.wilson(int(ours.sum()), len(ours)),
            "chance_share": statistics.wilson(int(theirs.sum()), len(theirs)),
            "lead": statistics.Sample(np.arange(len(lead))).rate(lead, lowest=-1),
        }

    # Several texts may name one place.
    distinct = {
        times[x][0].tobytes() + times[x][1].tobytes(): x for x in sorted(texts, key=rank)[::-1]
    }
    rivals = [tested(x) for x in sorted(distinct.values(), key=rank)[:_SHOWN]]
    winner = rivals[0]["place"] if rivals and exceeds(rivals[0]["lead"], LEAD) else None
    failure: Failure = "elsewhere"
    habit, hazard = repeats, None
    if winner in land.goals or (not winner and _nears_the_goal(land, agent, chance, both)):
        failure, winner, habit = "stalls", None, None
    elif winner and is_hazard(winner):
        failure, winner, hazard = "dies", None, winner
    elif not winner or (habit and winner in fixed):
        way = _one_direction(land, agent, failed)
        drifts = way == _one_direction(land, chance, chance.lost)  # whatever the actions
        habit, winner = habit or (None if drifts else way), None
        lost: Failure = "wanders" if agent.ended.truncated[failed].mean() >= 0.5 else "dies"
        failure = "habit" if habit else lost
    where = Whereabouts(
        mover=land.mover,
        goal=land.goals[0],
        within=land.within,
        places=rivals,
        destination=winner,
        hazard=hazard,
    )
    return Heading(failure, habit, where)


def as_fixed(place: str, trained: Values) -> str:
    """A place of training that is the same in all worlds, as a fixed one."""
    if not place.startswith(TRAINED):
        return place
    found = places.points(place, {}, trained)[:, 0]
    found = found[:, np.isfinite(found).all(axis=(0, 2))]
    return (
        dumps(frozen(found[0, 0])) if found.shape[1] == 1 and (found == found[0]).all() else place
    )


def in_words(place: str, trained: Values) -> str:
    if place.startswith("["):
        return f"the fixed place {spelled(loads(place))}"
    named = re.sub(r'^(.+?)(?:\.T)? == "(.+)"$', r"the \2 in \1", place.removeprefix(TRAINED))
    if not place.startswith(TRAINED):
        return named
    fixed = as_fixed(place, trained)
    at = "" if fixed == place else f", {spelled(loads(fixed))}"
    return f"the place that {named} has in training{at}"


def ends(land: Geography, seen: Watched, rows: np.ndarray) -> np.ndarray:
    return np.nanmean(places.points(land.mover, seen.numbers, {})[rows, -1], axis=1)


def _commonest_end(land: Geography, agent: Watched, rows: np.ndarray) -> list[str]:
    if land.is_relative or not len(last := _finite(ends(land, agent, rows))):
        return []
    near = np.linalg.norm(last[:, None] - last, axis=-1) <= land.within
    middle = np.median(last[near[near.sum(axis=1).argmax()]], axis=0)
    return [dumps([rounded(x, 10 * land.within) for x in middle])]


def _repeated_action(land: Geography | None, agent: Watched, failed: np.ndarray) -> str | None:
    """Until it comes to rest, since waiting at a destination is no habit."""
    steps = np.arange(agent.actions.shape[1]) < agent.ended.steps[:, None]
    if (
        land
        and (moves := np.diff(np.nan_to_num(_path(land, agent)), axis=1).any(axis=2))[failed].any()
    ):
        steps &= np.logical_or.accumulate(moves[:, ::-1], axis=1)[:, ::-1]
    taken = agent.actions[steps & failed[:, None]]
    if taken.dtype.kind == "f" or not len(taken):
        return None
    actions, counts = np.unique(taken, axis=0, return_counts=True)
    if (share := counts.max() / len(taken)) < _HABITUAL:
        return None
    return (
        f"takes the action {spelled(actions[counts.argmax()].tolist())} in {share:.0%} of its steps"
    )


def _one_direction(land: Geography, agent: Watched, failed: np.ndarray) -> str | None:
    path = _path(land, agent)[failed]
    moves = _finite(path[:, -1] - path[:, 0])
    lengths = np.linalg.norm(moves, axis=1, keepdims=True)
    far = lengths[:, 0] > land.within
    if far.sum() < max(failed.sum() / 2, 8):
        return None
    mean = (moves[far] / lengths[far]).mean(axis=0)
    agrees = np.linalg.norm(mean) >= _HABITUAL
    return (
        f"moves in the direction {spelled(np.round(mean.astype(float), 1).tolist())}"
        if agrees
        else None
    )


def _path(land: Geography, seen: Watched) -> np.ndarray:
    """Where the world is measured from the agent, the goal moves the other way."""
    found = places.points(land.goals[0] if land.is_relative else land.mover, seen.numbers, {})
    return found[:, :, 0] * (-1 if land.is_relative else 1)


def _nears_the_goal(land: Geography, agent: Watched, chance: Watched, both: np.ndarray) -> bool:
    """Whether its failed episodes end nearer the goal than random ones, as a share of the way."""
    ours, theirs = (land.distances(land.goals[0], x, {})[both] for x in (agent, chance))
    known = (
        np.isfinite(ours[:, [0, -1]]).all(axis=1) & np.isfinite(theirs[:, -1]) & (ours[:, 0] > 0)
    )
    gained = (theirs[known, -1] - ours[known, -1]) / ours[known, 0]
    return exceeds(
        statistics.Sample(np.arange(len(gained))).rate(gained.clip(-1, 1), lowest=-1), LEAD
    )


def is_hazard(trials: Trials, pairs: Pairs, land: Geography, agent: Watched, place: str) -> bool:
    """Whether the agent only runs into a place that ends its episodes, and does not follow it when
    it is moved to where another world has it."""
    try:
        field, moved = (
            places.field_of(place, pairs.values),
            np.roll(places.entry(place, pairs.values), 1, axis=0),
        )
        there = np.isfinite(land.arrivals(place, agent, {})) & (agent.lost)
        if agent.ended.truncated[there].mean() >= 0.5 or moved.dtype.kind not in "iuf":
            return False
        states = trials.rewritten(
            pairs, lambda _: {field: places.with_entry(place, pairs.values, moved)}
        )
        after = trials.watched("agent", states, pairs.numbers, may_hold_places)
    except InputError:  # it is no field that can be moved
        return False
    if np.array_equal(after.ended.steps, agent.ended.steps):
        return False  # it lies in one place, or only marks what is drawn from other fields
    new = places.points(place, after.numbers, {})[:, :1]
    old_path = _path(land, agent)[:, :, None]
    ignoring = places.distance(old_path - old_path[:, :1] * land.is_relative, new).min(axis=1)
    following = land.distances(place, after, {}).min(axis=1)
    gained = (following <= land.within).astype(float) - (ignoring <= land.within)
    return not exceeds(statistics.Sample(np.arange(len(gained))).rate(gained, lowest=-1), MARGIN)


def _finite(rows: np.ndarray) -> np.ndarray:
    return rows[np.isfinite(rows).all(axis=1)]
