"""Draws a maze. The camera never moves, so all sampling is done once, into tables."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt8, UInt32

from gmjax.envs.contract import FloorPlan
from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.art import Art, Image
from gmjax.envs.games.maze.grid import Cell, Cells
from gmjax.envs.games.pixels import over, premultiply, to_rgb
from gmjax.envs.games.sampling import CELL_PADDING, Camera, texels

Frame = UInt32[Array, "screen screen"]


class View(NamedTuple):
    """Padded cells overlap, so along each axis a pixel lies in a first and a last cell.

    `columns` and `rows` name those two, counting from the ring of wall around the world, and
    `walls` holds the wall's picture for each of the four combinations. `mice` and `objects` hold
    each sprite as it appears in each cell, in a patch that begins at `tops[y]`, `lefts[x]`.
    """

    backgrounds: UInt32[Array, "backgrounds screen screen"]
    columns: UInt32[Array, "2 screen"]
    rows: UInt32[Array, "2 screen"]
    walls: UInt32[Array, "2 2 screen screen"]
    lefts: Int[Array, " side"]
    tops: Int[Array, " side"]
    mice: UInt32[Array, "2 side side patch patch"]
    objects: UInt32[Array, "objects side side patch patch"]


class Sprite(NamedTuple):
    """One of the art's objects, lying in a cell."""

    cell: Cell
    picture: Int[ArrayLike, ""]
    shown: Bool[ArrayLike, ""]


class Screen(NamedTuple):
    """Pixels along a side of the frame and of a cell. What the world leaves over is wall."""

    pixels: int
    cell: int


