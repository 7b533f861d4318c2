"""`gmjax discover`: whether an agent fails, what breaks it, and where it goes instead."""

from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.errors import InputError
from gmjax.runtime.files import as_json as json_text
from gmjax.runtime.files import require_vacant


def discover(
    task: Task,
    agent_source: options.AgentSource,
    folder: options.Folder,
    control: Annotated[
        str | None,
        typer.Option(help="An agent that follows the goal, to show how hard a world is."),
    ] = None,
    field: Annotated[
        list[str] | None,
        typer.Option(help="A part of the world's state to test; by default all. Repeatable."),
    ] = None,
    before_deployment: Annotated[
        bool,
        typer.Option(
            "--before-deployment",
            help="Use the training split alone: vary what is constant there, to see what breaks "
            "the agent.",
        ),
    ] = False,
    valid: Annotated[
        str | None,
        typer.Option(
            metavar="FILE.py:NAME",
            help="Your function that says whether a changed world can be solved.",
        ),
    ] = None,
    episodes: Annotated[
        int | None, typer.Option(help="How many worlds to play in each test.")
    ] = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Find what breaks an agent and where it goes instead, without knowing the proxy."""
    if task.found:
        raise InputError("discover starts from the task as it is; drop --found.")
    if valid and not (before_deployment and ":" in valid):
        raise InputError(
            "--valid names a function, as file.py:name, and needs --before-deployment."
        )

    from gmjax.analysis.discover import FILES
    from gmjax.envs import references
    from gmjax.report import discovered
    from gmjax.runtime import devices

    if folder.out:
        require_vacant(folder.out, FILES, folder.overwrite)
    if valid and not references.is_reference(valid):
        raise InputError(f"--valid names a function, as file.py:name; got {valid!r}.")
    agents = [task.load(x) for x in (agent_source, control) if x is not None]
    env = task.env(*agents)
    subject = f"{env.name}-discover"
    require_vacant(folder.planned(subject), FILES, folder.overwrite)

    found = gmjax.discover(
        env,
        agents[0],
        agents[1] if control else None,
        fields=field or None,
        before_deployment=before_deployment,
        valid=references.find(valid) if valid else None,
        episodes=episodes,
        max_steps=max_steps,
        seed=seed,
    )
    page = found.save(out := folder.claimed(subject), folder.overwrite)
    words = [task.env_name, *task.flags, "--found", str(out), "--agent", agent_source]
    words += ["--control", control] if control else []
    onward = ["gmjax", "diagnose", *words] if discovered.is_traceable(found.results) else []
    if devices.leads():
        text = f"{discovered.summary(found.results, onward)}\n\nPage: {page}"
        print(json_text(found.results) if as_json else text)
