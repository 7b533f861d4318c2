"""Narrow PyTorch networks with the layers and names of CleanRL's PPO scripts."""

import numpy as np
import pytest

from tests.agents.helpers import assert_close

torch = pytest.importorskip("torch")
nn = torch.nn


def tower(outputs, activation=nn.Tanh):
    return nn.Sequential(
        nn.Linear(3, 5), activation(), nn.Linear(5, 4), activation(), nn.Linear(4, outputs)
    )


class Discrete(nn.Module):
    observations = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.critic, self.actor = tower(1), tower(2)

    def forward(self, x):
        return {"logits": self.actor(x), "value": self.critic(x)[:, 0]}


class Continuous(nn.Module):
    observations = Discrete.observations

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.critic, self.actor_mean = tower(1), tower(2)
        self.actor_logstd = nn.Parameter(torch.randn(1, 2))

    def forward(self, x):
        mean = self.actor_mean(x)
        std = self.actor_logstd.exp().expand_as(mean)
        return {"mean": mean, "std": std, "value": self.critic(x)[:, 0]}


class Atari(nn.Module):
    observations = np.random.default_rng(0).integers(256, size=(2, 4, 84, 84), dtype=np.uint8)

    def __init__(self, channels=4):
        super().__init__()
        torch.manual_seed(0)
        maps = []
        for shape in ((channels, 3, 8, 4), (3, 4, 4, 2), (4, 5, 3, 1)):
            maps += [nn.Conv2d(*shape), nn.ReLU()]
        self.network = nn.Sequential(*maps, nn.Flatten(), nn.Linear(5 * 7 * 7, 8), nn.ReLU())
        self.actor, self.critic = nn.Linear(8, 3), nn.Linear(8, 1)

    def forward(self, x):
        h = self.network(x / 255.0)
        return {"logits": self.actor(h), "value": self.critic(h)[:, 0]}


CLEANRL = {"ppo": Discrete, "ppo_continuous_action": Continuous, "ppo_atari": Atari}
STATED = {
    "ppo": {"activation": "tanh", "output": "logits"},
    "ppo_continuous_action": {"activation": "tanh", "output": "mean", "normalize": False},
    "ppo_atari": {},
}


@torch.no_grad()
def assert_computes(agent, module):
    x = module.observations
    policy = agent.policy(x)
    for name, theirs in module(torch.tensor(x)).items():
        assert_close(agent.value(x) if name == "value" else getattr(policy, name), theirs.numpy())
