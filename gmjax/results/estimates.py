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


def is_estimate(part: Any) -> TypeGuard[Estimate]:
    return isinstance(part, dict) and part.keys() == Estimate.__annotations__.keys()
