"""PPO for every environment and both policy kinds."""

from gmjax.training.config import TrainConfig
from gmjax.training.presets import preset
from gmjax.training.runs import DivergenceError, Run, train

__all__ = ["DivergenceError", "Run", "TrainConfig", "preset", "train"]
