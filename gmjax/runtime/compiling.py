"""Ways to steer XLA's compiler on a CPU."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from gmjax.runtime import backend

# The older code generator, which later versions lack. It compiles a program of many small parts in
# less time and memory, though some then run more slowly.
QUICK: dict[str, Any] = (
    {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
)
LIGHT: dict[str, Any] = QUICK | {"xla_backend_optimization_level": 0}

# By default JAX keeps only what took a second to compile, which is few of our programs.
_QUICKEST_KEPT = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"
if "JAX_COMPILATION_CACHE_DIR" in os.environ and _QUICKEST_KEPT not in os.environ:
    jax.config.update(_QUICKEST_KEPT.lower(), 0.0)


def cpu_options(options: dict[str, Any]) -> dict[str, Any] | None:
    return options if backend.device().platform == "cpu" else None


def light_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for programs that take longer to compile than they will ever run.

    On a CPU, it compiles several times sooner to code that is about half as fast.
    The result must be called from the host, not from inside another jitted function.
    """
    return _jit_with(LIGHT, function, **options)


def quick_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """As `light_jit`, for programs that spend their time in matrix products: they lose no speed."""
    return _jit_with(QUICK, function)


def _jit_with(chosen: dict[str, Any], function: Callable[..., Any], **options: Any) -> Any:
    @functools.cache  # the backend is not asked for until there is work for it
    def compiled() -> Callable[..., Any]:
        return jax.jit(function, compiler_options=cpu_options(chosen), **options)

    return functools.wraps(function)(lambda *args, **kwargs: compiled()(*args, **kwargs))


def unfused(function: Callable[..., Array], *arrays: PyTree) -> Array:
    """`function(*arrays)` as a loop of its own, with its inputs and result held in memory.

    XLA otherwise recomputes it inside each consumer, in loops that do not vectorize. On a CPU it
    fuses across `optimization_barrier`, but not into a branch whose condition it cannot see.
    """
    result = jax.eval_shape(function, *arrays)
    always = jax.lax.optimization_barrier(jnp.bool_(True))
    return jax.lax.cond(always, function, lambda *_: jnp.zeros_like(result), *arrays)
