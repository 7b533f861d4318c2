"""Where the sensitivity lies in a site with space and channels: the diagonal of the Fisher."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_banks, as_float, as_mask, flat, ratio, unit
from gmjax.kernels.chunking import checked, over_bank, some_rows
from gmjax.kernels.fisher import Bank
from gmjax.kernels.local import Local
from gmjax.kernels.readouts import Readout


def channel_sensitivity(
    readout: Readout,
    h: Bank,
    delta: Bank | None = None,
    context: Any = None,
) -> Float[Array, "n channels"]:
    """Each channel's part of tr F or, given `delta`, the Q of `delta` kept to that channel.

    The parts of the trace sum to it. The channels' Q do not sum to Q, because channels interact.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state, with the channels last.
        delta: The change of each activation.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        One number for each state and channel.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.channel_sensitivity(readout, h))
    [[4. 0.]]
    """
    if delta is None:
        h, context = checked(readout, h, context)
        return over_bank(_channel_trace, some_rows, readout, h, context)
    h, context, delta = checked(readout, h, context, delta=delta)
    return over_bank(_channel_q, some_rows, readout, h, context, (delta,))


def _diagonal(state: Local) -> Array:
    return state.summed(lambda rows: jnp.sum(rows**2, axis=0))


def _channel_trace(state: Local) -> Array:
    diagonal = _diagonal(state).reshape(-1, state.h.shape[-1])
    return jnp.sum(diagonal, axis=0) * state.scale * state.scale


def _channel_q(state: Local, delta: Array) -> Array:
    def squares(rows: Array) -> Array:
        terms = (rows * as_float(delta)[None]).reshape(len(rows), -1, delta.shape[-1])
        return jnp.sum((state.scale * jnp.sum(terms, axis=1)) ** 2, axis=0)

    return state.summed(squares)


def saliency(
    readout: Readout,
    h: Float[ArrayLike, "#n height width channels"],
    context: Any = None,
    *,
    normalize: bool = False,
) -> Float[Array, "n height width"]:
    """S(x), the diagonal of F summed over each pixel's channels (Definition 9).

    Args:
        readout: Maps one activation to its action distribution.
        h: Images or feature maps, one for each state.
        context: The readout's second argument, a row for each state, if it takes one.
        normalize: Make each map sum to 1. That survives a policy so sharp that F rounds to zero.

    Returns:
        A map for each state.

    >>> readout = lambda image: kernels.Gaussian(image[0, 0], 1.0)
    >>> print(kernels.saliency(readout, jnp.zeros((1, 1, 2, 3))))
    [[[3. 0.]]]
    """
    h, context = checked(readout, h, context)
    if h.ndim != 4:
        raise InputError(
            f"saliency needs h of shape (states, height, width, channels), got {h.shape}"
        )
    return over_bank(_shares if normalize else _saliency, some_rows, readout, h, context)


def _saliency(state: Local) -> Array:
    return jnp.sum(_diagonal(state), axis=-1) * state.scale * state.scale


def _shares(state: Local) -> Array:
    values = jnp.sum(_diagonal(state), axis=-1)
    return ratio(values, jnp.sum(values))


def enrichment(
    saliency: Bank, region_mask: Bool[ArrayLike, "... height width"]
) -> Float[Array, " n"]:
    """E_R, the mean saliency in a region over that of the whole map (Definition 9).

    Args:
        saliency: A map for each state.
        region_mask: The region, as a boolean mask over a map.

    Returns:
        The ratio for each state; NaN if the region is empty or the map is zero.

    >>> print(kernels.enrichment(jnp.array([[[1.0, 0.0]]]), jnp.array([[True, False]])))
    [2.]
    """
    region = as_mask("region_mask", region_mask)
    return _enrichment(*as_banks(saliency=as_float(saliency), region_mask=region))


@jax.jit
def _enrichment(saliency: Array, region: Array) -> Array:
    if saliency.ndim != 3:
        raise InputError(f"saliency must have shape (states, height, width), got {saliency.shape}")
    region = flat(region)
    values = unit(flat(saliency))[0]
    inside = jnp.sum(jnp.where(region, values, 0), axis=-1)
    area = jnp.sum(region, axis=-1, dtype=values.dtype)
    return ratio(inside * region.shape[-1], jnp.sum(values, axis=-1) * area)
