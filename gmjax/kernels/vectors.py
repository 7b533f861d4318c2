"""Projections onto an axis, and the steering pushes that follow from them (Appendix B.3)."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_array, as_float, cosine, flat, for_each_state, ratio, unit
from gmjax.kernels.chunking import checked, in_chunks, one_direction, over_bank
from gmjax.kernels.fisher import Bank
from gmjax.kernels.local import Local
from gmjax.kernels.readouts import Readout

Axis = Float[ArrayLike, "*site"]
PerState = Float[ArrayLike, " #n"]


class Projection(NamedTuple):
    """delta = along + residual. All three are NaN where the metric gives the axis no length."""

    coefficient: Float[Array, " n"]
    along: Float[Array, "n *site"]
    residual: Float[Array, "n *site"]


def euclidean_cosine(a: Bank, b: Bank) -> Float[Array, " n"]:
    """The ordinary cosine in each state; NaN where either direction is zero."""
    a, b = _bank("a", a), _bank("b", b)
    if a.shape != b.shape:
        raise InputError(f"a and b must have one shape, got {a.shape} and {b.shape}")
    return _euclidean_cosine(a, b)


@jax.jit
def _euclidean_cosine(a: Array, b: Array) -> Array:
    return in_chunks(cosine, flat(a).shape[1], flat(a), flat(b))


def euclidean_projection(delta: Bank, axis: Axis) -> Projection:
    """`delta` along one axis, or one for each state. The coefficient is that of the unit axis."""
    return _euclidean_projection(_bank("delta", delta), as_float(axis))


@jax.jit
def _euclidean_projection(delta: Array, axis: Array) -> Projection:
    direction, length = unit(flat(for_each_state("axis", axis, delta.shape)))
    coefficient = jnp.sum(direction * flat(delta), axis=-1)
    along = (coefficient[:, None] * direction).reshape(delta.shape)
    parts = Projection(coefficient, along, delta - along)
    return jax.tree.map(lambda x: jnp.where(_column(length == 0, x), jnp.nan, x), parts)


def fisher_projection(
    readout: Readout, h: Bank, delta: Bank, axis: Axis, context: Any = None
) -> Projection:
    """`delta` along one axis u, or one for each state, so that Q = Q(along) + Q(residual).

    The coefficient is u'F delta / u'Fu, for u as given.
    """
    h, context, delta = checked(readout, h, context, delta=delta)
    axis = as_array(axis)
    if axis.shape == h.shape:
        return over_bank(_fisher_projection, one_direction, readout, h, context, (delta, axis))
    if axis.shape != h.shape[1:]:
        raise InputError(f"axis must have shape {h.shape} or {h.shape[1:]}, got {axis.shape}")
    return over_bank(_fisher_projection, one_direction, readout, h, context, (delta,), (axis,))


def _fisher_projection(state: Local, delta: Array, axis: Array) -> Projection:
    direction, length = unit(state.times(axis))
    coefficient = jnp.sum(direction * state.times(delta)) / jnp.where(length == 0, 1, length)
    along = coefficient * as_float(axis)
    parts = Projection(coefficient, along, as_float(delta) - along)
    return jax.tree.map(lambda x: jnp.where(length == 0, jnp.nan, x), parts)


def shared_axis(
    directions: Bank, signs: PerState, estimator: Literal["contrast", "unit-mean"] = "contrast"
) -> Float[Array, "*site"]:
    """The unit axis u for which each direction is about sign x size x u. Signs are +1 or -1.

    "contrast" is the mean direction of the +1 states less that of the -1 states. "unit-mean" is
    the mean of sign x unit direction. The axis is NaN if that is zero or has no states to average.
    """
    if estimator not in ("contrast", "unit-mean"):
        raise InputError(f"estimator must be 'contrast' or 'unit-mean', got {estimator!r}")
    directions = _bank("directions", directions)
    signs = for_each_state("signs", as_float(signs), directions.shape[:1])
    return _shared_axis(estimator, directions, signs)


@functools.partial(jax.jit, static_argnums=0)
def _shared_axis(estimator: str, directions: Array, signs: Array) -> Array:
    rows, signs = flat(directions), jnp.sign(signs)
    if estimator == "contrast":
        up, down = jnp.maximum(signs, 0), jnp.maximum(-signs, 0)
        weights = ratio(up, jnp.sum(up)) - ratio(down, jnp.sum(down))
    else:
        rows, weights = unit(rows)[0], signs
    return _direction(jnp.sum(weights[:, None] * rows, axis=0)).reshape(directions.shape[1:])


def local_push(directions: Bank, dose: PerState = 1.0) -> Float[Array, "n *site"]:
    """dose x d(s): each state's own direction. A negative dose is the reversed control."""
    directions = _bank("directions", directions)
    return _weights("dose", dose, directions) * directions


def shared_push(
    directions: Bank, axis: Axis, signs: PerState, dose: PerState = 1.0
) -> Float[Array, "n *site"]:
    """dose x sign(s) x |d(s)| along the unit axis: the local push's length, but one direction."""
    directions = _bank("directions", directions)
    axes = for_each_state("axis", as_float(axis), directions.shape)
    return _weights("signs", signs, directions) * local_push(_matched(directions, axes), dose)


def unsigned_push(directions: Bank, axis: Axis, dose: PerState = 1.0) -> Float[Array, "n *site"]:
    """The shared push without its sign."""
    return shared_push(directions, axis, 1.0, dose)


def fisher_push(
    readout: Readout,
    h: Bank,
    directions: Bank,
    axis: Axis,
    dose: PerState = 1.0,
    context: Any = None,
) -> Float[Array, "n *site"]:
    """dose x the Fisher projection of d(s) onto the axis; NaN where the axis is not read."""
    return local_push(fisher_projection(readout, h, directions, axis, context).along, dose)


def random_push(
    key: PRNGKeyArray, directions: Bank, dose: PerState = 1.0
) -> Float[Array, "n *site"]:
    """The matched-norm control: the local push's length, in a uniformly random direction."""
    directions = _bank("directions", directions)
    noise = jax.random.normal(key, directions.shape, directions.dtype)
    return local_push(_matched(directions, noise), dose)


@jax.jit
def _matched(directions: Array, axes: Array) -> Array:
    """`axes` at the lengths of `directions`."""
    return (unit(flat(directions))[1][:, None] * _direction(flat(axes))).reshape(axes.shape)


def _direction(v: Array) -> Array:
    direction, length = unit(v)
    return jnp.where(length[..., None] == 0, jnp.nan, direction)


def _bank(name: str, x: Any) -> Array:
    bank = as_float(x)
    if bank.ndim < 2:
        raise InputError(f"{name} must have shape (states, *site), got {bank.shape}")
    return bank


def _weights(name: str, values: Any, bank: Array) -> Array:
    return _column(for_each_state(name, jnp.asarray(values, bank.dtype), bank.shape[:1]), bank)


def _column(values: Array, bank: Array) -> Array:
    return values.reshape(values.shape + (1,) * (bank.ndim - 1))
