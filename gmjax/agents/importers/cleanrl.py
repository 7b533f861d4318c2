"""Import of the PPO agents of CleanRL that have dense layers or a Nature CNN."""

import functools
from typing import Any

from gmjax.agents.importers import state_dicts
from gmjax.agents.importers.state_dicts import Match, StateDict, layer_shape, numbered, widths
from gmjax.agents.networks.inputs import Input
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.agents.networks.stable_baselines_lstm import StableBaselinesLstm

_ATARI_FRAMES = 4


def match_mlp(state: StateDict) -> Match | None:
    """`ppo.py` and `ppo_continuous_action.py`: an actor and a critic with no layer in common.

    Many other scripts name their layers alike, with other functions between and after them.
    """
    continuous = "actor_logstd" in state
    actor = state_dicts.sequence(state, "actor_mean" if continuous else "actor")
    critic = state_dicts.sequence(state, "critic")
    if not actor or not critic:
        return None
    layout = "CleanRL ppo_continuous_action" if continuous else "CleanRL ppo"
    layers = numbered("actor", actor[:-1]) | numbered("critic", critic[:-1])
    layers |= {"policy": actor[-1], "value": critic[-1]}
    names = state_dicts.tensor_names(state, layout, layers, "actor_logstd" if continuous else None)
    network = StableBaselinesPolicy(
        inputs=(Input((layer_shape(state, actor[0])[1],)),),
        actions=layer_shape(state, actor[-1])[0],
        continuous=continuous,
        actor=widths(state, actor[:-1]),
        critic=widths(state, critic[:-1]),
    )
    # The continuous script normalizes its observations, and does not save the statistics.
    unstated = ("activation", "output", *["normalize"] * continuous)
    return Match(layout, network, names, unstated=unstated)


def match_atari(state: StateDict) -> Match | None:
    """`ppo_atari.py` and its variants, which take stacked frames with the channels first.

    `ppo_atari_lstm.py` takes one frame, and has an LSTM before its heads.
    """
    convolutions, layout = state_dicts.sequence(state, "network"), "CleanRL ppo_atari"
    if len(convolutions) != 3 or "network.7.weight" not in state:
        return None
    heads = {"fc": "network.7", "policy": "actor", "value": "critic"}
    family: Any = StableBaselinesPolicy
    lstm, all_pixels = None, [_ATARI_FRAMES]
    if "lstm.weight_hh_l0" in state:
        settings, lstm = state_dicts.lstms(state, {"actor": "lstm"})
        family = functools.partial(StableBaselinesLstm, critic_lstm="shared", **settings)
        layout, all_pixels = f"{layout}_lstm", [1, _ATARI_FRAMES]
    else:
        state_dicts.require_feed_forward(state)
    layers = numbered("conv", convolutions) | heads
    names = state_dicts.tensor_names(state, layout, layers, others=lstm)
    channels, depths, windows = zip(*(layer_shape(state, x) for x in convolutions), strict=True)
    width, features, _ = layer_shape(state, "network.7")
    side = state_dicts.nature_side(features, channels[-1], windows)
    network = family(
        inputs=(Input((depths[0], side, side), "uint8", image=True, pixels=True),),
        actions=layer_shape(state, "actor")[0],
        channels=channels,
        kernel_sizes=windows,
        strides=state_dicts.NATURE_STRIDES,
        width=width,
        actor=(),
        critic=(),
    )
    # The multi-agent script adds channels that say who plays, and does not divide those by 255.
    unstated = () if depths[0] in all_pixels else ("pixel_channels",)
    return Match(layout, network, names, unstated=unstated)
