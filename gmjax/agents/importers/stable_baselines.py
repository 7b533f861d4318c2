"""Import of the policies of Stable-Baselines3 and its contrib package."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from gmjax.agents.importers import state_dicts
from gmjax.agents.importers.model_archives import reading, unpickled
from gmjax.agents.importers.spaces import read_actions, read_inputs
from gmjax.agents.importers.state_dicts import (
    Match,
    StateDict,
    layer_shape,
    numbered,
    sequence,
    widths,
)
from gmjax.agents.networks.inputs import Input
from gmjax.agents.networks.stable_baselines import (
    ACTIVATIONS,
    StableBaselinesPolicy,
    image_prefix,
)
from gmjax.agents.networks.stable_baselines_lstm import StableBaselinesLstm
from gmjax.errors import InputError, require_count

LAYOUT = "Stable-Baselines3"
# The std round a deterministic actor, in half-widths of its box: TD3's usual exploration noise.
_DEFAULT_STD = 0.1

_RECURRENT = "sb3_contrib.common.recurrent.policies"
_ALGORITHMS = {
    _RECURRENT: "actor-critic",
    "stable_baselines3.common.policies": "actor-critic",
    "stable_baselines3.dqn.policies": "dqn",
    "stable_baselines3.sac.policies": "sac",
    "stable_baselines3.td3.policies": "td3",
    "sb3_contrib.qrdqn.policies": "qr-dqn",
    "sb3_contrib.tqc.policies": "sac",
}
_EXTRACTORS = "stable_baselines3.common.torch_layers."
_CLASS = re.compile(r"<class '([\w.<>]{1,200})'>")
_LIVE = "Load it with Stable-Baselines3, and give the model to gmjax.wrap_torch."

Settings = dict[str, Any]
Layers = dict[str, str]


def algorithm_of(data: dict[str, Any]) -> str:
    """Other classes may compute anything from the same tensors."""
    module = data["policy_class"].get("__module__")
    if module not in _ALGORITHMS:
        raise InputError(
            f"its policy class is from {module!r:.80}, and only the built-in policies of PPO, A2C, "
            "TRPO, RecurrentPPO, DQN, QR-DQN, SAC, TQC, TD3 and DDPG can be read from a file. "
            f"{_LIVE}"
        )
    return _ALGORITHMS[module]


def default_std(low: Iterable[float], high: Iterable[float]) -> tuple[float, ...]:
    """The std round each action of a deterministic actor, from the corners of its box."""
    return tuple(_DEFAULT_STD * (b - a) / 2 or _DEFAULT_STD for a, b in zip(low, high, strict=True))


def match_stable_baselines(state: StateDict, data: dict[str, Any]) -> Match:
    """The policy of an archive, from its `policy.pth` and its `data`."""
    with reading():
        algorithm, options = algorithm_of(data), data["policy_kwargs"]
        if "features_extractor_class" in options:
            extractor = _class_name(options["features_extractor_class"])
            if not extractor.startswith(_EXTRACTORS):
                raise InputError(f"its feature extractor is custom code ({extractor}). {_LIVE}")
        inputs = read_inputs(
            unpickled(data["observation_space"]), bool(options.get("normalize_images", True))
        )
        actions = read_actions(unpickled(data["action_space"]))
        settings: Settings = {
            "activation": _activation(options, "Tanh" if algorithm == "actor-critic" else "ReLU"),
            "continuous": actions.kind == "Box",
            "binary": actions.kind == "MultiBinary",
            "choices": actions.classes if actions.kind == "MultiDiscrete" else (),
        }
        if data.get("use_sde") or options.get("use_sde"):
            settings["deviation"] = "sde-expln" if options.get("use_expln") else "sde"
            settings["full_std"] = bool(options.get("full_std", True))
        if algorithm in ("sac", "td3") or options.get("squash_output"):
            settings |= {"low": actions.numbers("low"), "high": actions.numbers("high")}
        if algorithm == "qr-dqn":
            settings["quantiles"] = options.get("n_quantiles", 200)
            require_count("Its n_quantiles", settings["quantiles"])
        if algorithm == "actor-critic":
            state, layers, extractors = _actor_critic(state, options, settings)
        else:
            state, layers, extractors = _lone_actor(algorithm, state, options, settings)

    for prefix, extractor in extractors.items():
        layers |= _convolutional_layers(state, extractor, prefix, inputs, settings)
    log_std = None
    if settings["continuous"] and "log_std" not in layers and "std" not in settings:
        log_std = "actor.log_std" if algorithm == "sac" else "log_std"
    recurrent = data["policy_class"]["__module__"] == _RECURRENT
    lstms = _lstms(state, layers, settings) if recurrent else None
    names = state_dicts.tensor_names(state, LAYOUT, layers, log_std, lstms)
    outputs = layer_shape(state, layers["policy"])[0] // settings.get("quantiles", 1)
    family = StableBaselinesLstm if recurrent else StableBaselinesPolicy
    return Match(LAYOUT, family(inputs=tuple(inputs), actions=outputs, **settings), names)


# Each reader adds to `settings`. It returns the tensors that matter, their names for our
# dense layers, and their name for each extractor under the prefix of our layers.


def _actor_critic(
    state: StateDict, options: dict[str, Any], settings: Settings
) -> tuple[StateDict, Layers, Layers]:
    shared = bool(options.get("share_features_extractor", True))
    # The actor's extractor is saved under two names, and if shared under the critic's as well.
    copies = ("pi_features_extractor.", *["vf_features_extractor."] * shared)
    actor, critic = (sequence(state, f"mlp_extractor.{x}_net") for x in ("policy", "value"))
    settings |= {"actor": widths(state, actor), "critic": widths(state, critic)}
    settings["shared_extractor"] = shared
    heads = {"policy": "action_net", "value": "value_net"}
    return (
        {name: tensor for name, tensor in state.items() if not name.startswith(copies)},
        numbered("actor", actor) | numbered("critic", critic) | heads,
        {"": "features_extractor"} | ({} if shared else {"critic_": "vf_features_extractor"}),
    )


def _lone_actor(
    algorithm: str, state: StateDict, options: dict[str, Any], settings: Settings
) -> tuple[StateDict, Layers, Layers]:
    """The network that an off-policy algorithm acts by, without its critics and targets."""
    home = {"dqn": "q_net", "qr-dqn": "quantile_net"}.get(algorithm, "actor")
    if algorithm == "sac":
        hidden, heads = sequence(state, "actor.latent_pi"), {"policy": "actor.mu"}
        if "deviation" not in settings:
            settings["deviation"], heads["log_std"] = "layer", "actor.log_std"
        elif (limit := float(options.get("clip_mean", 2))) > 0:
            settings["mean_limit"], heads["policy"] = limit, "actor.mu.0"
    elif algorithm == "td3":
        *hidden, last = sequence(state, "actor.mu") or ["actor.mu.0"]
        heads = {"policy": last}
        settings |= {"tanh_mean": True, "std": default_std(settings["low"], settings["high"])}
    else:
        *hidden, last = sequence(state, f"{home}.{home}") or [f"{home}.{home}.0"]
        heads = {"policy": last}
        settings["temperature"] = 1.0
    settings |= {"actor": widths(state, hidden), "critic": None}
    own = {name: tensor for name, tensor in state.items() if name.startswith(f"{home}.")}
    return own, numbered("actor", hidden) | heads, {"": f"{home}.features_extractor"}


def _lstms(state: StateDict, layers: Layers, settings: Settings) -> dict[str, str]:
    """Their names for the weights of RecurrentPPO's LSTMs. It adds to `layers` and `settings`."""
    homes, critic = {"actor": "lstm_actor"}, "shared"
    if any(name.startswith("lstm_critic.") for name in state):
        homes["critic"], critic = "lstm_critic", "own"
    elif "critic.weight" in state:
        layers["critic_projection"], critic = "critic", "none"
    sizes, names = state_dicts.lstms(state, homes)
    settings |= sizes | {"critic_lstm": critic}
    return names


