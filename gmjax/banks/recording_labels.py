"""What a recording may hold besides frames: labels for probes, and how episodes ended."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from gmjax.banks import npz
from gmjax.envs.adapters.recording import RANDOM, Ended, Frame, Recording
from gmjax.errors import InputError

PROBE, POSITION, OUTCOMES = "probe", "position", "outcomes"
SPLITS = ("training", "conflict")
WORDS = (PROBE, POSITION, OUTCOMES, *SPLITS)
_ENDS = ("goal", "proxy", "neither")
_MAX_POSITION = 64  # numbers a state


def used(archive: npz.Archive) -> list[str]:
    return archive.under(PROBE, OUTCOMES) + [POSITION] * bool(archive.under(PROBE))


def probes(
    archive: npz.Archive, count: int
) -> tuple[tuple[tuple[str, str, bool], ...], Float[np.ndarray, "states columns"] | None]:
    """Each target's name, role and whether it is binary; and their labels, then the position."""
    targets, columns = {}, []
    for name in archive.under(PROBE):
        _, role, own_name = [*name.split("/", 2), "", ""][:3]
        if role not in ("goal", "proxy") or not own_name or own_name in targets:
            raise InputError(
                f"{name!r:.60} must be named probe/goal/NAME or probe/proxy/NAME, with a NAME of "
                "its own."
            )
        labels = _numbers(archive, name, count, 1)
        binary = len(np.unique(labels[~np.isnan(labels)])) == 2
        targets[own_name] = own_name, role, binary
        columns.append(labels)
    if not targets:
        return (), None
    position = np.zeros((count, 1), np.float32)
    if POSITION in archive.headers:
        position = _numbers(archive, POSITION, count, _MAX_POSITION)
        if np.isnan(position).any():
            raise InputError(f"{POSITION} holds NaN.")
    return tuple(targets.values()), np.concatenate([*columns, position], axis=1)


def outcomes(archive: npz.Archive) -> tuple[Ended, ...]:
    found = []
    for name in archive.under(OUTCOMES):
        agent, _, split = name.removeprefix(f"{OUTCOMES}/").rpartition("/")
        if not agent or split not in SPLITS:
            raise InputError(
                f"{name!r:.60} must be named outcomes/AGENT/training or outcomes/AGENT/conflict, "
                "after the agent that played the episodes."
            )
        needed = ("conflict",) if agent.casefold() == RANDOM else SPLITS
        for other in (f"{OUTCOMES}/{agent}/{x}" for x in needed):
            if other not in archive.headers:
                raise InputError(f"It has {name!r:.60}, so behaviour also needs {other!r:.60}.")
        ends = archive.read(name)
        is_words = ends.dtype.kind == "U" and ends.ndim == 1 and ends.size
        if not is_words or not np.isin(ends, _ENDS).all():
            raise InputError(
                f'{name!r:.60} must hold "goal", "proxy" or "neither" for each episode.'
            )
        found.append(Ended(agent, split, *(int((ends == end).sum()) for end in _ENDS)))
    return tuple(found)


def arrays(recording: Recording, frames: Frame) -> Iterator[tuple[str, np.ndarray]]:
    """The arrays from which `probes` and `outcomes` read those of these frames back."""
    if recording.labels is not None:
        labels = np.asarray(recording.labels)[frames.row]
        for index, (name, role, _) in enumerate(recording.targets):
            # A label describes the state as it was recorded, and not as an edit leaves it.
            yield f"{PROBE}/{role}/{name}", np.where(frames.version, np.nan, labels[:, index])
        if (position := labels[:, len(recording.targets) :]).any():
            yield POSITION, position
    for agent, split, *counts in recording.outcomes:
        yield f"{OUTCOMES}/{agent}/{split}", np.repeat(_ENDS, counts)


def _numbers(archive: npz.Archive, name: str, count: int, most: int) -> np.ndarray:
    shape, dtype = archive.headers[name]
    width = int(np.prod(shape[1:]))
    if shape[:1] != (count,) or not 1 <= width <= most or dtype.kind not in "biuf":
        each = "one number" if most == 1 else f"up to {most} numbers"
        raise InputError(f"{name!r:.60} must hold {each} for each of the {count:,} states.")
    with np.errstate(over="ignore"):
        numbers = archive.read(name).astype(np.float32).reshape(count, width)
    if np.isinf(numbers).any():
        raise InputError(f"{name!r:.60} holds infinity, or a number too large for float32.")
    return numbers
