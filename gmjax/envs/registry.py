"""Builds environments by name. A module is imported only when its environment is asked for."""

import importlib
import inspect
from types import ModuleType
from typing import Any

from gmjax.envs.contract import Env
from gmjax.errors import require_choice

_FACTORIES = {
    "maze": ("games.maze", "make_maze"),
    "coin": ("games.coin", "make_coin"),
    "attribute-maze": ("games.attribute_maze", "make_attribute_maze"),
}

ENVIRONMENTS = tuple(_FACTORIES)
SCALES = ("small", "paper")


def make(name: str, scale: str = "small", **options: Any) -> Env:
    """The environment `name` at a scale. `make(env.name, **env.settings)` equals `env`."""
    factory = getattr(_module(name), _FACTORIES[name][1])
    require_choice("scale", scale, SCALES)
    known = [option for option in inspect.signature(factory).parameters if option != "scale"]
    for option in options:
        require_choice(f"{name} option", option, known)
    return factory(scale, **options)


def art_names(name: str) -> tuple[str, ...]:
    """The Procgen images that an environment reads at paper scale."""
    return tuple(_module(name).ART)


def _module(name: str) -> ModuleType:
    require_choice("environment", name, ENVIRONMENTS)
    return importlib.import_module(f"gmjax.envs.{_FACTORIES[name][0]}")
