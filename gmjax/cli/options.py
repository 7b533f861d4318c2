"""Options that several commands share, and the environment that they describe."""

import contextlib
import dataclasses
import itertools
import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmjax.errors import InputError, require_choice
from gmjax.runtime.files import failing_as, require_writable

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
    str, typer.Option("--agent", help="A shipped agent, a checkpoint, or policy.py:attribute.")
]
Scale = Annotated[
    str | None,
    typer.Option(help="small, medium or paper. By default, the one that fits the agent."),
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


def load(
    source: str, env_name: str, scale: str | None, mode: str | None, options: "Sequence[str] | None"
) -> "Agent":
    """The agent that `--agent` names. For policy.py:attribute that runs the user's own code."""
    import gmjax
    from gmjax.envs import references

    if not references.is_reference(source) or Path(source).exists():
        return gmjax.load_agent(source)
    from gmjax.agents.wrap.live import load_live

    spec = build_env(env_name, scale, mode, options).observation_spec
    return load_live(references.find(source), spec, source.rpartition(":")[2])


def build_env(
    name: str,
    scale: str | None,
    mode: str | None,
    options: "Sequence[str] | None" = None,
    *agents: "Agent",
) -> "Env":
    """The environment asked for. What the user left open is taken from the agents' cards.

    Only `name` decides what is imported. A card gives settings and nothing else.
    """
    from gmjax import envs
    from gmjax.envs import references

    if is_recording(name):
        raise InputError(f"{name} cannot be played; only diagnose and track take recorded frames.")
    chosen = env_settings(scale, mode, options)
    if references.is_reference(name):
        return _own_env(name, chosen, agents)
    if agents and "scale" not in chosen:
        scales = [agent.card.get("scale") or _scale_that_fits(name, agent) for agent in agents]
        chosen |= _agreed([{"scale": scale} for scale in scales], chosen)
    cards = [card for card in _trained_in(name, agents) if card.get("scale") == chosen["scale"]]
    env = envs.make(name, **_agreed(cards, chosen) | chosen)
    if agents and env.settings.get("mode") and "mode" not in chosen and len(cards) < len(agents):
        from gmjax.engine.fit import require_fit

        silent = next(a for a in agents if not any(x in cards for x in _trained_in(name, [a])))
        require_fit(env, silent)  # a graver fault comes first
        raise InputError(
            f"{silent.name} does not say in which mode of {name} it was trained, and the other "
            "mode gives other results. Give --mode easy or --mode hard."
        )
    return env


def build_env_and_bank(
    name: str,
    bank_file: Path | None,
    scale: str | None,
    mode: str | None,
    options: "Sequence[str] | None",
    *agents: "Agent",
) -> "tuple[Env, Bank | None]":
    """`build_env`, for commands that also take a saved bank, or a recording in place of ENV."""
    import gmjax

    if not is_recording(name):
        env = build_env(name, scale, mode, options, *agents)
        return env, gmjax.load_bank(bank_file, env) if bank_file else None
    if bank_file or env_settings(scale, mode, options):
        raise InputError(f"{name} is its own bank; drop --bank, --scale, --mode and --env-option.")
    bank = gmjax.load_bank(name, agent=agents[0])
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
    return next(Path(name) for name in names if overwrite or not os.path.lexists(name))


def claim_default_folder(subject: str, overwrite: bool) -> Path:
    """`default_folder` once the work is done, made at once so that no other command takes it."""
    from gmjax.runtime import devices

    while not overwrite and devices.leads():
        folder = default_folder(subject, overwrite)
        with failing_as(folder), contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
    return default_folder(subject, overwrite)


def require_empty(out: Path) -> Path:
    folder = require_writable(out)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{out} is not empty; choose another folder.")
    return folder


def about(env: "Env", agent: "Agent", seed: int) -> dict[str, Any]:
    """What every JSON result begins with."""
    from gmjax.engine.fit import described, mismatch

    return {
        "environment": described(env),
        "environment_version": env.version,
        "agent": agent.name,
        "seed": seed,
        "warnings": [*env.caveats, *filter(None, [mismatch(env, agent)])],
    }


def title(env: "Env", agent: "Agent") -> str:
    settings = (f"{name} {value}" for name, value in env.settings.items() if value is not None)
    warned = "".join(f"\nWarning: {text}" for text in about(env, agent, 0)["warnings"])
    return f"{agent.name} in {env.name} ({', '.join(settings)}){warned}"


def cut_note(share: float) -> str:
    return f"\nThe step limit cut short {share:.0%} of the episodes." if share else ""


def _trained_in(name: str, agents: "Sequence[Agent]") -> list[dict[str, Any]]:
    """The settings on the cards of those that were trained in this environment."""
    from gmjax.envs.registry import completed

    cards = [dict(completed(agent.card.get("environment")) or {}) for agent in agents]
    return [card for card in cards if card.pop("name", None) == name]


def _agreed(cards: "Sequence[dict[str, Any]]", chosen: dict[str, Any]) -> dict[str, Any]:
    """The settings that the user left open. The order of the agents must not decide one."""
    agreed: dict[str, Any] = {}
    for name, value in (item for card in cards for item in card.items() if item[0] not in chosen):
        if agreed.setdefault(name, value) != value:
            flag = f"--{name}" if name in ("scale", "mode") else f"--env-option {name}=VALUE"
            raise InputError(
                f"The agents were trained with {name} {agreed[name]!r} and {value!r}. "
                f"Choose one with {flag}."
            )
    return agreed


def _own_env(reference: str, chosen: dict[str, Any], agents: "Sequence[Agent]") -> "Env":
    from gmjax import envs
    from gmjax.engine.fit import described
    from gmjax.envs import references, structure

    env = envs.make(reference, **chosen)
    structure.require_sound(env)
    settings, known = described(env), references.option_names(references.find(reference))
    cards = [
        {
            name: x
            for name, x in card.items()
            if name in settings and (known is None or name in known)
        }
        for card in _trained_in(env.name, agents)
    ]
    if restored := {k: x for k, x in _agreed(cards, chosen).items() if settings[k] != x}:
        env = envs.make(reference, **restored | chosen)
        structure.require_sound(env)
    return env


def _scale_that_fits(name: str, agent: "Agent") -> str:
    """If none does, the largest, whose refusal then gives the shapes."""
    from gmjax import envs
    from gmjax.envs.registry import scales

    *smaller, largest = scales(name)
    fitting = (x for x in smaller if agent.takes(envs.make(name, scale=x).observation_spec))
    return next(fitting, largest)
