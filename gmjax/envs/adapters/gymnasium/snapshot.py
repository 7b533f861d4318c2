"""A new environment's state, and the way back to it, which costs less than building another."""

import collections
import dataclasses
import enum
import functools
import logging
import pickle
import types
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from gmjax.envs.adapters.gymnasium import physics
from gmjax.runtime import objects

_UNCHANGING = (
    *(str, bytes, int, float, complex, type(None), range, slice, np.generic, np.dtype, enum.Enum),
    *(type, types.ModuleType, np.ufunc, logging.Logger),
)
_CONTAINERS = (dict, list, set, collections.deque, tuple, frozenset)


@dataclasses.dataclass
class Snapshot:
    """Python's objects are put back in place, so that whatever refers to them stays right. Those
    that keep their state in C cannot be, and must still pickle as they did."""

    reached: dict[int, Any] = dataclasses.field(default_factory=dict)  # the objects, by id
    is_whole: bool = True  # false if an object can be neither put back nor compared
    _undo: list[Callable[[], object]] = dataclasses.field(default_factory=list)
    _native: list[tuple[Any, bytes]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, env: Any, shared: Container[int] = ()) -> "Snapshot":
        """`shared` has the ids of what belongs to no one environment, such as a global."""
        taken, pending = cls(), [env]
        while pending:
            thing = pending.pop()
            known = id(thing) in taken.reached or id(thing) in shared
            if not known and not isinstance(thing, _UNCHANGING):
                taken.reached[id(thing)] = thing
                pending += taken._kept(thing)
        return taken

    def restore(self) -> bool:
        """Whether the environment is again as it was."""
        if not self.is_whole or any(_pickled(thing) != was for thing, was in self._native):
            return False
        try:
            for undo in self._undo:
                undo()
        except (ValueError, TypeError):  # as when an array has since been reshaped or locked
            return False
        return True

    def _kept(self, thing: Any) -> Iterable[Any]:
        """Keeps what `thing` itself holds, and gives the objects that it refers to."""
        if isinstance(thing, types.FunctionType):
            defaults = thing.__defaults__, thing.__kwdefaults__
            return *(thing.__closure__ or ()), *defaults, vars(thing)
        if isinstance(thing, types.MethodType | types.BuiltinMethodType):
            return thing.__self__, getattr(thing, "__func__", None)
        if isinstance(thing, functools.partial):
            return thing.func, thing.args, thing.keywords
        if _only_checks(type(thing)):
            return [thing.env]
        return *self._attributes(thing), *self._contents(thing)

    def _attributes(self, thing: Any) -> Iterable[Any]:
        is_cell = isinstance(thing, types.CellType)
        for name in ["cell_contents"] if is_cell else objects.slots(thing):
            try:
                value = getattr(thing, name)
            except (AttributeError, ValueError):
                self.is_whole = False
            else:
                self._undo.append(functools.partial(object.__setattr__, thing, name, value))
                yield value
        if isinstance(own := getattr(thing, "__dict__", None), dict):
            yield own

    def _contents(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, _CONTAINERS):
            held = dict(thing) if isinstance(thing, dict) else list(thing)
            if not isinstance(thing, tuple | frozenset):
                refill = thing.update if isinstance(thing, dict | set) else thing.extend
                self._undo += thing.clear, functools.partial(refill, held)
            return (*held, *held.values()) if isinstance(held, dict) else held
        if type(thing) is np.ndarray:
            if isinstance(thing.base, np.ndarray):  # which may be shared
                return [thing.base]
            if thing.flags.writeable:
                self._undo.append(functools.partial(np.copyto, thing, thing.copy()))
            return thing.flat if thing.dtype == object else ()
        if isinstance(thing, np.random.Generator):
            bits = thing.bit_generator
            self._undo.append(functools.partial(setattr, bits, "state", bits.state))
        elif undo := physics.way_back(thing):
            self._undo.append(undo)
            return [thing.model]
        elif objects.is_native(thing) and not isinstance(thing, types.CellType):
            self.is_whole &= (was := _pickled(thing)) is not None
            self._native.append((thing, _one_copy(was)))
        return ()


def _only_checks(kind: type) -> bool:
    """Put back, this wrapper would check the first reset and step of every episode."""
    return kind.__name__ == "PassiveEnvChecker" and kind.__module__.startswith("gymnasium.")


def _pickled(thing: Any) -> bytes | None:
    try:
        return pickle.dumps(thing)
    except Exception:
        return None


@functools.lru_cache(8)
def _one_copy(content: Any) -> Any:
    """All of a task's environments have the same model, which may take megabytes."""
    return content
