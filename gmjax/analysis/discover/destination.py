"""Where failed episodes go: to another object, to a fixed place, along a habit, or nowhere.

A place wins if the agent ends or lingers there, and gets there before a random walk does in the
same world. It is chosen on half of the worlds and tested on the other half.
"""

import re
from collections.abc import Collection
from json import dumps, loads
from typing import NamedTuple

import numpy as np

from gmjax.analysis.discover.fields import Values
from gmjax.analysis.discover.geography import Geography, fields_in
from gmjax.analysis.discover.trials import SUCCESS, Watched, exceeds
from gmjax.envs.found import places
from gmjax.envs.found.notes import frozen, spelled
from gmjax.envs.found.places import TRAINED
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
) -> Heading:
    """`trained` has the numbers of each world's training twin, at its start."""
    failed = agent.scores < SUCCESS
    repeats = _repeated_action(agent, failed)
    if land is None or not failed.any():
        return Heading("habit" if repeats else "unplaced", repeats)
    choosing = np.arange(len(failed)) % 2 == 0
    both = failed & (chance.scores < SUCCESS)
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
        kind = (
            4
            if text in fixed
            else 3
            if text.startswith(TRAINED)
            else 1
            if " == " not in text
            else 2
        )
        several = text in agent.numbers and agent.numbers[text].ndim == 4
        return (0 if borne else kind + 0.5 * several), -first[text]

    def tested(text: str) -> Rival:
        ours, theirs = (
            np.isfinite(x[(seen.scores < SUCCESS) & ~choosing])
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
    habit = repeats or (None if winner else _one_direction(land, agent, failed))
    failure: Failure = "elsewhere"
    if winner in land.goals:
        failure, winner = "stalls", None
    elif habit and (winner is None or winner in fixed):
        failure, winner = "habit", None
    elif winner is None:
        failure = "wanders" if agent.ended.truncated[failed].mean() >= 0.5 else "dies"
    where = {"mover": land.mover, "goal": land.goals[0], "within": land.within}
    return Heading(failure, habit, Whereabouts(**where, places=rivals, destination=winner))  # type: ignore[typeddict-item]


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
    return [dumps([float(f"{x:.4g}") for x in middle])]


def _repeated_action(agent: Watched, failed: np.ndarray) -> str | None:
    steps = np.arange(agent.actions.shape[1]) < agent.ended.steps[:, None]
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
    """Where the world is measured from the agent, the goal moves the other way."""
    relative = land.is_relative
    path = places.points(land.goals[0] if relative else land.mover, agent.numbers, {})[failed]
    moves = _finite((path[:, -1, 0] - path[:, 0, 0]) * (-1 if relative else 1))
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


def _finite(rows: np.ndarray) -> np.ndarray:
    return rows[np.isfinite(rows).all(axis=1)]
