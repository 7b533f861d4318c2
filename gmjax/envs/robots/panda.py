"""The Franka Panda, from its published dimensions: kinematics, and a mesh-free MuJoCo model."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gmjax.envs.robots import physics
from gmjax.envs.robots.geometry import Quaternion, Vector, about_z, compose, length, rotate
from gmjax.envs.robots.physics import numbers

Joints = Float[Array, "9"]  # seven angles, then how far each finger is open

BASE = np.array([-0.615, 0, 0], np.float32)
LOWER = np.array([-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973, 0, 0], np.float32)
UPPER = np.array([2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973, 0.04, 0.04], np.float32)
STIFFNESS, DAMPING, FORCE_LIMIT = 1000.0, 100.0, 100.0
TIP_RADIUS = 0.009
CUBE_HALF = 0.02
FINGER_FRICTION, TABLE_FRICTION = 1.15, 0.3  # each the mean of the two materials'

_SHOULDER, _UPPER_ARM, _ELBOW, _FOREARM, _WRIST = 0.333, 0.316, 0.0825, 0.384, 0.088
_FLANGE, _KNUCKLE, _TOOL = 0.107, 0.0584, 0.1034
# Each joint turns about its own z axis. Its frame is its parent's, moved and then rolled about x.
_OFFSETS = np.array(
    [
        [0, 0, _SHOULDER],
        [0, 0, 0],
        [0, -_UPPER_ARM, 0],
        [_ELBOW, 0, 0],
        [-_ELBOW, _FOREARM, 0],
        [0, 0, 0],
        [_WRIST, 0, 0],
    ],
    np.float32,
)
_ROLLS = np.array(
    [[math.cos(q * math.pi / 4), math.sin(q * math.pi / 4), 0, 0] for q in (0, -1, 1, 1, -1, 1, 1)],
    np.float32,
)
_HAND_YAW = -math.pi / 4
_MASSES = (4.97, 0.65, 3.23, 3.59, 1.23, 1.67, 0.74)


class Frames(NamedTuple):
    """Where the arm is. The tool centre point lies between the fingertips."""

    origins: Float[Array, "7 3"]
    axes: Float[Array, "7 3"]
    tool: Vector
    hand: Quaternion

    def on_hand(self, sideways: Array | float, back: float) -> Vector:
        """A point along the fingers' travel, and back from the tool centre toward the wrist."""
        return self.tool + rotate(self.hand, jnp.array([0, sideways, -back]))

    def fingers(self, joints: Joints, back: float = 0.0) -> Float[Array, "2 3"]:
        left, right = joints[7] + TIP_RADIUS, -joints[8] - TIP_RADIUS
        return jnp.stack([self.on_hand(left, back), self.on_hand(right, back)])

    @property
    def jacobian(self) -> Float[Array, "3 7"]:
        """The tool centre's velocity per unit speed of each joint."""
        return jnp.cross(self.axes, self.tool[None] - self.origins).T


def frames(joints: Float[Array, " at_least_7"], base: Vector | np.ndarray = BASE) -> Frames:
    def link(parent: tuple[Array, Array], own: tuple[Any, ...]) -> tuple[tuple, tuple]:
        (origin, rotation), (offset, roll, angle) = parent, own
        origin = origin + rotate(rotation, offset)
        rotation = compose(rotation, compose(roll, about_z(angle)))
        return (origin, rotation), (origin, rotate(rotation, np.array([0, 0, 1], np.float32)))

    start = jnp.asarray(base, joints.dtype), jnp.array([1, 0, 0, 0], joints.dtype)
    (wrist, rotation), (origins, axes) = jax.lax.scan(link, start, (_OFFSETS, _ROLLS, joints[:7]))
    tool = wrist + (_FLANGE + _TOOL) * axes[-1]
    return Frames(origins, axes, tool, compose(rotation, about_z(_HAND_YAW)))


