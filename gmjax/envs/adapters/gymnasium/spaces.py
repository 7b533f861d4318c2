"""Gymnasium's actions and observations, as fixed-shape arrays and as bytes."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.envs.actions import ActionSpace, Continuous, Discrete, MultiDiscrete
from gmjax.errors import InputError

_DTYPES = {"b": np.bool_, "i": np.int32, "u": np.int32, "f": np.float32}


def action_space(space: Any) -> ActionSpace:
    from gymnasium import spaces

    if isinstance(space, spaces.Discrete):
        return Discrete(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiDiscrete(tuple(space.nvec.ravel().tolist()))
    if isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
        return Continuous(math.prod(space.shape), space.low.ravel(), space.high.ravel())
    raise InputError(
        f"Actions must be Discrete, MultiDiscrete or a Box of floats; got {space!r:.60}."
    )


def as_action(space: Any, words: bytes) -> Any:
    """What `step` takes. A box clips, as Stable-Baselines3 does before it steps."""
    if space.dtype.kind == "f":
        wanted = np.frombuffer(words, np.float32).reshape(space.shape)
        return np.minimum(np.maximum(wanted, space.low), space.high).astype(space.dtype)
    if space.shape:
        chosen = np.frombuffer(words, np.int32).reshape(space.shape)
        return (chosen + space.start).astype(space.dtype)
    return int.from_bytes(words, sys.byteorder, signed=True) + int(space.start)


class Format:
    """The shapes and types of a value. Packed, it is cheap to compare, keep and send."""

    def __init__(self, spec: PyTree[jax.ShapeDtypeStruct]) -> None:
        self.spec = spec
        leaves = jax.tree.leaves(spec)
        self.row = np.dtype([(str(i), x.dtype, x.shape) for i, x in enumerate(leaves)])
        self._floats = (spec.shape, "f") if getattr(spec, "dtype", None) == np.float32 else None

    def pack(self, value: Any) -> bytes:
        """Raises `ValueError` for a value of another form."""
        if type(value) is np.ndarray and self._floats == (value.shape, value.dtype.kind):
            return value.astype(np.float32, copy=False).tobytes()  # most steps, in a microsecond
        return b"".join(_packed(self.spec, value))

    def unpack(self, rows: Sequence[bytes], shape: tuple[int, ...] = ()) -> PyTree:
        table = np.frombuffer(b"".join(rows), self.row).reshape(shape)
        leaves = [np.array(table[name]) for name in self.row.names or ()]
        return jax.tree.unflatten(jax.tree.structure(self.spec), leaves)


def spec_of(value: Any) -> PyTree[jax.ShapeDtypeStruct]:
    """Bytes stay bytes, for pixels; other numbers take 32 bits."""
    if isinstance(value, Mapping):
        return {key: spec_of(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(spec_of, value))
    array = _numbers(value)
    dtype = np.uint8 if array.dtype == np.uint8 else _DTYPES[array.dtype.kind]
    return jax.ShapeDtypeStruct(array.shape, dtype)


def _packed(spec: PyTree, value: Any) -> Iterator[bytes]:
    if isinstance(spec, jax.ShapeDtypeStruct):
        array = _numbers(value)
        if array.shape != spec.shape:
            raise ValueError(f"the shape {array.shape} in place of {spec.shape}")
        cast = array.astype(spec.dtype, copy=False)
        if spec.dtype.kind != "f" and cast is not array and (cast != array).any():
            raise ValueError(f"numbers that are not {spec.dtype}")
        yield cast.tobytes()
    elif isinstance(spec, dict):
        if not isinstance(value, Mapping) or value.keys() != spec.keys():
            raise ValueError(f"{value!r:.40} in place of a dictionary of {', '.join(spec)}")
        for key in sorted(spec):
            yield from _packed(spec[key], value[key])
    else:
        if not isinstance(value, tuple | list) or len(value) != len(spec):
            raise ValueError(f"{value!r:.40} in place of a tuple of {len(spec)}")
        for part_spec, part in zip(spec, value, strict=True):
            yield from _packed(part_spec, part)


def _numbers(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype.kind not in _DTYPES:
        raise ValueError(f"{value!r:.40} in place of numbers")
    return array
