"""`gmjax import`: another library's checkpoint, saved as a gmjax agent."""

import math
import textwrap
from pathlib import Path
from typing import Annotated, Literal

import typer

from gmjax.cli import options
from gmjax.errors import InputError


def import_agent(
    source: Annotated[str, typer.Argument(help="A checkpoint file that --agent would take.")],
    out: Annotated[Path, typer.Option(help="A new folder for the agent.")],
    float16: Annotated[bool, typer.Option("--float16", help="Save at half the size.")] = False,
    normalize: Annotated[
        Path | None, typer.Option(help="The file that VecNormalize saved, if it is not found.")
    ] = None,
    no_normalize: Annotated[
        bool, typer.Option("--no-normalize", help="Observations need no more normalizing.")
    ] = False,
    key: Annotated[str | None, typer.Option(help="Which of several state dicts to take.")] = None,
    temperature: Annotated[
        float | None,
        typer.Option(
            help="A Q-network acts by the softmax of its action values over this. By default 1."
        ),
    ] = None,
    std: Annotated[
        float | None,
        typer.Option(help="The standard deviation to give a deterministic actor's actions."),
    ] = None,
    activation: Annotated[
        str | None, typer.Option(help="What follows a state dict's hidden layers, such as tanh.")
    ] = None,
    output: Annotated[
        str | None, typer.Option(help="What a state dict's actor gives: logits, mean or tanh.")
    ] = None,
    pixel_channels: Annotated[
        int | None, typer.Option(help="How many of an image's channels are divided by 255.")
    ] = None,
) -> None:
    """Convert a checkpoint from another library, and show what was recognised."""
    options.require_empty(out)
    if normalize and no_normalize:
        raise InputError("Give either --normalize or --no-normalize, not both.")

    import jax

    import gmjax
    from gmjax.agents import network_to_dict
    from gmjax.report import table

    statistics: Path | Literal[False] | None = False if no_normalize else normalize
    agent = gmjax.load_agent(
        source,
        normalize=statistics,
        key=key,
        temperature=temperature,
        std=std,
        activation=activation,
        output=output,
        pixel_channels=pixel_channels,
    )
    facts = {k: v for k, v in network_to_dict(agent.network).items() if v not in (None, [])}
    if "inputs" in facts:
        if not facts.get("channels"):  # it is that of the layer after the convolutions
            facts.pop("width", None)
        facts["inputs"] = ", ".join(
            f"{part['key'] or ''} {part['dtype']}{part['shape']}".strip()
            for part in facts["inputs"]
        )
    origin = agent.card.get("recipe")
    facts = (origin if isinstance(origin, dict) and "config" not in origin else {}) | facts
    facts["parameters"] = f"{sum(math.prod(x.shape) for x in jax.tree.leaves(agent.params)):,}"
    facts["sites"] = ", ".join(agent.network.site_names)
    gmjax.save_agent(agent, out, "float16" if float16 else None)
    rows = [
        [name.replace("_", " "), textwrap.shorten(str(value), 300)] for name, value in facts.items()
    ]
    print(table(["source", source], rows))
    print(f"Saved as {out}")
