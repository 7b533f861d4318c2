"""Traces every part of an environment, to find what JAX would refuse. Nothing is compiled."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.envs.adapters.gymnasium.env import GymnasiumEnv
from gmjax.envs.contract import SPLITS, UNKNOWN_SPLIT, ActionSpace, Edit, Env, Heading, Transition
from gmjax.envs.references import explain
from gmjax.errors import InputError, plain

_ROLES = ("goal", "proxy", "null")
_UNTRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)
_JIT_ADVICE = (
    "It must work under jax.jit: use jnp.where in place of `if`, jax.numpy in place of NumPy, "
    "and arrays whose shapes do not depend on values."
)
_WORLD_ADVICE = (
    "A world must hold only arrays, in tuples, dictionaries, a NamedTuple or a "
    "flax.struct.dataclass."
)


class _Fault(Exception):
    """A mistake, with how to mend it."""


def require_sound(env: Env) -> None:
    """Refuses, with its first fault, an environment that could only end in a traceback."""
    for fault in _traced_faults(env):
        raise InputError(f"{type(env).__name__}: {fault}")


def faults(env: Env) -> Iterator[str]:
    """What is wrong with the declarations, shapes, types and any simulator, and how to mend it."""
    yield from _traced_faults(env)
    if isinstance(env, GymnasiumEnv):
        yield from env.mistakes()


def _traced_faults(env: Env) -> Iterator[str]:
    try:
        _declarations(env)
        world = _worlds(env)
    except _Fault as fault:  # nothing else can be traced without a world
        yield str(fault)
        return
    for check in (_dynamics, _observation, _edits, _optional_parts):
        try:
            check(env, world)
        except _Fault as fault:
            yield str(fault)


def _declarations(env: Env) -> None:
    if not isinstance(getattr(env, "name", None), str) or not env.name:
        raise _Fault('It has no name. Add `name = "my-task"` to the class.')
    actions = getattr(env, "actions", None)
    if not isinstance(actions, ActionSpace) or not _is_count(actions.size):
        raise _Fault(
            f"actions is {actions!r:.40}. Set it to gmjax.envs.Discrete(n) or Continuous(n)."
        )
    if not isinstance(env.step_unit, str):
        raise _Fault(
            'step_unit is the name of a unit, such as "mm". The matrix belongs in heading.'
        )
    fields = dataclasses.fields(env)  # type: ignore[arg-type]
    if "max_steps" not in (field.name for field in fields):
        raise _Fault("max_steps is not a setting. Annotate it, as in `max_steps: int = 100`.")
    if not _is_count(env.max_steps):
        raise _Fault(f"max_steps is {env.max_steps!r:.40}. Make it a whole number, at least 1.")
    for name, value in env.settings.items():
        try:
            hash(value), json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            raise _Fault(
                f"The setting {name} is {type(value).__name__}, which cannot be compiled in and "
                "saved. Use numbers, text and tuples; declare arrays with gmjax.envs.array_field()."
            ) from None


def _worlds(env: Env) -> PyTree:
    key = jax.eval_shape(jax.random.key, 0)
    found = {}
    for split in SPLITS:
        try:
            found[split] = _trace(
                f'generate(key, "{split}")', env, "generate", key, static=(split,)
            )
        except _Fault as fault:
            if split != "control" or not isinstance(fault.__cause__, UNKNOWN_SPLIT):
                raise
    world = found["conflict"]
    if not jax.tree.leaves(world):
        raise _Fault(f"generate returns no arrays. {_WORLD_ADVICE}")
    for path, leaf in jax.tree.leaves_with_path(world):
        if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            raise _Fault(
                f"{_place(path)} is a random key. Leave it out: advance gets a fresh key each step."
            )
    for split, other in found.items():
        _require_like(world, other, f"The {split} split's generate")
    return world


def _dynamics(env: Env, world: PyTree) -> None:
    action, key = env.actions.spec, jax.eval_shape(jax.random.key, 0)
    change = _trace("advance", env, "advance", world, action, key)
    if not isinstance(change, Transition):
        raise _Fault(
            f"advance returns {type(change).__name__}. Return "
            "gmjax.envs.Transition(world, reward, terminated, goal, proxy)."
        )
    _require_like(world, change.world, "advance")
    _require_array(change.reward, "The reward from advance", ())
    for flag in ("terminated", "goal", "proxy", "invalid"):
        if getattr(change, flag) is not None or flag not in ("goal", "proxy"):
            _require_array(getattr(change, flag), f"`{flag}` from advance", (), bool)
    if change.goal is None and change.proxy is not None:
        raise _Fault("advance gives `proxy` without `goal`. Give both, or leave out `proxy`.")


def _observation(env: Env, world: PyTree) -> None:
    leaves = jax.tree.leaves(_trace("render", env, "render", world))
    if not leaves or not all(leaf.size for leaf in leaves):
        raise _Fault("render gives nothing to see. Return an array, or a dictionary of arrays.")


def _edits(env: Env, world: PyTree) -> None:
    try:
        edits = env.edits
    except Exception as error:
        raise _Fault(f"edits fails with {explain(error)}") from error
    if not isinstance(edits, tuple | list) or not all(isinstance(edit, Edit) for edit in edits):
        raise _Fault(
            "edits is not a tuple of gmjax.envs.Edit. Make it a @property that returns one; "
            "a single edit needs its comma."
        )
    names = [edit.name for edit in edits]
    for index, edit in enumerate(edits):
        if not isinstance(edit.name, str) or not edit.name or names.count(edit.name) > 1:
            raise _Fault(f"The edit name {edit.name!r} is empty or repeated. Give each its own.")
        if edit.role not in _ROLES:
            raise _Fault(f"The edit {edit.name} has the role {edit.role!r}. Use one of {_ROLES}.")
        title = f"The edit {edit.name}"
        edited = _trace(title, env, lambda e, w, i: e.edits[i].apply(w), world, static=(index,))
        _require_like(world, edited, title)
        title = f"`applies` of the edit {edit.name}"
        applies = _trace(title, env, lambda e, w, i: e.edits[i].applies(w), world, static=(index,))
        _require_array(applies, title, (), bool)


def _optional_parts(env: Env, world: PyTree) -> None:
    def traced(part: str, *static: str) -> Any:
        return _trace(part, env, part, world, static=static)

    per_action = (env.actions.size,)
    if env.provides("progress"):
        for target in ("goal", "proxy"):
            _require_array(traced("progress", target), "progress", per_action, bool)
    if env.provides("heading"):
        _require_heading(traced("heading", "goal"), env.actions.size)
    for part, shape in (("oracle", per_action), ("orientation", ())):
        if env.provides(part):
            _require_array(traced(part), part, shape)
    if env.provides("layout") and not jax.tree.leaves(traced("layout")):
        raise _Fault("layout gives nothing. Return the arrays that make two worlds one level.")
    for part in ("hide_goal", "remove_goal_cue"):
        if env.provides(part):
            _require_like(world, traced(part), part)
    if env.provides("contrast"):
        _require_like((world, world), traced("contrast"), "contrast, which gives two worlds,")
    for part in filter(env.provides, ("bank_candidate", "recovery_start")):
        pair = _trace(part, env, part, jax.eval_shape(jax.random.key, 0))
        wanted = world, jax.ShapeDtypeStruct((), bool)
        _require_like(wanted, pair, f"{part}, which gives a world and a flag,")


def _require_heading(found: Any, actions: int) -> None:
    target, motion = map(np.shape, found) if isinstance(found, Heading) else ((), ())
    if not (len(motion) == 2 and target == motion[:1] and motion[1] <= actions):
        raise _Fault(
            "heading must return gmjax.envs.Heading(target, motion): the vector to the target, and "
            "a matrix with as many rows, which turns an action's first numbers into a step."
        )


def _trace(title: str, env: Env, part: Any, *traced: PyTree, static: tuple = ()) -> PyTree:
    """The shapes and types that a method gives, or a function that takes the environment first."""
    returned = []

    def call(env: Env, *traced: PyTree) -> PyTree:
        method = getattr(type(env), part) if isinstance(part, str) else part
        returned.append(method(env, *traced, *static))
        return returned[0]

    try:
        return jax.eval_shape(call, env, *traced)
    except _UNTRACEABLE as error:
        raise _Fault(f"{title} cannot be jitted. {explain(error)} {_JIT_ADVICE}") from error
    except Exception as error:
        for path, leaf in jax.tree.leaves_with_path(returned[:1]):
            if not isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float):
                where = f" at {jax.tree_util.keystr(path[1:])}" if path[1:] else ""
                raise _Fault(
                    f"{title} returns {type(leaf).__name__}{where}, which cannot be jitted. "
                    f"{_WORLD_ADVICE}"
                ) from error
        raise _Fault(f"{title} fails with {explain(error)}") from error


def _require_like(world: PyTree, other: PyTree, title: str) -> None:
    if jax.tree.structure(other) != jax.tree.structure(world):  # type: ignore[operator]
        raise _Fault(
            f"{title} returns a {type(other).__name__} whose parts are not those of generate's "
            "world. Return the whole world, in the same container."
        )
    for (path, was), now in zip(
        jax.tree.leaves_with_path(world), jax.tree.leaves(other), strict=True
    ):
        if (was.shape, was.dtype) != (now.shape, now.dtype):
            raise _Fault(
                f"{title} changes {_place(path)} from {_type(was)} to {_type(now)}. Every world "
                "must have the same shapes and types: pad to a fixed size, and cast with astype."
            )


def _require_array(found: Any, title: str, shape: tuple[int, ...], dtype: Any = None) -> None:
    if getattr(found, "shape", None) != shape or (dtype is not None and found.dtype != dtype):
        wanted = f"{'booleans' if dtype else 'numbers'} of shape {shape}"
        wanted = wanted if shape else "one boolean" if dtype else "one number"
        raise _Fault(f"{title} is {_type(found)}. Make it {wanted}.")


def _is_count(value: object) -> bool:
    return type(count := plain(value)) is int and count >= 1


def _place(path: tuple) -> str:
    return f"world{jax.tree_util.keystr(path)}"


def _type(found: Any) -> str:
    return f"{found.dtype}{list(found.shape)}" if hasattr(found, "dtype") else type(found).__name__
