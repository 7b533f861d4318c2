"""Trains an agent with Stable-Baselines3 alone. The goal is always in the same corner."""

import gymnasium
from minigrid.wrappers import FullyObsWrapper, ImgObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


def make() -> gymnasium.Env:
    return ImgObsWrapper(FullyObsWrapper(gymnasium.make("MiniGrid-Empty-Random-6x6-v0")))


class Extractor(BaseFeaturesExtractor):
    def __init__(self, space: gymnasium.Space) -> None:
        super().__init__(space, features_dim=64)
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(256, 64), nn.ReLU()
        )

    def forward(self, grid: Tensor) -> Tensor:
        return self.layers(grid / 4)


if __name__ == "__main__":
    policy = {"features_extractor_class": Extractor, "net_arch": [], "normalize_images": False}
    settings = {"n_steps": 64, "n_epochs": 4, "batch_size": 128, "learning_rate": 2e-3}
    model = PPO(
        "CnnPolicy", make_vec_env(make, 8), gamma=0.9, policy_kwargs=policy, seed=0, **settings
    )
    model.learn(50_000).save("minigrid.zip")
