"""Several diagnoses in one tidy table, as CSV, LaTeX and a plot."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from gmjax.errors import InputError, require_choice
from gmjax.report import figures, readings, terminal, tidy
from gmjax.report.charts import plots, svg
from gmjax.report.charts.intervals import Dots, Line, fitted
from gmjax.report.charts.parts import Part
from gmjax.report.charts.shapes import Axis, Sheet
from gmjax.report.diagnosis import Diagnosis
from gmjax.report.markup import Cell, printable, spelled
from gmjax.results import COHORTS, Cohort, Estimate, Results, measure_at
from gmjax.results.measures import SHARE
from gmjax.runtime.files import PathLike, atomic_set, require_vacant, write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("comparison.csv", "comparison.tex", "comparison.svg")
_WITH_RATIOS = ("kl", "signed_follow", "q")
_INTERVALS = "95% intervals: over the agents, or for one agent over levels or episodes."
_LATEX = {ord(c): rf"\{c}" for c in "&%$#_{}"} | {
    ord(c): rf"\text{name}{{}}"
    for c, name in zip(
        "\\~^<>|", ["backslash", "asciitilde", "asciicircum", "less", "greater", "bar"], strict=True
    )
}


class Compared(TypedDict):
    """One measure of one diagnosis."""

    label: str
    measure: str  # a key of `headline`, or question.measure of the user's own
    value: float | None
    low: float | None
    high: float | None
    n: int
    unit: str
    condition: str  # the edit, site, split or push that it is of
    cohort: str
    environment: str


class Comparison(list[Compared]):
    """The rows of `compare`: a list that `pandas.DataFrame` takes as is. Print it for a table."""

    def latex(self) -> str:
        """A `tabular` with a column for each diagnosis. It needs no package."""
        header, rows = self._wide()
        rows.insert(0, [*header])
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in rows)
        opening = rf"\begin{{tabular}}{{l{'r' * (len(header) - 1)}}}"
        lines = f"% {_INTERVALS}", opening, r"\hline", head, r"\hline", *body, r"\hline"
        return "\n".join([*lines, r"\end{tabular}", ""])

    def figure(self) -> "Figure":
        """A Matplotlib figure with a panel for each measure and a row for each diagnosis."""
        return plots.figure(self._sheet())

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        """Writes comparison.csv, .tex and .svg into `folder`, or none. Returns the CSV's path."""
        table, *_ = require_vacant(folder, FILES, overwrite)
        with atomic_set(folder, FILES) as draft:
            tidy.write(draft / FILES[0], tidy.records(Compared.__annotations__, self))
            write_text(draft / FILES[1], self.latex())
            write_text(draft / FILES[2], svg.file(self._sheet()))
        return table

    def __repr__(self) -> str:
        keys = "The measures have their names in results.json; each report.html explains them."
        return f"{terminal.table(*self._wide())}\nBrackets are {_INTERVALS}\n{keys}"

    def _sheet(self) -> Sheet:
        panels = []
        for title, found in self._by_measure().items():
            rows = {label: [Line(x["cohort"], _estimate(x), [])] for label, x in found.items()}
            share = next(iter(found.values()))["unit"] == "share of episodes"
            axis = Axis(*SHARE) if share else fitted(rows, False, 0)
            panels.append(Dots(title, "", rows, axis, 0))
        part = Part("comparison", "Diagnoses compared", "", panels)
        return figures.sheet(part, "", f"Bars are {_INTERVALS}")

    def _by_measure(self) -> dict[str, dict[str, Compared]]:
        """A measure in two units is two measures."""
        found: dict[str, dict[str, Compared]] = {}
        for row in self:
            title = row["measure"] + f" ({row['unit']})" * bool(row["unit"])
            found.setdefault(title, {})[row["label"]] = row
        return found

    def _wide(self) -> tuple[list[str], list[list[Cell]]]:
        labels = list(dict.fromkeys(row["label"] for row in self))
        return ["measure", *labels], [
            [title, *(_estimate(found[x]) if x in found else None for x in labels)]
            for title, found in self._by_measure().items()
        ]


def compare(diagnoses: Mapping[str, Diagnosis | PathLike], cohort: Cohort = "agents") -> Comparison:
    """Sets the headline figures of several diagnoses in one table, with units and intervals.

    Args:
        diagnoses: By label, each a `Diagnosis`, a saved one's folder, or its results.json.
        cohort: Whose means to take: "agents", "controls" or "untrained".

    Returns:
        A row for each label and measure, with the user's own questions and the agents' ratios to
        their controls. What was not measured has no row.

    >>> rows = gmjax.compare({"corridor": "tests/formats/version-1"})
    >>> [(x["label"], x["value"], x["unit"]) for x in rows if x["measure"] == "proxy_reach"]
    [('corridor', 1.0, 'share of episodes')]
    """
    if not isinstance(diagnoses, Mapping) or not diagnoses:
        raise InputError('compare takes diagnoses by label, as in {"small": result, ...}.')
    if len({str(label) for label in diagnoses}) < len(diagnoses):
        raise InputError("Two of the labels read the same; give each diagnosis its own.")
    require_choice("cohort", cohort, COHORTS)
    rows = Comparison()
    for label, found in diagnoses.items():
        if isinstance(found, str | os.PathLike):
            found = Diagnosis.load(found)
        if not isinstance(found, Diagnosis):
            raise InputError(
                f"{label!r} is a {type(found).__name__}, not a Diagnosis or its folder."
            )
        if not (own := list(_rows(str(label), found.results, cohort))):
            raise InputError(f"{label!r} has no headline figure for its {cohort}.")
        rows += own
    return rows


def _rows(label: str, results: Results, cohort: Cohort) -> Iterator[Compared]:
    paths = readings.headline_paths(results)
    for question, design in results["design"].get("questions", {}).items():
        paths |= {f"{question}.{name}": (question, name) for name in design["measures"]}
    for name, path in paths.items():
        unit = measure_at(path, results["design"]).unit
        found = [(name, readings.measured(results, cohort, path), unit)]
        if cohort == "agents" and name in _WITH_RATIOS:
            found.append((f"{name}_ratio", readings.ratio(results, path), ""))
        for measure, estimate, unit in found:
            if estimate:
                yield {
                    "label": label,
                    "measure": measure,
                    **estimate,
                    "unit": unit,
                    "condition": ", ".join(readings.conditions(results, path)),
                    "cohort": cohort,
                    "environment": results["environment"]["name"],
                }


def _estimate(row: Compared) -> Estimate:
    return {"value": row["value"], "low": row["low"], "high": row["high"], "n": row["n"]}


def _latex(cell: Cell) -> str:
    """Braces keep a leading [ or * from joining the line break before it."""
    if isinstance(cell, dict):
        powers = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", spelled(cell))
        return "$" + powers.replace(" [", r"\ [") + "$"
    return "{" + printable(spelled(cell)).translate(_LATEX) + "}"
