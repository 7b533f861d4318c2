"""The base of the networks that can be stored."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.agents.network import Outputs, Params
from gmjax.agents.networks import layers
from gmjax.agents.networks.layers import Maps
from gmjax.agents.weights import initial_weights
from gmjax.errors import InputError, plain, require_choice, require_count
from gmjax.kernels import Distribution

MAX_SIDE = 4096
MAX_WIDTH = 65_536
MAX_DEPTH = 16
OBSERVATION_DTYPES = (
    *("float32", "float64", "float16", "bfloat16", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)

Features = Float[Array, "n _features"]


def flatten(x: Float[Array, "n ..."]) -> Features:
    """Unlike a reshape with -1, it also takes an empty batch."""
    return x.reshape(len(x), math.prod(x.shape[1:]))


def _plain(setting: Any) -> Any:
    if dataclasses.is_dataclass(setting):
        return {name: _plain(value) for name, value in vars(setting).items()}
    return list(map(_plain, setting)) if isinstance(setting, tuple) else plain(setting)


class Convolution(nn.Module):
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


class Family(nn.Module):
    """What our networks share: an observation in, a trunk, "pre" and "fc", then the heads.

    It gives a Flax module the `Network` methods, which take the weights as an argument.
    """

    family: ClassVar[str]

    if TYPE_CHECKING:  # every family has these settings, in an order of its own
        actions: int
        width: int
        continuous: bool
        dtype: str = "float32"

    def __post_init__(self) -> None:
        self._require_count("actions", 1, MAX_WIDTH)
        self._require_count("width", 1, MAX_WIDTH)
        require_choice("dtype", self.dtype, ("float32", "bfloat16"))
        self._require_flag("continuous")
        super().__post_init__()

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> "Family":
        settings = {name: value for name, value in record.items() if name != "family"}
        for name in settings:
            require_choice(f"{cls.family} setting", name, cls._setting_names())
        return cls(**settings)

    @nn.nowrap
    def to_dict(self) -> dict[str, Any]:
        settings = {name: _plain(getattr(self, name)) for name in self._setting_names()}
        return {"family": self.family, **settings}

    @classmethod
    def _setting_names(cls) -> list[str]:
        return [f.name for f in dataclasses.fields(cls) if f.name not in ("parent", "name")]

    def __call__(self, observation: PyTree) -> Outputs:
        x = observation
        for site in self.site_names:
            x = self._stage(site, x)
        return self._heads(x, self.context(observation))

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        raise NotImplementedError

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
        h = self.training_features(params, observation)
        return self.heads(params, h, self.context(observation))

    @nn.nowrap
    def training_features(self, params: Params, observation: PyTree) -> Features:
        """The activations at "fc", by the route that is fastest to train."""
        x = self.stage(params, "input", observation)
        if self.dtype == "bfloat16":
            params, x = jax.tree.map(lambda a: a.astype(jnp.bfloat16), (params, x))
        for site in self.site_names[1:]:
            x = self.stage(params, site, x)
        return x.astype(jnp.promote_types(x.dtype, jnp.float32))

    @nn.compact
    def _stage(self, site: str, x: PyTree) -> Array:
        if site == "input":
            return self._input(x)
        if site == "pre":
            return self._pre(x)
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
    def _input(self, observation: PyTree) -> Array:
        image = observation["image"] if isinstance(observation, dict) else observation
        return image.astype(jnp.float32) / 255

    @nn.nowrap
    def _pre(self, x: Array) -> Features:
        return flatten(nn.relu(x))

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
    def _trunk_stage(self, site: str, x: Array) -> Array:
        raise NotImplementedError

    @nn.nowrap
    def _require_flag(self, field: str) -> None:
        if not isinstance(getattr(self, field), bool):
            raise InputError(f"{field} must be true or false; got {getattr(self, field)!r}.")

    @nn.nowrap
    def _require_room(
        self, sides: tuple[int, ...], kernel_sizes: tuple[int, ...], strides: tuple[int, ...]
    ) -> None:
        """Each unpadded convolution must leave a map."""
        side = min(sides)
        for size, stride in zip(kernel_sizes, strides, strict=True):
            side = (side - size) // stride + 1
            if side < 1:
                raise InputError(
                    f"An image with sides {sides} is too small for kernel sizes "
                    f"{kernel_sizes} with strides {strides}."
                )

    @nn.nowrap
    def _require_count(self, field: str, low: int, high: int) -> None:
        require_count(field, getattr(self, field), low, high)
        setattr(self, field, int(getattr(self, field)))

    @nn.nowrap
    def _require_counts(
        self, field: str, high: int, fewest: int = 1, most: int = MAX_DEPTH, low: int = 1
    ) -> None:
        """Also turns a list, as JSON gives, into a tuple that can be hashed."""
        values = getattr(self, field)
        if not isinstance(values, list | tuple) or not fewest <= len(values) <= most:
            count = most if fewest == most else f"{fewest} to {most}"
            raise InputError(f"{field} must be {count} whole numbers; got {values!r}.")
        for value in values:
            require_count(f"Each entry of {field}", value, low, high)
        setattr(self, field, tuple(map(int, values)))
