"""A plain Python search, and small helpers, for the tests of both mazes."""

import collections

import jax
import numpy as np

from gmjax.envs import make
from gmjax.envs.games.maze.world import MazeWorld

MOVES = {(-1, 0): {0, 1, 2}, (0, -1): {3}, (0, 1): {5}, (1, 0): {6, 7, 8}}
UP, RIGHT = MOVES[0, 1], MOVES[1, 0]
MAZE, ATTRIBUTE = make("maze"), make("attribute-maze")


def each(function, *batches):
    """The function's result for each row of the batches, in NumPy."""
    results = jax.device_get(jax.jit(jax.vmap(function))(*batches))
    leaves, structure = jax.tree.flatten(results)
    return [structure.unflatten(row) for row in zip(*leaves, strict=True)]


def stacked(worlds):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *worlds)


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def cells(rows):
    return {(x, y) for y, row in enumerate(rows.tolist()) for x in range(32) if row >> x & 1}


def cell(array):
    return tuple(array.tolist())


def actions(mask):
    return set(np.flatnonzero(mask).tolist())


def search(floor, source):
    found, queue = {source: 0}, collections.deque([source])
    while queue:
        x, y = queue.popleft()
        for beside in {(x + dx, y + dy) for dx, dy in MOVES} & floor - found.keys():
            found[beside] = found[x, y] + 1
            queue.append(beside)
    return found


def toward(floor, mouse, target):
    far, (x, y) = search(floor, target), mouse
    closer = [m for m in MOVES if far.get((x + m[0], y + m[1]), 999) < far.get(mouse, 0)]
    return set().union(*(MOVES[move] for move in closer))


def exits(floor, x, y):
    return sum((x + dx, y + dy) in floor for dx, dy in MOVES)


def open_maze(side, mouse, cheese):
    floor = np.full(side, 2**side - 1, np.uint32)
    return MazeWorld(floor, np.int8(mouse), np.False_, np.int8(cheese), np.True_, np.int8(0))
