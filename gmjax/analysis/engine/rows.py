"""Batches as pytrees of host arrays: their rows, their content, and a table of results."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PyTree

_MEMO_BYTES = 256 << 20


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
    ids: dict[bytes, int] = {}
    return np.array([ids.setdefault(key, len(ids)) for key in content_keys(batch)], np.int64)


class Memo:
    """A batched function that computes each distinct row once.

    In a maze an agent meets few distinct worlds, so every further rollout, dose and control is
    a look-up in this table. The table is emptied when it outgrows `max_bytes`.
    """

    def __init__(self, compute: Callable[[PyTree], PyTree], max_bytes: int = _MEMO_BYTES) -> None:
        self._compute, self._max_bytes = compute, max_bytes
        self._slots: dict[bytes, int] = {}
        self._table: PyTree = None
        self._bytes = 0

    def __call__(self, batch: PyTree) -> PyTree:
        if self._bytes > self._max_bytes:
            self._slots, self._bytes = {}, 0
        keys = content_keys(batch)
        if not keys:
            return self._compute(batch)
        fresh = {key: row for row, key in enumerate(keys) if key not in self._slots}
        if fresh:
            self._store(list(fresh), self._compute(take(batch, np.array(list(fresh.values())))))
        return take(self._table, np.fromiter(map(self._slots.get, keys), np.int64, len(keys)))

    def _store(self, keys: list[bytes], values: PyTree) -> None:
        start, stop = len(self._slots), len(self._slots) + len(keys)
        if self._table is None or stop > length(self._table):
            kept = [take(self._table, slice(start))] if start else []
            self._table = concatenate([*kept, allocate(values, 2 * stop - start)])
        for table, new in zip(jax.tree.leaves(self._table), jax.tree.leaves(values), strict=True):
            table[start:stop] = new
            self._bytes += new.nbytes
        self._slots.update(zip(keys, range(start, stop), strict=True))
        self._bytes += len(keys) * len(keys[0])


def allocate(like: PyTree, count: int) -> PyTree:
    """An unfilled batch of `count` rows, shaped as those of `like`."""
    return jax.tree.map(lambda leaf: np.empty((count, *leaf.shape[1:]), leaf.dtype), like)
