"""PyTorch's core ATen operations, in JAX.

Each takes its arguments in the order of PyTorch's schema, less those about types and devices. At a
kink, such as a tie in a pool, each has the derivative that PyTorch gives it.

Arguments may come from a damaged file, so two of them are never multiplied by Python's own `*`,
which would repeat a text or a tuple without limit.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gmjax.agents.networks.layers import convolve

Shape = tuple[int, ...]
_MAX_SIDE = 2048  # of a map that is pooled or resized
_MAX_WINDOW = 256


def _divide(a: Array, b: Array, rounding: str | None = None) -> Array:
    if rounding == "floor":
        return jnp.floor_divide(a, b)
    if rounding == "trunc":
        return jnp.trunc(a / b) if _is_float(a, b) else jnp.floor_divide(a - jnp.fmod(a, b), b)
    return a / b


def _is_float(*operands: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(*operands), jnp.floating)


def _power(base: Array, exponent: Any) -> Array:
    whole = isinstance(exponent, float) and exponent.is_integer() and abs(exponent) < 64
    return jnp.power(base, int(exponent) if whole else exponent)


def _product(a: Array, b: Array) -> Array:
    """JAX's own product would narrow 64-bit integers."""
    return a @ b if _is_float(a) else (a[..., None] * b[..., None, :, :]).sum(-2)


def _unless_all_masked(function: Callable[..., Array], there: float) -> Callable[..., Array]:
    """A row that is all -inf gives `there`. Attention zeroes it, and needs a finite derivative."""

    def guarded(x: Array, axes: Any, *_: Any) -> Array:
        axes = None if axes == () else axes
        masked = (x == -jnp.inf).all(axes, keepdims=True)
        return jnp.where(masked, there, function(jnp.where(masked, 0, x), axes))

    return guarded


def _clamp(x: Array, low: Any, high: Any) -> Array:
    x = x if low is None else jnp.where(x < low, low, x)
    return x if high is None else jnp.where(x > high, high, x)


def _scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else jnp.multiply(x, factor)


def _reduction(function: Callable[..., Array]) -> Callable[..., Array]:
    """No axes means all of them. The result's axes of length 1 are put back by the caller."""
    return lambda x, axes=None, keep=False: function(x, None if axes == () else axes)


def _norm(x: Array, order: float, axes: Any, keep: bool) -> Array:
    if math.isinf(order):
        return (jnp.max if order > 0 else jnp.min)(x * jnp.sign(x), axes)
    return jnp.sum(_power(x * jnp.sign(x), float(order)), axes) ** (1 / order)


def _variance(x: Array, axes: Any, less: Any, keep: bool) -> Array:
    # A rounded mean would leave a constant a tiny variance, at which a root is steep.
    axes = [range(x.ndim)[axis] for axis in axes or range(x.ndim)]
    first = x[tuple(slice(1 if axis in axes else None) for axis in range(x.ndim))]
    return jnp.var(x - first, axes, ddof=1 if less is None else less)


def _standardized(x: Array, axes: Sequence[int], epsilon: float) -> Array:
    centred = x - x.mean(axes, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(axes, keepdims=True) + epsilon)


