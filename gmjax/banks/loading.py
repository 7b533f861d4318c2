"""Reads a bank from an .npz file: saved states, or frames recorded from any simulator."""

import json
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gmjax.agents import Agent, load_agent
from gmjax.banks import npz
from gmjax.banks.bank import Bank
from gmjax.banks.recording_arrays import BASE, HISTORY, named_leaves, read_recording
from gmjax.banks.saving import FORMAT_VERSION, stored_type
from gmjax.engine import worlds
from gmjax.engine.fit import described, require_env
from gmjax.engine.histories import History
from gmjax.engine.rows import take
from gmjax.envs import ENVIRONMENTS, Env, State, make
from gmjax.envs.adapters.recording import Frame, Recording
from gmjax.envs.registry import completed
from gmjax.errors import InputError
from gmjax.results import card_entry
from gmjax.runtime import files

_MAX_ABOUT_BYTES = 4 << 20
_COMPARED = 64  # states whose saved observations are held against the environment's
_MAX_PIXEL_DRIFT = 0.01  # devices round a few edge pixels differently


def load_bank(
    path: files.PathLike, env: Env | None = None, *, agent: Agent | files.PathLike | None = None
) -> Bank:
    """The bank in an .npz file: recorded frames, or what `Bank.save` wrote. No code is run.

    A whole bank is refused if the environment's settings differ, or if its first states no longer
    render as they were saved.

    Recorded frames are converted to what `agent` takes. Without it nothing is converted, and the
    number of actions must come from a mask or a saved bank.

    - [C, H, W] and [H, W] are rearranged to [H, W, C] and [H, W, 1], or the other way round. The
      order of the colours cannot be seen in a file, and stays.
    - For an agent that takes uint8, floats from 0 to 1 are multiplied by 255 and rounded, and whole
      numbers up to 255 are cast. Floats that are all 0 or 1 are refused, since 1 could be white or
      nearly black. So are negative floats and fractions above 1, whose normalization is unknown.
    - For an agent that takes floats, uint8 images are refused, since the scale is unknown. Other
      numbers are cast with no scaling.
    - NaN and infinity are refused.

    Args:
        path: The file.
        env: A saved bank loads whole if its environment is given or is built in. Otherwise
            `bank.env` is a recording, which answers the questions that play no episodes.
        agent: It tells the actions, and the layout and type that recorded observations get.

    Returns:
        The bank, for `diagnose(bank.env, agent, bank=bank)`.

    >>> len(gmjax.load_bank(gmjax.make_bank(gmjax.make("maze"), 8).save("bank.npz")))
    8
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
            if archive.under(HISTORY) and agent is not None and agent.has_memory:
                raise InputError(
                    "Its histories can be replayed only with its environment; give that too."
                )
            recording = read_recording(archive, Path(path).name, about, agent)
    except InputError as error:
        raise InputError(f"Cannot load {path}. {error}") from error.__cause__
    return whole_recording(recording)


def whole_recording(recording: Recording) -> Bank:
    rows = np.arange(len(recording.levels), dtype=np.int32)
    frames = Frame(np.zeros_like(rows), rows)  # type: ignore[arg-type]
    states = worlds.start(recording, frames, jax.random.key(0))
    if recording.steps is None:
        return Bank(recording, states)
    steps = np.asarray(recording.steps)
    episode = (steps == 0).cumsum() - 1
    lengths, action = np.bincount(episode), recording.actions.spec
    actions = np.zeros((len(lengths), 0, *action.shape), action.dtype)  # none is needed
    history = History(take(states, steps == 0), actions, lengths, episode)
    return Bank(recording, states.replace(steps=steps), history=history)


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
    saved, ours = completed(about.get("environment")), described(env)
    if not isinstance(saved, dict):
        raise InputError(f"It holds only frames, and no states of {env.name}; load it on its own.")
    if saved | {"max_steps": 0} != ours | {"max_steps": 0}:
        raise InputError(f"It was saved from {saved}, not from {ours}.")
    if not env.accepts(version := about.get("environment_version", 1)):
        raise InputError(f"It is from version {version!r:.20} of {env.name}, not {env.version}.")
    states, changed = _states(archive, "states", env), f"{env.name} has changed since it was saved"
    count = states.steps.shape
    bank = Bank(env, states, True, _levels(archive, count), history=_history(archive, env, states))
    for part, seen in named_leaves(bank[:_COMPARED].observations()).items():
        header = npz.Header((*count, *seen.shape[1:]), stored_type(seen.dtype))
        fits = archive.headers.get(BASE + part) == header
        if not fits or not _alike(next(archive.blocks(BASE + part, _COMPARED)), seen):
            raise InputError(f"{changed}: its states no longer give the saved observations.")
    return bank


def _states(archive: npz.Archive, name: str, env: Env) -> State:
    spec = jax.eval_shape(env.reset, jax.random.key(0))
    count: tuple[int, ...] = getattr(archive.headers.get(f"{name}/steps"), "shape", ())
    changed = f"{env.name} has changed since it was saved"
    unfit = "is missing or has another shape or type."
    has_rows, leaves = len(count) == 1 and count[0] > 0, []
    for part, leaf in named_leaves(spec).items():
        shape, dtype = archive.headers.get(name + part, ((), None))
        if not has_rows or (shape[:1], dtype) != (count, stored_type(leaf.dtype)):
            raise InputError(f"{changed}: {name}{part} {unfit}")
        leaves.append(archive.read(name + part).astype(leaf.dtype, copy=False))
    states = jax.tree.unflatten(jax.tree.structure(spec), leaves)
    states = states.replace(world=env.from_stored(states.world))
    for (part, leaf), read in zip(named_leaves(spec).items(), jax.tree.leaves(states), strict=True):
        if read.shape[1:] != leaf.shape:
            raise InputError(f"{changed}: {name}{part} {unfit}")
    return states


def _history(archive: npz.Archive, env: Env, states: State) -> History | None:
    if not archive.under(HISTORY):
        return None
    starts, names = _states(archive, f"{HISTORY}/starts", env), History._fields[1:]
    if all(f"{HISTORY}/{name}" in archive.headers for name in names):
        actions, lengths, episode = (archive.read(f"{HISTORY}/{name}") for name in names)
        action, count = env.actions.spec, len(starts.steps)
        if (
            (lengths.shape, episode.shape) == ((count,), states.steps.shape)
            and (lengths.dtype.kind, episode.dtype.kind) == ("i", "i")
            and (actions.shape, actions.dtype)
            == ((count, lengths.max(), *action.shape), action.dtype)
            and np.isin(episode, np.arange(count)).all()
        ):
            return History(starts, actions, lengths, episode)
    raise InputError("Its histories are damaged.")


def _levels(archive: npz.Archive, count: tuple[int, ...]) -> np.ndarray | None:
    """They are the layouts', unless the bank was grouped by episode."""
    header = archive.headers.get("levels")
    fits = header and (header.shape, header.dtype.kind) == (count, "i")
    return archive.read("levels") if fits else None


def _alike(saved: np.ndarray, seen: np.ndarray) -> bool:
    close = np.isclose(saved, seen.astype(saved.dtype), rtol=1e-3, atol=1e-5)
    return bool(1 - close.mean() <= (_MAX_PIXEL_DRIFT if seen.ndim == 4 else 0))
