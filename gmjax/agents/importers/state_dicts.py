"""What every importer does with a state dict: find it, match it to a network, and convert it."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gmjax.agents.importers.inert_pickle import Call
from gmjax.agents.importers.tensor_files import Tensor, TensorFile, as_tensor, is_tensor
from gmjax.agents.networks.family import Family
from gmjax.agents.networks.stable_baselines_lstm import lstm_layer_names
from gmjax.agents.weights import Weights, weight_specs
from gmjax.errors import InputError

StateDict = dict[str, Any]
NATURE_STRIDES = (4, 2, 1)
MAX_NESTING = 8

# What DataParallel and torch.compile put into the names of the module that they wrap.
_PREFIX = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_RECURRENT = re.compile(r"(?<![^.])weight_(ih|hh)(_l\d+)?$")
_PARTS = (("kernel", "weight"), ("bias", "bias"))  # in our words and in theirs


class Match(NamedTuple):
    """A state dict, recognised as a network.

    Attributes:
        layout: The code base whose names it has.
        network: The network that computes the same.
        names: Their name for each of our weights.
        map_channels: The channels of the map that "fc" reads, if we flatten it cell by cell, where
            PyTorch goes channel by channel.
        unstated: The options of `load_agent` that the user must give, since the file is silent.
    """

    layout: str
    network: Family
    names: dict[str, str]
    map_channels: int = 1
    unstated: tuple[str, ...] = ()

    def read(self, file: TensorFile, state: StateDict) -> Weights:
        """The tensors as our weights. No data is read until every shape fits."""
        specs = weight_specs(self.network)
        tensors = {ours: self._tensor(state, ours, spec.shape) for ours, spec in specs.items()}
        return {
            name: self._reordered(name, _flax_axes(name, array), True).reshape(specs[name].shape)
            for name, array in file.read(tensors).items()
        }

    def as_theirs(self, weights: Weights, state: StateDict) -> dict[str, np.ndarray]:
        """The inverse of `read`."""
        return {
            self.names[name]: _torch_axes(name, self._reordered(name, array, False)).reshape(
                self._tensor(state, name, array.shape).shape
            )
            for name, array in weights.items()
        }

    def _tensor(self, state: StateDict, ours: str, shape: tuple[int, ...]) -> Tensor:
        tensor = as_tensor(self.names[ours], state[self.names[ours]])
        needed = _torch_axes(ours, np.broadcast_to(0, shape)).shape
        if tensor.shape != needed and (ours, tensor.shape) != ("log_std", (1, *needed)):
            raise InputError(
                f"its tensor {self.names[ours]!r} has shape {tensor.shape}, "
                f"where the layers around it need {needed}."
            )
        return tensor

    def _reordered(self, name: str, array: np.ndarray, to_cells: bool) -> np.ndarray:
        if name != "fc.kernel":
            return array
        rows = (self.map_channels, -1) if to_cells else (-1, self.map_channels)
        return array.reshape(*rows, array.shape[-1]).swapaxes(0, 1).reshape(array.shape)


def find_state_dict(file: TensorFile, key: str | None = None) -> StateDict:
    """The model's entries, at any depth, without the optimizer's or anything else beside them."""
    found = dict(_state_dicts(file.contents, (), set()))
    if not found:
        if isinstance(file.contents, Call):
            raise InputError(
                f"it holds a whole {file.contents.name[:80]!r}, whose code would have to run. "
                "Save its state_dict(), or give the live model to gmjax.wrap_torch."
            )
        raise InputError("it holds no state dict.")
    listed = ", ".join(repr(name[:80]) for name in list(found)[:12]) + ", ..." * (len(found) > 12)
    if key is not None and key not in found:
        held = "its one state dict needs no key" if list(found) == [""] else f"it has {listed}"
        raise InputError(f"it has no state dict under {key!r}; {held}.")
    if key is None and len(found) > 1:
        raise InputError(
            f"it holds several state dicts: {listed}. Pick one with load_agent(path, key=KEY), or "
            "convert it with `gmjax import --key KEY`."
        )
    entries = next(iter(found.values())) if key is None else found[key]
    state = {plain_name(name): value for name, value in entries.items()}
    if len(state) < len(entries):
        raise InputError("it holds two copies of a model, one of them under a prefix.")
    # What a script keeps beside its tensors, such as the step count, is no part of the network.
    return {name: value for name, value in state.items() if "." in name or is_tensor(value)}


def plain_name(name: str) -> str:
    return _PREFIX.sub("", name)


def require_feed_forward(state: StateDict) -> None:
    if recurrent := next(filter(_RECURRENT.search, state), None):
        raise InputError(
            f"it is a recurrent agent ({recurrent[:80]!r}), and of those only RecurrentPPO's zips "
            "and CleanRL's ppo_atari_lstm can be read from a file. Load it into its module, and "
            "give that to gmjax.wrap_torch(module, observation=example, memory=initial)."
        )


def count_layers(state: StateDict, layer_name: Callable[[int], str]) -> int:
    return next(i for i in itertools.count() if f"{layer_name(i)}.weight" not in state)


def sequence(state: StateDict, prefix: str) -> list[str]:
    """The layers of a Sequential in which each is followed by its activation."""
    return [f"{prefix}.{2 * i}" for i in range(count_layers(state, lambda i: f"{prefix}.{2 * i}"))]


def numbered(name: str, layers: list[str]) -> dict[str, str]:
    """The layers under our names for them: `name` with 1, 2 and so on."""
    return {f"{name}{i + 1}": layer for i, layer in enumerate(layers)}


def layer_shape(state: StateDict, layer: str) -> tuple[int, int, int]:
    """A layer's outputs, inputs and window, with 1 for those that it lacks."""
    if (name := f"{layer}.weight") not in state:
        raise InputError(f"it lacks the tensor {name[:200]!r}.")
    outputs, inputs, window, *_ = (*as_tensor(name, state[name]).shape, 1, 1, 1)
    return outputs, inputs, window


