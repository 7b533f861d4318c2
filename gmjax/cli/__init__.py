"""The `gmjax` command. Commands import JAX only when they run, so that `--help` is quick."""

import gc
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import typer

from gmjax.cli import (
    check,
    compare,
    diagnose,
    discover,
    evaluate,
    hosts,
    import_,
    list_,
    locate,
    names,
    options,
    qualify,
    repair,
    rewire,
    steer,
    track,
    train,
)
from gmjax.errors import InputError
from gmjax.runtime import progress
from gmjax.runtime.cache import cache_between_runs

# Typer does not export it, and its versions keep it in different places.
_UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(
    help="Find out what happened to the goal in a misgeneralizing RL agent.\n\n"
    "The goal is what is rewarded, and the proxy is what coincided with it in training. In the "
    "conflict split (deployment) the two part. A control is an agent that was trained where they "
    "part. An edit changes one thing in a state's world, such as the goal's place.\n\n"
    "For a first run, try: gmjax diagnose attribute-maze",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.callback()(hosts.join)
_COMMANDS: dict[str, Callable[..., None]] = {
    "discover": discover.discover,
    "diagnose": diagnose.diagnose,
    "locate": locate.locate,
    "repair": repair.repair,
    "compare": compare.compare,
    "evaluate": evaluate.evaluate,
    "steer": steer.steer,
    "rewire": rewire.rewire,
    "train": train.train,
    "qualify": qualify.qualify,
    "track": track.track,
    "check": check.check,
    "import": import_.import_agent,
    "list": list_.list_everything,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(options.with_shared_flags(_command, names.check))


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs a command. A mistake in the input ends it with one line and status 2."""
    bare = not (sys.argv[1:] if arguments is None else arguments)  # which shows the help
    try:
        with progress.shown(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            if "jax" not in sys.modules:  # which reads its settings once
                cache_between_runs()
                gc.set_threshold(200_000)  # importing and tracing make many objects that last
                sys.setswitchinterval(2e-4)  # a thread that traces must not hold up the others
            status = app(args=arguments, prog_name="gmjax", standalone_mode=bare)
    except (InputError, _UsageError) as error:
        message = str(error) if isinstance(error, InputError) else error.format_message()
        if (name := getattr(error, "option_name", None)) in hosts.OPTIONS and "No such" in message:
            message = f"{name} goes before the command, as in gmjax {name} ... train."
        print(f"gmjax: {message}", file=sys.stderr)
        status = 2
    raise SystemExit(status or 0)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    progress.note(f"Warning: {message}")
