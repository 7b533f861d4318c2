"""How many rows each kind of work takes at once, on a CPU and on an accelerator."""

import functools
import itertools
import math

import jax

from gmjax.runtime import backend, threads

_CACHE_BYTES = 4 << 20  # a CPU is fastest while a chunk stays in its cache
_MEMORY_SHARE = 32  # XLA's temporaries are several times a chunk's largest array
_USUAL_MEMORY = 16 << 30  # of an accelerator that does not say
_FEWEST_ROWS = 256  # that are worth a call to an accelerator


def rows_at_once(row_bytes: int, cached: int | None = None, count: int | None = None) -> int:
    """The size of a chunk, for work that holds `row_bytes` for each row.

    Args:
        row_bytes: The size of the work's largest arrays, for one row.
        cached: On a CPU, a number of rows that was measured to be faster than the estimate.
        count: The rows there are, if the last chunk gets padded. An accelerator's largest chunk
            would be mostly padding for a small bank, so there it is one of a few sizes.
    """
    if backend.on_cpu():
        return cached or min(_fitting(row_bytes, _CACHE_BYTES), 1024)
    most = min(_fitting(row_bytes, _memory(backend.device()) // _MEMORY_SHARE), 16_384)
    sizes = (_FEWEST_ROWS * 8**power for power in itertools.count())
    return most if count is None else min(most, next(x for x in sizes if 4 * x >= count))


def evenly(count: int, most: int) -> int:
    """The size of the fewest equal chunks that cover `count` rows."""
    return math.ceil(count / math.ceil(count / most)) if count else most


def for_training(count: int) -> int:
    """A usual minibatch goes through whole, and a larger batch in equal parts."""
    return evenly(count, 512 if backend.on_cpu() else 8192)


def for_episodes(row_bytes: int, on_host: int | None, costly: bool) -> tuple[int, tuple[int, ...]]:
    """The episodes in a block, and how many are stepped at once, as fewer and fewer are live.

    `on_host` is how many a simulator outside JAX can keep going.
    """
    block = rows_at_once(row_bytes // 8)  # only the rows being stepped need a CPU's cache
    if on_host:
        block = max(min(block, on_host // threads.lanes()), 1)
        return block, (block,)
    if costly:  # padding is stepped too, and each further width compiles the physics anew
        most, widths = (128, [16]) if backend.on_cpu() else (2048, [512])
    else:
        most, widths = 8192, [128] if backend.on_cpu() else [1024, 256, 64, 16]
    return min(block, most), tuple(dict.fromkeys(min(block, width) for width in widths))


def for_history(step_bytes: int, most: int, wanted: bool) -> int:
    """How many steps of each episode a call keeps.

    On a CPU it keeps some whether they are wanted or not, which costs less than a second program.
    """
    if backend.on_cpu():
        return min(max(_CACHE_BYTES // max(step_bytes, 1), 2), most)
    return min(most, rows_at_once(step_bytes)) * wanted


def _fitting(row_bytes: int, budget: int) -> int:
    return 2 ** int(math.log2(max(budget // max(row_bytes, 1), 1)))


@functools.cache
def _memory(device: jax.Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", _USUAL_MEMORY)
