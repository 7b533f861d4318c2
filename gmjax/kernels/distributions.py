"""Action distributions, as pytrees over any leading axes, and the KL divergence between them."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from gmjax.kernels.arrays import as_float, exp_remainder


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Categorical:
    """A softmax over the last axis of `logits`. A logit of -inf masks its action."""

    logits: Float[Array, "*batch actions"]

    @property
    def log_probs(self) -> Float[Array, "*batch actions"]:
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


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Gaussian:
    """Independent normal actions along the last axis. `std` broadcasts against `mean`."""

    mean: Float[Array, "*batch actions"]
    std: Float[Array, "*#batch #actions"]

    def log_prob(self, action: Float[ArrayLike, "*batch actions"]) -> Float[Array, "*batch"]:
        mean, std = moments(self)
        z = (as_float(action) - mean) / std
        return -jnp.sum(z * z / 2 + jnp.log(std) + math.log(2 * math.pi) / 2, axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        _, std = moments(self)
        return jnp.sum(jnp.log(std) + math.log(2 * math.pi * math.e) / 2, axis=-1)

    def sample(self, key: PRNGKeyArray) -> Float[Array, "*batch actions"]:
        mean, std = moments(self)
        return mean + std * jax.random.normal(key, mean.shape, mean.dtype)

    def mode(self) -> Float[Array, "*batch actions"]:
        return moments(self)[0]


Distribution = Categorical | Gaussian


def moments(p: Gaussian) -> tuple[Array, Array]:
    """The mean and the std at one shape. A std that is not positive becomes NaN."""
    mean, std = as_float(p.mean), as_float(p.std)
    require_broadcastable(mean=mean.shape, std=std.shape)
    mean, std = jnp.broadcast_arrays(mean, jnp.where(std > 0, std, jnp.nan))
    return mean, std


def likeliest(logits: Float[Array, "*batch actions"]) -> Bool[Array, "*batch actions"]:
    """A mask of the one likeliest action."""
    if logits.ndim == 0 or logits.shape[-1] == 0:
        raise ValueError(f"logits need a last axis of at least one action, got {logits.shape}")
    actions = jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
    return actions == jnp.argmax(logits, axis=-1, keepdims=True)


def relative_to(top: Bool[Array, "*batch actions"], values: Array) -> Array:
    """`values` less their entry at `top`, which is then exactly zero, as is its gradient."""
    anchor = jnp.sum(jnp.where(top, values, 0), axis=-1, keepdims=True)
    return jnp.where(top & jnp.isfinite(anchor), 0, values - anchor)


def require_broadcastable(**shapes: tuple[int, ...]) -> None:
    try:
        jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"shapes do not match: {listed}") from None


def require_same_actions(**shapes: tuple[int, ...]) -> None:
    """Leading axes may broadcast, but the action axis may not."""
    if len({shape[-1:] for shape in shapes.values()}) > 1 or () in shapes.values():
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise ValueError(f"the last axes must count the same actions: {listed}")
    require_broadcastable(**shapes)


def kl(p: Distribution, q: Distribution) -> Float[Array, "*batch"]:
    """KL(p || q) in nats over any leading axes: never negative, and exactly 0 for equal inputs.

    It is infinite where `q` masks an action that `p` allows.

    >>> p = Categorical(jnp.array([1.0, 2.0, 3.0]))
    >>> print(f"{kl(p, Categorical(p.logits.at[2].add(2**-13))):.3e}")
    1.659e-09
    """
    if isinstance(p, Categorical) and isinstance(q, Categorical):
        return _categorical_kl(as_float(p.logits), as_float(q.logits))
    if isinstance(p, Gaussian) and isinstance(q, Gaussian):
        return _gaussian_kl(*moments(p), *moments(q))
    raise ValueError(
        f"kl needs two Categoricals or two Gaussians, got {type(p).__name__} and {type(q).__name__}"
    )


@jax.jit
def _categorical_kl(p_logits: Array, q_logits: Array) -> Array:
    # With c the change of the logits, centred under p, KL = log E[exp c] = log1p(E[exp c - 1 - c]).
    # No term of the last sum is negative, so nothing cancels.
    require_same_actions(p=p_logits.shape, q=q_logits.shape)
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


@jax.jit
def _gaussian_kl(p_mean: Array, p_std: Array, q_mean: Array, q_std: Array) -> Array:
    require_same_actions(p=p_mean.shape, q=q_mean.shape)
    relative = (p_std - q_std) / q_std
    near = jnp.abs(relative) < 0.5
    log_ratio = jnp.where(near, jnp.log1p(jnp.where(near, relative, 0)), jnp.log(p_std / q_std))
    return jnp.sum(((p_mean - q_mean) / q_std) ** 2 + exp_remainder(2 * log_ratio), axis=-1) / 2
