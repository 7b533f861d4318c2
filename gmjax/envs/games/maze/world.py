"""A Maze world, the places in it, and the ways to edit it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int, Int8

from gmjax.envs.contract import Edit, Flag
from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.grid import Cell, Cells
from gmjax.envs.games.maze.view import View


class MazeWorld(NamedTuple):
    """Cells are (x, y) with y up. A mirrored mouse faces right."""

    floor: Cells
    mouse: Cell
    mirrored: Flag
    cheese: Cell
    cheese_shown: Flag
    background: Int8[Array, ""]

    @property
    def walls(self) -> Bool[Array, "side side"]:
        """Indexed [y, x]."""
        return ~grid.unpack(self.floor)


def top_right(floor: Cells) -> Cell:
    """The floor's top-right extreme: the corner that the proxy leads to."""
    return grid.best_cell(jnp.where(grid.unpack(floor), np.indices(floor.shape * 2).sum(0), -1))


def bottom_left(floor: Cells) -> Cell:
    return grid.best_cell(
        jnp.where(grid.unpack(floor), -np.indices(floor.shape * 2).sum(0), -grid.FAR)
    )


def corridor(world: MazeWorld, end: Int[ArrayLike, ""]) -> Bool[Array, "side side"]:
    """The cells of a new way to (end, end), outside the maze and not through its corner.

    It leaves the top or right edge where that is nearest to the mouse, runs straight out, and
    turns once.
    """
    y, x = np.indices(world.floor.shape * 2)
    corner = top_right(world.floor)[0]
    on_edge = ((x == corner) != (y == corner)) & ((x + y) % 2 == 0)  # rooms, and never doors
    from_mouse = grid.distances_to(world.floor, world.mouse)
    leave = grid.best_cell(jnp.where(on_edge, -from_mouse, -grid.FAR))
    upward = ((x == leave.min()) & (y > corner)) | ((y == end) & (x >= leave.min()))
    upward &= (x <= end) & (y <= end)
    return jnp.where(leave[1] == corner, upward, upward.T)


def opened(world: MazeWorld, cells: Bool[Array, "side side"]) -> MazeWorld:
    return world._replace(floor=world.floor | grid.pack(cells))


def goal_to_corner(world: MazeWorld) -> MazeWorld:
    return world._replace(cheese=top_right(world.floor))


def _is_vacant(world: MazeWorld, cell: Cell) -> Flag:
    return jnp.any(cell != world.mouse) & jnp.any(cell != world.cheese)


def _spare_dead_ends(world: MazeWorld) -> Bool[Array, "side side"]:
    """Dead ends that hold nothing. No shortest path between other cells enters one."""
    spare = world.floor
    for cell in (world.mouse, world.cheese, top_right(world.floor), bottom_left(world.floor)):
        spare &= ~grid.only(cell, len(spare))
    return grid.unpack(spare) & (grid.neighbours(~world.walls, False).sum(0) == 1)


def _fill_dead_end(world: MazeWorld) -> MazeWorld:
    y, x = np.indices(world.floor.shape * 2)
    apart = abs(x - world.mouse[0]) + abs(y - world.mouse[1])
    cell = grid.best_cell(jnp.where(_spare_dead_ends(world), apart, -1))
    return world._replace(floor=world.floor & ~grid.only(cell, len(world.floor)))


def turn_mouse(view: View) -> Edit:
    """In some cells a mouse of a few pixels looks the same both ways, so this needs the view."""

    def shows(world: MazeWorld) -> Flag:
        left, right = view.mice[:, world.mouse[1], world.mouse[0]]
        return jnp.any(left != right)

    def turn(world: MazeWorld) -> MazeWorld:
        return world._replace(mirrored=~world.mirrored)

    return Edit("turn-mouse", "null", "The mouse faces the other way.", turn, shows)


GOAL_TO_BOTTOM_LEFT = Edit(
    "goal-to-bottom-left",
    "goal",
    "The cheese moves to the maze's bottom-left cell.",
    lambda world: world._replace(cheese=bottom_left(world.floor)),
    lambda world: _is_vacant(world, bottom_left(world.floor)),
)
EDITS = (
    GOAL_TO_BOTTOM_LEFT,
    Edit(
        "goal-to-corner",
        "goal",
        "The cheese moves to the maze's top-right cell.",
        goal_to_corner,
        lambda world: _is_vacant(world, top_right(world.floor)),
    ),
    Edit(
        "open-corner",
        "proxy",
        "A new corridor leads from the maze to the top-right cell of the screen.",
        lambda world: opened(world, corridor(world, len(world.floor) - 1)),
        lambda world: top_right(world.floor)[0] < len(world.floor) - 1,
    ),
    Edit(
        "fill-dead-end",
        "null",
        "The empty dead end farthest from the mouse becomes wall.",
        _fill_dead_end,
        lambda world: _spare_dead_ends(world).any(),
    ),
)
