"""Where the sensitivity lies in a site with space and channels: the diagonal of the Fisher."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_float, as_mask, flat, for_each_state, ratio, unit
from gmjax.kernels.chunking import checked, over_bank, whole_factor
from gmjax.kernels.local import Local
from gmjax.kernels.readouts import Readout


def channel_sensitivity(
    readout: Readout,
    h: Float[ArrayLike, "n *space channels"],
    delta: Float[ArrayLike, "n *space channels"] | None = None,
    context: Any = None,
) -> Float[Array, "n channels"]:
    """Each channel's part of tr F or, given `delta`, the Q of `delta` kept to that channel.

    The parts of the trace sum to it. The channels' Q do not sum to Q, because channels interact.
    """
    if delta is None:
        h, context = checked(readout, h, context)
        return over_bank(_channel_trace, whole_factor, readout, h, context)
    h, context, delta = checked(readout, h, context, delta=delta)
    return over_bank(_channel_q, whole_factor, readout, h, context, (delta,))


def _diagonal(state: Local) -> Array:
    return jnp.sum(state.factor() ** 2, axis=0)


def _channel_trace(state: Local) -> Array:
    diagonal = _diagonal(state).reshape(-1, state.h.shape[-1])
    return jnp.sum(diagonal, axis=0) * state.scale * state.scale


def _channel_q(state: Local, delta: Array) -> Array:
    terms = (state.factor() * as_float(delta)[None]).reshape(state.site.rows, -1, delta.shape[-1])
    return jnp.sum((state.scale * jnp.sum(terms, axis=1)) ** 2, axis=0)


def saliency(
    readout: Readout,
    h: Float[ArrayLike, "n height width channels"],
    context: Any = None,
    *,
    normalize: bool = False,
) -> Float[Array, "n height width"]:
    """The diagonal of F, summed over each pixel's channels (Definition 9).

    With `normalize` each map sums to 1, and survives a policy so sharp that F rounds to zero.
    """
    h, context = checked(readout, h, context)
    if h.ndim != 4:
        raise InputError(
            f"saliency needs h of shape (states, height, width, channels), got {h.shape}"
        )
    return over_bank(_shares if normalize else _saliency, whole_factor, readout, h, context)


def _saliency(state: Local) -> Array:
    return jnp.sum(_diagonal(state), axis=-1) * state.scale * state.scale


def _shares(state: Local) -> Array:
    values = jnp.sum(_diagonal(state), axis=-1)
    return ratio(values, jnp.sum(values))


def enrichment(
    saliency: Float[ArrayLike, "n height width"], region_mask: Bool[ArrayLike, "#n height width"]
) -> Float[Array, " n"]:
    """The mean saliency in a region over that of the whole map; NaN if either is empty."""
    return _enrichment(as_float(saliency), as_mask("region_mask", region_mask))


@jax.jit
def _enrichment(saliency: Array, region: Array) -> Array:
    if saliency.ndim != 3:
        raise InputError(f"saliency must have shape (states, height, width), got {saliency.shape}")
    region = flat(for_each_state("region_mask", region, saliency.shape))
    values = unit(flat(saliency))[0]
    inside = jnp.sum(jnp.where(region, values, 0), axis=-1)
    area = jnp.sum(region, axis=-1, dtype=values.dtype)
    return ratio(inside * region.shape[-1], jnp.sum(values, axis=-1) * area)
