"""What an agent carries from one step to the next.

A network with memory takes the pair (observation, memory) where another takes an observation, so
its sites, readouts and Fisher geometry need nothing more. A feed-forward agent's memory is None.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from gmjax.errors import InputError

SITE = "memory"  # the memory that a step begins with, as one vector


class Remembered(NamedTuple):
    """What someone else's policy returned, with its new memory set apart."""

    outputs: Any
    memory: PyTree


def as_initial(memory: PyTree) -> PyTree[np.ndarray]:
    """A copy of the user's initial memory, in the types that JAX computes with."""

    def copied(leaf: Any) -> np.ndarray:
        leaf = leaf.detach().cpu().numpy() if hasattr(leaf, "detach") else leaf
        array = np.array(leaf)
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise InputError(f"memory must hold arrays of finite numbers; got {leaf!r:.60}.")
        return array.astype(jax.dtypes.canonicalize_dtype(array.dtype))

    memory = jax.tree.map(copied, memory)
    if not any(map(_is_float, jax.tree.leaves(memory))):
        raise InputError("memory must hold an array of floats. Leave it out if there is none.")
    return memory


def set_apart(returned: Any, before: PyTree) -> Remembered:
    """From (policy, memory) or (policy, value, memory). The memory must keep its shapes."""
    if not isinstance(returned, tuple | list) or len(returned) not in (2, 3):
        raise InputError(
            "With memory, the policy must return (policy, memory) or (policy, value, memory). "
            "Rearrange them in `call` if need be. In wrap_functions, the encoder returns "
            "(activations, memory)."
        )
    *outputs, memory = returned
    old, new = (
        [tuple(getattr(x, "shape", ())) for x in jax.tree.leaves(m)] for m in (before, memory)
    )
    if old != new:
        raise InputError(
            f"The policy was given a memory of shapes {old} and returns one of shapes {new}. Give "
            "`memory` without a batch axis. The policy gets it with the batch axis first, and must "
            "return it last, in that same form. nn.LSTM and nn.GRU want their layers first, so "
            "transpose it on the way in and out."
        )
    if _keys(before) != _keys(memory):  # JAX sorts a dictionary, so the parts could change places
        raise InputError("The policy must return its memory in the dictionaries that it was given.")
    memory = jax.tree.unflatten(jax.tree.structure(before), jax.tree.leaves(memory))
    return Remembered(outputs[0] if len(outputs) == 1 else tuple(outputs), memory)


def _keys(tree: PyTree) -> list[list[Any]]:
    paths = (path for path, _ in jax.tree.leaves_with_path(tree))
    return [
        [step.key for step in path if isinstance(step, jax.tree_util.DictKey)] for path in paths
    ]


def repeated(memory: PyTree, count: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), memory)


def as_vectors(memory: PyTree) -> Float[Array, "n units"]:
    """All the floats of each memory in a batch. Counters and flags have no derivative."""
    parts = [x for x in jax.tree.leaves(memory) if _is_float(x)]
    flat = jnp.concatenate([x.reshape(len(x), math.prod(x.shape[1:])) for x in parts], axis=1)
    return flat.astype(jnp.promote_types(flat.dtype, jnp.float32))


def from_vectors(vectors: Float[Array, "n units"], like: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(like)
    sizes = [math.prod(x.shape[1:]) * _is_float(x) for x in leaves]
    parts = zip(jnp.split(vectors, np.cumsum(sizes)[:-1], axis=1), leaves, strict=True)
    return jax.tree.unflatten(
        structure,
        (part.reshape(x.shape).astype(x.dtype) if _is_float(x) else x for part, x in parts),
    )


def _is_float(leaf: Any) -> bool:
    return bool(jnp.issubdtype(leaf.dtype, jnp.floating))
