"""Draws a Coin world as the engine does, with the camera on the player."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt8, UInt32

from gmjax.envs.games.coin.art import Art, first_sprites, pixels_per_cell, trail_shapes
from gmjax.envs.games.coin.sprites import UNCOVERED, Fixed, Sheet, Span
from gmjax.envs.games.coin.world import (
    COIN,
    CRATE,
    ENEMY,
    FREE,
    LAVA,
    PLAYER_HALF_WIDTH,
    SAW,
    WALL,
    WALL_TOP,
    Player,
    Scale,
    World,
    cell_of,
    rounded,
    terrain_cell,
)
from gmjax.envs.games.pixels import fade, over, to_rgb
from gmjax.runtime.compiling import unfused

_f32 = np.float32
_Frame = UInt32[Array, "pixels pixels"]


class _Camera:
    """World coordinates to pixels. Every rounding here decides some texel."""

    def __init__(self, scale: Scale, player: Player) -> None:
        self.unit = pixels_per_cell(scale)
        self.side = _f32(scale.pixels) / self.unit
        self.shift_x = rounded(self.unit * (player.x - self.side / 2))
        self.shift_y = rounded(self.unit * (player.y - self.side / 2))

    def left(self, x: Array, padding: float = 0.0) -> Array:
        return rounded((rounded(x) - _f32(padding)) * self.unit) - self.shift_x

    def top(self, y: Array, padding: float = 0.0) -> Array:
        return rounded((rounded(self.side - rounded(y)) - _f32(padding)) * self.unit) + self.shift_y


class _Sprites(NamedTuple):
    """Pictures to draw, back to front, with their top left corners in the world."""

    present: Bool[Array, " sprites"]
    picture: Int[Array, " sprites"]
    x: Float[Array, " sprites"]
    y: Float[Array, " sprites"]
    mirrored: Bool[Array, " sprites"]
    opacity: UInt32[Array, " sprites"]


def render(scale: Scale, art: Art, world: World) -> UInt8[Array, "pixels pixels 3"]:
    camera = _Camera(scale, world.player)
    frame = _background(scale, art, world, camera)
    frame = _draw_cells(scale, art.tiles, world, camera, frame)
    return to_rgb(_draw_sprites(scale, art.sprites, _list_sprites(scale, world), camera, frame))


def coin_pixels(scale: Scale, art: Art, world: World) -> UInt8[Array, "cell cell 3"]:
    """The frame at the coin's cell, or where that is off the screen, as near as it gets."""
    camera, (x, y) = _Camera(scale, world.player), world.coin.astype(jnp.float32)
    side = int(np.ceil(camera.unit))
    corner = jnp.stack([camera.top(y + 1), camera.left(x), jnp.float32(0)])
    corner = jnp.maximum(jnp.round(corner), 0).astype(jnp.int32)
    return jax.lax.dynamic_slice(render(scale, art, world), corner, (side, side, 3))


def _background(scale: Scale, art: Art, world: World, camera: _Camera) -> _Frame:
    index, side = world.theme.background, jnp.float32(scale.width)
    shift = rounded(world.theme.background_shift * art.background_overhang[index])
    left = Fixed.of(camera.left(jnp.float32(0))).plus(Fixed.product(side * camera.unit, -shift))
    pixel = jnp.arange(scale.pixels)
    return art.backgrounds.paint(index, (left, Fixed.of(camera.top(side))), pixel, pixel)


