"""A value with its interval, and how numbers are spelled."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypedDict, TypeGuard

_MORE_DIGITS = range(4)


class Estimate(TypedDict):
    """A value with its 95% interval and sample size. What cannot be computed is None."""

    value: float | None
    low: float | None
    high: float | None
    n: int


def figure(value: float | None, threshold: float | None = None) -> str:
    """A number to about the precision that our sample sizes support.

    It has more digits if it would otherwise read as the threshold that it is held against.
    """
    if value is None:
        return "n/a"
    style = "f" if value == 0 or 0.1 <= abs(value) < 1000 else "g"
    return _apart(threshold, (f"{value:.{2 + more}{style}}" for more in _MORE_DIGITS))


def interval(estimate: Estimate, threshold: float | None = None) -> str:
    return _bracketed(estimate, lambda x: figure(x, threshold))


def percent(share: float | None, threshold: float | None = None) -> str:
    """With a decimal near 0% and 100%, where rounding would hide which side of a bound it is on."""
    if share is None:
        return "n/a"
    digits = 1 if abs(share) < 0.1 or 0.99 < share < 1 else 0
    spellings = (f"{round(100 * share, digits + more) + 0:g}" for more in _MORE_DIGITS)
    return _apart(threshold and 100 * threshold, spellings) + "%"


def percent_interval(estimate: Estimate, threshold: float | None = None) -> str:
    return _bracketed(estimate, lambda x: percent(x, threshold))


def _bracketed(estimate: Estimate, spell: Callable[[float | None], str]) -> str:
    value, low, high = map(spell, (estimate["value"], estimate["low"], estimate["high"]))
    return value if estimate["low"] is None else f"{value} [{low}, {high}]"


def _apart(threshold: float | None, spellings: Iterator[str]) -> str:
    """The first spelling that shows on which side of the threshold a value is, if any does."""
    usual = next(spellings)
    if threshold is None or not math.isclose(float(usual), threshold):
        return usual
    return next((x for x in spellings if not math.isclose(float(x), threshold)), usual)


def is_estimate(part: Any) -> TypeGuard[Estimate]:
    return isinstance(part, dict) and part.keys() == Estimate.__annotations__.keys()
