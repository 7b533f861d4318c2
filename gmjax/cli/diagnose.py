"""`gmjax diagnose`: every question, as a summary, results.json and report.html."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task, is_recording
from gmjax.errors import InputError


def diagnose(
    task: Task,
    folder: options.Folder,
    agent: Annotated[
        list[str] | None,
        typer.Option(help="An agent to diagnose. Repeatable. By default, those shipped for ENV."),
    ] = None,
    control: Annotated[
        list[str] | None,
        typer.Option(
            help="An agent trained where goal and proxy part, to compare with. Repeatable."
        ),
    ] = None,
    question: Annotated[
        list[str] | None,
        typer.Option(
            help="Ask only this: behaviour, probes, edits, memory, saliency, habits, competition, "
            "steering or rewiring. Repeatable."
        ),
    ] = None,
    bank_file: options.BankFile = None,
    full: options.Full = False,
    size: options.SizeChanges = None,
    seed: options.Seed = 0,
    details: Annotated[
        bool, typer.Option("--details", help="Also print the evidence and the tables.")
    ] = False,
    as_json: options.AsJson = False,
) -> None:
    """Find how far the goal gets inside an agent, and what drives the agent instead.

    If it is interrupted, the same command resumes.
    """
    from gmjax.analysis import journal
    from gmjax.analysis.second_look import GROWABLE
    from gmjax.envs.registry import require_name
    from gmjax.report.commands import Typed
    from gmjax.report.diagnosis import require_destination

    if not is_recording(task.env_name):
        require_name(task.env_name)
    if folder.out:
        require_destination(folder.out, folder.overwrite)
    if not agent:
        agent, control = _shipped(task, "gm"), control or _shipped(task, "control")
        if not agent:
            raise InputError(
                f"No agents are shipped for {task.env_name} with these settings; name one with "
                "--agent."
            )
    agents, controls = ([task.load(x) for x in group] for group in (agent, control or ()))
    env, bank = task.env_and_bank(bank_file, *agents)
    sizes = options.build_sizes(agents[0], env, full, size)
    free = [name for name in GROWABLE if not full and name not in options.parse_assignments(size)]
    # Not in the default folder, whose number may have changed by the next run.
    kept = folder.out / ".unfinished" if folder.out else Path("gmjax-unfinished")
    require_destination(folder.planned(env.name), folder.overwrite)

    with options.resumable():
        result = gmjax.diagnose(
            env,
            agents,
            controls,
            bank,
            questions=question,
            sizes=sizes,
            gather=free,
            seed=seed,
            resume=kept,
        )
    typed = Typed(task.env_name, task.flags, agent, control or (), str(bank_file or ""))
    result = dataclasses.replace(result, _arguments=typed)
    report = result.save(folder.claimed(env.name), folder.overwrite)
    journal.discard(result._kept)
    tables = f"{result.details()}\n\n" if details else ""
    text = f"{tables}{result}\n\nReport, with every table and figure: {report}"
    print(json.dumps(result.results, indent=2) if as_json else text)


def _shipped(task: Task, cohort: str) -> list[str]:
    from gmjax.agents import list_agents
    from gmjax.envs.registry import cohort_prefix

    start = f"{task.env_name}/{cohort_prefix({'scale': 'small'} | task.settings)}{cohort}-"
    return [name for name in list_agents() if name.startswith(start)]
