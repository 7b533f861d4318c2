"""Work on all of a CPU's cores. XLA spreads small operations badly over them, and Python's tracing
uses only one, so independent jobs get a thread each."""

import collections
import contextlib
import contextvars
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import TypeVar

import jax
import threadpoolctl

from gmjax.runtime import backend, devices

Result = TypeVar("Result")

_MOST = 8
# Inside `side_by_side`: an event for each such call around the job, which asks it to stop.
_stops: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar(
    "stops", default=()
)
_pool = functools.cache(futures.ThreadPoolExecutor)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def count() -> int:
    """Several devices need their programs in one order, and an accelerator is busy with one."""
    return min(cores(), _MOST) if devices.count() == 1 and backend.on_cpu() else 1


def lanes() -> int:
    """How many chunks are computed at once: one a device, or on a lone CPU one a core."""
    return devices.count() * count()


def usable() -> bool:
    """A setting made by a `with` block, such as `jax.enable_x64`, holds in its own thread only."""
    if count() == 1 or _stops.get():
        return count() > 1
    return _pool(count()).submit(lambda: jax.config.values).result() == jax.config.values


def side_by_side(jobs: Sequence[Callable[[], Result]], most: int = _MOST) -> list[Result]:
    """The jobs' results, in order. An error or an interrupt ends the others at a `checkpoint`."""
    stop = threading.Event()

    def run(job: Callable[[], Result]) -> Result:
        _stops.set((*_stops.get(), stop))
        checkpoint()
        return job()

    # The threads of NumPy's libraries wait for each other by spinning, which on a busy machine
    # makes a small factorization fifty times slower. The outermost call has set the limit for all.
    with contextlib.nullcontext() if _stops.get() else threadpoolctl.threadpool_limits(1, "blas"):
        if min(len(jobs), most) < 2 or not usable():
            return [job() for job in jobs]
        with futures.ThreadPoolExecutor(min(count(), most)) as pool:
            try:
                begun = [pool.submit(contextvars.copy_context().run, run, job) for job in jobs]
                futures.wait(begun, return_when=futures.FIRST_EXCEPTION)
            finally:
                stop.set()
    for job in begun:
        if not isinstance(job.exception(), _Stopped):
            job.result()
    return [job.result() for job in begun]


def checkpoint() -> None:
    """Long work calls this now and then, since only the main thread hears of an interrupt."""
    if any(stop.is_set() for stop in _stops.get()):
        raise _Stopped
    if _stops.get() and sys.platform == "linux":
        _give_back_memory(int(time.monotonic()))


def in_order(calls: Iterator[Callable[[], Result]]) -> Iterator[Result]:
    """The results of calls to compiled programs, of which only a few are held at a time."""
    begun = delayed((_pool(count()).submit(call) for call in calls), 2 * count())
    return (call.result() for call in begun)


def delayed(items: Iterator[Result], lead: int) -> Iterator[Result]:
    """The items in order, each once `lead` more have been started."""
    waiting: collections.deque[Result] = collections.deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > lead:
            yield waiting.popleft()
    yield from waiting


@functools.lru_cache(maxsize=1)
def _give_back_memory(second: int) -> None:
    """Once a second. Otherwise each thread holds on to all that it ever freed."""
    ctypes.CDLL(None).malloc_trim(0)


class _Stopped(BaseException):
    """Like an interrupt, it passes every handler of ordinary errors."""