def _affine(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _channels_last(function: Callable[..., Array]) -> Callable[..., Array]:
    """A CPU is fastest in this layout, and XLA drops the moves between two such operations."""
    return lambda x, *rest: jnp.moveaxis(function(jnp.moveaxis(x, 1, -1), *rest), -1, 1)


def _layer_norm(x: Array, shape: Shape, weight: Array, bias: Array, epsilon: float) -> Array:
    return _affine(_standardized(x, range(x.ndim - len(shape), x.ndim), epsilon), weight, bias)


def _group_norm(x: Array, weight: Array, bias: Array, *sizes: Any) -> Array:
    batch, channels, cells, groups, epsilon = sizes
    grouped = x.reshape(batch, cells, groups, channels // groups)
    return _affine(_standardized(grouped, (1, 3), epsilon).reshape(x.shape), weight, bias)


def _batch_norm(x: Array, weight: Array, bias: Array, *statistics: Any) -> Array:
    mean, variance, _, epsilon = statistics
    return _affine((x - mean) * jax.lax.rsqrt(variance + epsilon), weight, bias)


def _instance_norm(x: Array, weight: Array, bias: Array, *settings: Any) -> Array:
    _, _, epsilon = settings
    return _affine(_standardized(x, range(x.ndim - 1), epsilon), weight, bias)


def _each_axis(values: Sequence[int], axes: int) -> Shape:
    return tuple(values) * axes if len(values) == 1 else tuple(values)


def _convolution(x: Array, weight: Array, bias: Array | None, *settings: Any) -> Array:
    axes, (transposed, _, groups) = x.ndim - 2, settings[3:]
    if transposed:
        raise ValueError("it is a transposed convolution")
    stride, padding, dilation = (_each_axis(values, axes) for values in settings[:3])
    kernel = jnp.moveaxis(weight, (0, 1), (-1, -2))
    square = all(len(set(pair)) == 1 for pair in (stride, padding, kernel.shape[:2]))
    if square and dilation == (1, 1) and groups == 1 and len(kernel) <= 11:
        return _affine(convolve(x, kernel, stride[0], padding[0]), None, bias)
    space = "DHW"[-axes:]
    y = jax.lax.conv_general_dilated(
        x,
        kernel,
        stride,
        [(cells, cells) for cells in padding],
        rhs_dilation=dilation,
        dimension_numbers=(f"N{space}C", f"{space}IO", f"N{space}C"),
        feature_group_count=groups,
    )
    return _affine(y, None, bias)


def _pooling(along: Callable[..., Array]) -> Callable[..., Array]:
    """A pool or a resize of the last two axes, from `along(x, axis, size, *settings)` for one.

    A setting that is a tuple has an entry for each axis.
    """

    def pool(shape: Shape, x: Array, *settings: Any) -> Array:
        if max(*shape[-2:], *x.shape[-2:]) > _MAX_SIDE:
            raise ValueError(f"its maps have a side of more than {_MAX_SIDE}")
        x = jnp.moveaxis(x, -3, -1)
        for side in (-1, -2):
            own = (_each_axis(s or (None,), 2)[side] if type(s) is tuple else s for s in settings)
            x = along(x, x.ndim - 1 + side, shape[side], *own)
        return jnp.moveaxis(x, -1, -3)

    return pool


def _first_largest(cells: Sequence[Array]) -> Array:
    return functools.reduce(lambda a, b: jnp.where((b > a) | jnp.isnan(b), b, a), cells)


def _max_pool(x: Array, axis: int, size: int, *settings: Any) -> Array:
    window, stride, padding, dilation, _ = settings
    if window > _MAX_WINDOW:
        raise ValueError(f"its window is wider than {_MAX_WINDOW}")
    stride = stride or window
    span = (size - 1) * stride + 1
    sides = [(0, 0, 0)] * x.ndim
    sides[axis] = (padding, span + (window - 1) * dilation - x.shape[axis] - padding, 0)
    x = jax.lax.pad(x, jnp.asarray(-jnp.inf, x.dtype), sides)
    starts = range(0, window * dilation, dilation)
    return _first_largest([jax.lax.slice_in_dim(x, i, i + span, stride, axis) for i in starts])


def _adaptive_windows(cells: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    places = np.arange(size)
    return places * cells // size, -(-(places + 1) * cells // size)


def _adaptive_max_pool(x: Array, axis: int, size: int, _: int) -> Array:
    start, end = _adaptive_windows(x.shape[axis], size)
    cells = np.minimum(start[:, None] + np.arange((end - start).max()), end[:, None] - 1)
    windows = jnp.take(x, cells, axis)
    return _largest(windows, axis + 1)


def _largest(x: Array, axis: int) -> Array:
    if not _is_float(x):
        return x.max(axis)
    first = jnp.argmax(x, axis, keepdims=True)
    return jnp.take_along_axis(x, first, axis).squeeze(axis)


def _place_of(extreme: Callable[..., Array]) -> Callable[..., Array]:
    """The first place of the largest or the least."""

    def place(x: Array, axis: int | None = None, keep: bool = False) -> Array:
        x, axis = (x.ravel(), 0) if axis is None or not x.ndim else (x, range(x.ndim)[axis])
        if not _is_float(x):  # JAX's search would narrow 64-bit integers
            return jax.lax.argmax(x == extreme(x, axis, keepdims=True), axis, jnp.int32)
        return jax.lax.argmax(x if extreme is jnp.max else -x, axis, jnp.int32)

    return place


def _mixed(x: Array, axis: int, weights: np.ndarray) -> Array:
    return jnp.moveaxis(jnp.tensordot(x, weights.astype(np.float32), (axis, 1)), -1, axis)


def _within(cells: int, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    return (start[:, None] <= np.arange(cells)) & (np.arange(cells) < end[:, None])


def _average_pool(x: Array, axis: int, size: int, *settings: Any) -> Array:
    window, stride, padding, _, count_padding, divisor = settings
    start = np.arange(size) * (stride or window) - padding
    end = np.minimum(start + window, x.shape[axis] + padding)
    inside = _within(x.shape[axis], start, end)
    count = (end - start) if count_padding else inside.sum(1)
    return _mixed(x, axis, inside / (divisor**0.5 if divisor else count[:, None]))


def _adaptive_average_pool(x: Array, axis: int, size: int, _: int) -> Array:
    inside = _within(x.shape[axis], *_adaptive_windows(x.shape[axis], size))
    return _mixed(x, axis, inside / inside.sum(1, keepdims=True))


def _nearest(x: Array, axis: int, size: int, _: int | None, factor: float | None) -> Array:
    step = np.float32(1 / factor if factor else x.shape[axis] / size)
    places = np.arange(size, dtype=np.float32) * step
    return jnp.take(x, np.minimum(places.astype(int), x.shape[axis] - 1), axis)


def _nearest_map(shape: Shape, x: Array, size: Any, factors: Sequence[float] | None) -> Array:
    """For a small map, PyTorch ignores a factor that only keeps or doubles a side's length."""
    if factors and sum(shape[-2:]) <= 128:
        sides = zip(factors, shape[-2:], x.shape[-2:], strict=True)
        factors = tuple(new / old if new in (old, 2 * old) else given for given, new, old in sides)
    return _pooling(_nearest)(shape, x, size, factors)


def _bilinear(x: Array, axis: int, size: int, _: Any, corners: bool, factor: float | None) -> Array:
    if size == (cells := x.shape[axis]):  # whatever the factor
        return x
    centres = (np.arange(size) + 0.5) / (factor or size / cells) - 0.5
    places = np.linspace(0, cells - 1, size) if corners else np.clip(centres, 0, cells - 1)
    return _mixed(x, axis, np.maximum(1 - np.abs(places[:, None] - np.arange(cells)), 0))


def _at(x: Array, axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * range(x.ndim)[axis], index)


def _along(index: Array, axis: int) -> tuple[Array, ...]:
    places = list(jnp.indices(index.shape, sparse=True))
    places[axis] = index
    return tuple(places)


def _scatter(x: Array, axis: int, index: Array, values: Any) -> Array:
    used = values[tuple(map(slice, index.shape))] if jnp.ndim(values) else values
    return x.at[_along(index, axis)].set(used)


def _indices(given: Sequence[Array | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if index is None else index for index in given)


def _index_put(x: Array, given: Sequence[Array | None], values: Array, add: bool) -> Array:
    mask = given[0]
    if len(given) == 1 and mask is not None and mask.dtype == bool and not values.ndim and not add:
        return jnp.where(jnp.expand_dims(mask, range(mask.ndim, x.ndim)), values, x)
    place = x.at[_indices(given)]
    return place.add(values) if add else place.set(values)


def _pad(x: Array, cells: Sequence[int], value: float) -> Array:
    sides = [(*pair, 0) for pair in zip(cells[::2], cells[1::2], strict=True)]
    sides += [(0, 0, 0)] * (x.ndim - len(sides))
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), sides[::-1])


_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh ceil cos cosh exp expm1 floor fmod isinf isnan log "
    "log10 log1p log2 logical_and logical_not logical_or logical_xor bitwise_and bitwise_not "
    "bitwise_or bitwise_xor maximum minimum remainder round sign sin sinh sqrt tan tanh trunc "
    "where flip"
)

# The result is reshaped to the recorded shape, so these only need to give its numbers in order.
OPERATIONS: dict[str, Callable[..., Array]] = {
    **{name: getattr(jnp, name) for name in _SAME_NAME.split()},
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg")},
    "abs": lambda x: x * jnp.sign(x),
    "add": lambda a, b, alpha: a + _scaled(b, alpha),
    "sub": lambda a, b, alpha: a - _scaled(b, alpha),
    "mul": jnp.multiply,
    "div": _divide,
    "pow": _power,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": jax.lax.rsqrt,
    "erf": jax.scipy.special.erf,
    "clamp": _clamp,
    # Nonlinearities
    "relu": jax.nn.relu,
    "sigmoid": jax.nn.sigmoid,
    "hardtanh": lambda x, low, high: jnp.where(x <= low, low, jnp.where(x >= high, high, x)),
    "leaky_relu": lambda x, slope: jnp.where(x > 0, x, _scaled(x, slope)),
    "elu": lambda x, alpha, scale, inner: (
        scale * jnp.where(x > 0, x, alpha * jnp.expm1(inner * _clamp(x, None, 0)))
    ),
    "gelu": lambda x, approximate: jax.nn.gelu(x, approximate == "tanh"),
    "softplus": lambda x, beta, linear: jnp.where(
        _scaled(x, beta) > linear, x, jax.nn.softplus(_scaled(x, beta)) / beta
    ),
    "mish": jax.nn.mish,
    "_softmax": _unless_all_masked(jax.nn.softmax, jnp.nan),
    "_log_softmax": _unless_all_masked(jax.nn.log_softmax, jnp.nan),
    # Reductions. "name.1" is an operation's second result.
    **{
        name: _reduction(getattr(jnp, name))
        for name in ("sum", "mean", "prod", "any", "amax", "amin")
    },
    "max": lambda x, axis=None, keep=False: x.max() if axis is None else _largest(x, axis),
    "min": lambda x, axis=None, keep=False: (
        x.min(axis) if axis is None or not _is_float(x) else -_largest(-x, axis)
    ),
    **dict.fromkeys(("argmax", "max.1"), _place_of(jnp.max)),
    **dict.fromkeys(("argmin", "min.1"), _place_of(jnp.min)),
    "logsumexp": _unless_all_masked(functools.partial(jax.nn.logsumexp, keepdims=True), -jnp.inf),
    "var": _variance,
    "var_mean": _variance,
    "var_mean.1": lambda x, axes, *_: x.mean(axes or None),
    "linalg_vector_norm": _norm,
    "cumsum": jnp.cumsum,
    # Layers
    "mm": _product,
    "bmm": _product,
    "addmm": lambda bias, a, b, beta, alpha: _scaled(a @ b, alpha) + _scaled(bias, beta),
    "convolution": _channels_last(_convolution),
    "embedding": lambda table, index, *_: jnp.take(table, index, axis=0),
    "native_layer_norm": _layer_norm,
    "native_group_norm": _channels_last(_group_norm),
    "_native_batch_norm_legit_no_training": _channels_last(_batch_norm),
    "_native_batch_norm_legit": _channels_last(_instance_norm),
    # Moving numbers about
    **dict.fromkeys(("view", "squeeze", "unsqueeze", "_to_copy"), lambda x, *_: x),
    "permute": jnp.transpose,
    "diagonal": jnp.diagonal,
    "slice": lambda x, axis, *bounds: x[_at(x, axis, slice(*bounds))],
    "select": lambda x, axis, index: x[_at(x, axis, index)],
    "cat": lambda parts, axis: jnp.concatenate([part for part in parts if part.size], axis),
    "repeat": jnp.tile,
    "constant_pad_nd": _pad,
    "index": lambda x, given: x[_indices(given)],
    "index_put": _index_put,
    "index_select": lambda x, axis, index: jnp.take(x, index, axis),
    "gather": lambda x, axis, index, _: x[_along(index, axis)],
    "scatter": _scatter,
    "slice_scatter": lambda x, y, axis, *bounds: x.at[_at(x, axis, slice(*bounds))].set(y),
    "select_scatter": lambda x, y, axis, index: x.at[_at(x, axis, index)].set(y),
}

# These take the recorded shape of their result first.
SHAPED_OPERATIONS: dict[str, Callable[..., Array]] = {
    "expand": lambda shape, x, *_: jnp.broadcast_to(x, shape),
    "copy": lambda shape, _, x, *__: jnp.broadcast_to(x, shape),
    "full": lambda shape, _, value: jnp.full(shape, value),
    "full_like": lambda shape, _, value: jnp.full(shape, value),
    "scalar_tensor": jnp.full,
    "empty": lambda shape, _: jnp.zeros(shape),
    "arange": lambda shape, start, _, step: start + step * jnp.arange(*shape),
    "max_pool2d_with_indices": _pooling(_max_pool),
    "adaptive_max_pool2d": _pooling(_adaptive_max_pool),
    "avg_pool2d": _pooling(_average_pool),
    "_adaptive_avg_pool2d": _pooling(_adaptive_average_pool),
    "upsample_nearest2d": _nearest_map,
    "upsample_bilinear2d": _pooling(_bilinear),
}

REARRANGING = {"view", "squeeze", "unsqueeze", "permute", "slice", "select", "expand", "flip"}
PRODUCTS = {"mm", "bmm", "addmm", "convolution"}
ON_MAPS = {"convolution", *(name for name in SHAPED_OPERATIONS if "2d" in name)}
