"""The attributes of a live environment as fields: named by dotted paths, read and written."""

import dataclasses
import functools
import io
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gmjax.envs.adapters.gymnasium.contents import digest
from gmjax.runtime import objects

# Gymnasium's own, which say nothing of a world.
_BOOKKEEPING = ("_np_random", "_np_random_seed", "spec", "metadata", "render_mode")
_OF_MUJOCO = ("qpos", "qvel", "mocap_pos")
_DEPTH, _MOST_PARTS = 2, 256  # of a container whose parts become fields of their own


@dataclasses.dataclass(frozen=True)
class Packed:
    """A copy of a value that is no array. Without `content`, it could not be copied."""

    digest: bytes | None
    content: bytes | None = dataclasses.field(compare=False, repr=False)


# Many worlds hold equal values, which then share one copy.
_lately_packed: dict[bytes | None, Packed] = {}
_MOST_PACKED = 256


def names(env: Any, twin: Any) -> list[str]:
    """`twin` is another environment after the same start. An object that both hold belongs to
    neither, so it is one field, to be replaced and never written into."""
    return list(_paths(env.unwrapped, twin.unwrapped, ""))


def place_names(env: Any) -> list[str]:
    """What can only be read: where MuJoCo's bodies are."""
    return [f"{name}.xpos" for name, x in vars(env.unwrapped).items() if _is_mujoco_data(x)]


def get(env: Any, name: str) -> Any:
    """None where there is no such attribute."""
    return functools.reduce(_part, name.split("."), env.unwrapped)


def read(env: Any, name: str) -> Any:
    """An array if the value is one in all but type, and else `Packed`."""
    if (array := as_array(value := get(env, name))) is not None:
        return array
    if (packed := _lately_packed.get(found := digest(value))) is None:
        if len(_lately_packed) >= _MOST_PACKED:
            _lately_packed.clear()
        packed = _lately_packed[found] = Packed(found, found and _pickled(value, env.unwrapped))
    return packed


def write(env: Any, values: Mapping[str, Any]) -> None:
    """Each takes the type of what it replaces, such as a tuple."""
    for name, value in values.items():
        *path, last = name.split(".")
        holder = functools.reduce(_part, path, env.unwrapped)
        if isinstance(value, Packed):
            reader = pickle.Unpickler(io.BytesIO(value.content or b""))
            reader.persistent_load = lambda _: env.unwrapped  # type: ignore[method-assign, assignment]
            new = reader.load()
        else:
            new = _like(_part(holder, last), np.asarray(value))
        if not _is_crowd(holder):
            _set(holder, last, new)
        elif len(new) != len(holder):
            raise ValueError(f"{name} would have {len(new)} entries for {len(holder)} objects")
        else:
            for one, part in zip(holder, new, strict=True):
                _set(one, last, part)


def _set(holder: Any, name: str, value: Any) -> None:
    if isinstance(holder, dict):
        holder[name] = value
    elif dataclasses.is_dataclass(holder):
        object.__setattr__(holder, name, value)
    else:
        setattr(holder, name, value)


def as_array(value: Any) -> np.ndarray | None:
    """A copy, of numbers or of text."""
    if not isinstance(value, np.ndarray | np.generic | int | float | str | tuple | list):
        return None
    try:
        array = np.array(value)
    except (ValueError, TypeError):  # ragged
        return None
    if array.dtype.kind == "U" and isinstance(value, tuple | list):
        return array if all(isinstance(x, str) for x in np.array(value, object).flat) else None
    return array if array.dtype.kind in "biufU" and array.size else None


def numbers(env: Any, name: str) -> np.ndarray | None:
    """What may hold a place. MiniGrid's grid is the name of what lies in each cell."""
    value = get(env, name)
    if not _is_minigrid(value):
        return as_array(list(value) if isinstance(value, set) else value)
    cells = [f"{x.color} {x.type}" if x else "" for x in value.grid]
    return np.array(cells).reshape(value.height, value.width).T


def _paths(holder: Any, twin: Any, prefix: str) -> Iterator[str]:
    import gymnasium

    for name, value in _parts(holder).items():
        if name in _BOOKKEEPING or callable(value) or "." in name:
            continue
        if isinstance(value, gymnasium.Space | gymnasium.Env | np.random.Generator):
            continue
        other = _part(twin, name)
        if _is_mujoco_data(value):  # a renderer holds the same one
            held = (x for x in _OF_MUJOCO if getattr(value, x).size and not prefix)
            yield from (f"{name}.{x}" for x in held)
        elif _is_crowd(value) and _is_crowd(other) and value[0] is not other[0]:
            yield from (
                f"{prefix}{name}.{x}" for x, y in _parts(value[0]).items() if not callable(y)
            )
        elif prefix.count(".") < _DEPTH and value is not other and _opens(value):
            yield from _paths(value, other, f"{prefix}{name}.")
        elif type(value).__name__ != "MjModel":
            yield prefix + name


def _opens(value: Any) -> bool:
    plain = type(value).__name__ == "SimpleNamespace" or not objects.is_native(value)
    parts = _parts(value) if isinstance(value, dict) or (plain and not _is_minigrid(value)) else {}
    return 0 < len(parts) <= _MOST_PARTS and all(isinstance(x, str) and "." not in x for x in parts)


def _is_crowd(value: Any) -> bool:
    """A list of like objects. Each of their attributes is one field, with a row for each."""
    if (
        not isinstance(value, list)
        or not value
        or isinstance(value[0], tuple)
        or not _opens(value[0])
    ):
        return False
    return all(_parts(one).keys() == _parts(value[0]).keys() for one in value)


def _parts(holder: Any) -> dict[str, Any]:
    return holder if isinstance(holder, dict) else objects.attributes(holder)


def _part(holder: Any, name: str) -> Any:
    if isinstance(holder, list):
        return [_part(one, name) for one in holder]
    return holder.get(name) if isinstance(holder, dict) else getattr(holder, name, None)


def _like(old: Any, new: np.ndarray) -> Any:
    if isinstance(old, np.ndarray | np.generic):
        return new.copy() if isinstance(old, np.ndarray) else new[()]
    if not (isinstance(old, tuple | list) and new.ndim):
        return new.tolist()
    olds: Sequence[Any] = old if len(old) == len(new) else [old[0] if old else None] * len(new)
    parts = [_like(*pair) for pair in zip(olds, map(np.asarray, new), strict=True)]
    return type(old)(*parts) if hasattr(old, "_fields") else type(old)(parts)


def _pickled(value: Any, env: Any) -> bytes | None:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def persistent_id(self, part: object) -> str | None:
            return "env" if part is env else None

    try:
        Pickler(written := io.BytesIO()).dump(value)
    except Exception:
        return None
    return written.getvalue()


def _is_mujoco_data(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("mujoco"), "MjData", None)


def _is_minigrid(value: Any) -> bool:
    return type(value).__module__ == "minigrid.core.grid"
