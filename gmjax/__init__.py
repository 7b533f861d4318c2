"""Find out what happened to the goal in a misgeneralizing RL agent."""

import importlib
from typing import TYPE_CHECKING, Any

from gmjax.errors import InputError
from gmjax.version import __version__

if TYPE_CHECKING:
    from gmjax import kernels
    from gmjax.agents import Agent, load_agent, save_agent, wrap_functions, wrap_module
    from gmjax.analysis import (
        Bank,
        Push,
        Question,
        Sizes,
        check_env,
        evaluate,
        exact_reach,
        load_bank,
        make_bank,
        measure_edits,
        rewire,
        rollout,
        steer,
    )
    from gmjax.diagnosis import diagnose
    from gmjax.envs import Env, from_gymnax, make
    from gmjax.report.comparison import compare
    from gmjax.report.diagnosis import Diagnosis
    from gmjax.results import Measure
    from gmjax.tracking import Tracking, track

__all__ = [
    "Agent",
    "Bank",
    "Diagnosis",
    "Env",
    "InputError",
    "Measure",
    "Push",
    "Question",
    "Sizes",
    "Tracking",
    "__version__",
    "check_env",
    "compare",
    "diagnose",
    "evaluate",
    "exact_reach",
    "from_gymnax",
    "kernels",
    "load_agent",
    "load_bank",
    "make",
    "make_bank",
    "measure_edits",
    "rewire",
    "rollout",
    "save_agent",
    "steer",
    "track",
    "wrap_functions",
    "wrap_module",
]

# Imported on first use: JAX takes seconds to load, and `gmjax --help` does not need it.
_HOMES = {
    "agents": ("Agent", "load_agent", "save_agent", "wrap_functions", "wrap_module"),
    "agents.exporting": ("export_agent",),
    "agents.wrap.torch_modules": ("wrap_torch",),
    "analysis": (
        "Bank",
        "Push",
        "Question",
        "Sizes",
        "check_env",
        "evaluate",
        "exact_reach",
        "load_bank",
        "make_bank",
        "measure_edits",
        "rewire",
        "rollout",
        "steer",
    ),
    "diagnosis": ("diagnose",),
    "envs": ("Env", "from_gymnax", "make"),
    "kernels": (),
    "results": ("Measure",),
    "report.comparison": ("compare",),
    "report.diagnosis": ("Diagnosis",),
    "tracking": ("Tracking", "track"),
    "training": (),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name == home or name in names:
            module = importlib.import_module(f"gmjax.{home}")
            return module if name == home else getattr(module, name)
    raise AttributeError(f"module 'gmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
