"""The Fisher geometry within each state of a bank.

Every function takes a readout, which maps one activation to its action distribution, and a bank
`h` of activations along axis 0. `context`, a pytree with a row for each state, is passed on as
`readout(h, context)` and held fixed. F is the Fisher matrix with respect to the activation.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_array, as_float, as_mask, cosine, for_each_state, ratio, unit
from gmjax.kernels.categorical import Categorical
from gmjax.kernels.chunking import (
    MAX_RESULT_BYTES,
    checked,
    one_direction,
    over_bank,
    require_fit,
    trace_only,
    whole_factor,
)
from gmjax.kernels.local import Local, Site
from gmjax.kernels.readouts import Readout

Bank = Float[ArrayLike, "n *site"]


class Decomposition(NamedTuple):
    """Q = gain x displacement, where displacement = |delta|^2 trace / d."""

    q: Float[Array, " n"]
    gain: Float[Array, " n"]
    displacement: Float[Array, " n"]
    trace: Float[Array, " n"]


class Calibration(NamedTuple):
    """The exact KL at each fraction t of an edit, and its local approximation t^2 Q / 2."""

    kl: Float[Array, "n t"]
    quadratic: Float[Array, "n t"]


def fisher_q(readout: Readout, h: Bank, delta: Bank, context: Any = None) -> Float[Array, " n"]:
    """Q = delta' F delta, twice the KL that a small `delta` causes (Definition 5).

    >>> print(fisher_q(Categorical, jnp.zeros((1, 2)), jnp.array([[1.0, -1.0]])).round(3))
    [1.]
    """
    h, context, delta = checked(readout, h, context, delta=delta)
    return over_bank(_q, one_direction, readout, h, context, (delta,))


def _q(state: Local, delta: Array) -> Array:
    return jnp.sum((state.scale * state.times(delta)) ** 2)


def fisher_cosine(
    readout: Readout, h: Bank, a: Bank, b: Bank, context: Any = None
) -> Float[Array, " n"]:
    """a'Fb / sqrt(a'Fa b'Fb) (Definition 7); NaN where the policy does not read `a` or `b`."""
    h, context, a, b = checked(readout, h, context, a=a, b=b)
    return over_bank(_cosine, one_direction, readout, h, context, (a, b))


def _cosine(state: Local, a: Array, b: Array) -> Array:
    return cosine(state.times(a), state.times(b))


def fisher_trace(readout: Readout, h: Bank, context: Any = None) -> Float[Array, " n"]:
    """tr F. Over the site's size d, it is the sensitivity to an average unit direction."""
    h, context = checked(readout, h, context)
    return over_bank(_trace, trace_only, readout, h, context)


def _trace(state: Local) -> Array:
    return state.trace() * state.scale * state.scale


def fisher_decomposition(
    readout: Readout, h: Bank, delta: Bank, context: Any = None
) -> Decomposition:
    """Q, the relative gain G, the displacement in Fisher units D_F, and tr F (Definition 6).

    The gain is NaN where `delta` or F is zero.
    """
    h, context, delta = checked(readout, h, context, delta=delta)
    return over_bank(_decomposition, trace_only, readout, h, context, (delta,))


def _decomposition(state: Local, delta: Array) -> Decomposition:
    return _decomposed(state, delta, state.times(delta), state.trace())


def _decomposed(state: Local, delta: Array, response: Array, trace: Array) -> Decomposition:
    length = unit(as_float(delta).ravel())[1]
    per_unit = jnp.sum((response / jnp.where(length == 0, 1, length)) ** 2)
    return Decomposition(
        q=jnp.sum((state.scale * response) ** 2),
        gain=ratio(per_unit, jnp.where(length == 0, 0, trace / delta.size)),
        displacement=(length * state.scale) ** 2 * (trace / delta.size),
        trace=trace * state.scale * state.scale,
    )


def fisher_factor(
    readout: Readout, h: Bank, context: Any = None, *, max_bytes: int = MAX_RESULT_BYTES
) -> Float[Array, "n rows d"]:
    """L with F = L'L, over the flattened site.

    It has a row for each action, and a second for each if a Gaussian's std depends on `h`.
    """
    h, context = checked(readout, h, context)
    one = jax.eval_shape(lambda: over_bank(_factor, whole_factor, readout, h[:0], _none(context)))
    require_fit("Fisher factors", (len(h), *one.shape[1:]), h, max_bytes, "pass fewer states")
    return over_bank(_factor, whole_factor, readout, h, context)


def _none(context: Any) -> Any:
    return jax.tree.map(lambda x: x[:0], context)


def _factor(state: Local) -> Array:
    return state.scale * state.factor().reshape(state.site.rows, state.site.size)


def fisher_matrix(
    readout: Readout, h: Bank, context: Any = None, *, max_bytes: int = MAX_RESULT_BYTES
) -> Float[Array, "n d d"]:
    """F over the flattened site (Definition 4). No other kernel needs it."""
    h, context = checked(readout, h, context)
    d = math.prod(h.shape[1:])
    advice = "fisher_factor gives L with F = L'L, at actions x d numbers a state"
    require_fit("Fisher matrices", (len(h), d, d), h, max_bytes, advice)
    return over_bank(_matrix, _whole_matrix, readout, h, context)


