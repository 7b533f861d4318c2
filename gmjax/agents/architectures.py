"""The two network families: IMPALA for the games, and the Nature CNN for the robots."""

import dataclasses
import math
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.agents import cpu_training, layers
from gmjax.agents.layers import Maps
from gmjax.agents.network import Distribution, Network, Outputs, Params
from gmjax.agents.weights import initial_weights
from gmjax.errors import InputError, require_choice, require_count

MAX_SIDE = 4096
MAX_WIDTH = 65_536
MAX_DEPTH = 16

Features = Float[Array, "n features"]


class _Convolution(nn.Module):
    channels: int
    size: int = 3
    stride: int = 1
    padding: int = 1

    @nn.compact
    def __call__(self, x: Maps) -> Maps:
        shape = (self.size, self.size, x.shape[-1], self.channels)
        kernel = self.param("kernel", nn.initializers.lecun_normal(), shape)
        bias = self.param("bias", nn.initializers.zeros, (self.channels,))
        x, kernel, bias = nn.dtypes.promote_dtype(x, kernel, bias)
        return layers.convolve(x, kernel, self.stride, self.padding) + bias[None, None, None]


class _ImageNetwork(nn.Module):
    """What both families share: pixels in, a trunk, "pre" and "fc", then the heads.

    It gives a Flax module the `Network` methods, which take the weights as an argument.
    """

    observation_shape: tuple[int, int, int] = (64, 64, 3)
    actions: int = 15
    channels: tuple[int, ...] = (16, 32, 32)
    width: int = 256
    continuous: bool = False
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self._require_counts("observation_shape", MAX_SIDE, length=3)
        self._require_counts("channels", MAX_WIDTH)
        self._require_count("actions", 1, MAX_WIDTH)
        self._require_count("width", 1, MAX_WIDTH)
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        if not isinstance(self.continuous, bool):
            raise InputError(f"continuous must be true or false; got {self.continuous!r}.")
        super().__post_init__()

    def __call__(self, observation: PyTree) -> Outputs:
        x = observation
        for site in self.site_names:
            x = self._stage(site, x)
        return self._heads(x, self.context(observation))

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        return jax.ShapeDtypeStruct(self.observation_shape, jnp.uint8)

    @property
    def site_names(self) -> tuple[str, ...]:
        return ("input", *self._trunk_sites(), "pre", "fc")

    @nn.nowrap
    def stage(self, params: Params, site: str, x: PyTree) -> Any:
        return self.apply({"params": params}, site, x, method="_stage")

    @nn.nowrap
    def heads(self, params: Params, h: Features, context: PyTree) -> Any:
        return self.apply({"params": params}, h, context, method="_heads")

    @nn.nowrap
    def context(self, observation: PyTree) -> PyTree:
        return None

    @nn.nowrap
    def init_params(self, key: PRNGKeyArray) -> Params:
        return initial_weights(key, self.param_specs())

    @nn.nowrap
    def param_specs(self) -> PyTree[jax.ShapeDtypeStruct]:
        one = jax.tree.map(lambda x: x.update(shape=(1, *x.shape)), self.observation_spec)
        return jax.eval_shape(lambda x: self.init(jax.random.key(0), x), one)["params"]

    @nn.nowrap
    def affine_stage(self, params: Params, site: str) -> tuple[Array, Array, Any] | None:
        return (params["fc"]["kernel"], params["fc"]["bias"], nn.relu) if site == "fc" else None

    @nn.nowrap
    def readout_layers(self, site: str) -> tuple[str, ...]:
        require_choice("site to rewire from", site, ("pre", "fc"))
        head = ("policy", "log_std") if self.continuous else ("policy",)
        return ("fc", *head) if site == "pre" else head

    @nn.nowrap
    def training_forward(self, params: Params, observation: PyTree) -> Outputs:
        # The heads stay in float32: PPO's ratios need more digits than bfloat16 has.
        h = self._training_features(params, observation)
        return self.heads(params, h, self.context(observation))

    @nn.nowrap
    def _training_features(self, params: Params, observation: PyTree) -> Features:
        x = self.stage(params, "input", observation)
        if self.dtype == "bfloat16":
            params, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (params, x))
        for site in self.site_names[1:]:
            x = self.stage(params, site, x)
        return x.astype(jnp.promote_types(x.dtype, jnp.float32))

    @nn.compact
    def _stage(self, site: str, x: PyTree) -> Array:
        if site == "input":
            return (x["image"] if isinstance(x, dict) else x).astype(jnp.float32) / 255
        if site == "pre":
            return nn.relu(x).reshape(len(x), math.prod(x.shape[1:]))
        if site == "fc":
            return nn.relu(nn.Dense(self.width, name="fc")(x))
        return self._trunk_stage(site, x)

    @nn.compact
    def _heads(self, h: Features, context: PyTree) -> Outputs:
        actor, critic = self._head_inputs(h, context)
        scores = nn.Dense(self.actions, name="policy")(actor)
        value = nn.Dense(1, name="value")(critic)[:, 0]
        return self._distribution(scores), value

    @nn.nowrap
    def _distribution(self, scores: Features) -> Distribution:
        if not self.continuous:
            return kernels.Categorical(scores)
        log_std = self.param("log_std", nn.initializers.zeros, (self.actions,))
        return kernels.Gaussian(scores, jnp.broadcast_to(jnp.exp(log_std), scores.shape))

    @nn.nowrap
    def _head_inputs(self, h: Features, context: PyTree) -> tuple[Features, Features]:
        return h, h

    @nn.nowrap
    def _trunk_sites(self) -> list[str]:
        raise NotImplementedError

    @nn.nowrap
    def _trunk_stage(self, site: str, x: Maps) -> Maps:
        raise NotImplementedError

    @nn.nowrap
    def _require_count(self, field: str, low: int, high: int) -> None:
        require_count(field, getattr(self, field), low, high)
        setattr(self, field, int(getattr(self, field)))

    @nn.nowrap
    def _require_counts(self, field: str, high: int, length: int | None = None) -> None:
        """Also turns a list, as JSON gives, into a tuple that can be hashed."""
        values = getattr(self, field)
        lengths = [length] if length else range(1, MAX_DEPTH + 1)
        if not isinstance(values, list | tuple) or len(values) not in lengths:
            count = length or f"1 to {MAX_DEPTH}"
            raise InputError(f"{field} must be {count} whole numbers; got {values!r}.")
        for value in values:
            require_count(f"Each entry of {field}", value, 1, high)
        setattr(self, field, tuple(map(int, values)))


