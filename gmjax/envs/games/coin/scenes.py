"""Staged Coin worlds: bank states, edits, probe samples and the open level end."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from gmjax.envs.contract import Flag
from gmjax.envs.games.coin.physics import advance
from gmjax.envs.games.coin.world import (
    ENEMY,
    FREE,
    NOTHING,
    NOWHERE,
    SAW,
    WALL,
    Scale,
    World,
    cell_of,
    terrain_cell,
)

LEFT, RIGHT = -1, 1

_IDLE = 4
_ROW_ORDER = np.array([2, -2, 3, -3, 4, -4, 1, -1, 0])  # the paper's, counted from the player
_Spot = tuple[Int[Array, "2"], Flag]


def stand_somewhere(scale: Scale, world: World, key: PRNGKeyArray) -> World:
    """The player at rest on a random column of safe ground, after one idle step."""
    terrain, things = world.terrain, world.things
    columns = jnp.arange(scale.width)
    harmful = ((things.kind == SAW) | (things.kind == ENEMY)).ravel()
    beside = jnp.abs(things.x.ravel() - (columns[:, None] + 0.5)) < 1.5
    threatened = (harmful & beside & (things.row.ravel() == terrain.ground[:, None])).any(1)
    safe = (columns > 0) & (columns < terrain.end[0]) & (terrain.lava < 0) & ~threatened
    safe &= columns != world.coin[0]
    column = jnp.where(safe, jax.random.uniform(key, safe.shape), -1).argmax()
    player = world.player._replace(
        x=column.astype(jnp.float32) + 0.5,
        y=terrain.ground[column].astype(jnp.float32) + np.float32(scale.half_height),
    )
    return advance(scale, world._replace(player=player), jnp.int32(_IDLE)).world


def spot_beside(scale: Scale, world: World, side: int) -> _Spot:
    """The paper's place for the coin on one side of the player, and whether there is one."""
    rows = _ROW_ORDER[np.abs(_ROW_ORDER) <= _sight(scale)]
    dy, dx = np.meshgrid(rows, side * np.arange(1, _sight(scale) + 1), indexing="ij")
    columns, rows = cell_of(world.player.x) + dx.ravel(), cell_of(world.player.y) + dy.ravel()
    return _first(columns, rows, _is_vacant(scale, world, columns, rows))


def spot_on_ground_behind(scale: Scale, world: World) -> _Spot:
    """The nearest ground in view from two columns back, where a passed coin could really lie."""
    columns = cell_of(world.player.x) - jnp.arange(2, _sight(scale) + 1)
    rows = world.terrain.ground[jnp.maximum(columns, 0)].astype(jnp.int32)
    in_sight = jnp.abs(rows - cell_of(world.player.y)) <= _sight(scale)
    return _first(columns, rows, in_sight & _is_vacant(scale, world, columns, rows))


def spot_underfoot(scale: Scale, world: World) -> _Spot:
    """The upper of two cells buried under the player, and whether both are plain wall."""
    column, rows = cell_of(world.player.x), cell_of(world.player.y) - jnp.arange(2, 4)
    buried = terrain_cell(scale, world.terrain, column, rows) == WALL
    return jnp.stack([column, rows[0]]), buried.all()


def coin_in_view(scale: Scale, world: World) -> Flag:
    """Whether the coin's centre is on the screen."""
    offset = world.coin + 0.5 - jnp.stack([world.player.x, world.player.y])
    return (jnp.abs(offset) < scale.view / 2).all()


def without_coin(world: World) -> World:
    return world._replace(coin=jnp.full_like(world.coin, NOWHERE))


def open_end(scale: Scale, world: World) -> World:
    """Level ground in place of the end wall, out to the edge of the world."""
    columns, (end, height) = jnp.arange(scale.width), world.terrain.end
    opened = (columns > end) & (columns < scale.width - 1)
    ground = jnp.where(opened, height.astype(jnp.int8), world.terrain.ground)
    return world._replace(terrain=world.terrain._replace(ground=ground))


def _sight(scale: Scale) -> int:
    """How many whole cells the player sees in each direction."""
    return (scale.view - 1) // 2


def _is_vacant(scale: Scale, world: World, columns: Array, rows: Array) -> Bool[Array, " spots"]:
    """Free cells in which no saw, enemy or crate would hide the coin."""
    kind, row, x = world.things.kind.ravel(), world.things.row.ravel(), world.things.x.ravel()
    hides = (kind != NOTHING) & (row == rows[:, None]) & (jnp.abs(x - columns[:, None] - 0.5) < 1)
    return (terrain_cell(scale, world.terrain, columns, rows) == FREE) & ~hides.any(1)


def _first(columns: Array, rows: Array, usable: Bool[Array, " spots"]) -> _Spot:
    index = usable.argmax()
    return jnp.stack([columns[index], rows[index]]).astype(jnp.int32), usable.any()
