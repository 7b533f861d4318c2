"""An LSTM or a GRU on top of one of our networks, with PyTorch's equations and order of gates."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, PyTree

from gmjax.agents.network import Outputs, Params
from gmjax.agents.networks.architectures import Impala, Mlp, NatureCNN
from gmjax.agents.networks.family import MAX_WIDTH, Family, Features
from gmjax.agents.weights import initial_weights
from gmjax.errors import InputError, require_choice, require_count
from gmjax.kernels import Distribution

TRUNKS = (Impala, NatureCNN, Mlp)
Memory = tuple[Float[Array, "n units"], ...]  # the output h first
SequenceOutputs = tuple[Distribution, Float[Array, "n time"]]


def restarted(memory: PyTree, initial: PyTree, restart: Bool[Array, " n"]) -> PyTree:
    """A batch of memories, back at `initial` where an episode begins anew."""

    def reset(x: Array, first: Array) -> Array:
        return jnp.where(restart.reshape(-1, *[1] * first.ndim), first[None], x).astype(x.dtype)

    return jax.tree.map(reset, memory, initial)


def through_time(
    step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]],
    inputs: PyTree,
    memory: PyTree,
    initial: PyTree,
    restarts: Bool[Array, "n time"],
) -> tuple[PyTree, PyTree]:
    """Scans `step(input, memory) -> (output, memory)` along the second axis of `inputs`.

    Returns the outputs and the last memory. An episode begins after each step of `restarts`.
    """

    def advance(memory: PyTree, now: tuple[PyTree, Array]) -> tuple[PyTree, PyTree]:
        output, memory = step(now[0], memory)
        return restarted(memory, initial, now[1]), output

    def swapped(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x.swapaxes(0, 1), tree)

    memory, outputs = jax.lax.scan(advance, memory, swapped((inputs, restarts)))
    return swapped(outputs), memory


def lstm_cell(inner: Features, outer: Features, memory: Memory) -> Memory:
    enter, keep, candidate, show = jnp.split(outer + inner, 4, axis=-1)
    cell = jax.nn.sigmoid(keep) * memory[1] + jax.nn.sigmoid(enter) * jnp.tanh(candidate)
    return jax.nn.sigmoid(show) * jnp.tanh(cell), cell


def _gru(inner: Features, outer: Features, memory: Memory) -> Memory:
    inners, outers = jnp.split(inner, 3, axis=-1), jnp.split(outer, 3, axis=-1)
    reset, keep = (jax.nn.sigmoid(outers[i] + inners[i]) for i in range(2))
    return (keep * memory[0] + (1 - keep) * jnp.tanh(outers[2] + reset * inners[2]),)


# Each cell, its gates and the arrays of its memory.
_CELLS = {"lstm": (lstm_cell, 4, 2), "gru": (_gru, 3, 1)}
# What the feed-forward network calls the sites that lead to the cell.
_RENAMED = {"trunk": "pre", "embedding": "fc"}


def _affine(layer: Params, x: Features) -> Features:
    return x @ layer["kernel"] + layer["bias"][None]


@dataclasses.dataclass(frozen=True)
class Recurrent:
    """One of our networks with a recurrent cell before its heads.

    That network's "pre" and "fc" become "trunk" and "embedding", and do not depend on the memory.
    "pre" is now the cell's output, and "fc" a dense layer between it and the heads. Whatever
    happens from "pre" on changes the action and leaves the memory alone.

    The cells have PyTorch's equations. The memory starts at zero, and the gate that keeps it starts
    with a bias of 1. The cell does not see a body state, and so does not remember it.

    Args:
        base: An `Impala`, a `NatureCNN` or an `Mlp`. A body state still joins at its heads.
        memory: "lstm", whose memory is (h, c), or "gru", whose memory is (h,).
        memory_size: The units of the cell.

    Example:
        >>> gmjax.agents.Recurrent(gmjax.agents.Mlp(), "gru").site_names
        ('input', 'trunk', 'embedding', 'pre', 'fc')
    """

    base: Family
    memory: str = "lstm"
    memory_size: int = 64

    def __post_init__(self) -> None:
        if type(self.base) not in TRUNKS:
            raise InputError("Only an impala, nature-cnn or mlp network can be given a memory.")
        require_choice("memory", self.memory, _CELLS)
        require_count("memory_size", self.memory_size, 1, MAX_WIDTH)
        object.__setattr__(self, "memory_size", int(self.memory_size))

    def to_dict(self) -> dict[str, Any]:
        return self.base.to_dict() | {"memory": self.memory, "memory_size": self.memory_size}

    @property
    def initial_memory(self) -> tuple[np.ndarray, ...]:
        return (np.zeros(self.memory_size, np.float32),) * _CELLS[self.memory][2]

    @property
    def observation_spec(self) -> PyTree[jax.ShapeDtypeStruct]:
        memory = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.initial_memory)
        return self.base.observation_spec, memory

    @property
    def site_names(self) -> tuple[str, ...]:
        return (*self.base.site_names[:-2], *_RENAMED, "pre", "fc")

    @property
    def cached_frames(self) -> int:
        return getattr(self.base, "cached_frames", 32)

    def param_specs(self) -> PyTree[jax.ShapeDtypeStruct]:
        def dense(inputs: int, outputs: int) -> PyTree[jax.ShapeDtypeStruct]:
            shapes = {"kernel": (inputs, outputs), "bias": (outputs,)}
            return {name: jax.ShapeDtypeStruct(x, jnp.float32) for name, x in shapes.items()}

        specs, gates = self.base.param_specs(), _CELLS[self.memory][1] * self.memory_size
        return specs | {
            "embedding": specs["fc"],
            "cell_input": dense(self.base.width, gates),
            "cell_state": dense(self.memory_size, gates),
            "fc": dense(self.memory_size, self.base.width),
        }

    def init_params(self, key: PRNGKeyArray) -> Params:
        """The gate that keeps starts at a bias of 1, or no gradient would reach far back."""
        params, units = initial_weights(key, self.param_specs()), self.memory_size
        params["cell_input"]["bias"] = params["cell_input"]["bias"].at[units : 2 * units].set(1)
        return params

    def context(self, pair: PyTree) -> PyTree:
        return self.base.context(pair[0]), pair[1]

    def stage(self, params: Params, site: str, x: PyTree) -> Array:
        """Any but "pre", which needs the memory."""
        if site == "fc":
            return jax.nn.relu(_affine(params["fc"], x))
        x = x[0] if site == "input" else x
        return self.base.stage(_as_base(params), _RENAMED.get(site, site), x)

    def joined_stage(self, params: Params, site: str, x: PyTree, context: PyTree) -> Array:
        if site == "pre":
            return self._cell(params, _affine(params["cell_input"], x), context[1])[0]
        return self.stage(params, site, x)

    def memory_from(self, params: Params, pair: PyTree, activations: dict[str, Array]) -> Memory:
        return self._cell(params, _affine(params["cell_input"], activations["embedding"]), pair[1])

    def heads(self, params: Params, h: Features, context: PyTree) -> Outputs:
        return self.base.heads(params, h, context[0])

    def affine_stage(self, params: Params, site: str) -> tuple[Array, Array, Any] | None:
        return self.base.affine_stage(params, site)

    def readout_layers(self, site: str) -> tuple[str, ...]:
        return self.base.readout_layers(site)

    def training_sequences(
        self, params: Params, observations: PyTree, memory: Memory, restarts: Bool[Array, "n time"]
    ) -> tuple[SequenceOutputs, Memory]:
        """Only the cell runs step by step. All else takes every step in one batch."""

        def merged(x: Array) -> Array:
            return x.reshape(-1, *x.shape[2:])

        def parted(x: Array) -> Array:
            return x.reshape(*restarts.shape, *x.shape[1:])

        def step(outer: Features, memory: Memory) -> tuple[Features, Memory]:
            memory = self._cell(params, outer, memory)
            return memory[0], memory

        frames = jax.tree.map(merged, observations)
        outer = _affine(params["cell_input"], self.base.training_features(_as_base(params), frames))
        h, memory = through_time(step, parted(outer), memory, self.initial_memory, restarts)
        fc = self.stage(params, "fc", merged(h))
        return jax.tree.map(parted, self.base.heads(params, fc, self.base.context(frames))), memory

    def _cell(self, params: Params, outer: Features, memory: Memory) -> Memory:
        return _CELLS[self.memory][0](_affine(params["cell_state"], memory[0]), outer, memory)


def _as_base(params: Params) -> Params:
    return params | {"fc": params["embedding"]}
