"""Convolution and pooling on [n, height, width, channels] maps, differentiable in both modes."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from gmjax.agents.networks import cpu_maps
from gmjax.agents.networks.cpu_maps import Kernel, Maps
from gmjax.runtime.backend import on_cpu


def convolve(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """A convolution with `padding` cells of zeros on every side."""
    if on_cpu():
        return _convolve_on_cpu(x, kernel, stride, padding)
    return cpu_maps.stock(x, kernel, stride, (padding, padding))


def max_pool(x: Maps) -> Maps:
    """Window 3 and stride 2, padded on both sides as in PyTorch; "SAME" would shift each window."""
    even = x.shape[1] % 2 == x.shape[2] % 2 == 0
    return _pool_on_cpu(x) if even and on_cpu() else _pool_stock(x)


def _pool_stock(x: Maps) -> Maps:
    return nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))


_pool_on_cpu = jax.custom_jvp(cpu_maps.max_pool)
_pool_on_cpu.defjvp(cpu_maps.max_pool_with_tangent)


@functools.partial(jax.custom_jvp, nondiff_argnums=(2, 3))
def _convolve_on_cpu(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """Differentiates as a product over patches.

    Inside a loop such as `lax.scan`, XLA runs the transpose of its own convolution as naive
    scalar code.
    """
    if (*kernel.shape[:2], stride, padding) == (3, 3, 1, 1) and cpu_maps.suits_rows(x):
        return cpu_maps.convolve_rows(x, kernel)
    return cpu_maps.convolve_directly(x, kernel, stride, padding)


# This rule may be traced after the caller's precision setting has ended.
@jax.default_matmul_precision("highest")
def _convolution_jvp(
    stride: int, padding: int, primals: tuple[Maps, Kernel], tangents: tuple[Maps, Kernel]
) -> tuple[Maps, Maps]:
    (x, kernel), (dx, dkernel) = primals, tangents
    y = _convolve_directly(x, kernel, stride, padding)
    dy = jnp.zeros_like(y)
    if not isinstance(dx, SymbolicZero):
        dy += cpu_maps.over_patches(dx, kernel, stride, padding)
    if not isinstance(dkernel, SymbolicZero):
        dy += cpu_maps.over_patches(x, dkernel, stride, padding)
    return y, dy


# Under a derivative, equal patches must round alike: a pool sends a tie to its first cell.
_convolve_directly = jax.custom_jvp(cpu_maps.convolve_directly, nondiff_argnums=(2, 3))
_convolve_directly.defjvp(_convolution_jvp, symbolic_zeros=True)
_convolve_on_cpu.defjvp(_convolution_jvp, symbolic_zeros=True)
