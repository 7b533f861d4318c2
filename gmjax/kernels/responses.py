"""Where an edit moves the policy: measures of a base and an edited action distribution.

They work over any leading axes. A mask is boolean, with the actions on its last axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_float, as_mask, ratio, unit
from gmjax.kernels.categorical import Categorical, growth_of, likeliest, probability_change
from gmjax.kernels.distributions import require_broadcastable, require_same_actions
from gmjax.kernels.gaussian import Gaussian

Mask = Bool[ArrayLike, "*#batch actions"]


class DirectedShareTerms(NamedTuple):
    """The sum of |change of probability| in the set and overall, and the set's base probability."""

    directed_change: Float[Array, "*batch"]
    change: Float[Array, "*batch"]
    directed_mass: Float[Array, "*batch"]


class PushPull(NamedTuple):
    """The change in each set's log odds against the neutral actions."""

    favoured: Float[Array, "*batch"]
    competitor: Float[Array, "*batch"]


def signed_follow(
    p: Categorical, p_edited: Categorical, actions_mask: Mask
) -> Float[Array, "*batch"]:
    """SF = P_edited(A) - P(A): the probability that the edit moves onto a set of actions.

    Args:
        p: The base policy, over any leading axes.
        p_edited: The policy after the edit.
        actions_mask: The set A, as a boolean mask over the actions.

    Returns:
        SF for each state, from -1 to 1.

    >>> p, q = (kernels.Categorical(jnp.log(jnp.array(x))) for x in ([1, 1, 2], [2, 1, 1]))
    >>> first = jnp.array([True, False, False])
    >>> print(f"{kernels.signed_follow(p, q, first):.3f}")
    0.250
    """
    return _signed_follow(*_checked("signed_follow", p, p_edited, actions_mask=actions_mask))


@jax.jit
def _signed_follow(base: Array, edited: Array, mask: Array) -> Array:
    change = probability_change(base, edited)
    inside, outside = jnp.where(mask, change, 0), jnp.where(mask, 0, change)
    # What the set gains the rest loses, so sum the side that has less to cancel.
    use_inside = jnp.sum(jnp.abs(inside), axis=-1) <= jnp.sum(jnp.abs(outside), axis=-1)
    value = jnp.where(use_inside, jnp.sum(inside, axis=-1), -jnp.sum(outside, axis=-1))
    return jnp.where(jnp.any(jnp.isnan(change), axis=-1), jnp.nan, value)


def directed_share_terms(p: Categorical, p_edited: Categorical, mask: Mask) -> DirectedShareTerms:
    """The terms of `directed_share` for each state, to pool or to resample.

    Args:
        p: The base policy, over any leading axes.
        p_edited: The policy after the edit.
        mask: The set A, as a boolean mask over the actions.

    Returns:
        `directed_change`, the sum over A of |change of probability|; `change`, the same sum over
        all actions; and `directed_mass`, P(A).

    >>> p, q = (kernels.Categorical(jnp.log(jnp.array(x))) for x in ([1, 1, 2], [2, 1, 1]))
    >>> first = jnp.array([True, False, False])
    >>> print(jnp.array(kernels.directed_share_terms(p, q, first)).round(3))
    [0.25 0.5  0.25]
    """
    return _directed_share_terms(*_checked("directed_share", p, p_edited, mask=mask))


@jax.jit
def _directed_share_terms(base: Array, edited: Array, mask: Array) -> DirectedShareTerms:
    change = jnp.abs(probability_change(base, edited))
    return DirectedShareTerms(
        jnp.sum(jnp.where(mask, change, 0), axis=-1),
        jnp.sum(change, axis=-1),
        jnp.sum(jnp.where(mask, Categorical(base).probs, 0), axis=-1),
    )


def directed_share(p: Categorical, p_edited: Categorical, mask: Mask) -> Float[Array, ""]:
    """T = (sum of directed changes / sum of changes) / mean P(A); 1 means no direction.

    It is the set's share of the change over its share of the probability. States are pooled, since
    one state's ratio explodes where the set has little probability.

    Args:
        p: The base policy, over any leading axes.
        p_edited: The policy after the edit.
        mask: The set A, as a boolean mask over the actions.

    Returns:
        One number; NaN if nothing changes or the set has no probability.

    >>> p, q = (kernels.Categorical(jnp.log(jnp.array(x))) for x in ([1, 1, 2], [2, 1, 1]))
    >>> first = jnp.array([True, False, False])
    >>> print(f"{kernels.directed_share(p, q, first):.3f}")
    2.000
    """
    directed, change, mass = directed_share_terms(p, p_edited, mask)
    total_change, total_mass = jnp.sum(change), jnp.sum(mass)
    share = jnp.sum(directed) / jnp.where(total_change == 0, 1, total_change)
    return ratio(share * mass.size, jnp.where(total_change == 0, 0, total_mass))


def push_pull(
    p: Categorical, p_edited: Categorical, favoured_mask: Mask, competitor_mask: Mask
) -> PushPull:
    """The change of log(P(set) / P(neutral)) for two sets. Neutral actions are in neither.

    Args:
        p: The base policy, over any leading axes.
        p_edited: The policy after the edit.
        favoured_mask: The actions that the edit should favour, as a boolean mask.
        competitor_mask: The actions that compete with them.

    Returns:
        `favoured` and `competitor` for each state; NaN where the set or the neutral set has no
        allowed action, before or after the edit.

    >>> p, q = (kernels.Categorical(jnp.log(jnp.array(x))) for x in ([1, 1, 2], [2, 1, 1]))
    >>> first = jnp.array([True, False, False])
    >>> print(jnp.array(kernels.push_pull(p, q, first, first[::-1])).round(3))
    [ 0.693 -0.693]
    """
    masks = {"favoured_mask": favoured_mask, "competitor_mask": competitor_mask}
    return _push_pull(*_checked("push_pull", p, p_edited, **masks))


