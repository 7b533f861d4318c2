"""Projections onto an axis, and the steering pushes that follow from them (Appendix B.3)."""

import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_banks, as_float, cosine, count_states, flat, ratio, unit
from gmjax.kernels.chunking import checked, in_chunks, one_direction, over_bank
from gmjax.kernels.fisher import Bank
from gmjax.kernels.local import Local
from gmjax.kernels.readouts import Readout
from gmjax.runtime.seeds import Seed, as_key

Axis = Bank
PerState = ArrayLike | Sequence[float]  # one number for each state, or one for all


class Projection(NamedTuple):
    """delta = along + residual. All three are NaN where the metric gives the axis no length."""

    coefficient: Float[Array, " n"]
    along: Float[Array, "n *site"]
    residual: Float[Array, "n *site"]


def euclidean_q(delta: Bank) -> Float[Array, " n"]:
    """|delta|^2: Q as it would be if F were the identity.

    Args:
        delta: The change of each activation.

    Returns:
        The squared length for each state.

    >>> print(kernels.euclidean_q([[3, 4]]))
    [25.]
    """
    return jnp.sum(flat(*_banks(delta=delta)) ** 2, axis=-1)


def euclidean_cosine(a: Bank, b: Bank) -> Float[Array, " n"]:
    """cos_E = a'b / (|a| |b|), the ordinary cosine.

    Args:
        a: A direction in each state.
        b: Another direction in each state.

    Returns:
        The cosine for each state; NaN where either direction is zero.

    >>> print(kernels.euclidean_cosine([[3, 4], [0, 1]], [1, 0]).round(3))
    [0.6 0. ]
    """
    return _euclidean_cosine(*_banks(a=a, b=b))


@jax.jit
def _euclidean_cosine(a: Array, b: Array) -> Array:
    return in_chunks(cosine, flat(a).shape[1], flat(a), flat(b))


def euclidean_projection(delta: Bank, axis: Axis) -> Projection:
    """The part of `delta` along u, with coefficient alpha_E = u'delta / |u| (Appendix B.3).

    Args:
        delta: The change of each activation.
        axis: The axis u: one for all states, or one for each.

    Returns:
        `coefficient`, which is of the unit axis, `along` and `residual`; NaN for a zero axis.

    >>> print(*kernels.euclidean_projection([[3, 4]], [2, 0]))
    [3.] [[3. 0.]] [[0. 4.]]
    """
    return _euclidean_projection(*_banks(delta=delta, axis=axis))


@jax.jit
def _euclidean_projection(delta: Array, axis: Array) -> Projection:
    direction, length = unit(flat(axis))
    coefficient = jnp.sum(direction * flat(delta), axis=-1)
    along = (coefficient[:, None] * direction).reshape(-1, *delta.shape[1:])
    parts = Projection(coefficient, along, delta - along)
    return jax.tree.map(lambda x: jnp.where(_column(length == 0, x), jnp.nan, x), parts)


def fisher_projection(
    readout: Readout, h: Bank, delta: Bank, axis: Axis, context: Any = None
) -> Projection:
    """The part of `delta` along u, with coefficient alpha_F = u'F delta / u'Fu (Appendix B.3).

    It splits Q exactly: Q = Q(along) + Q(residual).

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        delta: The change of each activation.
        axis: The axis u: one for all states, or one for each.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        `coefficient`, which is of u as given, `along` and `residual`; NaN where the policy does not
        read the axis.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(*kernels.fisher_projection(readout, h, [3, 4], [1, 1]))
    [3.] [[3. 3.]] [[0. 1.]]
    """
    h, context, delta, axis = checked(readout, h, context, delta=delta, axis=axis)
    return over_bank(_fisher_projection, one_direction, readout, h, context, (delta, axis))


def _fisher_projection(state: Local, delta: Array, axis: Array) -> Projection:
    direction, length = unit(state.times(axis))
    coefficient = jnp.sum(direction * state.times(delta)) / jnp.where(length == 0, 1, length)
    along = coefficient * as_float(axis)
    parts = Projection(coefficient, along, as_float(delta) - along)
    return jax.tree.map(lambda x: jnp.where(length == 0, jnp.nan, x), parts)


def shared_axis(
    directions: Bank,
    signs: PerState,
    estimator: Literal["contrast", "mean", "unit-mean"] = "contrast",
) -> Float[Array, "*site"]:
    """The unit axis u for which d(s) is about sigma(s) x a size x u (Appendix B.3).

    Args:
        directions: The direction d(s) of each state.
        signs: sigma(s), +1 or -1 for each state.
        estimator: "contrast" is the mean direction of the +1 states less that of the -1 states.
            "mean" is the mean of sign x direction, and "unit-mean" that of sign x unit direction.

    Returns:
        The axis; NaN if the estimate is zero or has no states to average.

    >>> print(kernels.shared_axis([[2, 1], [-2, 1]], [1, -1]))
    [1. 0.]
    """
    if estimator not in ("contrast", "mean", "unit-mean"):
        raise InputError(f"estimator must be 'contrast', 'mean' or 'unit-mean', got {estimator!r}")
    (directions,) = _banks(directions=directions)
    signs = _weights("signs", signs, directions).ravel()
    return _shared_axis(estimator, directions, signs)


