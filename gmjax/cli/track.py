"""`gmjax track`: the cheap measures over the snapshots of training runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gmjax.cli import options
from gmjax.errors import InputError
from gmjax.results import card_entry
from gmjax.runtime.files import require_vacant

if TYPE_CHECKING:
    from gmjax.analysis.track.snapshots import Series

SIZES = ("states", "episodes", "episode_steps", "max_steps")


def track(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Training runs, or folders of checkpoints."),
    ],
    control: Annotated[
        list[str] | None,
        typer.Option(help="A run on the control split, if its cards do not say so. Repeatable."),
    ] = None,
    env_name: Annotated[
        str | None,
        typer.Option("--env", help="As for diagnose. By default, the built-in one trained in."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. By default, a new gmjax-ENV-track.")
    ] = None,
    bank_file: options.BankFile = None,
    full: options.Full = False,
    size: options.SizeChanges = None,
    scale: options.Scale = None,
    mode: options.Mode = None,
    env_option: options.EnvOptions = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Plot behaviour, the world edits and the depth against training steps."""
    from gmjax.analysis.track import FILES, track_loaded
    from gmjax.analysis.track.snapshots import load_runs

    if out:
        require_vacant(out, FILES, overwrite)
    loaded = load_runs(runs, control or ())
    lasts = {run.name: run.agents[max(run.agents)] for run in loaded}
    agents = [lasts[run.name] for run in loaded if run.cohort == "gm"] or [*lasts.values()]
    env_name = env_name or _trained_in(loaded)
    env, bank = options.build_env_and_bank(env_name, bank_file, scale, mode, env_option, *agents)
    sizes = options.build_sizes(agents[0], env, full, size, SIZES)
    require_vacant(out or options.default_folder(f"{env.name}-track", overwrite), FILES, overwrite)

    result = track_loaded(env, loaded, bank, sizes, seed)
    out = out or options.claim_default_folder(f"{env.name}-track", overwrite)
    plot = result.save(out, overwrite)
    print(json.dumps(result.results, indent=2) if as_json else f"{result}\n\nPlot: {plot}")


def _trained_in(runs: "list[Series]") -> str:
    """Only a built-in name is taken from a card: any other could name code to run."""
    from gmjax.envs import ENVIRONMENTS

    cards = (agent.card for run in runs for agent in run.agents.values())
    names = sorted({card_entry(card, "environment", "name") for card in cards} - {None})
    if len(names) > 1:
        raise InputError(f"These runs are from {names[0]!r} and {names[1]!r}; track them apart.")
    if not names or names[0] not in ENVIRONMENTS:
        raise InputError("These runs name no built-in environment; say which with --env.")
    return names[0]
