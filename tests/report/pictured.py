"""The toy tasks and agents, with their four numbers as an image."""

import dataclasses

import jax
import jax.numpy as jnp

import gmjax
from gmjax.envs.contract import FloorPlan
from tests.toy import LENGTH, MOVES, Chain, Corridor, Slider, weigher

SIZES = gmjax.Sizes(
    states=48, episodes=64, untrained=1, doses=(0.5, 1), random_pushes=1, cloning_frames=400,
    cloning_epochs=100, cloning_rate=0.02, rewired_episodes=32,
)  # fmt: skip
NAME = '=1+1,"<b>x</b>"'


class Pictured(Corridor):
    """The four numbers as an image of one row."""

    def render(self, world):
        return super().render(world).reshape(1, 4, 1)

    def floor_plan(self, world):
        places = jnp.arange(LENGTH)
        worlds = jax.vmap(lambda place: world._replace(walker=place))(places)
        free = (places != world.goal) & (places != world.decoy)
        centres = jnp.stack([jnp.full(LENGTH, 0.5), (places + 0.5) / 4], axis=1)
        return FloorPlan(worlds, free, centres, jnp.stack([0 * MOVES, MOVES / 4], axis=1))


class PicturedSlider(Slider):
    def render(self, world):
        return super().render(world).reshape(1, 4, 1)


@dataclasses.dataclass(frozen=True)
class Viewer(Chain):
    observation_spec = jax.ShapeDtypeStruct((1, 4, 1), jnp.float32)

    def stage(self, params, site, x):
        return super().stage(params, site, x.reshape(len(x), 4) if site == "pre" else x)


def viewer(*weights, continuous=False, **options):
    agent = weigher(*weights, continuous=continuous, **options)
    return agent.replace(network=Viewer(continuous))


def diagnose(env, *agents, questions):
    return gmjax.diagnose(env, *agents, questions=questions, sizes=SIZES, progress=False)
