"""`gmjax train`: PPO from a preset, for one seed or several."""

import math
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.errors import InputError
from gmjax.results import figure

if TYPE_CHECKING:
    from gmjax.envs import Env
    from gmjax.training import Run

MAX_SEEDS = 1000


def train(
    task: Task,
    cohort: Annotated[
        str,
        typer.Option(
            help="The split to train on: gm, where goal and proxy coincide, or control, where "
            "they part."
        ),
    ],
    out: Annotated[Path, typer.Option(help="A new folder, or that of a run to resume.")],
    seed: Annotated[
        list[str] | None,
        typer.Option(metavar="N", help="0 by default. Several, as 0-7 or 0,2, go to OUT/seed-N."),
    ] = None,
    steps: Annotated[
        float | None,
        typer.Option(
            metavar="N", help="Environment steps, such as 5e6. By default, what suits ENV."
        ),
    ] = None,
    config_file: Annotated[
        Path | None, typer.Option("--config", help="A TOML file of settings.")
    ] = None,
    setting: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="One setting, such as network.width=256. Repeatable.",
        ),
    ] = None,
    bfloat16: Annotated[
        bool, typer.Option("--bfloat16", help="Compute in bfloat16, for accelerators.")
    ] = False,
    minutes: Annotated[
        float | None, typer.Option(help="Stop after this long; the same command continues.")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="AGENT", help="Begin with this agent's weights.")
    ] = None,
) -> None:
    """Train an agent by PPO. Run the same command again to resume."""
    started = time.monotonic()
    seeds, several = parse_seeds(seed or ["0"])
    changes = _settings(setting)
    changes |= {"steps": steps} if steps is not None else {}
    changes |= {"bfloat16": True} if bfloat16 else {}

    from gmjax import load_agent, training
    from gmjax.training import run_folder
    from gmjax.training.config import read_overrides
    from gmjax.training.recipe import Recipe
    from gmjax.training.runs import budget_seconds

    deadline = started + budget_seconds(minutes)
    from_file = read_overrides(config_file) if config_file else {}
    start = load_agent(start_from) if start_from else None
    env = task.env(*filter(None, [start]))
    config = training.preset(env, cohort).replace(from_file, **changes)
    folders = {number: out / f"seed-{number}" if several else out for number in seeds}
    recipe = Recipe(env, cohort, max(seeds), config, start)
    record, rules = recipe.record(), recipe.rules()
    for number, folder in folders.items():
        run_folder.check(folder, record | {"seed": number}, rules)

    diverged = False
    for number, folder in folders.items():
        left = deadline - time.monotonic()
        if left <= 0 and number != seeds[0]:
            print(f"{folder}: out of time. Run the same command again to continue.")
            continue
        try:
            budget = max(left, 1e-3) / 60
            run = training.train(env, cohort, number, folder, config, minutes=budget, start=start)
        except training.DivergenceError as error:
            print(f"gmjax: {folder}: {error}", file=sys.stderr)
            diverged = True
        else:
            print(
                f"{folder}: {_summary(env, run, config.steps, config.envs * env.max_steps)}",
                flush=True,
            )
    if diverged:
        raise typer.Exit(1)


def parse_seeds(words: list[str]) -> tuple[list[int], bool]:
    """The seeds in words such as "3", "0-7" and "0,2", and whether they were written as several."""
    seeds: list[int] = []
    for part in ",".join(words).split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})(?:-([0-9]{1,10}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"--seed takes a whole number, or a range such as 0-7; got {part!r}.")
        if len(seeds) + len(span) > MAX_SEEDS:
            raise InputError(f"One call trains at most {MAX_SEEDS:,} seeds.")
        seeds += span
    return list(dict.fromkeys(seeds)), len(seeds) > 1 or "-" in words[0]


def _settings(assignments: list[str] | None) -> dict[str, Any]:
    parsed = options.parse_assignments(assignments)
    inner = [name for name in parsed if name.startswith("network.")]
    network = {name.removeprefix("network."): parsed.pop(name) for name in inner}
    if network and "network" in parsed:
        raise InputError("Set either network or its parts, such as network.width, not both.")
    return parsed | ({"network": network} if network else {})


def _summary(env: "Env", run: "Run", planned: int, episode_steps: int) -> str:
    """`episode_steps` is how many steps it takes for every parallel episode to time out."""
    if not run.finished:
        return (
            f"out of time at step {run.steps:,} of {planned:,}. "
            "Run the same command again to continue."
        )
    if not run.history:
        return f"{run.steps:,} steps."
    measure = "goal reach" if env.reports("goal") else "return"
    value = run.recent(measure.replace(" ", "_"))
    if run.steps <= episode_steps:
        # Until the first time-outs, the only episodes to have ended are the lucky ones.
        return f"{run.steps:,} steps, too few to tell its {measure}. Use gmjax evaluate."
    outcome = "no episode ended" if math.isnan(value) else f"{measure} {figure(value)}"
    return f"{run.steps:,} steps; {outcome} in the last updates."
