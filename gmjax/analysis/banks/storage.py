"""Banks as .npz files, in the one form that also holds frames recorded from any simulator."""

import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.agents import Agent, load_agent
from gmjax.analysis.banks import npz
from gmjax.analysis.banks.bank import Bank
from gmjax.analysis.banks.recording_arrays import BASE, MAX_STATES, named_leaves, read_recording
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.rows import blocks, length, take
from gmjax.analysis.fit import described, require_env
from gmjax.envs import ENVIRONMENTS, Env, make
from gmjax.envs.adapters.recording import Frame
from gmjax.errors import InputError, require_count
from gmjax.results import card_entry
from gmjax.runtime import files, progress
from gmjax.version import __version__

FORMAT_VERSION = 1
_MAX_ABOUT_BYTES = 4 << 20
_BLOCK_BYTES = 64 << 20
_COMPARED = 64  # states whose saved observations are held against the environment's
_MAX_PIXEL_DRIFT = 0.01  # devices round a few edge pixels differently


def load_bank(
    path: files.PathLike, env: Env | None = None, *, agent: Agent | files.PathLike | None = None
) -> Bank:
    """The bank in an .npz file: recorded frames, or what `Bank.save` wrote. No code is run.

    A saved bank loads whole if its environment is given as `env` or is built in. Otherwise
    `bank.env` is a recording, which answers the questions that play no episodes. `agent` tells
    the actions, and the layout and type that recorded observations are converted to.
    """
    if not isinstance(path, str | Path):
        raise InputError(f"A bank is loaded from the path of an .npz file; got {path!r:.60}.")
    if env is not None:
        require_env(env)
    if agent is not None and not isinstance(agent, Agent):
        agent = load_agent(agent)
    try:
        with npz.opened(Path(path).expanduser()) as archive:
            about = _about(archive)
            if (env := env or _built_in(about)) is not None:
                return _whole(archive, about, env)
            recording = read_recording(archive, Path(path).name, about, agent)
    except InputError as error:
        raise InputError(f"Cannot load {path}. {error}") from error.__cause__
    rows = np.arange(len(recording.levels), dtype=np.int32)
    frames = Frame(np.zeros_like(rows), rows)  # type: ignore[arg-type]
    return Bank(recording, worlds.start(recording, frames, jax.random.key(0)))


