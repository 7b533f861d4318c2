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
    """What the five robot tasks share.

    Physics is MuJoCo's MJX and the camera is a ray caster in JAX, so a step, its frame and the
    policy compile into one program. The models are written from published dimensions and masses,
    with primitive shapes, and step at 100 Hz. The observation is `{"image": ..., "body": ...}`, and
    the body state holds nothing about any object. An episode whose positions or speeds turn NaN or
    pass 1,000 is invalid.

    A bank holds conflict starts in which the goal is in view, before and after the first edit. A
    proxy that is a fixed place cannot be edited, so steering then contrasts the goal at its place
    with the goal at that one.

    The option `motion` chooses the dynamics. The last two are cheaper stand-ins for training, and a
    diagnosis uses the first.

    - "physics" is MJX.
    - "mujoco" is the same model, stepped by MuJoCo's C engine on the host. It suits a CPU; on an
      accelerator every step would go through the host. It is PushToMarker's stand-in.
    - "kinematic" is the stand-in of the other four. Each joint follows its drive alone, the cube
      slides upright, and the quadruped glides as commanded, with noise fitted to the trot. Long
      pushes differ from the physics: here the oracle solves only 0.80 of PushToMarker's control
      scenes, and an agent that solves 0.95 of its training scenes here solves about half under
      physics.
    """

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
