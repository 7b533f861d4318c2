"""`jax.jit` for programs that take longer to compile than they will ever run."""

import functools
from collections.abc import Callable
from typing import Any

import jax

LIGHT: dict[str, Any] = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # later versions lack the quicker code generator
    LIGHT["xla_cpu_use_fusion_emitters"] = False


def light_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """On a CPU, compiles several times sooner to code that is about half as fast.

    The result must be called from the host, not from inside another jitted function.
    """

    @functools.cache  # the backend is not asked for until there is work for it
    def compiled() -> Callable[..., Any]:
        on_cpu = jax.default_backend() == "cpu"
        return jax.jit(function, compiler_options=LIGHT if on_cpu else None, **options)

    return functools.wraps(function)(lambda *args, **kwargs: compiled()(*args, **kwargs))
