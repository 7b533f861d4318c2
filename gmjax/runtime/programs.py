"""What a function computes, as a digest."""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Literal
from jaxtyping import PyTree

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
