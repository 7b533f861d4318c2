"""The network families: IMPALA for the games, the Nature CNN for the robots, and an MLP."""

import math
from typing import ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from gmjax.agents.network import Params
from gmjax.agents.networks import cpu_nature, cpu_training, layers
from gmjax.agents.networks.family import (
    MAX_DEPTH,
    MAX_SIDE,
    MAX_WIDTH,
    OBSERVATION_DTYPES,
    Convolution,
    Family,
    Features,
    flatten,
)
from gmjax.agents.networks.layers import Maps
from gmjax.errors import InputError, require_choice
from gmjax.runtime.backend import on_cpu


class _ImageNetwork(Family):
    observation_shape: tuple[int, int, int] = (64, 64, 3)
    actions: int = 15
    channels: tuple[int, ...] = (16, 32, 32)
    width: int = 256
    continuous: bool = False
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self._require_counts("observation_shape", MAX_SIDE, 3, 3)
        self._require_counts("channels", MAX_WIDTH)
        super().__post_init__()

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        return jax.ShapeDtypeStruct(self.observation_shape, jnp.uint8)

    @nn.nowrap
    def training_features(self, params: Params, observation: PyTree) -> Features:
        if self.dtype == "float32" and len(jax.tree.leaves(observation)[0]) and on_cpu():
            return self.stage(params, "fc", self._pre_on_cpu(params, observation))
        return super().training_features(params, observation)

    @nn.nowrap
    def _pre_on_cpu(self, params: Params, observation: PyTree) -> Features:
        raise NotImplementedError


class Impala(_ImageNetwork):
    """The IMPALA network of Procgen agents. The defaults are the paper's (Appendix B.1).

    A block is a convolution, a max-pool that halves the map, and residual units
    x + conv(relu(conv(relu(x)))). "pre" is the last map, rectified and flattened, and
    "fc" = relu(pre W + b) feeds linear heads for the policy and the value.

    The sites are "input", "block1.res1", "block1.res2", "block1" and so on, "pre" and "fc". A
    block's site equals its last residual sum. "input" is the RGB image divided by 255; floats are
    refused, since their range would be a guess. "pre" is flattened in the order height, width,
    channel, whereas PyTorch puts the channel first.

    Args:
        observation_shape: The height, width and channels of a uint8 image.
        actions: How many there are to choose from, or if `continuous` their dimension.
        channels: Those of each block.
        width: The units of "fc".
        continuous: Whether the policy is a Gaussian, with a std that no state changes.
        dtype: What `Agent.act` computes in. Weights, outputs and measurements stay in float32.
        residual_units: How many each block has.

    Example:
        >>> gmjax.agents.Impala(channels=(16,)).site_names
        ('input', 'block1.res1', 'block1.res2', 'block1', 'pre', 'fc')
    """

    family: ClassVar[str] = "impala"

    residual_units: int = 2

    def __post_init__(self) -> None:
        self._require_count("residual_units", 0, MAX_DEPTH)
        super().__post_init__()

    @property
    def cached_frames(self) -> int:
        height, width, _ = self.observation_shape
        return 8 if height * width >= cpu_training.LARGE_FRAME else 32

    @nn.nowrap
    def _pre_on_cpu(self, params: Params, observation: PyTree) -> Features:
        depth = len(self.channels), self.residual_units
        return cpu_training.impala_features(params, observation, *depth)

    @nn.nowrap
    def quick_trunk(self, params: Params, observation: PyTree) -> Features | None:
        small = math.prod(self.observation_shape[:2]) < cpu_training.LARGE_FRAME
        usable = small and len(observation) and on_cpu()
        return self._pre_on_cpu(params, observation) if usable else None

    @nn.nowrap
    def _trunk_sites(self) -> list[str]:
        endings = [*(f".res{unit + 1}" for unit in range(self.residual_units)), ""]
        return [f"block{b + 1}{ending}" for b in range(len(self.channels)) for ending in endings]

    @nn.nowrap
    def _trunk_stage(self, site: str, x: Maps) -> Maps:
        block, _, unit = site.partition(".")
        channels = self.channels[int(block.removeprefix("block")) - 1]
        if unit == "res1" or not self.residual_units:
            x = layers.max_pool(Convolution(channels, name=f"{block}_conv")(x))
        if not unit:
            return x
        inner = Convolution(channels, name=f"{block}_{unit}_conv1")(nn.relu(x))
        return x + Convolution(channels, name=f"{block}_{unit}_conv2")(nn.relu(inner))


