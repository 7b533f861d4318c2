"""Fisher cosines between states, each of which has its own metric and its own direction."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_float, flat, unit
from gmjax.kernels.chunking import (
    MAX_RESULT_BYTES,
    checked,
    full_precision,
    in_chunks,
    require_fit,
    whole_factor,
)
from gmjax.kernels.fisher import Bank
from gmjax.kernels.local import Local, Site
from gmjax.kernels.readouts import Readout, Traceable


def pairwise_fisher_cosine(
    readout: Readout,
    h: Bank,
    directions: Bank,
    metric: Literal["pooled", "averaged"] = "pooled",
    context: Any = None,
    *,
    max_bytes: int = MAX_RESULT_BYTES,
) -> Float[Array, "n n"]:
    """The Fisher cosine of directions i and j, for all pairs of states.

    "pooled" takes one cosine under (F_i + F_j) / 2. "averaged" takes one under F_i and one under
    F_j, and averages them. The result is NaN where a metric does not read one of the directions.
    """
    if metric not in ("pooled", "averaged"):
        raise InputError(f"metric must be 'pooled' or 'averaged', got {metric!r}")
    h, context, directions = checked(readout, h, context, directions=directions)
    require_fit("all-pairs cosines", (len(h), len(h)), h, max_bytes, "pass fewer states")
    return _pairwise(metric, Traceable(readout), h, context, directions)


@functools.partial(jax.jit, static_argnums=0)
def _pairwise(
    metric: str, traceable: Traceable, h: Array, context: Any, directions: Array
) -> Array:
    with full_precision():
        site = Site(traceable.readout, h, context)
        directions = flat(as_float(directions))
        if site.affine is not None:
            directions = directions @ site.affine.weight

        def row(h: Array, context: Any, own: Array) -> tuple[Array, Array]:
            """Under this state's metric: each direction's cosine with its own, and log length."""
            state = Local(site, h, context)
            if site.affine is not None:
                state = state.after_affine()
            factor = state.factor().reshape(site.rows, len(own))
            seen, lengths = unit(jnp.einsum("ad,nd->an", factor, directions), axis=0)
            cosines = jnp.sum(unit(factor @ own)[0][:, None] * seen, axis=0)
            log_lengths = jnp.log(jnp.where(lengths == 0, 1, lengths)) + state.log_scale
            return cosines, jnp.where(lengths == 0, -jnp.inf, log_lengths)

        inner = site if site.affine is None else site.after
        footprint = max(whole_factor(inner), site.width, site.rows * len(h))
        cosines, other = in_chunks(row, footprint, h, context, directions)

    # Entry (i, j) is state i's part of the pair, and entry (j, i) state j's.
    own = jnp.diagonal(other)
    if metric == "averaged":
        unread = jnp.isneginf(other) | jnp.isneginf(own)[:, None]
        parts = cosines / 2
    else:
        unread = jnp.isneginf(other) & jnp.isneginf(own)[None, :]
        parts = cosines * _share(own[:, None], other.T) * _share(other, own[None, :])
    parts = jnp.where(unread, jnp.nan, parts)
    return jnp.clip(parts + parts.T, -1, 1)


def _share(log_a: Array, log_b: Array) -> Array:
    """a / hypot(a, b) from logarithms, as states can differ in sharpness by more than a float."""
    no_a, no_b = jnp.isneginf(log_a), jnp.isneginf(log_b)
    gap = jnp.where(no_a | no_b, 0, log_a - log_b)
    return jnp.where(no_a, 0, jnp.where(no_b, 1, jnp.exp(jax.nn.log_sigmoid(2 * gap) / 2)))
