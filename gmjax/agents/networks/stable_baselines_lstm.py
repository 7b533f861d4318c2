"""The policies of RecurrentPPO, which have an LSTM between the extractor and the dense layers."""

from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from gmjax.agents.network import Params
from gmjax.agents.networks.family import MAX_DEPTH, MAX_WIDTH, Features
from gmjax.agents.networks.recurrent import lstm_cell
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.errors import InputError, require_choice

State = tuple[Float[Array, "n layers width"], Float[Array, "n layers width"]]  # h and c


class StableBaselinesLstm(StableBaselinesPolicy):  # type: ignore[misc]
    """A feature extractor, an LSTM, then an actor and a critic of dense layers.

    The stages are "input", any convolutions, "features", "lstm" and the actor's hidden layers. As
    sites, the last two of them are named "pre" and "fc". None up to "features" reads the memory,
    and none from "lstm" on changes it.

    Attributes:
        lstm_width: The units of each of the `lstm_layers`.
        lstm_bias: Whether those have biases.
        critic_lstm: Whether the critic has its "own" LSTM, reads the actor's "shared" one, or has
            "none" and a linear layer in its place.
    """

    family: ClassVar[str] = "stable-baselines3-lstm"

    lstm_width: int = 256
    lstm_layers: int = 1
    lstm_bias: bool = True
    critic_lstm: str = "own"

    def __post_init__(self) -> None:
        self._require_count("lstm_width", 1, MAX_WIDTH)
        self._require_count("lstm_layers", 1, MAX_DEPTH)
        self._require_flag("lstm_bias")
        require_choice("critic_lstm", self.critic_lstm, ("own", "shared", "none"))
        if self.critic is None or self.temperature is not None:
            raise InputError("A policy with an LSTM has a critic, and is no Q-network.")
        super().__post_init__()

    def __call__(self, seen: PyTree) -> Any:
        x, context, activations = seen, self.context(seen), {}
        for site in self.site_names:
            x = activations[site] = self._stage(site, x, context)
        return self._heads(x, context)[0], self._value(seen, activations)

    @property
    def site_names(self) -> tuple[str, ...]:
        return as_sites(self._stages())

    @property
    def initial_memory(self) -> PyTree:
        return blank_memory(self.lstm_layers, self.lstm_width, self.critic_lstm == "own")

    @nn.nowrap
    def context(self, seen: PyTree) -> PyTree:
        """The inputs that join after the first image, and the state of the actor's LSTM."""
        observation, memory = seen
        return super().context(observation), memory["actor"]

    @nn.nowrap
    def joined_stage(self, params: Params, site: str, x: PyTree, context: PyTree) -> Any:
        return self.apply({"params": params}, site, x, context, method="_stage")

    @nn.nowrap
    def memory_from(self, params: Params, seen: PyTree, activations: dict[str, Array]) -> PyTree:
        return self.apply({"params": params}, seen, activations, method="_memory")

    @nn.nowrap
    def affine_stage(self, params: Params, site: str) -> None:
        return None

    @nn.nowrap
    def readout_layers(self, site: str) -> tuple[str, ...]:
        require_choice("site to rewire from", site, ("pre", "fc"))
        head = self._head_layers()
        lstm = [x for layer in range(self.lstm_layers) for x in lstm_layer_names("actor", layer)]
        return head if site == "fc" else (*(self._actor_layers()[-1:] or lstm), *head)

    @nn.compact
    def _stage(self, site: str, x: PyTree, context: PyTree = (None, None)) -> Array:
        stage = self._stages()[self.site_names.index(site)]
        others, state = context
        if stage == "input":
            return self._input(x[0])
        if stage == "features" and self.channels:
            return self._features(self._extractor_stage("fc", self._flattened(x)), others)
        if stage == "features":
            return self._flattened(x)
        if stage == "lstm":
            return self._lstm("actor", x, state)[0][:, -1]
        if stage in self._actor_layers():
            return self._dense("actor", self._actor_layers().index(stage), x)
        return self._extractor_stage(stage, x)

    @nn.compact
    def _heads(self, h: Features, context: PyTree) -> Any:
        return self._policy(h), None

    @nn.compact
    def _value(self, seen: PyTree, activations: dict[str, Array]) -> Float[Array, " n"]:
        if self.critic_lstm == "shared":
            h = self._at("lstm", activations)
        elif self.critic_lstm == "own":
            h = self._critic_state(seen, activations)[0][:, -1]
        else:
            projection = nn.Dense(self.lstm_width, name="critic_projection")
            h = projection(self._critic_features(seen, activations))
        return self._value_head(h)

    @nn.compact
    def _memory(self, seen: PyTree, activations: dict[str, Array]) -> PyTree:
        memory = {"actor": self._lstm("actor", self._at("features", activations), seen[1]["actor"])}
        if self.critic_lstm == "own":
            memory["critic"] = self._critic_state(seen, activations)
        return memory

    @nn.nowrap
    def _critic_state(self, seen: PyTree, activations: dict[str, Array]) -> State:
        return self._lstm("critic", self._critic_features(seen, activations), seen[1]["critic"])

    @nn.nowrap
    def _critic_features(self, seen: PyTree, activations: dict[str, Array]) -> Features:
        if self.shared_extractor:
            return self._at("features", activations)
        return self._own_features(activations["input"], self.context(seen)[0])

    @nn.nowrap
    def _lstm(self, tower: str, x: Features, state: State) -> State:
        """One step of `torch.nn.LSTM`, with its order of gates and its two biases."""
        hs, cs = [], []
        for layer in range(self.lstm_layers):
            of_input, of_hidden = (
                nn.Dense(4 * self.lstm_width, self.lstm_bias, name=name)
                for name in lstm_layer_names(tower, layer)
            )
            h, c = (part[:, layer] for part in state)
            x, c = lstm_cell(of_hidden(h), of_input(x), (h, c))
            hs.append(x)
            cs.append(c)
        return jnp.stack(hs, axis=1), jnp.stack(cs, axis=1)

    @nn.nowrap
    def _stages(self) -> list[str]:
        convolutions = self._trunk_sites() if self.channels else []
        return ["input", *convolutions, "features", "lstm", *self._actor_layers()]

    @nn.nowrap
    def _at(self, stage: str, activations: dict[str, Array]) -> Features:
        return activations[self.site_names[self._stages().index(stage)]]

    @nn.nowrap
    def _observation(self, parts: Any) -> PyTree:
        memory = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), self.initial_memory)
        return super()._observation(parts), memory


def as_sites(stages: list[str]) -> tuple[str, ...]:
    return (*stages[:-2], "pre", "fc")


def blank_memory(layers: int, width: int, critic: bool) -> PyTree[np.ndarray]:
    """The (h, c) of the "actor", and of a "critic" with its own LSTM, at an episode's start."""
    zeros = np.zeros((layers, width), np.float32)
    return dict.fromkeys(["actor", *["critic"] * critic], (zeros, zeros))


def lstm_layer_names(tower: str, layer: int) -> tuple[str, str]:
    """The dense layers that give the gates, from the layer's input and from its last h."""
    return f"{tower}_lstm{layer + 1}_input", f"{tower}_lstm{layer + 1}_hidden"