class NatureCNN(_ImageNetwork):
    """The Nature CNN with a body-state branch. The defaults are the paper's for the arm tasks.

    Unpadded ReLU convolutions lead to "pre" and "fc". The body state passes one linear layer of
    `width` units and joins "fc"; actor and critic then each have one ReLU layer (Appendix B.1).

    The sites are "input", "conv1" and so on, "pre" and "fc".

    Args:
        observation_shape: The height, width and channels of a uint8 image.
        actions: Their dimension, or if not `continuous` how many there are to choose from.
        channels: Those of each convolution; and so `kernel_sizes` and `strides`.
        width: The units of "fc".
        continuous: Whether the policy is a Gaussian, with a std that no state changes.
        dtype: What `Agent.act` computes in.
        body_size: Observations are `{"image": ..., "body": ...}`, or if this is 0 the image alone.
        head_width: The units of the actor's and the critic's hidden layers.

    Example:
        >>> gmjax.agents.NatureCNN(body_size=9).observation_spec["body"].shape
        (9,)
    """

    family: ClassVar[str] = "nature-cnn"

    observation_shape: tuple[int, int, int] = (128, 128, 3)
    actions: int = 8
    channels: tuple[int, ...] = (32, 64, 64)
    continuous: bool = True
    kernel_sizes: tuple[int, ...] = (8, 4, 3)
    strides: tuple[int, ...] = (4, 2, 1)
    body_size: int = 25
    head_width: int = 512

    def __post_init__(self) -> None:
        self._require_counts("observation_shape", MAX_SIDE, 3, 3)
        self._require_counts("channels", MAX_WIDTH)
        self._require_counts("kernel_sizes", MAX_SIDE, len(self.channels), len(self.channels))
        self._require_counts("strides", MAX_SIDE, len(self.channels), len(self.channels))
        self._require_count("body_size", 0, MAX_WIDTH)
        self._require_count("head_width", 1, MAX_WIDTH)
        self._require_room(self.observation_shape[:2], self.kernel_sizes, self.strides)
        super().__post_init__()

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        image = super().observation_spec
        body = jax.ShapeDtypeStruct((self.body_size,), jnp.float32)
        return {"image": image, "body": body} if self.body_size else image

    @nn.nowrap
    def context(self, observation: PyTree) -> PyTree:
        return observation["body"] if self.body_size else None

    @nn.nowrap
    def readout_layers(self, site: str) -> tuple[str, ...]:
        return (*super().readout_layers(site), "actor")

    @nn.nowrap
    def _pre_on_cpu(self, params: Params, observation: PyTree) -> Features:
        frames = observation["image"] if self.body_size else observation
        return cpu_nature.nature_features(params, frames, self.strides)

    @nn.nowrap
    def _trunk_sites(self) -> list[str]:
        return [f"conv{layer + 1}" for layer in range(len(self.channels))]

    @nn.nowrap
    def _trunk_stage(self, site: str, x: Maps) -> Maps:
        i = self._trunk_sites().index(site)
        layer = Convolution(self.channels[i], self.kernel_sizes[i], self.strides[i], 0, name=site)
        return nn.relu(layer(x))

    @nn.nowrap
    def _head_inputs(self, h: Features, context: PyTree) -> tuple[Features, Features]:
        if self.body_size:
            if getattr(context, "shape", None) != (len(h), self.body_size):
                raise InputError(
                    f"This readout also needs a body state of {self.body_size} numbers: "
                    "pass context=agent.context(observation)."
                )
            body = nn.Dense(self.width, name="body")(context)
            h = jnp.concatenate([h, body], axis=-1)
        actor = nn.Dense(self.head_width, name="actor")(h)
        critic = nn.Dense(self.head_width, name="critic")(h)
        return nn.relu(actor), nn.relu(critic)


class Mlp(Family):
    """Dense ReLU layers on one array of any shape, whose numbers are taken as they are.

    The sites are "input", "hidden1" and so on, "pre" and "fc".

    Args:
        observation_shape: That of one observation.
        actions: How many there are to choose from, or if `continuous` their dimension.
        hidden: The widths of the layers before "fc". The last of them is "pre"; with none, "pre"
            is the flattened observation.
        width: The units of "fc".
        continuous: Whether the policy is a Gaussian, with a std that no state changes.
        dtype: What `Agent.act` computes in.
        observation_dtype: Any float, integer or "bool".

    Example:
        >>> gmjax.agents.Mlp((4,), actions=2, hidden=(8, 8)).site_names
        ('input', 'hidden1', 'pre', 'fc')
    """

    family: ClassVar[str] = "mlp"

    observation_shape: tuple[int, ...] = (4,)
    actions: int = 2
    hidden: tuple[int, ...] = (64,)
    width: int = 64
    continuous: bool = False
    dtype: str = "float32"
    observation_dtype: str = "float32"

    def __post_init__(self) -> None:
        self._require_counts("observation_shape", MAX_WIDTH, 0)
        self._require_counts("hidden", MAX_WIDTH, 0)
        require_choice("observation_dtype", self.observation_dtype, OBSERVATION_DTYPES)
        self.observation_dtype = str(self.observation_dtype)  # a NumPy dtype equals its name
        super().__post_init__()

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        return jax.ShapeDtypeStruct(self.observation_shape, jnp.dtype(self.observation_dtype))

    @nn.nowrap
    def _input(self, observation: PyTree) -> Array:
        return observation.astype(jnp.float32)

    @nn.nowrap
    def _trunk_sites(self) -> list[str]:
        return [f"hidden{layer}" for layer in range(1, len(self.hidden))]

    @nn.nowrap
    def _trunk_stage(self, site: str, x: Array) -> Array:
        width = self.hidden[int(site.removeprefix("hidden")) - 1]
        return nn.relu(nn.Dense(width, name=site)(flatten(x)))

    @nn.nowrap
    def _pre(self, x: Array) -> Features:
        return self._trunk_stage(f"hidden{len(self.hidden)}", x) if self.hidden else flatten(x)
