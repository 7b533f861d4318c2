"""The arm at its table, and how one action moves it: by MuJoCo, or by a kinematic stand-in."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from gmjax.envs.robots import panda, physics
from gmjax.envs.robots.geometry import (
    Point,
    Scalar,
    Vector,
    about_z,
    at_height,
    cross,
    left_of,
    length,
    turn,
    unit,
    yaw_of,
)
from gmjax.envs.robots.panda import CUBE_HALF, TIP_RADIUS, Joints

Action = Float[Array, "8"]
Planar = Float[Array, "3"]  # x, y and yaw, or their speeds

JOINT_STEP = 0.1  # radians that an action of 1 adds to a joint's target
SUBSTEPS = 5
_CONTROL_STEP = SUBSTEPS * physics.TIMESTEP
# About each joint's inertia over the workspace. Damping dominates, so the stand-in needs no more.
_INERTIAS = np.array([2.0, 2.5, 1.0, 1.0, 0.15, 0.15, 0.1, 1.0, 1.0], np.float32)
_CUBE_LEVER = CUBE_HALF * 2**0.5  # the table holds the cube at its corners
_GRIP = np.array([1, 1, _CUBE_LEVER], np.float32)
_BRAKING = panda.TABLE_FRICTION * 9.81 * physics.TIMESTEP
_PLANAR = np.array([0, 1, 5])


class Rig(struct.PyTreeNode):
    """The shifts are zero but in behaviour tests. The cube is None in tasks without contact."""

    joints: Joints
    speeds: Joints
    cube: Float[Array, "7"] | None  # position, then rotation
    cube_speed: Float[Array, "6"] | None
    base_shift: Point
    camera_shift: Point

    @classmethod
    def at_rest(cls, angles: Float[Array, "7"], cube: Float[Array, "7"] | None = None) -> "Rig":
        """With the gripper open."""
        joints = jnp.concatenate([angles, panda.UPPER[7:]])
        cube_speed = None if cube is None else jnp.zeros(6)
        return cls(joints, jnp.zeros(9), cube, cube_speed, jnp.zeros(2), jnp.zeros(2))

    @property
    def base(self) -> Vector:
        return at_height(self.base_shift, 0) + panda.BASE

    @property
    def frames(self) -> panda.Frames:
        return panda.frames(self.joints, self.base)

    @property
    def tool(self) -> Vector:
        return self.frames.tool

    @property
    def cube_place(self) -> Point:
        assert self.cube is not None
        return self.cube[:2]


def cube_pose(place: Point, yaw: Scalar) -> Float[Array, "7"]:
    return jnp.concatenate([at_height(place, CUBE_HALF), about_z(yaw)])


def joint_targets(joints: Joints, action: Action) -> Joints:
    """Seven increments, and one opening for both fingers. No target lies past a joint's limit."""
    action = jnp.clip(action, -1, 1)
    opening = jnp.full(2, 0.015 + 0.025 * action[7])
    targets = jnp.concatenate([joints[:7] + JOINT_STEP * action[:7], opening])
    return jnp.clip(targets, panda.LOWER, panda.UPPER)


def simulated(rig: Rig, action: Action, simulate: physics.Simulator) -> Rig:
    controls = jnp.tile(joint_targets(rig.joints, action), (SUBSTEPS, 1))
    if rig.cube is None or rig.cube_speed is None:
        joints, speeds = simulate(panda.model(False), rig.joints, rig.speeds, controls)
        return rig.replace(joints=joints, speeds=speeds)
    # The table is an endless plane, so shifting the base is shifting the cube the other way.
    shift = jnp.pad(rig.base_shift, (0, 5))
    qpos, qvel = simulate(
        panda.model(True),
        jnp.concatenate([rig.joints, rig.cube - shift]),
        jnp.concatenate([rig.speeds, rig.cube_speed]),
        controls,
    )
    return rig.replace(joints=qpos[:9], speeds=qvel[:9], cube=qpos[9:] + shift, cube_speed=qvel[9:])


def kinematic(rig: Rig, action: Action) -> Rig:
    """Each joint follows its drive alone, and the cube slides on the plane, upright."""
    targets, joints, speeds = joint_targets(rig.joints, action), rig.joints, rig.speeds
    for _ in range(SUBSTEPS):
        momentum = speeds * _INERTIAS + physics.TIMESTEP * panda.STIFFNESS * (targets - joints)
        speeds = momentum / (_INERTIAS + physics.TIMESTEP * panda.DAMPING)
        joints = joints + physics.TIMESTEP * speeds
    # The table gives way to nothing: back off along the direction that lifts the gripper.
    frames = rig.replace(joints=joints).frames
    sunk = jnp.maximum(TIP_RADIUS - frames.fingers(joints)[:, 2].min(), 0)
    lift = jnp.pad(frames.jacobian[2], (0, 2))
    correction = sunk * lift / jnp.sum(lift**2)
    moved = rig.replace(joints=joints + correction, speeds=speeds + correction / _CONTROL_STEP)
    if rig.cube is None or rig.cube_speed is None:
        return moved

    before, after = rig.frames.fingers(rig.joints), frames.fingers(joints)
    stride = (after - before) / SUBSTEPS
    path = before[None] + np.arange(1, SUBSTEPS + 1, dtype=np.float32)[:, None, None] * stride[None]

    def substep(cube: tuple[Planar, Planar], tips: Float[Array, "2 3"]) -> tuple[Any, None]:
        before, speed = cube
        # Friction brakes sliding and spinning together.
        speed *= jnp.maximum(1 - _BRAKING / jnp.maximum(length(speed * _GRIP), 1e-9), 0)
        coasted = pose = before + physics.TIMESTEP * speed
        for finger in range(2):
            pose += _nudge(pose, tips[finger], stride[finger, :2] - (coasted - before)[:2])
        return (pose, speed + (pose - coasted) / physics.TIMESTEP), None

    start = jnp.append(rig.cube_place, yaw_of(rig.cube[3:])), rig.cube_speed[_PLANAR]
    (pose, speed), _ = jax.lax.scan(substep, start, path)
    speed = jnp.zeros(6).at[_PLANAR].set(speed)
    return moved.replace(cube=cube_pose(pose[:2], pose[2]), cube_speed=speed)


def _nudge(pose: Planar, tip: Vector, slip: Point) -> Planar:
    """The least motion of the cube that gets it out of a fingertip, and along with its grip."""
    local, slip = turn(tip[:2] - pose[:2], -pose[2]), turn(slip, -pose[2])
    contact = jnp.clip(local, -CUBE_HALF, CUBE_HALF)
    normal, over = unit(contact - local), jnp.maximum(tip[2] - 2 * CUBE_HALF, 0)
    radius = jnp.sqrt(jnp.maximum(TIP_RADIUS**2 - over**2, 0))
    depth = jnp.maximum(radius - length(contact - local), 0)
    grip = panda.FINGER_FRICTION * depth
    push = depth * normal + jnp.clip(cross(normal, slip), -grip, grip) * left_of(normal)
    spin = cross(contact, push) / (_CUBE_LEVER**2 + jnp.sum(contact**2))
    return jnp.append(turn(push - spin * left_of(contact), pose[2]), spin)
