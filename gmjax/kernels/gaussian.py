"""Continuous actions: independent normal components, as they are or squashed into a box."""

import math
from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray

from gmjax.kernels.arrays import as_float, exp_remainder, unit
from gmjax.kernels.distributions import (
    Distribution,
    Whitening,
    require_broadcastable,
    variation_by_quadrature,
)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Gaussian(Distribution):
    """Independent normal actions, with Fisher 1 / std^2 in the mean and 2 / std^2 in the std.

    The total variation is exact between equal stds, and otherwise within 0.1% plus 1e-6.

    Args:
        mean: The mean action, along the last axis.
        std: Broadcasts against `mean`. Where it is not positive, every measure is NaN.

    >>> p, q = kernels.Gaussian(jnp.zeros(1), 1.0), kernels.Gaussian(jnp.ones(1), 1.0)
    >>> print(f"{p.kl(q):.3f} {p.total_variation(q):.3f}")
    0.500 0.383
    """

    kind: ClassVar[str] = "gaussian"
    mean: Float[Array, "*batch actions"]
    std: Float[Array, "*#batch #actions"]

    def __post_init__(self) -> None:
        # `vmap` would turn a bare number into one a state, and that would pass for one an action.
        for name in (part.name for part in fields(self)[1:] if _is_array(self.mean)):
            value = getattr(self, name)
            if self.mean.ndim and (isinstance(value, float | int) or _is_array(value)):
                object.__setattr__(
                    self, name, value if np.ndim(value) else jnp.asarray(value)[None]
                )

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = {part.name: np.shape(getattr(self, part.name)) for part in fields(self)}
        require_broadcastable(**shapes)
        return jnp.broadcast_shapes(*shapes.values())

    @property
    def rank(self) -> int:
        return self.size

    @property
    def expected(self) -> Float[Array, "*batch actions"]:
        return self.canonical().mean

    def is_finite(self) -> Bool[Array, "*batch"]:
        return jnp.all(jnp.isfinite(jnp.stack(jax.tree.leaves(self.canonical()))), axis=(0, -1))

    def log_prob(self, action: Float[ArrayLike, "*batch actions"]) -> Float[Array, "*batch"]:
        p = self.canonical()
        z = (as_float(action) - p.mean) / p.std
        return -jnp.sum(z * z / 2 + jnp.log(p.std) + math.log(2 * math.pi) / 2, axis=-1)

    def entropy(self) -> Float[Array, "*batch"]:
        return jnp.sum(jnp.log(self.canonical().std) + math.log(2 * math.pi * math.e) / 2, axis=-1)

    def sample(self, key: PRNGKeyArray) -> Float[Array, "*batch actions"]:
        p = self.canonical()
        return p.mean + p.std * jax.random.normal(key, p.shape, p.mean.dtype)

    def mode(self) -> Float[Array, "*batch actions"]:
        return self.expected

    def kl(self, other: Self) -> Float[Array, "*batch"]:
        return _kl(*self._pair(other))

    def total_variation(self, other: Self) -> Float[Array, "*batch"]:
        return _total_variation(*self._pair(other))

    def imitation_loss(self, teacher: Self) -> Float[Array, "*batch"]:
        """The mean squared error of the mean, in units of the teacher's std.

        If only one of the two is squashed, their greedy actions are compared.
        """
        if isinstance(teacher, Gaussian) and type(teacher) is not type(self):
            return self.as_acted().imitation_loss(teacher.as_acted())
        student, teacher = self._pair(teacher)
        return jnp.mean(jnp.square((student.mean - teacher.mean) / teacher.std), axis=-1)

    def as_acted(self) -> "Gaussian":
        """The greedy action and the std, in the environment's units."""
        return Gaussian(self.mean, self.std)

    def canonical(self) -> Self:
        shape = self.shape
        parts = {part.name: as_float(getattr(self, part.name)) for part in fields(self)}
        parts["std"] = jnp.where(parts["std"] > 0, parts["std"], jnp.nan)
        return replace(self, **{name: jnp.broadcast_to(x, shape) for name, x in parts.items()})

    def whitening(self) -> Whitening:
        std = jnp.where(jnp.isfinite(self.mean), self.std, jnp.nan)
        return Whitening(
            jnp.zeros((), self.mean.dtype),
            lambda change: [change.mean / std, math.sqrt(2) * change.std / std],
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SquashedGaussian(Gaussian):
    """A Gaussian u that acts as low + (high - low) (1 + tanh u) / 2, as in SAC.

    `sample`, `mode` and `log_prob` are of the squashed action. All else is of u, `expected` and
    `entropy` too. The squashing changes neither KL, nor total variation, nor the Fisher.

    Args:
        mean: The mean of u, along the last axis.
        std: The std of u.
        low: The box's lower corner. Like `std` and `high`, it broadcasts against `mean`.
        high: The box's upper corner.

    >>> print(kernels.SquashedGaussian(jnp.array([0.0, 99.0]), 1.0, 0.0, 4.0).mode())
    [2. 4.]
    """

    low: Float[Array, "*#batch #actions"]
    high: Float[Array, "*#batch #actions"]

    def log_prob(self, action: Float[ArrayLike, "*batch actions"]) -> Float[Array, "*batch"]:
        """The log-density in the box; -inf outside it."""
        p, action = self.canonical(), as_float(action)
        above, below = action - p.low, p.high - action
        outside = (above < 0) | (below < 0)
        # Rounding puts some samples on a face, where u would be infinite.
        least = jnp.finfo(above.dtype).eps * (p.high - p.low) / 2
        above, below = jnp.log(jnp.maximum(above, least)), jnp.log(jnp.maximum(below, least))
        stretch = jnp.sum(above + below - jnp.log((p.high - p.low) / 2), axis=-1)
        value = super().log_prob((above - below) / 2) - stretch
        return jnp.where(jnp.any(outside, axis=-1), -jnp.inf, value)

    def sample(self, key: PRNGKeyArray) -> Float[Array, "*batch actions"]:
        return self._squashed(super().sample(key))

    def mode(self) -> Float[Array, "*batch actions"]:
        return self._squashed(self.expected)

    def as_acted(self) -> Gaussian:
        p = self.canonical()
        return Gaussian(self.mode(), p.std * (p.high - p.low) / 2)

    def _squashed(self, u: Array) -> Array:
        p = self.canonical()
        return jnp.clip((p.high + p.low) / 2 + (p.high - p.low) / 2 * jnp.tanh(u), p.low, p.high)


def _is_array(x: object) -> bool:
    return isinstance(x, jax.Array | np.ndarray | np.number)


def _log_ratio(a: Array, b: Array) -> Array:
    relative = (a - b) / b
    near = jnp.abs(relative) < 0.5
    return jnp.where(near, jnp.log1p(jnp.where(near, relative, 0)), jnp.log(a / b))


@jax.jit
def _kl(p: Gaussian, q: Gaussian) -> Array:
    spread = exp_remainder(2 * _log_ratio(p.std, q.std))
    return jnp.sum(((p.mean - q.mean) / q.std) ** 2 + spread, axis=-1) / 2


@jax.jit
def _total_variation(p: Gaussian, q: Gaussian) -> Array:
    shift, log_ratio = jnp.broadcast_arrays((q.mean - p.mean) / p.std, _log_ratio(q.std, p.std))
    exact = jax.scipy.special.erf(unit(shift)[1] / math.sqrt(8))
    equal, excess = jnp.all(log_ratio == 0, axis=-1), jnp.expm1(2 * log_ratio)

    def shortfall(t: Array) -> Array:
        s = 0.5 + 1j * t
        moved = (0.25 + t * t) * shift**2 / (1 + s * excess)
        return -jnp.expm1(jnp.sum(s * log_ratio - (moved + jnp.log1p(s * excess)) / 2, axis=-1))

    return jax.lax.cond(
        jnp.all(equal),
        lambda: exact,
        lambda: jnp.where(equal, exact, variation_by_quadrature(shortfall)),
    )
