"""Small agents, and float64 definitions of the networks in PyTorch's layout."""

import contextlib

import jax
import numpy as np
import pytest

from gmjax.agents import Agent, Impala, NatureCNN
from gmjax.errors import InputError

IMPALA = Impala((8, 8, 3), actions=5, channels=(2, 3), residual_units=1, width=6)
NATURE = NatureCNN(
    (11, 9, 3), 2, (2, 3), 4, kernel_sizes=(3, 2), strides=(2, 1), body_size=3, head_width=5
)


def random_agent(network, seed=0):
    """Unlike an untrained agent, it has biases, and heads that are far from uniform."""
    rng = np.random.default_rng(seed)

    def draw(spec):
        scale = np.sqrt(2 * spec.shape[-1] / spec.size) if spec.ndim > 1 else 0.2
        return rng.normal(0, scale, spec.shape).astype(np.float32)

    return Agent(network, jax.tree.map(draw, network.param_specs()), f"random-{seed}")


def observations(network, n, seed=0):
    rng = np.random.default_rng(seed)

    def draw(spec):
        high = 256 if spec.dtype == np.uint8 else 1
        return rng.uniform(0, high, (n, *spec.shape)).astype(spec.dtype)

    return jax.tree.map(draw, network.observation_spec)


def assert_close(actual, expected, tolerance=1e-5):
    """Each leaf agrees to `tolerance` of its largest entry."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        b = np.asarray(b)
        assert np.shape(a) == b.shape
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), equal_nan=False)


@contextlib.contextmanager
def refused(reason):
    with pytest.raises(InputError, match=reason) as caught:
        yield
    assert "\n" not in str(caught.value)


def relu(x):
    return np.maximum(x, 0)


def windows(x, size, stride, padding, fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), (padding,) * 2, (padding,) * 2], constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(2, 3))
    return view[:, :, ::stride, ::stride]


def conv2d(x, weight, bias, stride=1, padding=1):
    patches = windows(x, weight.shape[-1], stride, padding)
    return np.einsum("nchwij,ocij->nohw", patches, weight) + bias[:, None, None]


def torch_impala(tensors, frames):
    """Logits and value from a state dict's tensors, in the order that PyTorch registers them."""
    tensors = [np.float64(tensor) for tensor in tensors.values()]
    *convolutions, fc, policy, value = zip(tensors[::2], tensors[1::2], strict=True)
    x = frames.transpose(0, 3, 1, 2) / 255
    while convolutions:
        x = windows(conv2d(x, *convolutions.pop(0)), 3, 2, 1, -np.inf).max((-1, -2))
        # Here a new block always changes the channel count.
        while convolutions and len(convolutions[0][0]) == x.shape[1]:
            x = x + conv2d(relu(conv2d(relu(x), *convolutions.pop(0))), *convolutions.pop(0))
    h = relu(relu(x).reshape(len(x), -1) @ fc[0].T + fc[1])
    return h @ policy[0].T + policy[1], (h @ value[0].T + value[1])[:, 0]
