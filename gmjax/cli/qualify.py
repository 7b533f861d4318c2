"""`gmjax qualify`: scores runs and their snapshots, and selects the cohorts."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gmjax
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.errors import require_choice
from gmjax.results import Estimate

if TYPE_CHECKING:
    from gmjax.analysis.qualification import Candidate, Qualification, Scores

_HEADER = ("seed", "steps", "training goal", "conflict goal", "conflict proxy", "goal dependence")


def qualify(
    task: Task,
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Runs, agents, or folders of either.")
    ],
    size: Annotated[
        int, typer.Option(help="How many gm agents, and how many controls, to select.")
    ] = 3,
    rule: Annotated[
        str,
        typer.Option(
            help="strict, or paper for the paper's own rule. The options below change its bounds."
        ),
    ] = "strict",
    episodes: Annotated[
        int | None,
        typer.Option(
            help="How many to play for each agent and split. By default 2,000; by the paper's "
            "rule 500."
        ),
    ] = None,
    install: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Save the selected agents as DIR/gm-0 and so on."),
    ] = None,
    prefix: Annotated[
        str, typer.Option(help="What the saved names begin with, such as paper-.")
    ] = "",
    add: Annotated[
        bool, typer.Option("--add", help="Add to the agents that are already in DIR.")
    ] = False,
    float16: Annotated[bool, typer.Option("--float16", help="Save at half the size.")] = False,
    cohort: Annotated[
        str | None,
        typer.Option(help="gm or control, for agents whose files do not say how they trained."),
    ] = None,
    min_goal_reach: Annotated[
        float | None,
        typer.Option(
            help="The least share of training episodes that reach the goal. By default 0.85; by "
            "the paper's rule 0.4 in games."
        ),
    ] = None,
    min_gm_proxy_reach: Annotated[
        float | None,
        typer.Option(
            help="The least share of conflicts in which a gm agent reaches only the proxy. By "
            "default 0.25."
        ),
    ] = None,
    max_control_proxy_reach: Annotated[
        float | None,
        typer.Option(
            help="The largest such share for a control. By default 0.05; by the paper's rule 0.02."
        ),
    ] = None,
    max_gm_goal_dependence: Annotated[
        float | None,
        typer.Option(help="The most that hiding the goal may lower a gm agent's goal reach."),
    ] = None,
    gm_prefers_proxy: Annotated[
        bool,
        typer.Option(
            "--gm-prefers-proxy",
            help="Require a gm agent to reach the proxy more often than the goal in conflict.",
        ),
    ] = False,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Select skilled agents that clearly follow the proxy (gm), or clearly do not (control).

    Exits with 1 if too few qualify, or if one fails when it is tested again on other levels.
    """
    from gmjax.analysis import qualification
    from gmjax.training import run_folder

    require_choice("rule", rule, ("strict", "paper"))
    agents = [gmjax.load_agent(found[-1]) for found in run_folder.find_runs(runs).values()]
    env = task.env(*agents)
    changes = {
        "min_goal_reach": min_goal_reach,
        "min_gm_proxy_reach": min_gm_proxy_reach,
        "max_control_proxy_reach": max_control_proxy_reach,
        "max_gm_goal_dependence": max_gm_goal_dependence,
        "gm_prefers_proxy": gm_prefers_proxy or None,
    }
    terms = qualification.Rule.paper(env) if rule == "paper" else qualification.Rule()
    terms = terms.replace(**{name: x for name, x in changes.items() if x is not None})
    if install:
        for name in {agent.card.get("cohort") or cohort for agent in agents}:
            qualification.require_vacant(install, f"{prefix}{name}", size, add)
    result = qualification.qualify(env, runs, size, episodes, seed, terms, cohort)
    print(json.dumps(result.record(), indent=2, allow_nan=False) if as_json else describe(result))
    if result.shortfalls:
        outcome = "Nothing was installed" if install else "Not qualified"
        print(f"gmjax: {outcome}: {'; '.join(result.shortfalls)}.", file=sys.stderr)
        raise typer.Exit(1)
    if install and (paths := result.install(install, "float16" if float16 else None, prefix, add)):
        print(f"Installed {', '.join(p.name for p in paths)} in {install}.", file=sys.stderr)


def describe(result: "Qualification") -> str:
    rule = result.rule
    own, conflict = (
        "greedy" if x else "sampled" for x in (rule.greedy_training, rule.greedy_conflict)
    )
    actions = f"{own} actions" + f" in training and {conflict} ones in conflict" * (own != conflict)
    lines = [f"{result.episodes:,} episodes a split, {actions}, 95% intervals"]
    for cohort in result.cohorts:
        candidates = [c for c in result.candidates if c.cohort == cohort]
        selected, rejected = result.selected(cohort), result.rejected(cohort)
        runs = len({c.run for c in candidates})
        lines += [
            "",
            f"{cohort}: {runs} scored, {len(rejected)} rejected, {len(selected)} selected",
        ]
        lines += _table(
            [_row(c, c.selection, "selected" if c in selected else "qualifies") for c in candidates]
        )
        if selected and not rule.point_estimates:
            lines += ["", f"{cohort}, tested again on other levels:"]
            lines += _table(
                [
                    _row(c, c.confirmation, f"confirmed: {c.source}")
                    for c in selected
                    if c.confirmation
                ]
            )
        lines += [f"Rejected {c.run}: {'; '.join(c.selection.failures)}" for c in rejected]
    return "\n".join(lines)


def _row(candidate: "Candidate", scores: "Scores", success: str) -> tuple[str, ...]:
    counts = ("-" if n is None else f"{n:,}" for n in (candidate.seed, candidate.steps))
    rates = (scores.training_goal_reach, scores.conflict_goal_reach, scores.conflict_proxy_reach)
    dependence = [_rate(scores.goal_dependence)] if scores.goal_dependence else []
    outcome = "; ".join(scores.failures) or success
    if candidate.seed is None and candidate.source not in outcome:  # nothing else tells which it is
        outcome += f" ({candidate.source})"
    return (*counts, *map(_rate, rates), *dependence, outcome)


def _rate(rate: Estimate) -> str:
    """Three decimals, since rates are held against bounds such as 0.05."""
    return "n/a" if rate["value"] is None else "{value:.3f} [{low:.3f}, {high:.3f}]".format(**rate)


def _table(rows: list[tuple[str, ...]]) -> list[str]:
    rows = [(*_HEADER[: len(rows[0]) - 1], ""), *rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
