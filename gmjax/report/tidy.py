"""Per-state values as CSV: one value a row."""

import csv
import io
from collections.abc import Iterable
from typing import TextIO

import numpy as np

from gmjax.results import COHORTS, Exhibits, Record, StateValues
from gmjax.runtime.files import PathLike, atomic_file

COLUMNS = (
    *("cohort", "member", "agent", "question", "condition", "site", "dose", "measure"),
    *("state", "level", "value"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_states(path: PathLike, results: Record, exhibits: Exhibits) -> None:
    """A state where a measure is undefined has no row."""
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(_cells(COLUMNS) + "\n")
        for cohort in COHORTS:
            for found in exhibits["states"][cohort]:
                _write_rows(file, cohort, results[cohort][found.member]["name"], found)


def _write_rows(file: TextIO, cohort: str, agent: str, found: StateValues) -> None:
    texts = map(_inert, (agent, found.question, found.condition, found.site))
    dose = "" if found.dose is None else f"{found.dose:g}"
    labels = _cells([cohort, str(found.member), *texts, dose, found.measure])
    states = np.flatnonzero(~np.isnan(found.values))
    columns = (x.tolist() for x in (states, found.levels[states], found.values[states]))
    # Nine digits give a float32 back exactly.
    file.writelines(f"{labels},{s},{level},{x:.9g}\n" for s, level, x in zip(*columns, strict=True))


def _cells(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    return line.getvalue().removesuffix("\r\n")


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that looks like a formula, unless an apostrophe leads it."""
    text = str(text)
    runs = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if runs else text
