"""Covers host arrays of any length with programs compiled for one shape, on all devices."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree, UInt8

from gmjax.engine.rows import allocate, blocks, length, take
from gmjax.runtime import backend, devices, threads
from gmjax.runtime.callbacks import plain_errors
from gmjax.runtime.compiling import Effort, Program


@plain_errors()
def map_chunks(
    function: Callable[..., PyTree], *batches: PyTree, size: int, **options: Any
) -> PyTree:
    """`device_chunks`, gathered as NumPy arrays."""
    count, result = length(batches), None
    packed = not backend.on_cpu()  # each copy from an accelerator waits for a round trip
    for block, chunk in device_chunks(function, *batches, size=size, packed=packed, **options):
        chunk = chunk.opened() if packed else chunk
        result = allocate(chunk, count) if result is None else result
        for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(chunk), strict=True):
            whole[block] = np.asarray(part)[: block.stop - block.start]
    return result


def device_chunks(
    function: Callable[..., PyTree],
    *batches: PyTree,
    size: int,
    shared: tuple[PyTree, ...] = (),
    effort: Effort = "usual",
    packed: bool = False,
    fetch: Callable[[PyTree], PyTree] = lambda batch: batch,
    **static: Hashable,
) -> Iterator[tuple[slice, PyTree]]:
    """`function(*shared, *chunk, **static)`, compiled, for chunks of exactly `size` rows a device.

    The last chunk is padded by repeating a row, so padding is as valid as the data. `fetch` runs
    on the host for each chunk of each batch, while earlier chunks are being computed.
    """
    program = _program(function, effort, packed, tuple(static.items()), devices.mesh())
    count, size = length(batches), size * devices.count()
    if count == 0:
        blank = jax.tree.map(lambda x: np.zeros((size, *x.shape[1:]), x.dtype), batches)
        yield slice(0, 0), allocate(program.eval_shape(shared, blank), size)
        return
    shared = devices.placed(shared)

    def arguments(block: slice) -> tuple[PyTree, PyTree]:
        threads.checkpoint()
        full = block.stop - block.start == size
        rows = block if full else np.minimum(np.arange(size) + block.start, count - 1)
        return shared, devices.placed(tuple(map(fetch, take(batches, rows))), by_row=True)

    parts = list(blocks(count, size))
    calls = map(arguments, parts)
    results: Iterator[PyTree]
    if len(parts) > 1 and threads.usable():
        results = threads.in_order(functools.partial(_finished, program, x) for x in calls)
    elif devices.take_turns():
        results = (_finished(program, x) for x in calls)
    else:  # each chunk is read and sent while the devices still work on the one before
        results = threads.delayed((program(*x) for x in calls), 1)
    yield from zip(parts, results, strict=True)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Packed:
    """A batch as one array of bytes."""

    rows: UInt8[Array, "n bytes"]
    structure: Any = dataclasses.field(metadata={"static": True})
    parts: tuple[jax.ShapeDtypeStruct, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, batch: PyTree) -> "_Packed":
        leaves, structure = jax.tree.flatten(batch)
        numbers = (x.astype(jnp.uint8) if x.dtype == bool else x for x in leaves)
        raw = (jax.lax.bitcast_convert_type(x, jnp.uint8) for x in numbers)
        rows = jnp.concatenate([x.reshape(len(x), x.size // len(x)) for x in raw], axis=1)
        parts = tuple(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in leaves)
        return cls(rows, structure, parts)

    def opened(self) -> PyTree:
        ends = np.cumsum([backend.size_in_bytes(part) for part in self.parts])
        columns = zip(np.split(np.asarray(self.rows), ends[:-1], axis=1), self.parts, strict=True)
        leaves = [x.copy().view(part.dtype).reshape(len(x), *part.shape) for x, part in columns]
        return jax.tree.unflatten(self.structure, leaves)


@functools.lru_cache(maxsize=256)
def _program(
    function: Callable[..., PyTree], effort: Effort, packed: bool, static: tuple, mesh: object
) -> Any:
    def over_devices(shared: tuple[PyTree, ...], chunk: tuple[PyTree, ...]) -> PyTree:
        own = functools.partial(function, **dict(static))
        result = devices.map_rows(own, *chunk, shared=shared)
        return devices.whole(_Packed.of(result) if packed else result)

    over_devices.__name__ = function.__name__  # for profiles and compilation logs
    return Program(over_devices, effort)


def _finished(program: Any, arguments: tuple) -> PyTree:
    return jax.block_until_ready(program(*arguments))
