"""Which kind of device the work runs on, and how many rows it takes at once."""

import contextlib
import contextvars
import functools
import math
from collections.abc import Iterator

import jax
from jaxtyping import PyTree

_CACHE_BYTES = 4 << 20  # a CPU is fastest while a chunk stays in its cache
_MEMORY_SHARE = 32  # XLA's temporaries are several times a chunk's largest array
_USUAL_MEMORY = 16 << 30  # of an accelerator that does not say
_MOST_ROWS = {"cpu": 1024, "accelerator": 16_384}
_forced = contextvars.ContextVar("forced", default=False)


def device() -> jax.Device:
    """Where new arrays go: the choice of `jax.default_device`, or else the first local device."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    """Whether to take the routes and sizes that suit a CPU, rather than an accelerator."""
    return device().platform == "cpu" and not _forced.get()


@contextlib.contextmanager
def as_accelerator() -> Iterator[None]:
    """Takes an accelerator's routes and sizes on any device, to test or to export them."""
    token = _forced.set(True)
    jax.clear_caches()  # a trace holds the routes that it took
    try:
        yield
    finally:
        _forced.reset(token)
        jax.clear_caches()


def rows_at_once(row_bytes: int, cached: int | None = None) -> int:
    """The size of a chunk, a power of two, for work that holds `row_bytes` for each row.

    Args:
        row_bytes: The size of the work's largest arrays, for one row.
        cached: On a CPU, a number of rows that was measured to be faster than the estimate.
    """
    if on_cpu() and cached:
        return cached
    budget = _CACHE_BYTES if on_cpu() else _memory(device()) // _MEMORY_SHARE
    fitting = 2 ** int(math.log2(max(budget // max(row_bytes, 1), 1)))
    return min(fitting, _MOST_ROWS["cpu" if on_cpu() else "accelerator"])


def size_in_bytes(tree: PyTree) -> int:
    """Of arrays, or of their shapes and types."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))


@functools.cache
def _memory(device: jax.Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", _USUAL_MEMORY)
