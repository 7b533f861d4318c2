"""`diagnose`: the analysis and its report, joined into one result."""

import contextlib
import dataclasses
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gmjax.agents import Agent, load_agent
from gmjax.analysis.banks.bank import Bank
from gmjax.analysis.fit import require_env
from gmjax.analysis.ladder.climbing import climb
from gmjax.analysis.questions import QUESTIONS
from gmjax.analysis.study import Sizes
from gmjax.envs import Env, State
from gmjax.errors import InputError
from gmjax.report import embedded, figures, html_page, summary, tidy
from gmjax.results import COHORTS, FORMAT_VERSION, Exhibits, Record
from gmjax.runtime import devices
from gmjax.runtime import progress as progress_display
from gmjax.runtime.files import (
    PathLike,
    atomic_set,
    read_json,
    require_vacant,
    require_writable,
    write_json,
    write_text,
)
from gmjax.runtime.seeds import Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Agents = Agent | PathLike | Sequence[Agent | PathLike]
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


def diagnose(
    env: Env,
    agents: Agents,
    controls: Agents = (),
    bank: Bank | State | None = None,
    *,
    questions: Sequence[str] | None = None,
    sizes: Sizes | None = None,
    seed: Seed = 0,
    progress: bool = True,
    resume: PathLike | None = None,
) -> Diagnosis:
    """Finds how far the goal gets in the agents, what drives them instead, and what repairs them.

    `agents` and `controls` are agents or anything that `load_agent` takes. Controls, trained
    where goal and proxy come apart, add ratios and positive controls but are not required.
    Each finished answer is kept in the folder `resume`, and the same call takes it from there.
    """
    require_env(env)
    if not isinstance(sizes, Sizes | None):
        raise InputError(
            f"sizes must be a gmjax.Sizes, such as Sizes(states=64); got {sizes!r:.60}."
        )
    if resume is not None:
        require_writable(resume)
    loaded, loaded_controls = _load(agents), _load(controls)
    if not loaded:
        raise InputError("A diagnosis needs at least one agent.")
    chosen = [questions] if isinstance(questions, str) else list(questions or QUESTIONS)
    sizes = sizes or Sizes.default(loaded[0], env)
    with progress_display.shown(progress):
        return Diagnosis(*climb(env, loaded, loaded_controls, bank, chosen, sizes, seed, resume))


def require_destination(folder: PathLike, overwrite: bool) -> list[Path]:
    """The two main files of a diagnosis, once it is clear that all of its files can be saved."""
    return require_vacant(folder, _NAMES, overwrite)[: len(FILES)]


def _load(agents: Agents) -> list[Agent]:
    many = agents if isinstance(agents, Sequence) and not isinstance(agents, str) else [agents]
    return [agent if isinstance(agent, Agent) else load_agent(agent) for agent in many]
