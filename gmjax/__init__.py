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
    "analysis.locate": "Located locate",
    "analysis.discover": "Discovery discover",
    "envs.found": "load_found",
    "analysis.diagnose": "diagnose",
    "report.diagnosis": "Diagnosis",  # which opens results without JAX
    "envs": "Env from_gymnasium from_gymnax make",
    "report.comparison": "compare",
    "analysis.showing": "plot_over_level plot_policy show",
    "analysis.repair": "Repaired repair",
    "results": "Measure",
    "analysis.track": "Tracking track",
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
    from gmjax.analysis.diagnose import diagnose
    from gmjax.analysis.discover import Discovery, discover
    from gmjax.analysis.locate import Located, locate
    from gmjax.analysis.repair import Repaired, repair
    from gmjax.analysis.showing import plot_over_level, plot_policy, show
    from gmjax.analysis.track import Tracking, track
    from gmjax.envs import Env, from_gymnasium, from_gymnax, make
    from gmjax.envs.found import load_found
    from gmjax.report.comparison import compare
    from gmjax.report.diagnosis import Diagnosis
    from gmjax.results import Measure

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
