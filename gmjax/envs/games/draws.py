"""The stream of random numbers that a level is built from: Procgen's own, or a JAX key's."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray, UInt32

from gmjax.errors import require_count

_WORDS, _SHIFT = 624, 397  # MT19937's state size and middle offset


class Draws(NamedTuple):
    """Raw 32-bit outputs, and how many have been used."""

    raw: UInt32[Array, " draws"]
    used: Int[Array, ""]

    @classmethod
    def from_key(cls, key: PRNGKeyArray, count: int) -> Self:
        return cls(jax.random.bits(key, (count,), jnp.uint32), jnp.int32(0))

    @classmethod
    def from_seed(cls, seed: Int[ArrayLike, ""]) -> Self:
        """The first 624 outputs of MT19937, more than any level needs."""
        if not isinstance(seed, jax.core.Tracer):
            require_count("A level seed", np.asarray(seed).item(), 0, 2**31 - 1)
        return cls(_mersenne_outputs(jnp.asarray(seed).astype(jnp.uint32)), jnp.int32(0))

    def below(
        self, bound: Int[ArrayLike, ""], when: Bool[ArrayLike, ""] = True
    ) -> tuple[Int[Array, ""], Self]:
        """The next output modulo `bound`. It is used up only `when`."""
        value = self.raw[self.used] % jnp.maximum(bound, 1).astype(jnp.uint32)
        return value.astype(jnp.int32), self._replace(used=self.used + when)

    def fraction(self) -> tuple[Float[Array, ""], Self]:
        """The next output divided by 2^32."""
        value = self.raw[self.used].astype(jnp.float32) * jnp.float32(2.0**-32)
        return value, self._replace(used=self.used + 1)


@jax.jit
def _mersenne_outputs(seed: UInt32[Array, ""]) -> UInt32[Array, "624"]:
    def seed_next(word: Array, index: Array) -> tuple[Array, Array]:
        return jnp.uint32(1812433253) * (word ^ (word >> 30)) + index, word

    _, old = jax.lax.scan(seed_next, seed, jnp.arange(1, _WORDS + 1, dtype=jnp.uint32))

    def twist(word: Array, following: Array, middle: Array) -> Array:
        joined = (word & jnp.uint32(0x80000000)) | (following & jnp.uint32(0x7FFFFFFF))
        return middle ^ (joined >> 1) ^ ((joined & 1) * jnp.uint32(0x9908B0DF))

    # Word i + 624 needs words i, i + 1 and i + 397, so 227 can be made at a time.
    words, stride = old, _WORDS - _SHIFT
    for at in range(0, _WORDS, stride):
        parts = (words[at + offset : at + offset + stride] for offset in (0, 1, _SHIFT))
        words = jnp.concatenate([words, twist(*parts)])
    out = words[_WORDS : 2 * _WORDS]
    out ^= out >> 11
    out ^= (out << 7) & jnp.uint32(0x9D2C5680)
    out ^= (out << 15) & jnp.uint32(0xEFC60000)
    return out ^ (out >> 18)
