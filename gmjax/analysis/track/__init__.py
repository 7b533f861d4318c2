"""`track`: a run's measures over training, and their plot, joined into one result."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gmjax.analysis.study import Sizes
from gmjax.analysis.track.measuring import FORMAT_VERSION, follow
from gmjax.analysis.track.snapshots import Runs, Series, load_runs
from gmjax.banks.bank import Bank
from gmjax.engine.fit import require_env
from gmjax.envs import Env
from gmjax.errors import InputError
from gmjax.report import tracking as presentation
from gmjax.results.diagnoses import Tracked
from gmjax.runtime import devices
from gmjax.runtime import progress as progress_display
from gmjax.runtime.files import (
    PathLike,
    atomic_set,
    read_json,
    require_vacant,
    write_json,
    write_text,
)
from gmjax.runtime.seeds import Seed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FILES = ("tracking.json", "tracking.png", "tracking.svg", "tracking.html")
_KEYS = {"environment", "scale", "seed", "sizes", "margin", "design", "runs"}
_MAX_BYTES = 256 << 20


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tracking:
    """Measures against training steps. `results` is tracking.json. Print it for a table.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> sizes = gmjax.Sizes(states=8, episodes=8)
    >>> tracked = gmjax.track(env, {"run": {1000: agent}}, sizes=sizes, progress=False)
    >>> tracked.save("tracked").name
    'tracking.png'
    """

    results: Tracked

    def figure(self, edits: Sequence[str] | None = None) -> "Figure":
        """Behaviour and depth, then a row for each of `edits`; by default for every edit."""
        return presentation.plot(self.results, edits)

    def save(self, folder: PathLike, overwrite: bool = False) -> Path:
        """Writes tracking.json, .png, .svg and .html into `folder`, and returns the PNG's path."""
        with devices.writing() as mine:
            return self._save(folder, overwrite) if mine else Path(folder, FILES[1])

    def _save(self, folder: PathLike, overwrite: bool) -> Path:
        _, picture, *_ = require_vacant(folder, FILES, overwrite)
        with atomic_set(folder, FILES) as draft:
            write_json(draft / FILES[0], self.results)
            figure = self.figure()
            for name in FILES[1:3]:
                presentation.write(figure, draft / name)
            svg = (draft / FILES[2]).read_text("utf-8")
            write_text(draft / FILES[3], presentation.page(self.results, svg))
        return picture

    @classmethod
    def load(cls, path: PathLike) -> "Tracking":
        """Reads a tracking.json, or the one in a folder."""
        file = Path(path) / FILES[0] if Path(path).is_dir() else Path(path)
        results = read_json(file, "tracking results", _MAX_BYTES)
        version = results.get("format_version") if isinstance(results, dict) else None
        if version != FORMAT_VERSION or not results.keys() >= _KEYS:
            raise InputError(f"{file} does not hold tracking results of format {FORMAT_VERSION}.")
        return cls(results)

    def __repr__(self) -> str:
        return presentation.summary(self.results)


def track(
    env: Env,
    runs: Runs,
    controls: Runs = (),
    bank: Bank | None = None,
    *,
    sizes: Sizes | None = None,
    seed: Seed = 0,
    progress: bool = True,
) -> Tracking:
    """Measures behaviour, the world edits and the depth at every snapshot of each run.

    Args:
        env: The task.
        runs: Each is a folder that `gmjax train` wrote, a folder of checkpoints that record
            their steps or end in them, or an entry of `{name: {steps: agent}}`.
        controls: Runs on the control split. So are those of `runs` whose cards say so.
        bank: The states. All snapshots meet the same states and levels.
        sizes: Of the samples.
        seed: The same seed gives the same result.
        progress: Whether to show progress, on standard error.

    Returns:
        The measures against training steps.

    >>> env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    >>> sizes = gmjax.Sizes(states=8, episodes=8)
    >>> tracked = gmjax.track(env, {"run": {1000: agent}}, sizes=sizes, progress=False)
    >>> len(tracked.results["runs"])
    1
    """
    require_env(env)
    with progress_display.shown(progress):
        return track_loaded(env, load_runs(runs, controls), bank, sizes, seed)


def track_loaded(
    env: Env, runs: Sequence[Series], bank: Bank | None, sizes: Sizes | None, seed: Seed
) -> Tracking:
    sizes = sizes or Sizes.default(next(iter(runs[0].agents.values())), env)
    return Tracking(follow(env, runs, bank, sizes, seed))
