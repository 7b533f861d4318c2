"""IMPALA's trunk, arranged so that it and its gradient are fast on a CPU.

XLA's own CPU gradients of convolution and max-pooling are slow, and those of convolution are many
times slower again inside `lax.scan`. This is the same function of the same weights.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from gmjax.agents.network import Params
from gmjax.agents.networks import cpu_maps, winograd
from gmjax.agents.networks.winograd import Planes, product
from gmjax.runtime.compiling import unfused

Cells = Float[Array, "_cells lanes"]
Size = tuple[int, int]

LARGE_FRAME = 64 * 64  # pixels


def impala_features(
    params: Params, frames: UInt8[Array, "n height width rgb"], blocks: int, residual_units: int
) -> Float[Array, "n features"]:
    """The activations at "pre"."""
    x, form = frames, _form(frames.shape, blocks)
    for block in range(1, blocks + 1):
        layer = params[f"block{block}_conv"]
        convolve = form.convolve_frames if block == 1 else form.convolve
        # The bias commutes with pooling, and is cheaper after it.
        x = form.pool(convolve(x, layer["kernel"])) + form.bias(layer["bias"])
        for unit in range(1, residual_units + 1):
            inner = x
            for name in ("conv1", "conv2"):
                layer = params[f"block{block}_res{unit}_{name}"]
                inner = form.convolve(jax.nn.relu(inner), layer["kernel"]) + form.bias(
                    layer["bias"]
                )
            x = x + inner
    return form.pre(x)


class _Form(NamedTuple):
    """The operations for one arrangement of the maps in memory."""

    convolve_frames: Callable[[Array, Array], Array]
    convolve: Callable[[Array, Array], Array]
    pool: Callable[[Array], Array]
    bias: Callable[[Array], Array]
    pre: Callable[[Array], Array]


def _form(shape: tuple[int, ...], blocks: int) -> _Form:
    """Small maps have the batch last. Large ones would then leave the cache, and keep it first."""
    n, height, width, _ = shape
    if height * width >= LARGE_FRAME and height % 2**blocks == width % 2**blocks == 0:
        return _Form(
            lambda frames, kernel: cpu_maps.convolve(frames.astype(kernel.dtype) / 255, kernel),
            cpu_maps.convolve,
            cpu_maps.max_pool,
            lambda bias: bias[None, None, None],
            lambda x: jax.nn.relu(x).reshape(n, -1),
        )
    return _Form(
        _convolve_frames,
        winograd.convolve,
        max_pool,
        functools.partial(_lanes, n=n),
        lambda x: unfused(jnp.transpose, unfused(jax.nn.relu, x).reshape(-1, n)),
    )


def _lanes(bias: Float[Array, " channels"], n: int) -> Float[Array, "1 1 channels*{n}"]:
    return unfused(lambda b: jnp.repeat(b, n), bias)[None, None]


def _convolve_frames(
    frames: UInt8[Array, "n height width rgb"], kernel: Float[Array, "3 3 rgb out"]
) -> Planes:
    """With so few input channels, products over patches beat Winograd's transforms."""
    n, height, width, colours = frames.shape
    pixels = unfused(lambda x: x.T.astype(kernel.dtype), frames.reshape(n, -1))
    index = np.arange(len(pixels)).reshape(height, width, colours)
    index = np.pad(index, ((1, 1), (1, 1), (0, 0)), constant_values=len(pixels))
    taps = np.lib.stride_tricks.sliding_window_view(index, (3, 3, colours)).ravel()
    patches = unfused(lambda x: take(x, taps), jnp.pad(pixels, ((0, 1), (0, 0))))
    kernel = kernel.reshape(9 * colours, -1).T / 255
    kernels = unfused(lambda k: jnp.broadcast_to(k, (height * width, *k.shape)), kernel)
    return product(kernels, patches.reshape(height * width, -1, n)).reshape(height, width, -1)


def max_pool(x: Planes) -> Planes:
    """Window 3 and stride 2, padded on both sides."""
    height, width, lanes = x.shape
    pooled = _pool(x.reshape(height * width, lanes), (height, width))
    return pooled.reshape(_half(height), _half(width), lanes)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _pool(x: Cells, size: Size) -> Cells:
    return unfused(lambda x: functools.reduce(jnp.maximum, _window_values(x, size)), x)


def _pool_and_winners(x: Cells, size: Size) -> tuple[Cells, Cells]:
    """Also the cell that won each window. The first wins a tie, as in XLA and PyTorch."""

    def winners(x: Cells, pooled: Cells) -> Cells:
        cells = _window_cells(size)[..., None].astype(np.float32)
        values = _window_values(x, size)
        winner: Any = cells[8]
        for tap in reversed(range(8)):
            winner = jnp.where(values[tap] == pooled, cells[tap], winner)
        return winner

    pooled = _pool(x, size)
    return pooled, unfused(winners, x, pooled)


def _pool_gradient(size: Size, winners: Cells, g: Cells) -> tuple[Cells]:
    """Each cell collects from the windows that it won, of the four at most that hold it."""
    height, width = size
    row, column = np.divmod(np.arange(height * width), width)

    def collect(winners: Cells, g: Cells) -> Cells:
        total: Any = 0
        for down, right in np.ndindex(2, 2):
            i, j = row // 2 + down, column // 2 + right
            exists = (i < _half(height)) & (j < _half(width))
            window = np.where(exists, i * _half(width) + j, 0)
            cell = np.where(exists, row * width + column, -1).astype(np.float32)[:, None]
            total += jnp.where(take(winners, window) == cell, take(g, window), 0)
        return total

    return (unfused(collect, winners, g),)


_pool.defvjp(_pool_and_winners, _pool_gradient)


def _window_cells(size: Size) -> np.ndarray:
    """The nine cells of each window, [9, windows]. Repeating an edge cell stands for padding."""
    rows, columns = (
        np.clip(2 * np.arange(_half(side)) + np.arange(-1, 2)[:, None], 0, side - 1)
        for side in size
    )
    return (rows[:, None, :, None] * size[1] + columns[None, :, None, :]).reshape(9, -1)


def _window_values(x: Cells, size: Size) -> list[Cells]:
    return [take(x, cells) for cells in _window_cells(size)]


def take(x: Array, indices: np.ndarray) -> Array:
    return x.at[indices].get(mode="promise_in_bounds")


def _half(side: int) -> int:
    return (side + 1) // 2
