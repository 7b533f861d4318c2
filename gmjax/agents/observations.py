"""Checking a batch of observations, and the chunks that cover it in bounded memory."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from gmjax.agents.network import Network
from gmjax.errors import InputError


def measuring_chunk(network: Network) -> int:
    """On a CPU, the feature maps of this many frames stay in cache."""
    return getattr(network, "cached_frames", 32) if jax.default_backend() == "cpu" else 1024


def training_chunk(size: int) -> int:
    """A usual minibatch goes through whole, and a larger batch in equal parts."""
    limit = 512 if jax.default_backend() == "cpu" else 8192
    return math.ceil(size / math.ceil(size / limit)) if size else limit


def require_batch(observation: PyTree, spec: PyTree[jax.ShapeDtypeStruct]) -> None:
    """Refuses anything but a batch of observations that fit `spec`."""
    leaves, structure = jax.tree.flatten(observation)
    wanted, wanted_structure = jax.tree.flatten(spec)
    if structure == wanted_structure and all(map(_fits, leaves, wanted)):  # type: ignore[operator]
        if len({leaf.shape[0] for leaf in leaves}) == 1:
            return
        hint = " The parts differ in batch size."
    elif [getattr(leaf, "shape", None) for leaf in leaves] == [leaf.shape for leaf in wanted]:
        hint = " Add a batch axis."
    else:
        hint = ""
    raise InputError(
        f"The agent takes observations as {_describe(spec, 'n')}; "
        f"got {_describe(observation)}.{hint}"
    )


def _fits(leaf: object, wanted: jax.ShapeDtypeStruct) -> bool:
    if not (hasattr(leaf, "shape") and hasattr(leaf, "dtype")):
        return False
    # Any float stands for another, but pixels must be bytes: floats leave their range to guess.
    kinds = (jnp.floating, jnp.signedinteger)
    kind = next((kind for kind in kinds if jnp.issubdtype(wanted.dtype, kind)), wanted.dtype)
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
