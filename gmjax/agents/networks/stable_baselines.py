"""The actor-critic of Stable-Baselines3, as a network that can be stored."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from gmjax.agents.network import Outputs, Params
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
from gmjax.errors import InputError, require_choice

ACTIVATIONS: dict[str, Any] = {
    "Tanh": nn.tanh,
    "ReLU": nn.relu,
    "LeakyReLU": nn.leaky_relu,
    "ELU": nn.elu,
    "GELU": functools.partial(nn.gelu, approximate=False),
    "SiLU": nn.silu,
}


class StableBaselinesPolicy(Family):  # type: ignore[misc]
    """A feature extractor, then an actor and a critic of dense layers with these widths.

    With `channels`, the extractor is a Nature CNN, and "pre" and "fc" lie round its dense layer of
    `width` units. Without, it only flattens, and they lie round the actor's last hidden layer.

    With `parts`, an observation is a dictionary of vectors of `part_sizes`, whose features join in
    that order. A size of 0 marks the image, which `observation_shape` describes.
    """

    observation_shape: tuple[int, ...] = (4,)
    observation_dtype: str = "float32"
    image: bool = False  # channels last here, but flattened channel by channel, as in PyTorch
    normalize: bool = False
    parts: tuple[str, ...] = ()
    part_sizes: tuple[int, ...] = ()
    actions: int = 2
    continuous: bool = False
    channels: tuple[int, ...] = ()
    kernel_sizes: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    width: int = 512
    shared_extractor: bool = True
    actor: tuple[int, ...] = (64, 64)
    critic: tuple[int, ...] = (64, 64)
    activation: str = "Tanh"

    dtype = "float32"  # not a setting

    def __post_init__(self) -> None:
        for field in ("observation_shape", "channels", "actor", "critic"):
            self._require_counts(field, MAX_WIDTH, 0)
        for field in ("kernel_sizes", "strides"):
            self._require_counts(field, MAX_SIDE, len(self.channels), len(self.channels))
        for field in ("image", "normalize", "shared_extractor"):
            self._require_flag(field)
        require_choice("observation_dtype", self.observation_dtype, OBSERVATION_DTYPES)
        require_choice("activation", self.activation, ACTIVATIONS)
        self._require_counts("part_sizes", MAX_WIDTH, 0, MAX_DEPTH, low=0)
        parts = tuple(self.parts) if isinstance(self.parts, list | tuple) else (None,)
        names = {part for part in parts if isinstance(part, str)}
        if not len(names) == len(parts) == len(self.part_sizes):
            raise InputError("parts must be different names, one for each of part_sizes.")
        self.parts = parts
        if parts and self.part_sizes.count(0) != bool(self.channels):
            raise InputError("part_sizes must mark one image with channels, and none without.")
        if (self.channels and not self.image) or (self.image and len(self.observation_shape) != 3):
            raise InputError(f"An observation of shape {self.observation_shape} is not an image.")
        if self.channels:
            self._require_room(self.kernel_sizes, self.strides)
        super().__post_init__()

    def __call__(self, observation: PyTree) -> Outputs:
        x, activations = observation, {}
        for site in self.site_names:
            x = activations[site] = self._stage(site, x)
        return self._heads(x, self.context(observation))[0], self._value(observation, activations)

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        whole = jax.ShapeDtypeStruct(self.observation_shape, jnp.dtype(self.observation_dtype))
        parts = zip(self.parts, self.part_sizes, strict=True)
        return {
            k: jax.ShapeDtypeStruct((n,), jnp.float32) if n else whole for k, n in parts
        } or whole

    @nn.nowrap
    def context(self, observation: PyTree) -> PyTree:
        vectors = [part for part, size in zip(self.parts, self.part_sizes, strict=True) if size]
        return {part: observation[part] for part in vectors} if vectors and self.channels else None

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
        layers, actor = super().readout_layers(site), self._actor_layers()
        if self.channels:
            return (*layers, *actor)
        return layers if site == "fc" else (*actor[-1:], *layers[1:])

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
            h = self._tower("actor", self._joined(h, context))
        return self._distribution(nn.Dense(self.actions, name="policy")(h)), None

    @nn.compact
    def _value(self, observation: PyTree, activations: dict[str, Array]) -> Float[Array, " n"]:
        h = activations["input"]
        if not self.channels:
            h = self._flattened(h)
        elif self.shared_extractor:
            h = self._joined(activations["fc"], self.context(observation))
        else:
            for site in self.site_names[1:]:
                h = self._extractor_stage(site, h, "critic_")
            h = self._joined(h, self.context(observation))
        return nn.Dense(1, name="value")(self._tower("critic", h))[:, 0]

    @nn.nowrap
    def _input(self, observation: PyTree) -> Array:
        if self.parts and not self.channels:
            return jnp.hstack([observation[part] for part in self.parts]).astype(jnp.float32)
        x = observation[self.parts[self.part_sizes.index(0)]] if self.parts else observation
        return x.astype(jnp.float32) / (255 if self.normalize else 1)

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
    def _flattened(self, x: Array) -> Features:
        return flatten(x.transpose(0, 3, 1, 2) if self.image and x.ndim == 4 else x)

    @nn.nowrap
    def _joined(self, h: Features, context: PyTree) -> Features:
        if len(self.parts) < 2:
            return h
        if not isinstance(context, dict):
            raise InputError(
                "This readout also needs the observation's vectors: "
                "pass context=agent.context(observation)."
            )
        return jnp.hstack([context.get(part, h) for part in self.parts])

    @nn.nowrap
    def _tower(self, tower: str, x: Features) -> Features:
        for index in range(len(getattr(self, tower))):
            x = self._dense(tower, index, x)
        return x

    @nn.nowrap
    def _dense(self, tower: str, index: int, x: Features) -> Features:
        layer = nn.Dense(getattr(self, tower)[index], name=f"{tower}{index + 1}")
        return ACTIVATIONS[self.activation](layer(x))
