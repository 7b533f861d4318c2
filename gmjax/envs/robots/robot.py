"""What the five robot tasks share."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp

from gmjax.envs.contract import Env, Flag, World
from gmjax.envs.robots import physics
from gmjax.errors import require_choice, require_count

RED, BLUE, GREEN = (235, 45, 40), (50, 90, 245), (40, 215, 60)
YELLOW, PURPLE, WHITE = (245, 220, 40), (160, 60, 215), (255, 255, 255)


class Robot(Env[World]):
    """`motion` is "physics" for MJX, "mujoco" for the C engine, "kinematic" for a crude model."""

    costly_steps = True
    cloning_split = "control"
    scales: ClassVar[Mapping[str, Any]]  # the numbers of each, with its `max_steps`

    max_steps: int
    scale: str
    motion: str

    @classmethod
    def make(cls, scale: str, max_steps: int | None = None, motion: str = "physics") -> Self:
        physics.require_mujoco()
        require_choice("motion", motion, physics.MOTIONS)
        max_steps = cls.scales[scale].max_steps if max_steps is None else max_steps
        require_count("max_steps", max_steps, 1, 2**31 - 1)
        return cls(int(max_steps), scale, motion)

    def stand_in(self) -> Self:
        return dataclasses.replace(self, motion="kinematic")

    def shows_goal(self, world: World, least: float) -> Flag:
        """Whether the goal fills this share of the image, before and after the first goal edit."""
        worlds = self.hide_goal(world), world, self.edits[0].apply(world)
        images = jax.vmap(self.render)(jax.tree.map(lambda *x: jnp.stack(x), *worlds))["image"]
        return (images[1:] != images[:1]).any(axis=-1).mean(axis=(1, 2)).min() > least
