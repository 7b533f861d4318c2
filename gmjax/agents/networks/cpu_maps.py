"""Convolution and pooling of large [n, height, width, channels] maps, in the forms a CPU runs best.

XLA's convolution is close to the processor's peak, so only fewer multiplications can beat it.
Winograd's method along the height alone halves them, and its transforms add whole rows, which
vectorizes. In both axes, as winograd.py has it for small maps, these maps would leave the cache.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gmjax.agents.networks.winograd import tile_matrices

Maps = Float[Array, "n _height _width _channels"]
Kernel = Float[Array, "rows columns in out"]

_TILE = 4
_SPREAD, _FILTER, _RESTORE = tile_matrices(_TILE)
_LEAST = 16  # rows and channels; with fewer, the transforms cost more than they save


def stock(x: Maps, kernel: Kernel, stride: int, padding: Sequence[int]) -> Maps:
    """XLA's own convolution, with `padding` zeros above and below, and left and right."""
    sides = [(cells, cells) for cells in padding]
    layouts = "NHWC", "HWIO", "NHWC"
    return jax.lax.conv_general_dilated(x, kernel, (stride,) * 2, sides, dimension_numbers=layouts)


def over_patches(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """A convolution as one matrix product."""
    size = len(kernel)
    x = jnp.pad(x, ((0, 0), (padding,) * 2, (padding,) * 2, (0, 0)))
    for axis in (2, 1):
        span = x.shape[axis] - size + 1
        taps = [jax.lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(size)]
        x = jnp.concatenate(taps, axis=-1)
    return x @ kernel.reshape(-1, kernel.shape[-1])


def convolve_directly(x: Maps, kernel: Kernel, stride: int, padding: int) -> Maps:
    """XLA's own is slow when a patch has only a few colours."""
    if x.shape[-1] <= 4 and stride == 1:
        return over_patches(x, kernel, stride, padding)
    return stock(x, kernel, stride, (padding, padding))


def suits_rows(x: Maps) -> bool:
    _, height, _, channels = x.shape
    return height % _TILE == 0 and min(height, channels) >= _LEAST and x.dtype.itemsize >= 4


def convolve_rows(x: Maps, kernel: Kernel) -> Maps:
    """A 3x3 convolution with stride 1 and one cell of padding, as six of 1x3 on fewer rows."""
    pairs = zip(_spread(x), _mix(_FILTER, list(kernel)), strict=True)
    rows = _mix(_RESTORE, [stock(part, taps[None], 1, (0, 1)) for part, taps in pairs])
    return jnp.stack(rows, axis=2).reshape(*x.shape[:3], kernel.shape[-1])


@jax.custom_vjp
def convolve(x: Maps, kernel: Kernel) -> Maps:
    """A 3x3 convolution with stride 1 and one cell of padding, for reverse mode only."""
    return convolve_rows(x, kernel) if suits_rows(x) else convolve_directly(x, kernel, 1, 1)


def _convolution_gradient(inputs: tuple[Maps, Kernel], g: Maps) -> tuple[Maps, Kernel]:
    x, kernel = inputs
    dx = convolve(g, kernel[::-1, ::-1].swapaxes(2, 3))
    if not suits_rows(x):
        return dx, _correlate(x, g, (1, 1))
    pairs = zip(_spread(x), _mix(_RESTORE.T, _phases(g)), strict=True)
    return dx, jnp.concatenate(_mix(_FILTER.T, [_correlate(*pair, (0, 1)) for pair in pairs]))


convolve.defvjp(lambda x, kernel: (convolve(x, kernel), (x, kernel)), _convolution_gradient)


def _correlate(x: Maps, g: Maps, padding: Sequence[int]) -> Kernel:
    """A kernel's gradient. Inside a loop XLA would not transpose, and run naive code instead."""
    keep = jax.lax.optimization_barrier
    x, g = keep((x.swapaxes(0, 3), g.transpose(1, 2, 0, 3)))
    return keep(stock(x, g, 1, padding)).transpose(1, 2, 0, 3)


def max_pool(x: Maps) -> Maps:
    """Window 3 and stride 2, padded on both sides, for even sides. The first cell wins a tie."""
    for axis in (2, 1):
        x = _pool_axis(x, axis)
    return x


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool_axis(x: Maps, axis: int) -> Maps:
    return functools.reduce(jnp.maximum, _window_cells(x, axis))


def _pool_gradient(axis: int, x: Maps, g: Maps) -> tuple[Maps]:
    before, centre, after = _window_cells(x, axis)
    to_before = (before >= centre) & (before >= after)
    to_centre = ~to_before & (centre >= after)
    from_next = _shifted(jnp.where(to_before, g, 0), axis, -1, 0)
    even, odd = jnp.where(to_centre, g, 0), jnp.where(to_before | to_centre, 0, g) + from_next
    return (jnp.stack([even, odd], axis + 1).reshape(x.shape),)


_pool_axis.defvjp(lambda x, axis: (_pool_axis(x, axis), x), _pool_gradient)


def max_pool_with_tangent(primals: tuple[Maps], tangents: tuple[Maps]) -> tuple[Maps, Maps]:
    """The forward derivative of `max_pool`. Its transpose is quicker than that of XLA's pool."""
    (x,), (dx,) = primals, tangents
    for axis in (2, 1):
        (before, centre, after), moved = _window_cells(x, axis), _window_cells(dx, axis, 0)
        to_before = (before >= centre) & (before >= after)
        dx = jnp.where(to_before, moved[0], jnp.where(centre >= after, *moved[1:]))
        x = jnp.maximum(jnp.maximum(before, centre), after)
    return x, dx


def _window_cells(x: Maps, axis: int, outside: float = -np.inf) -> tuple[Maps, Maps, Maps]:
    """The three cells of each pooling window along an axis of even length."""
    pairs = x.reshape(*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :])
    even, odd = (jax.lax.index_in_dim(pairs, i, axis + 1, keepdims=False) for i in range(2))
    return _shifted(odd, axis, 1, outside), even, odd


def _shifted(x: Maps, axis: int, cells: int, fill: float) -> Maps:
    sides = [(cells, -cells, 0) if i == axis else (0, 0, 0) for i in range(x.ndim)]
    return jax.lax.pad(x, jnp.asarray(fill, x.dtype), sides)


def _phases(x: Maps) -> list[Maps]:
    return [x[:, row::_TILE] for row in range(_TILE)]


def _spread(x: Maps) -> list[Maps]:
    rows = _phases(x)
    return _mix(_SPREAD, [_shifted(rows[-1], 1, 1, 0), *rows, _shifted(rows[0], 1, -1, 0)])


def _mix(matrix: np.ndarray, parts: Sequence[Array]) -> list[Array]:
    """`matrix @ parts`, without the products by zero."""
    terms = (
        [float(w) * x for w, x in zip(row, parts, strict=True) if abs(w) > 1e-9] for row in matrix
    )
    return [functools.reduce(jnp.add, row) for row in terms]
