"""Diagnoses an unchanged Flax actor-critic."""

import flax.linen as nn
import jax

import gmjax


class ActorCritic(nn.Module):
    actions: int

    @nn.compact
    def __call__(self, frames: jax.Array) -> tuple[jax.Array, jax.Array]:
        x = (frames / 255).reshape(len(frames), -1)
        actor = nn.tanh(nn.Dense(64)(x))  # Dense_0
        actor = nn.tanh(nn.Dense(64)(actor))  # Dense_1
        logits = nn.Dense(self.actions)(actor)  # Dense_2
        critic = nn.tanh(nn.Dense(64)(x))
        return logits, nn.Dense(1)(critic)


env = gmjax.make("attribute-maze")
module = ActorCritic(env.actions.size)
# Untrained weights stand in for those of your checkpoint.
params = module.init(jax.random.key(0), gmjax.make_bank(env, 1).observations())

sites = {"pre": "Dense_1:in", "fc": "Dense_2:in"}
agent = gmjax.wrap_module(module, params, observation=env.observation_spec, sites=sites)
print(gmjax.diagnose(env, agent).save("gmjax-own-network"))
