"""Checking a batch of observations, and the chunks that cover it in bounded memory."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from gmjax.agents.network import (
    HasCacheHint,
    HasKnownSize,
    HasOtherLayouts,
    Network,
    initial_memory,
)
from gmjax.errors import InputError
from gmjax.runtime.chunk_sizes import rows_at_once


def measuring_chunk(network: Network) -> int:
    """How many observations go through `network` at once."""
    if isinstance(network, HasKnownSize):
        return rows_at_once(2 * network.activation_bytes)  # a layer's input and output
    cached = network.cached_frames if isinstance(network, HasCacheHint) else 32
    # A first convolution turns each number of an image into some eight floats.
    numbers = sum(part.size for part in jax.tree.leaves(network.observation_spec))
    return rows_at_once(32 * numbers, cached)


def batch_spec(spec: PyTree[jax.ShapeDtypeStruct], size: int = 1) -> PyTree[jax.ShapeDtypeStruct]:
    """The shapes and types of `size` observations, from those of one."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape), leaf.dtype), spec)


def takes_batch(network: Network, observation: PyTree) -> bool:
    """Whether each part of `observation` is a batch of that part, in one of the layouts."""
    leaves, structure = jax.tree.flatten(observation)
    return any(
        structure == wanted_structure and all(map(_fits, leaves, wanted))  # type: ignore[operator]
        for wanted, wanted_structure in map(jax.tree.flatten, _layouts(network))
    )


def require_batch(observation: PyTree, network: Network) -> None:
    """Refuses anything but a batch of observations that `network` takes."""
    leaves, layouts = jax.tree.leaves(observation), _layouts(network)
    shapes = [getattr(leaf, "shape", None) for leaf in leaves]
    if any(map(_would_wrap_round, leaves)):
        raise InputError("The observations hold integers that do not fit JAX's 32 bits.")
    if takes_batch(network, observation):
        if len({leaf.shape[0] for leaf in leaves}) == 1:
            return
        hint = " The parts differ in batch size."
    elif initial_memory(network) is not None:
        hint = " It has memory, so give it (observations, memory), or use agent.unroll."
    elif any(shapes == [leaf.shape for leaf in jax.tree.leaves(spec)] for spec in layouts):
        hint = " Add a batch axis."
    else:
        hint = ""
    taken = " or ".join(_describe(spec, "n") for spec in layouts)
    raise InputError(
        f"The agent takes observations as {taken}; got {_describe(observation)}.{hint}"
    )


def _would_wrap_round(leaf: object) -> bool:
    if not isinstance(leaf, np.ndarray) or leaf.dtype not in (np.int64, np.uint64):
        return False
    return bool((leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype)) != leaf).any())


def _layouts(network: Network) -> tuple[PyTree[jax.ShapeDtypeStruct], ...]:
    others = network.other_observation_specs if isinstance(network, HasOtherLayouts) else ()
    return (network.observation_spec, *others)


def _fits(leaf: object, wanted: jax.ShapeDtypeStruct) -> bool:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        return False
    # Any float stands for another, but pixels must be bytes: floats leave their range to guess.
    kinds = (jnp.floating, jnp.signedinteger)
    kind = next((kind for kind in kinds if jnp.issubdtype(wanted.dtype, kind)), wanted.dtype)
    if jnp.issubdtype(kind, jnp.unsignedinteger) and kind != jnp.uint8:
        kind = jnp.integer  # an environment gives these as int32
    same_shape = len(leaf.shape) > 0 and tuple(leaf.shape[1:]) == wanted.shape
    return same_shape and jnp.issubdtype(leaf.dtype, kind)


def _describe(tree: PyTree, *leading: str) -> str:
    if hasattr(tree, "shape") and hasattr(tree, "dtype"):
        return f"{tree.dtype}[{', '.join(map(str, (*leading, *tree.shape)))}]"
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{k!r}: {_describe(v, *leading)}" for k, v in tree.items()) + "}"
    if isinstance(tree, tuple):
        return "(" + ", ".join(_describe(part, *leading) for part in tree) + ")"
    return f"a {type(tree).__name__}"
