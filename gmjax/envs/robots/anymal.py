"""ANYmal C, from its published dimensions, under a fixed trot that follows walking commands."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray

from gmjax.envs.robots import physics
from gmjax.envs.robots.geometry import (
    Point,
    Scalar,
    Vector,
    about_z,
    at_height,
    axes_of,
    inverse,
    length,
    rotate,
    turn,
    yaw_of,
)
from gmjax.envs.robots.physics import numbers

Command = Float[Array, "3"]  # forward and sideways speed in m/s, and turn rate in rad/s

SUBSTEPS = 10
COMMAND_STEP = SUBSTEPS * physics.TIMESTEP
BUMPER = 0.65  # how near the base can come to a wall

# Left front, right front, left hind, right hind: the sign of x, and of y.
_FRONT = np.array([1, 1, -1, -1], np.float32)
_LEFT = np.array([1, -1, 1, -1], np.float32)
_HIP_X, _HIP_Y, _LEG_OUT, _THIGH, _SHANK, _FOOT = 0.36, 0.104, 0.197, 0.285, 0.349, 0.03

_FREQUENCY, _STANCE, _LIFT, _DROP = 1.8, 0.65, 0.09, 0.46
_FOOT_X, _FOOT_Y = 0.33 * _FRONT, 0.26 * _LEFT
_PHASES = np.array([0, 0.5, 0.5, 0], np.float32)
_SLEW = 1.5  # of each command, per second
_EFFORT = np.array([1, 1, 0.6], np.float32)  # beyond a weighted norm of 1, the trot can fall

# The stand-in's gain on each command, and the sway of its velocities, fitted to the trot.
_GAINS = np.array([0.99, 0.95, 1.15], np.float32)
_SWAY = np.array([0.19, 0.16, 0.2, 0.69, 0.49, 0.4], np.float32)


class Walker(struct.PyTreeNode):
    qpos: Float[Array, "19"]  # the base's position and rotation, then three angles a leg
    qvel: Float[Array, "18"]
    phase: Scalar
    command: Command  # what the trot follows now
    last_action: Command

    @classmethod
    def standing(cls, place: Point, yaw: Scalar) -> "Walker":
        legs = leg_targets(jnp.float32(0), jnp.zeros(3))
        qpos = jnp.concatenate([at_height(place, _DROP + _FOOT), about_z(yaw), legs])
        return cls(qpos, jnp.zeros(18), jnp.float32(0), jnp.zeros(3), jnp.zeros(3))

    @property
    def place(self) -> Point:
        return self.qpos[:2]

    @property
    def yaw(self) -> Scalar:
        return yaw_of(self.qpos[3:7])

    @property
    def fallen(self) -> Array:
        return (self.qpos[2] < 0.25) | (axes_of(self.qpos[3:7])[2, 2] < 0.5)

    @property
    def body_state(self) -> Float[Array, "12"]:
        """Linear and angular velocity and the direction of gravity, all in the base's frame."""
        to_base = inverse(self.qpos[3:7])
        linear, down = rotate(to_base, self.qvel[:3]), rotate(to_base, jnp.array([0.0, 0, -1]))
        return jnp.concatenate([linear, self.qvel[3:6], down, self.last_action])

    def sees(self, point: Point) -> Point:
        """A point of the floor in the robot's frame: ahead, and to the left."""
        return turn(point - self.place, -self.yaw)


def simulated(walker: Walker, action: Command, arena: float, simulate: physics.Simulator) -> Walker:
    walker, controls = commanded(walker, action)
    qpos, qvel = simulate(model(arena), walker.qpos, walker.qvel, controls)
    return walker.replace(qpos=qpos, qvel=qvel)


def kinematic(walker: Walker, action: Command, arena: float, key: PRNGKeyArray) -> Walker:
    """The base glides as commanded. Its velocities sway at random, as they do in the trot."""
    before = walker.command
    walker, _ = commanded(walker, action)
    sway = jax.random.normal(key, (6,)) * _SWAY
    mean = (before + walker.command) * _GAINS / 2
    yaw = walker.yaw + COMMAND_STEP * mean[2]
    place = walker.place + COMMAND_STEP * turn(mean[:2], yaw)
    place = jnp.clip(place, BUMPER - arena, arena - BUMPER)
    linear: Vector = at_height((place - walker.place) / COMMAND_STEP, 0) + sway[:3]
    return walker.replace(
        qpos=walker.qpos.at[:2].set(place).at[3:7].set(about_z(yaw)),
        qvel=walker.qvel.at[:3].set(linear).at[3:6].set(sway[3:].at[2].add(mean[2])),
    )


