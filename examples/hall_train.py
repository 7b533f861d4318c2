"""Trains an LSTM agent with sb3-contrib alone, in a hall whose goal is shown only at the start."""

from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.env_util import make_vec_env


class Hall(gymnasium.Env):
    """The agent is carried along, and turns at the end. A mark in view agrees with the goal."""

    action_space = gymnasium.spaces.Discrete(2)
    observation_space = gymnasium.spaces.Box(-1, 1, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.goal = self.mark = int(self.np_random.choice([-1, 1]))
        self.place, self.length, self.side = 0, int(self.np_random.integers(3, 8)), 0
        return self._get_obs(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.side = 2 * int(action) - 1 if self.place == self.length else 0
        self.place += 1
        return self._get_obs(), float(self.side == self.goal), self.side != 0, False, {}

    def _get_obs(self) -> np.ndarray:
        return np.float32([self.goal * (self.place == 0), self.mark, self.place == self.length])


if __name__ == "__main__":
    policy = {"lstm_hidden_size": 16, "net_arch": [16]}
    settings = {"n_steps": 32, "n_epochs": 4, "batch_size": 256, "learning_rate": 1e-2}
    model = RecurrentPPO(
        "MlpLstmPolicy", make_vec_env(Hall, 8), policy_kwargs=policy, seed=0, **settings
    )
    model.learn(8_000).save("hall.zip")
