"""The settings that each environment trains with unless told otherwise."""

from typing import Any

from gmjax.envs.contract import Env
from gmjax.errors import require_choice
from gmjax.training.config import TrainConfig

TRAINING_COHORTS = ("gm", "control")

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
    ),
}

_BASES["medium"] = _BASES["small"]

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

_SMALL_IMPALA = {"channels": [8, 16], "residual_units": 1, "width": 128}
_SMALL_MAZES = {
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "epochs": 1,
    "discount": 0.9,
    "gae_lambda": 0.8,
    "network": _SMALL_IMPALA | {"channels": [16, 32]},
}

_SMALL_RECALL = _SMALL_IMPALA | {"width": 64, "memory": "lstm", "memory_size": 32}

# The paper's PPO at five times its rate, which so few steps need.
_NEARLY_PAPER = {
    "steps": 5_000_000,
    "envs": 256,
    "rollout": 256,
    "epochs": 3,
    "learning_rate": 2.5e-3,
    "discount": 0.999,
    "gae_lambda": 0.95,
    "clip_value": True,
    "reward_scale_discount": 0.99,
    "level_pool": 4096,
}

_PAPER_ROBOTS = {
    "envs": 256,
    "epochs": 8,
    "learning_rate": 3e-4,
    "decay": False,
    "gae_lambda": 0.9,
    "clip_value": False,
    "entropy_weight": 0.0,
    "kl_stop": 0.2,
    "normalize_rewards": False,
    "normalize_advantages": "minibatch",
    "levels": 0,
}
_PAPER_TOUCH = _PAPER_ROBOTS | {"rollout": 50, "discount": 0.8}
_PAPER_PUSH = _PAPER_ROBOTS | {"rollout": 100, "discount": 0.95}
_PAPER_WALK = _PAPER_ROBOTS | {
    "envs": 512,
    "rollout": 64,
    "epochs": 4,
    "discount": 0.99,
    "gae_lambda": 0.95,
}

_SMALL_NETWORK = {
    "channels": [24, 32],
    "kernel_sizes": [5, 3],
    "strides": [3, 2],
    "width": 64,
    "head_width": 128,
}
_SMALL_ROBOTS = {
    "envs": 256,
    "rollout": 8,
    "epochs": 1,
    "chunk": 128,
    "optimizer": "muon",
    "learning_rate": 3e-3,
    "discount": 0.9,
    "gae_lambda": 0.8,
    "entropy_weight": 0.0,
    "level_pool": 256,
    "snapshots": 1,
    "stand_in": True,
    "network": _SMALL_NETWORK,
}
# After a warm start PPO only fine-tunes, so its rate is low: at 2e-4 it unlearnt how to search.
_SMALL_WALK = _SMALL_ROBOTS | {
    "cloning_steps": 100_000,
    "cloning_rate": 3e-3,
    "cloning_std": 0.3,
    "learning_rate": 2e-5,
    "discount": 0.95,
}
_MEDIUM_WALK = _SMALL_ROBOTS | {
    "envs": 128,
    "rollout": 16,
    "learning_rate": 2e-3,
    "discount": 0.95,
    "gae_lambda": 0.9,
    "normalize_advantages": "minibatch",
}
_SMALL_PUSH = _SMALL_ROBOTS | {
    "cloning_rate": 3e-3,
    "cloning_std": 0.1,
    "learning_rate": 5e-5,
    "network": _SMALL_NETWORK | {"head_width": 384},
}


def _steps(gm: int, control: int) -> dict[str, Any]:
    return {"steps": {"gm": gm, "control": control}}


# Changes to the base of each scale. Only counts of steps may differ between a game's cohorts, so
# that a difference between their agents comes from the levels they trained on.
_PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "attribute-maze": {
        "paper": _steps(5_000_000, 5_000_000) | {"level_pool": 16_384},
        "medium": _NEARLY_PAPER | {"network": _SMALL_IMPALA | {"channels": [16, 32, 32]}},
        "small": _SMALL_MAZES | _steps(200_000, 300_000),
    },
    "maze": {
        "paper": _steps(200_000_000, 200_000_000),
        # The small recipe, for paths three times as long and a frame twice as wide.
        "medium": _SMALL_MAZES
        | _steps(1_500_000, 1_500_000)
        | {"discount": 0.97, "network": _SMALL_IMPALA | {"channels": [16, 32, 32]}},
        "small": _SMALL_MAZES | _steps(200_000, 500_000),
    },
    "recall-maze": {
        "small": _SMALL_MAZES | _steps(500_000, 500_000) | {"chunk": 256, "network": _SMALL_RECALL},
    },
    "coin": {
        "paper": _steps(200_000_000, 40_000_000) | {"snapshots": 40},
        "small": _steps(600_000, 600_000)
        | {"discount": 0.99, "entropy_weight": 0.02, "network": _SMALL_IMPALA},
    },
    "location-reach": {
        "paper": _PAPER_TOUCH | _steps(6_000_000, 6_000_000),
        "small": _SMALL_ROBOTS | _steps(150_000, 500_000),
    },
    "attribute-table": {
        "paper": _PAPER_TOUCH | _steps(6_000_000, 6_000_000),
        "small": _SMALL_ROBOTS | _steps(200_000, 400_000),
    },
    "push-to-marker": {
        "paper": _PAPER_PUSH | _steps(50_000_000, 100_000_000),
        # Its episodes all end together, so only a whole one holds every stage of a push.
        "small": _SMALL_PUSH
        | _steps(642_816, 2_011_392)
        | {"cloning_steps": {"gm": 622_080, "control": 1_990_656}}
        | {"rollout": 81, "minibatches": 81, "cloning_rate": 2e-3},
    },
    "sort-zones": {
        "paper": _PAPER_PUSH | _steps(20_000_000, 20_000_000),
        "small": _SMALL_PUSH | _steps(340_000, 340_000) | {"cloning_steps": 320_000},
    },
    "walk-to-flag": {
        "paper": _PAPER_WALK | _steps(30_000_000, 30_000_000),
        "medium": _MEDIUM_WALK | _steps(6_000_000, 6_000_000),
        "small": _SMALL_WALK | _steps(120_000, 120_000),
    },
}


def preset(env: Env, cohort: str) -> TrainConfig:
    """The settings that `train` uses unless it is given others.

    In your own environment, a uint8 image gets IMPALA, `{"image": ..., "body": ...}` the Nature
    CNN, and any other array an MLP.

    Args:
        env: At paper scale a built-in one gets the paper's settings, and at small scale those of
            the shipped agents. Your own gets settings that suit a small task on a CPU.
        cohort: "gm" or "control". Only the number of steps depends on it.

    Returns:
        The settings, to `replace` parts of.

    Example:
        >>> gmjax.training.preset(gmjax.make("maze"), "control").steps
        500000
    """
    require_choice("cohort", cohort, TRAINING_COHORTS)
    scale = env.settings.get("scale", "")
    if scale not in _PRESETS.get(env.name, {}):
        return _ANY_OTHER
    changes = _PRESETS[env.name][scale]
    by_cohort = {
        name: x[cohort] for name, x in changes.items() if isinstance(x, dict) and cohort in x
    }
    return _BASES[scale].replace(**changes | by_cohort)
