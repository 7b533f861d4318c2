"""`gmjax locate`: the sites and channels through which an edit reaches the policy."""

from pathlib import Path
from typing import Annotated

import typer

from gmjax.cli import options
from gmjax.errors import InputError, require_count
from gmjax.runtime.files import as_json as json_text
from gmjax.runtime.files import require_vacant

_STATES = 128


def locate(
    env_name: options.EnvName,
    agent_source: options.AgentSource,
    edit: Annotated[str | None, typer.Option(help="By default, the first goal edit.")] = None,
    site: Annotated[
        list[str] | None, typer.Option(help="A site to patch; by default all. Repeatable.")
    ] = None,
    ablate: Annotated[
        list[str] | None,
        typer.Option(help="A site whose carriers to zero; by default the narrowest. Repeatable."),
    ] = None,
    control: Annotated[
        list[str] | None, typer.Option(help="An agent to compare with, site by site. Repeatable.")
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Only the estimate from gradients.")
    ] = False,
    states: Annotated[int | None, typer.Option(help=f"To draw; by default {_STATES}.")] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder to write. By default, a new gmjax-ENV-locate.")
    ] = None,
    bank_file: options.BankFile = None,
    max_steps: options.MaxSteps = None,
    scale: options.Scale = None,
    mode: options.Mode = None,
    env_option: options.EnvOptions = None,
    seed: options.Seed = 0,
    overwrite: options.Overwrite = False,
    as_json: options.AsJson = False,
) -> None:
    """Find the layers and channels that carry an edit, and where it falls away."""
    if states is not None:
        require_count("--states", states, 1, 1_000_000)
        if bank_file or options.is_recording(env_name):
            raise InputError("A saved bank has its own states; drop --states.")
    if quick and (ablate or control):
        raise InputError(
            "--quick neither ablates nor compares; drop it, or --ablate and --control."
        )

    import gmjax
    from gmjax.report import located as report
    from gmjax.runtime import devices

    if out:
        require_vacant(out, report.FILES, overwrite)
    task = env_name, scale, mode, env_option
    agent, *controls = (options.load(x, *task) for x in (agent_source, *(control or ())))
    env, bank = options.build_env_and_bank(env_name, bank_file, scale, mode, env_option, agent)
    subject = f"{env.name}-locate"
    require_vacant(out or options.default_folder(subject, overwrite), report.FILES, overwrite)

    found = gmjax.locate(
        agent,
        gmjax.make_bank(env, states or _STATES, seed) if bank is None else bank,
        edit,
        sites=site or None,
        exact=not quick,
        ablate=ablate or None,
        controls=controls,
        profile=not quick,
        max_steps=max_steps,
        seed=seed,
    )
    results, out = found.results, out or options.claim_default_folder(subject, overwrite)
    with devices.writing() as mine:
        if mine:
            page = report.save(out, results, found.activity, overwrite)
            print(json_text(results) if as_json else f"{report.summary(results)}\n\nPage: {page}")
