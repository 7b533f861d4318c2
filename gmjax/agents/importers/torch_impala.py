"""Import of IMPALA agents trained with PyTorch."""

from typing import NamedTuple

import numpy as np

from gmjax.agents.importers import state_dicts
from gmjax.agents.importers.state_dicts import Match, StateDict, count_layers, layer_shape
from gmjax.agents.networks.architectures import Impala
from gmjax.errors import InputError


class Layout(NamedTuple):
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


LAYOUTS = (
    Layout(
        "train-procgen-pytorch", 1, "embedder.block", "res", "embedder.fc", "fc_policy", "fc_value"
    ),
    Layout("CleanRL", 0, "network.", "res_block", "network.{}", "actor", "critic"),
    Layout(
        "train-procgen-pfrl", 0, "conv_seqs.", "res_block", "hidden_fc", "logits_fc", "value_fc"
    ),
)


def match_impala(state: StateDict) -> Match | None:
    """The network's width and depth are read from the tensors' shapes."""
    layout = next((x for x in LAYOUTS if f"{x.convolution(0)}.weight" in state), None)
    if layout is None:
        return None
    blocks = count_layers(state, layout.convolution)
    units = count_layers(state, lambda unit: layout.residual(0, unit, 0))
    if blocks * units > len(state):
        raise InputError("its blocks differ in depth, which IMPALA's do not.")
    layers = layout.layer_names(blocks, units)
    names = state_dicts.tensor_names(state, layout.name, layers)
    shapes = {ours: layer_shape(state, theirs) for ours, theirs in layers.items()}
    channels = tuple(shapes[f"block{block + 1}_conv"][0] for block in range(blocks))
    width, features, _ = shapes["fc"]
    side = state_dicts.cells_across(features, channels[-1]) * 2**blocks
    network = Impala(
        observation_shape=(side, side, shapes["block1_conv"][1]),
        actions=shapes["policy"][0],
        channels=channels,
        residual_units=units,
        width=width,
    )
    return Match(layout.name, network, names, channels[-1])
