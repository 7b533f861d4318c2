"""Qt's nearest-neighbour image scaling for a moving camera, exact without float64.

The engine places images in float64 and steps through their texels in 16.16 fixed point. Whatever
depends only on an image's size is tabulated here in NumPy; positions, which move with the camera,
are carried as a whole number of pixels and a 24-bit fraction.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

UNCOVERED = -(2**29)  # an index that stays negative whatever is added to it

_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_BITS = 24
_HALF_BITS = _BITS // 2


def _split(number: Int[Array, "..."]) -> tuple[Int[Array, "..."], Int[Array, "..."]]:
    return number >> _HALF_BITS, number & (2**_HALF_BITS - 1)


class Fixed(NamedTuple):
    """The number `whole` + `part` / 2^24, with `part` from 0 to 2^24."""

    whole: Int[Array, "..."]
    part: Int[Array, "..."]

    @classmethod
    def of(cls, value: Float[Array, "..."] | Float[np.ndarray, "..."]) -> Self:
        whole = np.floor(value) if isinstance(value, np.ndarray) else jnp.floor(value)
        part = ((value - whole) * 2**_BITS).round()
        return cls(jnp.asarray(whole, jnp.int32), jnp.asarray(part, jnp.int32))

    @classmethod
    def product(cls, a: Float[Array, ""], b: Float[Array, ""]) -> "Fixed":
        """a times b beyond float32's precision: products of 12-bit halves are exact."""

        def halves(value: Array) -> tuple[Array, Array]:
            bits = jax.lax.bitcast_convert_type(value, jnp.int32) & -(1 << _HALF_BITS)
            high = jax.lax.bitcast_convert_type(bits, jnp.float32)
            return high, value - high

        first, second, third, fourth = (cls.of(p * q) for p in halves(a) for q in halves(b))
        return first.plus(second).plus(third).plus(fourth)

    def plus(self, other: "Fixed") -> "Fixed":
        part = self.part + other.part
        return Fixed(self.whole + other.whole + (part >> _BITS), part & (2**_BITS - 1))

    def nearest(self) -> Int[Array, "..."]:
        return self.whole + (self.part >= 2 ** (_BITS - 1))


class Span(NamedTuple):
    """How one axis of an image is stretched over the screen."""

    texels: Int[Array, "..."]
    stride: Int[Array, "..."]  # texels a pixel, times 2^16
    length: Fixed  # in pixels
    lead: Fixed  # from the position it is drawn at to its first edge

    def sample(
        self, position: Fixed, pixel: Int[Array, "..."]
    ) -> tuple[Int[Array, "..."], Bool[Array, "..."]]:
        """The texel that each pixel reads, and whether the image covers that pixel."""
        edge = position.plus(self.lead)
        # Pixel p reads ceil((p + 0.5 - edge) * stride) - 1. Only the fraction needs a wide product.
        to_centre = Fixed(-edge.whole - 1, 2**_BITS - edge.part).plus(Fixed.of(np.array(0.5)))
        high, low = _split(to_centre.part)
        stride_high, stride_low = _split(self.stride)
        middle = high * stride_low + low * stride_high + ((low * stride_low - 1) >> _HALF_BITS)
        within = high * stride_high + (middle >> _HALF_BITS)
        texel = ((pixel + to_centre.whole) * self.stride + within) >> 16
        inside = (pixel >= edge.nearest()) & (pixel < edge.plus(self.length).nearest())
        covered = inside & (texel < self.texels)
        return jnp.where(covered, texel, 0), covered


class Picture(NamedTuple):
    """Packed pixels, their size on the screen, and how far they are drawn above their box."""

    pixels: UInt32[np.ndarray, "rows columns"]
    width: float
    height: float
    raised: float = 0.0


class Sheet(NamedTuple):
    """Pictures of different sizes in one flat array."""

    pixels: UInt32[Array, " texels"]
    start: Int[Array, " pictures"]
    across: Span
    down: Span

    @classmethod
    def of(cls, pictures: Sequence[Picture]) -> Self:
        def span(texels: np.ndarray, length: np.ndarray, lead: np.ndarray) -> Span:
            stride = jnp.asarray(np.trunc(65536 / (length / texels)), jnp.int32)
            return Span(jnp.asarray(texels, jnp.int32), stride, Fixed.of(length), Fixed.of(lead))

        rows, columns = np.array([picture.pixels.shape for picture in pictures]).T
        width, height, raised = np.array([picture[1:] for picture in pictures], np.float64).T
        return cls(
            jnp.asarray(np.concatenate([picture.pixels.ravel() for picture in pictures])),
            jnp.asarray(np.cumsum(rows * columns) - rows * columns, jnp.int32),
            span(columns, width, np.zeros_like(width)),
            span(rows, height, -raised),
        )

    def spans(self, index: Int[Array, ""] | int) -> tuple[Span, Span]:
        return jax.tree.map(lambda table: table[index], (self.across, self.down))

    def paint(
        self,
        index: Int[Array, ""],
        corner: tuple[Fixed, Fixed],
        columns: Int[Array, " columns"],
        rows: Int[Array, " rows"],
        mirrored: Bool[Array, ""] | bool = False,
    ) -> UInt32[Array, "rows columns"]:
        """These screen pixels of one picture whose top left is at `corner`; clear elsewhere."""
        across, down = self.spans(index)
        x, covered_x = across.sample(corner[0], columns)
        y, covered_y = down.sample(corner[1], rows)
        x = jnp.where(mirrored, across.texels - 1 - x, x)
        row_starts = jnp.where(covered_y, self.start[index] + y * across.texels, UNCOVERED)
        return self.read(row_starts, jnp.where(covered_x, x, UNCOVERED))

    def read(
        self, row_starts: Int[Array, " #rows"], x: Int[Array, " #columns"], offset: Array | int = 0
    ) -> UInt32[Array, "rows columns"]:
        """The texels at the sums of these indices; clear where any of them is `UNCOVERED`."""
        index = row_starts[:, None] + x[None, :] + offset
        return jnp.where(index < 0, 0, self.pixels.at[jnp.maximum(index, 0)].get(**_IN_BOUNDS))