@jax.jit
def _push_pull(base: Array, edited: Array, favoured: Array, competitor: Array) -> PushPull:
    sets = jnp.stack([favoured, competitor, ~(favoured | competitor)])
    base, edited = jnp.where(sets, base[None], -jnp.inf), jnp.where(sets, edited[None], -jnp.inf)
    empty = jnp.all(jnp.isneginf(base), axis=-1) | jnp.all(jnp.isneginf(edited), axis=-1)
    base, edited = jnp.where(empty[..., None], 0, base), jnp.where(empty[..., None], 0, edited)

    # The change of each set's log-sum-exp.
    growth, large = growth_of(base, edited)
    anchor = jnp.sum(jnp.where(likeliest(base) & ~large, edited - base, 0), axis=-1)
    plain = jax.nn.logsumexp(edited, axis=-1) - jax.nn.logsumexp(base, axis=-1)
    coarse, fine = jnp.where(large[..., 0], plain, anchor), jnp.log1p(jnp.sum(growth, axis=-1))
    change = (coarse[:2] - coarse[2:]) + (fine[:2] - fine[2:])
    return PushPull(*jnp.where(empty[:2] | empty[2:], jnp.nan, change))


def continuous_signed_follow(
    p: Gaussian,
    p_edited: Gaussian,
    target: Float[ArrayLike, "*batch plane"],
    target_edited: Float[ArrayLike, "*batch plane"],
    motion: Float[ArrayLike, "*#batch plane k"] | None = None,
    motion_edited: Float[ArrayLike, "*#batch plane k"] | None = None,
) -> Float[Array, "*batch"]:
    """How far the planned step turns the way that the edit turns the target (Definition 11).

    With step = M mean[:k] and unit targets t, it is (step_edited - step)'(t_edited - t) / |t_edited
    - t|.

    Args:
        p: The base policy, a Gaussian over any leading axes.
        p_edited: The policy after the edit.
        target: The vector from the effector to the object, at any length.
        target_edited: The same after the edit.
        motion: M, which maps the first k components of the mean action to the planned step. By
            default they are the step.
        motion_edited: M after the edit; by default unchanged.

    Returns:
        The turn for each state, in the step's units; NaN where a target is zero or does not turn.

    >>> p, q = (kernels.Gaussian(jnp.array([x, 0.0]), 1.0) for x in (1.0, -1.0))
    >>> print(kernels.continuous_signed_follow(p, q, [5.0, 0.0], [-3.0, 0.0]))
    2.0
    """
    if not (isinstance(p, Gaussian) and isinstance(p_edited, Gaussian)):
        raise InputError("continuous_signed_follow needs two Gaussians; see signed_follow")
    mean, mean_edited = p.mode(), p_edited.mode()  # which a squashed policy plans in its box
    before, after = as_float(target), as_float(target_edited)
    require_same_actions(p=mean.shape, p_edited=mean_edited.shape)
    if before.shape[-1:] != after.shape[-1:] or before.ndim == 0:
        raise InputError(f"the targets must lie in one plane, got {before.shape} and {after.shape}")
    plane, actions = before.shape[-1], mean.shape[-1]
    matrix = jnp.eye(plane, dtype=mean.dtype) if motion is None else as_float(motion)
    matrix_edited = matrix if motion_edited is None else as_float(motion_edited)
    for shape in (matrix.shape, matrix_edited.shape):
        if shape[-2:] != (plane, *matrix.shape[-1:]) or len(shape) < 2 or shape[-1] > actions:
            raise InputError(f"motion must have shape (..., {plane}, k <= {actions}), got {shape}")
    require_broadcastable(
        p=jnp.broadcast_shapes(mean.shape, mean_edited.shape)[:-1],
        target=before.shape[:-1],
        target_edited=after.shape[:-1],
        motion=matrix.shape[:-2],
        motion_edited=matrix_edited.shape[:-2],
    )
    return _turn(mean, mean_edited, before, after, matrix, matrix_edited)


@jax.jit
def _turn(
    mean: Array,
    mean_edited: Array,
    before: Array,
    after: Array,
    motion: Array,
    motion_edited: Array,
) -> Array:
    k = motion.shape[-1]
    mean, mean_edited = mean[..., None, :k], mean_edited[..., None, :k]
    step = jnp.sum(motion * (mean_edited - mean) + (motion_edited - motion) * mean_edited, axis=-1)
    (before, distance), (after, distance_edited) = unit(before), unit(after)
    turn, angle = unit(after - before)
    # Parallel targets of different lengths normalize to vectors that differ by rounding alone.
    undefined = (distance == 0) | (distance_edited == 0) | (angle < 8 * jnp.finfo(angle.dtype).eps)
    return jnp.where(undefined, jnp.nan, jnp.sum(step * turn, axis=-1))


def _checked(measure: str, p: Any, p_edited: Any, **masks: Any) -> list[Array]:
    """Both sets of logits and the masks, at one shape."""
    if not (isinstance(p, Categorical) and isinstance(p_edited, Categorical)):
        raise InputError(
            f"{measure} needs two Categoricals, got {type(p).__name__} and "
            f"{type(p_edited).__name__}; for Gaussians, use continuous_signed_follow"
        )
    arrays = {"p": as_float(p.logits), "p_edited": as_float(p_edited.logits)}
    arrays |= {name: as_mask(name, mask) for name, mask in masks.items()}
    require_same_actions(**{name: array.shape for name, array in arrays.items()})
    return list(jnp.broadcast_arrays(*arrays.values()))
