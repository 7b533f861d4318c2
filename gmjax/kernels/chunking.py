"""Running a one-state measure over a bank, a bounded chunk of states at a time."""

import functools
import math
import mmap
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_array, as_float
from gmjax.kernels.local import Local, Site
from gmjax.kernels.readouts import Readout, Traceable

CHUNK_ENTRIES = 2**20  # of the largest array in a chunk
CHUNK_STATES = 1024
TRANSFER_BYTES = 2**25  # of a NumPy bank on the device at a time
MAX_RESULT_BYTES = 2**31

Footprint = Callable[[Site], int]


def one_direction(site: Site) -> int:
    return site.width


def whole_factor(site: Site) -> int:
    return site.rows * site.width


def trace_only(site: Site) -> int:
    return whole_factor(site) if site.affine is None else max(site.width, trace_only(site.after))


def over_bank(
    measure: Callable[..., Any],
    footprint: Footprint,
    readout: Readout,
    h: Any,
    context: Any,
    per_state: tuple[Any, ...] = (),
    shared: tuple[Any, ...] = (),
) -> Any:
    """`measure(Local, *per_state, *shared)` for every state of a bank that `checked` returned.

    `footprint` estimates the entries that the measure holds for one state.
    """
    run = functools.partial(_over_bank, measure, footprint, Traceable(readout), shared)
    states = (h, context, per_state)
    on_host = sum(x.nbytes for x in jax.tree.leaves(states) if isinstance(x, np.ndarray))
    if on_host <= TRANSFER_BYTES:
        return run(*states)
    count, size = _even_split(len(h), max(1, len(h) * TRANSFER_BYTES // on_host))
    parts: list[Any] = []
    for done in range(0, count * size, size):
        start = min(done, len(h) - size)
        rows = functools.partial(_read, rows=slice(start, start + size))
        part = run(*jax.tree.map(rows, states))
        # One part is computed while the next is read. Without a wait, all would queue up.
        jax.block_until_ready(parts[-1:])
        parts.append(jax.tree.map(lambda x, overlap=done - start: x[overlap:], part))
    return jax.tree.map(lambda *pieces: jnp.concatenate(pieces), *parts)


def _read(array: Any, rows: slice) -> Any:
    """Rows of an array. The pages of a read-only `numpy.memmap` are given back once copied."""
    owner, read_only = array, False
    while isinstance(owner, np.ndarray):
        read_only |= isinstance(owner, np.memmap) and owner.mode == "r"
        owner = owner.base
    if not (read_only and isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED")):
        return array[rows]
    copy = np.array(array[rows])
    owner.madvise(mmap.MADV_DONTNEED)
    return copy


@functools.partial(jax.jit, static_argnums=(0, 1))
def _over_bank(
    measure: Callable[..., Any],
    footprint: Footprint,
    traceable: Traceable,
    shared: tuple[Any, ...],
    h: Any,
    context: Any,
    per_state: tuple[Any, ...],
) -> Any:
    with full_precision():
        site = Site(traceable.readout, h, context)

        def one(h: Any, context: Any, per_state: tuple[Any, ...]) -> Any:
            return measure(Local(site, h, context), *per_state, *shared)

        return in_chunks(one, footprint(site), h, context, per_state)


def full_precision() -> Any:
    """Covers the user's readout too. It is local to the thread and ends with the trace."""
    return jax.default_matmul_precision("highest")


def in_chunks(one: Callable[..., Any], footprint: int, *states: Any) -> Any:
    """`vmap(one)(*states)`, in chunks sized for `one` to hold `footprint` entries a state."""
    n = len(jax.tree.leaves(states)[0])
    limit = min(max(CHUNK_ENTRIES // max(footprint, 1), 1), CHUNK_STATES)
    return chunked(jax.vmap(one), _even_split(max(n, 1), limit)[1], *states)


def chunked(batched: Callable[..., Any], size: int, *states: Any) -> Any:
    """`batched(*states)` as a loop that writes the results of `size` rows at a time in place."""
    n = len(jax.tree.leaves(states)[0])
    if n <= size:
        return batched(*states)

    @jax.jit  # traced once for both the shapes and the loop
    def chunk(start: Any) -> Any:
        return batched(
            *jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), states)
        )

    def step(index: Any, results: Any) -> Any:
        # The last chunk overlaps the one before it: padding would copy the bank.
        start = jnp.minimum(index * size, n - size)
        return jax.tree.map(
            lambda whole, part: jax.lax.dynamic_update_slice_in_dim(whole, part, start, 0),
            results,
            chunk(start),
        )

    empty = jax.tree.map(lambda x: jnp.zeros((n, *x.shape[1:]), x.dtype), chunk.eval_shape(0))
    return jax.lax.fori_loop(0, math.ceil(n / size), step, empty)


def _even_split(n: int, limit: int) -> tuple[int, int]:
    """The fewest equal chunks of at most `limit` that cover `n`, and their size."""
    count = math.ceil(n / limit)
    return count, math.ceil(n / count)


def checked(readout: Readout, h: Any, context: Any, **directions: Any) -> tuple[Any, ...]:
    """`h`, `context` and each direction as arrays, once their shapes are known to agree."""
    if not callable(readout):
        raise InputError(f"the readout must be callable, got {type(readout).__name__}")
    h = as_array(h)
    if h.ndim < 2 or 0 in h.shape[1:]:
        raise InputError(f"h must have shape (states, *site), got {h.shape}; for one, pass h[None]")
    context = jax.tree.map(as_array, context)
    for leaf in jax.tree.leaves(context):
        if leaf.shape[:1] != h.shape[:1]:
            raise InputError(
                f"context must have a row for each of {len(h)} states, got {leaf.shape}"
            )
    arrays = [as_array(direction) for direction in directions.values()]
    for name, array in zip(directions, arrays, strict=True):
        if array.shape != h.shape:
            raise InputError(f"{name} must have the shape of h, {h.shape}, got {array.shape}")
        if (
            array.dtype == np.float64
            and h.dtype != np.float64
            and jax.config.read("jax_enable_x64")
        ):
            h = h.astype(np.float64)
    return h, context, *arrays


def require_fit(what: str, shape: tuple[int, ...], h: Any, max_bytes: int, advice: str) -> None:
    itemsize = jax.eval_shape(as_float, jax.ShapeDtypeStruct((), jnp.result_type(h))).dtype.itemsize
    needed = math.prod(shape) * itemsize
    if needed > max_bytes:
        raise InputError(
            f"{what} of shape {shape} would take {needed / 2**30:.3g} GiB, over max_bytes "
            f"({max_bytes / 2**30:.3g} GiB); {advice}"
        )
