"""Find out what happened to the goal in a misgeneralizing RL agent."""

import importlib
from typing import TYPE_CHECKING, Any

from gmjax.errors import InputError
from gmjax.version import __version__

# Imported on first use: JAX takes seconds to load, and `gmjax --help` does not need it.
_HOMES = {
    "agents": "Agent load_agent save_agent wrap_functions wrap_module",
    "agents.exporting": "export_agent",
    "agents.interventions": "Ablate Add Clamp",
    "agents.wrap.torch_modules": "wrap_torch",
    "analysis": "Bank Push Question Sizes check_env evaluate exact_reach load_bank make_bank "
    "measure_edits rewire rollout steer",
    "analysis.locating": "Located locate",
    "diagnosis": "diagnose",
    "envs": "Env from_gymnasium from_gymnax make",
    "report.comparison": "compare",
    "showing": "plot_over_level plot_policy show",
    "repairing": "Repaired repair",
    "report.diagnosis": "Diagnosis",
    "results": "Measure",
    "tracking": "Tracking track",
}
_PACKAGES = ("agents", "analysis", "envs", "kernels", "training")

if TYPE_CHECKING:
    from gmjax import kernels
    from gmjax.agents import Agent, load_agent, save_agent, wrap_functions, wrap_module
    from gmjax.agents.exporting import export_agent
    from gmjax.agents.interventions import Ablate, Add, Clamp
    from gmjax.agents.wrap.torch_modules import wrap_torch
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
    from gmjax.analysis.locating import Located, locate
    from gmjax.diagnosis import diagnose
    from gmjax.envs import Env, from_gymnasium, from_gymnax, make
    from gmjax.repairing import Repaired, repair
    from gmjax.report.comparison import compare
    from gmjax.report.diagnosis import Diagnosis
    from gmjax.results import Measure
    from gmjax.showing import plot_over_level, plot_policy, show
    from gmjax.tracking import Tracking, track

__all__ = ["InputError", "__version__", "kernels", *" ".join(_HOMES.values()).split()]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"gmjax.{name}")
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"gmjax.{home}"), name)
    raise AttributeError(f"module 'gmjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
