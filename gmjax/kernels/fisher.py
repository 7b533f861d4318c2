"""The Fisher geometry within each state of a bank.

Every function takes a readout, which maps one activation to its action distribution, and a bank
`h` of activations along axis 0. `context`, a pytree with a row for each state, is passed on as
`readout(h, context)` and held fixed. F is the Fisher matrix with respect to the activation. Any
argument may have one row, which then serves all states.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import (
    as_array,
    as_float,
    as_mask,
    cosine,
    count_states,
    flat,
    ratio,
    unit,
)
from gmjax.kernels.categorical import Categorical
from gmjax.kernels.chunking import (
    MAX_RESULT_BYTES,
    checked,
    one_direction,
    over_bank,
    require_fit,
    some_rows,
    trace_only,
    whole_factor,
)
from gmjax.kernels.local import Local, Site
from gmjax.kernels.readouts import Readout

Bank = Float[ArrayLike, "..."]  # (n, *site); or for all states, (1, *site) or (*site,)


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

    Q is local. Over a whole edit the KL can be far from Q / 2; `calibration` shows how far.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        delta: The change of each activation.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        Q for each state.

    >>> one_state, directions = jnp.zeros(2), jnp.array([[1.0, -1.0], [1.0, 1.0]])
    >>> print(kernels.fisher_q(kernels.Categorical, one_state, directions).round(3))
    [1. 0.]
    """
    h, context, delta = checked(readout, h, context, delta=delta)
    return over_bank(_q, one_direction, readout, h, context, (delta,))


def _q(state: Local, delta: Array) -> Array:
    return jnp.sum((state.scale * state.times(delta)) ** 2)


def fisher_cosine(
    readout: Readout, h: Bank, a: Bank, b: Bank, context: Any = None
) -> Float[Array, " n"]:
    """cos_F = a'Fb / sqrt(a'Fa b'Fb): whether two directions move the policy alike.

    This is Definition 7.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        a: A direction in each state.
        b: Another direction in each state.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        The cosine for each state; NaN where the policy does not read `a` or `b`.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.fisher_cosine(readout, h, [1.0, 5.0], [1.0, -5.0]))
    [1.]
    """
    h, context, a, b = checked(readout, h, context, a=a, b=b)
    return over_bank(_cosine, one_direction, readout, h, context, (a, b))


def _cosine(state: Local, a: Array, b: Array) -> Array:
    return cosine(state.times(a), state.times(b))


def fisher_trace(readout: Readout, h: Bank, context: Any = None) -> Float[Array, " n"]:
    """tr F. Over the site's size d, it is the Q of an average unit direction (Definition 6).

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        The trace for each state.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.fisher_trace(readout, h))
    [4.]
    """
    h, context = checked(readout, h, context)
    return over_bank(_trace, trace_only, readout, h, context)


def _trace(state: Local) -> Array:
    return state.trace() * state.scale * state.scale


