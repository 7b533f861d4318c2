"""`gmjax steer`: goal reach under each steering vector and dose."""

from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.results import interval

_VECTORS = {
    "local": "At each step, the activations when the evidence points to the goal, less those when "
    "it points to the proxy.",
    "reversed": "The opposite of local.",
    "random": "A random direction, as long as local.",
    "cue-removed": "Local, while the agent cannot see the goal's cue.",
    "goal-blind": "Local, but built without the goal's cue. If it does as well, steering only "
    "moves the proxy.",
    "cue-moved": "Local, while the agent sees the goal's cue on the proxy.",
    "fixed": "The first step's local vector, held for the episode.",
    "sign-gated": "The axis along which goal and proxy compete in all states, turned to the goal.",
    "unsigned": "The axis along which goal and proxy compete, whichever end the goal is at.",
    "fisher-projected": "The part of fixed that lies along the axis on which the two compete.",
}


def steer(
    task: Task,
    agent_source: options.AgentSource,
    dose: Annotated[
        list[float] | None,
        typer.Option(
            help="The steering vector's size, where 1 is the edit's own change. Repeatable. By "
            "default 0.25, 0.5, 1 and 2."
        ),
    ] = None,
    push: Annotated[
        list[str] | None,
        typer.Option(
            help="The kind of steering vector, such as local, random or goal-blind. Repeatable. "
            "By default, all that ENV supports."
        ),
    ] = None,
    states: Annotated[
        int, typer.Option(min=1, help="How many conflict states to start from.")
    ] = 128,
    site: Annotated[
        str, typer.Option(help="The layer to steer; fc is the last hidden one.")
    ] = "fc",
    max_steps: options.MaxSteps = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Add a vector to an agent's activations, and measure how often it then reaches the goal."""
    from gmjax.analysis.measures.steering import checked_doses
    from gmjax.analysis.questions.steering import summarize
    from gmjax.banks.bank import recovery_bank
    from gmjax.engine.fit import require_fit
    from gmjax.report.terminal import table, wrapped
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
    reading = (
        f"Unsteered, it reaches the goal from {interval(record['unsteered'])} of {len(bank)} "
        "conflict states, taking the likeliest action. The table gives that share when a vector "
        f"is added at {site}, with 95% intervals. The dose multiplies the vector."
    )
    rows = [[name, *map(interval, reach.values())] for name, reach in record["pushes"].items()]
    print(wrapped("", reading), end="\n\n")
    print(table(["vector", *(f"dose {dose:g}" for dose in result.doses)], rows), end="\n\n")
    for name in record["pushes"]:
        meaning = _VECTORS.get(name) or f"The opposite of {name.removesuffix('-reversed')}."
        print(wrapped(f"{name}: ", meaning, 2))
    print(end=options.cut_note(result.cut) + "\n" * bool(result.cut))
