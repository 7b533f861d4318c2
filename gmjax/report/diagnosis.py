"""A finished diagnosis: its numbers, its figures and its files."""

import contextlib
import dataclasses
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

from gmjax.errors import InputError
from gmjax.report import embedded, figures, html_page, summary, tidy
from gmjax.results import COHORTS, FORMAT_VERSION, Exhibits, Record
from gmjax.runtime import devices
from gmjax.runtime.files import (
    PathLike,
    atomic_set,
    read_json,
    require_vacant,
    write_json,
    write_text,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("results.json", "report.html")
_STATES_FILE = "states.csv"
_FIGURE_FILES = {name: f"figures/{name}.svg" for name in figures.NAMES}
_NAMES = (*FILES, _STATES_FILE, *_FIGURE_FILES.values())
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
    """What was found. `results` is the content of results.json. Print it for a summary."""

    results: Record
    _exhibits: Exhibits = dataclasses.field(default_factory=dict)
    _kept: Path | None = None  # the folder of its answers, if they were kept for resuming

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.results["verdict"])

    @property
    def headline(self) -> dict[str, float | None]:
        return self.results["headline"]

    def figures(self) -> dict[str, "Figure"]:
        """The report's figures as new Matplotlib objects, by name. docs/report.md lists them."""
        return figures.figures(self.results, self._exhibits)

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        """Writes results.json, report.html, states.csv and figures/*.svg into `folder`.

        Returns the report's path. Overwriting also removes any of those files that this diagnosis
        lacks, so that the folder never mixes two.
        """
        with devices.writing() as mine:
            return self._save(folder, overwrite) if mine else Path(folder, FILES[1])

    def _save(self, folder: PathLike, overwrite: bool) -> Path:
        _, report_file = require_destination(folder, overwrite)
        with atomic_set(folder, _NAMES) as draft:
            write_json(draft / FILES[0], self.results)
            write_text(draft / FILES[1], self._html())
            if any(self._exhibits.get("states", {}).values()):
                tidy.write_states(draft / _STATES_FILE, self.results, self._exhibits)
            for name, drawn in self.figures().items():
                write_text(draft / _FIGURE_FILES[name], figures.svg(drawn))
        return report_file

    @classmethod
    def load(cls, path: PathLike) -> "Diagnosis":
        """Reads a results.json, or the one in a folder. It has no frames or per-state values."""
        file = Path(path) / FILES[0] if Path(path).is_dir() else Path(path)
        results = read_json(file, "results", _MAX_RESULTS_BYTES)
        version = results.get("format_version") if isinstance(results, dict) else None
        if version != FORMAT_VERSION or not results.keys() >= _KEYS:
            raise InputError(f"{file} does not hold gmjax results of format {FORMAT_VERSION}.")
        return cls(results)

    def _discard_answers(self) -> None:
        """Those of other diagnoses stay, and with them the folder."""
        if self._kept is not None and devices.leads():
            shutil.rmtree(self._kept, ignore_errors=True)
            with contextlib.suppress(OSError):
                self._kept.parent.rmdir()

    def __repr__(self) -> str:
        return summary(self.results)

    def _html(self) -> str:
        return html_page(self.results, self._exhibits)

    def _repr_html_(self) -> str:
        return embedded(self._html())


def require_destination(folder: PathLike, overwrite: bool) -> list[Path]:
    """The two main files of a diagnosis, once it is clear that all of its files can be saved."""
    return require_vacant(folder, _NAMES, overwrite)[: len(FILES)]
