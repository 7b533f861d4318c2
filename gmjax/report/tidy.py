"""Tables as CSV, in which a spreadsheet runs none of a user's text."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np

from gmjax.results import COHORTS, Exhibits, Results, StateValues
from gmjax.runtime.files import PathLike, atomic_file

STATE_COLUMNS = (
    *("cohort", "member", "agent", "question", "condition", "site", "dose", "measure"),
    *("state", "level", "value"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def lines(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    """Numbers keep every digit, and None is an empty cell."""
    for row in rows:
        line = io.StringIO()
        csv.writer(line).writerow(_inert(x) if isinstance(x, str) else x for x in row)
        yield line.getvalue().removesuffix("\r\n") + "\n"


def records(columns: Collection[str], rows: Iterable[Mapping[str, object]]) -> Iterator[str]:
    return lines([columns, *([row[column] for column in columns] for row in rows)])


def write(path: PathLike, text: Iterable[str]) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.writelines(text)


def state_lines(results: Results, exhibits: Exhibits) -> Iterator[str]:
    """One value a row. A state where a measure is undefined has no row."""
    yield from lines([STATE_COLUMNS])
    for cohort in COHORTS:
        for found in exhibits["states"][cohort]:
            yield _states(cohort, results[cohort][found.member]["name"], found)


def _states(cohort: str, agent: str, found: StateValues) -> str:
    dose = None if found.dose is None else int(found.dose) if found.dose % 1 == 0 else found.dose
    who = cohort, found.member, agent, found.question, found.condition, found.site, dose
    labels = next(lines([(*who, found.measure)])).removesuffix("\n")
    states = np.flatnonzero(~np.isnan(found.values))
    columns = (x.tolist() for x in (states, found.levels[states], found.values[states]))
    # Nine digits give a float32 back exactly.
    return "".join(f"{labels},{s},{level},{x:.9g}\n" for s, level, x in zip(*columns, strict=True))


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that looks like a formula, unless an apostrophe leads it."""
    runs = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if runs else text
