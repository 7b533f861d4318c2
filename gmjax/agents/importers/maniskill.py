"""Import of agents trained with ManiSkill's `ppo_rgb.py`, whose network is our `NatureCNN`."""

from gmjax.agents.importers import state_dicts
from gmjax.agents.importers.state_dicts import NATURE_STRIDES, Match, StateDict, layer_shape
from gmjax.agents.networks.architectures import NatureCNN

LAYOUT = "ManiSkill ppo_rgb"

_CONVOLUTIONS = {f"conv{i + 1}": f"feature_net.extractors.rgb.0.{2 * i}" for i in range(3)}
_BODY = "feature_net.extractors.state"
_LAYERS = _CONVOLUTIONS | {
    "fc": "feature_net.extractors.rgb.1.0",
    "actor": "actor_mean.0",
    "policy": "actor_mean.2",
    "critic": "critic.0",
    "value": "critic.2",
}


def match_maniskill(state: StateDict) -> Match | None:
    if f"{_CONVOLUTIONS['conv1']}.weight" not in state:
        return None
    layers = _LAYERS | ({"body": _BODY} if f"{_BODY}.weight" in state else {})
    names = state_dicts.tensor_names(state, LAYOUT, layers, "actor_logstd")
    shapes = {ours: layer_shape(state, theirs) for ours, theirs in layers.items()}
    channels, inputs, windows = zip(*(shapes[layer] for layer in _CONVOLUTIONS), strict=True)
    side = state_dicts.nature_side(shapes["fc"][1], channels[-1], windows)
    network = NatureCNN(
        observation_shape=(side, side, inputs[0]),
        actions=shapes["policy"][0],
        channels=channels,
        width=shapes["fc"][0],
        kernel_sizes=windows,
        strides=NATURE_STRIDES,
        body_size=shapes["body"][1] if "body" in shapes else 0,
        head_width=shapes["actor"][0],
    )
    return Match(LAYOUT, network, names, channels[-1])
