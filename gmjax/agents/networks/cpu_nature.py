"""The Nature CNN's trunk, arranged so that it and its gradient are fast on a CPU.

The batch is the last axis, so a patch is gathered as whole rows and each layer is one matrix
product. This is the same function of the same weights.
"""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt8

from gmjax.agents.network import Params
from gmjax.agents.networks.cpu_training import take
from gmjax.runtime.compiling import unfused

Rows = Float[Array, "_rows n"]


def nature_features(
    params: Params, frames: UInt8[Array, "n height width rgb"], strides: Sequence[int]
) -> Float[Array, "n features"]:
    """The activations at "pre"."""
    n, *shape = frames.shape
    dtype = params["fc"]["kernel"].dtype
    x = unfused(lambda x: x.T.astype(dtype) / 255, frames.reshape(n, -1))
    rows = np.arange(len(x)).reshape(shape)  # where each cell's channels are in x
    for layer, stride in enumerate(strides, 1):
        kernel, bias = (params[f"conv{layer}"][name] for name in ("kernel", "bias"))
        windows = np.lib.stride_tricks.sliding_window_view(rows, kernel.shape[:3])
        windows = windows[::stride, ::stride, 0]
        taps = windows.reshape(-1, math.prod(kernel.shape[:3])).T
        patches = _gathered(x, taps).reshape(len(taps), -1)
        x = kernel.reshape(len(taps), -1).T @ patches
        x = unfused(lambda x, bias: jax.nn.relu(x + bias[:, None]), x, bias).reshape(-1, n)
        rows = np.arange(len(x)).reshape(-1, *windows.shape[:2]).transpose(1, 2, 0)
    return unfused(jnp.transpose, _gathered(x, rows))


def _gathered(x: Rows, index: Int[np.ndarray, "..."]) -> Rows:
    """`x[index.ravel()]`, with a gradient that also gathers: XLA's scatter is slow."""
    index, count = index.ravel(), len(x)

    def collect(g: Rows) -> Rows:
        copies = np.bincount(index, minlength=count)
        order, first = np.argsort(index, kind="stable"), np.cumsum(copies) - copies
        terms = (
            jnp.where((copies > i)[:, None], take(g, order[np.where(copies > i, first + i, 0)]), 0)
            for i in range(copies.max())
        )
        return functools.reduce(jnp.add, terms)

    gather = jax.custom_vjp(lambda x: unfused(lambda x: take(x, index), x))
    gather.defvjp(lambda x: (gather(x), None), lambda _, g: (unfused(collect, g),))
    return gather(x)
