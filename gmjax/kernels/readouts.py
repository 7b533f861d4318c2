"""Readouts: functions from one activation to its action distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import HIGHEST
from gmjax.kernels.distributions import Distribution

Readout = Callable[..., Distribution]


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class AffineReadout:
    """The readout `rest(h @ weight + bias)`, or `rest(h @ weight + bias, context)`.

    Declaring the first layer lets kernels work in its k outputs instead of the site's d inputs.

    Args:
        weight: The first layer's matrix.
        bias: The first layer's bias.
        rest: A function or a callable pytree, from that layer's outputs to the distribution.

    >>> readout = kernels.AffineReadout(jnp.ones((3, 2)), jnp.zeros(2), kernels.Categorical)
    >>> print(readout(jnp.ones(3)).logits)
    [3. 3.]
    """

    weight: Float[Array, "d k"]
    bias: Float[Array, " k"]
    rest: Readout

    def __call__(self, h: Float[Array, " d"], context: Any = None) -> Distribution:
        return apply(self.rest, self.affine(h), context)

    def affine(self, h: Float[Array, " d"]) -> Float[Array, " k"]:
        if jnp.shape(h)[-1:] != jnp.shape(self.weight)[:1]:
            raise InputError(
                f"a weight of shape {jnp.shape(self.weight)} cannot read an activation "
                f"of shape {jnp.shape(h)}"
            )
        product = jnp.matmul(h, self.weight, precision=HIGHEST)
        return product + jnp.broadcast_to(self.bias, product.shape)

    def tree_flatten(self) -> tuple[tuple[Any, Any, Any], None]:
        rest = self.rest
        if callable(rest) and jax.tree_util.all_leaves([rest]):
            rest = jax.tree_util.Partial(rest)  # a bare function is not an argument jit accepts
        return (self.weight, self.bias, rest), None

    @classmethod
    def tree_unflatten(cls, _: None, children: tuple[Any, Any, Any]) -> "AffineReadout":
        return cls(*children)


def apply(readout: Readout, h: Array, context: Any) -> Distribution:
    return readout(h) if context is None else readout(h, context)
