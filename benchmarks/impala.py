"""The paper's IMPALA as people would write it, in plain Flax and in PyTorch: the baselines."""

import functools
import os
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gmjax.agents import Agent, Impala, NatureCNN
from gmjax.engine import encoding

try:
    import torch
except ImportError:
    torch = None

# JAX would take three quarters of a GPU's memory when it starts, and PyTorch needs its share.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# The libraries are compared on one and the same device, or not at all.
jax.config.update("jax_default_device", jax.local_devices()[0])
DEVICE = {"cpu": "cpu", "gpu": "cuda"}.get(jax.default_backend())
if torch is not None and DEVICE != "cpu" and not (DEVICE and torch.cuda.is_available()):
    torch = None
if torch is not None and DEVICE == "cuda":
    # Its convolutions would be TF32, good to three digits, and ours are float32.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True  # XLA tries out the algorithms too

NETWORKS = {"categorical": Impala(), "gaussian": NatureCNN()}


@functools.cache
def random_agent(policy: str = "categorical") -> Agent:
    """Speed does not depend on training, and NumPy weights need no compiling."""
    network, rng = NETWORKS[policy], np.random.default_rng(0)

    def draw(leaf: jax.ShapeDtypeStruct) -> jax.Array:
        scale = np.prod(leaf.shape[:-1]) ** -0.5 if leaf.ndim > 1 else 0.1
        return jax.device_put(np.float32(scale) * rng.standard_normal(leaf.shape, np.float32))

    shapes = jax.eval_shape(network.init_params, jax.random.key(0))
    return Agent(network, jax.tree.map(draw, shapes))


def rows_a_call(agent: Agent) -> int:
    """As many frames as the analysis gives the network at a time."""
    return encoding.rows_a_call(agent.observation_spec, agent, 1 << 30)


class FlaxImpala(nn.Module):
    """It takes the weights of `Impala()`, and gives logits and values."""

    @nn.compact
    def __call__(self, frames: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = frames.astype(jnp.float32) / 255
        for block, channels in enumerate((16, 32, 32), 1):
            convolution = functools.partial(nn.Conv, channels, (3, 3))
            x = convolution(name=f"block{block}_conv")(x)
            x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
            for unit in (1, 2):
                inner = convolution(name=f"block{block}_res{unit}_conv1")(nn.relu(x))
                x += convolution(name=f"block{block}_res{unit}_conv2")(nn.relu(inner))
        h = nn.relu(nn.Dense(256, name="fc")(nn.relu(x).reshape(len(x), -1)))
        return nn.Dense(15, name="policy")(h), nn.Dense(1, name="value")(h)[:, 0]


class TorchImpala:
    """With channels last."""

    def __init__(self, params: Mapping[str, Any], trained: bool = False) -> None:
        def convert(array: jax.Array) -> Any:
            tensor = to_torch(array)
            if tensor.ndim == 4:
                tensor = tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
            return tensor.requires_grad_(trained)

        self.params = jax.tree.map(convert, params)

    def pre(self, frames: Any) -> Any:
        def convolve(name: str, x: Any) -> Any:
            layer = self.params[name]
            return torch.nn.functional.conv2d(x, layer["kernel"], layer["bias"], padding=1)

        x = frames.permute(0, 3, 1, 2) / 255
        for block in (1, 2, 3):
            x = torch.nn.functional.max_pool2d(convolve(f"block{block}_conv", x), 3, 2, 1)
            for unit in (1, 2):
                inner = convolve(f"block{block}_res{unit}_conv1", x.relu())
                x = x + convolve(f"block{block}_res{unit}_conv2", inner.relu_())
        return x.relu().permute(0, 2, 3, 1).flatten(1)

    def dense(self, name: str, x: Any) -> Any:
        return x @ self.params[name]["kernel"] + self.params[name]["bias"]

    def fc(self, pre: Any) -> Any:
        return self.dense("fc", pre).relu()


def to_torch(array: Any) -> Any:
    return torch.tensor(np.asarray(array), device=DEVICE)


def require_close(name: str, actual: Any, expected: Any, tolerance: float = 1e-3) -> None:
    """By the median, as rounding may put the odd state on the other side of a ReLU."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    known = np.isfinite(expected) & (expected != 0)
    if not (error := np.median(np.abs(actual[known] / expected[known] - 1))) < tolerance:
        raise SystemExit(f"{name} differs from gmjax by {error:.2g}")
