"""Batches as pytrees of host arrays: their rows and their content."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PyTree

from gmjax.errors import InputError

# Gives so many rows of a batch. It may keep them, and later have only the further ones computed.
Extend = Callable[[int, Callable[[range], PyTree]], PyTree]


def afresh(count: int, compute: Callable[[range], PyTree]) -> PyTree:
    return compute(range(count))


def length(batch: PyTree) -> int:
    return len(jax.tree.leaves(batch)[0])


def take(batch: PyTree, rows: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[rows], batch)


def concatenate(batches: Iterable[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *batches)


def blocks(count: int, size: int) -> Iterator[slice]:
    """Slices that cover `count` rows; one empty slice if there are none, to keep shapes."""
    for start in range(0, max(count, 1), size):
        yield slice(start, min(start + size, count))


def content_keys(batch: PyTree) -> list[bytes]:
    """The bytes of each row: equal exactly when the rows are."""
    if length(batch) == 0:
        return []
    leaves = [np.ascontiguousarray(leaf) for leaf in jax.tree.leaves(batch)]
    rows = np.concatenate([x.reshape(len(x), -1).view(np.uint8) for x in leaves], axis=1)
    return rows.view(f"V{rows.shape[1]}")[:, 0].tolist()


def content_ids(batch: PyTree) -> Int[np.ndarray, " rows"]:
    """Numbers the distinct rows in order of first appearance."""
    return content_ids_of(content_keys(batch))


def content_ids_of(keys: Iterable[bytes]) -> Int[np.ndarray, " rows"]:
    ids: dict[bytes, int] = {}
    return np.array([ids.setdefault(key, len(ids)) for key in keys], np.int64)


def allocate(like: PyTree, count: int) -> PyTree:
    """An unfilled batch of `count` rows, shaped as those of `like`."""
    if any(jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key) for x in jax.tree.leaves(like)):
        raise InputError("A world holds a random key. Leave it out: advance gets one at each step.")
    return jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), like)
