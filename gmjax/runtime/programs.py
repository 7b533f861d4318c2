"""What a function computes, as a digest."""

import dataclasses
import enum
import functools
import hashlib
import inspect
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jaxtyping import PyTree

_VALUES = (
    str,
    bytes,
    int,
    float,
    complex,
    type(None),
    type(...),
    range,
    slice,
    enum.Enum,
    np.ndarray,
    np.generic,
    jax.Array,
)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


def function_digest(function: Callable[..., PyTree], *arguments: PyTree) -> str:
    """`program_digest` of `function` as it is now, with whatever it reads from outside."""
    # JAX keeps traces by function, and only a new one sees a change in what it reads.
    return program_digest(jax.make_jaxpr(lambda *given: function(*given))(*arguments))


def program_digest(program: ClosedJaxpr) -> str:
    """Equal, under one version of JAX, for programs with the same operations and constants."""
    return array_digest([_ADDRESS.sub("", str(program)), *_constants(program)])


def array_digest(tree: PyTree) -> str:
    """Of the shape, type and content of each array in `tree`, and the `repr` of other leaves."""
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        if hasattr(leaf, "dtype") and hasattr(leaf, "shape"):
            if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key):
                leaf = jax.random.key_data(leaf)
            digest.update(f"{leaf.dtype}{leaf.shape}".encode())
            leaf = np.asarray(leaf).tobytes()
        digest.update(leaf if isinstance(leaf, bytes) else repr(leaf).encode())
    return digest.hexdigest()[:16]


def equations(program: Any) -> Iterator[Any]:
    """Every operation of a program, with those inside its calls, loops and branches."""
    for equation in program.eqns:
        yield equation
        for inner in _inner_programs(equation):
            yield from equations(inner)


def _inner_programs(equation: Any) -> Iterator[Any]:
    for value in equation.params.values():
        parts = value if isinstance(value, tuple | list) else [value]
        yield from (part for part in parts if hasattr(part, "eqns"))


def _constants(program: Any) -> Iterator[Any]:
    """A program's text leaves out its arrays."""
    yield from getattr(program, "consts", ())
    for equation in program.eqns:
        yield from (value.val for value in equation.invars if isinstance(value, Literal))
        for inner in _inner_programs(equation):
            yield from _constants(inner)


def code_digest(function: Callable[..., Any]) -> str | None:
    """Of a Python function's code and of the values that it reads; None if one cannot be known.

    An installed library counts by its name alone.
    """
    try:
        return array_digest(list(_read_by(function, {})))
    except _Opaque:
        return None


class _Opaque(Exception):
    """An object whose state cannot be read."""


def _read_by(thing: Any, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(thing, _VALUES):
        yield thing
        return
    if id(thing) in seen:
        return
    seen[id(thing)] = thing  # held, so that no other object can take its id
    named = isinstance(thing, types.ModuleType | type) or inspect.isroutine(thing)
    home = inspect.getmodule(thing) if named or callable(thing) else None
    parts: Iterable[Any]
    if isinstance(thing, functools.partial):
        parts = thing.func, thing.args, thing.keywords
    elif inspect.ismethod(thing):
        parts = thing.__func__, thing.__self__
    elif hasattr(thing, "__wrapped__") and not named:
        parts = [thing.__wrapped__]
    elif home and _is_installed(home) and hasattr(thing, "__name__") and not _closure(thing):
        parts = home.__name__, thing.__name__
    elif inspect.isfunction(thing):
        names = sorted(_names(thing.__code__) & thing.__globals__.keys())
        read = [thing.__globals__[name] for name in names]
        parts = thing.__code__, thing.__defaults__, thing.__kwdefaults__, _closure(thing), read
    elif isinstance(thing, types.CodeType):
        parts = thing.co_code, thing.co_names, thing.co_consts
    elif isinstance(thing, type):
        members = (getattr(x, "fget", getattr(x, "__func__", x)) for x in vars(thing).values())
        parts = (
            *thing.__bases__,
            *(x for x in members if inspect.isfunction(x) or isinstance(x, _VALUES)),
        )
    elif isinstance(thing, dict | tuple | list):
        parts = [*thing, *thing.values()] if isinstance(thing, dict) else thing
    elif isinstance(thing, set | frozenset):
        parts = sorted(thing, key=repr)
    elif dataclasses.is_dataclass(thing):
        parts = type(thing), vars(thing)
    else:
        raise _Opaque
    for part in parts:
        yield from _read_by(part, seen)
    yield "end"


def _closure(function: Any) -> list[Any]:
    return [cell.cell_contents for cell in getattr(function, "__closure__", None) or ()]


def _names(code: types.CodeType) -> set[str]:
    inner = (_names(x) for x in code.co_consts if isinstance(x, types.CodeType))
    return set(code.co_names).union(*inner)


def _is_installed(module: types.ModuleType) -> bool:
    package = module.__name__.partition(".")[0]
    in_site = "-packages" in (getattr(module, "__file__", None) or "")
    return in_site or package == "gmjax" or package in sys.stdlib_module_names
