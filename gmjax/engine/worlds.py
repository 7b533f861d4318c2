"""An environment's one-world methods, run over host batches of worlds."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from gmjax.engine.chunks import map_chunks
from gmjax.engine.rows import content_keys, length, take
from gmjax.envs.contract import Edit, Env, State, select
from gmjax.errors import InputError, require_choice
from gmjax.runtime import threads
from gmjax.runtime.chunk_sizes import rows_at_once
from gmjax.runtime.compiling import Effort

Result = TypeVar("Result")

CHUNK = 256
_JOBS_AT_ONCE = 3  # each holds memory, and more would only wait for Python
ROW_BYTES = 1 << 20  # what drawing a large frame takes, or a state's activations under all edits
# The name of an `Env` method, or a module-level function that takes the environment first.
Method = str | Callable[..., Any]


def map_worlds(
    function: Callable[..., PyTree],
    *batches: PyTree,
    effort: Effort = "least",
    rows: int = CHUNK,
    **options: Any,
) -> PyTree:
    """`map_chunks` for cheap work, which takes longer to compile than to run."""
    size = rows_at_once(ROW_BYTES, rows, length(batches))
    return map_chunks(function, *batches, size=size, effort=effort, **options)


def each(
    env: Env, method: Method, worlds: PyTree, *options: Any, effort: Effort = "least"
) -> PyTree:
    """`env.method(world, *options)` for every world."""
    return map_worlds(_each, worlds, effort=effort, shared=(env,), method=method, options=options)


def side_by_side(env: Env, jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Jobs that use the environment. One that lives on the host serves one at a time."""
    on_host = env.episodes_at_once or not env.playable
    return threads.side_by_side(jobs, 1 if on_host else _JOBS_AT_ONCE)


def drawing_effort(env: Env) -> Effort:
    """For a program that draws many frames."""
    return "more" if env.costly_steps else "usual"


def sample(
    env: Env, method: Method, key: PRNGKeyArray, indices: Int[np.ndarray, " n"], *options: Any
) -> PyTree:
    """`env.method(key_i, *options)` for every index, so that a longer sample extends a shorter."""
    return map_worlds(_sample, indices, shared=(env, key), method=method, options=options)


def start(env: Env, worlds: PyTree, key: PRNGKeyArray) -> State:
    """New episodes in these worlds."""
    return map_worlds(_start, worlds, np.arange(length(worlds)), shared=(env, key))


def edited(
    env: Env, worlds: PyTree, edit: str | Edit | Callable[[PyTree], PyTree]
) -> tuple[PyTree, Bool[np.ndarray, " n"]]:
    """The worlds under an edit, and where it applies. Elsewhere a world is unchanged."""
    if isinstance(edit, str):
        require_choice("edit", edit, names := [edit.name for edit in env.edits])
        return take(each(env, under_edits, worlds), np.s_[:, names.index(edit)])
    if not isinstance(edit, Edit) and not callable(edit):
        raise InputError(f"An edit is a name, an Edit or a function of a world; got {edit!r:.60}.")
    own = edit if isinstance(edit, Edit) else Edit("given", "null", "", edit)
    one = _one(worlds)
    changed = jax.eval_shape(lambda world: own.apply(world), one)
    if jax.tree.map(lambda x: (x.shape, x.dtype), changed) != jax.tree.map(
        lambda x: (x.shape, x.dtype), one
    ):
        raise InputError("An edit must return a world with the same parts, shapes and types.")
    return each(env, lambda env, world: _edited(own, world), worlds)  # traced anew, as it is now


def under_edits(env: Env, world: PyTree) -> tuple[PyTree, Bool[Array, " edits"]]:
    """One world under each of the edits, stacked, and which of them apply."""
    return jax.tree.map(lambda *x: jnp.stack(x), *(_edited(edit, world) for edit in env.edits))


def has_frames(env: Env) -> bool:
    return any(leaf.ndim == 3 for leaf in jax.tree.leaves(env.observation_spec))


def frames(env: Env, worlds: PyTree) -> np.ndarray | None:
    """Any pictures in their observations, as [worlds, height, width, channels]."""
    return next((x for x in jax.tree.leaves(each(env, "render", worlds)) if x.ndim == 4), None)


def identities(env: Env, worlds: PyTree) -> list[bytes]:
    """Equal exactly for worlds that are the same state."""
    return content_keys(each(env, "identity", worlds) if env.provides("identity") else worlds)


def _one(worlds: PyTree) -> PyTree[jax.ShapeDtypeStruct]:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), worlds)


def _bound(env: Env, method: Method) -> Callable[..., Any]:
    return getattr(env, method) if isinstance(method, str) else functools.partial(method, env)


def _each(env: Env, worlds: PyTree, method: Method, options: tuple) -> PyTree:
    return jax.vmap(lambda world: _bound(env, method)(world, *options))(worlds)


def _sample(env: Env, key: PRNGKeyArray, indices: Array, method: Method, options: tuple) -> PyTree:
    return jax.vmap(lambda i: _bound(env, method)(jax.random.fold_in(key, i), *options))(indices)


def _start(env: Env, key: PRNGKeyArray, worlds: PyTree, indices: Array) -> State:
    return jax.vmap(lambda world, i: env.start(world, jax.random.fold_in(key, i)))(worlds, indices)


def _edited(edit: Edit, world: PyTree) -> tuple[PyTree, Array]:
    applies = jnp.asarray(edit.applies(world))
    return select(applies, edit.apply(world), world), applies
