"""The `gmjax` command. Commands import JAX only when they run, so that `--help` is quick."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any

import typer

from gmjax import progress
from gmjax.cache import cache_between_runs
from gmjax.cli import check, convert, diagnose, evaluate, listing, qualify, repair, track, train
from gmjax.errors import InputError

app = typer.Typer(
    help="Find out what happened to the goal in a misgeneralizing RL agent.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.command()(diagnose.diagnose)
app.command()(evaluate.evaluate)
app.command()(repair.steer)
app.command()(repair.rewire)
app.command()(train.train)
app.command()(qualify.qualify)
app.command()(track.track)
app.command()(check.check)
app.command("import")(convert.import_agent)
app.command("list")(listing.list_everything)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. A mistake in the input ends it with one line and status 2."""
    if "jax" not in sys.modules:  # which reads its settings once
        cache_between_runs()
    try:
        with progress.shown(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            app(args=arguments, prog_name="gmjax")
    except InputError as error:
        print(f"gmjax: {error}", file=sys.stderr)
        raise SystemExit(2) from None


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    progress.note(f"Warning: {message}")