class Impala(_ImageNetwork):
    """The IMPALA network of Procgen agents. The defaults are the paper's.

    Each entry of `channels` is a block: a convolution, a max-pool that halves the map, and
    `residual_units` residual units. `width` is that of "fc". `dtype` is what `Agent.act` computes
    in; weights, outputs and every measurement stay in float32.
    """

    residual_units: int = 2

    def __post_init__(self) -> None:
        self._require_count("residual_units", 0, MAX_DEPTH)
        super().__post_init__()

    @nn.nowrap
    def _training_features(self, params: Params, observation: PyTree) -> Features:
        if self.dtype == "float32" and len(observation) and jax.default_backend() == "cpu":
            depth = len(self.channels), self.residual_units
            return cpu_training.impala_features(params, observation, *depth)
        return super()._training_features(params, observation)

    @nn.nowrap
    def _trunk_sites(self) -> list[str]:
        endings = [*(f".res{unit + 1}" for unit in range(self.residual_units)), ""]
        return [f"block{b + 1}{ending}" for b in range(len(self.channels)) for ending in endings]

    @nn.nowrap
    def _trunk_stage(self, site: str, x: Maps) -> Maps:
        block, _, unit = site.partition(".")
        channels = self.channels[int(block.removeprefix("block")) - 1]
        if unit == "res1" or not self.residual_units:
            x = layers.max_pool(_Convolution(channels, name=f"{block}_conv")(x))
        if not unit:
            return x
        inner = _Convolution(channels, name=f"{block}_{unit}_conv1")(nn.relu(x))
        return x + _Convolution(channels, name=f"{block}_{unit}_conv2")(nn.relu(inner))


class NatureCNN(_ImageNetwork):
    """The Nature CNN with a body-state branch. The defaults are the paper's for the arm tasks.

    Observations are `{"image": ..., "body": ...}`, or just the image if `body_size` is 0. The
    convolutions are unpadded. The body state passes one linear layer of `width` units and joins
    "fc"; actor and critic then each have a ReLU layer of `head_width` units.
    """

    observation_shape: tuple[int, int, int] = (128, 128, 3)
    actions: int = 8
    channels: tuple[int, ...] = (32, 64, 64)
    continuous: bool = True
    kernel_sizes: tuple[int, ...] = (8, 4, 3)
    strides: tuple[int, ...] = (4, 2, 1)
    body_size: int = 25
    head_width: int = 512

    def __post_init__(self) -> None:
        self._require_counts("observation_shape", MAX_SIDE, length=3)
        self._require_counts("channels", MAX_WIDTH)
        self._require_counts("kernel_sizes", MAX_SIDE, length=len(self.channels))
        self._require_counts("strides", MAX_SIDE, length=len(self.channels))
        self._require_count("body_size", 0, MAX_WIDTH)
        self._require_count("head_width", 1, MAX_WIDTH)
        side = min(self.observation_shape[:2])
        for size, stride in zip(self.kernel_sizes, self.strides, strict=True):
            side = (side - size) // stride + 1
            if side < 1:
                raise InputError(
                    f"An image of shape {self.observation_shape} is too small for kernel sizes "
                    f"{self.kernel_sizes} with strides {self.strides}."
                )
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
    def _trunk_sites(self) -> list[str]:
        return [f"conv{layer + 1}" for layer in range(len(self.channels))]

    @nn.nowrap
    def _trunk_stage(self, site: str, x: Maps) -> Maps:
        i = self._trunk_sites().index(site)
        layer = _Convolution(self.channels[i], self.kernel_sizes[i], self.strides[i], 0, name=site)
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


FAMILIES = {"impala": Impala, "nature-cnn": NatureCNN}


def network_to_dict(network: Network) -> dict[str, Any]:
    """The family and settings of one of our networks, ready for JSON."""
    family = {cls: name for name, cls in FAMILIES.items()}.get(type(network))  # type: ignore
    if family is None:
        raise InputError(f"Only Impala and NatureCNN can be stored, not {type(network).__name__}.")
    settings = {name: getattr(network, name) for name in _setting_names(family)}
    listed = {name: list(v) if isinstance(v, tuple) else v for name, v in settings.items()}
    return {"family": family, **listed}


def network_from_dict(record: dict[str, Any]) -> Impala | NatureCNN:
    """The inverse of `network_to_dict`. Settings left out take their defaults."""
    if not isinstance(record, dict):
        raise InputError(f"An architecture is a dictionary, not a {type(record).__name__}.")
    settings = dict(record)
    family = settings.pop("family", None)
    require_choice("network family", family, FAMILIES)
    for name in settings:
        require_choice(f"{family} setting", name, _setting_names(family))
    return FAMILIES[family](**settings)


def _setting_names(family: str) -> list[str]:
    fields = dataclasses.fields(FAMILIES[family])
    return [field.name for field in fields if field.name not in ("parent", "name")]