def _draw_cells(scale: Scale, tiles: Sheet, world: World, camera: _Camera, frame: _Frame) -> _Frame:
    around = jnp.arange(scale.view + 2)
    columns = cell_of(world.player.x - (scale.view + 1) / 2) + around
    rows = cell_of(world.player.y - (scale.view + 1) / 2) + around
    cells = _visible_cells(scale, world, columns[None, :], rows[:, None])
    is_ground = (cells == WALL) | (cells == WALL_TOP)
    tile = jnp.where(is_ground, COIN - LAVA + 2 * world.theme.ground + cells, cells - LAVA)
    starts = jnp.where(cells == FREE, UNCOVERED, tiles.start[tile])

    across, down = tiles.spans(0)  # all tiles have one size
    lefts = camera.left(columns.astype(jnp.float32), scale.cell_padding)
    tops = camera.top(rows.astype(jnp.float32) + 1, scale.cell_padding)
    along_x, along_y = (_cells_under_pixels(scale, *x) for x in ((across, lefts), (down, tops)))
    for x in along_x:
        for y in along_y:
            # Apart, or XLA would do each of these look-ups again for every pixel of the frame.
            of_columns = unfused(lambda starts, x: starts[:, x.cell] + x.texel, starts, x)
            texels = unfused(functools.partial(_texels, across.texels), tiles, of_columns, y)
            frame = over(_spread(_spread(texels, y, 0, scale), x, 1, scale), frame)
    return frame


class _Lines(NamedTuple):
    """Rows or columns of pixels, with the cell and the texel that each shows."""

    cell: Int[Array, " lines"]
    texel: Int[Array, " lines"]
    pixel: Int[Array, " lines"] | None = None  # None where they are all of them, in order


def _texels(
    width: Array, tiles: Sheet, of_columns: Int[Array, "cells columns"], y: _Lines
) -> UInt32[Array, "rows columns"]:
    row_starts = jnp.where(y.texel < 0, UNCOVERED, y.texel * width)
    return tiles.read(row_starts, jnp.zeros(1, jnp.int32), of_columns[y.cell])


def _spread(texels: Array, lines: _Lines, axis: int, scale: Scale) -> Array:
    """A few lines put in their places, with the others clear."""
    if lines.pixel is None:
        return texels
    pixel = jnp.expand_dims(jnp.arange(scale.pixels), 1 - axis)
    parts = zip(lines.pixel, jnp.split(texels, len(lines.pixel), axis), strict=True)
    return functools.reduce(jnp.bitwise_or, (jnp.where(pixel == at, x, 0) for at, x in parts))


def _visible_cells(scale: Scale, world: World, column: Array, row: Array) -> Array:
    cells = terrain_cell(scale, world.terrain, column, row)
    patched = (column == world.patch[0]) & ((row == world.patch[1]) | (row == world.patch[1] - 1))
    is_coin = (column == world.coin[0]) & (row == world.coin[1])
    return jnp.where(is_coin, COIN, jnp.where(patched, WALL_TOP, cells))


def _cells_under_pixels(scale: Scale, span: Span, edges: Float[Array, " cells"]) -> list[_Lines]:
    """Along one axis: every pixel's first cell, then the few pixels where padded cells overlap."""
    texel, covered = span.sample(Fixed.of(edges[:, None]), jnp.arange(scale.pixels))
    cell = jnp.arange(len(edges))[:, None]
    first = jnp.where(covered, cell, len(edges) - 1).min(0)
    texels = [jnp.where(covered & (cell == x), texel, UNCOVERED).max(0) for x in (first, first + 1)]
    if not scale.cell_padding:
        return [_Lines(first, texels[0])]
    rank, wanted = jnp.cumsum(texels[1] >= 0), jnp.arange(_most_overlaps(scale))
    pixel = (rank <= wanted[:, None]).sum(1)  # past the frame where there are fewer
    at = jnp.minimum(pixel, scale.pixels - 1)
    second = _Lines(jnp.minimum(first[at] + 1, len(edges) - 1), texels[1][at], pixel)
    return [_Lines(first, texels[0]), second]


def _most_overlaps(scale: Scale) -> int:
    """How many seams between cells can lie on a pixel's centre at once, wherever the camera is."""
    unit = float(pixels_per_cell(scale))
    seams = unit * np.arange(scale.view + 1) + np.linspace(0, 1, 256)[:, None]
    return int((seams % 1 < 2 * scale.cell_padding * unit + 0.02).sum(axis=1).max())


