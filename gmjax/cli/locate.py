"""`gmjax locate`: the sites and channels through which an edit reaches the policy."""

from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task, is_recording
from gmjax.errors import InputError, require_count
from gmjax.runtime.files import as_json as json_text
from gmjax.runtime.files import require_vacant

_STATES = 128


def locate(
    task: Task,
    agent_source: options.AgentSource,
    folder: options.Folder,
    edit: Annotated[
        str | None, typer.Option(help="The edit to follow; by default the first goal edit.")
    ] = None,
    now: Annotated[
        bool,
        typer.Option("--now", help="With memory: edit the present state, not the episode's start."),
    ] = False,
    site: Annotated[
        list[str] | None, typer.Option(help="A layer to look at; by default all. Repeatable.")
    ] = None,
    ablate: Annotated[
        list[str] | None,
        typer.Option(
            help="A site at which to zero the channels that carry the edit, and play episodes; "
            "by default the hidden site that has fewest. Repeatable."
        ),
    ] = None,
    control: Annotated[
        list[str] | None, typer.Option(help="An agent to compare with, site by site. Repeatable.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only rank the channels, from gradients.")
    ] = False,
    states: Annotated[
        int | None, typer.Option(help=f"How many states to draw; by default {_STATES}.")
    ] = None,
    bank_file: options.BankFile = None,
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Find the layer where the goal is lost, and the channels that carry it."""
    if states is not None:
        require_count("--states", states, 1, 1_000_000)
        if bank_file or is_recording(task.env_name):
            raise InputError("A saved bank has its own states; drop --states.")
    if quick and (ablate or control):
        raise InputError(
            "--quick neither ablates nor compares; drop it, or --ablate and --control."
        )

    from gmjax.report import located as report
    from gmjax.runtime import devices

    if folder.out:
        require_vacant(folder.out, report.FILES, folder.overwrite)
    agent, *controls = (task.load(x) for x in (agent_source, *(control or ())))
    env, bank = task.env_and_bank(bank_file, agent)
    subject = f"{env.name}-locate"
    require_vacant(folder.planned(subject), report.FILES, folder.overwrite)

    found = gmjax.locate(
        agent,
        gmjax.make_bank(env, states or _STATES, seed, agent=agent) if bank is None else bank,
        edit,
        when="now" if now else "start",
        sites=site or None,
        exact=not quick,
        ablate=ablate or None,
        controls=controls,
        profile=not quick,
        max_steps=max_steps,
        seed=seed,
    )
    results, out = found.results, folder.claimed(subject)
    with devices.writing() as mine:
        if mine:
            page = report.save(out, results, found.activity, folder.overwrite)
            print(json_text(results) if as_json else f"{report.summary(results)}\nPage: {page}")
