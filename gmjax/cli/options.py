"""Options that several commands share, and the environment that they describe."""

import dataclasses
import json
import warnings
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmjax.errors import InputError, require_choice

if TYPE_CHECKING:
    from collections.abc import Sequence

    from gmjax.agents import Agent
    from gmjax.analysis import Sizes
    from gmjax.envs import Env

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="An environment; see `gmjax list`.")]
AgentSource = Annotated[
    str, typer.Option("--agent", help="A shipped agent, a checkpoint folder or a PyTorch file.")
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


def build_env(
    name: str,
    scale: str | None,
    mode: str | None,
    options: "Sequence[str] | None" = None,
    agent: "Agent | None" = None,
) -> "Env":
    """The environment asked for. What the user left open is taken from the agent."""
    from gmjax import envs

    chosen = parse_assignments(options)
    chosen |= {key: value for key, value in (("scale", scale), ("mode", mode)) if value}
    if agent is None:
        return envs.make(name, **chosen)
    trained_in = dict(agent.card.get("environment") or {})
    if "scale" not in chosen:
        chosen["scale"] = agent.card.get("scale") or _scale_that_fits(name, agent)
    home = trained_in.pop("name", None)
    if home == name and trained_in.get("scale") == chosen["scale"]:
        chosen = trained_in | chosen
    env = envs.make(name, **chosen)
    if home not in (None, name):
        warnings.warn(f"{agent.name} was trained in {home}, not {name}.", stacklevel=2)
    return env


def build_sizes(agent: "Agent", full: bool, changes: "Sequence[str] | None") -> "Sizes":
    from gmjax.analysis import Sizes

    sizes, changed = Sizes.full() if full else Sizes.default(agent), parse_assignments(changes)
    for name in changed:
        require_choice("size", name, vars(sizes))
    return dataclasses.replace(sizes, **changed)


def about(env: "Env", agent: "Agent", seed: int) -> dict[str, Any]:
    """What every JSON result begins with."""
    return {"environment": {"name": env.name, **env.settings}, "agent": agent.name, "seed": seed}


def title(env: "Env", agent: "Agent") -> str:
    settings = (f"{name} {value}" for name, value in env.settings.items() if value is not None)
    return f"{agent.name} in {env.name} ({', '.join(settings)})"


def _scale_that_fits(name: str, agent: "Agent") -> str:
    import jax

    from gmjax import envs

    small, taken = (
        [leaf.shape for leaf in jax.tree.leaves(spec)]
        for spec in (envs.make(name, scale="small").observation_spec, agent.observation_spec)
    )
    return "small" if small == taken else "paper"
