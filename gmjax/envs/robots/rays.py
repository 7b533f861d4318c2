"""A ray caster for capsules, boxes and flat discs, lit without shadows. The z axis points up.

Each shape in turn lowers one int32 per pixel that packs depth, shape number and shade, and x, y
and z stay in separate arrays. So every loop vectorizes, and XLA has no chain of selects to fuse.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8

from gmjax.envs.robots.geometry import Quaternion, Vector, axes_of, unit

Colour = Float[ArrayLike, "3"] | tuple[int, int, int]  # from 0 to 255
Pixels = Float[Array, " pixels"]
Rays = tuple[Pixels, Pixels, Pixels]
Hit = tuple[Pixels, Pixels]  # the distance, which is not positive for a miss, and the light

FAR = 16.0  # metres
_SHAPE_BITS, _SHADE_BITS = 5, 7
_DEPTH_STEPS = 2 ** (31 - _SHAPE_BITS - _SHADE_BITS)
_FULL_SHADE = 2**_SHADE_BITS - 1
_SKY = 2**31 - 1  # the last shape number, fully lit, behind everything
_LIGHT = np.array([0.36, 0.48, 0.8], np.float32)  # a unit vector toward the light
_AMBIENT = 0.55


class Camera(NamedTuple):
    """A square pinhole camera with a level horizon. `view` is its full angle in radians."""

    eye: Vector
    toward: Vector
    view: float
    size: int


class Capsule(NamedTuple):
    """A sphere where `start` equals `end`."""

    start: Float[ArrayLike, "3"]
    end: Float[ArrayLike, "3"]
    radius: Float[ArrayLike, ""]
    colour: Colour
    shown: Bool[ArrayLike, ""] = True


class Box(NamedTuple):
    centre: Float[ArrayLike, "3"] | tuple[float, ...]
    half: Float[ArrayLike, "3"] | tuple[float, ...]
    colour: Colour
    rotation: Quaternion | tuple[float, ...] = (1.0, 0.0, 0.0, 0.0)
    shown: Bool[ArrayLike, ""] = True


class Disc(NamedTuple):
    """Horizontal, and seen from above."""

    centre: Float[ArrayLike, "3"] | tuple[float, ...]
    radius: Float[ArrayLike, ""]
    colour: Colour
    shown: Bool[ArrayLike, ""] = True


Shape = Capsule | Box | Disc


def sphere(centre: Vector, radius: float, colour: Colour, shown: Any = True) -> Capsule:
    return Capsule(centre, centre, radius, colour, shown)


def render(camera: Camera, shapes: Sequence[Shape], sky: Colour) -> UInt8[Array, "size size 3"]:
    """One ray through the centre of each pixel. A shape that holds the camera is not seen."""
    assert len(shapes) < 2**_SHAPE_BITS
    rays = camera_rays(camera)
    nearest = jnp.full(camera.size**2, _SKY, jnp.int32)
    for kind, intersect in ((Disc, _hit_disc), (Box, _hit_box), (Capsule, _hit_capsule)):
        if numbers := [i for i, shape in enumerate(shapes) if isinstance(shape, kind)]:
            fields = zip(*(shapes[i] for i in numbers), strict=True)
            stacked = kind(*map(_stack, fields))  # type: ignore[arg-type]
            nearest = _cast(nearest, intersect, camera.eye, rays, stacked, np.array(numbers))
    palette = _stack([*(shape.colour for shape in shapes), sky])
    number = jnp.minimum((nearest >> _SHADE_BITS) % 2**_SHAPE_BITS, len(shapes))
    shade = (nearest & _FULL_SHADE).astype(jnp.float32) / _FULL_SHADE
    image = palette.at[number].get(mode="promise_in_bounds") * shade[:, None] + 0.5
    return image.astype(jnp.uint8).reshape(camera.size, camera.size, 3)


def camera_rays(camera: Camera) -> Rays:
    """Unit directions, row by row from the top left."""
    forward = unit(camera.toward - camera.eye)
    right = unit(jnp.stack([forward[1], -forward[0], 0]))
    down = jnp.cross(forward, right)
    ticks = ((np.arange(camera.size) + 0.5) / camera.size * 2 - 1) * math.tan(camera.view / 2)
    rows, columns = (grid.ravel() for grid in np.meshgrid(ticks, ticks, indexing="ij"))
    weights = np.stack([np.ones_like(rows), columns, rows]) / np.sqrt(1 + rows**2 + columns**2)
    ahead, across, below = weights.astype(np.float32)
    x, y, z = (forward[i] * ahead + right[i] * across + down[i] * below for i in range(3))
    return x, y, z


def _stack(values: Sequence[Any]) -> Array:
    return jnp.stack([jnp.asarray(value, jnp.float32) for value in values])


def _cast(
    nearest: Int[Array, " pixels"],
    intersect: Callable[[Any, Vector, Rays], Hit],
    eye: Vector,
    rays: Rays,
    shapes: Shape,
    numbers: Int[np.ndarray, " shapes"],
) -> Int[Array, " pixels"]:
    def draw(nearest: Array, numbered: tuple[Any, Any]) -> tuple[Array, None]:
        shape, number = numbered
        distance, light = intersect(shape, eye, rays)
        shade = (_AMBIENT + (1 - _AMBIENT) * jnp.clip(light, 0, 1)) * _FULL_SHADE
        depth = (distance * (_DEPTH_STEPS / FAR)).astype(jnp.int32)
        packed = (((depth << _SHAPE_BITS) + number) << _SHADE_BITS) + shade.astype(jnp.int32)
        seen = (distance > 0) & (distance < FAR * shape.shown)
        return jnp.minimum(nearest, jnp.where(seen, packed, _SKY)), None

    return jax.lax.scan(draw, nearest, (shapes, numbers.astype(np.int32)))[0]


def _dot(a: Any, b: Any) -> Array:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


def _hit_disc(disc: Any, eye: Vector, rays: Rays) -> Hit:
    offset = disc.centre - eye
    distance = offset[2] / rays[2]
    x, y = distance * rays[0] - offset[0], distance * rays[1] - offset[1]
    inside = x * x + y * y < disc.radius**2
    return jnp.where(inside, distance, -1), jnp.full_like(distance, _LIGHT[2])


def _hit_box(box: Any, eye: Vector, rays: Rays) -> Hit:
    """A ray is inside once it has entered all three slabs; the last one entered gives the face."""
    enter, leave, light = -jnp.inf, jnp.inf, 0.0
    for axis, half in zip(axes_of(box.rotation), box.half, strict=True):
        offset, slope = _dot(box.centre - eye, axis), _dot(axis, rays)
        step = 1 / jnp.where(jnp.abs(slope) < 1e-9, 1e-9, slope)
        near, far = offset * step - half * jnp.abs(step), offset * step + half * jnp.abs(step)
        facing = _dot(axis, _LIGHT)
        light = jnp.where(near > enter, jnp.where(slope > 0, -facing, facing), light)  # type: ignore[assignment]
        enter, leave = jnp.maximum(enter, near), jnp.minimum(leave, far)  # type: ignore[assignment]
    return jnp.where(enter < leave, enter, -1), light  # type: ignore[return-value]


def _hit_capsule(capsule: Any, eye: Vector, rays: Rays) -> Hit:
    """The ray meets the endless cylinder level with the centre of the sphere that it hits."""
    span, start = capsule.end - capsule.start, capsule.start - eye
    axis = unit(span)
    axis_ray, start_ray, start_axis = _dot(axis, rays), _dot(start, rays), _dot(start, axis)
    beyond = _dot(start, start) - capsule.radius**2
    a, b = jnp.maximum(1 - axis_ray**2, 1e-9), start_ray - start_axis * axis_ray
    wall = (b - jnp.sqrt(jnp.maximum(b * b - a * (beyond - start_axis**2), 0))) / a
    along = jnp.clip(wall * axis_ray - start_axis, 0, _dot(span, axis))

    middle = start_ray + along * axis_ray
    chord = middle**2 - (beyond + along * (2 * start_axis + along))
    distance = middle - jnp.sqrt(jnp.maximum(chord, 0))
    lit = distance * _dot(_LIGHT, rays) - _dot(start, _LIGHT) - along * _dot(axis, _LIGHT)
    return jnp.where(chord > 0, distance, -1), lit / capsule.radius
