"""Pytrees that JAX cannot mistake for one another.

Under `jax.tree_util.register_dataclass`, which `flax.struct` uses, two classes with equal static
fields have equal tree structures, so `jax.jit` may run the one's program for the other. Whatever
holds a user's classes therefore names them in its own static part.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
from jaxtyping import PyTree

Record = TypeVar("Record")


def classes_in(tree: PyTree) -> tuple[type, ...]:
    """The class of every node of `tree`."""
    found = []
    pending: list[Any] = [jax.tree.structure(tree)]
    while pending:
        structure = pending.pop()
        if (node := structure.node_data()) is not None:
            found.append(node[0])
            pending += structure.children()
    return tuple(found)


def register_record(cls: type[Record], traced: Callable[[dataclasses.Field], bool]) -> None:
    """Registers a dataclass whose `traced` fields are children, and whose others are static."""
    fields = dataclasses.fields(cls)  # type: ignore[arg-type]
    children = [field.name for field in fields if traced(field)]
    static = [field.name for field in fields if not traced(field)]

    def flatten(record: Record) -> tuple[list[Any], tuple[Any, ...]]:
        parts = [getattr(record, name) for name in children]
        values = tuple(getattr(record, name) for name in static)
        # 1, 1.0 and True are equal, but need not give one program.
        return parts, (values, cls, *map(type, values), *classes_in(parts))

    def flatten_with_keys(record: Record) -> tuple[list[tuple[Any, Any]], tuple[Any, ...]]:
        parts, structure = flatten(record)
        return list(zip(map(jax.tree_util.GetAttrKey, children), parts, strict=True)), structure

    def unflatten(structure: tuple[Any, ...], parts: Iterable[Any]) -> Record:
        return cls(**dict(zip((*static, *children), (*structure[0], *parts), strict=True)))

    jax.tree_util.register_pytree_with_keys(cls, flatten_with_keys, unflatten, flatten)
