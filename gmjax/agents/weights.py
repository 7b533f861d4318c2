"""Checks on weights that cross the boundary to or from a file."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict

from gmjax.agents.network import Network
from gmjax.errors import InputError

MAX_PARAMETERS = 2**28

# Flat names such as "fc.kernel".
Weights = dict[str, np.ndarray]


@functools.lru_cache(maxsize=64)
def weight_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """The shape of each weight that `network` needs, found without allocating any."""
    key = jax.ShapeDtypeStruct((), jax.eval_shape(jax.random.key, 0).dtype)
    params = jax.eval_shape(network.init_params, key)  # type: ignore[attr-defined]
    shapes = {name: leaf.shape for name, leaf in flatten_dict(params, sep=".").items()}
    count = sum(map(math.prod, shapes.values()))
    if count > MAX_PARAMETERS:
        raise InputError(f"The network has {count:,} parameters; the limit is {MAX_PARAMETERS:,}.")
    return shapes


def require_weights(weights: Weights, network: Network) -> None:
    """Refuses weights that do not fit `network` or are not all finite."""
    shapes = weight_shapes(network)
    for name in sorted(shapes.keys() | weights.keys()):
        found = weights[name].shape if name in weights else "none"
        if found != shapes.get(name):
            needed = shapes.get(name, "none")
            raise InputError(f"For the weights {name}, the network needs {needed} but has {found}.")
        if not jnp.issubdtype(weights[name].dtype, jnp.floating):
            raise InputError(f"The weights {name} are {weights[name].dtype}, not floating point.")
        if not np.isfinite(weights[name]).all():
            raise InputError(f"The weights {name} hold NaN or infinity.")
