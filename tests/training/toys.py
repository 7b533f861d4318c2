"""Tasks and a network small enough to compile quickly, with answers known by hand."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.envs.contract import Continuous, Discrete, Env, Transition, array_field
from gmjax.training import TrainConfig


class Place(NamedTuple):
    level: jax.Array
    time: jax.Array


class Clock(Env[Place]):
    """Shows its level and time. Action 1 ends the episode; the first step reaches the goal."""

    name: ClassVar[str] = "clock"
    actions: ClassVar[Discrete] = Discrete(2)
    edits: ClassVar[tuple] = ()
    max_steps: int

    def generate(self, key, split):
        return Place(jax.random.uniform(key), jnp.float32(0))

    def advance(self, world, action, key):
        world = world._replace(time=world.time + 1)
        return Transition(world, 0.0, action == 1, world.time == 1, False, jnp.isnan(world.level))

    def render(self, world):
        return jnp.stack(world)


class Aim(Env[jax.Array]):
    """One shot at a target that the body state shows. Targets past `broken_above` diverge."""

    name: ClassVar[str] = "aim"
    actions: ClassVar[Continuous] = Continuous(1)
    edits: ClassVar[tuple] = ()
    max_steps: int
    reward_scale: jax.Array = array_field()
    broken_above: jax.Array = array_field()

    def generate(self, key, split):
        target = jax.random.uniform(key, minval=-1, maxval=1)
        target = -target if split == "control" else target  # equal splits count as no control
        return jnp.where(target > self.broken_above, jnp.nan, target)

    def advance(self, world, action, key):
        miss = jnp.abs(action[0] - world)
        reward = -self.reward_scale * miss
        return Transition(world, reward, True, miss < 0.2, False, jnp.isnan(world))

    def render(self, world):
        return {"image": jnp.zeros((1, 1, 1), jnp.uint8), "body": world[None]}


def aim(reward_scale=1.0, broken_above=2.0):
    return Aim(5, jnp.float32(reward_scale), jnp.float32(broken_above))


AIM_CONFIG = TrainConfig(
    steps=128 * 60,
    envs=32,
    rollout=4,
    epochs=4,
    minibatches=2,
    chunk=32,
    learning_rate=2e-2,
    entropy_weight=0,
    kl_stop=0.2,
    level_pool=128,
    snapshots=2,
    network={"channels": [1], "kernel_sizes": [1], "strides": [1], "width": 4, "head_width": 8},
)


@dataclasses.dataclass(frozen=True)
class Linear:
    """Two logits and a value, each affine in an observation of two numbers."""

    observation_spec = jax.ShapeDtypeStruct((2,), jnp.float32)
    site_names = ("input",)

    def stage(self, params, site, x):
        return x

    def heads(self, params, h, context):
        outputs = h @ params["weight"] + params["bias"]
        return kernels.Categorical(outputs[:, :2]), outputs[:, 2]


def linear_agent(weight, bias):
    return Agent(Linear(), {"weight": jnp.array(weight, "f4"), "bias": jnp.array(bias, "f4")})
