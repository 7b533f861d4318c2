"""`gmjax track`: the cheap measures over the snapshots of training runs."""

import dataclasses
import json
from typing import TYPE_CHECKING, Annotated

import typer

from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.errors import InputError
from gmjax.results import card_entry
from gmjax.runtime.files import require_vacant

if TYPE_CHECKING:
    from gmjax.analysis.track.snapshots import Series

SIZES = ("states", "episodes", "episode_steps", "max_steps")


@dataclasses.dataclass(frozen=True)
class _Task(Task):
    env_name: Annotated[
        str,
        typer.Option(
            "--env",
            help="The environment. By default, the built-in one that the runs were trained in.",
            show_default=False,
        ),
    ] = ""


def track(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Training runs, or folders of checkpoints."),
    ],
    task: _Task,
    folder: options.Folder,
    control: Annotated[
        list[str] | None,
        typer.Option(
            help="A run that was trained on the control split, if its files do not say so. "
            "Repeatable."
        ),
    ] = None,
    bank_file: options.BankFile = None,
    full: options.Full = False,
    size: options.SizeChanges = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Find when in training the goal was lost, from a run's snapshots."""
    from gmjax.analysis.track import FILES, track_loaded
    from gmjax.analysis.track.snapshots import load_runs

    if folder.out:
        require_vacant(folder.out, FILES, folder.overwrite)
    loaded = load_runs(runs, control or ())
    lasts = {run.name: run.agents[max(run.agents)] for run in loaded}
    agents = [lasts[run.name] for run in loaded if run.cohort == "gm"] or [*lasts.values()]
    task = dataclasses.replace(task, env_name=task.env_name or _trained_in(loaded))
    env, bank = task.env_and_bank(bank_file, *agents)
    sizes = options.build_sizes(agents[0], env, full, size, SIZES)
    require_vacant(folder.planned(f"{env.name}-track"), FILES, folder.overwrite)

    result = track_loaded(env, loaded, bank, sizes, seed)
    out = folder.claimed(f"{env.name}-track")
    plot = result.save(out, folder.overwrite)
    text = f"{result}\n\nPage: {plot.with_suffix('.html')}\nPlot: {plot}"
    print(json.dumps(result.results, indent=2) if as_json else text)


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
