"""Discrete actions: one softmax, or several independent ones."""

import functools
import math
from dataclasses import dataclass, field
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_float, exp_remainder
from gmjax.kernels.distributions import Distribution, Whitening, variation_by_quadrature

_ENUMERATED = 512  # joint actions up to which a sum over all is as cheap as the quadrature


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Categorical(Distribution):
    """A softmax over the last axis, with Fisher diag(p) - pp' in its logits.

    Args:
        logits: Log-probabilities up to a constant. A logit of -inf masks its action.

    >>> print(kernels.Categorical(jnp.array([0.0, 0.0, -jnp.inf])).probs)
    [0.5 0.5 0. ]
    """

    kind: ClassVar[str] = "categorical"
    logits: Float[Array, "*batch actions"]

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.logits)

    @property
    def rank(self) -> int:
        return self.size - 1

    @property
    def log_probs(self) -> Float[Array, "*batch actions"]:
        """The logits, less their log-sum-exp."""
        logits = as_float(self.logits)
        top = likeliest(logits)
        shifted = relative_to(top, logits)
        # The likeliest action contributes exactly 1, which would round the others away.
        others = jnp.sum(jnp.where(top, 0, jnp.exp(shifted)), axis=-1, keepdims=True)
        return shifted - jnp.log1p(others)

    @property
    def probs(self) -> Float[Array, "*batch actions"]:
        return jnp.exp(self.log_probs)

    def log_prob(self, action: Int[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
        """The log-probability of `action`; -inf for one that is masked or out of range."""
        log_probs, action = self.log_probs, jnp.asarray(action)
        chosen = action[..., None] == jnp.arange(log_probs.shape[-1]).reshape(
            (1,) * action.ndim + (-1,)
        )
        value = jnp.sum(jnp.where(chosen, log_probs, 0), axis=-1)
        return jnp.where(jnp.any(chosen, axis=-1), value, -jnp.inf)

    def entropy(self) -> Float[Array, "*batch"]:
        log_probs = self.log_probs
        finite = jnp.where(jnp.isneginf(log_probs), 0, log_probs)
        return -jnp.sum(jnp.exp(log_probs) * finite, axis=-1)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch"]:
        return jax.random.categorical(key, as_float(self.logits))

    def mode(self) -> Int[Array, "*batch"]:
        return jnp.argmax(as_float(self.logits), axis=-1)

    @property
    def expected(self) -> Float[Array, "*batch actions"]:
        return self.probs

    def is_finite(self) -> Bool[Array, "*batch"]:
        logits = as_float(self.logits)
        return jnp.all(logits < jnp.inf, axis=-1) & jnp.any(logits > -jnp.inf, axis=-1)

    def kl(self, other: "Categorical") -> Float[Array, "*batch"]:
        p, q = self._pair(other)
        return _kl(p.logits, q.logits)

    def total_variation(self, other: "Categorical") -> Float[Array, "*batch"]:
        p, q = self._pair(other)
        return _total_variation(p.logits, q.logits)

    def imitation_loss(self, teacher: "Categorical") -> Float[Array, "*batch"]:
        """The cross-entropy, in which actions that either of the two masks do not count."""
        student, teacher = self._pair(teacher)
        target = jnp.where(jnp.isneginf(student.logits), 0, teacher.probs)
        log_probs = jax.nn.log_softmax(student.logits)
        return -jnp.sum(target * jnp.where(target == 0, 0, log_probs), axis=-1)

    def masked_beyond(self, gap: float) -> "Categorical":
        """With -inf for each logit that is below the largest by more than `gap`, and by more than a
        hundred times its size, as is no value among others that are merely large."""
        logits = jnp.asarray(self.logits)
        top = jax.lax.stop_gradient(logits).max(axis=-1, keepdims=True)
        masked = top - logits > jnp.maximum(gap, 100 * jnp.abs(top))
        return Categorical(logits + jnp.where(masked, -jnp.inf, 0))  # derivatives stay as they were

    def canonical(self) -> "Categorical":
        return Categorical(as_float(self.logits))

    def whitening(self) -> Whitening:
        """Over leading axes, they share one scale: that of the likeliest runner-up."""
        top, log_roots = likeliest(self.logits), self.log_probs / 2
        second = jax.lax.stop_gradient(jnp.max(jnp.where(top, -jnp.inf, log_roots)))
        log_scale = jnp.where(jnp.isneginf(second), 0, second)

        def apply(change: Categorical) -> list[Array]:
            # sqrt(p) (v - E v). Measured from the likeliest action, E v has no term near 1.
            v = relative_to(top, jnp.where(jnp.isneginf(log_roots), 0, change.logits))
            roots = jnp.exp(log_roots)
            weighted = jnp.exp(jnp.where(top, 0, log_roots - log_scale)) * v
            return [weighted - roots * jnp.sum(roots * weighted, axis=-1, keepdims=True)]

        return Whitening(log_scale, apply)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class MultiCategorical(Distribution):
    """Independent discrete choices, as in a MultiDiscrete space. An action is a vector of them.

    KL, entropy and the Fisher are sums over the choices. The total variation is exact up to 512
    joint actions, and beyond that within 0.1% plus 1e-6.

    Args:
        logits: Those of all choices, side by side along the last axis.
        sizes: How many options each choice has.

    >>> p = kernels.MultiCategorical(jnp.array([0.0, 1.0, 5.0, 0.0, 0.0]), (2, 3))
    >>> print(p.mode(), p.rank)
    [1 0] 3
    """

    kind: ClassVar[str] = "multi-categorical"
    logits: Float[Array, "*batch options"]
    sizes: tuple[int, ...] = field(metadata={"static": True})

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", tuple(map(int, self.sizes)))

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.logits)

    @property
    def rank(self) -> int:
        return self.size - len(self.sizes)

    @property
    def choices(self) -> Categorical:
        """One softmax for each choice, along a new last leading axis, padded with masks."""
        options, sizes = np.arange(max(self.sizes, default=0)), np.array(self.sizes)[:, None]
        logits, real = self.canonical().logits, options < sizes
        columns = np.cumsum(sizes, axis=0) - sizes + np.where(real, options, 0)
        return Categorical(jnp.where(real, logits[..., columns], -jnp.inf))

    def _side_by_side(self, padded: Float[Array, "*batch choices most"]) -> Array:
        return padded[..., *np.nonzero(np.arange(padded.shape[-1]) < np.array(self.sizes)[:, None])]

    @property
    def log_probs(self) -> Float[Array, "*batch options"]:
        return self._side_by_side(self.choices.log_probs)

    @property
    def probs(self) -> Float[Array, "*batch options"]:
        return jnp.exp(self.log_probs)

    @property
    def expected(self) -> Float[Array, "*batch options"]:
        return self.probs

    def is_finite(self) -> Bool[Array, "*batch"]:
        return jnp.all(self.choices.is_finite(), axis=-1)

    def log_prob(self, action: Int[ArrayLike, "*batch choices"]) -> Float[Array, "*batch"]:
        if np.shape(action)[-1:] != (len(self.sizes),):
            raise InputError(f"an action has {len(self.sizes)} choices, got {np.shape(action)}")
        return jnp.sum(self.choices.log_prob(action), axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return jnp.sum(self.choices.entropy(), axis=-1)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch choices"]:
        return self.choices.sample(key)

    def mode(self) -> Int[Array, "*batch choices"]:
        return self.choices.mode()

    def kl(self, other: "MultiCategorical") -> Float[Array, "*batch"]:
        p, q = self._both_choices(other)
        return jnp.sum(p.kl(q), axis=-1)

    def total_variation(self, other: "MultiCategorical") -> Float[Array, "*batch"]:
        return _joint_variation(self.sizes, *self._both_choices(other))

    def imitation_loss(self, teacher: "MultiCategorical") -> Float[Array, "*batch"]:
        p, q = self._both_choices(teacher)
        return jnp.sum(p.imitation_loss(q), axis=-1)

    def masked_beyond(self, gap: float) -> "MultiCategorical":
        """As `Categorical.masked_beyond`, within each choice."""
        masked = self._side_by_side(self.choices.masked_beyond(gap).logits)
        return MultiCategorical(masked, self.sizes)

    def canonical(self) -> "MultiCategorical":
        if self.shape[-1:] != (sum(self.sizes),) or min(self.sizes, default=0) < 1:
            raise InputError(f"choices of sizes {self.sizes} cannot have logits {self.shape}")
        return MultiCategorical(as_float(self.logits), self.sizes)

    def whitening(self) -> Whitening:
        log_scale, each = self.choices.whitening()
        return Whitening(log_scale, lambda change: [self._side_by_side(*each(change.choices))])

    def _both_choices(self, other: "MultiCategorical") -> tuple[Categorical, Categorical]:
        p, q = self._pair(other)
        if p.sizes != q.sizes:
            raise InputError(f"the choices must have the same sizes, got {p.sizes} and {q.sizes}")
        return p.choices, q.choices


def likeliest(logits: Float[Array, "*batch actions"]) -> Bool[Array, "*batch actions"]:
    """A mask of the one likeliest action."""
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise InputError(f"logits need a last axis of at least one action, got {logits.shape}")
    actions = jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
    return actions == jnp.argmax(logits, axis=-1, keepdims=True)


def relative_to(top: Bool[Array, "*batch actions"], values: Array) -> Array:
    """`values` less their entry at `top`, which is then exactly zero, as is its gradient."""
    anchor = jnp.sum(jnp.where(top, values, 0), axis=-1, keepdims=True)
    return jnp.where(top & jnp.isfinite(anchor), 0, values - anchor)


@jax.jit
def _kl(p_logits: Array, q_logits: Array) -> Array:
    # With c the change of the logits, centred under p, KL = log E[exp c] = log1p(E[exp c - 1 - c]).
    # No term of the last sum is negative, so nothing cancels.
    p_logits, q_logits = jnp.broadcast_arrays(p_logits, q_logits)
    infinite = jnp.any(jnp.isneginf(q_logits) & jnp.isfinite(p_logits), axis=-1, keepdims=True)
    q_logits = jnp.where(infinite & jnp.isneginf(q_logits), p_logits, q_logits)

    top = likeliest(p_logits)
    log_p = Categorical(p_logits).log_probs
    p = jnp.exp(log_p)
    change = relative_to(top, jnp.where(p > 0, q_logits - p_logits, 0))
    drift = jnp.sum(p * change, axis=-1, keepdims=True)
    centred = change - drift

    # log(p exp c), written so that it also holds where p is zero.
    log_top = jnp.sum(jnp.where(top, log_p, 0), axis=-1, keepdims=True)
    log_terms = relative_to(top, q_logits) + log_top - drift
    large = jnp.max(log_terms, axis=-1) > 20
    near = (centred < 1) & (p > 0)
    terms = jnp.where(
        near,
        p * exp_remainder(jnp.where(near, centred, 0)),
        jnp.exp(jnp.where(large[..., None], 0, log_terms)) - p * (1 + centred),
    )
    excess = jnp.where(large, 0, jnp.sum(terms, axis=-1))
    value = jnp.where(large, jax.nn.logsumexp(log_terms, axis=-1), jnp.log1p(excess))
    return jnp.where(infinite[..., 0] & ~jnp.isnan(value), jnp.inf, value)


def growth_of(base: Array, edited: Array) -> tuple[Array, Array]:
    """p (exp(d) - 1) for the change d of the logits, measured from the likeliest action.

    Also returns where the edit is too large for this form; there the first result is zero.
    """
    top, log_p = likeliest(base), Categorical(base).log_probs
    lost = jnp.any(top & jnp.isneginf(edited), axis=-1, keepdims=True)
    log_top = jnp.sum(jnp.where(top, log_p, 0), axis=-1, keepdims=True)
    log_grown = relative_to(top, jnp.where(lost, base, edited)) + log_top
    large = lost | (jnp.max(log_grown, axis=-1, keepdims=True) > 20)
    change = relative_to(top, edited - base)
    near = jnp.abs(change) < 1
    p = jnp.exp(log_p)
    far = jnp.exp(jnp.where(large, 0, log_grown)) - p
    growth = jnp.where(near, p * jnp.expm1(jnp.where(near, change, 0)), far)
    return jnp.where(large, 0, growth), large


def probability_change(base: Array, edited: Array) -> Array:
    """The edited probabilities less the base ones, without subtracting nearly equal numbers."""
    growth, large = growth_of(base, edited)
    p, total = Categorical(base).probs, jnp.sum(growth, axis=-1, keepdims=True)
    return jnp.where(large, Categorical(edited).probs - p, (growth - p * total) / (1 + total))


@jax.jit
def _total_variation(p_logits: Array, q_logits: Array) -> Array:
    change = probability_change(*jnp.broadcast_arrays(p_logits, q_logits))
    return jnp.sum(jnp.abs(change), axis=-1) / 2


@functools.partial(jax.jit, static_argnums=0)
def _joint_variation(sizes: tuple[int, ...], p: Categorical, q: Categorical) -> Array:
    log_p, log_q = jnp.broadcast_arrays(p.log_probs, q.log_probs)
    if math.prod(sizes) <= _ENUMERATED:
        joint = (..., np.arange(len(sizes)), np.array(list(np.ndindex(sizes))))
        return _total_variation(log_p[joint].sum(axis=-1), log_q[joint].sum(axis=-1))
    overlap = jnp.exp((log_p + log_q) / 2)
    log_ratio = jnp.where(overlap > 0, log_p - log_q, 0)
    apart = (jnp.exp(log_p / 2) - jnp.exp(log_q / 2)) ** 2 / 2

    def shortfall(t: Array) -> Array:
        each = jnp.sum(overlap * jnp.expm1(1j * t * log_ratio) - apart, axis=-1)
        return 1 - jnp.prod(1 + each, axis=-1)

    return variation_by_quadrature(shortfall)
