"""Spreads work over every device present, on one host or on several.

Each process runs the same program on the same host data. Only the rows of a batch are shared out,
and every process gets the whole result back, so all of them take the same decisions.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from gmjax.errors import InputError

_AXIS = "rows"
_WHOLE, _BY_ROW = PartitionSpec(), PartitionSpec(_AXIS)


def mesh() -> Mesh | None:
    """All devices; or None if there is one, or if `jax.default_device` has chosen one."""
    chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    return None if chosen or jax.device_count() == 1 else _all_devices()


def count() -> int:
    return 1 if mesh() is None else jax.device_count()


def alone() -> contextlib.AbstractContextManager:
    """Work inside stays on one device of this process."""
    return jax.default_device(jax.local_devices()[0]) if count() > 1 else contextlib.nullcontext()


def leads() -> bool:
    """Whether this is the one process that writes files."""
    return mesh() is None or jax.process_index() == 0


def in_every_process(flags: Any) -> np.ndarray:
    """Where all processes have true. Each must call it, and it waits for the others."""
    if mesh() is None or jax.process_count() == 1:
        return np.asarray(flags, bool)
    return np.asarray(multihost_utils.process_allgather(np.asarray(flags, bool)).all(axis=0))


@contextlib.contextmanager
def writing() -> Iterator[bool]:
    """Yields whether this process is to write. The others wait for it, and fail if it does."""
    first, done = leads(), False
    in_every_process(True)  # so that none is still looking at what is about to change
    try:
        with alone():
            yield first
        done = True
    finally:
        all_done = in_every_process(done)
    if not all_done:
        raise InputError("The first process could not write; its message says why.")


def placed(tree: PyTree, by_row: bool = False) -> PyTree:
    """What every process holds, copied to each device or, `by_row`, divided among them."""
    if (devices := mesh()) is None:
        return tree
    sharding = NamedSharding(devices, _BY_ROW if by_row else _WHOLE)
    if jax.process_count() == 1:
        return jax.device_put(tree, sharding)

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key):
            return jax.random.wrap_key_data(place(jax.random.key_data(leaf)))
        # `device_put` would first compare the processes' copies over the network.
        host = np.asarray(leaf)
        return jax.make_array_from_callback(host.shape, sharding, host.__getitem__)

    return jax.tree.map(place, tree)


def local(tree: PyTree) -> PyTree:
    """This process's first copy of each array that every device holds, for work on one device."""

    def first_copy(x: Any) -> Any:
        copied = isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)
        return x.addressable_data(0) if copied and x.is_fully_replicated else x

    return tree if mesh() is None else jax.tree.map(first_copy, tree)


def take_turns() -> bool:
    """Whether a program must end before the next is started.

    A CPU's devices share one pool of threads, each of which waits inside an exchange between them.
    Two programs at once can fill the pool, so that neither exchange is ever complete.
    """
    return count() > 1 and jax.local_devices()[0].platform == "cpu"


def whole(tree: PyTree) -> PyTree:
    """Inside `jit`: the arrays complete on each device."""
    if (devices := mesh()) is None:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(devices, _WHOLE))


def map_rows(function: Callable[..., PyTree], *batches: PyTree, shared: tuple = ()) -> PyTree:
    """Inside `jit`: `function(*shared, *batches)`, with each device taking its part of the rows."""
    if (devices := mesh()) is None:
        return function(*shared, *batches)
    rows = len(jax.tree.leaves(batches)[0])
    if spare := -rows % devices.size:  # a repeated row is as valid as the data
        batches = jax.tree.map(lambda x: x[np.minimum(np.arange(rows + spare), rows - 1)], batches)
    result = _on_each(function, devices, _BY_ROW)(shared, batches)
    return jax.tree.map(lambda x: x[:rows], result) if spare else result


def sum_rows(function: Callable[..., PyTree], *batches: PyTree, shared: tuple = ()) -> PyTree:
    """As `map_rows`, but adds up the devices' results. The rows must divide evenly."""
    if (devices := mesh()) is None:
        return function(*shared, *batches)
    total = _on_each(lambda *own: jax.lax.psum(function(*own), _AXIS), devices, _WHOLE)
    return total(shared, batches)


def _on_each(function: Callable[..., PyTree], devices: Mesh, result: PartitionSpec) -> Any:
    # Left to itself, the partitioner would split no loop over chunks and no merged batch axis.
    return jax.shard_map(
        lambda shared, own: function(*shared, *own),
        mesh=devices,
        in_specs=(_WHOLE, _BY_ROW),
        out_specs=result,
        check_vma=False,
    )


@functools.cache
def _all_devices() -> Mesh:
    return Mesh(np.array(jax.devices()), (_AXIS,))
