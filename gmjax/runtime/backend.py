"""Which kind of device the work runs on."""

import contextlib
import contextvars
import math
from collections.abc import Iterator

import jax
from jaxtyping import PyTree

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


def size_in_bytes(tree: PyTree) -> int:
    """Of arrays, or of their shapes and types."""
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(tree))
