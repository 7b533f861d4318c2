"""Diagnoses an unchanged PyTorch actor-critic."""

import torch
from torch import nn

import gmjax


class ActorCritic(nn.Module):
    def __init__(self, actions: int) -> None:
        super().__init__()
        self.cnn = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.Flatten())
        self.hidden = nn.Sequential(nn.LazyLinear(64), nn.ReLU())
        self.actor, self.critic = nn.Linear(64, actions), nn.Linear(64, 1)

    def forward(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        h = self.hidden(self.cnn(frames.permute(0, 3, 1, 2) / 255))
        return self.actor(h), self.critic(h)


env = gmjax.make("attribute-maze")
module = ActorCritic(env.actions.size)
# One pass sizes the lazy layer. Untrained weights stand in for those of your checkpoint.
module(torch.zeros(1, *env.observation_spec.shape))

agent = gmjax.wrap_torch(module, observation=env.observation_spec)
print(list(agent.sites))  # input, cnn.1, pre, fc
print(gmjax.diagnose(env, agent).save("gmjax-torch-policy"))