def commanded(walker: Walker, action: Command) -> tuple[Walker, Float[Array, "substeps 12"]]:
    """The controller one command later, and its joint targets on the way."""
    action = jnp.clip(action, -1, 1)
    wanted = action / jnp.maximum(length(_EFFORT * action), 1)
    times = physics.TIMESTEP * np.arange(1, SUBSTEPS + 1, dtype=np.float32)
    most = _SLEW * times[:, None]
    commands = walker.command[None] + jnp.clip((wanted - walker.command)[None], -most, most)
    phases = (walker.phase + _FREQUENCY * times) % 1
    walker = walker.replace(phase=phases[-1], command=commands[-1], last_action=action)
    return walker, jax.vmap(leg_targets)(phases, commands)


def leg_targets(phase: Scalar, command: Command) -> Float[Array, "12"]:
    """Feet on the ground slide against the commanded motion; the others swing back in an arch."""
    cycle = (phase + _PHASES) % 1
    swing = jnp.maximum(cycle - _STANCE, 0) / (1 - _STANCE)
    ahead = jnp.where(cycle < _STANCE, 0.5 - cycle / _STANCE, -jnp.cos(jnp.pi * swing) / 2)
    seconds = ahead * _STANCE / _FREQUENCY
    x = _FOOT_X + seconds * (command[0] - command[2] * _FOOT_Y) - _HIP_X * _FRONT
    y = _FOOT_Y + seconds * (command[1] + command[2] * _FOOT_X) - _HIP_Y * _LEFT
    z = _LIFT * jnp.sin(jnp.pi * swing) - _DROP

    down = jnp.sqrt(y**2 + z**2 - _LEG_OUT**2)
    roll = jnp.arctan2(y, -z) - jnp.arctan2(_LEG_OUT * _LEFT, down)
    cosine = (x**2 + down**2 - _THIGH**2 - _SHANK**2) / (2 * _THIGH * _SHANK)
    knee = -_FRONT * jnp.arccos(jnp.clip(cosine, -1, 1))  # the knees point at each other
    hip = jnp.arctan2(-x, down) - jnp.arctan2(
        _SHANK * jnp.sin(knee), _THIGH + _SHANK * jnp.cos(knee)
    )
    return jnp.stack([roll, hip, knee], axis=1).ravel()


@functools.cache
def model(arena: float) -> str:
    """The feet touch the floor, and a frictionless bumper touches walls at +-`arena`."""
    legs = "".join(
        f"""<body pos="{numbers(front * _HIP_X, left * _HIP_Y, 0)}">
              <joint name="roll{leg}" axis="1 0 0"/><geom size="0.07" mass="2.8"/>
              <body pos="{numbers(0, left * _LEG_OUT, 0)}"><joint name="hip{leg}"/>
                <geom type="capsule" fromto="{numbers(0, -left * 0.1, 0, 0, 0, -_THIGH)}"
                      size="0.05" mass="3.05"/>
                <body pos="0 0 {-_THIGH}"><joint name="knee{leg}"/>
                  <geom type="capsule" fromto="0 0 0 0 0 {-_SHANK}" size="0.02" mass="0.35"/>
                  <geom name="foot{leg}" pos="0 0 {-_SHANK}" size="{_FOOT}" mass="0.25"/>
            </body></body></body>"""
        for leg, (front, left) in enumerate(zip(_FRONT, _LEFT, strict=True))
    )
    walls = "".join(
        f'<geom name="wall{i}" type="plane" size="1 1 1" pos="{numbers(x * arena, y * arena, 0)}" '
        f'zaxis="{numbers(-x, -y, 0)}"/>'
        for i, (x, y) in enumerate(((1, 0), (-1, 0), (0, 1), (0, -1)))
    )
    contacts = "".join(
        f'<pair geom1="floor" geom2="foot{i}" friction="0.8 0.8"/>'
        f'<pair geom1="wall{i}" geom2="bumper" condim="1"/>'
        for i in range(4)
    )
    drives = "".join(
        f'<position joint="{joint}{leg}"/>' for leg in range(4) for joint in ("roll", "hip", "knee")
    )
    return f"""<mujoco>{physics.OPTIONS}
      <default>
        <geom contype="0" conaffinity="0"/>
        <joint axis="0 1 0" damping="10" armature="0.05"/>
        <position kp="700" forcerange="-80 80"/>
      </default>
      <worldbody>
        <geom name="floor" type="plane" size="1 1 1"/>{walls}
        <body><freejoint/>
          <geom type="box" size="0.4 0.13 0.11" mass="19.2"/>
          <geom name="bumper" size="{BUMPER}" mass="0"/>{legs}
        </body>
      </worldbody>
      <contact>{contacts}</contact><actuator>{drives}</actuator>
    </mujoco>"""
