"""What a live object holds, in a form that can be compared."""

import hashlib
import io
import pickle
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gmjax.errors import InputError

_PLACE = 4  # numbers


def contents(holder: object) -> dict[str, bytes | None]:
    """A digest of each attribute, or None for one that cannot be looked into."""
    return {name: digest(value) for name, value in vars(holder).items()}


def differing(first: Mapping[str, object], second: Mapping[str, object]) -> set[str]:
    return {name for name in {*first, *second} if first.get(name, ...) != second.get(name, ...)}


def content_id(value: Any) -> np.ndarray:
    """Two words that are equal for equal numbers and text, in any container and of any type."""
    return np.frombuffer(hashlib.sha256(b"|".join(_parts(value))).digest()[:8], np.int32)


def _parts(value: Any) -> Iterator[bytes]:
    if isinstance(value, Mapping):
        yield from sorted(content_id(item).tobytes() for item in value.items())
    elif isinstance(value, set | frozenset):
        yield from sorted(content_id(item).tobytes() for item in value)
    elif isinstance(value, tuple | list):
        yield from (content_id(item).tobytes() for item in value)
    elif value is None or isinstance(value, str | bytes):
        yield repr(value).encode()
    elif (array := np.asarray(value)).dtype.kind not in "biuf":
        raise InputError(f"A layout or group is made of numbers and text; got {value!r:.40}.")
    elif (
        array.ndim == 1 and array.size <= _PLACE
    ):  # a place is often a tuple at one time and an array at another
        yield from _parts(array.tolist())
    else:
        yield repr(array.shape).encode() + (array + 0.0).astype(np.float64).tobytes()


def digest(value: object) -> bytes | None:
    import gymnasium

    unchanging = (type, types.FunctionType, types.MethodType, types.ModuleType)

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: object) -> str | None:
            if isinstance(part, (*unchanging, gymnasium.Env, gymnasium.Space)):
                return str(getattr(part, "__qualname__", type(part).__name__))
            return None

    written = io.BytesIO()
    pickler = Pickler(written)
    pickler.fast = True  # or equal strings would differ by whether they are one object
    try:
        pickler.dump(value)
    except Exception:
        return None
    return hashlib.sha256(written.getbuffer()).digest()
