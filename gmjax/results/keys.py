"""Where an estimate stands in a record, and the table of measures that `records.py` declares."""

import dataclasses
import functools
import math
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple, NotRequired, cast

from gmjax.results.cards import card_entry
from gmjax.results.diagnoses import Contrast, Design, MeasureDesign, Results
from gmjax.results.estimates import Estimate, is_estimate
from gmjax.results.measures import ANY, SHARE, Each, Measure
from gmjax.results.records import PROBABILITY_OR_STEP, SCORE, Answers

Path = tuple[str, ...]
Place = Estimate | Path  # what indexing `AT` gives, or its path


class Declared(NamedTuple):
    """A row of the table. In `pattern`, an `Each` stands for any name."""

    pattern: tuple[str | Each, ...]
    measure: Measure

    def matches(self, path: Path) -> bool:
        """Whether `path` leads to this row, or along the way to it."""
        pairs = zip(self.pattern, path, strict=False)
        return len(path) <= len(self.pattern) and all(
            isinstance(a, Each) or a == b for a, b in pairs
        )


class _Steps:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __getitem__(self, step: str) -> "_Steps":
        if not _rows_along((*self.path, step)):
            raise KeyError(f"No measure stands under {'.'.join((*self.path, step))}.")
        return _Steps((*self.path, step))


# Indexed like a record, so that mypy checks the keys, it notes the way for `path_of`.
AT = cast(Answers, _Steps(()))


def path_of(place: Place) -> Path:
    """The path of a place in `AT`.

    >>> from gmjax.results import AT, path_of
    >>> path_of(AT["edits"]["swap"]["kl"])
    ('edits', 'swap', 'kl')
    """
    return place.path if isinstance(place, _Steps) else cast(Path, place)


@functools.cache
def table() -> tuple[Declared, ...]:
    """Every built-in measure, in the order of a record."""

    def rows(kind: Any, pattern: tuple, marks: tuple) -> Iterator[Declared]:
        origin, inner = typing.get_origin(kind), typing.get_args(kind)
        if origin in (NotRequired, Annotated):
            yield from rows(inner[0], pattern, (*marks, *inner[1:]))
        elif kind is Estimate:
            (measure,) = marks
            yield Declared(pattern, measure)
        elif origin is dict:
            (each,) = (mark for mark in marks if isinstance(mark, Each))
            yield from rows(inner[1], (*pattern, each), tuple(x for x in marks if x is not each))
        elif typing.is_typeddict(kind):
            for name, part in typing.get_type_hints(kind, include_extras=True).items():
                yield from rows(part, (*pattern, name), ())

    return tuple(rows(Answers, (), ()))


@functools.lru_cache(maxsize=4096)  # a report asks tens of thousands of times
def _rows_along(path: Path) -> tuple[Declared, ...]:
    return tuple(row for row in (_rows_along(path[:-1]) if path else table()) if row.matches(path))


def declared_at(path: Path, design: Design) -> Declared:
    """The row for the estimate at `path`, with this environment's unit and bounds."""
    if path[0] in (own := design.get("questions", {})):
        return Declared(path, _from_design(own[path[0]]["measures"][path[1]]))
    found = [row for row in _rows_along(path) if len(row.pattern) == len(path)]
    if not found:
        raise KeyError(f"No measure stands at {'.'.join(path)}.")
    pattern, measure = found[0]
    if measure.unit == SCORE:
        score = design["probes"][path[1]]["score"]
        measure = dataclasses.replace(measure, unit=score)
        measure = dataclasses.replace(measure, bounds=SHARE) if score == "AUC" else measure
    elif measure.unit == PROBABILITY_OR_STEP:
        step = design.get("step_unit")
        measure = dataclasses.replace(measure, unit=step or "probability")
        measure = dataclasses.replace(measure, bounds=ANY) if step else measure
    return Declared(pattern, measure)


def measure_at(path: Path, design: Design) -> Measure:
    return declared_at(path, design).measure


def estimate_at(record: Answers, place: Place) -> Estimate | None:
    """None where it was not measured. A path that no measure has is an error."""
    path = path_of(place)
    if path[0] in Answers.__annotations__:
        functools.reduce(_Steps.__getitem__, path, _Steps(()))
    found = card_entry(record, *path)
    return found if is_estimate(found) and found["value"] is not None else None


def contrast_at(results: Results, path: Path) -> Contrast | None:
    """The agents against the controls, if both have the estimate at `path`."""
    measure_at(path, results["design"])
    return card_entry(results["comparison"], *path)


def estimates_in(record: Mapping[str, Any], path: Path = ()) -> Iterator[tuple[Path, Estimate]]:
    """Every estimate among a record's answers, with or without a value."""
    for name, part in record.items():
        if is_estimate(part):
            yield (*path, name), part
        elif isinstance(part, dict) and (*path, name) != ("verdict",):
            yield from estimates_in(part, (*path, name))


def nested(entries: Mapping[Path, Any]) -> Any:
    """The inverse of `estimates_in`."""
    tree: dict[str, Any] = {}
    for (*outer, last), entry in entries.items():
        functools.reduce(lambda part, name: part.setdefault(name, {}), outer, tree)[last] = entry
    return tree


def as_design(measure: Measure) -> MeasureDesign:
    return {
        "label": measure.label,
        "meaning": measure.meaning,
        "bounds": [float(x) if math.isfinite(x) else None for x in measure.bounds],
        "unit": measure.unit,
        "pooled": measure.pooled,
    }


def _from_design(design: MeasureDesign) -> Measure:
    low, high = (end if x is None else x for x, end in zip(design["bounds"], ANY, strict=True))
    return Measure(
        design["label"], design["meaning"], (low, high), design["unit"], design["pooled"]
    )
