"""Array helpers that keep float32 results, and their gradients, finite and accurate."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gmjax.errors import InputError

HIGHEST = jax.lax.Precision.HIGHEST


def as_float(x: Any) -> Array:
    """`x` as a JAX array of float32, or of float64 if it already is one."""
    array = jnp.asarray(x)
    if jnp.iscomplexobj(array):
        raise InputError(f"expected real numbers, got {array.dtype}")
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


def unit(v: Array, axis: int = -1) -> tuple[Array, Array]:
    """The direction and the length of `v` along `axis`; both are zero for a zero vector."""
    # Dividing by the largest entry first keeps the squares from vanishing or overflowing.
    largest = jax.lax.stop_gradient(jnp.max(jnp.abs(v), axis, keepdims=True, initial=0))
    v = v / jnp.where(largest == 0, 1, largest)
    length = jnp.sqrt(jnp.where(largest == 0, 1, jnp.sum(v * v, axis, keepdims=True)))
    return v / length, jnp.squeeze(length * largest, axis)


def cosine(a: Float[Array, "*batch d"], b: Float[Array, "*batch d"]) -> Float[Array, "*batch"]:
    """The cosine over the last axis; NaN where either vector is zero."""
    (a, a_length), (b, b_length) = unit(a), unit(b)
    value = jnp.clip(jnp.sum(a * b, axis=-1), -1, 1)
    return jnp.where((a_length == 0) | (b_length == 0), jnp.nan, value)


def as_array(x: Any) -> Any:
    """`x` with a shape and a dtype, left on the host if it is there."""
    return x if isinstance(x, jax.Array) else np.asarray(x)


def flat(x: Float[Array, "n *site"]) -> Float[Array, "n d"]:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


def as_mask(name: str, mask: Any) -> Array:
    """A boolean array. Integers are refused: they could as well be indices."""
    array = jnp.asarray(mask)
    if array.dtype != bool:
        raise InputError(f"{name} must be a boolean mask, got {array.dtype}")
    return array


def as_banks(**arrays: Any) -> list[Any]:
    """Arrays over one site, each with a row for every state or one row for all.

    The array with the most axes is (states, *site). The others may leave the first axis out.
    """
    arrays = {name: as_array(x) for name, x in arrays.items()}
    first, bank = max(arrays.items(), key=lambda item: item[1].ndim)
    if bank.ndim < 2 or 0 in bank.shape[1:]:
        raise InputError(
            f"{first} must have shape (states, *site), got {bank.shape}; "
            f"for one, pass {first}[None]"
        )
    for name, x in arrays.items():
        if bank.shape[1:] not in (x.shape, x.shape[1:]):
            raise InputError(
                f"{name} must have the shape of {first}, {bank.shape}, or that of one of its "
                f"rows; got {x.shape}"
            )
    arrays = {name: x if x.ndim == bank.ndim else x[None] for name, x in arrays.items()}
    count_states(**arrays)
    return list(arrays.values())


def count_states(**trees: Any) -> int:
    """The number of rows, once every array is known to have that many or just one."""
    leaves = [(name, x.shape) for name, tree in trees.items() for x in jax.tree.leaves(tree)]
    n = next((shape[0] for _, shape in leaves if shape[:1] not in ((), (1,))), 1)
    for name, shape in leaves:
        if shape[:1] not in ((n,), (1,)):
            raise InputError(
                f"{name} must have a row for each of {n} states, or one for all; got {shape}"
            )
    return n
