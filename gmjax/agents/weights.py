"""Drawing untrained weights, and checking those that go to or come from a file."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.agents.network import Network, Params
from gmjax.errors import InputError

MAX_PARAMETERS = 2**28
INITIAL_LOG_STD = -0.5
ORTHOGONAL_GAINS = {"policy": 0.01, "value": 1.0, "actor": 2**0.5, "critic": 2**0.5}

# Flat names such as "fc.kernel".
Weights = dict[str, np.ndarray]


def initial_weights(key: PRNGKeyArray, specs: PyTree[jax.ShapeDtypeStruct]) -> Params:
    """A Xavier-uniform trunk, orthogonal heads and zero biases.

    All of it comes from one flat draw: on a CPU, a draw in a kernel's shape takes XLA seconds to
    compile.
    """
    flat = flatten_dict(specs)
    ends = np.cumsum([spec.size for spec in flat.values()])
    noise = jnp.split(jax.random.uniform(key, (int(ends[-1]),), jnp.float32, -1, 1), ends[:-1])
    weights = {
        path: _initial_weight(path, part.reshape(spec.shape))
        for (path, spec), part in zip(flat.items(), noise, strict=True)
    }
    return unflatten_dict(weights)


def _initial_weight(path: tuple[str, ...], noise: Array) -> Array:
    if path[-1] != "kernel":
        return jnp.full_like(noise, INITIAL_LOG_STD if path == ("log_std",) else 0)
    *window, inputs, outputs = noise.shape
    if path[0] not in ORTHOGONAL_GAINS:
        return noise * math.sqrt(6 / (math.prod(window) * (inputs + outputs)))
    q, r = jnp.linalg.qr(noise if inputs >= outputs else noise.T)
    q = q * jnp.where(jnp.diag(r) < 0, -1, 1)[None] * ORTHOGONAL_GAINS[path[0]]
    return q if inputs >= outputs else q.T


def named_leaves(tree: PyTree, separator: str = "/") -> dict[str, Any]:
    """Each leaf under its path, such as "params/Dense_0/kernel"."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator=separator): x for path, x in leaves}


def weight_specs(network: Network) -> dict[str, jax.ShapeDtypeStruct]:
    """The shape and type of each weight that `network` needs, found without allocating any."""
    specs = named_leaves(_param_specs(network), ".")
    count = sum(math.prod(spec.shape) for spec in specs.values())
    if count > MAX_PARAMETERS:
        raise InputError(f"The network has {count:,} parameters; the limit is {MAX_PARAMETERS:,}.")
    return specs


def require_weights(weights: Weights, network: Network) -> None:
    """Refuses weights that do not fit `network` or are not all finite."""
    shapes = {name: spec.shape for name, spec in weight_specs(network).items()}
    for name in sorted(shapes.keys() | weights.keys()):
        found = weights[name].shape if name in weights else "none"
        if found != shapes.get(name):
            needed = shapes.get(name, "none")
            raise InputError(f"For the weights {name}, the network needs {needed} but has {found}.")
        if not jnp.issubdtype(weights[name].dtype, jnp.floating):
            raise InputError(f"The weights {name} are {weights[name].dtype}, not floating point.")
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(weights[name].astype(np.float32)).all():
                raise InputError(f"The weights {name} hold NaN or infinity.")


def as_weights(params: Params, network: Network) -> Weights:
    """The weights, checked and on the host, so that no device layout is stored with them."""
    weights = {name: np.asarray(leaf) for name, leaf in named_leaves(params, ".").items()}
    require_weights(weights, network)
    return weights


def as_params(weights: Weights, network: Network) -> Params:
    """Float32 arrays on the default device, in the structure that `network` takes."""
    leaves = [np.array(weights[name], np.float32, order="C") for name in weight_specs(network)]
    return jax.device_put(jax.tree.unflatten(jax.tree.structure(_param_specs(network)), leaves))


@functools.lru_cache(maxsize=64)
def _param_specs(network: Network) -> PyTree[jax.ShapeDtypeStruct]:
    return network.param_specs()  # type: ignore[attr-defined]
