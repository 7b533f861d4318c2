"""Find out what happened to the goal in a misgeneralizing RL agent."""

import importlib
from typing import TYPE_CHECKING, Any

from gmjax.errors import InputError

if TYPE_CHECKING:
    from gmjax import kernels
    from gmjax.agents import Agent, load_agent, save_agent
    from gmjax.analysis import (
        Bank,
        Sizes,
        evaluate,
        make_bank,
        measure_edits,
        rewire,
        rollout,
        steer,
    )
    from gmjax.diagnosis import Diagnosis, diagnose
    from gmjax.envs import Env, make

__version__ = "0.1.0"
__all__ = [
    "Agent",
    "Bank",
    "Diagnosis",
    "Env",
    "InputError",
    "Sizes",
    "diagnose",
    "evaluate",
    "kernels",
    "load_agent",
    "make",
    "make_bank",
    "measure_edits",
    "rewire",
    "rollout",
    "save_agent",
    "steer",
]

# Imported on first use: JAX takes seconds to load, and `gmjax --help` does not need it.
_HOMES = {
    "agents": ("Agent", "load_agent", "save_agent"),
    "analysis": (
        "Bank",
        "Sizes",
        "evaluate",
        "make_bank",
        "measure_edits",
        "rewire",
        "rollout",
        "steer",
    ),
    "diagnosis": ("Diagnosis", "diagnose"),
    "envs": ("Env", "make"),
    "kernels": (),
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
