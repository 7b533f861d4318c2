"""The fields of a world that is a pytree: its leaves, and what its classes' properties compute."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
from jaxtyping import Array, PyTree

from gmjax.envs.found.places import Values

_LARGEST_PLACE = 3


def leaves(world: PyTree) -> dict[str, Any]:
    """By dotted name. A world that is one array has the one field "world"."""
    return {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(world)}


def replaced(world: PyTree, values: Values) -> PyTree:
    return jax.tree.map_with_path(lambda path, leaf: values.get(_name(path), leaf), world)


def computed(world: PyTree) -> dict[str, Array]:
    """Of one world, the properties that could be places, such as that of an arm's hand."""
    found = {}
    for prefix, node in _nodes(world, ""):
        for name in dir(type(node)):
            if isinstance(getattr(type(node), name), property) and not name.startswith("_"):
                with contextlib.suppress(Exception):  # it need not hold in this task, or under jit
                    value = getattr(node, name)
                    if isinstance(value, jax.Array) and value.ndim == 1:
                        found[prefix + name] = value
    return {name: x for name, x in found.items() if 1 < x.size <= _LARGEST_PLACE}


def _nodes(node: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if node is None or jax.tree_util.all_leaves([node]):
        return
    yield prefix, node
    for path, child in jax.tree.leaves_with_path(node, lambda x: x is not node):
        yield from _nodes(child, f"{prefix}{_name(path)}.")


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".") or "world"
