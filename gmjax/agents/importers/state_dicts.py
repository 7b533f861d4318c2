"""What every importer does with a state dict: find it, match it to a network, and read it."""

import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from gmjax.agents.importers.torch_file import TorchFile, as_tensor
from gmjax.agents.network import Network
from gmjax.agents.weights import Weights, weight_shapes
from gmjax.errors import InputError

StateDict = dict[str, Any]
NATURE_STRIDES = (4, 2, 1)

_WRAPPERS = ("model_state_dict", "state_dict", "model", "agent")
# What DataParallel and torch.compile put into the names of the module that they wrap.
_PREFIX = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_RECURRENT = re.compile(r"gru|lstm|rnn|weight_hh", re.IGNORECASE)


def state_dict(file: TorchFile) -> StateDict:
    """The model's entries, without the optimizer's or anything else saved beside them."""
    contents = file.contents
    if isinstance(contents, dict):
        inner = (contents[key] for key in _WRAPPERS if isinstance(contents.get(key), dict))
        contents = next(inner, contents)
    if not isinstance(contents, dict) or not contents:
        raise InputError("it holds no state dict.")
    state = {_PREFIX.sub("", name): value for name, value in contents.items()}
    if len(state) < len(contents):
        raise InputError("it holds two copies of a model, one of them under a prefix.")
    if recurrent := next(filter(_RECURRENT.search, state), None):
        raise InputError(
            f"it is a recurrent agent ({recurrent[:80]!r}); only feed-forward agents are supported."
        )
    return state


def count_layers(state: StateDict, layer_name: Callable[[int], str]) -> int:
    return next(i for i in itertools.count() if f"{layer_name(i)}.weight" not in state)


def layer_shape(state: StateDict, layer: str) -> tuple[int, int, int]:
    """A layer's outputs, inputs and window, with 1 for those that it lacks."""
    name = f"{layer}.weight"
    if name not in state:
        raise InputError(f"it lacks the tensor {name!r}.")
    outputs, inputs, window, *_ = (*as_tensor(name, state[name]).shape, 1, 1, 1)
    return outputs, inputs, window


def tensor_names(layers: Mapping[str, str]) -> dict[str, str]:
    """Their name for each of our weights, from their name for each of our layers."""
    return {
        f"{ours}.{our_part}": f"{theirs}.{their_part}"
        for ours, theirs in layers.items()
        for our_part, their_part in (("kernel", "weight"), ("bias", "bias"))
    }


def require_tensors(state: StateDict, names: Mapping[str, str], layout: str) -> None:
    """A tensor left over would mean another network."""
    if missing := set(names.values()) - state.keys():
        raise InputError(f"it lacks the tensor {min(missing)!r} of the {layout} layout.")
    if extra := state.keys() - names.values():
        raise InputError(f"it has {min(extra)[:80]!r}, which is no part of the {layout} layout.")


def read_weights(
    file: TorchFile, state: StateDict, names: Mapping[str, str], network: Network
) -> Weights:
    """The tensors in Flax's axis order. No data is read until every shape fits."""
    tensors = {ours: as_tensor(theirs, state[theirs]) for ours, theirs in names.items()}
    shapes = weight_shapes(network)
    for ours, shape in shapes.items():
        needed = tuple(shape[axis] for axis in np.argsort(_to_flax_axes(len(shape))))
        as_row = ours == "log_std" and tensors[ours].shape == (1, *needed)
        if tensors[ours].shape != needed and not as_row:
            raise InputError(
                f"its tensor {names[ours]!r} has shape {tensors[ours].shape}, "
                f"where the layers around it need {needed}."
            )
    return {
        name: array.transpose(_to_flax_axes(array.ndim)).reshape(shapes[name])
        for name, array in file.read(tensors).items()
    }


def cell_by_cell(kernel: np.ndarray, channels: int) -> np.ndarray:
    """A dense kernel for a flattened map. PyTorch flattens channel by channel, and we by cell."""
    return kernel.reshape(channels, -1, kernel.shape[-1]).swapaxes(0, 1).reshape(kernel.shape)


def cells_across(features: int, channels: int) -> int:
    """The side of the map that a dense layer reads, since a state dict records no image size."""
    side = math.isqrt(features // channels)
    if side**2 * channels != features:
        raise InputError(
            f"its dense layer reads {features} numbers, "
            f"which is no square map of {channels} channels."
        )
    return side


def _to_flax_axes(rank: int) -> tuple[int, ...]:
    """PyTorch's kernels are (out, in, *window), and Flax's (*window, in, out)."""
    return (0,) if rank == 1 else (*range(2, rank), 1, 0)
