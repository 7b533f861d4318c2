"""The statistics of Stable-Baselines3's `VecNormalize`: whether an agent needs them, and where."""

import dataclasses
import io
import re
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from gmjax.agents.importers import stable_baselines
from gmjax.agents.importers.archives import read_file
from gmjax.agents.importers.inert_pickle import Call, as_array, read_pickle
from gmjax.agents.importers.model_archives import open_model, progress_of, reading, unpickled
from gmjax.agents.importers.spaces import Space
from gmjax.agents.networks.inputs import Input
from gmjax.errors import InputError
from gmjax.runtime.files import PathLike

Normalize = PathLike | Literal[False] | None
Arrays = dict[str | None, np.ndarray]

MAX_STATISTICS_BYTES = 2**27
_TOLERANCE = 1e-4  # in standard deviations
_GENERIC = re.compile(r"vec_?norm(alize)?\.pkl", re.IGNORECASE)
_REMEDY = (
    "Name the file with load_agent(path, normalize=FILE), or pass normalize=False if the "
    "observations need no more normalizing. For --agent, first convert it with `gmjax import "
    "--normalize FILE` or `--no-normalize`."
)


class Normalization(NamedTuple):
    """The inputs with their statistics, the file of those, and what the card says of it.

    `last_raw` is the last observation that the statistics were given.
    """

    inputs: tuple[Input, ...]
    statistics: bytes | None
    source: str
    last_raw: Arrays | None = None


def normalized(
    inputs: tuple[Input, ...], path: Path, data: dict[str, Any], normalize: Normalize
) -> Normalization:
    """The inputs of the agent at `path`, whose archive has the description `data`."""
    if normalize is False:
        return Normalization(inputs, None, "none: turned off")
    if normalize is not None:
        return _applied(inputs, Path(normalize).expanduser())
    with reading():
        last = (data.get("_last_obs"), data.get("_last_original_obs"))
        seen, raw = (_arrays(entry and unpickled(entry)) for entry in last)
        needed = _was_normalized(data, seen, raw)
    if needed is False:
        return Normalization(inputs, None, "none: trained without")
    named = _named_after(path) or _of_its_zoo_run(path, data)
    if len({file.read_bytes() for file in named if _is_small(file)}) > 1:
        listed = ", ".join(str(file) for file in named)
        raise InputError(f"several files may hold its VecNormalize statistics: {listed}. {_REMEDY}")
    if named:
        return _applied(inputs, named[0])
    # A name that any model's statistics may have shows nothing, so the numbers must.
    unnamed = sorted(x for x in path.parent.iterdir() if _GENERIC.fullmatch(x.name) and x.is_file())
    for file in unnamed:
        result = _applied(inputs, file)
        with reading():
            if any(_explains(result.inputs, seen, x) for x in (result.last_raw, raw)):
                return result
    if unnamed:
        raise InputError(
            f"{unnamed[0]} lies beside it, but does not fit the observations that it last saw, so "
            f"it may be another model's. {_REMEDY}"
        )
    if needed:
        raise InputError(
            f"it was trained under VecNormalize, whose statistics are not beside it. {_REMEDY}"
        )
    return Normalization(inputs, None, "none found")


def statistics_beside(path: Path) -> Path:
    """Where the statistics of the agent at `path` are written, to be found again."""
    return path.with_name(f"{path.stem}_vecnormalize.pkl")


def _was_normalized(data: dict[str, Any], seen: Arrays, raw: Arrays) -> bool | None:
    """Whether observations were normalized (None: unknown), by the last seen and the last raw.

    PPO and A2C keep a raw observation only under VecNormalize. Off-policy algorithms always do:
    under VecNormalize it is the last one, and otherwise the one before.
    """
    if not raw:
        return False if seen else None
    # Normalized observations are floats; if none is, only the rewards were normalized.
    if seen and not any(x.dtype.kind == "f" for x in seen.values()):
        return False
    if stable_baselines.algorithm_of(data) == "actor-critic":
        return True
    space = Space.of(unpickled(data["observation_space"]), "observations", ("Dict",))
    for key, x in seen.items():
        state = space.state if key is None else space.state["spaces"][key].state
        if x.dtype.kind == "f" and "low" in state:
            if x.dtype != raw[key].dtype:
                return True
            low, high = as_array(state["low"]), as_array(state["high"])
            if [((y < low) | (y > high)).any() for y in (x, raw[key])] == [True, False]:
                return True
    return None


def _arrays(observation: Any) -> Arrays:
    if observation is None:
        return {}
    parts = observation if isinstance(observation, dict) else {None: observation}
    return {key: as_array(part) for key, part in parts.items()}


