"""A Gymnasium task with what `discover` found in it: the same adapter, given more functions."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium
import numpy as np

from gmjax.envs.adapters.gymnasium import attributes, physics
from gmjax.envs.adapters.gymnasium.env import GymnasiumEnv, from_gymnasium
from gmjax.envs.adapters.gymnasium.fields import GymnasiumFields, stacked
from gmjax.envs.contract import Edit, Env
from gmjax.envs.found import places
from gmjax.envs.found.notes import FoundEdit, Notes, made
from gmjax.envs.found.places import Values
from gmjax.envs.found.traced import KEPT_PARTS, MIXED_CONTROL

_KEPT = (*KEPT_PARTS, "make", "observe", "name", "simulators", "workers", "max_steps")
_KEPT_VALUES = ("version", "compatible_versions", "costly_steps", "judged_at_end")
_HELD = "_gmjax_found"  # the attribute of an environment that holds its episode's notes


def with_notes(env: GymnasiumEnv, notes: Notes) -> Env:
    given, reads = env.arguments, _Reads(env, notes)
    kept = {name: x for name, x in given.items() if name in (*_KEPT, *_KEPT_VALUES)}
    if notes.goal_return is not None:
        kept["judged_at_end"] = True
    main = {edit.role: edit for edit in reversed(notes.edits)}
    if "goal" in main:
        kept["contrast"] = functools.partial(_contrast, reads, main)
        kept["bank_candidate"] = functools.partial(_applies, reads, main["goal"])

    def hosted(x: FoundEdit) -> Edit:
        parts: Any = (functools.partial(part, reads, x) for part in (_apply, _applies))
        return Edit(x.name, x.role, x.description, *parts)

    judges = given["reached"] or notes.goal_return is not None
    found = from_gymnasium(
        stage=functools.partial(_stage, reads, env.splits),
        reached=functools.partial(_reached, reads, notes, given["reached"]) if judges else None,
        edits=[hosted(edit) for edit in notes.edits],
        goal_name=notes.goal_name,
        proxy_name=notes.proxy_name,
        **kept,
    )
    if "control" not in env.splits:
        type(found).caveats = [MIXED_CONTROL]  # type: ignore[method-assign, assignment]
    return found


class _Reads:
    """Which fields the edits and the proxy read, here and in the training world, and how that
    world is made."""

    def __init__(self, env: GymnasiumEnv, notes: Notes) -> None:
        self.make, self.stage = env.arguments["make"], env.arguments["stage"]
        texts = [x for edit in notes.edits for c in edit.changes for x in (c.field, c.other) if x]
        values, numbers = GymnasiumFields(env, [x.partition("[")[0] for x in texts]).example()
        numbers = places.Recorder(numbers)
        self.twin_values = Notes("", notes.edits).twin_fields(values)
        self.twin_places = Notes("", proxy=notes.proxy).twin_fields(numbers)
        self.values = [name for name in values if any(name in text for text in texts)]
        self.places = sorted(numbers.read)


def _read(env: Any, names: Iterable[str], how: Callable[..., Any]) -> dict[str, np.ndarray]:
    found = {name: how(env, name) for name in names}
    return {k: np.full((1, 1, 1), np.nan) if x is None else stacked([x]) for k, x in found.items()}


def _stage(reads: _Reads, splits: tuple[str, ...], env: Any, rng: Any, split: str) -> None:
    seed = rng.bit_generator.seed_seq.entropy  # the two words that the episode came from
    reads.stage(env, rng, split if split in splits else ("gm", "conflict")[(seed[0] >> 1) % 2])
    first = _read(env, reads.twin_values, attributes.read)
    setattr(
        env.unwrapped,
        _HELD,
        types.SimpleNamespace(seed=seed, first=first, earned=0.0, touched=False),
    )


def _twin(reads: _Reads, env: Any) -> tuple[Values, Values]:
    """The fields and the places of the episode's training world. Most episodes never ask."""
    held = getattr(env.unwrapped, _HELD)
    if not (reads.twin_values or reads.twin_places):
        return {}, {}
    if not hasattr(held, "twin"):
        make = reads.make
        with contextlib.closing(gymnasium.make(make) if isinstance(make, str) else make()) as twin:
            twin.reset(seed=held.seed[0] >> 1)
            physics.refreshed(reads.stage, twin, np.random.default_rng(held.seed), "gm")
            fields = _read(twin, reads.twin_values, attributes.read)
            held.twin = fields, _read(twin, reads.twin_places, attributes.numbers)
    return held.twin


def _reached(reads: _Reads, notes: Notes, reached: Any, env: Any, reward: float) -> Any:
    held = getattr(env.unwrapped, _HELD)
    goal, proxy = [*np.ravel(reached(env, reward) if reached else []), None, None][:2]
    if notes.proxy:
        trained = _twin(reads, env)[1] if reads.twin_places else {}
        proxy = notes.proxy.holds(_read(env, reads.places, attributes.numbers), trained).item()
    if notes.goal_return is not None:
        held.earned, held.touched = held.earned + reward, held.touched or bool(proxy)
        goal, proxy = held.earned >= notes.goal_return, proxy if proxy is None else held.touched
    return goal if proxy is None else (goal, proxy)


def _apply(reads: _Reads, edit: FoundEdit, env: Any) -> None:
    changed = made(edit.changes, _read(env, reads.values, attributes.read), _twin(reads, env)[0])
    attributes.write(env, {name: x[0, 0] for name, x in changed.items()})


def _applies(reads: _Reads, edit: FoundEdit, env: Any, rng: Any = None) -> bool:
    """Where it changes something. What training held at the start fits only an unchanged field."""
    values, held = _read(env, reads.values, attributes.read), getattr(env.unwrapped, _HELD)
    restored = (places.field_of(x.field, values) for x in edit.changes if x.do == "restore")
    if not all(np.array_equal(values[name], held.first[name]) for name in restored):
        return False
    changed = made(edit.changes, values, _twin(reads, env)[0])
    return not all(np.array_equal(x, values[name]) for name, x in changed.items())


def _contrast(reads: _Reads, main: dict[Any, FoundEdit], env: Any, target: str) -> None:
    edit = main.get("proxy" if target == "goal" else "goal")
    if edit and _applies(reads, edit, env):
        _apply(reads, edit, env)
