"""Most test programs run once on a few states, so compiling them quickly beats running fast."""

import functools

import jax

_OPTIONS = {"xla_backend_optimization_level": 0}
if jax.__version_info__ < (0, 11):  # later versions have dropped the quicker code generator
    _OPTIONS["xla_cpu_use_fusion_emitters"] = False

quick_jit = functools.partial(jax.jit, compiler_options=_OPTIONS)
