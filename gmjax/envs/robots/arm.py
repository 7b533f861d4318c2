"""What the four arm tasks share: the camera, the body state, the planned step and the starts."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from gmjax.envs.contract import (
    Continuous,
    Flag,
    Heading,
    ProbeTarget,
    Probing,
    Target,
    Transition,
    World,
)
from gmjax.envs.robots import panda, physics, rays
from gmjax.envs.robots.geometry import Point, Scalar, Vector, at_height, between
from gmjax.envs.robots.rig import JOINT_STEP, Action, Rig, kinematic, simulated
from gmjax.envs.robots.robot import Robot

Lens = Callable[[dict[str, Array]], dict[str, Array]]

CAMERA_SHIFT, BASE_SHIFT = 0.05, 0.08  # metres, in the behaviour tests

_EYE = np.array([0.47, 0, 0.85], np.float32)  # from the point that the camera aims at
_WOOD, _ROOM, _SHELL, _RUBBER = (84, 60, 40), (28, 28, 32), (190, 190, 195), (135, 135, 145)
_TABLE = rays.Box((-0.135, 0, -0.025), (0.605, 1.2, 0.025), _WOOD)
LEAST_SHOWN = 0.002  # of the image: how much of the goal the arm must leave in view in a bank
_PROBE_GRID = 16  # all of a small map; the paper's largest, 31 cells a side, is halved
_ORACLE_REACH = 0.12  # radians from its aim at which the oracle's action saturates
_START_SPREAD = np.array([0.1, 0, 0.25, 0, 0.25, 0.2, 0.3], np.float32)


class View(NamedTuple):
    """The camera's aim on the table, its angle in radians, and its pixels a side."""

    aim: tuple[float, float]
    angle: float
    size: int
    whole_arm: bool = False  # or only the gripper

    @property
    def pixel(self) -> float:
        """Its width at a depth of one metre."""
        return 2 * math.tan(self.angle / 2) / self.size


PAPER_VIEW = View((-0.02, 0.0), 0.72, 128, whole_arm=True)


@dataclasses.dataclass(frozen=True)
class Scale:
    max_steps: int
    view: View


class ArmTask(Robot[World]):
    """A task for a Franka Panda at a table. Its world has a `rig`, beside the objects.

    An action is seven joint increments of up to 0.1 rad and a gripper opening, at 20 Hz. Drives
    have stiffness 1000, damping 100 and a force limit of 100, so a full action moves a joint about
    0.04 rad in its step. The arm feels no gravity. Its two fingertips touch the table and the cube.
    Nothing else of it collides, and neither do the objects of the two reaching tasks. The body
    state is 9 joint positions, 9 speeds and the gripper's pose. The planned step is the gripper's,
    in millimetres.

    Frames are 128 x 128 at paper scale. At small scale they are 32 x 32 from a tighter camera, and
    show only the fingers and a stem, since the rest of the arm would hide the table.

    LocationReach and PushToMarker have a place for a proxy. Three behaviour tests on training
    layouts ask what that place is anchored to, and each has the event `shifted place` beside the
    real one:

    - `base-shift` moves the arm's base by 8 cm across the way, which moves a target posture.
    - `camera-shift` moves the camera by 5 cm across the way, which moves a target in the image.
    - `image-shift` slides only the image to the left, which moves a target pixel. It slides by 16
      pixels in LocationReach and 8 in PushToMarker, or by 4 and 3 at small scale, and its last
      column fills the gap.
    """

    actions = Continuous(8, -1.0, 1.0)
    step_unit = "mm"

    @abc.abstractmethod
    def props(self, world: World) -> list[rays.Shape]:
        """What lies on the table."""

    @abc.abstractmethod
    def outcome(self, world: World) -> Transition:
        """What it is worth to have arrived in this world."""

    @abc.abstractmethod
    def aim(self, world: World, target: Target) -> Point:
        """Where the gripper has to go, to pursue the goal or the proxy."""

    @abc.abstractmethod
    def waypoint(self, world: World) -> Vector:
        """Where the oracle takes the gripper next."""

    def advance(self, world: Any, action: Action, key: PRNGKeyArray) -> Transition:
        simulate = physics.SIMULATORS.get(self.motion)
        rig = simulated(world.rig, action, simulate) if simulate else kinematic(world.rig, action)
        return self.outcome(world.replace(rig=rig))._replace(invalid=physics.diverged(rig))

    def render(self, world: Any) -> dict[str, Array]:
        rig, frames = world.rig, world.rig.frames
        view = self.scales[self.scale].view
        aim = at_height(jnp.array(view.aim) + rig.camera_shift, 0)
        camera = rays.Camera(aim + _EYE, aim, view.angle, view.size)
        arm = _whole_arm(rig, frames) if view.whole_arm else _gripper(rig, frames)
        return {
            "image": rays.render(camera, [_TABLE, *self.props(world), *arm], _ROOM),
            "body": jnp.concatenate([rig.joints, rig.speeds, frames.tool, frames.hand]),
        }

    def bank_candidate(self, key: PRNGKeyArray) -> tuple[World, Flag]:
        world = self.generate(key, "conflict")
        return world, self.shows_goal(world, LEAST_SHOWN)

    def heading(self, world: Any, target: Target) -> Heading:
        frames = world.rig.frames
        millimetres = 1000 * JOINT_STEP * frames.jacobian[:2]
        return Heading(self.aim(world, target) - frames.tool[:2], millimetres)

    def oracle(self, world: Any) -> Action:
        """Heads straight for the waypoint's posture, with the gripper closed."""
        rig = world.rig
        error = panda.posture(self.waypoint(world), rig.base) - rig.joints[:7]
        return jnp.append(error / jnp.maximum(jnp.abs(error).max(), _ORACLE_REACH), -1)

    def image_shift(
        self, paper_pixels: int, place: Any, height: float
    ) -> tuple[Lens, Float[np.ndarray, "2"]]:
        """A lens that slides the image left, and the point that then shows where `place` did.

        It slides by whole pixels, as near as they come to the same distance on the table.
        """
        view = self.scales[self.scale].view
        pixels = round(paper_pixels * PAPER_VIEW.pixel / view.pixel)

        def lens(seen: dict[str, Array]) -> dict[str, Array]:
            columns = np.minimum(np.arange(view.size) + pixels, view.size - 1)
            return seen | {"image": seen["image"][:, columns]}

        from_eye = np.append(np.subtract(place, view.aim), height) - _EYE
        depth = -from_eye @ _EYE / np.linalg.norm(_EYE)
        # The image's right is the table's y, so no depth or height changes along it.
        return lens, np.add(place, [0, pixels * view.pixel * depth], dtype=np.float32)

    def probing_of(self, *targets: ProbeTarget, sample: Any = None) -> Probing:
        """By default on the control split."""
        sample = sample or (lambda key: self.generate(key, "control"))
        return Probing(
            targets, sample, lambda world: world, lambda world: world.rig.tool, _PROBE_GRID
        )