def fisher_decomposition(
    readout: Readout, h: Bank, delta: Bank, context: Any = None
) -> Decomposition:
    """Q = G D_F: how well a change is aimed, and how large it is (Definition 6).

    The displacement in Fisher units is D_F = |delta|^2 tr F / d. The relative gain G is 1 for an
    average direction.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        delta: The change of each activation.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        `q`, `gain`, `displacement` and `trace` for each state. The gain is NaN where `delta` or F
        is zero.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(*kernels.fisher_decomposition(readout, h, [1.0, 0.0]))
    [4.] [2.] [2.] [4.]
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
    """L with F = L'L: the readout's Jacobian, whitened by the action distribution.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        context: The readout's second argument, a row for each state, if it takes one.
        max_bytes: A larger result is refused.

    Returns:
        L for each state, over the flattened site. It has a row for each action, and a second for
        each if a Gaussian's std depends on `h`.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.fisher_factor(readout, h))
    [[[2. 0.]]]
    """
    h, context = checked(readout, h, context)
    none = jax.tree.map(lambda x: x[:0], (h, context))
    one = jax.eval_shape(lambda: over_bank(_factor, whole_factor, readout, *none)).shape[1:]
    n = count_states(h=h, context=context)
    require_fit("Fisher factors", (n, *one), h, max_bytes, "pass fewer states")
    return over_bank(_factor, whole_factor, readout, h, context)


def _factor(state: Local) -> Array:
    return state.scale * state.factor().reshape(state.site.rows, state.site.size)


def fisher_matrix(
    readout: Readout, h: Bank, context: Any = None, *, max_bytes: int = MAX_RESULT_BYTES
) -> Float[Array, "n d d"]:
    """F = E[g g'], where g is the gradient in h of an action's log-probability (Definition 4).

    No other kernel needs the matrix.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        context: The readout's second argument, a row for each state, if it takes one.
        max_bytes: A larger result is refused.

    Returns:
        F for each state, over the flattened site.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.fisher_matrix(readout, h).tolist())
    [[[4.0, 0.0], [0.0, 0.0]]]
    """
    h, context = checked(readout, h, context)
    d = math.prod(h.shape[1:])
    advice = "fisher_factor gives L with F = L'L, at actions x d numbers a state"
    require_fit("Fisher matrices", (count_states(h=h, context=context), d, d), h, max_bytes, advice)
    return over_bank(_matrix, _whole_matrix, readout, h, context)


def _whole_matrix(site: Site) -> int:
    return max(site.size**2, some_rows(site))


def _matrix(state: Local) -> Array:
    def outer(rows: Array) -> Array:
        scaled = state.scale * flat(rows)
        return scaled.T @ scaled

    return state.summed(outer)


def fisher_spectrum(readout: Readout, h: Bank, context: Any = None) -> Float[Array, "n rank"]:
    """The eigenvalues of F, as the squared singular values of its factor L.

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        The largest min(rows of L, d) for each state, in falling order. The rest are zero.

    >>> readout, h = lambda h: kernels.Gaussian(h[:1], 0.5), jnp.zeros((1, 2))
    >>> print(kernels.fisher_spectrum(readout, h))
    [[4.]]
    """
    h, context = checked(readout, h, context)
    return over_bank(_spectrum, whole_factor, readout, h, context)


def _spectrum(state: Local) -> Array:
    factor = state.factor().reshape(state.site.rows, state.site.size)
    return (state.scale * jnp.linalg.svd(factor, compute_uv=False)) ** 2


def calibration(
    readout: Readout, h: Bank, delta: Bank, fractions: Float[ArrayLike, " t"], context: Any = None
) -> Calibration:
    """KL(policy at h || policy at h + t delta) beside t^2 Q / 2 (Proposition 1).

    Args:
        readout: Maps one activation to its action distribution.
        h: The activations, a row for each state.
        delta: The change of each activation.
        fractions: The fractions t of the change.
        context: The readout's second argument, a row for each state, if it takes one.

    Returns:
        `kl` and `quadratic`, for each state and fraction.

    >>> found = kernels.calibration(kernels.Categorical, jnp.zeros((1, 2)), [4.0, -4.0], [0.1, 1])
    >>> print(found.kl.round(2), found.quadratic.round(2))
    [[0.08 3.31]] [[0.08 8.  ]]
    """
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
    goal_mask: Bool[ArrayLike, "... actions"],
    proxy_mask: Bool[ArrayLike, "... actions"],
    context: Any = None,
    *,
    normalize: bool = False,
) -> Float[Array, " n"]:
    """The derivative along `delta` of C = P(goal actions) - P(proxy actions) (Definition 8).

    Args:
        readout: Maps one activation to a `Categorical`.
        h: The activations, a row for each state.
        delta: The change of each activation.
        goal_mask: The actions that serve the goal, as a boolean mask.
        proxy_mask: The actions that serve the proxy.
        context: The readout's second argument, a row for each state, if it takes one.
        normalize: Divide by the length of `delta`, which gives NaN where that is zero.

    Returns:
        The derivative for each state.

    >>> h, goal = jnp.zeros((1, 2)), jnp.array([True, False])
    >>> print(kernels.selection_derivative(kernels.Categorical, h, [1, 0], goal, ~goal).round(3))
    [0.5]
    """
    h, context, delta = checked(readout, h, context, delta=delta)
    goal, proxy = as_mask("goal_mask", goal_mask), as_mask("proxy_mask", proxy_mask)
    goal, proxy = jnp.atleast_2d(goal, proxy)
    count_states(h=h, delta=delta, context=context, goal_mask=goal, proxy_mask=proxy)
    measure = _selection_per_unit if normalize else _selection
    return over_bank(measure, one_direction, readout, h, context, (delta, goal, proxy))


def _selection(state: Local, delta: Array, goal: Array, proxy: Array) -> Array:
    if state.policy.kind != Categorical.kind:
        raise InputError(
            "selection_derivative needs a Categorical policy; for a Gaussian, "
            "use continuous_signed_follow"
        )
    for mask in (goal, proxy):
        if mask.shape != (state.site.actions,):
            found = " x ".join(map(str, mask.shape))
            raise InputError(f"a mask has {found} actions, the policy {state.site.actions}")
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
