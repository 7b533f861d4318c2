"""The files of a training run. Each is replaced whole, so a kill at any moment loses only time.

    run.json         what decides the run; it never changes
    rules.json       for an environment of the user's own, what its code does
    checkpoint.npz   the learner and the log so far: all that resuming reads
    metrics.csv      one row per update
    curves.png       the learning curves
    snapshots/STEPS  agents from along the way

Beside them lie a card and weights, so that the folder loads as an agent once `train` returns.
"""

import contextlib
import csv
import json
import re
import sys
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.agents import Agent, list_agents, save_agent
from gmjax.agents.storage import CARD, MAX_CARD_BYTES, WEIGHTS
from gmjax.envs.contract import Env
from gmjax.envs.registry import completed
from gmjax.envs.rules import changes
from gmjax.errors import InputError
from gmjax.runtime import files
from gmjax.training.config import TrainConfig

FORMAT_VERSION = 1
RECORD, CHECKPOINT, SNAPSHOTS = "run.json", "checkpoint.npz", "snapshots"
RULES, LOG, CURVES = "rules.json", "metrics.csv", "curves.png"
_PUBLISHED = (CARD, WEIGHTS, LOG, CURVES)
# What is newer than a run counts as its default.
_DEFAULTS = {"environment_version": 1, "config": vars(TrainConfig())}

History = dict[str, list[float]]
Rules = dict[str, Any] | None


def check(folder: files.PathLike, record: dict[str, Any], rules: Rules = None) -> Path:
    """Refuses, without writing, a folder that holds anything but the run of `record`."""
    path = files.require_writable(folder)
    if not (path / RECORD).exists():
        if path.exists() and any(not _is_draft(entry) for entry in path.iterdir()):
            raise InputError(f"{folder} is not empty and holds no training run; choose another.")
        return path
    stored = read_record(path)
    stored["environment"] = completed(stored.get("environment"))
    was = _flatten(_DEFAULTS) | _flatten(stored)
    now = _flatten(json.loads(files.as_json(record)))
    changed = [
        f"{name} was {was.get(name)}, now {now.get(name)}"
        for name in was | now
        if was.get(name) != now.get(name)
    ]
    if changed:
        raise InputError(
            f"{folder} holds a run with other settings ({'; '.join(changed[:4])}). "
            "Resume with the same settings, or choose another folder."
        )
    if changed := _changed_rules(path, rules):
        raise InputError(
            f"{folder} holds a run under other rules of its environment ({'; '.join(changed)}). "
            "Undo the change, or choose another folder."
        )
    return path


def _changed_rules(folder: Path, rules: Rules) -> list[str]:
    if rules is None or not (folder / RULES).exists():
        return []
    try:
        return changes(_read_rules(folder), rules)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{folder / RULES} is not the rules of a gmjax training run.") from None


def _read_rules(folder: Path) -> dict[str, Any]:
    return files.read_json(folder / RULES, "the run's rules", MAX_CARD_BYTES)


def read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
        version = record.pop("format_version")
    except (OSError, ValueError, KeyError, AttributeError, TypeError):
        raise InputError(f"{folder / RECORD} is not the record of a gmjax training run.") from None
    if version != FORMAT_VERSION:
        raise InputError(f"{folder} has run format {version}; this gmjax reads {FORMAT_VERSION}.")
    return record


@contextlib.contextmanager
def claim(folder: Path, record: dict[str, Any], rules: Rules = None) -> Iterator[None]:
    """Creates or reopens a checked folder for this process alone, and clears what a kill left."""
    if not (folder / RECORD).exists():
        files.write_json(folder / RECORD, {"format_version": FORMAT_VERSION} | record)
    with (folder / RECORD).open("r+b") as lock:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another process is training in {folder}.") from None
            except OSError:
                pass  # some cluster file systems have no locks
        check(folder, record, rules)
        files.restore(folder, _PUBLISHED)
        for entry in [*folder.iterdir(), *folder.glob(f"{SNAPSHOTS}/*")]:
            if _is_draft(entry):
                files.remove(entry)
        # Digests hold under one version only, so those of another version are renewed.
        if rules and not ((folder / RULES).exists() and _read_rules(folder) == rules):
            files.write_json(folder / RULES, rules)
        yield


def save_checkpoint(folder: Path, env: Env, learner: PyTree, history: History) -> None:
    arrays: dict[str, Any] = {f"log/{name}": np.array(history[name]) for name in history}
    for path, leaf in jax.tree.leaves_with_path(_recast(jax.device_get(learner), env.to_stored)):
        arrays[_leaf_name(path)] = leaf
    with files.atomic_file(folder / CHECKPOINT) as draft, draft.open("wb") as stream:
        np.savez(stream, **arrays)
    write_log(folder, history)


