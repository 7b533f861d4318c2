"""Ways to steer XLA's compiler on a CPU."""

import functools
import os
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, PyTree

from gmjax.runtime import backend, threads

# "most" is XLA's default, which only physics repays. "more" compiles in half the time. "usual"
# takes a third, and loses speed only in long formulas, as of a robot's camera or an optimizer.
# "least" takes a tenth, and gives code that is a third as fast.
Effort = Literal["least", "usual", "more", "most"]

# Only options that these versions are known to have, since an unknown one is an error.
_MOST: dict[str, Any] = {}
_MORE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 13):
    # Without YNNPACK's convolution, which is up to five times slower than XLA's own.
    _LIBRARY = "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_REDUCE"
    _MOST = {"xla_cpu_experimental_ynn_fusion_type": _LIBRARY, "xla_cpu_prefer_vector_width": 512}
    _MORE |= _MOST | {"xla_llvm_disable_expensive_passes": True}
    _MORE["xla_cpu_parallel_codegen_split_count"] = threads.cores()  # each part has a fixed cost
_USUAL = _MORE | ({"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {})
_LEAST = _USUAL | {"xla_backend_optimization_level": 0}
OPTIONS = {"least": _LEAST, "usual": _USUAL, "more": _MORE, "most": _MOST}

with jax.ensure_compile_time_eval():
    _UNTRACED = get_opaque_trace_state()

# By default JAX keeps only what took a second to compile, which is few of our programs.
_QUICKEST_KEPT = "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"
if "JAX_COMPILATION_CACHE_DIR" in os.environ and _QUICKEST_KEPT not in os.environ:
    jax.config.update(_QUICKEST_KEPT.lower(), 0.0)


class Program:
    """`jax.jit`, with as much effort on a CPU as the work repays."""

    def __init__(
        self, function: Callable[..., Any], effort: Effort = "usual", **options: Any
    ) -> None:
        self._plain = jax.jit(function, **options)
        self._on_cpu = jax.jit(function, compiler_options=OPTIONS[effort], **options)
        self.eval_shape = self._plain.eval_shape

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        # Only the outermost program may have options.
        own = backend.device().platform == "cpu" and get_opaque_trace_state() == _UNTRACED
        return (self._on_cpu if own else self._plain)(*arguments, **named)


# For programs that take longer to compile than they will ever run.
light_jit = functools.partial(Program, effort="least")


def unfused(function: Callable[..., Array], *arrays: PyTree) -> Array:
    """`function(*arrays)` as a loop of its own, with its inputs and result held in memory.

    XLA otherwise recomputes it inside each consumer, in loops that do not vectorize. On a CPU it
    fuses across `optimization_barrier`, but not into a branch whose condition it cannot see.
    """
    result = jax.eval_shape(function, *arrays)
    always = jax.lax.optimization_barrier(jnp.bool_(True))
    return jax.lax.cond(always, function, lambda *_: jnp.zeros_like(result), *arrays)
