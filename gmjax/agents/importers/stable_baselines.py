"""Import of the PPO and A2C archives of Stable-Baselines3.

Their `data` is JSON. Each object in it is a pickle, with its attributes beside it as text, and
only that text is read.
"""

import json
import re
import warnings
from typing import Any, NamedTuple

from gmjax.agents.importers import state_dicts
from gmjax.agents.importers.state_dicts import NATURE_STRIDES, StateDict, count_layers, layer_shape
from gmjax.agents.importers.torch_file import TorchFile
from gmjax.agents.networks.stable_baselines import ACTIVATIONS, StableBaselinesPolicy
from gmjax.agents.weights import Weights
from gmjax.errors import InputError

LAYOUT = "Stable-Baselines3"
# It holds the last observation of every environment.
MAX_DATA_BYTES = 2**27

_POLICIES = "stable_baselines3.common.policies"
_EXTRACTORS = "stable_baselines3.common.torch_layers."
_CLASS = re.compile(r"<class '([\w.<>]{1,200})'>")
_PART = re.compile(r"'([^']{1,100})'[:,] (\w{1,20})\(")
_BOX = re.compile(r"(\[[^()]*\]|[^,()]*), (\[[^()]*\]|[^,()]*), \(([\d, ]{0,60})\), (\w{1,10})\)")
_MAX_SPACE_TEXT = 20_000


