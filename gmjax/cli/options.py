"""Options that several commands share."""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gmjax.errors import InputError, require_choice
from gmjax.runtime import progress
from gmjax.runtime.files import failing_as, require_writable

if TYPE_CHECKING:
    from gmjax.agents import Agent
    from gmjax.analysis import Sizes
    from gmjax.envs import Env

BankFile = Annotated[
    Path | None,
    typer.Option("--bank", metavar="FILE.npz", help="Measure on these saved states of ENV."),
]
AgentSource = Annotated[
    str, typer.Option("--agent", help="A shipped agent, a checkpoint, or policy.py:attribute.")
]
Teacher = Annotated[
    str | None,
    typer.Option(help="An agent to imitate. By default, ENV's oracle, a scripted policy."),
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
MaxSteps = Annotated[int | None, typer.Option(help="End each episode after this many steps.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
Full = Annotated[
    bool, typer.Option("--full", help="Use the paper's sample sizes, which take far longer.")
]
SizeChanges = Annotated[
    list[str] | None,
    typer.Option(
        "--size", metavar="NAME=VALUE", help="Set one sample size, as in states=512. Repeatable."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def parse_assignments(assignments: Sequence[str] | None) -> dict[str, Any]:
    """NAME=VALUE words as a dictionary. A value is JSON if it reads as JSON, and else text."""
    parsed = {}
    for assignment in assignments or ():
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"Expected NAME=VALUE, got {assignment!r}.")
        try:
            value = json.loads(text)
        except ValueError:
            value = text.strip()
        parsed[name.strip().replace("-", "_")] = value
    return parsed


def build_sizes(
    agent: "Agent",
    env: "Env",
    full: bool,
    changes: Sequence[str] | None,
    used: Sequence[str] | None = None,
) -> "Sizes":
    from gmjax.analysis import Sizes

    sizes, changed = Sizes.full() if full else Sizes.default(agent, env), parse_assignments(changes)
    for name in changed:
        require_choice("size", name, used or vars(sizes))
    return dataclasses.replace(sizes, **changed)


@dataclasses.dataclass(frozen=True)
class Folder:
    """Where a command's results go."""

    out: Annotated[
        Path | None,
        typer.Option(help="The folder to write. By default a new one, named after ENV."),
    ] = None
    overwrite: Overwrite = False

    def planned(self, subject: str) -> Path:
        """By default gmjax-SUBJECT in the current folder; numbered if that is to be kept."""
        stem = "gmjax-" + re.sub(r"[^\w-]+", "-", subject)[:100]
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        return self.out or next(Path(x) for x in names if self.overwrite or not os.path.lexists(x))

    def claimed(self, subject: str) -> Path:
        """`planned` once the work is done, made at once so that no other command takes it."""
        from gmjax.runtime import devices

        while not (self.out or self.overwrite) and devices.leads():
            with failing_as(folder := self.planned(subject)), contextlib.suppress(FileExistsError):
                folder.mkdir()
                return folder
        return self.planned(subject)


def with_shared_flags(
    command: Callable[..., None], check: Callable[..., None]
) -> Callable[..., None]:
    """The command, with the fields of each of its dataclass parameters as flags.

    `check` first gets the command's name and all that was typed.
    """
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: x.annotation for name, x in own.items() if dataclasses.is_dataclass(x.annotation)
    }
    shared = [x for group in groups.values() for x in inspect.signature(group).parameters.values()]
    flags = [*shared[:1], *(x for name, x in own.items() if name not in groups), *shared[1:]]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        check(command.__name__, given)
        for name, group in groups.items():
            given[name] = group(*(given.pop(field.name) for field in dataclasses.fields(group)))
        command(**given)

    run.__signature__ = inspect.Signature([x.replace(kind=x.KEYWORD_ONLY) for x in flags])  # type: ignore[attr-defined]
    run.__annotations__ = {x.name: x.annotation for x in flags}
    return run


@contextlib.contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        progress.note("Interrupted. Run the same command again to continue.")
        raise


def require_empty(out: Path) -> Path:
    folder = require_writable(out)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{out} is not empty; choose another folder.")
    return folder


def print_json(env: "Env", agent: "Agent", seed: int, record: Mapping[str, Any]) -> None:
    from gmjax.analysis.describing import heading

    record = {**heading(env, [agent], seed), "agent": agent.name, **record}
    print(json.dumps(record, indent=2, allow_nan=False))


def title(env: "Env", agent: "Agent") -> str:
    from gmjax.analysis.describing import heading

    settings = (f"{name} {value}" for name, value in env.settings.items() if value is not None)
    warned = "".join(f"\nWarning: {text}" for text in heading(env, [agent], 0)["warnings"])
    return f"{agent.name} in {env.name} ({', '.join(settings)}){warned}"


def cut_note(share: float) -> str:
    return f"\nThe step limit cut short {share:.0%} of the episodes." if share else ""