def load_checkpoint(folder: Path, env: Env, like: PyTree) -> tuple[PyTree, History]:
    """The saved learner, which must have the shapes and types of `like`, and its log."""
    path = folder / CHECKPOINT
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as saved:
            learner = jax.tree.map_with_path(lambda where, _: saved[_leaf_name(where)], like)
            history = {n[4:]: saved[n].tolist() for n in saved.files if n.startswith("log/")}
        learner = _recast(learner, env.from_stored)
        pairs = zip(jax.tree.leaves(learner), jax.tree.leaves(like), strict=True)
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in pairs):
            raise ValueError
    except (OSError, ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile):
        raise InputError(
            f"Cannot resume: {path} is damaged or from another version of gmjax. "
            "Train into a new folder."
        ) from None
    return jax.device_put(learner), history


def write_log(folder: Path, history: History) -> None:
    """A mean over no episodes is left blank."""
    rows = ([_cell(value) for value in row] for row in zip(*history.values(), strict=True))
    with (
        files.atomic_file(folder / LOG) as draft,
        draft.open("w", newline="", encoding="utf-8") as stream,
    ):
        csv.writer(stream).writerows([history, *rows])


def read_log(folder: Path) -> History:
    """The columns of metrics.csv, to its six digits; none if it is gone or damaged."""
    try:
        names, *rows = csv.reader((folder / LOG).read_text("utf-8").splitlines())
        return {name: [float(row[i] or "nan") for row in rows] for i, name in enumerate(names)}
    except (OSError, ValueError, IndexError, csv.Error):
        return {}


def published_steps(folder: Path) -> int:
    """The steps of the agent that the folder loads as; 0 if there is none."""
    if not (folder / CARD).exists():
        return 0
    card = files.read_json(folder / CARD, "the run's agent", MAX_CARD_BYTES)
    try:
        return int(card["recipe"]["steps"])
    except (KeyError, TypeError, ValueError):
        raise InputError(f"The agent in {folder} is not this run's; move it away.") from None


def save_snapshot(folder: Path, agent: Agent, steps: int) -> None:
    """A snapshot that exists is whole, and a resumed run would only write the same again."""
    if not (path := folder / SNAPSHOTS / str(steps)).exists():
        save_agent(agent, path)


def list_snapshots(folder: Path) -> list[Path]:
    """The run's snapshots, earliest first."""
    found = (path for path in folder.glob(f"{SNAPSHOTS}/*") if path.name.isdecimal())
    return sorted(found, key=lambda path: int(path.name))


def find_runs(sources: Sequence[files.PathLike]) -> dict[str, list[str]]:
    """The agents of each run. A source is a run, an agent, or a folder of either."""
    if isinstance(sources, str | Path) or not sources:
        raise InputError("Name the runs or agents to qualify as a list of at least one.")
    runs, seen = {}, set()
    for source in map(str, sources):
        for path in _expand(source):
            if Path(path).resolve() not in seen:
                snapshots = list_snapshots(Path(path))
                own = [path] if (Path(path) / CARD).exists() or not snapshots else []
                runs[path] = [*map(str, snapshots), *own]
                seen |= {place.resolve() for place in (Path(path), *snapshots)}
    return runs


def publish(folder: Path, agent: Agent, history: History, plot: Callable[[Path], None]) -> None:
    """Replaces the agent, the log and the curves of an earlier stage of the run, all or none."""
    with files.atomic_set(folder, _PUBLISHED) as draft:
        save_agent(agent, draft)
        write_log(draft, history)
        plot(draft / CURVES)


def _expand(source: str) -> list[str]:
    def is_run(path: Path) -> bool:
        return (path / CARD).exists() or (path / RECORD).exists()

    path = Path(source)
    if is_run(path):
        return [source]
    if path.is_dir():
        return [str(inner) for inner in sorted(path.glob("[!.]*")) if is_run(inner)] or [source]
    # "maze" is the small cohorts, "maze/paper" those of that scale, and "maze/paper-gm" one.
    member = re.compile(re.escape(source) + r"[/-]((gm|control)-)?\d+")
    return list(filter(member.fullmatch, list_agents())) or [source]


def _cell(value: float) -> str:
    if np.isnan(value):
        return ""
    return str(int(value)) if float(value).is_integer() else f"{value:.6g}"


def _recast(learner: PyTree, recast: Callable[[PyTree], PyTree]) -> PyTree:
    return learner._replace(states=learner.states.replace(world=recast(learner.states.world)))


def _leaf_name(path: tuple[Any, ...]) -> str:
    return "learner/" + jax.tree_util.keystr(path, simple=True, separator="/")


def _flatten(record: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            prefix = "" if name == "config" else f"{name}."
            flat |= {prefix + inner: leaf for inner, leaf in _flatten(value).items()}
        else:
            flat[name] = value
    return flat


def _is_draft(path: Path) -> bool:
    return path.name.startswith(files.DRAFT_PREFIX)
