"""Progress of long work, on standard error. Silent outside `shown()`."""

import contextlib
import contextvars
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskProgressColumn,
    TextColumn,
    TimeRemainingColumn,
)
from rich.text import Text

Item = TypeVar("Item")

# A log gets a line for a task after 30 s, 1.5 minutes, 4.5 minutes, and then every 5 minutes.
_LOG_EVERY_SECONDS, _LONGEST_SILENCE = 30, 300


class _TimeLeft(TimeRemainingColumn):
    def render(self, task: Task) -> Text:
        return super().render(task) if task.fields["even"] else Text()


class _Display(Progress):
    last_line = 0.0  # when it was printed, by any task


_display: contextvars.ContextVar[_Display | None] = contextvars.ContextVar("display", default=None)
_hidden = contextvars.ContextVar("hidden", default=False)


@contextlib.contextmanager
def hidden() -> Iterator[None]:
    """Shows nothing, whatever is asked for inside or outside."""
    outside, inside = _display.set(None), _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(inside)
        _display.reset(outside)


@contextlib.contextmanager
def shown(enabled: bool = True) -> Iterator[None]:
    """Shows tasks as bars in a terminal or notebook, and as occasional lines in a log."""
    if not enabled or _display.get() is not None or _hidden.get():
        yield
        return
    console = Console(stderr=True)
    display = _Display(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        _TimeLeft(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (console.is_terminal or console.is_jupyter),
    )
    display.last_line = time.monotonic()
    token = _display.set(display)
    try:
        with contextlib.nullcontext() if display.disable else display:
            yield
    finally:
        _display.reset(token)


@contextlib.contextmanager
def task(description: str, total: float, even: bool = True) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount of work just done.

    The time left is estimated only if the work is `even`, so that its parts take about as long.
    """
    display = _display.get()
    if display is None:
        yield lambda amount: None
        return
    handle = display.add_task(description, total=total, even=even)
    started = logged = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, logged
        done += amount
        display.advance(handle, amount)
        now = time.monotonic()
        silence = min(2 * (logged - started), _LONGEST_SILENCE) or _LOG_EVERY_SECONDS
        # Many short tasks can fill one step of a long one, and then they speak for it.
        due = now - logged > silence or now - display.last_line > _LONGEST_SILENCE
        if display.disable and due and 0 < done < total:
            logged = now
            left = (now - started) * (total - done) / done
            # The first tenth is mostly compiling, and says little of the rest.
            estimate = f", about {left:.0f} s left" if even and done >= total / 10 else ""
            line = f"{description}: {done / total:.0%}{estimate}"
            # A log has no bar to show how far the whole has got.
            if (whole := display.tasks[0]).id != handle:
                line = f"{whole.description}: {whole.percentage:.0f}% ({line})"
            note(line)

    try:
        yield advance
    finally:
        display.remove_task(handle)


def each(description: str, items: Sequence[Item]) -> Iterator[Item]:
    """The items, as a task in which each is as much work as the next."""
    with task(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def note(text: str) -> None:
    """One line that stays on the screen, if progress is shown."""
    if (display := _display.get()) is not None:
        display.last_line = time.monotonic()
        display.console.print(text, markup=False, highlight=False, soft_wrap=True)
