"""The built-in policies of Stable-Baselines3, as a network that can be stored."""

import functools
import itertools
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from gmjax import kernels
from gmjax.agents.network import Params
from gmjax.agents.networks.family import MAX_SIDE, MAX_WIDTH, Convolution, Family, Features, flatten
from gmjax.agents.networks.inputs import Input, as_numbers
from gmjax.errors import InputError, is_real, require_choice, require_count
from gmjax.kernels import Distribution

ACTIVATIONS: dict[str, Any] = {
    "Tanh": nn.tanh,
    "ReLU": nn.relu,
    "LeakyReLU": nn.leaky_relu,
    "ELU": nn.elu,
    "GELU": functools.partial(nn.gelu, approximate=False),
    "SiLU": nn.silu,
}
MAX_INPUTS = 256
MAX_IMAGES = 8
SAC_LOG_STD = (-20, 2)
SDE_EPSILON = 1e-6


class StableBaselinesPolicy(Family):  # type: ignore[misc]
    """A feature extractor, then an actor and a critic of dense layers.

    With `channels`, each image has a Nature CNN. The sites follow the first, with "pre" and "fc"
    round its dense layer of `width` units, and the other inputs are the context. Without, the
    extractor only flattens, and they lie round the actor's last hidden layer.

    Attributes:
        inputs: The parts of an observation, in the order that their features join.
        actions: The outputs of the policy's last layer.
        actor: The widths of the hidden layers; and so `critic`, which is None if there is none.
        choices: The sizes of MultiDiscrete actions.
        binary: Whether each output is the log-odds of one MultiBinary action.
        temperature: If set, the outputs are Q-values, and the policy is softmax(Q / temperature).
        deviation: Where a Gaussian's std comes from: a "constant", a "layer" as in SAC, or the last
            features h as in gSDE, sqrt(h^2 sigma^2), with sigma by "sde" (exp) or "sde-expln".
        full_std: Whether gSDE has a sigma for each action, or one for all.
        mean_limit: If set, the mean is clipped to within this of 0.
        low: With `high`, the box that a tanh squashes the actions into; empty if there is no tanh.
        tanh_mean: Whether that tanh squashes the Gaussian's mean, as in TD3, and not its samples.
        std: If set, the actor is deterministic, and this replaces `deviation` for each action.
        quantiles: How many outputs each action has, as in QR-DQN. Their mean is its Q-value.
    """

    family: ClassVar[str] = "stable-baselines3"

    inputs: tuple[Input, ...] = (Input((4,)),)
    actions: int = 2
    continuous: bool = False
    channels: tuple[int, ...] = ()
    kernel_sizes: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    width: int = 512
    shared_extractor: bool = True
    actor: tuple[int, ...] = (64, 64)
    critic: tuple[int, ...] | None = (64, 64)
    activation: str = "Tanh"
    choices: tuple[int, ...] = ()
    binary: bool = False
    temperature: float | None = None
    deviation: str = "constant"
    full_std: bool = True
    mean_limit: float | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    tanh_mean: bool = False
    std: tuple[float, ...] = ()
    quantiles: int = 1

    dtype = "float32"  # not a setting

    def __post_init__(self) -> None:
        for field in ("channels", "actor", *["critic"] * (self.critic is not None)):
            self._require_counts(field, MAX_WIDTH, 0)
        for field in ("kernel_sizes", "strides"):
            self._require_counts(field, MAX_SIDE, len(self.channels), len(self.channels))
        for field in ("shared_extractor", "binary", "full_std", "tanh_mean"):
            self._require_flag(field)
        require_choice("activation", self.activation, ACTIVATIONS)
        self._require_inputs()
        self._require_head()
        super().__post_init__()

    @classmethod
    def from_dict(cls, record: dict[str, Any]) -> Family:
        try:
            if "inputs" not in record:
                record = _with_inputs(**record)
            inputs = tuple(Input(**part) for part in record["inputs"])
        except (TypeError, ValueError, LookupError) as error:
            raise InputError(f"The network's inputs are damaged: {error!s:.200}") from None
        return super().from_dict(record | {"inputs": inputs})

    def __call__(self, observation: PyTree) -> Any:
        x, activations = observation, {}
        for site in self.site_names:
            x = activations[site] = self._stage(site, x)
        return self._heads(x, self.context(observation))[0], self._value(observation, activations)

    @property
    def deterministic(self) -> bool:
        return bool(self.std)

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        return self._observation([part.specs[0] for part in self.inputs])

    @property
    def other_observation_specs(self) -> tuple[PyTree[jax.ShapeDtypeStruct], ...]:
        layouts = itertools.product(*(part.specs for part in self.inputs))
        return tuple(map(self._observation, layouts))[1:]

    @nn.nowrap
    def context(self, observation: PyTree) -> PyTree:
        others = [part for part in self.inputs if self.channels and part != self._images()[0]]
        return {part.key: self._encoded(part, observation) for part in others} or None

    @nn.nowrap
    def value_from(self, params: Params, observation: PyTree, activations: dict[str, Array]) -> Any:
        return self.apply({"params": params}, observation, activations, method="_value")

    @nn.nowrap
    def training_forward(self, params: Params, observation: PyTree) -> Any:
        return self.apply({"params": params}, observation)

    @nn.nowrap
    def affine_stage(self, params: Params, site: str) -> tuple[Array, Array, Any] | None:
        return super().affine_stage(params, site) if self.channels else None

    @nn.nowrap
    def readout_layers(self, site: str) -> tuple[str, ...]:
        require_choice("site to rewire from", site, ("pre", "fc"))
        head, actor = self._head_layers(), self._actor_layers()
        if self.channels:
            return (*["fc"] * (site == "pre"), *head, *actor)
        return head if site == "fc" else (*actor[-1:], *head)

    @nn.compact
    def _stage(self, site: str, x: PyTree) -> Array:
        if site == "input":
            return self._input(x)
        if self.channels:
            return self._extractor_stage(site, x)
        if site == "pre":
            return self._flattened(x)
        if site == "fc":
            return self._dense("actor", len(self.actor) - 1, x) if self.actor else x
        return self._dense("actor", self._actor_layers().index(site), self._flattened(x))

    @nn.compact
    def _heads(self, h: Features, context: PyTree) -> Any:
        if self.channels:
            h = self._tower("actor", self._features(h, context))
        return self._policy(h), None

    def _value(self, observation: PyTree, activations: dict[str, Array]) -> Any:
        context = self.context(observation)
        if self.temperature is not None:
            return self._heads(activations["fc"], context)[0].logits.max(-1) * self.temperature
        return None if self.critic is None else self._critic(activations, context)

    @nn.compact
    def _critic(self, activations: dict[str, Array], context: PyTree) -> Float[Array, " n"]:
        if self.channels and self.shared_extractor:
            return self._value_head(self._features(activations["fc"], context))
        return self._value_head(self._own_features(activations["input"], context))

    @nn.nowrap
    def _own_features(self, x: Array, context: PyTree) -> Features:
        """Those of a critic that shares no weights with the actor, from the site "input"."""
        if not self.channels:
            return self._flattened(x)
        return self._features(self._cnn(x, "critic_"), context, "critic_")

    @nn.nowrap
    def _value_head(self, h: Features) -> Float[Array, " n"]:
        return nn.Dense(1, name="value")(self._tower("critic", h))[:, 0]

    @nn.nowrap
    def _policy(self, h: Features) -> Distribution:
        scores = nn.Dense(self.quantiles * self.actions, name="policy")(h)
        if self.quantiles > 1:
            scores = scores.reshape(len(h), self.quantiles, self.actions).mean(1)
        return self._gaussian(scores, h) if self.continuous else self._discrete(scores)

    @nn.nowrap
    def _head_layers(self) -> tuple[str, ...]:
        return ("policy", "log_std") if self.continuous and not self.std else ("policy",)

    @nn.nowrap
    def _discrete(self, scores: Features) -> Distribution:
        if self.binary:
            logits = flatten(jnp.stack([jnp.zeros_like(scores), scores], axis=-1))
            return kernels.MultiCategorical(logits, (2,) * self.actions)
        if self.choices:
            return kernels.MultiCategorical(scores, self.choices)
        return kernels.Categorical(scores / (self.temperature or 1))

    @nn.nowrap
    def _gaussian(self, mean: Features, h: Features) -> Distribution:
        std = jnp.broadcast_to(self._std(h), mean.shape)
        if self.mean_limit is not None:
            mean = jnp.clip(mean, -self.mean_limit, self.mean_limit)
        if not self.low:
            return kernels.Gaussian(mean, std)
        box = (
            jnp.broadcast_to(jnp.array(x, mean.dtype), mean.shape) for x in (self.low, self.high)
        )
        squashed = kernels.SquashedGaussian(mean, std, *box)
        return kernels.Gaussian(squashed.mode(), std) if self.tanh_mean else squashed

    @nn.nowrap
    def _std(self, h: Features) -> Array:
        if self.std:
            return jnp.array(self.std, h.dtype)
        if self.deviation == "constant":
            return jnp.exp(self.param("log_std", nn.initializers.zeros, (self.actions,)))
        if self.deviation == "layer":
            return jnp.exp(jnp.clip(nn.Dense(self.actions, name="log_std")(h), *SAC_LOG_STD))
        shape = (h.shape[-1], self.actions if self.full_std else 1)
        log_sigma = self.param("log_std", nn.initializers.zeros, shape)
        if self.deviation == "sde":
            sigma = jnp.exp(log_sigma)
        else:
            above = jnp.log1p(nn.relu(log_sigma) + SDE_EPSILON) + 1
            sigma = jnp.where(log_sigma > 0, above, jnp.exp(-nn.relu(-log_sigma)))
        return jnp.sqrt(h**2 @ sigma**2 + SDE_EPSILON)

    @nn.nowrap
    def _observation(self, parts: Any) -> PyTree:
        keys = [part.key for part in self.inputs]
        return parts[0] if keys == [None] else dict(zip(keys, parts, strict=True))

    @nn.nowrap
    def _images(self) -> list[Input]:
        return [part for part in self.inputs if part.image]

    @nn.nowrap
    def _is_channels_last(self, part: Input) -> bool:
        """Our convolutions need that. Without them, a lone image stays as the task gives it."""
        return part.image if self.channels else part.was_transposed

    @nn.nowrap
    def _encoded(self, part: Input, observation: PyTree) -> Array:
        x = part.encode(observation if part.key is None else observation[part.key])
        return x.transpose(0, 2, 3, 1) if self._is_channels_last(part) else x

    @nn.nowrap
    def _flattened(self, x: Array) -> Features:
        """Channel by channel, as in PyTorch."""
        is_map = x.ndim == 4 and any(map(self._is_channels_last, self.inputs))
        return flatten(x.transpose(0, 3, 1, 2) if is_map else x)

    @nn.nowrap
    def _input(self, observation: PyTree) -> Array:
        first = (self._images() if self.channels else self.inputs)[0]
        if self.channels or first.key is None:
            return self._encoded(first, observation)
        return jnp.hstack([flatten(part.encode(observation[part.key])) for part in self.inputs])

    @nn.nowrap
    def _trunk_sites(self) -> list[str]:
        return [f"conv{i + 1}" for i in range(len(self.channels))] or self._actor_layers()[:-1]

    @nn.nowrap
    def _actor_layers(self) -> list[str]:
        return [f"actor{i + 1}" for i in range(len(self.actor))]

    @nn.nowrap
    def _extractor_stage(self, site: str, x: Array, prefix: str = "") -> Array:
        if site == "pre":
            return self._flattened(x)
        if site == "fc":
            return nn.relu(nn.Dense(self.width, name=prefix + site)(x))
        i = self._trunk_sites().index(site)
        shape = self.channels[i], self.kernel_sizes[i], self.strides[i]
        return nn.relu(Convolution(*shape, padding=0, name=prefix + site)(x))

    @nn.nowrap
    def _cnn(self, x: Array, prefix: str) -> Features:
        for site in (*self._trunk_sites(), "pre", "fc"):
            x = self._extractor_stage(site, x, prefix)
        return x

    @nn.nowrap
    def _features(self, h: Features, context: PyTree, prefix: str = "") -> Features:
        """The first image's features `h`, joined by those of the other inputs."""
        if len(self.inputs) == 1:
            return h
        if not isinstance(context, dict):
            raise InputError(
                "This readout also needs the observation's other parts: "
                "pass context=agent.context(observation)."
            )
        first, *others = self._images()
        seen = {first.key: h} | {
            part.key: self._cnn(context[part.key], f"{prefix}{image_prefix(i + 1)}")
            for i, part in enumerate(others)
        }
        return jnp.hstack([flatten((context | seen)[part.key]) for part in self.inputs])

    @nn.nowrap
    def _tower(self, tower: str, x: Features) -> Features:
        for index in range(len(getattr(self, tower))):
            x = self._dense(tower, index, x)
        return x

    @nn.nowrap
    def _dense(self, tower: str, index: int, x: Features) -> Features:
        layer = nn.Dense(getattr(self, tower)[index], name=f"{tower}{index + 1}")
        return ACTIVATIONS[self.activation](layer(x))

    @nn.nowrap
    def _require_inputs(self) -> None:
        keys = [part.key for part in self.inputs]
        require_count("The number of inputs", len(keys), 1, MAX_INPUTS)
        if keys != [None] and len(set(keys) - {None}) != len(keys):
            raise InputError("Several inputs must have different keys.")
        require_count(
            "The number of images", len(self._images()), len(self.channels[:1]), MAX_IMAGES
        )
        for part in self._images() if self.channels else ():
            self._require_room(part.shape[1:], self.kernel_sizes, self.strides)

    @nn.nowrap
    def _require_head(self) -> None:
        self._require_counts("choices", MAX_WIDTH, 0, MAX_WIDTH)
        require_choice("deviation", self.deviation, ("constant", "layer", "sde", "sde-expln"))
        for field in ("temperature", "mean_limit"):
            if (value := getattr(self, field)) is not None and not (is_real(value) and value > 0):
                raise InputError(f"{field} must be a number above 0; got {value!r:.60}.")
        self.low, self.high = as_numbers("low", self.low), as_numbers("high", self.high)
        self.std = as_numbers("std", self.std)
        self._require_count("quantiles", 1, MAX_WIDTH)
        if min(self.std, default=1) <= 0 or (self.std and not self.continuous):
            raise InputError(f"std is for continuous actions, and above 0; got {self.std!r:.60}.")
        counts = (sum(self.choices), len(self.low), len(self.high), len(self.std))
        if any(count not in (0, self.actions) for count in counts) or counts[1] != counts[2]:
            raise InputError(
                f"choices, low, high and std must be empty or fit {self.actions} actions."
            )
        if sum(map(bool, (self.continuous, self.choices, self.binary, self.temperature))) > 1:
            raise InputError("Only one of continuous, choices, binary and temperature may be set.")


def image_prefix(index: int) -> str:
    """What the names of an image's layers begin with."""
    return f"image{index + 1}_" if index else ""


def _with_inputs(
    observation_shape: Any = (4,),
    observation_dtype: str = "float32",
    image: bool = False,
    normalize: bool = False,
    parts: Any = (),
    part_sizes: Any = (),
    **others: Any,
) -> dict[str, Any]:
    """Cards of version 0.1 describe one array with its channels last, and vectors beside it."""
    shape = [*observation_shape[-1:], *observation_shape[:-1]] if image else observation_shape
    whole = {"shape": shape, "dtype": observation_dtype, "image": image, "pixels": normalize}
    sizes = zip(parts, part_sizes, strict=True)
    inputs = [({"shape": [size]} if size else whole) | {"key": key} for key, size in sizes]
    return others | {"inputs": inputs or [whole]}
