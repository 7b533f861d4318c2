"""Rotations, plane geometry and constrained draws. Quaternions are (w, x, y, z), as in MuJoCo."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

Scalar = Float[Array, ""]
Point = Float[Array, "2"]
Vector = Float[Array, "3"]
Quaternion = Float[Array, "4"]

_CANDIDATES = 128


def about_z(angle: Float[ArrayLike, ""]) -> Quaternion:
    return jnp.array([jnp.cos(angle / 2), 0, 0, jnp.sin(angle / 2)])


def compose(a: Quaternion, b: Quaternion) -> Quaternion:
    """The rotation b, then a."""
    (w, x, y, z), (s, i, j, k) = a, b
    return jnp.stack(
        [
            w * s - x * i - y * j - z * k,
            w * i + x * s + y * k - z * j,
            w * j - x * k + y * s + z * i,
            w * k + x * j - y * i + z * s,
        ]
    )


def axes_of(rotation: Quaternion) -> Float[Array, "3 3"]:
    """The rotated x, y and z axes, as rows."""
    w, x, y, z = rotation
    return jnp.array(
        [
            [1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y)],
            [2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x)],
            [2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y)],
        ]
    )


def rotate(rotation: Quaternion, vector: Float[ArrayLike, "3"]) -> Vector:
    # Not a matrix product, which a GPU would round to three digits.
    return jnp.sum(jnp.asarray(vector)[:, None] * axes_of(rotation), axis=0)


def inverse(rotation: Quaternion) -> Quaternion:
    return rotation * jnp.array([1.0, -1, -1, -1])


def yaw_of(rotation: Quaternion) -> Scalar:
    forward = axes_of(rotation)[0]
    return jnp.arctan2(forward[1], forward[0])


def length(vector: Float[ArrayLike, "... n"]) -> Float[Array, "..."]:
    return jnp.sqrt(jnp.sum(jnp.square(vector), axis=-1))


def unit(vector: Float[Array, " n"]) -> Float[Array, " n"]:
    """Zero for a zero vector."""
    return vector / jnp.maximum(length(vector), 1e-9)


def polar(radius: Float[ArrayLike, ""], angle: Float[ArrayLike, ""]) -> Point:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)]) * radius


def left_of(direction: Point) -> Point:
    return jnp.stack([-direction[1], direction[0]])


def turn(point: Point, angle: Float[ArrayLike, ""]) -> Point:
    return jnp.cos(angle) * point + jnp.sin(angle) * left_of(point)


def cross(a: Point, b: Point) -> Scalar:
    """Positive if b points to the left of a."""
    return a[0] * b[1] - a[1] * b[0]


def at_height(point: Float[ArrayLike, "2"], height: Float[ArrayLike, ""]) -> Vector:
    return jnp.append(point, height)


def distance_to_segment(point: Point, start: Point, end: Point) -> Scalar:
    span = end - start
    along = jnp.sum((point - start) * span) / jnp.maximum(jnp.sum(span * span), 1e-12)
    return length(point - start - jnp.clip(along, 0, 1) * span)


def even_choice(ways: Float[Array, "2 2"], angle: float, slack: float) -> Bool[Array, ""]:
    """Whether two vectors are at least `angle` apart, and equally long within `slack`."""
    apart = jnp.sum(unit(ways[0]) * unit(ways[1])) <= jnp.cos(angle)
    return apart & (jnp.abs(length(ways[0]) - length(ways[1])) <= slack)


def ramp(x: Float[ArrayLike, ""], zero_at: float, one_at: float) -> Scalar:
    return jnp.clip((x - zero_at) / (one_at - zero_at), 0, 1)


def between(fraction: Array, low: Any, high: Any) -> Array:
    low, high = jnp.asarray(low), jnp.asarray(high)
    return low + fraction * (high - low)


def in_annulus(draws: Float[Array, "2"], inner: float, outer: float) -> Point:
    """Uniform by area, from two uniform numbers."""
    return polar(jnp.sqrt(between(draws[0], inner**2, outer**2)), 2 * jnp.pi * draws[1])


def first_allowed(
    key: PRNGKeyArray, count: int, propose: Callable[[Array], tuple[Any, Bool[Array, ""]]]
) -> Any:
    """Rejection sampling at a fixed cost. `propose` makes a candidate of `count` uniform numbers.

    It must allow one in ten or more, so that all candidates fail about once in a million at most.
    """
    draws = jax.random.uniform(key, (_CANDIDATES * count,)).reshape(_CANDIDATES, count)
    allowed = jax.vmap(lambda numbers: propose(numbers)[1])(draws)
    return propose(draws[jnp.argmax(allowed)])[0]
