"""The grid that both maze games are played on: cells, moves and shortest paths.

A cell is (x, y) with y up; maps are indexed [y, x]. A set of cells, such as the floor, is one
word a row with bit x set, which keeps worlds small and lets a search move a whole row at once.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Int8, Int16, UInt32

Cell = Int8[Array, "2"]
Cells = UInt32[Array, " side"]
Distances = Int16[Array, "side side"]
Actions = Bool[Array, "15"]

LEFT, DOWN, UP, RIGHT, STAY = range(5)
STEPS = np.array([(-1, 0), (0, -1), (0, 1), (1, 0), (0, 0)], np.int8)
# Procgen's 15 actions. A diagonal counts as its sideways part, and the buttons do nothing.
ACTION_MOVES = np.array([LEFT] * 3 + [DOWN, STAY, UP] + [RIGHT] * 3 + [STAY] * 6)
FAR = 1000  # the distance of a wall or a cut-off cell; more than any path is long


def pack(mask: Bool[ArrayLike, "side side"]) -> Cells:
    bits = jnp.asarray(mask, jnp.uint32)
    return jnp.sum(bits << jnp.arange(len(bits), dtype=jnp.uint32), axis=-1, dtype=jnp.uint32)


def unpack(cells: Cells) -> Bool[Array, "side side"]:
    return (cells[..., None] >> jnp.arange(cells.shape[-1], dtype=jnp.uint32)) & 1 == 1


def only(cell: Int[Array, "2"], side: int) -> Cells:
    """The set that holds just this cell."""
    return jnp.where(jnp.arange(side) == cell[1], jnp.uint32(1) << cell[0].astype(jnp.uint32), 0)


def contains(cells: Cells, cell: Int[Array, "2"]) -> Bool[Array, ""]:
    """False outside the world."""
    return jnp.any(cells & only(cell, len(cells)))


def at(values: Array, cell: Cell) -> Array:
    return values[..., cell[1], cell[0]]


def best_cell(score: Array) -> Cell:
    """The cell of a map with the highest score; of equals, the lowest and then the leftmost."""
    y, x = jnp.divmod(jnp.argmax(score), len(score))
    return jnp.stack([x, y]).astype(jnp.int8)


def neighbours(values: Array, outside: ArrayLike) -> Array:
    """A map as seen one move away, [4, side, side], in the order of the moves."""
    padded, side = jnp.pad(values, 1, constant_values=outside), len(values)
    return jnp.stack([padded[y : y + side, x : x + side] for x, y in (STEPS[:STAY] + 1).tolist()])


def walk(
    floor: Cells, mouse: Cell, mirrored: Bool[Array, ""], action: Int[Array, ""]
) -> tuple[Cell, Bool[Array, ""]]:
    """The mouse's cell and facing after an action. It turns even when a wall stops it."""
    step = jnp.asarray(STEPS[ACTION_MOVES])[action]
    moved = jnp.where(contains(floor, mouse + step), mouse + step, mouse)
    return moved, jnp.where(step[0] == 0, mirrored, step[0] > 0)


def unknown_action(action: Int[Array, ""]) -> Bool[Array, ""]:
    return (action < 0) | (action >= len(ACTION_MOVES))


@jax.jit
def distances(floor: Cells, sources: Cells) -> Distances:
    """Breadth-first search: the moves from each cell to the nearest source."""

    def spread(search: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        front, unseen, found, depth = search
        beside = _beside(front)
        return beside & unseen, unseen & ~beside, jnp.where(unpack(front), depth, found), depth + 1

    far = jnp.full((len(floor), len(floor)), FAR, jnp.int16)
    begin = (sources & floor, floor & ~sources, far, jnp.int16(0))
    return jax.lax.while_loop(lambda search: jnp.any(search[0]), spread, begin)[2]


def distances_to(floor: Cells, cell: Cell) -> Distances:
    return distances(floor, only(cell, len(floor)))


def downhill(distance: Distances) -> Bool[Array, "4 side side"]:
    """For each move, the cells from which it shortens the distance."""
    return (neighbours(distance, FAR) < distance) & (distance < FAR)


def progress_actions(distance: Distances, mouse: Cell) -> Actions:
    """The actions, aliases included, that take the mouse along a shortest path."""
    return jnp.append(at(downhill(distance), mouse), False)[ACTION_MOVES]


def first_moves(floor: Cells, sources: Cells, mouse: Cell) -> Actions:
    """`progress_actions` toward the nearest source. Without a map to fill, it is far cheaper."""

    def spread(search: tuple[Cells, Cells, Cells]) -> tuple[Cells, Cells, Cells]:
        _, front, unseen = search
        return front, _beside(front) & unseen, unseen & ~_beside(front)

    def searching(search: tuple[Cells, Cells, Cells]) -> Array:
        return jnp.any(search[1]) & ~jnp.any(search[1] & place)

    place = only(mouse, len(floor))
    begin = jnp.zeros_like(floor), sources & floor, floor & ~sources
    nearer, front, _ = jax.lax.while_loop(searching, spread, begin)
    leads = jax.vmap(contains, (None, 0))(nearer, mouse[None] + STEPS)
    return leads[ACTION_MOVES] & jnp.any(front & place)


def _beside(cells: Cells) -> Cells:
    rows = jnp.pad(cells, 1)
    return (cells << 1) | (cells >> 1) | rows[2:] | rows[:-2]


def spread_over(actions: Actions) -> Float[Array, "15"]:
    """Equal probabilities on these actions, or on standing still if there are none."""
    chosen = jnp.where(actions.any(), actions, ACTION_MOVES == STAY).astype(jnp.float32)
    return chosen / chosen.sum()
