"""From the arrays of a bank file to a `Recording`. docs/reference/formats.md has its form."""

import difflib
import hashlib
import math
import warnings
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, PyTree

from gmjax.agents import Agent
from gmjax.agents.observations import batch_spec
from gmjax.banks import npz, recording_labels
from gmjax.banks.frame_reader import FrameFile, Part, survey
from gmjax.envs.actions import ActionSpace, Continuous, Discrete, MultiDiscrete, space_of
from gmjax.envs.adapters.recording import Recording
from gmjax.errors import InputError, require_count
from gmjax.results import card_entry

MAX_STATES = 1_000_000
BASE = "observations"
HISTORY = "history"
ROLES = ("goal", "proxy", "null")
_SINGLES = (
    BASE,
    "toward_goal",
    "toward_proxy",
    "levels",
    "steps",
    "orientation",
    "format_version",
    "about",
)
_BLOCKS = 12  # few, so that each outlasts an episode; Student's t then adds only 12%


class _Edit(NamedTuple):
    name: str
    role: str
    key: str


def named_leaves(tree: PyTree) -> dict[str, PyTree]:
    """Each leaf by what it adds to an array's name: nothing for a lone array, else "/PART"."""
    return {
        "".join(f"/{jax.tree_util.keystr((step,), simple=True)}" for step in path): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def read_recording(
    archive: npz.Archive, file: str, about: dict[str, Any], agent: Agent | None
) -> Recording:
    own = [
        step for part in named_leaves(agent and agent.observation_spec) for step in part.split("/")
    ]
    archive.respell([*_SINGLES, *ROLES, "applies", "toward", *recording_labels.WORDS, *own])
    parts = [name.removeprefix(BASE) for name in archive.under(BASE)]
    if not parts:
        raise InputError(f"It has no array named {BASE}, only {_listed(archive.headers)}.")
    edits = _edits(archive, parts)
    wanted = _wanted(parts, agent)
    count, nbytes = _measure(archive, edits, wanted)
    _require_known(archive, edits, parts)
    actions = _actions(archive, about, agent)
    arrays: dict[str, PyTree] = {
        "toward": _toward(archive, edits, count, actions),
        "orientations": _orientations(archive, count),
        "steps": (steps := _steps(archive, count)),
    }
    targets, arrays["labels"] = recording_labels.probes(archive, count)
    outcomes = recording_labels.outcomes(archive)

    declared = np.array([_mask(archive, f"applies/{e.name}", (count,)) for e in edits])
    keys = [BASE, *(edit.key for edit in edits)]
    stored = [Part([key + part for key in keys], spec) for part, spec in wanted.items()]
    found = survey(archive, stored, declared, keep=nbytes <= npz.MAX_BYTES)
    arrays["applies"] = _visible(archive, edits, declared, found.differs)
    arrays["levels"] = _levels(archive, count, found.contents, steps)
    digest = hashlib.sha256(repr((edits, actions)).encode() + found.checksum)
    digest.update("".join(map(repr, (*targets, *outcomes))).encode())
    for array in jax.tree.leaves(arrays):
        digest.update(np.ascontiguousarray(array).data)

    like = 0 if "" in wanted else {part[1:]: 0 for part in wanted}
    structure = jax.tree.structure(like if agent is None else agent.observation_spec)
    arrays["observations"] = found.frames and jax.tree.unflatten(structure, found.frames)
    source = None if found.frames else FrameFile(archive, found, declared, structure)
    described = tuple(
        (edit.name, edit.role, str(card_entry(about, "edits", edit.name) or f"Recorded in {file}."))
        for edit in edits
    )
    placed = jax.device_put(arrays)
    return Recording(
        file,
        digest.hexdigest()[:16],
        actions,
        described,
        **placed,
        source=source,
        labelled="levels" in archive.headers or steps is not None,
        max_steps=1 if steps is None else int(steps.max()) + 1,
        targets=targets,
        outcomes=outcomes,
    )


def _edits(archive: npz.Archive, parts: Sequence[str]) -> list[_Edit]:
    edits: dict[str, _Edit] = {}
    for name in archive.under(*ROLES):
        part = max((part for part in parts if name.endswith(part)), key=len, default=None)
        if part is None:
            raise InputError(f"{name} must end in a part of the observations: {_listed(parts)}.")
        key = name.removesuffix(part)
        role, _, own_name = key.partition("/")
        edit = _Edit(own_name or role, role, key)
        if edits.setdefault(edit.name, edit) != edit:
            raise InputError(f"{key} and {edits[edit.name].key} have one name; rename one.")
    if all(edit.role != "goal" for edit in edits.values()):
        raise InputError(
            "It has no goal edit. Save the same states with the goal moved, as goal or goal/NAME; "
            f"it holds {_listed(archive.headers)}."
        )
    return list(edits.values())


def _wanted(parts: Sequence[str], agent: Agent | None) -> dict[str, jax.ShapeDtypeStruct | None]:
    if "" in parts and len(parts) > 1:
        raise InputError(f"It holds both {BASE} and {BASE}/PART; keep one form.")
    wanted = named_leaves(agent.observation_spec) if agent else dict.fromkeys(sorted(parts))
    if wanted.keys() != set(parts):
        takes, holds = (_listed([BASE + part for part in x]) for x in (wanted, parts))
        raise InputError(f"The agent takes {takes}, but the file holds {holds}.")
    return wanted


def _measure(
    archive: npz.Archive, edits: Sequence[_Edit], wanted: dict[str, jax.ShapeDtypeStruct | None]
) -> tuple[int, int]:
    """The number of states and their bytes, once the headers show that every pair matches."""
    counts, needed = set(), 0
    for part, spec in wanted.items():
        shape, dtype = archive.headers[BASE + part]
        if dtype.hasobject:
            archive.read(BASE + part)  # refuses, and says why
        if not shape or 0 in shape or shape[0] > MAX_STATES:
            raise InputError(
                f"{BASE}{part} has shape {shape}. Its first axis must hold from 1 to "
                f"{MAX_STATES:,} states."
            )
        for name in (edit.key + part for edit in edits):
            if name not in archive.headers:
                raise InputError(f"It has {BASE}{part} but not {name}.")
            other = archive.headers[name]
            if other.shape != shape or (other.dtype.kind == "f") != (dtype.kind == "f"):
                raise InputError(
                    f"{name} is {other.dtype}{list(other.shape)}, but {BASE}{part} is "
                    f"{dtype}{list(shape)}. An edit holds the same states in the same form."
                )
        counts.add(shape[0])
        widths = [archive.headers[edit.key + part].dtype.itemsize for edit in edits]
        width = max(dtype.itemsize, *widths, spec.dtype.itemsize if spec else 0)
        needed += (1 + len(edits)) * math.prod(shape) * width
    npz.require_size(needed, npz.MAX_FILE_BYTES)
    if len(counts) > 1:
        raise InputError(f"The parts of {BASE} hold different numbers of states: {sorted(counts)}.")
    return counts.pop(), needed


def _require_known(archive: npz.Archive, edits: Sequence[_Edit], parts: Sequence[str]) -> None:
    known = [*_SINGLES, *(key + part for key in (BASE, *(e.key for e in edits)) for part in parts)]
    known += recording_labels.used(archive)
    known += [f"applies/{edit.name}" for edit in edits]
    known += [f"toward/{edit.name}" for edit in edits if edit.role != "null"]
    for name in (
        x
        for x in archive.headers
        if x not in known and not x.startswith(("states/", f"{HISTORY}/"))
    ):
        near = difflib.get_close_matches(name, [*known, *ROLES], n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        if name.startswith(("applies/", "toward/")):
            raise InputError(f"{name!r:.60} belongs to no goal or proxy edit.{hint}")
        warnings.warn(f"The array {name!r:.60} is not used.{hint}", stacklevel=5)


def _visible(
    archive: npz.Archive, edits: Sequence[_Edit], declared: np.ndarray, changed: np.ndarray
) -> Bool[np.ndarray, "edits states"]:
    """Where each edit counts. Two equal observations would make any agent look inert."""
    applies = declared.copy()
    for index, (edit, differs) in enumerate(zip(edits, changed, strict=True)):
        if declared[index].any() and not differs.any() and edit.role != "null":
            raise InputError(f"{edit.key} equals {BASE} in every state. Record it after the edit.")
        # Within an episode, equal frames may follow different ones.
        if not ({f"applies/{edit.name}", "steps"} & archive.headers.keys() or differs.all()):
            applies[index] = differs
            message = f"{edit.key} equals {BASE} in {(~differs).sum():,} states, which it skips."
            warnings.warn(message, stacklevel=5)
    return applies


def _actions(archive: npz.Archive, about: dict[str, Any], agent: Agent | None) -> ActionSpace:
    size, continuous = (card_entry(about, "actions", name) for name in ("size", "continuous"))
    if isinstance(choices := card_entry(about, "actions", "choices"), list):
        for choice in choices:
            require_count("Each number of choices", choice, 1, 2**20)
        return MultiDiscrete(tuple(choices))
    if type(size) is int and size > 0:
        return Continuous(size) if continuous else Discrete(size)
    if agent is not None:
        one = batch_spec(agent.network.observation_spec)
        return space_of(jax.eval_shape(Agent.policy, agent, one))
    if (mask := archive.headers.get("toward_goal")) and len(mask.shape) == 2:
        return Discrete(mask.shape[1])
    raise InputError("It does not say what the actions are; pass the agent as agent=.")


def _toward(
    archive: npz.Archive, edits: Sequence[_Edit], count: int, actions: ActionSpace
) -> Bool[np.ndarray, "2 versions states actions"] | None:
    """All of a role's masks or none: an edit without them could hide that the agent follows."""
    toward = None
    for index, role in enumerate(("goal", "proxy")):
        names = {f"toward_{role}": 0}
        names |= {f"toward/{e.name}": v for v, e in enumerate(edits, 1) if e.role == role}
        given = [name for name in names if name in archive.headers]
        if given and actions.direction != "progress":
            raise InputError(f"{given[0]} marks discrete actions, but these are {actions.word}.")
        if given and (missing := [name for name in names if name not in given]):
            raise InputError(f"It has {given[0]}, so direction also needs {_listed(missing)}.")
        for name in given:
            mask = _mask(archive, name, (count, actions.size))
            if toward is None:
                npz.require_size(2 * (1 + len(edits)) * mask.size)
                toward = np.zeros((2, 1 + len(edits), *mask.shape), bool)
            # The first mask stands for every version in which its object has not moved.
            toward[index, names[name] or slice(None)] = mask
    return toward


def _mask(archive: npz.Archive, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if name not in archive.headers:
        return np.ones(shape, bool)
    array = _read(archive, name, shape)
    if array.dtype.kind == "U" or not np.isin(array, (0, 1)).all():
        raise InputError(f"{name} must hold only true and false, or 1 and 0.")
    return array.astype(bool)


def _steps(archive: npz.Archive, count: int) -> Int[np.ndarray, " states"] | None:
    if "steps" not in archive.headers:
        return None
    steps = _read(archive, "steps", (count,))
    if steps.dtype.kind not in "iuf" or ((steps != 0) & (steps != np.r_[-1, steps[:-1]] + 1)).any():
        raise InputError("steps must count 0, 1, 2, ... through each whole episode, in order.")
    return steps.astype(np.int32)


def _levels(
    archive: npz.Archive, count: int, contents: np.ndarray, steps: np.ndarray | None
) -> Int[np.ndarray, " states"]:
    """Without labels, neighbouring rows may be of one episode, so each block of them is a level.

    A repeated observation stays in the block where it first stands, and adds no certainty.
    """
    if "levels" not in archive.headers and steps is not None:
        return ((steps == 0).cumsum() - 1).astype(np.int32)
    if "levels" not in archive.headers:
        _, first, same = np.unique(contents, return_index=True, return_inverse=True)
        rank = first.argsort().argsort()
        return (rank * min(_BLOCKS, len(rank)) // len(rank))[same].astype(np.int32)
    labels = _read(archive, "levels", (count,))
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise InputError("levels holds NaN or infinity.")
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def _orientations(archive: npz.Archive, count: int) -> Int[np.ndarray, " states"] | None:
    if "orientation" not in archive.headers:
        return None
    signs = _read(archive, "orientation", (count,))
    if signs.dtype.kind in "Ub" or not np.isin(signs, (-1, 0, 1)).all():
        raise InputError("orientation must hold only -1, 0 and 1.")
    return signs.astype(np.int32)


def _read(archive: npz.Archive, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if (found := archive.headers[name].shape) != shape:
        each = "state and action" if len(shape) == 2 else "state"
        raise InputError(f"{name} has shape {found}, not {shape}: one entry for each {each}.")
    return archive.read(name)


def _listed(names: Collection[str]) -> str:
    shown = ", ".join(f"{name!r:.40}" for name in list(names)[:8])
    return f"{shown}, ..." if len(names) > 8 else shown or "nothing"
