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
from gmjax.kernels.arrays import as_array, as_banks, count_states
from gmjax.kernels.compiled import run_compiled
from gmjax.kernels.local import Local, Site
from gmjax.kernels.readouts import Readout
from gmjax.runtime.chunk_sizes import evenly, rows_at_once

TRANSFER_BYTES = 2**25  # of a NumPy bank on the device at a time, unless one chunk is larger
MAX_RESULT_BYTES = 2**31

Footprint = Callable[[Site], int]


def one_direction(site: Site) -> int:
    """A wide first layer gets more rows, since each chunk has to read all of its weights."""
    return site.width if site.affine is None else max(site.width // 4, min(site.width, 2048))


def some_rows(site: Site) -> int:
    return site.block * site.width + (site.rows * site.size if site.by_columns else 0)


def whole_factor(site: Site) -> int:
    return max(some_rows(site), site.rows * site.size)


def trace_only(site: Site) -> int:
    return some_rows(site) if site.affine is None else max(site.width, trace_only(site.after))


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
    run = functools.partial(run_compiled, _over_bank, (measure, footprint), readout, shared)
    states = (h, context, per_state)
    n = count_states(states=states)
    on_host = [x for x in jax.tree.leaves(states) if isinstance(x, np.ndarray) and len(x) > 1]
    row_bytes = sum(x[0].nbytes for x in on_host)
    if n * row_bytes <= TRANSFER_BYTES:
        return run(*states)
    size = evenly(n, max(TRANSFER_BYTES // row_bytes, rows_at_once(row_bytes)))
    parts: list[Any] = []
    for done in range(0, n, size):
        start = min(done, n - size)
        rows = slice(start, start + size)
        part = run(*jax.tree.map(lambda x, rows=rows: _read(x, rows) if len(x) > 1 else x, states))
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


def _over_bank(
    measure: Callable[..., Any],
    footprint: Footprint,
    readout: Readout,
    shared: tuple[Any, ...],
    h: Any,
    context: Any,
    per_state: tuple[Any, ...],
) -> Any:
    with full_precision():
        site = Site(readout, h, context)

        def one(h: Any, context: Any, per_state: tuple[Any, ...]) -> Any:
            return measure(Local(site, h, context), *per_state, *shared)

        return in_chunks(one, footprint(site), h, context, per_state)


def full_precision() -> Any:
    """Covers the user's readout too. It is local to the thread and ends with the trace."""
    return jax.default_matmul_precision("highest")


def in_chunks(one: Callable[..., Any], footprint: int, *states: Any) -> Any:
    """`vmap(one)(*states)`, in chunks sized for `one` to hold `footprint` entries a state.

    An array of one row serves all states, and what depends on such arrays alone is not repeated.
    """
    n = count_states(states=states)
    leaves, structure = jax.tree.flatten(states)

    def with_common(own: list[Any]) -> Any:
        pairs = zip(own, leaves, strict=True)
        return one(
            *jax.tree.unflatten(structure, [leaf[0] if row is None else row for row, leaf in pairs])
        )

    size = evenly(n, rows_at_once(4 * footprint))
    return chunked(jax.vmap(with_common), size, [x if len(x) == n else None for x in leaves])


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


def checked(readout: Readout, h: Any, context: Any, **directions: Any) -> tuple[Any, ...]:
    """`h`, `context` and each direction as arrays, with a row for each state or one for all."""
    if not callable(readout):
        raise InputError(f"the readout must be callable, got {type(readout).__name__}")
    h, context = as_array(h), jax.tree.map(as_array, context)
    bank, *arrays = as_banks(h=h, **directions)
    if bank.ndim > h.ndim:
        context = jax.tree.map(lambda x: x[None], context)
    count_states(h=bank, **dict(zip(directions, arrays, strict=True)), context=context)
    if bank.dtype != np.float64 and _is_double(*arrays):
        bank = bank.astype(np.float64)
    return bank, context, *arrays


def _is_double(*arrays: Any) -> bool:
    return any(jax.dtypes.canonicalize_dtype(x.dtype) == np.float64 for x in arrays)


def require_fit(what: str, shape: tuple[int, ...], h: Any, max_bytes: int, advice: str) -> None:
    needed = math.prod(shape) * (8 if _is_double(h) else 4)
    if needed > max_bytes:
        raise InputError(
            f"{what} of shape {shape} would take {needed / 2**30:.3g} GiB, over max_bytes "
            f"({max_bytes / 2**30:.3g} GiB); {advice}"
        )
