"""Writes a bank as an .npz file, in the form that also holds frames recorded from any simulator."""

import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.banks import npz, recording_labels
from gmjax.banks.recording_arrays import BASE, HISTORY, MAX_STATES, named_leaves
from gmjax.engine import worlds
from gmjax.engine.fit import described
from gmjax.engine.histories import History
from gmjax.engine.rows import blocks, length, take
from gmjax.envs import Env, State
from gmjax.envs.adapters.recording import Recording
from gmjax.errors import InputError, require_count
from gmjax.runtime import files, progress
from gmjax.version import __version__

FORMAT_VERSION = 1
_BLOCK_BYTES = 64 << 20


def save_bank(
    env: Env,
    states: State,
    levels: np.ndarray,
    history: History | None,
    path: files.PathLike,
    overwrite: bool,
) -> Path:
    file = files.require_writable(Path(path).parent) / Path(path).name
    if file.suffix.lower() != ".npz":
        raise InputError(f"A bank is saved as an .npz file; got {path}.")
    if file.is_dir() or (file.exists() and not overwrite):
        raise InputError(f"{path} exists. Choose another name, or pass overwrite=True.")
    require_count("The number of states to save", len(levels), 1, MAX_STATES)
    spec = jax.tree.leaves(env.observation_spec)
    # For each version of a state: its observation, its mask and its flag.
    each = sum(math.prod(x.shape) * x.dtype.itemsize for x in spec) + env.actions.size + 16
    try:
        stored = states.replace(world=env.to_stored(states.world))
        past = _past(env, states, history)
        held = sum(leaf.nbytes for leaf in jax.tree.leaves((stored, past)))
        npz.require_size(held)
        nbytes = held + len(levels) * (1 + len(env.edits)) * each
        npz.require_size(nbytes, npz.MAX_FILE_BYTES)
        arrays = _arrays(env, states.world, stored, levels, max(1, _BLOCK_BYTES // each))
        with files.atomic_file(file) as draft:
            # Only an uncompressed file can be read back in parts.
            npz.write(
                draft, itertools.chain(arrays, past.items()), compress=nbytes <= npz.MAX_BYTES
            )
    except (InputError, OSError) as error:
        raise InputError(f"Cannot save {path}. {getattr(error, 'strerror', error)}") from None
    return file


def _past(env: Env, states: State, history: History | None) -> dict[str, np.ndarray]:
    if history is None:
        return {}
    if env.playable:
        starts = history.starts.replace(world=env.to_stored(history.starts.world))
        return dict(_parts(HISTORY, history._replace(starts=starts)))
    steps = np.asarray(states.steps)
    if ((steps != 0) & (np.diff(states.world.row, prepend=-2) != 1)).any():
        raise InputError("These recorded states lack the earlier steps of their episodes.")
    return {"steps": steps}


def _arrays(
    env: Env, batch: PyTree, stored: State, levels: np.ndarray, rows: int
) -> Iterator[tuple[str, np.ndarray | npz.Blocks]]:
    directed = env.provides("progress")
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
    if not isinstance(env, Recording) or env.labelled:  # blocks of rows are no real levels
        yield "levels", levels
    if isinstance(env, Recording):
        yield from recording_labels.arrays(env, batch)
    if env.provides("orientation"):
        yield "orientation", worlds.each(env, "orientation", batch).astype(np.int8)
    if env.playable:
        yield from _parts("states", stored)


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
        yield name + part, leaf.astype(stored_type(leaf.dtype), copy=False)


def stored_type(dtype: np.dtype) -> np.dtype:
    """NumPy's files have no bfloat16 or its like, and float32 holds those exactly."""
    return dtype if dtype.kind in "biuf" else np.dtype(np.float32)
