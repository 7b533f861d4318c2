"""A value with its interval, and how numbers are spelled."""

from typing import Any, TypedDict, TypeGuard


class Estimate(TypedDict):
    """A value with its 95% interval and sample size. What cannot be computed is None."""

    value: float | None
    low: float | None
    high: float | None
    n: int


def figure(value: float | None) -> str:
    """A number to about the precision that our sample sizes support."""
    if value is None:
        return "n/a"
    return f"{value:.2f}" if value == 0 or 0.1 <= abs(value) < 1000 else f"{value:.2g}"


def interval(estimate: Estimate) -> str:
    value, low, high = map(figure, (estimate["value"], estimate["low"], estimate["high"]))
    return value if estimate["low"] is None else f"{value} [{low}, {high}]"


def percent(share: float | None) -> str:
    """With a decimal near 0% and 100%, where rounding would hide which side of a bound it is on."""
    if share is None:
        return "n/a"
    digits = 1 if abs(share) < 0.1 or 0.99 < share < 1 else 0
    return f"{round(100 * share, digits) + 0:g}%"


def percent_interval(estimate: Estimate) -> str:
    value, low, high = map(percent, (estimate["value"], estimate["low"], estimate["high"]))
    return value if estimate["low"] is None else f"{value} [{low}, {high}]"


def is_estimate(part: Any) -> TypeGuard[Estimate]:
    return isinstance(part, dict) and part.keys() == Estimate.__annotations__.keys()
