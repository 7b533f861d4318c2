"""The one error that means "the input is wrong", and helpers that word it."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A mistake in what the user gave. The command prints it as one line and exits with 2."""


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a name that is not among `choices`, suggesting the nearest."""
    choices = list(choices)
    if value in choices:
        return
    near = difflib.get_close_matches(str(value), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def require_count(what: str, value: object, low: int = 1, high: int | None = None) -> None:
    """Refuse anything but a whole number in [low, high]."""
    whole = type(plain(value)) is int
    if not whole or value < low or (high is not None and value > high):  # type: ignore[operator]
        bounds = f"at least {low:,}" if high is None else f"from {low:,} to {high:,}"
        raise InputError(f"{what} must be a whole number, {bounds}; got {value!r}.")


def is_real(value: object) -> bool:
    """Whether `value` is one finite number, Python's or NumPy's."""
    value = plain(value)
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def plain(value: Any) -> Any:
    """NumPy's and JAX's single numbers as Python's, also in a tuple. All else is unchanged."""
    if type(value) is tuple:
        return tuple(map(plain, value))
    return value.item() if getattr(value, "shape", None) == () and hasattr(value, "item") else value
