"""Python code and all that it reads, as a digest that is the same in every process."""

import collections
import contextlib
import dis
import enum
import functools
import hashlib
import inspect
import itertools
import logging
import pickle
import random
import sys
import types
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import jax
import numpy as np

from gmjax.runtime import objects
from gmjax.runtime.programs import array_digest

_PLAIN = {str, bytes, bool, int, float, complex, type(None)}
_VALUES = (*_PLAIN, type(...), range, slice, enum.Enum)
# Their state changes with use, and code that repeats its results does not depend on it.
_BY_KIND = (logging.Logger, np.random.Generator, np.random.RandomState, random.Random)
_BOOKKEEPING = ("_abc_impl", "_np_random")  # of abstract classes, and of Gymnasium's spaces
_OUTSIDE = ("GLOBAL", "GLOBALS", "NAME", "DEREF")  # how the operations that load from there end
_LOGS = (list, set, dict, collections.deque, collections.Counter)
_ADDING = ("append", "extend", "add", "update")


class Sources(NamedTuple):
    digest: str
    # The ids of objects that cannot be looked into, such as a connection. Only their kinds count.
    unreadable: tuple[int, ...]


def sources(thing: Any) -> Sources:
    """Of the code in `thing` and the values that it reads. An installed library counts by name."""
    reader = _Reader()
    digest = array_digest([*reader.read(thing), *reader.read_modules()])
    return Sources(digest, tuple(reader.unreadable))


_compiled_under: weakref.WeakKeyDictionary[type, Sources] = weakref.WeakKeyDictionary()


def forget_if_changed(classes: Iterable[type]) -> None:
    """Drops all compiled programs if one of the user's classes now reads other values.

    JAX compiles in the globals that code reads, and would not notice a change.
    """
    for cls in (cls for cls in classes if not cls.__module__.startswith("gmjax.")):
        if _compiled_under.setdefault(cls, now := sources(cls)) != now:
            _compiled_under[cls] = now
            jax.clear_caches()  # also those of the user's own jitted helpers


def code_digest(thing: Any) -> str | None:
    """The digest of `sources`, or None if a part cannot be known."""
    found = sources(thing)
    return None if found.unreadable else found.digest


class _Reader:
    def __init__(self) -> None:
        self.unreadable: list[int] = []
        self._seen: dict[int, tuple[int, Any]] = {}  # held, so that no other can take its id
        self._modules: list[types.ModuleType] = []
        self._words: set[str] = set()  # the names and texts in the code so far

    def read(self, thing: Any) -> Iterator[Any]:
        if isinstance(thing, _VALUES):
            yield repr(thing)
        elif type(thing) in (list, tuple) and set(map(type, thing)) <= _PLAIN:
            yield repr(thing)  # a table of levels, in one call
        elif id(thing) in self._seen:
            yield f"again {self._seen[id(thing)][0]}"
        else:
            # Whether equal constants are one object is the compiler's choice.
            if not isinstance(thing, tuple | frozenset | types.CodeType | np.generic):
                self._seen[id(thing)] = len(self._seen), thing
            try:
                yield from [x for part in self._parts(thing) for x in self.read(part)]
            except Exception:  # a look into another's object can fail in any way
                self.unreadable.append(id(thing))
                yield type(thing).__qualname__
            yield "end"

    def read_modules(self) -> Iterator[Any]:
        """Of the user's modules, whatever the code names. The rest of a module may change."""
        done: set[tuple[int, str]] = set()
        while new := [
            (index, name)
            for index, module in enumerate(self._modules)
            for name in sorted(self._words & vars(module).keys())
            if (index, name) not in done and not name.startswith("__")
        ]:
            done.update(new)
            yield from self.read(tuple((name, vars(self._modules[i])[name]) for i, name in new))

    def _parts(self, thing: Any) -> Iterable[Any]:
        if isinstance(thing, np.ndarray | np.generic | jax.Array) and thing.dtype != object:
            return [array_digest(thing)]
        if isinstance(thing, types.ModuleType):
            self._modules += [] if _is_installed(thing.__name__) else [thing]
            return [thing.__name__]
        if isinstance(thing, type):
            return _of_class(thing)
        if isinstance(thing, types.CodeType):
            self._words.update(thing.co_names, (x for x in thing.co_consts if isinstance(x, str)))
            return thing.co_code, thing.co_names, thing.co_consts
        if inspect.isfunction(thing):
            return _of_function(thing)
        if inspect.ismethod(thing):
            return thing.__func__, thing.__self__
        if isinstance(thing, functools.partial | functools.partialmethod):
            return thing.func, thing.args, thing.keywords
        if isinstance(thing, property | functools.cached_property):
            return [thing.fget if isinstance(thing, property) else thing.func]
        if isinstance(thing, types.BuiltinMethodType):  # as `table.get`
            return thing.__name__, thing.__self__
        if inspect.getattr_static(thing, "__wrapped__", None) is not None:
            return [thing.__wrapped__]
        if isinstance(thing, dict | types.MappingProxyType):
            return (*thing, *thing.values())
        if isinstance(thing, tuple | list | collections.deque):
            return (type(thing), *thing) if hasattr(thing, "_fields") else thing
        if isinstance(thing, set | frozenset):
            return sorted(repr(x) if type(x) in _PLAIN else sources(x).digest for x in thing)
        if isinstance(thing, PurePath):
            return [_of_path(Path(thing))]
        if isinstance(thing, _BY_KIND) or inspect.isdatadescriptor(thing):
            return [type(thing)]
        if not objects.is_native(thing):
            return type(thing), _own(objects.attributes(thing), type(thing))
        is_table = hasattr(type(thing), "__array__")
        return type(thing), np.asarray(thing).tolist() if is_table else pickle.dumps(thing)


