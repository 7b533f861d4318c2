"""Seeds, and random keys of any kind, as the one kind of key that gmjax stores and uses."""

from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray, UInt32

from gmjax.errors import InputError, require_count

Seed = int | PRNGKeyArray

_KIND = "threefry2x32"  # the others draw differently under `jax.vmap`


def as_key(seed: Seed) -> PRNGKeyArray:
    """A typed key from a whole number, a typed key or a raw one. A key may be traced."""
    if _is_number(seed):
        require_count("The seed", seed, 0, 2**32 - 1)
        return from_words(np.array([0, seed], np.uint32))
    typed = jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key)  # type: ignore[union-attr]
    if typed and jax.random.key_impl(seed) == _KIND and seed.shape == ():  # type: ignore[union-attr]
        return seed  # type: ignore[return-value]
    words: Any = jax.random.key_data(seed) if typed else seed
    if words.dtype != np.uint32 or words.shape not in ((2,), (4,)):
        raise InputError(f"The seed must be a whole number or one random key; got {seed!r:.60}.")
    key = from_words(words[:2])
    for word in words[2:]:
        key = jax.random.fold_in(key, word)
    return key


def as_number(seed: Seed) -> int:
    """The seed to record: a number as it is, n for `jax.random.key(n)`, else drawn from the key."""
    high, low = words(key := as_key(seed)).tolist()
    return int(jax.random.bits(key, dtype=np.uint32)) if high else low


def folded(key: PRNGKeyArray, number: int) -> PRNGKeyArray:
    """`jax.random.fold_in` on the host, as one compiled program. For keys from `as_key`, the i-th
    part of `jax.random.split` is the same as folding in i."""
    return _fold_in(key, np.uint32(number))


def words(key: PRNGKeyArray) -> UInt32[np.ndarray, "2"]:
    return np.asarray(jax.random.key_data(key))


_fold_in = jax.jit(jax.random.fold_in)


def from_words(words: UInt32[ArrayLike, "2"]) -> PRNGKeyArray:
    """The inverse of `jax.random.key_data`, whatever kind of key is JAX's default."""
    return jax.random.wrap_key_data(words, impl=_KIND)  # type: ignore[arg-type]


def _is_number(seed: Seed) -> bool:
    if not hasattr(seed, "dtype"):
        return True
    return np.ndim(seed) == 0 and not jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key)
