"""The types that analysis writes and the report reads, and how their numbers are spelled."""

from typing import Any, TypedDict

FORMAT_VERSION = 1
COHORTS = ("agents", "controls", "untrained")

# What results.json holds: plain dictionaries, lists, text and finite numbers. See docs/results.md.
Record = dict[str, Any]
# Arrays for the report's pictures, from each cohort's first member: question, cohort, name.
Exhibits = dict[str, dict[str, dict[str, Any]]]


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


def is_estimate(part: Any) -> bool:
    return isinstance(part, dict) and part.keys() == Estimate.__annotations__.keys()


def lookup(record: Any, *path: str) -> Any:
    """What stands at `path`, or None if that was not measured."""
    for key in path:
        record = record.get(key) if isinstance(record, dict) else None
    return record