@functools.partial(jax.jit, static_argnums=0)
def _shared_axis(estimator: str, directions: Array, signs: Array) -> Array:
    n = count_states(directions=directions, signs=signs)
    rows, signs = flat(directions), jnp.broadcast_to(jnp.sign(signs), n)
    if estimator == "contrast":
        up, down = jnp.maximum(signs, 0), jnp.maximum(-signs, 0)
        weights = ratio(up, jnp.sum(up)) - ratio(down, jnp.sum(down))
    else:
        rows, weights = rows if estimator == "mean" else unit(rows)[0], signs
    return _direction(jnp.sum(weights[:, None] * rows, axis=0)).reshape(directions.shape[1:])


def local_push(directions: Bank, dose: PerState = 1.0) -> Float[Array, "n *site"]:
    """beta d(s): each state's own direction (Appendix B.3).

    A negative dose is the reversed control.

    Args:
        directions: The direction d(s) of each state.
        dose: The dose beta: one number, or one for each state.

    Returns:
        The push for each state.

    >>> print(kernels.local_push([[3, 4]], 0.5))
    [[1.5 2. ]]
    """
    (directions,) = _banks(directions=directions)
    return _weights("dose", dose, directions) * directions


def shared_push(
    directions: Bank, axis: Axis, signs: PerState, dose: PerState = 1.0
) -> Float[Array, "n *site"]:
    """beta sigma(s) |d(s)| u / |u|: the local push's length, along one axis (Appendix B.3).

    Args:
        directions: The direction d(s) of each state.
        axis: The axis u: one for all states, or one for each.
        signs: sigma(s), +1 or -1 for each state.
        dose: The dose beta: one number, or one for each state.

    Returns:
        The push for each state; NaN for a zero axis.

    >>> print(kernels.shared_push([[3, 4]], [1, 0], -1)[:, 0])
    [-5.]
    """
    unsigned = local_push(_matched(*_banks(directions=directions, axis=axis)), dose)
    return _weights("signs", signs, unsigned) * unsigned


def unsigned_push(directions: Bank, axis: Axis, dose: PerState = 1.0) -> Float[Array, "n *site"]:
    """beta |d(s)| u / |u|: the shared push without its sign (Appendix B.3).

    Args:
        directions: The direction d(s) of each state.
        axis: The axis u: one for all states, or one for each.
        dose: The dose beta: one number, or one for each state.

    Returns:
        The push for each state; NaN for a zero axis.

    >>> print(kernels.unsigned_push([[3, 4]], [1, 0]))
    [[5. 0.]]
    """
    return shared_push(directions, axis, 1.0, dose)


def euclidean_push(directions: Bank, axis: Axis, dose: PerState = 1.0) -> Float[Array, "n *site"]:
    """beta alpha_E(s) u / |u|: the part of d(s) that lies along the axis (Appendix B.3).

    Args:
        directions: The direction d(s) of each state.
        axis: The axis u: one for all states, or one for each.
        dose: The dose beta: one number, or one for each state.

    Returns:
        The push for each state; NaN for a zero axis.

    >>> print(kernels.euclidean_push([[3, 4]], [1, 0]))
    [[3. 0.]]
    """
    return local_push(euclidean_projection(directions, axis).along, dose)


def fisher_push(
    readout: Readout,
    h: Bank,
    directions: Bank,
    axis: Axis,
    dose: PerState = 1.0,
    context: Any = None,
) -> Float[Array, "n *site"]:
    """beta alpha_F(s) u: the push along the axis that is most like d(s) to the policy.

    This is the Fisher-projected intervention of Appendix B.3.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        directions: The direction d(s) of each state.
        axis: The axis u: one for all states, or one for each.
        dose: The dose beta: one number, or one for each state.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        The push for each state; NaN where the policy does not read the axis.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.fisher_push(readout, h, [3, 4], [1, 1]))
    [[3. 3.]]
    """
    return local_push(fisher_projection(readout, h, directions, axis, context).along, dose)


def random_push(key: Seed, directions: Bank, dose: PerState = 1.0) -> Float[Array, "n *site"]:
    """The matched-norm control: a push of length beta |d(s)|, in a uniformly random direction.

    Args:
        key: A random key of any kind, or a whole number.
        directions: The direction d(s) of each state.
        dose: The dose beta: one number, or one for each state.

    Returns:
        The push for each state.

    >>> print(f"{jnp.linalg.norm(kernels.random_push(0, [[3, 4]])):.3f}")
    5.000
    """
    (directions,) = _banks(directions=directions)
    noise = jax.random.normal(as_key(key), directions.shape, directions.dtype)
    return local_push(_matched(directions, noise), dose)


@jax.jit
def _matched(directions: Array, axes: Array) -> Array:
    """`axes` at the lengths of `directions`."""
    return _column(unit(flat(directions))[1], axes) * _direction(flat(axes)).reshape(axes.shape)


def _direction(v: Array) -> Array:
    direction, length = unit(v)
    return jnp.where(length[..., None] == 0, jnp.nan, direction)


def _banks(**arrays: Any) -> list[Array]:
    return as_banks(**{name: as_float(x) for name, x in arrays.items()})


def _weights(name: str, values: Any, bank: Array) -> Array:
    values = jnp.atleast_1d(jnp.asarray(values, bank.dtype))
    if values.ndim > 1:
        raise InputError(f"{name} must be a number, or one for each state; got {values.shape}")
    count_states(directions=bank, **{name: values})
    return _column(values, bank)


def _column(values: Array, bank: Array) -> Array:
    return values.reshape(values.shape + (1,) * (bank.ndim - 1))
