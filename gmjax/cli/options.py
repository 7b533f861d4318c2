"""Options that several commands share, and the environment that they describe."""

import dataclasses
import itertools
import json
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmjax.errors import InputError, require_choice
from gmjax.runtime.files import require_writable

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gmjax.agents import Agent
    from gmjax.analysis import Bank, Sizes
    from gmjax.envs import Env

EnvName = Annotated[
    str,
    typer.Argument(
        metavar="ENV", help="One of `gmjax list`, or your own: file.py or module:attribute."
    ),
]
BankFile = Annotated[
    Path | None, typer.Option("--bank", metavar="FILE.npz", help="A saved bank of ENV's states.")
]
AgentSource = Annotated[
    str, typer.Option("--agent", help="A shipped agent, a checkpoint folder or a checkpoint file.")
]
Scale = Annotated[
    str | None, typer.Option(help="small or paper. By default, the one that fits the agent.")
]
Mode = Annotated[str | None, typer.Option(help="Procgen's level distribution: easy or hard.")]
EnvOptions = Annotated[
    list[str] | None,
    typer.Option("--env-option", metavar="NAME=VALUE", help="Such as goal_region=5. Repeatable."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
MaxSteps = Annotated[int | None, typer.Option(help="End each episode after this many steps.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Full = Annotated[bool, typer.Option("--full", help="Use the paper's sizes.")]
SizeChanges = Annotated[
    list[str] | None,
    typer.Option("--size", metavar="NAME=VALUE", help="One size, as in states=512. Repeatable."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def parse_assignments(assignments: "Sequence[str] | None") -> dict[str, Any]:
    """NAME=VALUE words as a dictionary. A value is JSON if it reads as JSON, and else text."""
    parsed = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"Expected NAME=VALUE, got {assignment!r}.")
        try:
            value = json.loads(text)
        except ValueError:
            value = text.strip()
        parsed[name.strip().replace("-", "_")] = value
    return parsed


def env_settings(
    scale: str | None, mode: str | None, options: "Sequence[str] | None"
) -> dict[str, Any]:
    chosen = parse_assignments(options)
    if "name" in chosen:
        raise InputError("An environment's name is not an option.")
    return chosen | {key: value for key, value in (("scale", scale), ("mode", mode)) if value}


def build_env(
    name: str,
    scale: str | None,
    mode: str | None,
    options: "Sequence[str] | None" = None,
    agent: "Agent | None" = None,
) -> "Env":
    """The environment asked for. What the user left open is taken from the agent.

    Only `name` decides what is imported. The agent's card gives settings and nothing else.
    """
    from gmjax import envs
    from gmjax.envs import references

    if is_recording(name):
        raise InputError(f"{name} cannot be played; only diagnose and track take recorded frames.")
    chosen = env_settings(scale, mode, options)
    trained_in = dict((agent and agent.card.get("environment")) or {})
    home = trained_in.pop("name", None)
    if references.is_reference(name):
        env = _own_env(name, chosen, home, trained_in)
    else:
        if agent and "scale" not in chosen:
            chosen["scale"] = agent.card.get("scale") or _scale_that_fits(name, agent)
        if home == name and trained_in.get("scale") == chosen["scale"]:
            chosen = trained_in | chosen
        env = envs.make(name, **chosen)
    if agent and home not in (None, env.name):
        from gmjax.analysis.engine.encoding import require_fit

        require_fit(env, agent)  # first, so that a refusal is the only line
        warnings.warn(f"{agent.name} was trained in {home}, not {env.name}.", stacklevel=2)
    return env


def build_env_and_bank(
    name: str,
    bank_file: Path | None,
    scale: str | None,
    mode: str | None,
    options: "Sequence[str] | None",
    agent: "Agent",
) -> "tuple[Env, Bank | None]":
    """`build_env`, for commands that also take a saved bank, or a recording in place of ENV."""
    import gmjax

    if not is_recording(name):
        env = build_env(name, scale, mode, options, agent)
        return env, gmjax.load_bank(bank_file, env) if bank_file else None
    if bank_file or env_settings(scale, mode, options):
        raise InputError(f"{name} is its own bank; drop --bank, --scale, --mode and --env-option.")
    bank = gmjax.load_bank(name, agent=agent)
    return bank.env, bank


def is_recording(name: str) -> bool:
    return name.lower().endswith(".npz")


def build_sizes(
    agent: "Agent",
    env: "Env",
    full: bool,
    changes: "Sequence[str] | None",
    used: "Sequence[str] | None" = None,
) -> "Sizes":
    from gmjax.analysis import Sizes

    sizes, changed = Sizes.full() if full else Sizes.default(agent, env), parse_assignments(changes)
    for name in changed:
        require_choice("size", name, used or vars(sizes))
    return dataclasses.replace(sizes, **changed)


def default_folder(subject: str, overwrite: bool) -> Path:
    """gmjax-SUBJECT in the current folder; numbered if that exists and is to be kept."""
    stem = "gmjax-" + re.sub(r"[^\w-]+", "-", subject)[:100]
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(Path(name) for name in names if overwrite or not Path(name).exists())


def require_empty(out: Path) -> Path:
    folder = require_writable(out)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{out} is not empty; choose another folder.")
    return folder


def about(env: "Env", agent: "Agent", seed: int) -> dict[str, Any]:
    """What every JSON result begins with."""
    return {"environment": {"name": env.name, **env.settings}, "agent": agent.name, "seed": seed}


def title(env: "Env", agent: "Agent") -> str:
    settings = (f"{name} {value}" for name, value in env.settings.items() if value is not None)
    return f"{agent.name} in {env.name} ({', '.join(settings)})"


def _own_env(
    reference: str, chosen: dict[str, Any], home: str | None, trained_in: dict[str, Any]
) -> "Env":
    from gmjax import envs
    from gmjax.envs import references, structure

    env = envs.make(reference, **chosen)
    structure.require_sound(env)
    if home != env.name:
        return env
    settings = json.loads(json.dumps(env.settings))
    changed = {k: v for k, v in trained_in.items() if k not in chosen and settings.get(k, v) != v}
    known = references.option_names(references.find(reference))
    restored = {key: value for key, value in changed.items() if known is None or key in known}
    for key in sorted(changed.keys() - restored.keys()):
        message = f"The agent was trained with {key}={changed[key]!r}, not {settings[key]!r}."
        warnings.warn(message, stacklevel=2)
    if restored:
        env = envs.make(reference, **restored | chosen)
        structure.require_sound(env)
    return env


def _scale_that_fits(name: str, agent: "Agent") -> str:
    import jax

    from gmjax import envs

    small, taken = (
        [leaf.shape for leaf in jax.tree.leaves(spec)]
        for spec in (envs.make(name, scale="small").observation_spec, agent.observation_spec)
    )
    return "small" if small == taken else "paper"