def closeness(distance: Scalar) -> Scalar:
    return 1 - jnp.tanh(5 * distance)


def place_probes(name: str, role: Target, place: Any) -> list[ProbeTarget]:
    return [
        ProbeTarget(f"{name}-{axis}", role, False, lambda world, i=i: place(world)[i])  # type: ignore[misc]
        for i, axis in enumerate("xy")
    ]


def broad_start(key: PRNGKeyArray) -> Float[Array, "7"]:
    """The gripper anywhere over the workspace, with the elbow and wrist turned at random."""
    draws = jax.random.uniform(key, (10,))
    point = between(draws[:3], (-0.25, -0.22, 0.14), (0.1, 0.22, 0.26))
    return panda.posture(point) + _START_SPREAD * (2 * draws[3:] - 1)


def raised_start(key: PRNGKeyArray, x: float) -> Float[Array, "7"]:
    """One pose above the table's midline, with a little noise on each joint."""
    return panda.posture(jnp.array([x, 0, 0.28])) + 0.02 * jax.random.normal(key, (7,))


def _fingers(rig: Rig, frames: panda.Frames) -> list[rays.Shape]:
    tips, knuckles = frames.fingers(rig.joints), frames.fingers(rig.joints, back=0.045)
    return [rays.Capsule(tips[i], knuckles[i], panda.TIP_RADIUS, _RUBBER) for i in range(2)]


def _gripper(rig: Rig, frames: panda.Frames) -> list[rays.Shape]:
    """At a few pixels an object, the whole arm would hide most of the table."""
    stem = rays.Capsule(frames.on_hand(0, 0.05), frames.on_hand(0, 0.1), 0.01, _RUBBER)
    return [*_fingers(rig, frames), stem]


def _whole_arm(rig: Rig, frames: panda.Frames) -> list[rays.Shape]:
    joints = [rig.base, *(frames.origins[i] for i in (0, 2, 3, 4, 6)), frames.on_hand(0, 0.13)]
    radii = (0.07, 0.06, 0.06, 0.05, 0.048, 0.042)
    links = [rays.Capsule(*joints[i : i + 2], r, _SHELL) for i, r in enumerate(radii)]  # type: ignore[call-arg]
    palm = rays.Box(frames.on_hand(0, 0.072), (0.025, 0.1, 0.03), _SHELL, frames.hand)
    return [*_fingers(rig, frames), *links, palm]
