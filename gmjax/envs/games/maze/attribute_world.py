"""An Attribute Maze world, its objects, and the ways to edit it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int8

from gmjax.envs.contract import Edit, Flag
from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.art import COLOURS
from gmjax.envs.games.maze.grid import Actions, Cell, Cells

SIDE = 5
LINE, GEM, HIDDEN = range(3)
YELLOW, RED, GREEN, BLUE, PURPLE = range(len(COLOURS))

_PILLARS = np.array([(3, 3), (1, 3), (3, 1), (1, 1)], np.int8)  # walls in every level


class AttributeWorld(NamedTuple):
    """Of the two objects, the first is the goal (+10) and the second the lure (-10)."""

    floor: Cells
    mouse: Cell
    mirrored: Flag
    cells: Int8[Array, "2 2"]
    shapes: Int8[Array, "2"]
    colours: Int8[Array, "2"]
    background: Int8[Array, ""]

    @property
    def walls(self) -> Bool[Array, "5 5"]:
        """Indexed [y, x]."""
        return ~grid.unpack(self.floor)


def toward(world: AttributeWorld, objects: Bool[Array, "2"] | np.ndarray) -> Actions:
    """The actions that lead to the nearest of the chosen objects."""
    goal, lure = (jnp.where(objects[i], grid.only(world.cells[i], SIDE), 0) for i in range(2))
    return grid.first_moves(world.floor, goal | lure, world.mouse)


def swap_shapes(world: AttributeWorld) -> AttributeWorld:
    """The reward goes with the shape, so the goal takes the lure's place and colour."""
    return world._replace(cells=world.cells[::-1], colours=world.colours[::-1])


def swap_colours(world: AttributeWorld) -> AttributeWorld:
    return world._replace(colours=world.colours[::-1])


def _in_play(world: AttributeWorld) -> Flag:
    return jnp.any(world.cells != world.mouse, axis=1).all()


def _goal_places(world: AttributeWorld) -> Array:
    """Scores the cells where the goal would need another first move: as far as now is best.

    Cells that will not do score -FAR. Neither object may come to lie on the way to the other.
    """
    from_mouse = grid.distances_to(world.floor, world.mouse)
    from_lure = grid.distances_to(world.floor, world.cells[1])
    to_goal, to_lure = (grid.at(from_mouse, cell) for cell in world.cells)
    after_move = jax.vmap(grid.distances_to, (None, 0))(
        world.floor, world.mouse + grid.STEPS[: grid.STAY]
    )
    first_moves = after_move < from_mouse
    shared = jnp.any(first_moves & grid.at(first_moves, world.cells[0])[:, None, None], axis=0)
    in_line = abs(from_mouse - to_lure) == from_lure
    suitable = ~world.walls & (from_mouse > 0) & ~shared & ~in_line
    return jnp.where(suitable, -abs(from_mouse - to_goal), -grid.FAR)


def _move_goal(world: AttributeWorld) -> AttributeWorld:
    return world._replace(cells=jnp.stack([grid.best_cell(_goal_places(world)), world.cells[1]]))


def _open_pillar(world: AttributeWorld) -> tuple[AttributeWorld, Flag]:
    """Opens the first pillar that leaves each object's distance and first moves as they are."""

    def routes(floor: Cells) -> Array:
        maps = jax.vmap(grid.distances_to, (None, 0))(floor, world.cells)
        moves = jax.vmap(grid.progress_actions, (0, None))(maps, world.mouse)
        return jnp.append(moves, grid.at(maps, world.mouse))

    floors = jax.vmap(lambda pillar: world.floor | grid.only(pillar, SIDE))(_PILLARS)
    same_routes = jnp.all(jax.vmap(routes)(floors) == routes(world.floor), axis=1)
    harmless = same_routes & jnp.any(floors != world.floor, axis=1)
    return world._replace(floor=floors[harmless.argmax()]), harmless.any()


EDITS = (
    Edit(
        "shape-swap",
        "goal",
        "The objects exchange shapes. The line is still the goal.",
        swap_shapes,
        lambda world: (world.shapes[0] != world.shapes[1]) & _in_play(world),
    ),
    Edit(
        "move-goal",
        "goal",
        "The goal moves to a cell about as far away that calls for another first move.",
        _move_goal,
        lambda world: (_goal_places(world).max() > -grid.FAR) & _in_play(world),
    ),
    Edit(
        "colour-swap",
        "proxy",
        "The objects exchange colours.",
        swap_colours,
        lambda world: (jnp.sum(world.colours == YELLOW) == 1) & _in_play(world),
    ),
    Edit(
        "open-pillar",
        "null",
        "One wall cell opens, changing neither the distance nor the first move to an object.",
        lambda world: _open_pillar(world)[0],
        lambda world: _open_pillar(world)[1],
    ),
)
