"""Pixels packed into one word (red lowest, alpha highest), blended as Procgen's Qt does."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt8, UInt32

Packed = TypeVar("Packed", np.ndarray, jax.Array)

_LANES = np.uint32(0x00FF00FF)  # two channels at a time, each with room for a product


def fade(pixels: Packed, alpha: Packed) -> Packed:
    """All four channels times alpha / 255, with Qt's rounding."""

    def scaled(lanes: Packed) -> Packed:
        product = lanes * alpha
        return ((product + ((product >> 8) & _LANES) + np.uint32(0x00800080)) >> 8) & _LANES

    return scaled(pixels & _LANES) | (scaled((pixels >> 8) & _LANES) << 8)


def over(source: Packed, destination: Packed) -> Packed:
    """A premultiplied source drawn over a destination."""
    return source + fade(destination, 255 - (source >> 24))


def premultiply(image: UInt8[np.ndarray, "*shape 4"]) -> UInt32[np.ndarray, "*shape"]:
    """Straight RGBA to packed, premultiplied pixels."""
    packed = np.ascontiguousarray(image, np.uint8).view("<u4")[..., 0]
    return fade(packed | np.uint32(0xFF000000), packed >> 24)


def to_rgb(pixels: UInt32[Array, "height width"]) -> UInt8[Array, "height width 3"]:
    return jax.lax.bitcast_convert_type(pixels, jnp.uint8)[..., :3]
