"""`gmjax diagnose`: the whole ladder, as a summary, results.json and report.html."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from gmjax.cli import options
from gmjax.errors import InputError
from gmjax.runtime import progress


def diagnose(
    env_name: Annotated[
        str,
        typer.Argument(
            metavar="ENV",
            help="One of `gmjax list`; your own, as file.py or module:attribute; "
            "or recorded frames, as FILE.npz.",
        ),
    ],
    agent: Annotated[
        list[str] | None,
        typer.Option(help="An agent to diagnose. Repeatable. By default, the shipped cohorts."),
    ] = None,
    control: Annotated[
        list[str] | None, typer.Option(help="An agent that follows the goal. Repeatable.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. By default, a new gmjax-ENV.")
    ] = None,
    question: Annotated[
        list[str] | None,
        typer.Option(
            help="Ask only this: behaviour, probes, edits, saliency, habits, competition, "
            "steering or rewiring. Repeatable."
        ),
    ] = None,
    bank_file: options.BankFile = None,
    full: options.Full = False,
    size: options.SizeChanges = None,
    scale: options.Scale = None,
    mode: options.Mode = None,
    env_option: options.EnvOptions = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Find how far the goal gets, what drives the agent instead, and which repair works.

    If it is interrupted, the same command resumes.
    """
    import gmjax
    from gmjax.analysis import journal
    from gmjax.analysis.second_look import GROWABLE
    from gmjax.envs.registry import require_name
    from gmjax.report.diagnosis import require_destination

    if not options.is_recording(env_name):
        require_name(env_name)
    if out:
        require_destination(out, overwrite)
    if not agent:
        settings = options.env_settings(scale, mode, env_option)
        agent = _shipped(env_name, settings, "gm")
        control = control or _shipped(env_name, settings, "control")
        if not agent:
            raise InputError(
                f"No such GM agents are shipped for {env_name}; name one with --agent."
            )
    task = env_name, scale, mode, env_option
    agents, controls = ([options.load(x, *task) for x in group] for group in (agent, control or ()))
    env, bank = options.build_env_and_bank(env_name, bank_file, scale, mode, env_option, *agents)
    sizes = options.build_sizes(agents[0], env, full, size)
    free = [name for name in GROWABLE if not full and name not in options.parse_assignments(size)]
    # Not in the default folder, whose number may have changed by the next run.
    kept = out / ".unfinished" if out else Path("gmjax-unfinished")
    require_destination(out or options.default_folder(env.name, overwrite), overwrite)

    try:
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
    except KeyboardInterrupt:
        progress.note("Interrupted. Run the same command again to continue.")
        raise
    flags = [x for pair in (("--scale", scale), ("--mode", mode)) if pair[1] for x in pair]
    flags += [x for option in env_option or () for x in ("--env-option", option)]
    typed = [[env_name, "--agent", source, *map(str, flags)] for source in agent]
    result = dataclasses.replace(result, _arguments=typed)
    report = result.save(out or options.claim_default_folder(env.name, overwrite), overwrite)
    journal.discard(result._kept)
    print(json.dumps(result.results, indent=2) if as_json else f"{result}\n\nReport: {report}")


def _shipped(env_name: str, settings: dict[str, Any], cohort: str) -> list[str]:
    from gmjax.agents import list_agents
    from gmjax.envs.registry import cohort_prefix

    start = f"{env_name}/{cohort_prefix({'scale': 'small'} | settings)}{cohort}-"
    return [name for name in list_agents() if name.startswith(start)]