def _convolutional_layers(
    state: StateDict, extractor: str, prefix: str, inputs: list[Input], settings: Settings
) -> Layers:
    """Also marks the inputs that have a CNN as images, which floats are not by themselves."""
    homes = [extractor if x.key is None else f"{extractor}.extractors.{x.key}" for x in inputs]
    images = {i: home for i, home in enumerate(homes) if sequence(state, f"{home}.cnn")}
    layers: Layers = {}
    for rank, (i, home) in enumerate(images.items()):
        inputs[i] = dataclasses.replace(inputs[i], image=True)
        convolutions = sequence(state, f"{home}.cnn")
        cnn = numbered("conv", convolutions) | {"fc": f"{home}.linear.0"}
        layers |= {prefix + image_prefix(rank) + ours: theirs for ours, theirs in cnn.items()}
        channels, _, windows = zip(*(layer_shape(state, x) for x in convolutions), strict=True)
        settings |= {"channels": channels, "kernel_sizes": windows}
        settings["strides"] = state_dicts.NATURE_STRIDES
        settings["width"] = layer_shape(state, cnn["fc"])[0]
    return layers


def _activation(options: dict[str, Any], default: str) -> str:
    if "activation_fn" not in options:
        return default
    name = _class_name(options["activation_fn"]).removeprefix("torch.nn.modules.activation.")
    if name not in ACTIVATIONS:
        raise InputError(
            f"its activation is {name}; those supported are {', '.join(ACTIVATIONS)}. {_LIVE}"
        )
    return name


def _class_name(text: str) -> str:
    return found[1] if (found := _CLASS.fullmatch(text)) else repr(text[:80])
