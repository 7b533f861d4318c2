"""Convolution and pooling on [n, height, width, channels] maps."""

import flax.linen as nn
import jax
from jaxtyping import Array, Float

Maps = Float[Array, "n height width channels"]


def convolve(x: Maps, kernel: Float[Array, "k k in out"], stride: int, padding: int) -> Maps:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def max_pool(x: Maps) -> Maps:
    """Window 3 and stride 2, padded on both sides as in PyTorch; "SAME" would shift each window."""
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
