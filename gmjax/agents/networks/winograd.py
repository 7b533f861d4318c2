"""3x3 convolution as a few matrix products, by Winograd's minimal filtering.

Along one axis, convolution is `restore @ ((filter @ kernel) * (spread @ x))`. A tile of m outputs
takes m + 2 multiplications instead of 3m, so a 2-D map needs about a quarter of the usual number.
Every step, and every step of the gradient, is a matrix product, which XLA runs well on a CPU.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

# The batch is the fastest axis, merged with the channels: every loop is long and contiguous.
Planes = Float[Array, "_height _width _lanes"]  # each channel's batch, side by side

# With infinity, these allow tiles of six. Larger tiles lose too many digits in float32.
_POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
_MAX_TILE = len(_POINTS) - 1


class _Axis(NamedTuple):
    spread: Float[np.ndarray, "points size"]
    filter: Float[np.ndarray, "points 3"]
    restore: Float[np.ndarray, "size points"]


def convolve(x: Planes, kernel: Float[Array, "3 3 in out"]) -> Planes:
    """Convolution with stride 1 and one cell of zero padding."""
    rows, columns = _axis(x.shape[0]), _axis(x.shape[1])
    inputs, outputs = kernel.shape[2:]
    points = len(rows.spread), len(columns.spread)
    kernel = _transform(rows.filter, columns.filter, kernel.swapaxes(2, 3).reshape(3, 3, -1))
    x = _transform(rows.spread, columns.spread, x)
    y = product(kernel.reshape(-1, outputs, inputs), x.reshape(points[0] * points[1], inputs, -1))
    return _transform(rows.restore, columns.restore, y.reshape(*points, -1), restoring=True)


@jax.custom_vjp
def product(a: Float[Array, "*b i j"], b: Float[Array, "*b j k"]) -> Float[Array, "*b i k"]:
    """`a @ b`, with a gradient that orders its factors as XLA's fast CPU kernels prefer."""
    return a @ b


def _product_gradient(factors: tuple[Array, Array], g: Array) -> tuple[Array, Array]:
    a, b = factors
    keep = jax.lax.optimization_barrier  # or XLA would fold the transposes back into the products
    rows_by_rows = functools.partial(jnp.einsum, "...ik,...jk->...ij")
    # XLA repacks the right factor, so that should be the smaller one.
    da = keep(rows_by_rows(b, g)).mT if b.shape[-2] > g.shape[-2] else rows_by_rows(g, b)
    return da, keep(a.mT) @ g


product.defvjp(lambda a, b: (a @ b, (a, b)), _product_gradient)


def _transform(rows: np.ndarray, columns: np.ndarray, x: Array, restoring: bool = False) -> Array:
    """Multiplies the first axis by `rows` and the second by `columns`.

    The order of the two products lets the side that faces elementwise work keep its three axes.
    XLA would fuse a reshape into that work and then fail to vectorize it.
    """

    def apply(rows: np.ndarray, columns: np.ndarray, x: Array, rows_first: bool) -> Array:
        def mix_rows(x: Array) -> Array:
            return (rows @ x.reshape(len(x), -1)).reshape(len(rows), *x.shape[1:])

        def mix_columns(x: Array) -> Array:
            return jnp.matmul(np.broadcast_to(columns, (len(x), *columns.shape)), x)

        return mix_columns(mix_rows(x)) if rows_first else mix_rows(mix_columns(x))

    linear = jax.custom_vjp(lambda x: apply(rows, columns, x, restoring))
    linear.defvjp(
        lambda x: (apply(rows, columns, x, restoring), None),
        lambda _, g: (apply(rows.T, columns.T, g, not restoring),),
    )
    return linear(x)


@functools.cache
def _axis(size: int) -> _Axis:
    """The matrices for a whole axis: its tiles side by side, less the columns that read padding."""
    tiles = np.array_split(np.arange(size), -(-size // _MAX_TILE))
    total = size + 2 * len(tiles)
    spread, filters = np.zeros((total, size + 2)), np.zeros((total, 3))
    restore = np.zeros((size, total))
    for index, tile in enumerate(tiles):
        start, count = tile[0], len(tile) + 2
        points = slice(start + 2 * index, start + 2 * index + count)
        own = tile_matrices(len(tile))
        spread[points, start : start + count], filters[points], restore[tile, points] = own
    return _Axis(*(matrix.astype(np.float32) for matrix in (spread[:, 1:-1], filters, restore)))


def tile_matrices(outputs: int) -> _Axis:
    """The matrices of one tile, in float64. `spread` also reads a cell on either side of it."""
    points = outputs + 2
    spread = np.linalg.inv(_evaluation(points, points)).T
    return _Axis(spread, _evaluation(points, 3), _evaluation(points, outputs).T)


def _evaluation(points: int, coefficients: int) -> Float[np.ndarray, "points coefficients"]:
    """Evaluates a polynomial at `points` points, the last of them infinity."""
    finite = np.vander(np.array(_POINTS[: points - 1], float), coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])