def _list_sprites(scale: Scale, world: World) -> _Sprites:
    first, player, clock = first_sprites(scale), world.player, world.clock
    kind, look, row, x, vx = (field.ravel() for field in world.things[:5])
    left, top = x - 0.5, row.astype(jnp.float32) + 1
    is_enemy = kind == ENEMY

    still = jnp.where(kind == SAW, first.saw + clock % 2, first.crate + look)
    layers: list[tuple] = [((kind == SAW) | (kind == CRATE), still, left, top, False, 255)]

    trails, trail_y = [], top - 0.75
    for age, (half_x, half_y, opacity) in enumerate(trail_shapes(scale)):
        trail_y = rounded(trail_y)
        corner = (world.things.trail[age].ravel()[::-1] - half_x, trail_y[::-1] + half_y)
        alpha = 255 * int(256 * opacity) // 256
        trails.append((is_enemy[::-1], first.trail + age, *corner, False, alpha))
        trail_y += _f32(0.01)
    layers += reversed(trails)

    pose = first.player + 3 * world.theme.colour + player.pose
    corner = (player.x - PLAYER_HALF_WIDTH, player.y + _f32(scale.half_height))
    layers.append((jnp.ones(1, bool), pose, *corner, player.mirrored, 255))

    # The engine turns an enemy's picture only once it has moved, which is when it leaves a trail.
    has_moved = (world.things.trail[:1] > 0).all(0).ravel()
    walking = first.enemy + 2 * look + clock // 5
    layers.append((is_enemy, walking, left, top, (vx > 0) & has_moved, 255))

    fields = zip(*(jnp.broadcast_arrays(*layer) for layer in layers), strict=True)
    sprites = _Sprites(*(jnp.concatenate(field) for field in fields))
    return sprites._replace(opacity=sprites.opacity.astype(jnp.uint32))


def _draw_sprites(
    scale: Scale, sheet: Sheet, sprites: _Sprites, camera: _Camera, frame: _Frame
) -> _Frame:
    """Visits only the sprites in view, and only the few pixels around each."""
    raised = 2 * scale.half_height * scale.headroom * camera.unit
    tallest = 2 * scale.half_height * camera.unit + raised
    height, width = math.ceil(tallest) + 1, math.ceil(camera.unit) + 1
    left, top = camera.left(sprites.x), camera.top(sprites.y)
    in_view = (left > -width) & (left < scale.pixels) & (top > -height) & (top < scale.pixels)
    rank = jnp.cumsum(sprites.present & in_view)

    def draw(turn: Array, frame: _Frame) -> _Frame:
        index = jnp.minimum((rank <= turn).sum(), len(rank) - 1)
        picture = sprites.picture[index]
        corner = Fixed.of(left[index]), Fixed.of(top[index])
        _, down = sheet.spans(picture)
        x = jnp.clip(corner[0].whole, 0, scale.pixels - width)
        y = jnp.clip(corner[1].plus(down.lead).whole, 0, scale.pixels - height)
        columns, rows = x + jnp.arange(width), y + jnp.arange(height)
        source = sheet.paint(picture, corner, columns, rows, sprites.mirrored[index])
        source = fade(source, jnp.where(turn < rank[-1], sprites.opacity[index], 0))
        behind = jax.lax.dynamic_slice(frame, (y, x), (height, width))
        return jax.lax.dynamic_update_slice(frame, over(source, behind), (y, x))

    return jax.lax.fori_loop(0, _largest_in_batch(rank[-1]), draw, frame)


@jax.custom_batching.custom_vmap
def _largest_in_batch(count: Int[Array, ""]) -> Int[Array, ""]:
    """Under `vmap`, a loop with one bound for all need not copy every frame at every turn."""
    return count


@_largest_in_batch.def_vmap
def _reduce_batch(size: int, batched: list[bool], counts: Array) -> tuple[Array, bool]:
    return _largest_in_batch(counts.max(initial=0) if batched[0] else counts), False