def _whole_matrix(site: Site) -> int:
    return max(site.size**2, whole_factor(site))


def _matrix(state: Local) -> Array:
    factor = _factor(state)
    return factor.T @ factor


def fisher_spectrum(readout: Readout, h: Bank, context: Any = None) -> Float[Array, "n rank"]:
    """The largest min(rows of L, d) eigenvalues of F, in falling order. The rest are zero."""
    h, context = checked(readout, h, context)
    return over_bank(_spectrum, whole_factor, readout, h, context)


def _spectrum(state: Local) -> Array:
    factor = state.factor().reshape(state.site.rows, state.site.size)
    return (state.scale * jnp.linalg.svd(factor, compute_uv=False)) ** 2


def calibration(
    readout: Readout, h: Bank, delta: Bank, fractions: Float[ArrayLike, " t"], context: Any = None
) -> Calibration:
    """KL(policy at h || policy at h + t delta) beside t^2 Q / 2, for each t in `fractions`."""
    h, context, delta = checked(readout, h, context, delta=delta)
    fractions = as_array(fractions)
    if fractions.ndim != 1:
        raise InputError(f"fractions must be a list of numbers, got shape {fractions.shape}")
    return over_bank(_calibration, one_direction, readout, h, context, (delta,), (fractions,))


def _calibration(state: Local, delta: Array, fractions: Array) -> Calibration:
    # One compiled body reads the base and every edit, so an edit of zero has a KL of exactly 0.
    steps = jnp.concatenate([jnp.zeros(1, state.h.dtype), fractions.astype(state.h.dtype)])
    path = jax.lax.map(lambda t: state.read(state.h + t * as_float(delta)), steps)
    exact = path[:1].kl(path[1:])
    return Calibration(exact, steps[1:] ** 2 * _q(state, delta) / 2)


def selection_derivative(
    readout: Readout,
    h: Bank,
    delta: Bank,
    goal_mask: Bool[ArrayLike, "#n actions"],
    proxy_mask: Bool[ArrayLike, "#n actions"],
    context: Any = None,
    *,
    normalize: bool = False,
) -> Float[Array, " n"]:
    """The derivative along `delta` of P(goal actions) - P(proxy actions) (Definition 8).

    With `normalize` it is per unit length of `delta`, and NaN where `delta` is zero.
    """
    h, context, delta = checked(readout, h, context, delta=delta)
    goal, proxy = as_mask("goal_mask", goal_mask), as_mask("proxy_mask", proxy_mask)
    shape = (len(h), goal.shape[-1] if goal.ndim else 1)
    masks = for_each_state("goal_mask", goal, shape), for_each_state("proxy_mask", proxy, shape)
    measure = _selection_per_unit if normalize else _selection
    return over_bank(measure, one_direction, readout, h, context, (delta, *masks))


def _selection(state: Local, delta: Array, goal: Array, proxy: Array) -> Array:
    if state.policy.kind != Categorical.kind:
        raise InputError(
            "selection_derivative needs a Categorical policy; for a Gaussian, "
            "use continuous_signed_follow"
        )
    if len(goal) != state.site.actions:
        raise InputError(f"the masks have {len(goal)} actions, the policy {state.site.actions}")
    # The derivative of an expectation is the covariance with the change of the logits.
    contrast = Categorical(goal.astype(state.scale.dtype) - proxy.astype(state.scale.dtype))
    return jnp.sum(state.whiten(contrast) * state.times(delta)) * state.scale * state.scale


def _selection_per_unit(state: Local, delta: Array, goal: Array, proxy: Array) -> Array:
    return ratio(_selection(state, delta, goal, proxy), unit(as_float(delta).ravel())[1])


def edit_geometry(
    readout: Readout,
    h: Bank,
    deltas: Float[ArrayLike, "n edits *site"],
    fractions: Float[ArrayLike, " t"],
    goal_masks: Bool[ArrayLike, "n edits actions"],
    proxy_mask: Bool[ArrayLike, "n actions"],
    context: Any = None,
) -> tuple[Decomposition, Calibration, Float[Array, "n edits"]]:
    """`fisher_decomposition`, `calibration` and `selection_derivative` (NaN unless Categorical).

    A state's edits share its trace, and each passes a readout's affine layer only once.
    """
    h, context = checked(readout, h, context)
    per_state = deltas, goal_masks, proxy_mask
    return over_bank(_edits, trace_only, readout, h, context, per_state, (as_array(fractions),))


def _edits(state: Local, deltas: Array, goals: Array, proxy: Array, fractions: Array) -> Any:
    trace, affine = state.trace(), state.site.affine
    narrow = state if affine is None else state.after_affine()

    def one(delta: Array, goal: Array) -> tuple[Decomposition, Calibration, Array]:
        seen = delta if affine is None else as_float(delta) @ affine.weight
        selection = jnp.full_like(trace, jnp.nan)
        if narrow.policy.kind == Categorical.kind:
            selection = _selection(narrow, seen, goal, proxy)
        parts = _decomposed(narrow, delta, narrow.times(seen), trace)
        return parts, _calibration(narrow, seen, fractions), selection

    return jax.lax.map(lambda edit: one(*edit), (deltas, goals))
