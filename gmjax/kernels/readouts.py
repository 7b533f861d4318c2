"""Readouts: functions from one activation to its action distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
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
    `rest` is a function or a callable pytree.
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


@jax.tree_util.register_pytree_node_class
@dataclass(frozen=True, eq=False)
class Traceable:
    """Any readout as an argument of `jit`: arrays and floats are traced, other leaves static."""

    readout: Readout

    def tree_flatten(self) -> tuple[list[Any], tuple[Any, tuple[Any, ...]]]:
        leaves, structure = jax.tree.flatten(self.readout)
        traced = [leaf if isinstance(leaf, _NUMBERS) else None for leaf in leaves]
        static = tuple(None if isinstance(leaf, _NUMBERS) else _Static(leaf) for leaf in leaves)
        return traced, (structure, static)

    @classmethod
    def tree_unflatten(cls, fixed: tuple[Any, tuple[Any, ...]], traced: list[Any]) -> "Traceable":
        structure, static = fixed
        leaves = [t if s is None else s.value for t, s in zip(traced, static, strict=True)]
        return cls(structure.unflatten(leaves))


_NUMBERS = (jax.Array, np.ndarray, np.floating, float)


class _Static:
    """Compares by value, or by identity for what cannot be hashed."""

    def __init__(self, value: Any) -> None:
        self.value = value
        try:
            hash(value)
            self.key = (type(value), value)
        except TypeError:
            self.key = (type(value), id(value))

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Static) and self.key == other.key