def posture(point: Vector, base: Vector | np.ndarray = BASE) -> Float[Array, "7"]:
    """The angles that put the tool centre at `point`, with the arm in one upright plane.

    The hand points down, and tilts outward where the arm could not otherwise reach.
    """
    point = point - base
    radius, azimuth = length(point[:2]), jnp.arctan2(point[1], point[0])
    tilt = 2 * jnp.maximum(radius - 0.6, 0)
    hand = _FLANGE + _TOOL
    out = radius - hand * jnp.sin(tilt) - _WRIST * jnp.cos(tilt)
    up = point[2] + hand * jnp.cos(tilt) - _WRIST * jnp.sin(tilt) - _SHOULDER

    upper, fore = math.hypot(_UPPER_ARM, _ELBOW), math.hypot(_FOREARM, _ELBOW)
    bend = jnp.arccos(jnp.clip((out**2 + up**2 - upper**2 - fore**2) / (2 * upper * fore), -1, 1))
    lean = jnp.arctan2(out, up) - jnp.arctan2(fore * jnp.sin(bend), upper + fore * jnp.cos(bend))
    shoulder = lean - math.atan2(_ELBOW, _UPPER_ARM)
    forearm = lean + bend + math.atan2(_ELBOW, _FOREARM)
    return jnp.stack(
        [azimuth, shoulder, 0, shoulder - forearm, 0, forearm + tilt, azimuth - _HAND_YAW]
    )


@functools.cache
def model(with_cube: bool) -> str:
    """The fingertips touch the table and the cube; no other part of the arm touches anything.

    The arm feels no gravity. Its drives are damped at the joint, which Euler steps integrate
    implicitly; damping in the actuator would be cut by the force limit and launch the cube.
    """
    fingers = "".join(
        f"""<body pos="0 0 {_KNUCKLE}" gravcomp="1">
              <joint name="joint{number}" type="slide" axis="0 {side} 0" armature="1"/>
              <geom name="tip{number}" pos="{numbers(0, side * TIP_RADIUS, _TOOL - _KNUCKLE)}"
                    size="{TIP_RADIUS}" mass="0.015"/>
            </body>"""
        for number, side in ((7, 1), (8, -1))
    )
    chain = f"""<body name="hand" pos="0 0 {_FLANGE}" euler="0 0 {_HAND_YAW}" gravcomp="1">
        <geom type="box" pos="0 0 0.03" size="0.025 0.1 0.03" mass="0.73"/>
        <site name="tool" pos="0 0 {_TOOL}"/>{fingers}</body>"""
    for joint in reversed(range(7)):
        end = _OFFSETS[joint + 1] if joint < 6 else np.array([0, 0, _FLANGE])
        shape = f'type="capsule" fromto="0 0 0 {numbers(*end)}"' if end.any() else ""
        chain = f"""<body pos="{numbers(*_OFFSETS[joint])}" quat="{numbers(*_ROLLS[joint])}"
            gravcomp="1"><joint name="joint{joint}"/>
            <geom {shape} size="0.06" mass="{_MASSES[joint]}"/>{chain}</body>"""
    pairs = [(tip, "table", 0.0) for tip in ("tip7", "tip8")]
    cube = ""
    if with_cube:
        cube = f"""<body><freejoint/>
            <geom name="cube" type="box" size="{numbers(*[CUBE_HALF] * 3)}"/></body>"""
        pairs += [(tip, "cube", FINGER_FRICTION) for tip in ("tip7", "tip8")]
        pairs += [("table", "cube", TABLE_FRICTION)]
    contacts = "".join(
        f'<pair geom1="{a}" geom2="{b}" condim="{3 if mu else 1}" friction="{mu or 1} {mu or 1}"/>'
        for a, b, mu in pairs
    )
    drives = "".join(f'<position joint="joint{joint}"/>' for joint in range(9))
    return f"""<mujoco>{physics.OPTIONS}
      <default>
        <geom contype="0" conaffinity="0"/>
        <joint damping="{DAMPING}" armature="0.1"/>
        <pair solimp="0.95 0.99 0.001"/>
        <position kp="{STIFFNESS}" forcerange="-{FORCE_LIMIT} {FORCE_LIMIT}"/>
      </default>
      <worldbody>
        <geom name="table" type="plane" size="1 1 1"/>
        <body pos="{numbers(*BASE)}">{chain}</body>{cube}
      </worldbody>
      <contact>{contacts}</contact><actuator>{drives}</actuator>
    </mujoco>"""
