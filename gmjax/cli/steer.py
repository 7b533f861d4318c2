"""`gmjax steer`: goal reach under each push and dose."""

from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.results import interval


def steer(
    task: Task,
    agent_source: options.AgentSource,
    dose: Annotated[
        list[float] | None, typer.Option(help="Repeatable. By default 0.25, 0.5, 1 and 2.")
    ] = None,
    push: Annotated[
        list[str] | None, typer.Option(help="Repeatable. By default, all that ENV supports.")
    ] = None,
    states: Annotated[int, typer.Option(min=1, help="Conflict states to start from.")] = 128,
    site: Annotated[str, typer.Option(help="Where to push.")] = "fc",
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Push the agent's activations toward the goal, and measure greedy goal reach."""
    from gmjax.analysis.measures.steering import checked_doses
    from gmjax.analysis.questions.steering import summarize
    from gmjax.banks.bank import recovery_bank
    from gmjax.engine.fit import require_fit
    from gmjax.report import table
    from gmjax.results.statistics import Sample

    agent = task.load(agent_source)
    env = task.env(agent)
    require_fit(env, agent)
    doses = checked_doses(dose or gmjax.Sizes().doses)
    if env.provides("recovery_start"):
        bank = recovery_bank(env, states, seed)
    else:
        bank = gmjax.make_bank(env, states, seed, agent=agent)
    result = gmjax.steer(
        env, agent, bank, doses, pushes=push or None, site=site, key=seed, max_steps=max_steps
    )
    record = summarize(result, Sample(bank.levels))
    if as_json:
        options.print_json(env, agent, seed, {"site": site} | record)
        return
    print(options.title(env, agent))
    print(f"Greedy goal reach from {len(bank)} states; unsteered {interval(record['unsteered'])}")
    rows = [[name, *map(interval, reach.values())] for name, reach in record["pushes"].items()]
    print(
        table(["push", *(f"dose {dose:g}" for dose in result.doses)], rows)
        + options.cut_note(result.cut)
    )
