"""`jax.jit` as users get it, whose optimizer may fuse and reorder floating-point operations."""

import functools

import jax

from gmjax.runtime.compiling import LIGHT

_DEFAULTS = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}

optimized_jit = functools.partial(
    jax.jit, compiler_options={name: _DEFAULTS[name] for name in LIGHT}
)
