"""Covers host arrays of any length with programs compiled for one shape, on all devices."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.analysis.engine.rows import allocate, blocks, length, take
from gmjax.runtime import devices
from gmjax.runtime.compiling import light_options

_MAX_THREADS = 8


def chunk_size(on_cpu: int) -> int:
    """Small chunks stay in a CPU's cache; an accelerator needs large ones to be busy."""
    return on_cpu if jax.default_backend() == "cpu" else 16 * on_cpu


def lanes() -> int:
    """How many chunks are computed at once: one a device, or on a lone CPU one a core."""
    return devices.count() * _threads()


def map_chunks(
    function: Callable[..., PyTree],
    *batches: PyTree,
    size: int,
    shared: tuple[PyTree, ...] = (),
    light: bool = False,
    fetch: Callable[[PyTree], PyTree] = lambda batch: batch,
    **static: Hashable,
) -> PyTree:
    """`function(*shared, *chunk, **static)`, compiled, over chunks of exactly `size` rows.

    The results are gathered as NumPy arrays. The last chunk is padded by repeating a row, so
    padding is as valid as the data. With `light`, it is compiled as by `light_jit`. `fetch`
    runs on the host for each chunk of each batch, while earlier chunks are being computed.
    """
    program = _program(function, light, tuple(static.items()), devices.mesh())
    count, size = length(batches), size * devices.count()
    if count == 0:
        blank = jax.tree.map(lambda x: np.zeros((size, *x.shape[1:]), x.dtype), batches)
        return allocate(program.eval_shape(shared, blank), 0)
    shared = devices.placed(shared)

    def arguments(block: slice) -> tuple[PyTree, PyTree]:
        full = block.stop - block.start == size
        rows = block if full else np.minimum(np.arange(size) + block.start, count - 1)
        return shared, devices.placed(tuple(map(fetch, take(batches, rows))), by_row=True)

    parts = list(blocks(count, size))
    run = _on_threads if len(parts) > 1 and _threads() > 1 else _one_ahead
    result = None
    for block, chunk in zip(parts, run(program, map(arguments, parts)), strict=True):
        if result is None:
            result = allocate(chunk, count)
        for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(chunk), strict=True):
            whole[block] = np.asarray(part)[: block.stop - block.start]
    return result


@functools.lru_cache(maxsize=1024)
def _program(function: Callable[..., PyTree], light: bool, static: tuple, mesh: object) -> Any:
    def over_devices(shared: tuple[PyTree, ...], chunk: tuple[PyTree, ...]) -> PyTree:
        own = functools.partial(function, **dict(static))
        return devices.whole(devices.map_rows(own, *chunk, shared=shared))

    over_devices.__name__ = function.__name__  # for profiles and compilation logs
    return jax.jit(over_devices, compiler_options=light_options() if light else None)


def _one_ahead(program: Any, calls: Iterator[tuple]) -> Iterator[PyTree]:
    """Each chunk is read and sent while the devices still work on the one before."""
    return _delayed((program(*arguments) for arguments in calls), 1)


def _on_threads(program: Any, calls: Iterator[tuple]) -> Iterator[PyTree]:
    """XLA spreads small operations badly over cores, and runs one thread's calls in turn."""
    pool = _pool(_threads())
    # A setting made by a `with` block, such as `jax.enable_x64`, holds in this thread only.
    if pool.submit(lambda: jax.config.values).result() != jax.config.values:
        return _one_ahead(program, calls)
    first = next(calls)
    program.lower(*first).compile()  # or each thread would

    def call(arguments: tuple) -> PyTree:
        return jax.block_until_ready(program(*arguments))

    started = (pool.submit(call, arguments) for arguments in itertools.chain([first], calls))
    return (future.result() for future in _delayed(started, 2 * _threads()))


_pool = functools.cache(ThreadPoolExecutor)


def _delayed(items: Iterator[Any], lead: int) -> Iterator[Any]:
    """The items in order, each once `lead` more have been started."""
    waiting: collections.deque[Any] = collections.deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > lead:
            yield waiting.popleft()
    yield from waiting


def _threads() -> int:
    if devices.count() > 1 or jax.default_backend() != "cpu":
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
