"""What every action distribution can do. A new kind of policy is one subclass of `Distribution`."""

import abc
import math
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Complex, Float, PRNGKeyArray

from gmjax.errors import InputError


class Whitening(NamedTuple):
    """A square root of one distribution's Fisher in its own parameters, over exp(`log_scale`).

    `apply` takes a first-order change of the distribution, and returns one block of coordinates
    for each parameter that has a geometry, in the order of the leaves.
    """

    log_scale: Float[Array, ""]
    apply: Callable[[Any], list[Array]]


class Distribution(abc.ABC):
    """The action distributions of states along any leading axes, as a pytree.

    Methods broadcast over the leading axes, and `p[index]` indexes them. `kind` is "categorical",
    "multi-categorical" or "gaussian".

    >>> p = kernels.Categorical(jnp.zeros((5, 4)))
    >>> print(p.kind, p.size, p.rank, p[0].expected)
    categorical 4 3 [0.25 0.25 0.25 0.25]
    """

    kind: ClassVar[str]
    __iter__: ClassVar[None] = None  # JAX clamps indices, so a loop over `p[i]` would never end

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The leading axes, and then `size`."""

    @property
    def size(self) -> int:
        """The length of the last axis: the number of logits, or of an action's components."""
        return self.shape[-1]

    def __getitem__(self, index: Any) -> Self:
        index, shape = index if isinstance(index, tuple) else (index,), self.shape

        def rows(x: Any) -> Any:
            if np.shape(x) != shape:
                x = (jnp if isinstance(x, jax.Array) else np).broadcast_to(x, shape)
            return x[(*index, slice(None))]

        return jax.tree.map(rows, self)

    @property
    @abc.abstractmethod
    def rank(self) -> int:
        """The rank of the Fisher in the logits with no action masked, or in the mean."""

    @property
    @abc.abstractmethod
    def expected(self) -> Float[Array, "*batch size"]:
        """The probabilities, or the mean."""

    @abc.abstractmethod
    def is_finite(self) -> Bool[Array, "*batch"]:
        """Whether each state has a proper distribution. Masked actions are allowed."""

    @abc.abstractmethod
    def log_prob(self, action: ArrayLike) -> Float[Array, "*batch"]:
        """The log-probability or log-density of `action`."""

    @abc.abstractmethod
    def entropy(self) -> Float[Array, "*batch"]:
        """The entropy, in nats."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray) -> Array:
        """A random action for each state."""

    @abc.abstractmethod
    def mode(self) -> Array:
        """The greedy action of each state."""

    @abc.abstractmethod
    def kl(self, other: Self) -> Float[Array, "*batch"]:
        """KL(self || other) in nats; see `kernels.kl`."""

    @abc.abstractmethod
    def total_variation(self, other: Self) -> Float[Array, "*batch"]:
        """The most by which the two differ in the probability of any set of actions."""

    @abc.abstractmethod
    def imitation_loss(self, teacher: Self) -> Float[Array, "*batch"]:
        """What cloning minimizes to bring this policy to `teacher`."""

    @abc.abstractmethod
    def canonical(self) -> Self:
        """The same distribution, checked, with every leaf in floats and at one shape."""

    @abc.abstractmethod
    def whitening(self) -> Whitening:
        """The geometry of one state's `canonical` distribution."""

    def _pair(self, other: Self) -> tuple[Self, Self]:
        """Both as `canonical` gives them, once they are known to be over the same actions."""
        if type(other) is not type(self):
            raise InputError(
                "the two distributions must be of one kind, got "
                f"{type(self).__name__} and {type(other).__name__}"
            )
        p, q = self.canonical(), other.canonical()
        require_same_actions(p=p.shape, q=q.shape)
        return p, q


def kl(p: Distribution, q: Distribution) -> Float[Array, "*batch"]:
    """KL(p || q) = E_p[log p - log q], the size of a policy's response to an edit.

    Args:
        p: The base distributions, over any leading axes.
        q: Distributions of the same kind, whose leading axes broadcast against those of `p`.

    Returns:
        Nats: never negative, exactly 0 for equal inputs, and infinite where `q` masks an action
        that `p` allows.

    >>> p = kernels.Categorical(jnp.array([1.0, 2.0, 3.0]))
    >>> print(f"{kernels.kl(p, kernels.Categorical(p.logits.at[2].add(2**-13))):.3e}")
    1.659e-09
    """
    if not isinstance(p, Distribution):
        raise InputError(f"kl needs two distributions, such as Categorical, got {type(p).__name__}")
    return p.kl(q)


def variation_by_quadrature(shortfall: Callable[[Array], Complex[Array, "*batch"]]) -> Array:
    """The total variation, from `shortfall(t)` = 1 - the integral of p^(1/2 + it) q^(1/2 - it).

    min(p, q) is sqrt(pq) exp(-|log p/q| / 2), and the last factor is the Fourier transform of a
    Cauchy density. So the variation is the mean of `shortfall` over a Cauchy t = sinh(u) / 2,
    taken here by the midpoint rule in u. For independent parts the integral is a product, so
    their number costs no accuracy. The error is under 0.1% of the result, plus 1e-6.
    """
    step, u = 1 / 32, (np.arange(512) + 0.5) / 32
    zero = jnp.zeros_like(jax.eval_shape(lambda: shortfall(jnp.asarray(0.0)).real))
    nodes = np.stack([np.sinh(u) / 2, 2 / math.pi * step / np.cosh(u)], axis=1)

    def add(total: Array, node: Array) -> tuple[Array, None]:
        return total + node[1] * shortfall(node[0]).real, None

    # The smallest weights come first, so that rounding does not drop them.
    return jnp.clip(jax.lax.scan(add, zero, jnp.asarray(nodes, zero.dtype), reverse=True)[0], 0, 1)


def require_broadcastable(**shapes: tuple[int, ...]) -> None:
    try:
        jnp.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"shapes do not match: {listed}") from None


def require_same_actions(**shapes: tuple[int, ...]) -> None:
    """Leading axes may broadcast, but the action axis may not."""
    if len({shape[-1:] for shape in shapes.values()}) > 1 or () in shapes.values():
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
        raise InputError(f"the last axes must count the same actions: {listed}")
    require_broadcastable(**shapes)
