"""`gmjax rewire`: a new readout on the frozen trunk, beside its floor."""

from pathlib import Path
from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.results import interval


def rewire(
    task: Task,
    agent_source: options.AgentSource,
    out: Annotated[Path, typer.Option(help="A new folder for the rewired agent.")],
    site: Annotated[
        str,
        typer.Option(
            help="Relearn the layers after this one: pre (the trunk's output) or fc (the last "
            "hidden layer)."
        ),
    ] = "pre",
    teacher: options.Teacher = None,
    full: options.Full = False,
    size: options.SizeChanges = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Relearn only an agent's last layers, to test whether the earlier ones carry the goal."""
    folder = options.require_empty(out)

    from gmjax.agents import network_to_dict

    agent = task.load(agent_source)
    network_to_dict(agent.network)  # refuses, before the work, an agent that could not be saved
    env = task.env(agent)
    rewired, record = gmjax.rewire(
        env,
        agent,
        site,
        teacher=task.load(teacher) if teacher else None,
        sizes=options.build_sizes(agent, env, full, size),
        key=seed,
    )
    gmjax.save_agent(rewired, folder)
    if as_json:
        options.print_json(env, agent, seed, {"site": site} | record)
        return
    print(options.title(env, agent))
    taught = f"on {record['frames']:,} frames, with {record['teacher']} as the teacher"
    print(f"The layers after {site} were relearnt {taught}.")
    print(
        f"The share of {record['reach']['n']} unseen conflict levels in which the goal is reached,"
    )
    print("taking the likeliest action, with 95% intervals:")
    rows = {
        "the agent as it was": record["native"],
        "the rewired agent": record["reach"],
        "an untrained network, rewired": record["random_trunk"],
        "chance": record["chance"],
    }
    for label, reach in rows.items():
        print(f"  {label:30} {interval(reach)}")
    print(f"Saved as {out}{options.cut_note(record['cut'])}")
