"""A policy as functions of named weights, whatever library it was written with."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np
from flax.core import FrozenDict
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.agents.weights import named_leaves
from gmjax.errors import InputError

Weights = dict[str, Array]
Init = Callable[[PRNGKeyArray], Any]
Call = Callable[[Any, PyTree], Any]


@dataclasses.dataclass(frozen=True)
class Foreign:
    """What `splitting` needs to know of a policy."""

    source: Any  # what tells two policies apart where their traced programs do not
    weights: Weights
    rebuild: Callable[[Weights], PyTree]  # the tree that the weights came in
    tapped: Callable[[Weights, PyTree], tuple[Any, dict[str, Any]]]  # the outputs and each site
    draw: Callable[[PRNGKeyArray], Weights] | None
    trainable: Collection[str]
    original: Callable[[Weights, PyTree], Any] | None = None  # by default, `tapped`
    skips: bool = False
    written_twice: bool = False  # whether `original` is other code than `tapped`
    memory: PyTree = None  # the initial one. The functions then take (observations, memory)


def in_order_of(example: PyTree, tree: PyTree) -> PyTree:
    """`tree` with its keys in the example's order. JAX sorts them, which `values()` would show."""

    def is_sorted_by_jax(node: Any) -> bool:
        return type(node) in (dict, FrozenDict)

    def ordered(own: Any, part: Any) -> Any:
        if not is_sorted_by_jax(own):
            return part
        return type(own)({key: in_order_of(own[key], part[key]) for key in own})

    return jax.tree.map(ordered, example, tree, is_leaf=is_sorted_by_jax)


def map_in_order(function: Callable[[Any], Any], tree: PyTree) -> PyTree:
    """`jax.tree.map` that leaves the keys in their order."""
    return in_order_of(tree, jax.tree.map(function, tree))


def take_apart(params: PyTree) -> tuple[Weights, Callable[[Weights], PyTree], Any]:
    """The arrays by name, a function that puts others in their places, and all the rest."""
    leaves, structure = named_leaves(params), jax.tree.structure(params)
    if len(leaves) != len(jax.tree.leaves(params)):
        raise InputError("Two of the weights have one path; rename the key that holds a '/'.")
    arrays = jax.Array | np.ndarray | np.number
    weights: dict[str, Any] = {key: x for key, x in leaves.items() if isinstance(x, arrays)}
    rest = {key: None if key in weights else leaf for key, leaf in leaves.items()}
    order = map_in_order(lambda leaf: 0, params)
    return (
        weights,
        lambda weights: in_order_of(
            order, jax.tree.unflatten(structure, (rest | weights).values())
        ),
        (structure, *rest.values()),
    )
