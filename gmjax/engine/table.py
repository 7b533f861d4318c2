"""A table on the device that computes each distinct row of a batch once.

In a maze an agent meets few distinct worlds, so most steps of most episodes, and every further
dose of a sweep, are look-ups. Rows are told apart by a 63-bit digest: among a billion look-ups, the
chance that one gives another row's value is about 10⁻⁶.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree, UInt32

from gmjax.engine.rows import length, take
from gmjax.runtime.backend import size_in_bytes

_TABLE_BYTES = 16 << 20
_FEWEST_SLOTS, _MOST_SLOTS = 64, 1 << 15
_LANES = np.array([0x9E3779B9, 0x7F4A7C15], np.uint32)


class Table(NamedTuple):
    """Each digest has one slot, and takes it from whichever row held it before."""

    digests: UInt32[Array, "slots 2"]  # 0 where empty
    claims: Int[Array, " slots"]  # scratch space: the row of the current batch that gets the slot
    values: PyTree
    inner: PyTree = None  # tables that `compute` keeps for itself, if any


def empty_table(value: PyTree[jax.ShapeDtypeStruct], most: int = _MOST_SLOTS) -> Table:
    """For values with these shapes, without a batch axis, of which up to `most` are to be kept."""
    fitting = 2 ** int(math.log2(_TABLE_BYTES // max(size_in_bytes(value), 1) + 1))
    slots = max(min(fitting, most, _MOST_SLOTS), _FEWEST_SLOTS)
    values = jax.tree.map(lambda x: jnp.zeros((slots, *x.shape), x.dtype), value)
    return Table(jnp.zeros((slots, 2), jnp.uint32), jnp.zeros(slots, jnp.int32), values)


def looked_up(
    table: Table,
    compute: Callable[..., PyTree],
    batch: PyTree,
    digest: UInt32[Array, "n 2"],
    needed: Bool[Array, " n"],
    chunk: int,
) -> tuple[Table, PyTree]:
    """`compute(batch)` in the `needed` rows, of which `digest` is the `digests`.

    The new rows are computed `chunk` at a time. With inner tables, `compute` takes and returns
    those first.
    """
    count, slots = length(batch), len(table.claims)
    rows = jnp.arange(count, dtype=jnp.int32)
    slot = (digest[:, 0] % slots).astype(jnp.int32)
    missing = needed & (table.digests[slot] != digest).any(axis=1)
    claims = table.claims.at[jnp.where(missing, slot, slots)].set(rows, mode="drop")
    claimant = claims[slot]
    # A row that shares its slot with another new one is computed, but not kept.
    source = jnp.where(missing & (digest[claimant] == digest).all(axis=1), claimant, rows)
    fresh = missing & (source == rows)
    (order,) = jnp.nonzero(fresh, size=-(-count // chunk) * chunk, fill_value=count)

    def fill(index: Array, found: PyTree) -> PyTree:
        (inner, values), own = found, jax.lax.dynamic_slice_in_dim(order, index * chunk, chunk)
        part = take(batch, jnp.where(own < count, own, own[0]))
        inner, new = (None, compute(part)) if inner is None else compute(inner, part)
        return inner, put(values, own, new)

    known = table.inner, take(table.values, slot)
    inner, values = jax.lax.fori_loop(0, -(-fresh.sum() // chunk), fill, known)
    kept = jnp.where(fresh & (claimant == rows), slot, slots)
    table = Table(put(table.digests, kept, digest), claims, put(table.values, kept, values), inner)
    return table, take(values, source)


def put(whole: PyTree, rows: PyTree, parts: PyTree) -> PyTree:
    """`whole` with these rows replaced. A row past its end is dropped."""
    return jax.tree.map(
        lambda x, part: x.at[rows].set(part.astype(x.dtype), mode="drop"), whole, parts
    )


def digests(batch: PyTree) -> UInt32[Array, "n 2"]:
    """Of the bits of each row. It is never 0."""
    words = jnp.concatenate([_words(leaf) for leaf in jax.tree.leaves(batch)], axis=1)
    salts = _mixed((1 + jnp.arange(words.shape[1], dtype=jnp.uint32)) * _LANES[:, None])
    total = _mixed(_mixed(words[:, None] ^ salts) + salts[::-1]).sum(axis=-1, dtype=jnp.uint32)
    return total | np.array([0, 1], np.uint32)


def _words(leaf: Array) -> UInt32[Array, "n words"]:
    flat = leaf.reshape(len(leaf), math.prod(leaf.shape[1:]))
    flat = flat.astype(jnp.uint8) if flat.dtype == bool else flat
    if (per_word := 4 // flat.dtype.itemsize) > 1:
        flat = jnp.pad(flat, ((0, 0), (0, -flat.shape[1] % per_word)))
        flat = flat.reshape(len(flat), flat.shape[1] // per_word, per_word)
    words = jax.lax.bitcast_convert_type(flat, jnp.uint32)
    return words.reshape(len(words), math.prod(words.shape[1:]))


def _mixed(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """MurmurHash3's finalizer, in which each bit flips each other half of the time."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)