def widths(state: StateDict, layers: list[str]) -> tuple[int, ...]:
    return tuple(layer_shape(state, layer)[0] for layer in layers)


def lstms(state: StateDict, homes: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Our settings for each tower's `torch.nn.LSTM`, and their name for each of its weights."""
    home = homes["actor"]
    for option, sign in {"bidirectional": "hh_l0_reverse", "proj_size": "hr_l0"}.items():
        if f"{home}.weight_{sign}" in state:
            raise InputError(f"its LSTM was made with {option}, which its own policy cannot run.")
    if (first := f"{home}.weight_hh_l0") not in state:
        raise InputError(f"it lacks the tensor {first!r}.")
    layers = next(i for i in itertools.count() if f"{home}.weight_hh_l{i}" not in state)
    width, bias = (1, *as_tensor(first, state[first]).shape)[-1], f"{home}.bias_hh_l0" in state
    return {"lstm_width": width, "lstm_layers": layers, "lstm_bias": bias}, {
        f"{ours}.{our_part}": f"{theirs}.{their_part}_{source}_l{layer}"
        for (tower, theirs), layer in itertools.product(homes.items(), range(layers))
        for ours, source in zip(lstm_layer_names(tower, layer), ("ih", "hh"), strict=True)
        for our_part, their_part in _PARTS[: 1 + bias]
    }


def tensor_names(
    state: StateDict,
    layout: str,
    layers: Mapping[str, str],
    log_std: str | None = None,
    others: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Their name for each of our weights, from their name for each of our layers and `others`.

    `state` must hold just these: a tensor left over would mean another network.
    """
    names = {
        f"{ours}.{our_part}": f"{theirs}.{their_part}"
        for ours, theirs in layers.items()
        for our_part, their_part in _PARTS
    } | dict(others or {})
    if log_std is not None:
        names["log_std"] = log_std
    if missing := set(names.values()) - state.keys():
        raise InputError(f"it lacks the tensor {min(missing)!r} of the {layout} layout.")
    if extra := state.keys() - names.values():
        raise InputError(f"it has {min(extra)[:80]!r}, which is no part of the {layout} layout.")
    return names


def cells_across(features: int, channels: int) -> int:
    """The side of the map that a dense layer reads, since a state dict records no image size."""
    side = math.isqrt(features // channels)
    if side**2 * channels != features:
        raise InputError(
            f"its dense layer reads {features} numbers, "
            f"which is no square map of {channels} channels."
        )
    return side


def nature_side(features: int, channels: int, windows: tuple[int, ...]) -> int:
    """Eight image sizes end in a map of one size: 84 if that is one, else the multiple of 8."""
    cells = cells_across(features, channels)
    for window, stride in zip(windows[::-1], NATURE_STRIDES[::-1], strict=True):
        cells = (cells - 1) * stride + window
    return 84 if cells <= 84 < cells + 8 else cells + -cells % 8


def _state_dicts(
    value: Any, path: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[str, StateDict]]:
    """Each dictionary that holds a layer's weight, under its keys joined by slashes."""
    value = value.items if isinstance(value, Call) else value
    if type(value) not in (dict, list, tuple) or id(value) in seen or len(path) > MAX_NESTING:
        return
    seen.add(id(value))
    entries = value if isinstance(value, dict) else {str(i): x for i, x in enumerate(value)}
    if any(name.endswith(".weight") and is_tensor(x) for name, x in entries.items()):
        yield "/".join(path), entries
        return
    for name, inner in entries.items():
        yield from _state_dicts(inner, (*path, name[:200]), seen)


def _flax_axes(name: str, array: np.ndarray) -> np.ndarray:
    """PyTorch's kernels are (out, in, *window), and Flax's (*window, in, out)."""
    return np.moveaxis(array, (0, 1), (-1, -2)) if name.endswith(".kernel") else array


def _torch_axes(name: str, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, (-1, -2), (0, 1)) if name.endswith(".kernel") else array
