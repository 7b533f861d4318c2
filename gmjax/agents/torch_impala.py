"""Import of IMPALA agents trained with PyTorch."""

import itertools
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gmjax.agents.agent import Agent
from gmjax.agents.architectures import Impala
from gmjax.agents.storage import complete_card
from gmjax.agents.torch_file import Tensor, as_tensor, open_torch_file
from gmjax.agents.weights import as_params, require_weights, weight_shapes
from gmjax.errors import InputError

_WRAPPERS = ("model_state_dict", "state_dict")
# What DataParallel and torch.compile put before every name.
_PREFIX = re.compile(r"^(module\.|_orig_mod\.)+")
_RECURRENT = re.compile(r"gru|lstm|rnn|weight_hh", re.IGNORECASE)


class _Layout(NamedTuple):
    """How one code base names the layers. It counts blocks and their parts from `first`."""

    name: str
    first: int
    block: str
    unit: str
    fc: str
    policy: str
    value: str

    def layer_names(self, blocks: int, units: int) -> dict[str, str]:
        """Their name for each of our layers."""
        names = {"fc": self.fc.format(blocks + 2), "policy": self.policy, "value": self.value}
        for block in range(blocks):
            names[f"block{block + 1}_conv"] = self.convolution(block)
            for unit, conv in np.ndindex(units, 2):
                ours = f"block{block + 1}_res{unit + 1}_conv{conv + 1}"
                names[ours] = self.residual(block, unit, conv)
        return names

    def convolution(self, block: int) -> str:
        return f"{self.block}{block + self.first}.conv"

    def residual(self, block: int, unit: int, conv: int) -> str:
        first = self.first
        return f"{self.block}{block + first}.{self.unit}{unit + first}.conv{conv + first}"


_LAYOUTS = (
    _Layout(
        "train-procgen-pytorch", 1, "embedder.block", "res", "embedder.fc", "fc_policy", "fc_value"
    ),
    _Layout("CleanRL", 0, "network.", "res_block", "network.{}", "actor", "critic"),
    _Layout(
        "train-procgen-pfrl", 0, "conv_seqs.", "res_block", "hidden_fc", "logits_fc", "value_fc"
    ),
)


def import_torch_impala(path: Path) -> Agent:
    """The agent in a PyTorch file. Its width and depth are read from the tensors' shapes."""
    with open_torch_file(path) as file:
        state = _state_dict(file.contents)
        layout = _recognize(state)
        blocks = _count(state, layout.convolution)
        units = _count(state, lambda unit: layout.residual(0, unit, 0))
        names = _tensor_names(state, layout, blocks, units)
        tensors = {ours: as_tensor(theirs, state[theirs]) for ours, theirs in names.items()}
        network = _infer_network(tensors, blocks, units)
        for ours, shape in weight_shapes(network).items():
            needed = tuple(shape[axis] for axis in np.argsort(_to_flax_axes(len(shape))))
            if tensors[ours].shape != needed:
                raise InputError(
                    f"its tensor {names[ours]!r} has shape {tensors[ours].shape}, "
                    f"where the layers around it need {needed}."
                )
        arrays = file.read(tensors)
    weights = {name: array.transpose(_to_flax_axes(array.ndim)) for name, array in arrays.items()}
    # PyTorch flattens a map channel by channel, and we flatten it cell by cell.
    by_channel = weights["fc.kernel"].reshape(network.channels[-1], -1, network.width)
    weights["fc.kernel"] = by_channel.swapaxes(0, 1).reshape(-1, network.width)
    require_weights(weights, network)
    card = {
        "scale": "paper" if network.observation_shape == (64, 64, 3) else None,
        "recipe": {"imported_from": path.name, "layout": layout.name},
    }
    agent = Agent(network, as_params(weights), path.stem, card)
    return agent.replace(card=complete_card(agent))


def _state_dict(contents: Any) -> dict[str, Any]:
    """The model's entries, without the optimizer's or anything else saved beside them."""
    if isinstance(contents, dict):
        contents = next((contents[key] for key in _WRAPPERS if key in contents), contents)
    if not isinstance(contents, dict) or not contents:
        raise InputError("it holds no state dict.")
    return {_PREFIX.sub("", name): value for name, value in contents.items()}


def _recognize(state: dict[str, Any]) -> _Layout:
    if recurrent := next(filter(_RECURRENT.search, state), None):
        raise InputError(
            f"it is a recurrent agent ({recurrent[:80]!r}); only feed-forward agents are supported."
        )
    for layout in _LAYOUTS:
        if f"{layout.convolution(0)}.weight" in state:
            return layout
    known = ", ".join(layout.name for layout in _LAYOUTS)
    raise InputError(
        f"it has an unknown layout, starting with {next(iter(state))[:80]!r}. "
        f"The known ones are the IMPALA networks of {known}."
    )


def _count(state: dict[str, Any], layer_name: Callable[[int], str]) -> int:
    return next(i for i in itertools.count() if f"{layer_name(i)}.weight" not in state)


def _tensor_names(
    state: dict[str, Any], layout: _Layout, blocks: int, units: int
) -> dict[str, str]:
    """Their name for each of our weights. A tensor left over would mean another network."""
    if blocks * units > len(state):
        raise InputError("its blocks differ in depth, which IMPALA's do not.")
    names = {
        f"{ours}.{our_part}": f"{theirs}.{their_part}"
        for ours, theirs in layout.layer_names(blocks, units).items()
        for our_part, their_part in (("kernel", "weight"), ("bias", "bias"))
    }
    if missing := set(names.values()) - state.keys():
        raise InputError(f"it lacks the tensor {min(missing)!r} of the {layout.name} layout.")
    if extra := state.keys() - names.values():
        raise InputError(f"it has {min(extra)[:80]!r}, which is no part of an IMPALA network.")
    return names


def _infer_network(tensors: dict[str, Tensor], blocks: int, units: int) -> Impala:
    def sizes(layer: str) -> tuple[int, int]:
        outputs, inputs, *_ = (*tensors[f"{layer}.kernel"].shape, 1, 1)
        return outputs, inputs

    channels = tuple(sizes(f"block{block + 1}_conv")[0] for block in range(blocks))
    width, features = sizes("fc")
    cells_across = math.isqrt(features // channels[-1])
    if cells_across**2 * channels[-1] != features:
        raise InputError(
            f"its dense layer reads {features} numbers, "
            f"which is no square map of {channels[-1]} channels."
        )
    side = cells_across * 2**blocks
    return Impala(
        observation_shape=(side, side, sizes("block1_conv")[1]),
        actions=sizes("policy")[0],
        channels=channels,
        residual_units=units,
        width=width,
    )


def _to_flax_axes(rank: int) -> tuple[int, ...]:
    """PyTorch's kernels are (out, in, *window), and Flax's (*window, in, out)."""
    return (0,) if rank == 1 else (*range(2, rank), 1, 0)
