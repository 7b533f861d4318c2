"""`gmjax import`: another library's checkpoint, saved as a gmjax agent."""

import math
from pathlib import Path
from typing import Annotated

import typer

from gmjax.cli import options


def import_agent(
    source: Annotated[str, typer.Argument(help="A checkpoint file that --agent would take.")],
    out: Annotated[Path, typer.Option(help="A new folder for the agent.")],
    float16: Annotated[bool, typer.Option("--float16", help="Save at half the size.")] = False,
) -> None:
    """Convert a checkpoint from another library, and show what was recognised."""
    options.require_empty(out)

    import jax

    import gmjax
    from gmjax.agents import network_to_dict
    from gmjax.report import table

    agent = gmjax.load_agent(source)
    facts = network_to_dict(agent.network)
    origin = agent.card.get("recipe")
    facts = (origin if isinstance(origin, dict) and "config" not in origin else {}) | facts
    facts["parameters"] = f"{sum(math.prod(x.shape) for x in jax.tree.leaves(agent.params)):,}"
    facts["sites"] = ", ".join(agent.network.site_names)
    gmjax.save_agent(agent, out, "float16" if float16 else None)
    rows = [[name.replace("_", " "), str(value)] for name, value in facts.items()]
    print(table(["source", source], rows))
    print(f"Saved as {out}")
