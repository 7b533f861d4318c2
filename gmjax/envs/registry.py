"""Builds environments by name. A module is imported only when its environment is asked for."""

import importlib
import inspect
import operator
import os
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from gmjax.envs import references
from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_choice
from gmjax.runtime.files import PathLike

_FACTORIES = {
    "maze": ("games.maze.env", "make_maze"),
    "coin": ("games.coin.env", "make_coin"),
    "attribute-maze": ("games.maze.attribute_env", "make_attribute_maze"),
    "push-to-marker": ("robots.push_to_marker", "PushToMarker.make"),
    "location-reach": ("robots.location_reach", "LocationReach.make"),
    "attribute-table": ("robots.attribute_table", "AttributeTable.make"),
    "sort-zones": ("robots.sort_zones", "SortZones.make"),
    "walk-to-flag": ("robots.walk_to_flag", "WalkToFlag.make"),
    "recall-maze": ("games.maze.recall_env", "make_recall_maze"),
}

ENVIRONMENTS = tuple(_FACTORIES)
GAMES = ("maze", "coin", "attribute-maze")  # the paper's, which Recall Maze is not
ROBOTS = tuple(name for name, (module, _) in _FACTORIES.items() if module.startswith("robots."))
SCALES = ("small", "medium", "paper")  # each environment has some of them: see `scales`
# Options that are newer than some stored files, with the value that those were made under.
_LATER_OPTIONS = {"maze": {"cheese_contrast": 1.0}}


def make(name: PathLike, scale: str | None = None, **options: Any) -> Env:
    """A built-in environment, small by default, or your own.

    For a built-in one, `make(env.name, **env.settings)` equals `env`. Your own is named as
    `module:attribute`, `file.py` or `file.py:attribute`, which runs that code. The attribute is
    an environment, an `Env` subclass or a function that returns one, and it gets the options.

    Args:
        name: One of `gmjax.envs.ENVIRONMENTS`, or a reference to your own.
        scale: One of `gmjax.envs.registry.scales(name)`.
        **options: The environment's own, such as `max_steps`.

    Returns:
        The environment.

    Example:
        >>> gmjax.make("maze", "medium", max_steps=100).settings["max_steps"]
        100
    """
    name = os.fspath(name) if isinstance(name, os.PathLike) else name
    if references.is_reference(name):
        return references.build(name, options | ({} if scale is None else {"scale": scale}))
    scale = "small" if scale is None else scale
    module = _module(name)
    factory = operator.attrgetter(_FACTORIES[name][1])(module)
    require_choice("scale", scale, SCALES)
    if scale not in scales(name):
        raise InputError(f"{name} has no {scale} scale. Choose from: {', '.join(scales(name))}.")
    known = [option for option in inspect.signature(factory).parameters if option != "scale"]
    for option in options:
        require_choice(f"{name} option", option, known)
    return factory(scale, **options)


def scales(name: str) -> tuple[str, ...]:
    """The scales of a built-in environment, smallest first."""
    return tuple(scale for scale in SCALES if scale in _module(name).SCALES)


def completed(stored: Any) -> Any:
    """A stored name and settings of an environment, with any options that it has gained since."""
    if not isinstance(stored, dict) or "scale" not in stored:  # which every built-in one has
        return stored
    later = _LATER_OPTIONS.get(str(stored.get("name")), {})
    return stored | {name: value for name, value in later.items() if name not in stored}


def cohort_prefix(settings: Mapping[str, Any]) -> str:
    """What precedes "gm-0" in the name of an agent that is shipped for these `env.settings`.

    Example:
        >>> gmjax.envs.registry.cohort_prefix({"scale": "paper", "background": "textured"})
        'paper-textured-'
    """
    faint = "faint" if settings.get("cheese_contrast", 1) != 1 else None
    parts = (settings.get("scale"), settings.get("background"), faint)
    return "".join(f"{part}-" for part in parts if part not in (None, "small", "black"))


def art_names(name: str) -> tuple[str, ...]:
    """The Procgen images that an environment reads at paper scale."""
    return tuple(_module(name).ART)


def require_name(name: str) -> None:
    """Refuses what is neither a built-in environment nor a reference to the user's own."""
    try:
        if not references.is_reference(name):
            require_choice("environment", name, ENVIRONMENTS)
    except InputError as error:
        raise InputError(f"{error} Your own is module:attribute or file.py.") from None


def _module(name: str) -> ModuleType:
    require_name(name)
    require_choice("environment", name, ENVIRONMENTS)
    return importlib.import_module(f"gmjax.envs.{_FACTORIES[name][0]}")
