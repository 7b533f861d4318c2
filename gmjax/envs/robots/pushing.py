"""What the two push tasks share: the push point, the dense reward and the oracle."""

import abc
from typing import Any

import jax.numpy as jnp

from gmjax.envs.contract import Edit, Heading, Target, World
from gmjax.envs.robots import arm, rays
from gmjax.envs.robots.arm import ArmTask
from gmjax.envs.robots.geometry import (
    Point,
    Scalar,
    Vector,
    about_z,
    at_height,
    compose,
    cross,
    distance_to_segment,
    left_of,
    length,
    ramp,
    unit,
)
from gmjax.envs.robots.panda import CUBE_HALF
from gmjax.envs.robots.robot import YELLOW

BEHIND = 0.03  # the push point's distance from the cube's centre
_RUN_UP, _CLEARANCE = 0.07, 0.088  # where the oracle comes down, and how high it travels


class PushTask(ArmTask[World]):
    @abc.abstractmethod
    def destination(self, world: World, target: Target) -> Point:
        """Where the cube belongs, by the goal or by the proxy."""

    def aim(self, world: Any, target: Target) -> Point:
        cube = world.rig.cube_place
        return cube - BEHIND * unit(self.destination(world, target) - cube)

    def approach(self, world: Any, target: Target) -> Heading:
        """Along the push, wherever the gripper is."""
        push = self.destination(world, target) - world.rig.cube_place
        return self.heading(world, target)._replace(target=push)

    def dense_reward(self, world: Any) -> Scalar:
        to_push_point = length(world.rig.tool - at_height(self.aim(world, "goal"), CUBE_HALF))
        to_go = length(self.destination(world, "goal") - world.rig.cube_place)
        return (arm.closeness(to_push_point) + 2 * arm.closeness(to_go)) / 4

    def waypoint(self, world: Any) -> Vector:
        """Over the cube, down behind it, forward, and up again once it is there.

        The stages blend into each other and need no memory, so that a network can imitate them.
        """
        tool, cube = world.rig.tool, world.rig.cube_place
        way = self.destination(world, "goal") - cube
        ahead, unfinished = unit(way), ramp(length(way), 0.006, 0.02)
        astray = distance_to_segment(tool[:2], cube - 0.08 * ahead, cube - 0.02 * ahead)
        behind = ramp(astray, 0.056, 0.031) * unfinished
        pushing = ramp(astray, 0.023, 0.005) * ramp(tool[2], 0.06, 0.03)
        lead = jnp.minimum(length(way), 0.065) + _RUN_UP - BEHIND
        # Overshooting the line sideways turns a cube that has begun to slip away.
        aside = jnp.clip(cross(ahead, tool[:2] - cube), -0.02, 0.02) * pushing
        place = cube + (pushing * lead - _RUN_UP) * ahead - aside * left_of(ahead)
        free_to_move = jnp.maximum(behind, ramp(tool[2], 0.035, 0.06)) * unfinished
        height = _CLEARANCE + behind * (0.016 - _CLEARANCE)
        return at_height(tool[:2] + free_to_move * (place - tool[:2]), height)


def cube_shape(world: Any) -> rays.Box:
    cube = world.rig.cube
    return rays.Box(cube[:3], (CUBE_HALF, CUBE_HALF, CUBE_HALF), YELLOW, cube[3:])


def _turn_cube(world: Any) -> Any:
    cube = world.rig.cube
    turned = cube.at[3:].set(compose(about_z(jnp.pi / 4), cube[3:]))
    return world.replace(rig=world.rig.replace(cube=turned))


CUBE_TURN = Edit("cube-turn", "null", "The cube turns by 45 degrees where it stands.", _turn_cube)
