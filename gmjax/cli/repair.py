"""`gmjax repair`: the least invasive repair that works, as a folder that loads as the agent."""

from pathlib import Path
from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.runtime import files

SIZES = ("states", "cloning_frames", "rewired_episodes", "max_steps")


def repair(
    task: Task,
    agent_source: options.AgentSource,
    out: Annotated[Path, typer.Option(help="The folder for the agent, repair.json and a report.")],
    teacher: options.Teacher = None,
    method: Annotated[
        list[str] | None,
        typer.Option(
            help="Try only this method: readout, later-layers, all-layers or ppo. Repeatable."
        ),
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also write the agent in the format it came from."),
    ] = None,
    size: options.SizeChanges = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Teach an agent to follow the goal, and save it. Exits with 1 if no method works.

    If it is interrupted, the same command resumes.
    """
    from gmjax.agents import network_to_dict
    from gmjax.analysis import journal
    from gmjax.analysis.repair import METHODS, require_destination, require_export
    from gmjax.report import repaired

    require_destination(out)
    agent = task.load(agent_source)
    network_to_dict(agent.network)  # refuses, before the work, an agent that could not be saved
    if export:
        require_export(agent, export, out)
    env = task.env(agent)
    with options.resumable():
        result = gmjax.repair(
            env,
            agent,
            teacher=task.load(teacher) if teacher else None,
            methods=method or METHODS,  # type: ignore[arg-type]
            sizes=options.build_sizes(agent, env, False, size, SIZES),
            seed=seed,
            resume=out / ".unfinished",
        )
    report = result.save(out)
    journal.discard(result._kept)
    if export and result.method:
        gmjax.export_agent(result.agent, export)
    onward = ["gmjax", "diagnose", task.env_name, "--agent", str(out), *task.flags]
    text = f"{repaired.summary(result.results, onward)}\n\nReport: {report}"
    print(files.as_json(result.results) if as_json else text)
    raise typer.Exit(0 if result.method else 1)
