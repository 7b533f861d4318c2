"""Convolution and pooling on [n, height, width, channels] maps, differentiable in both modes."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

Maps = Float[Array, "n height width channels"]
Kernel = Float[Array, "size size in out"]


def convolve(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """A convolution with `padding` cells of zeros on every side."""
    on_cpu = jax.default_backend() == "cpu"
    return (_convolve_on_cpu if on_cpu else _convolve_stock)(x, kernel, stride, padding)


def max_pool(x: Maps) -> Maps:
    """Window 3 and stride 2, padded on both sides as in PyTorch; "SAME" would shift each window."""
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


def _convolve_stock(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    return jax.lax.conv_general_dilated(
        x, kernel, (stride,) * 2, [(padding,) * 2] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def _convolve_patches(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    size = len(kernel)
    x = jnp.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)))
    for axis in (2, 1):
        span = x.shape[axis] - size + 1
        taps = [jax.lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(size)]
        x = jnp.concatenate(taps, axis=-1)
    return x @ kernel.reshape(-1, kernel.shape[-1])


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _convolve_on_cpu(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Differentiates as a product over patches.

    Inside a loop such as `lax.scan`, XLA runs the transpose of its own convolution as naive
    scalar code. It is also slow forward when a patch has only a few colours.
    """
    few_colours = x.shape[-1] <= 4 and stride == 1
    return (_convolve_patches if few_colours else _convolve_stock)(x, kernel, stride, padding)


# This rule may be traced after the caller's precision setting has ended.
@jax.default_matmul_precision("highest")
def _convolution_jvp(
    stride: int, padding: int, primals: tuple[Maps, Kernel], tangents: tuple[Maps, Kernel]
) -> tuple[Maps, Maps]:
    (x, kernel), (dx, dkernel) = primals, tangents
    y = _convolve_on_cpu(x, kernel, stride, padding)
    dy = jnp.zeros_like(y)
    if not isinstance(dx, SymbolicZero):
        dy += _convolve_patches(dx, kernel, stride, padding)
    if not isinstance(dkernel, SymbolicZero):
        dy += _convolve_patches(x, dkernel, stride, padding)
    return y, dy


_convolve_on_cpu.defjvp(_convolution_jvp, symbolic_zeros=True)
