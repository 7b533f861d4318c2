"""Compiling a kernel for a readout, without keeping the readout alive.

`jax.jit` holds the static part of its arguments for good, and with it whatever a closure reads.
Here each readout gets a jitted function of its own, which goes when the readout does.
"""

import contextvars
import dataclasses
import functools
import types
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np

from gmjax.kernels.readouts import Readout
from gmjax.runtime.compiling import Program
from gmjax.runtime.pytrees import classes_in

_NUMBERS = (jax.Array, np.ndarray, np.floating, float)
_WRAPPED_PARTIAL = type(jax.tree_util.Partial(functools.partial(int)).func)

_programs: dict[Hashable, tuple[Callable[..., Any], list[weakref.ref]]] = {}
_rebuild: contextvars.ContextVar[Callable[[list[Any]], Readout]] = contextvars.ContextVar("rebuild")


def run_compiled(
    kernel: Callable[..., Any], options: tuple[Hashable, ...], readout: Readout, *arrays: Any
) -> Any:
    """`kernel(*options, readout, *arrays)`. A readout's arrays and floats are traced too."""
    leaves, structure = jax.tree.flatten(readout)
    traced = [leaf if isinstance(leaf, _NUMBERS) else None for leaf in leaves]
    static = [None if isinstance(leaf, _NUMBERS) else leaf for leaf in leaves]
    watched: list[Any] = []
    key = kernel, options, classes_in(arrays), _key([static, *_nodes(structure)], watched)
    if key not in _programs:
        evict = functools.partial(_programs.pop, key)  # the dead reference is pop's default
        _programs[key] = _jitted(kernel, options), [weakref.ref(x, evict) for x in watched]

    def rebuild(traced: list[Any]) -> Readout:
        return jax.tree.unflatten(
            structure, [s if t is None else t for s, t in zip(static, traced, strict=True)]
        )

    token = _rebuild.set(rebuild)
    try:
        return _programs[key][0](traced, arrays)
    finally:
        _rebuild.reset(token)


def _jitted(kernel: Callable[..., Any], options: tuple[Hashable, ...]) -> Callable[..., Any]:
    def run(traced: list[Any], arrays: tuple[Any, ...]) -> Any:
        return kernel(*options, _rebuild.get()(traced), *arrays)

    run.__name__ = kernel.__name__
    return Program(run)


def _nodes(structure: Any) -> list[Any]:
    """The class, the static part and the number of children of each node, in order."""
    found, pending = [], [structure]
    while pending:
        node = pending.pop()
        children = node.children()
        found.append((node.node_data(), len(children)))
        pending += children
    return found


def _key(value: Any, watched: list[Any]) -> Hashable:
    """Equal where `value` is. What compares by identity gives its id, and joins `watched`."""
    kind: Any = type(value)
    if value is None or kind in (str, int):
        return value
    if isinstance(value, tuple | list):
        parts = value
    elif kind is dict:
        parts = list(value.items())
    elif kind is types.MethodType:
        parts = [value.__self__, value.__func__]
    elif kind is _WRAPPED_PARTIAL:
        parts = [value.fun]
    elif _is_frozen_record(value):
        parts = [getattr(value, part.name) for part in dataclasses.fields(value) if part.compare]
    elif kind.__eq__ is not object.__eq__ and _is_hashable(value):
        return kind, value
    elif kind.__weakrefoffset__:
        watched.append(value)
        return id, id(value)
    else:
        return _Held(value)
    return kind, *(_key(part, watched) for part in parts)


def _is_frozen_record(value: Any) -> bool:
    settings = getattr(type(value), "__dataclass_params__", None)
    return settings is not None and settings.frozen and settings.eq


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


class _Held:
    """Compares by identity what cannot be referred to weakly."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Held) and self.value is other.value