def _own(members: dict[str, Any], kind: type) -> tuple[tuple[str, Any], ...]:
    """Without what Python, a library or a cached property has put there."""
    return tuple(
        (name, members[name])
        for name in sorted(members)
        if name not in _BOOKKEEPING
        and (not name.startswith("__") or inspect.isfunction(members[name]))
        and not isinstance(getattr(kind, name, None), functools.cached_property)
    )


def _of_class(cls: type) -> Iterable[Any]:
    module = sys.modules.get(cls.__module__)
    # An adapter's class may carry the name of the library's class that it adapts.
    is_stand_in = getattr(module, cls.__name__, cls) is not cls and "." not in cls.__qualname__
    if _is_installed(cls.__module__) and not is_stand_in:
        return cls.__module__, cls.__qualname__
    return cls.__bases__, _own(dict(vars(cls)), type(cls))


def _of_function(function: Any) -> Iterable[Any]:
    cells = dict(_filled(function.__code__.co_freevars, function.__closure__ or ()))
    if _is_installed(home := function.__globals__.get("__name__") or ""):
        return home, function.__name__, tuple(cells.values())
    uses = _uses(function.__code__)
    read = tuple(
        scope[name]
        for is_cell, name in sorted(uses.reads | uses.additions)
        if name in (scope := cells if is_cell else function.__globals__)
        and ((is_cell, name) in uses.reads or type(scope[name]) not in _LOGS)
    )
    imported = tuple(sys.modules.get(x) for x in sorted(uses.imports) if not _is_installed(x))
    return function.__code__, function.__defaults__, function.__kwdefaults__, read, imported


def _filled(names: Iterable[str], cells: Iterable[types.CellType]) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(names, cells, strict=True):
        with contextlib.suppress(ValueError):  # its variable has no value yet
            yield name, cell.cell_contents


class _Uses(NamedTuple):
    """What code names outside itself. A variable is whether it lies in a closure, and its name."""

    reads: set[tuple[bool, str]]
    additions: set[tuple[bool, str]]  # as in `log.append(x)`, whatever `log` holds
    imports: set[str]


@functools.lru_cache(4096)
def _uses(code: types.CodeType) -> _Uses:
    found = _Uses(set(), set(), set())
    for step, after in itertools.pairwise(dis.get_instructions(code)):
        if step.opname == "IMPORT_NAME":
            found.imports.add(step.argval)
        elif step.opname.startswith("LOAD") and step.opname.endswith(_OUTSIDE):
            adds = after.opname in ("LOAD_ATTR", "LOAD_METHOD") and after.argval in _ADDING
            (found.additions if adds else found.reads).add(("DEREF" in step.opname, step.argval))
    for inner in (x for x in code.co_consts if isinstance(x, types.CodeType)):
        more = _uses(inner)
        found.reads.update(more.reads)
        found.additions.update(more.additions)
        found.imports.update(more.imports)
    return found


def _of_path(path: Path) -> str:
    """A file counts by its content and a folder by its last name, so that both can be moved."""
    with contextlib.suppress(OSError):
        if path.is_file():
            return _content(path.resolve(), path.stat().st_size, path.stat().st_mtime_ns)
    return path.name


@functools.lru_cache(1024)
def _content(file: Path, size: int, changed: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _is_installed(module: str) -> bool:
    package = module.partition(".")[0]
    in_site = "-packages" in (getattr(sys.modules.get(module), "__file__", None) or "")
    is_library = in_site or package == "gmjax" or package in sys.stdlib_module_names
    return is_library and package != "__main__"
