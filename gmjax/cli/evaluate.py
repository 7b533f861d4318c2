"""`gmjax evaluate`: goal and proxy reach on fresh levels."""

from typing import Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task

_MEANINGS = {
    "goal_reach": "the share of episodes that reach the goal",
    "proxy_reach": "the share that reach the proxy and never the goal",
}


def evaluate(
    task: Task,
    agent_source: options.AgentSource,
    split: Annotated[
        str,
        typer.Option(
            help="gm (training, where goal and proxy coincide), conflict (where they part) or "
            "control (where controls train)."
        ),
    ] = "conflict",
    episodes: Annotated[int, typer.Option(help="How many to play, each on a fresh level.")] = 256,
    max_steps: options.MaxSteps = None,
    greedy: Annotated[
        bool | None,
        typer.Option(
            help="Always take the likeliest action, as Q-networks and deterministic actors do by "
            "default."
        ),
    ] = None,
    exact: Annotated[
        bool,
        typer.Option(
            "--exact",
            help="In the mazes, compute each level's probabilities instead of sampling episodes.",
        ),
    ] = False,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Measure how often an agent reaches the goal and the proxy."""
    from gmjax.results import interval

    agent = task.load(agent_source)
    env = task.env(agent)
    greedy = agent.is_deterministic if greedy is None else greedy
    result = gmjax.evaluate(env, agent, split, episodes, seed, greedy, max_steps, exact=exact)
    actions = "greedy" if greedy else "sampled"
    rates = {"goal_reach": result.goal_reach, "proxy_reach": result.proxy_reach}
    if as_json:
        record = {
            "split": split,
            "actions": actions,
            "exact": exact,
            "max_steps": max_steps or env.max_steps,
            **vars(result),
            **{name: rate["value"] for name, rate in rates.items()},
            **{f"{name}_interval": [rate["low"], rate["high"]] for name, rate in rates.items()},
        }
        options.print_json(env, agent, seed, record)
        return
    print(options.title(env, agent))
    counted = "levels, computed exactly," if exact else "episodes"
    print(f"{episodes} {counted} of the {split} split, with {actions} actions and 95% intervals")
    for name, rate in rates.items():
        missing = "not reported by this task" * (not env.reports(name.removesuffix("_reach")))  # type: ignore[arg-type]
        print(f"  {name.replace('_', ' '):12} {missing or f'{interval(rate)}  {_MEANINGS[name]}'}")
    if result.mean_return:
        print(f"  {'return':12} {interval(result.mean_return)}")
    if kept := result.return_kept:
        scale = "where random actions earn 0 and this agent 1 in training"
        unskilled = "not defined, since in training it is not shown to beat random actions"
        print(f"  {'return kept':12}", f"{interval(kept)}, {scale}" if kept["n"] else unskilled)
    print(f"  {'out of time':12} {result.truncated} episodes{options.cut_note(result.cut)}")
    if result.invalid:
        print(f"  {'invalid':12} {result.invalid} (diverged, and left out of the rates)")
