"""Refuses a mistyped name before JAX is imported, which takes seconds.

The modules that own these names import JAX, so they are listed again here, and a test holds the
lists equal. Whatever may name a file or the user's own code is left to its loader.
"""

import difflib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gmjax.cli import options, repair, track
from gmjax.cli.task import is_recording
from gmjax.errors import InputError, require_choice
from gmjax.results.repairs import METHODS

PAPER_ENVIRONMENTS = (
    *("maze", "coin", "attribute-maze"),
    *("push-to-marker", "location-reach", "attribute-table", "sort-zones", "walk-to-flag"),
)
ENVIRONMENTS = (*PAPER_ENVIRONMENTS, "recall-maze")
SCALES = ("small", "medium", "paper")
COHORTS = ("gm", "control")
SPLITS = (*COHORTS, "conflict")
QUESTIONS = (
    *("behaviour", "probes", "edits", "memory", "saliency", "habits"),
    *("competition", "steering", "rewiring"),
)
PUSHES = (
    *("local", "reversed", "random", "cue-removed", "goal-blind"),
    *("fixed", "sign-gated", "unsigned", "fisher-projected"),
    *("fixed-reversed", "sign-gated-reversed", "unsigned-reversed", "fisher-projected-reversed"),
    "cue-moved",
)
SIZES = (
    *("states", "episodes", "episode_steps", "untrained", "probe_states", "saliency_states"),
    *("steered_states", "doses", "random_pushes", "max_steps", "cloning_frames", "cloning_epochs"),
    *("cloning_rate", "dagger_rounds", "rewired_episodes", "scenes", "protocol", "steered_steps"),
)
_PACKAGE = Path(__file__).resolve().parent.parent


def shipped_cards() -> dict[str, Path]:
    """By the agent's name. They are inside the package in a wheel, and beside it in a checkout."""
    return {
        card.parent.relative_to(root).as_posix(): card
        for root in (_PACKAGE.parent / "checkpoints", _PACKAGE / "checkpoints")
        for card in root.glob("[!.]*/[!.]*/card.json")
    }


def shipped_sites(agent: str) -> tuple[str, ...] | None:
    """None unless the name stands for a shipped agent."""
    if _is_path(agent) or not (card := shipped_cards().get(agent)):
        return None
    network = json.loads(card.read_bytes())["architecture"]
    layers = range(1, len(network["channels"]) + 1)
    trunk = [f"conv{i}" for i in layers]
    if network["family"] == "impala":
        parts = [*(f".res{unit + 1}" for unit in range(network["residual_units"])), ""]
        trunk = [f"block{i}{part}" for i in layers for part in parts]
    if "memory" in network:
        return ("memory", "input", *trunk, "trunk", "embedding", "pre", "fc")
    return ("input", *trunk, "pre", "fc")


def check(command: str, given: Mapping[str, Any]) -> None:
    """Looks at those of a command's flags that hold names."""

    def words(*parameters: str) -> list[str]:
        values = (given.get(parameter) for parameter in parameters)
        each = (x for value in values for x in (value if isinstance(value, list) else [value]))
        return [x for x in each if isinstance(x, str)]

    def require(what: str, values: Iterable[str], choices: Iterable[str]) -> None:
        for value in values:
            require_choice(what, value, choices)

    for env in filter(_is_plain, filter(None, words("env_name"))):
        try:
            require_choice("environment", env, ENVIRONMENTS)
        except InputError as error:
            raise InputError(f"{error} Your own is module:attribute or file.py.") from None
        require("scale", filter(None, words("scale")), SCALES)
    require("split", words("split"), SPLITS)
    require("method", words("method"), METHODS)
    require("push", words("push"), PUSHES)
    require("question", filter(_is_plain, words("question")), QUESTIONS)
    if command in ("train", "qualify"):
        require("cohort", words("cohort"), COHORTS)
    sizes = {"track": track.SIZES, "repair": repair.SIZES}.get(command, SIZES)
    require("size", options.parse_assignments(words("size")), sizes)
    controls = () if command == "track" else ("control",)  # there they are runs, or whole cohorts
    for agent in words("agent", "agent_source", "source", "teacher", "start_from", *controls):
        _require_agent(agent)
    for sites in filter(None, map(shipped_sites, words("agent_source"))):
        if command == "rewire":
            require("site for rewiring", words("site"), sites[-2:])
        require("site", words("site", "ablate"), sites)


def _require_agent(name: str) -> None:
    if not name or _is_code(name) or _is_path(name) or name in (shipped := shipped_cards()):
        return
    near = difflib.get_close_matches(name, shipped, n=1)
    hint = f"Did you mean {near[0]!r}?" if near else "`gmjax list` names the shipped agents."
    raise InputError(f"Cannot load {name}: there is no such file, folder or shipped agent. {hint}")


def _is_code(name: str) -> bool:
    return ":" in name or name.lower().endswith(".py")


def _is_plain(name: str) -> bool:
    return not (_is_code(name) or is_recording(name))


def _is_path(name: str) -> bool:
    """One that cannot be looked at counts too, so that its loader says why."""
    try:
        os.stat(os.path.expanduser(name))  # noqa: PTH111, PTH116 (Path's raises for an unknown user)
    except (OSError, ValueError) as error:
        return not isinstance(error, FileNotFoundError)
    return True
