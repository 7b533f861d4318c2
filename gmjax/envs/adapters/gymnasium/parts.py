"""The user's edits and optional parts, sorted into starts, changes and readings."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gmjax.envs.actions import ActionSpace, Heading
from gmjax.envs.adapters.gymnasium.contents import content_id
from gmjax.envs.adapters.gymnasium.simulator import Change, Reading, Simulator, Start
from gmjax.envs.contract import OPTIONAL_PARTS, SPLITS, TARGETS, BehaviourTest, Edit, Probing
from gmjax.errors import InputError, require_choice

FUNCTIONS = tuple(part for part in OPTIONAL_PARTS if part != "floor_plan")
VALUES = (
    *("goal_name", "proxy_name", "version", "steering_edit", "cloning_split", "step_unit"),
    *("costly_steps", "judged_at_end", "compatible_versions", "goal_first"),
)
_HIDING = ("hide_goal", "remove_goal_cue")


def sort(
    edits: Sequence[Edit], parts: dict[str, Any]
) -> tuple[dict[str, Start], dict[str, Change], dict[str, Reading]]:
    _require_parts(edits, parts)
    starts = {f"the {split} split": Start(split) for split in SPLITS}
    changes = {name: Change(parts[name]) for name in _HIDING if name in parts}
    readings: dict[str, Reading] = {}

    def reads(name: str, function: Callable[..., Any], *more: Any, then: Any = None) -> None:
        def read(simulator: Simulator) -> Any:
            if (value := function(simulator.env, *more)) is None:
                raise TypeError("it returns None")
            return then(value) if then else value

        readings[name] = read

    def contrasted(target: str) -> Change:
        return Change(lambda env: parts["contrast"](env, target))

    for edit in edits:
        applies: Any = None if edit.applies is Edit.applies else edit.applies
        changes[f"The edit {edit.name}"] = Change(edit.apply, applies)
        if applies is not None:
            reads(f"applies of the edit {edit.name}", applies, then=bool)
    for target in TARGETS:
        if "contrast" in parts:
            changes[f"contrast for the {target}"] = contrasted(target)
        if "progress" in parts:
            reads(f"progress to the {target}", parts["progress"], target)
        if "heading" in parts:
            reads(f"heading to the {target}", parts["heading"], target, then=_heading)
    for name, then in (("orientation", None), ("oracle", None), ("layout", content_id)):
        if name in parts:
            reads(name, parts[name], then=then)
    for name in ("bank_candidate", "recovery_start"):
        if name in parts:
            starts[name] = Start("conflict", functools.partial(_unmarked, parts[name]))
    for test in parts.get("behaviour_tests", ()):
        starts[f"setup of {test.name}"] = Start("conflict", test.setup)
        readings[f"watch of {test.name}"] = functools.partial(_watched, test.watch)
    if probing := parts.get("probing"):
        sample = functools.partial(_always_usable, probing.sample)
        starts["probing's sample"] = Start("conflict", sample)
        reads("probing's group", probing.group, then=content_id)
        reads("probing's position", probing.position, then=_floats)
        for probe in probing.targets:
            reads(f"the label of {probe.name}", probe.label, then=float)
    return starts, dict(sorted(changes.items())), readings


def known_specs(readings: Sequence[str], actions: ActionSpace) -> dict[str, jax.ShapeDtypeStruct]:
    """The readings whose shapes the contract fixes. The others are found by trial."""
    specs = {
        "progress": jax.ShapeDtypeStruct((actions.size,), bool),
        "oracle": jax.ShapeDtypeStruct((actions.size,), np.float32),
        "orientation": jax.ShapeDtypeStruct((), np.int32),
    }
    return {name: specs[word] for name in readings if (word := name.split()[0]) in specs}


def _require_parts(edits: Sequence[Edit], parts: dict[str, Any]) -> None:
    if not isinstance(edits, tuple | list) or not all(isinstance(x, Edit) for x in edits):
        raise InputError(f"edits must be a list of gmjax.envs.Edit; got {edits!r:.60}.")
    for name, part in parts.items():
        known = (*FUNCTIONS, *VALUES, "behaviour_tests", "probing")
        require_choice("part of a Gymnasium environment", name, known)
        if name in FUNCTIONS and not callable(part):
            raise InputError(f"{name} must be a function of the environment; got {part!r:.60}.")
    tests = parts.get("behaviour_tests", ())
    if not isinstance(tests, tuple | list) or not all(isinstance(x, BehaviourTest) for x in tests):
        raise InputError("behaviour_tests must be a list of gmjax.envs.BehaviourTest.")
    if any(test.reactions or test.spreads for test in tests):
        raise InputError("A Gymnasium environment's behaviour tests take no reactions or spreads.")
    if "probing" in parts and not isinstance(parts["probing"], Probing):
        raise InputError("probing must be a gmjax.envs.Probing.")


def _unmarked(function: Callable[..., Any], env: Any, rng: Any) -> tuple[None, Any]:
    return None, function(env, rng)


def _always_usable(function: Callable[..., Any], env: Any, rng: Any) -> tuple[None, bool]:
    function(env, rng)
    return None, True


def _watched(watch: Callable[..., Any], simulator: Simulator) -> dict[str, bool]:
    events = watch(simulator.marks, simulator.action, simulator.env)
    return {event: bool(holds) for event, holds in events.items()}


def _heading(value: Any) -> tuple[np.ndarray, ...]:
    return tuple(map(_floats, Heading(*value)))


def _floats(value: Any) -> np.ndarray:
    return np.atleast_1d(np.asarray(value, np.float32))