def _explains(inputs: tuple[Input, ...], seen: Arrays, raw: Arrays | None) -> bool:
    """Whether the statistics turn `raw` into just what the model last saw."""
    if not seen or not raw or raw.keys() != seen.keys():
        return False
    for part in inputs:
        x, y = raw[part.key], seen[part.key]
        if part.mean:
            x = np.asarray(dataclasses.replace(part, pixels=False).encode(x))
        elif y.dtype.kind != "f":
            continue  # no VecNormalize has changed it
        if x.shape != y.shape or not np.allclose(x, y, rtol=0, atol=_TOLERANCE):
            return False
    return True


def _named_after(path: Path) -> list[Path]:
    """As CheckpointCallback, the RL Zoo and `export_agent` name the file."""
    checkpoint = re.sub(r"_(\d+_steps)$", r"_vecnormalize_\1", path.stem)
    names = [f"{path.stem}/vecnormalize.pkl", *[f"{checkpoint}.pkl"] * (checkpoint != path.stem)]
    names += [f"{path.stem}{x}vec{y}normalize.pkl" for x in "_." for y in ("", "_")]
    return [file for name in names if (file := path.parent / name).is_file()]


def _of_its_zoo_run(path: Path, data: dict[str, Any]) -> list[Path]:
    """The Zoo plays its best model and its checkpoints with the statistics of the final model."""
    if not re.fullmatch(r"best_model|rl_model_\d+_steps", path.stem) or not _started(data):
        return []
    finals = {x: x.with_suffix("") / "vecnormalize.pkl" for x in sorted(path.parent.glob("*.zip"))}
    models = {file: open_model(read_file(x)) for x, file in finals.items() if file.is_file()}
    return [file for file, x in models.items() if x and _started(x.description) == _started(data)]


def _started(data: dict[str, Any]) -> float | None:
    return progress.started if (progress := progress_of(data)) else None


def _is_small(file: Path) -> bool:
    return file.stat().st_size <= MAX_STATISTICS_BYTES


def _applied(inputs: tuple[Input, ...], file: Path) -> Normalization:
    what = f"the file of statistics {file}"
    if not file.is_file() or not _is_small(file):
        raise InputError(f"{what} is missing, or larger than {MAX_STATISTICS_BYTES >> 20} MiB.")
    contents = file.read_bytes()
    saved = read_pickle(io.BytesIO(contents), what).contents
    if not isinstance(saved, Call) or not saved.name.endswith(".vec_normalize.VecNormalize"):
        raise InputError(f"{what} is not one that VecNormalize.save wrote.")
    with reading(what):
        state = saved.state
        raw = _arrays(state.get("old_obs"))
        if not state["norm_obs"]:
            source = f"none: {file.name} normalizes only rewards"
            return Normalization(inputs, contents, source, raw)
        moments = (
            state["obs_rms"] if isinstance(state["obs_rms"], dict) else {None: state["obs_rms"]}
        )
        keys = state.get("norm_obs_keys") or list(moments)
        parts = {part.key: part for part in inputs}
        for key in keys:
            if key not in parts:
                raise InputError(f"{what} is for observations with other parts. {_REMEDY}")
            parts[key] = _with_statistics(parts[key], moments[key].state, state, what)
            # The space of a normalized image says floats, but the task gives bytes.
            if key in raw and raw[key].dtype == np.uint8:
                parts[key] = dataclasses.replace(parts[key], dtype="uint8")
    return Normalization(tuple(parts.values()), contents, file.name, raw)


def _with_statistics(
    part: Input, moments: dict[str, Any], state: dict[str, Any], what: str
) -> Input:
    mean, variance = (as_array(moments[name]).astype(np.float64) for name in ("mean", "var"))
    if part.image and mean.shape != part.shape and mean.ndim == variance.ndim == 3:
        # Older versions normalize an image first, and then move its channels.
        mean, variance = mean.transpose(2, 0, 1), variance.transpose(2, 0, 1)
    if not mean.shape == variance.shape == part.shape or part.classes:
        raise InputError(
            f"{what} is for observations of shape {mean.shape}, and the agent takes {part.shape}. "
            "If frames were stacked after normalizing, normalize in the environment and pass "
            "normalize=False (`gmjax import --no-normalize`)."
        )
    with np.errstate(invalid="ignore"):
        std = np.sqrt(variance + as_array(state["epsilon"]))
    clip = float(as_array(state["clip_obs"]))
    if not (np.isfinite(mean).all() and np.isfinite(std).all()):
        raise InputError(f"{what} holds NaN or infinity.")
    return dataclasses.replace(
        part,
        mean=tuple(mean.ravel().tolist()),
        std=tuple(std.ravel().tolist()),
        clip=None if clip == np.inf else clip,
    )