def save_bank(bank: Bank, path: files.PathLike, overwrite: bool) -> Path:
    file = files.require_writable(Path(path).parent) / Path(path).name
    if file.suffix.lower() != ".npz":
        raise InputError(f"A bank is saved as an .npz file; got {path}.")
    if file.is_dir() or (file.exists() and not overwrite):
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    require_count("The number of states to save", len(bank), 1, MAX_STATES)
    env = bank.env
    spec = jax.tree.leaves(env.observation_spec)
    # For each version of a state: its observation, its mask and its flag.
    each = sum(math.prod(x.shape) * x.dtype.itemsize for x in spec) + env.actions.size + 16
    states = sum(leaf.nbytes for leaf in jax.tree.leaves(bank.states))
    try:
        npz.require_size(states)
        npz.require_size(
            nbytes := states + len(bank) * (1 + len(env.edits)) * each, npz.MAX_FILE_BYTES
        )
        with files.atomic_file(file) as draft:
            # Only an uncompressed file can be read back in parts.
            npz.write(draft, _arrays(bank, max(1, _BLOCK_BYTES // each)), nbytes <= npz.MAX_BYTES)
    except (InputError, OSError) as error:
        raise InputError(f"Cannot save {path}. {getattr(error, 'strerror', error)}") from None
    return file


def _arrays(bank: Bank, rows: int) -> Iterator[tuple[str, np.ndarray | npz.Blocks]]:
    env, batch, directed = bank.env, bank.states.world, bank.env.provides("progress")
    about = {
        "gmjax_version": __version__,
        "environment": described(env) if env.playable else None,
        "environment_version": env.version,
        "actions": {
            "size": env.actions.size,
            "continuous": env.actions.kind == "gaussian",
            "choices": getattr(env.actions, "sizes", None),
        },
        "edits": {edit.name: edit.description for edit in env.edits},
    }
    yield "format_version", np.array(FORMAT_VERSION)
    yield "about", np.array(files.as_json(about, None))
    yield from _frames(BASE, env, batch, rows)
    for edit in env.edits:
        changed, applies = worlds.edited(env, batch, edit.name)
        yield from _frames(f"{edit.role}/{edit.name}", env, changed, rows)
        yield f"applies/{edit.name}", applies
        if directed and edit.role != "null":
            yield f"toward/{edit.name}", worlds.each(env, "progress", changed, edit.role)
    for role in ("goal", "proxy") if directed else ():
        yield f"toward_{role}", worlds.each(env, "progress", batch, role)
    yield "levels", bank.levels
    if env.provides("orientation"):
        yield "orientation", worlds.each(env, "orientation", batch).astype(np.int8)
    if env.playable:
        yield from _parts("states", bank.states)


def _frames(name: str, env: Env, batch: PyTree, rows: int) -> Iterator[tuple[str, npz.Blocks]]:
    def drawn(part: str) -> Iterator[np.ndarray]:
        with progress.task(f"Saving {part}", length(batch)) as advance:
            for block in blocks(length(batch), rows):
                yield dict(_parts(name, worlds.each(env, "render", take(batch, block))))[part]
                advance(block.stop - block.start)

    for part in named_leaves(env.observation_spec):
        yield name + part, npz.Blocks(length(batch), drawn(name + part))


def _parts(name: str, tree: PyTree) -> Iterator[tuple[str, np.ndarray]]:
    for part, leaf in named_leaves(tree).items():
        yield name + part, leaf.astype(_stored(leaf.dtype), copy=False)


def _stored(dtype: np.dtype) -> np.dtype:
    """NumPy's files have no bfloat16 or its like, and float32 holds those exactly."""
    return dtype if dtype.kind in "biuf" else np.dtype(np.float32)


def _about(archive: npz.Archive) -> dict[str, Any]:
    def scalar(name: str, default: object) -> object:
        header = archive.headers.get(name)
        if header is not None and (header.shape != () or header.nbytes > _MAX_ABOUT_BYTES):
            raise InputError(f"{name} must be one short value.")
        return default if header is None else archive.read(name).item()

    if (version := scalar("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(f"It has format {version!r:.20}, and this gmjax reads {FORMAT_VERSION}.")
    text = scalar("about", "{}")
    try:
        about = json.loads(str(text))
    except (ValueError, RecursionError):
        about = None
    if not isinstance(about, dict):
        raise InputError("about must be the text of a JSON object.")
    return about


def _built_in(about: dict[str, Any]) -> Env | None:
    """Only a built-in name is taken from a file: any other could name code to run."""
    if (name := card_entry(about, "environment", "name")) not in ENVIRONMENTS:
        return None
    try:
        return make(**about["environment"])
    except (InputError, TypeError) as error:
        warnings.warn(f"Only the frames are used, without {name}: {error}", stacklevel=3)
        return None


def _whole(archive: npz.Archive, about: dict[str, Any], env: Env) -> Bank:
    saved, ours = about.get("environment"), described(env)
    if not isinstance(saved, dict):
        raise InputError(f"It holds only frames, and no states of {env.name}; load it on its own.")
    if saved | {"max_steps": 0} != ours | {"max_steps": 0}:
        raise InputError(f"It was saved from {saved}, not from {ours}.")
    if (version := about.get("environment_version", 1)) != env.version:
        raise InputError(f"It is from version {version!r:.20} of {env.name}, not {env.version}.")
    spec = jax.eval_shape(env.reset, jax.random.key(0))
    count: tuple[int, ...] = getattr(archive.headers.get("states/steps"), "shape", ())
    changed = f"{env.name} has changed since it was saved"
    leaves = []
    for part, leaf in named_leaves(spec).items():
        expected = (*count, *leaf.shape), _stored(leaf.dtype)
        if len(count) != 1 or not count[0] or archive.headers.get(f"states{part}") != expected:
            raise InputError(f"{changed}: states{part} is missing or has another shape or type.")
        leaves.append(archive.read(f"states{part}").astype(leaf.dtype, copy=False))
    bank = Bank(env, jax.tree.unflatten(jax.tree.structure(spec), leaves), _stored=True)
    for part, seen in named_leaves(bank[:_COMPARED].observations()).items():
        fits = archive.headers.get(BASE + part) == ((*count, *seen.shape[1:]), _stored(seen.dtype))
        if not fits or not _alike(next(archive.blocks(BASE + part, _COMPARED)), seen):
            raise InputError(f"{changed}: its states no longer give the saved observations.")
    return bank


def _alike(saved: np.ndarray, seen: np.ndarray) -> bool:
    close = np.isclose(saved, seen.astype(saved.dtype), rtol=1e-3, atol=1e-5)
    return bool(1 - close.mean() <= (_MAX_PIXEL_DRIFT if seen.ndim == 4 else 0))
