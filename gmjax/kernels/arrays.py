"""Array helpers that keep float32 results, and their gradients, finite and accurate."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

HIGHEST = jax.lax.Precision.HIGHEST


def as_float(x: Any) -> Array:
    """`x` as a JAX array of float32, or of float64 if it already is one."""
    array = jnp.asarray(x)
    if jnp.iscomplexobj(array):
        raise ValueError(f"expected real numbers, got {array.dtype}")
    return array if array.dtype == jnp.float64 else array.astype(jnp.float32)


def exp_remainder(x: Array) -> Array:
    """exp(x) - 1 - x, by its series near zero, where the subtraction would cancel."""
    small = jnp.abs(x) < 0.25
    near = jnp.where(small, x, 0)
    series = jnp.zeros_like(x)
    for order in range(12, 1, -1):
        series = series * near + 1 / math.factorial(order)
    return jnp.where(small, series * near * near, jnp.expm1(x) - x)


def ratio(numerator: Array, denominator: Array) -> Array:
    """The quotient, or NaN with a zero gradient where the denominator is zero."""
    undefined = denominator == 0
    return jnp.where(undefined, jnp.nan, numerator / jnp.where(undefined, 1, denominator))


def rescaled(
    v: Float[Array, "*batch d"],
) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch"]]:
    """`v` over its largest magnitude, and that magnitude, so squares neither vanish nor overflow.

    Callers' results do not depend on the scale, so it carries no gradient.
    """
    scale = jax.lax.stop_gradient(jnp.max(jnp.abs(v), axis=-1, initial=0))
    return v / jnp.where(scale == 0, 1, scale)[..., None], scale


def unit(v: Float[Array, "*batch d"]) -> tuple[Float[Array, "*batch d"], Float[Array, "*batch"]]:
    """The direction and the length of `v`; both are zero for a zero vector."""
    v, scale = rescaled(v)
    length = jnp.sqrt(jnp.where(scale == 0, 1, jnp.sum(v * v, axis=-1)))
    return v / length[..., None], length * scale


def cosine(a: Float[Array, "*batch d"], b: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    """The cosine over the last axis; NaN where either vector is zero."""
    (a, a_length), (b, b_length) = unit(a), unit(b)
    value = jnp.clip(jnp.sum(a * b, axis=-1), -1, 1)
    return jnp.where((a_length == 0) | (b_length == 0), jnp.nan, value)
