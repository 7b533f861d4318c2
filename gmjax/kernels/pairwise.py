"""Cosines between states, each of which has its own direction and its own Fisher metric."""

from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import HIGHEST, as_banks, as_float, count_states, flat, unit
from gmjax.kernels.chunking import (
    MAX_RESULT_BYTES,
    checked,
    full_precision,
    in_chunks,
    require_fit,
    whole_factor,
)
from gmjax.kernels.compiled import run_compiled
from gmjax.kernels.fisher import Bank
from gmjax.kernels.local import Local, Site
from gmjax.kernels.readouts import Readout


def pairwise_fisher_cosine(
    readout: Readout,
    h: Bank,
    directions: Bank,
    metric: Literal["pooled", "averaged"] = "pooled",
    context: Any = None,
    *,
    max_bytes: int = MAX_RESULT_BYTES,
) -> Float[Array, "n n"]:
    """The Fisher cosine (Definition 7) of directions i and j, for all pairs of states.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        directions: The direction d(s) of each state.
        metric: "pooled" takes one cosine under (F_i + F_j) / 2. "averaged" takes one under F_i and
            one under F_j, and averages them.
        context: The readout's second argument, a row for each state, if it takes one.
        max_bytes: A larger result is refused.

    Returns:
        A symmetric matrix; NaN where a metric does not read one of the directions.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.pairwise_fisher_cosine(readout, h, [[1, 5], [-1, 5]])[0].round(3))
    [ 1. -1.]
    """
    if metric not in ("pooled", "averaged"):
        raise InputError(f"metric must be 'pooled' or 'averaged', got {metric!r}")
    h, context, directions = checked(readout, h, context, directions=directions)
    n = count_states(h=h, directions=directions, context=context)
    require_fit("all-pairs cosines", (n, n), h, max_bytes, "pass fewer states")
    return run_compiled(_pairwise, (metric,), readout, h, context, directions)


def pairwise_euclidean_cosine(
    directions: Bank, *, max_bytes: int = MAX_RESULT_BYTES
) -> Float[Array, "n n"]:
    """The ordinary cosine d_i'd_j / (|d_i| |d_j|), for all pairs of states.

    Args:
        directions: The direction d(s) of each state.
        max_bytes: A larger result is refused.

    Returns:
        A symmetric matrix; NaN in the row and column of a zero direction.

    >>> print(kernels.pairwise_euclidean_cosine([[1, 0], [3, 4]])[0].round(3))
    [1.  0.6]
    """
    (directions,) = as_banks(directions=directions)
    n = len(directions)
    require_fit("all-pairs cosines", (n, n), directions, max_bytes, "pass fewer states")
    return _pairwise_euclidean(directions)


@jax.jit
def _pairwise_euclidean(directions: Array) -> Array:
    rows, lengths = unit(flat(as_float(directions)))
    cosines = jnp.clip(jnp.matmul(rows, rows.T, precision=HIGHEST), -1, 1)
    return jnp.where((lengths == 0)[:, None] | (lengths == 0)[None], jnp.nan, cosines)


def _pairwise(metric: str, readout: Readout, h: Array, context: Any, directions: Array) -> Array:
    with full_precision():
        site = Site(readout, h, context)
        n = count_states(h=h, directions=directions, context=context)
        directions = jnp.broadcast_to(flat(as_float(directions)), (n, site.size))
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
        footprint = max(whole_factor(inner), site.width, site.rows * n)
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
