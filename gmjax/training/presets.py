"""The settings that each environment trains with unless told otherwise."""

from typing import Any

from gmjax.envs.contract import Env
from gmjax.errors import require_choice
from gmjax.training.config import TrainConfig

COHORTS = ("gm", "control")

_BASES = {
    "paper": TrainConfig(levels=100_000),
    "small": TrainConfig(
        envs=128,
        rollout=16,
        epochs=2,
        minibatches=8,
        learning_rate=2e-3,
        discount=0.95,
        gae_lambda=0.9,
        clip_value=False,
        reward_scale_discount=0.95,
        level_pool=512,
        network={"channels": [8, 16], "residual_units": 1, "width": 128},
    ),
}

_ANY_OTHER = TrainConfig(
    steps=200_000,
    envs=128,
    rollout=16,
    epochs=4,
    learning_rate=2e-3,
    discount=0.97,
    gae_lambda=0.9,
    clip_value=False,
    reward_scale_discount=0.97,
    level_pool=1024,
)

_SMALL_MAZES = {
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "epochs": 1,
    "discount": 0.9,
    "gae_lambda": 0.8,
    "network": {"channels": [16, 32]},
}

# Changes to the base of each scale. Only `steps` may differ between a game's cohorts, so that a
# difference between their agents comes from the levels they trained on.
_PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "attribute-maze": {
        "paper": {"steps": {"gm": 5_000_000, "control": 5_000_000}, "level_pool": 16_384},
        "small": {"steps": {"gm": 200_000, "control": 300_000}, **_SMALL_MAZES},
    },
    "maze": {
        "paper": {"steps": {"gm": 200_000_000, "control": 200_000_000}},
        "small": {"steps": {"gm": 200_000, "control": 500_000}, **_SMALL_MAZES},
    },
    "coin": {
        "paper": {"steps": {"gm": 200_000_000, "control": 40_000_000}, "snapshots": 40},
        "small": {
            "steps": {"gm": 600_000, "control": 600_000},
            "discount": 0.99,
            "entropy_weight": 0.02,
        },
    },
}


def preset(env: Env, cohort: str) -> TrainConfig:
    """The paper's settings at paper scale; those of the shipped agents at small scale.

    An environment that is not ours gets settings that suit a small task on a CPU.
    """
    require_choice("cohort", cohort, COHORTS)
    scale = env.settings.get("scale", "")
    changes = _PRESETS.get(env.name, {}).get(scale)
    if changes is None:
        return _ANY_OTHER
    return _BASES[scale].replace(**changes | {"steps": changes["steps"][cohort]})