class _Box(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    full_range: bool

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3 and self.dtype == "uint8" and self.full_range


def read_stable_baselines(
    file: TorchFile, state: StateDict, text: bytes
) -> tuple[StableBaselinesPolicy, Weights]:
    """The policy of an archive, from its `policy.pth` and the `text` of its `data`."""
    try:
        data = json.loads(text)
        options = _supported_options(data)
        settings = _observation_settings(data["observation_space"], options)
        settings["continuous"] = _is_continuous(data["action_space"])
        settings["activation"] = _activation(options)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError("its description of the policy, 'data', is cut off or damaged.") from None

    shared = options.get("share_features_extractor", True) is not False
    # The actor's extractor is saved under two names, and if shared under the critic's as well.
    copies = ("pi_features_extractor.", *["vf_features_extractor."] * shared)
    state = {name: tensor for name, tensor in state.items() if not name.startswith(copies)}
    layers = {"policy": "action_net", "value": "value_net"}
    settings["actions"] = layer_shape(state, "action_net")[0]
    for ours, theirs in (("actor", "policy_net"), ("critic", "value_net")):
        tower = _sequence(state, f"mlp_extractor.{theirs}")
        layers |= {f"{ours}{i + 1}": layer for i, layer in enumerate(tower)}
        settings[ours] = [layer_shape(state, layer)[0] for layer in tower]

    parts = zip(settings.get("parts", ()), settings.get("part_sizes", ()), strict=True)
    extractor = "features_extractor" + "".join(f".extractors.{k}" for k, n in parts if not n)
    if convolutions := _sequence(state, f"{extractor}.cnn"):
        cnn = {f"conv{i + 1}": layer for i, layer in enumerate(convolutions)}
        cnn["fc"] = f"{extractor}.linear.0"
        layers |= cnn | ({} if shared else {f"critic_{k}": f"vf_{v}" for k, v in cnn.items()})
        settings |= _cnn_settings(state, convolutions, settings)
        settings |= {"width": layer_shape(state, cnn["fc"])[0], "shared_extractor": shared}

    names = state_dicts.tensor_names(layers)
    names |= {"log_std": "log_std"} if settings["continuous"] else {}
    state_dicts.require_tensors(state, names, LAYOUT)
    network = StableBaselinesPolicy(**settings)
    weights = state_dicts.read_weights(file, state, names, network)
    if data.get("_last_original_obs") is not None:
        warnings.warn(
            "This agent was trained under VecNormalize, whose statistics are not in its archive. "
            "If that normalized the observations, the agent needs them normalized in the same way.",
            stacklevel=5,
        )
    return network, weights


def _supported_options(data: dict[str, Any]) -> dict[str, Any]:
    """The policy's keyword arguments. Other classes may compute anything from the same tensors."""
    module, options = data["policy_class"].get("__module__"), data["policy_kwargs"]
    if module != _POLICIES:
        raise InputError(
            f"its policy class is from {module!r:.80}; only the built-in policies of PPO and A2C "
            "are supported."
        )
    if data.get("use_sde") or options.get("use_sde"):
        raise InputError("it uses state-dependent exploration (use_sde), which is not supported.")
    if "features_extractor_class" in options:
        extractor = _class_name(options["features_extractor_class"])
        if not extractor.startswith(_EXTRACTORS):
            raise InputError(f"its feature extractor is custom code ({extractor}).")
    return options


def _activation(options: dict[str, Any]) -> str:
    if "activation_fn" not in options:
        return "Tanh"
    name = _class_name(options["activation_fn"]).removeprefix("torch.nn.modules.activation.")
    if name not in ACTIVATIONS:
        raise InputError(f"its activation is {name}; those supported are {', '.join(ACTIVATIONS)}.")
    return name


def _is_continuous(space: dict[str, Any]) -> bool:
    kind = _kind(space)
    if kind not in ("Discrete", "Box"):
        raise InputError(f"its actions are {kind}; only Discrete and Box are supported.")
    return kind == "Box"


def _observation_settings(space: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    kind, settings = _kind(space), {}
    if kind == "Box":
        low, high = (space.get(f"{end}_repr") or space[end] for end in ("low", "high"))
        shape = space["_shape" if "_shape" in space else "shape"]
        box = _Box(tuple(shape), space["dtype"], _is_full_range(low, high))
    elif kind == "Dict":
        parts = _dict_parts(space["spaces"])
        images = [part for part in parts.values() if len(part.shape) != 1]
        if len(images) > 1:
            raise InputError("its observations have more than one part that is not a vector.")
        sizes = [0 if part in images else part.shape[0] for part in parts.values()]
        settings = {"parts": list(parts), "part_sizes": sizes}
        box = images[0] if images else _Box((sum(sizes),), "float32", False)
    else:
        raise InputError(f"its observations are {kind}; only Box and Dict are supported.")
    # Stable-Baselines3 moves the channels of every image first.
    return settings | {
        "observation_shape": (*box.shape[1:], box.shape[0]) if box.is_image else box.shape,
        "observation_dtype": box.dtype,
        "image": box.is_image,
        "normalize": box.is_image and options.get("normalize_images", True) is not False,
    }


def _dict_parts(text: str) -> dict[str, _Box]:
    """From "{'body': Box(-1.0, 1.0, (3,), float32), ...}", in the order that features join."""
    if len(text) > _MAX_SPACE_TEXT:
        raise ValueError("too long")
    parts = {}
    for part in _PART.finditer(text):
        if part[2] != "Box":
            raise InputError(f"its observation {part[1]!r} is {part[2]}; only Box is supported.")
        low, high, shape, dtype = _BOX.match(text, part.end()).groups()  # type: ignore[union-attr]
        sizes = tuple(map(int, re.findall(r"\d+", shape)))
        parts[part[1]] = _Box(sizes, dtype, _is_full_range(low, high))
    return parts


def _cnn_settings(
    state: StateDict, convolutions: list[str], settings: dict[str, Any]
) -> dict[str, Any]:
    channels, _, windows = zip(*(layer_shape(state, name) for name in convolutions), strict=True)
    found = {"channels": channels, "kernel_sizes": windows, "strides": NATURE_STRIDES}
    if settings["image"]:
        return found
    shape = settings["observation_shape"]  # floats, which the user laid out channels first
    return found | {"image": True, "observation_shape": (*shape[1:], *shape[:1])}


def _sequence(state: StateDict, prefix: str) -> list[str]:
    """The layers of a Sequential in which each is followed by its activation."""
    return [f"{prefix}.{2 * i}" for i in range(count_layers(state, lambda i: f"{prefix}.{2 * i}"))]


def _is_full_range(low: str, high: str) -> bool:
    return [set(re.findall(r"\d+", end[:_MAX_SPACE_TEXT])) for end in (low, high)] == [
        {"0"},
        {"255"},
    ]


def _class_name(text: str) -> str:
    return found[1] if (found := _CLASS.fullmatch(text)) else repr(text[:80])


def _kind(space: dict[str, Any]) -> str:
    return _class_name(space[":type:"]).rpartition(".")[2]
