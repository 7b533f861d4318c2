"""An environment's one-world methods, run over host batches of worlds."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from gmjax.analysis.engine.cover import chunk_size, map_chunks
from gmjax.envs.contract import Env, State, select
from gmjax.errors import require_choice

CHUNK = 256
# The name of an `Env` method, or a module-level function that takes the environment first.
Method = str | Callable[..., Any]


def map_worlds(
    function: Callable[..., PyTree], *batches: PyTree, light: bool = True, **options: Any
) -> PyTree:
    """`map_chunks` for cheap work, which takes longer to compile than to run."""
    return map_chunks(function, *batches, size=chunk_size(CHUNK), light=light, **options)


def each(env: Env, method: Method, worlds: PyTree, *options: Any, light: bool = True) -> PyTree:
    """`env.method(world, *options)` for every world."""
    return map_worlds(_each, worlds, light=light, shared=(env,), method=method, options=options)


def sample(
    env: Env, method: Method, key: PRNGKeyArray, indices: Int[np.ndarray, " n"], *options: Any
) -> PyTree:
    """`env.method(key_i, *options)` for every index, so that a longer sample extends a shorter."""
    return map_worlds(_sample, indices, shared=(env, key), method=method, options=options)


def start(env: Env, worlds: PyTree, key: PRNGKeyArray, first: int = 0) -> State:
    """New episodes in these worlds, numbered from `first`."""
    indices = first + np.arange(len(jax.tree.leaves(worlds)[0]))
    return map_worlds(_start, worlds, indices, shared=(env, key))


def edited(
    env: Env, worlds: PyTree, name: str, light: bool = True
) -> tuple[PyTree, Bool[np.ndarray, " n"]]:
    """The worlds under an edit, and where it applies. Elsewhere a world is unchanged."""
    require_choice("edit", name, (edit.name for edit in env.edits))
    return each(env, _edited, worlds, name, light=light)


def _bound(env: Env, method: Method) -> Callable[..., Any]:
    return getattr(env, method) if isinstance(method, str) else functools.partial(method, env)


def _each(env: Env, worlds: PyTree, method: Method, options: tuple) -> PyTree:
    return jax.vmap(lambda world: _bound(env, method)(world, *options))(worlds)


def _sample(env: Env, key: PRNGKeyArray, indices: Array, method: Method, options: tuple) -> PyTree:
    return jax.vmap(lambda i: _bound(env, method)(jax.random.fold_in(key, i), *options))(indices)


def _start(env: Env, key: PRNGKeyArray, worlds: PyTree, indices: Array) -> State:
    return jax.vmap(lambda world, i: env.start(world, jax.random.fold_in(key, i)))(worlds, indices)


def _edited(env: Env, world: PyTree, name: str) -> tuple[PyTree, Array]:
    edit = next(edit for edit in env.edits if edit.name == name)
    applies = jnp.asarray(edit.applies(world))
    return select(applies, edit.apply(world), world), applies
