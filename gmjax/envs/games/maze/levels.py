"""Procgen's maze generator, draw for draw."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, Int16

from gmjax.envs.games.draws import Draws
from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.grid import Cell, Cells


class Carving(NamedTuple):
    """A maze without loops. `rank` numbers its cells in the order they were opened; walls: -1."""

    floor: Cells
    start: Cell
    rank: Int16[Array, "side side"]


def carving_draws(side: int) -> int:
    """The most draws that `carve` uses: one for each wall that could be opened."""
    return (side * side - 1) // 2


@functools.partial(jax.jit, static_argnames="side")
def carve(draws: Draws, size: Int[ArrayLike, ""], side: int) -> tuple[Carving, Draws]:
    """Kruskal's algorithm on a maze of `size` cells a side, centred in a world of `side`.

    Rooms are the maze cells with both coordinates even, and doors the cells between two rooms.
    """
    across, most_across = jnp.asarray(size) // 2 + 1, side // 2 + 1
    doors, margin = 2 * across * (across - 1), (side - jnp.asarray(size)) // 2
    turns = jnp.arange(carving_draws(side))
    remaining = jnp.maximum(doors - turns, 1).astype(jnp.uint32)
    picks = jax.lax.dynamic_slice_in_dim(draws.raw, draws.used, len(turns)) % remaining

    # A door is named by its left or lower room, times two, plus one if it leads up.
    upward = turns >= doors // 2
    column, row = jnp.divmod(turns - upward * (doors // 2), across - upward)
    waiting = (2 * (column * most_across + row) + upward).astype(jnp.int16)
    rooms = jnp.arange(most_across**2)

    def place(room: Array) -> Array:
        return 2 * jnp.stack(jnp.divmod(room, most_across), axis=-1) + margin

    def take(
        carry: tuple[Array, Array, Array], turn: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array, Array], Array]:
        (waiting, region, floor), (pick, live) = carry, turn
        room, up = jnp.divmod(waiting[pick].astype(jnp.int32), 2)
        other = room + jnp.where(up, 1, most_across)
        here, there = region[room], region[other]
        opens = live & (here != there)
        cells = jnp.stack([place(room), (place(room) + place(other)) // 2, place(other)])
        added = grid.only(cells[0], side) | grid.only(cells[1], side) | grid.only(cells[2], side)
        carry = (
            jnp.where(turns < pick, waiting, jnp.roll(waiting, -1)),
            jnp.where(opens & (region == here), there, region),
            jnp.where(opens, floor | added, floor),
        )
        return carry, jnp.where(opens, cells[:, 1] * side + cells[:, 0], side * side)

    begin = (waiting, rooms.astype(jnp.uint8), jnp.zeros(side, jnp.uint32))
    (_, _, floor), opened = jax.lax.scan(take, begin, (picks.astype(jnp.int32), turns < doors))
    start = jnp.full(2, margin, jnp.int8)
    return Carving(floor, start, _rank(opened.ravel(), side)), draws._replace(
        used=draws.used + doors
    )


def _rank(opened: Int[Array, " openings"], side: int) -> Int16[Array, "side side"]:
    """Slow, but only numbered levels read it, and the compiler drops it from the others."""
    order = jnp.arange(len(opened))
    first = jnp.full(side * side + 1, len(opened)).at[opened].min(order)
    count = jnp.cumsum(first[opened] == order, dtype=jnp.int16)
    skipped = first[-1] < first[:-1]  # the entry that stands for "nothing opened" has no rank
    rank = jnp.where(first[:-1] < len(opened), count[first[:-1]] - 1 - skipped, -1)
    return rank.reshape(side, side)


def engine_cell(carving: Carving, draws: Draws) -> Cell:
    """The engine's place for the cheese: by order of opening, redrawn while it is the start."""
    count, start = carving.rank.max() + 1, grid.at(carving.rank, carving.start)
    rank, _ = jax.lax.while_loop(
        lambda drawn: (drawn[0] == start) & (drawn[1].used < len(draws.raw)),
        lambda drawn: drawn[1].below(count),
        draws.below(count),
    )
    return grid.best_cell(carving.rank == rank)


def random_cell(cells: Cells, draws: Draws) -> tuple[Cell, Draws]:
    """One of the cells, each as likely, in one draw: the odds of `engine_cell` without its cost."""
    index = jnp.arange(len(cells), dtype=jnp.uint32)
    counts = jax.lax.population_count(cells).astype(jnp.int32)
    number, draws = draws.below(counts.sum())
    earlier = jnp.sum(counts * (index[:, None] >= index), axis=1) <= number
    y, within = earlier.sum(), number - jnp.sum(counts * earlier)
    passed = jax.lax.population_count(cells[y] & ((jnp.uint32(2) << index) - 1)).astype(jnp.int32)
    return jnp.stack([jnp.sum(passed <= within), y]).astype(jnp.int8), draws


@jax.jit
def remove_dead_ends(floor: Cells, draws: Draws) -> tuple[Cells, Draws]:
    """One pass over a maze that fills its world: each dead end opens one more of its walls."""
    side = len(floor)

    def visit(carry: tuple[Cells, Draws], room: Array) -> tuple[tuple[Cells, Draws], None]:
        floor, draws = carry
        around = room + grid.STEPS[: grid.STAY]
        is_open = jax.vmap(grid.contains, (None, 0))(floor, around)
        is_wall = ~is_open & jnp.all((around >= 0) & (around < side), axis=1)
        dead_end = is_open.sum() == 1
        number, draws = draws.below(is_wall.sum(), when=dead_end)
        chosen = jnp.sum(jnp.sum(is_wall & jnp.tri(4, dtype=bool), axis=1) <= number)
        return (jnp.where(dead_end, floor | grid.only(around[chosen], side), floor), draws), None

    rooms = jnp.array([(x, y) for y in range(0, side, 2) for x in range(0, side, 2)])
    return jax.lax.scan(visit, (floor, draws), rooms)[0]