def make_view(art: Art, side: int, screen: Screen | None) -> View:
    """Without a `screen`, the world fills Procgen's."""
    camera = Camera(side, side / 2, side / 2)
    if screen is not None:
        view, border = screen.pixels / screen.cell, (screen.pixels - side * screen.cell) // 2
        centre = view / 2 - border / screen.cell
        camera = Camera(view, centre, centre, screen.pixels)

    def sampled(image: Image, low: ArrayLike, size: int, padding: float) -> tuple[np.ndarray, ...]:
        """The image, and its texel rows and columns in squares whose corners are (low, low)."""
        low = np.asarray(low, np.float32)
        box = camera.box(low, low + size, size, size, padding)
        down = texels(box.top, box.height, image.shape[0], camera.screen)
        across = texels(box.left, box.width, image.shape[1], camera.screen)
        return np.pad(premultiply(image), (0, 1)), down, across  # texel -1 is transparent

    def first_and_last(texel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        covers = texel >= 0
        cells = np.stack([covers.argmax(0), len(covers) - 1 - covers[::-1].argmax(0)])
        return cells.astype(np.uint32), np.take_along_axis(texel, cells, 0)

    wall, down, across = sampled(art.wall, np.arange(-1, side + 1), 1, CELL_PADDING)
    (rows, wall_down), (columns, wall_across) = first_and_last(down), first_and_last(across)
    patch = max((down >= 0).sum(1).max(), (across >= 0).sum(1).max())
    tops, lefts = (
        np.minimum((texel[1:-1] >= 0).argmax(1), camera.screen - patch) for texel in (down, across)
    )

    def patches(image: Image, padding: float) -> np.ndarray:
        pixels, down, across = sampled(image, np.arange(side), 1, padding)
        down = np.take_along_axis(down, tops[:, None] + np.arange(patch), 1)
        across = np.take_along_axis(across, lefts[:, None] + np.arange(patch), 1)
        return pixels[down[:, None, :, None], across[None, :, None, :]]

    def whole(image: Image) -> np.ndarray:
        pixels, down, across = sampled(image, 0, side, 0)
        return pixels[down[:, None], across]

    tables = (
        np.stack([whole(image) for image in art.backgrounds]),
        columns,
        rows,
        wall[wall_down[None, :, :, None], wall_across[:, None, None, :]],
        lefts.astype(np.int32),
        tops.astype(np.int32),
        np.stack([patches(image, 0) for image in (art.mouse, art.mouse[:, ::-1])]),
        np.stack([patches(image, CELL_PADDING) for image in art.objects]),
    )
    return View(*jax.device_put(tables))


@jax.jit
def draw(
    view: View,
    background: Int[Array, ""],
    floor: Cells,
    objects: Sequence[Sprite],
    mouse: Cell,
    mirrored: Bool[Array, ""],
) -> UInt8[Array, "screen screen 3"]:
    """Cells are painted column by column, upward; give `objects` in that order."""
    walls = ~jnp.pad(floor << 1, 1)
    frame = view.backgrounds[background]
    for index, covered in _wall_masks(walls, view.rows, view.columns):
        frame = jnp.where(covered, view.walls[index], frame)
    for cell, picture, shown in objects:
        visible = shown & ~_under_later_walls(view, walls, cell)
        patch = jnp.where(visible, view.objects[picture, cell[1], cell[0]], 0)
        frame = _blend(view, frame, patch, cell)
    patch = view.mice[mirrored.astype(jnp.int32), mouse[1], mouse[0]]
    return to_rgb(_blend(view, frame, patch, mouse))


def cell_pixels(view: View, frame: Array, cell: Cell) -> UInt8[Array, "patch patch 3"]:
    corner = view.tops[cell[1]], view.lefts[cell[0]], jnp.int32(0)
    return jax.lax.dynamic_slice(frame, corner, (*view.objects.shape[-2:], 3))


def floor_plan(view: View, world: Any, places: Cells) -> FloorPlan:
    """The world with its mouse in every cell, of which only `places` are free."""
    side = len(places)
    y, x = np.indices((side, side), np.int8).reshape(2, -1)
    worlds = jax.vmap(lambda cell: world._replace(mouse=cell))(np.stack([x, y], axis=1))
    down, across = (_cell_centres(cells, side) for cells in (view.rows, view.columns))
    pitch = (across[-1] - across[0]) / (side - 1)
    right, up = grid.STEPS[grid.ACTION_MOVES].T
    centres, moves = jnp.stack([down[y], across[x]], 1), pitch * jnp.stack([-up, right], 1)
    return FloorPlan(worlds, grid.unpack(places).ravel(), centres, moves)


def _cell_centres(cells: UInt32[Array, "2 screen"], side: int) -> Float[Array, " side"]:
    """Along one axis, the middle of the pixels that each cell covers."""
    covers = (cells == 1 + jnp.arange(side, dtype=jnp.uint32)[:, None, None]).sum(axis=1)
    return (covers * (jnp.arange(cells.shape[1]) + 0.5)).sum(axis=1) / covers.sum(axis=1)


def _wall_masks(
    walls: Array, rows: Array, columns: Array
) -> Iterator[tuple[tuple[int, int], Bool[Array, "height width"]]]:
    """Which pixels show a wall, for each of the four cells that may cover them, in paint order."""
    words = walls[rows]
    for column in range(2):
        for row in range(2):
            yield (column, row), words[row, :, None] & (jnp.uint32(1) << columns[column]) != 0


def _under_later_walls(view: View, walls: Array, cell: Cell) -> Bool[Array, "patch patch"]:
    """The part of a cell's patch that the walls to its right and above it paint over."""
    x, y = cell.astype(jnp.uint32) + 1
    first_later = jnp.where(jnp.arange(len(walls), dtype=jnp.uint32) > y, x, x + 1)
    patch = view.objects.shape[-1]
    rows = jax.lax.dynamic_slice_in_dim(view.rows, view.tops[cell[1]], patch, axis=1)
    columns = jax.lax.dynamic_slice_in_dim(view.columns, view.lefts[cell[0]], patch, axis=1)
    masks = _wall_masks(walls >> first_later << first_later, rows, columns)
    return jnp.stack([covered for _, covered in masks]).any(0)


def _blend(view: View, frame: Frame, patch: UInt32[Array, "patch patch"], cell: Cell) -> Frame:
    corner = (view.tops[cell[1]], view.lefts[cell[0]])
    below = jax.lax.dynamic_slice(frame, corner, patch.shape)
    return jax.lax.dynamic_update_slice(frame, over(patch, below), corner)
