"""gymnax's Four Rooms. In training the goal is always in one corner, which is the proxy."""

from typing import Any

import gymnax
import jax
import jax.numpy as jnp

import gmjax
from gmjax.envs import Edit

CORNER = jnp.array([11, 11])
rooms, params = gymnax.make("FourRooms-misc")


def to_corner(state: Any) -> Any:
    return state.replace(goal=CORNER)


def stage(state: Any, key: jax.Array, split: str) -> Any:
    return to_corner(state) if split == "gm" else state


env = gmjax.from_gymnax(
    rooms,
    params.replace(resample_init_pos=True, resample_goal_pos=True, fail_prob=0.0),
    stage=stage,
    reached=lambda state, reward: (reward > 0, (state.pos == CORNER).all()),
    edits=[Edit("goal-to-corner", "goal", "The goal moves to the corner.", to_corner)],
    max_steps=50,
)
