"""A finished diagnosis: its numbers, its figures and its files."""

import dataclasses
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from gmjax.errors import InputError
from gmjax.report import details, embedded, figures, html_page, repaired, summary, tidy
from gmjax.report.charts import plots, svg
from gmjax.report.findings import Arguments
from gmjax.results import COHORTS, FORMAT_VERSION, Exhibits, Results
from gmjax.results.tidy import Row, estimate_rows
from gmjax.runtime import files
from gmjax.runtime.files import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("results.json", "report.html")
_ESTIMATES_FILE, _STATES_FILE = "estimates.csv", "states.csv"
_FIGURE_FILES = {name: f"figures/{name}.svg" for name in figures.NAMES}
_NAMES = (*FILES, _ESTIMATES_FILE, _STATES_FILE, *_FIGURE_FILES.values())
_KEYS = {"environment", "sizes", "verdict", "headline", "design", "cohorts", *COHORTS}
_MAX_RESULTS_BYTES = 256 << 20


class Verdict(dict):
    """The verdict's part of the results. Its keys are also attributes: `verdict.depth`."""

    def __getattr__(self, name: str) -> object:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """What `diagnose` found. Print it for a summary; a notebook shows the whole report.

    Attributes:
        results: The content of results.json, which docs/results.md describes.

    >>> result = gmjax.Diagnosis.load("tests/formats/version-1")
    >>> result.verdict.depth, result.headline["proxy_reach"]
    ('inert', 1.0)
    """

    results: Results
    _exhibits: Exhibits = dataclasses.field(default_factory=dict)
    _kept: Collection[Path] = ()  # the files of its answers, if they were kept for resuming
    _arguments: Arguments = ()  # as typed, for the commands that it suggests

    @property
    def verdict(self) -> Verdict:
        """What more than half of the agents share. Its keys are also attributes."""
        return Verdict(self.results["verdict"])

    @property
    def headline(self) -> dict[str, float | None]:
        """The agents' means of the measures in the paper's main text; None where not measured."""
        return self.results["headline"]

    def estimates(self) -> list[Row]:
        """Every estimate as a row of one tidy table, which `pandas.DataFrame` takes as it is.

        Returns:
            Dictionaries with the columns of estimates.csv: each network's estimates, each cohort's
            means (`member` is None), then the agents against the controls.

        >>> row = gmjax.Diagnosis.load("tests/formats/version-1").estimates()[0]
        >>> row["question"], row["condition"], row["measure"], row["value"]
        ('behaviour', 'training', 'goal_reach', 1.0)
        """
        return estimate_rows(self.results)

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures as new Matplotlib objects, by name. docs/report.md lists them."""
        sheets = figures.sheets(self.results, self._exhibits)
        return {name: plots.figure(sheet) for name, sheet in sheets.items()}

    def arrays(self) -> dict[str, dict[str, dict[str, np.ndarray]]]:
        """The numbers behind every figure, without drawing any.

        Returns:
            Copies, by the figure's name, the panel's title and the array's name. A cohort's array
            has a row of value, low and high for each of `labels`. docs/report.md lists the rest.

        >>> panel = gmjax.Diagnosis.load("tests/formats/version-1").arrays()["behaviour"]
        >>> panel["In conflict"]["labels"].tolist(), panel["In conflict"]["agents"][:, 0].tolist()
        (['goal reach', 'proxy reach'], [0.0, 1.0])
        """
        return {
            name: {x.title: {k: np.array(v) for k, v in x.arrays.items()} for x in part.panels}
            for name, part in figures.parts(self.results, self._exhibits).items()
        }

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        """Writes results.json, report.html, estimates.csv, states.csv and figures/*.svg, or none.

        Args:
            folder: Where to write. It is made if need be.
            overwrite: Whether to replace those files. Any that this diagnosis lacks are then
                removed too, so that the folder never mixes two. A repair's folder is refused.

        Returns:
            The report's path.
        """
        from gmjax.runtime import devices  # late: reading a diagnosis needs no JAX

        with devices.writing() as mine:
            return self._save(folder, overwrite) if mine else Path(folder, FILES[1])

    def _save(self, folder: PathLike, overwrite: bool) -> Path:
        _, report_file = require_destination(folder, overwrite)
        sheets = figures.sheets(self.results, self._exhibits)
        drawings = {name: svg.file(sheet) for name, sheet in sheets.items()}
        page = html_page(self.results, self._exhibits, drawings, self._arguments)
        estimates = tidy.records(Row.__annotations__, self.estimates())
        with files.atomic_set(folder, _NAMES) as draft:
            files.write_json(draft / FILES[0], self.results)
            files.write_text(draft / FILES[1], page)
            tidy.write(draft / _ESTIMATES_FILE, estimates)
            if any(self._exhibits.get("states", {}).values()):
                tidy.write(draft / _STATES_FILE, tidy.state_lines(self.results, self._exhibits))
            for name, drawing in drawings.items():
                files.write_text(draft / _FIGURE_FILES[name], drawing)
        return report_file

    @classmethod
    def load(cls, path: PathLike) -> "Diagnosis":
        """Reads a results.json, or the one in a folder. It has no frames or per-state values."""
        file = Path(path) / FILES[0] if Path(path).is_dir() else Path(path)
        results = files.read_json(file, "results", _MAX_RESULTS_BYTES)
        version = results.get("format_version") if isinstance(results, dict) else None
        if version != FORMAT_VERSION or not results.keys() >= _KEYS:
            raise InputError(f"{file} does not hold gmjax results of format {FORMAT_VERSION}.")
        return cls(results)

    def details(self) -> str:
        """The evidence for each answer, the headline table and each agent's verdict, as text."""
        return details(self.results)

    def __repr__(self) -> str:
        return summary(self.results, self._arguments)

    def _repr_html_(self) -> str:
        return embedded(html_page(self.results, self._exhibits, arguments=self._arguments))


def require_destination(folder: PathLike, overwrite: bool) -> list[Path]:
    """The two main files of a diagnosis, once it is clear that all of its files can be saved."""
    if Path(folder, repaired.RECORD).expanduser().exists():
        raise InputError(
            f"{folder} holds a repair, whose report a diagnosis would replace. Choose another "
            f"folder, such as {Path(folder, 'diagnosis')}."
        )
    return files.require_vacant(folder, _NAMES, overwrite)[: len(FILES)]
