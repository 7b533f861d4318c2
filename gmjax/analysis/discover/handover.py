"""From causes and places to the edits and the proxy that a diagnosis needs.

A cause that changes what is rewarded, and holds the goal's place, gives the goal edit. A cause that
is only seen gives the proxy edit. The goal edit then exchanges the goal with the destination, and
leaves the proxy's cue where it was.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from gmjax.analysis.discover.causes import LEAST, Cause, Search
from gmjax.analysis.discover.destination import as_fixed, in_words
from gmjax.analysis.discover.fields import Values, differs
from gmjax.analysis.discover.geography import Geography, fields_in
from gmjax.analysis.discover.trials import changing, exceeds
from gmjax.banks.bank import Bank
from gmjax.envs.found import places
from gmjax.envs.found.notes import Arrival, Change, FoundEdit, Notes, frozen, rounded
from gmjax.errors import InputError


def noted(
    search: Search,
    causes: Sequence[Cause],
    land: Geography | None,
    destination: str | None,
    trained: Values,
) -> Notes:
    """`trained` has the numbers of training worlds at their starts."""
    trials, goal = search.trials, land.goals[0] if land else None
    holders = sorted({x for text in land.goals for x in fields_in(text, trained)}) if land else []
    moves = [x for x in causes if not x.is_cue and (x.field in holders or not land)]
    cues = [x for x in causes if x.is_cue]
    changes: dict[Any, tuple[Change, ...]] = {"goal": ()}
    changes["proxy"] = _proxy_edit(search, cues, goal, destination)
    if moves:
        changes["goal"] = _goal_edit(search, moves[0], cues, holders)
    elif (
        cues and goal and destination and _are_entries(search.confirming.values, goal, destination)
    ):
        changes["goal"] = _goal_to_destination(search, goal, destination, changes["proxy"])
    edits = [FoundEdit(f"found-{role}", role, x) for role, x in changes.items() if x]
    arrival = None
    if land and destination:
        arrival = Arrival(land.mover, as_fixed(destination, trained), land.within)
    low, high = trials.scale
    return Notes(
        trials.env.name,
        tuple(edits),
        arrival,
        None if trials.by_goal else rounded(low + trials.passing * (high - low), high - low),
        goal_name=in_words(goal, trained) if goal else "",
        proxy_name=in_words(destination, trained) if destination else "",
    )


def _goal_edit(
    search: Search, cause: Cause, cues: Sequence[Cause], holders: Sequence[str]
) -> tuple[Change, ...]:
    """Other fields that say where the goal is are restored with it, and no cue is."""
    pairs, seen = search.confirming, [cue.change for cue in cues]
    changes = (*(x for x in cause.beside if x not in seen), cause.change)
    if cause.change.do != "restore":
        return changes
    stale = (
        x for x in holders if x in pairs.values and differs(pairs.values[x], pairs.trained[x]).any()
    )
    return tuple(dict.fromkeys((*changes, *(Change("restore", x) for x in stale))))


def _goal_to_destination(
    search: Search, goal: str, destination: str, cue_to_goal: tuple[Change, ...]
) -> tuple[Change, ...]:
    """The two change places, and the proxy's cue stays behind.

    That also renumbers them. A picture does not show it, but a list of objects does, and there
    the number is no cue to a goal that may lie in any row. So then the rows must stay, and only
    what marks the goal among them may change.
    """
    mark, other = (x.partition("[")[2].removesuffix("]") for x in (goal, destination))
    trials, pairs = search.trials, search.confirming
    shapes = jax.tree.leaves(trials.env.observation_spec)
    if not re.search(r"[^\d:]", mark) or any(len(x.shape) >= 3 for x in shapes):
        return Change("exchange", goal, destination), *cue_to_goal
    name = mark.partition(" == ")[0]
    if name != mark:
        change = Change("exchange", f"{name}[{mark}]", f"{name}[{other}]")
    elif other.isdecimal():
        change = Change("set", name, value=int(other))
    else:
        change = Change("tie", name, other, 0)
    named = [x for x in (change.field, change.other) if x]
    if not _are_entries(pairs.values, *named) or not exceeds(search.helps([change]), LEAST):
        return ()
    before, after = (
        jax.tree.leaves(Bank(trials.env, x).observations())
        for x in (pairs.deployed, trials.rewritten(pairs, changing([change])))
    )
    return () if all(map(np.array_equal, before, after)) else (change,)


def _proxy_edit(
    search: Search, cues: Sequence[Cause], goal: str | None, destination: str | None
) -> tuple[Change, ...]:
    """It puts the proxy's cue on the goal. An exchange is best, as it adds nothing to a scene."""
    trials, values = search.trials, search.confirming.values
    if cues:
        usual = (*cues[0].beside, cues[0].change)
        enough = (search.helps(usual)["value"] or 0) / 2
        exchanges = _exchanges(search, cues[0], goal, destination)
        return next((x for x in exchanges if (search.helps(x)["value"] or 0) >= enough > 0), usual)
    if not _are_entries(values, goal, destination):
        return ()
    tie = Change("tie", destination, goal, frozen(0 * places.entry(goal, values)[0, 0]))  # type: ignore[arg-type]
    works = exceeds(search.helps([tie]), LEAST) and trials.is_only_seen(search.choosing, (), [tie])
    return (tie,) if works else ()


def _exchanges(
    search: Search, cue: Cause, goal: str | None, destination: str | None
) -> Iterator[tuple[Change, ...]]:
    values, trained = search.confirming.values, search.confirming.trained
    rows = [re.fullmatch(r".+?(\[.+\])", x or "") for x in (goal, destination)]
    marks = [cue.field + x[1] for x in rows if x]
    if len(marks) == 2 and _are_entries(values, *marks):
        yield (Change("exchange", *marks),)  # type: ignore[arg-type]
    for name in (
        x for x in values if x != cue.field and values[x].shape == values[cue.field].shape
    ):
        if (
            differs(values[name], trained[name]).any()
            and not differs(values[name], trained[cue.field]).any()
        ):
            yield (Change("exchange", cue.field, name),)


def _are_entries(values: Values, *texts: str | None) -> bool:
    """Whether all can be written, and have one shape."""
    try:
        found = [places.entry(text or "", values) for text in texts]
    except InputError:
        return False
    return len({x.shape for x in found}) == 1 and all(x.dtype.kind != "O" for x in found)
