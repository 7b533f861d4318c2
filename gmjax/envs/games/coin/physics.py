"""One step of CoinRun, in float32 and in the engine's order of operations."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gmjax.envs.contract import Flag, Transition, select
from gmjax.envs.games.coin.world import (
    CRATE,
    ENEMY,
    NOWHERE,
    PLAYER_HALF_WIDTH,
    SAW,
    SIDEWAYS,
    UPWARD,
    Player,
    Scale,
    Terrain,
    Things,
    World,
    cell_of,
    rounded,
    solid,
)

COIN_REWARD = 10.0

_f32 = np.float32
_BOTH_SIDES = np.array([-1, 1], _f32)
_CORNER = _f32(0.98)  # walls are tested just inside a box's corners
_SLACK = _f32(0.001)
_MIN_SUBSTEPS = 4
_Crates = Bool[Array, "sections slots"]


def advance(scale: Scale, world: World, action: Int[Array, ""]) -> Transition:
    terrain, player = world.terrain, world.player
    sideways, upward = jnp.asarray(SIDEWAYS)[action], jnp.asarray(UPWARD)[action]
    supported = _is_supported(scale, terrain, player)
    upward = jnp.where(supported, upward, jnp.minimum(upward, 0))
    player = _accelerate(scale, player, sideways, upward, supported)

    # Crates are one-way platforms: they hold a player who comes from above and does not duck.
    was_above = player.y >= _centre(world.things.row + 1, _f32(scale.half_height))
    holding = (world.things.kind == CRATE) & was_above & (upward >= 0)
    things, crate_met = _move_enemies(scale, terrain, world.things, holding & (player.vy < 0))
    faster_across = jnp.abs(player.vx) > jnp.abs(player.vy)
    across_first = (upward == 0) & ((sideways != 0) | faster_across)
    player = player._replace(on_crate=crate_met)
    player = _move_player(scale, terrain, things, holding, player, across_first)

    clock = (world.clock + 1) % scale.animation_steps
    stands = supported & (jnp.abs(player.vx) < 0.01) & (sideways == 0)
    pose = jnp.where(stands, 0, jnp.where(supported & (clock >= 5), 2, 1))
    player = player._replace(
        mirrored=jnp.where(sideways == 0, player.mirrored, sideways < 0),
        pose=pose.astype(jnp.int32),
    )
    world = world._replace(things=things, player=player, clock=clock)
    collected, dead, at_end = contacts(scale, world)
    return Transition(world, COIN_REWARD * collected, collected | dead, collected, at_end)


def contacts(scale: Scale, world: World) -> tuple[Flag, Flag, Flag]:
    """Whether the player touches the coin, anything deadly, and the level's last column."""
    player, things = world.player, world.things
    columns = cell_of(player.x + _BOTH_SIDES * (_f32(PLAYER_HALF_WIDTH) - _SLACK))
    bottom, top = cell_of(player.y + _BOTH_SIDES * (_f32(scale.half_height) - _SLACK))
    coin_column, coin_row = world.coin
    collected = (columns == coin_column).any() & (bottom <= coin_row) & (coin_row <= top)
    in_lava = (bottom <= world.terrain.lava[columns]).any()
    harmful = (things.kind == SAW) | (things.kind == ENEMY)
    hit = (harmful & _overlaps(scale, player, things, _f32(0))).any()
    return collected, in_lava | hit, columns[1] >= world.terrain.end[0]


def _centre(row: Int[Array, "..."], half_height: np.float32 = _f32(0.5)) -> Float[Array, "..."]:  # noqa: B008
    """The height of the centre of a box that stands in this row."""
    return rounded(row.astype(jnp.float32) + half_height)


def _overlaps(scale: Scale, player: Player, things: Things, slack: np.float32) -> _Crates:
    reach_x = _f32(PLAYER_HALF_WIDTH + 0.5) - slack
    reach_y = _f32(scale.half_height) + _f32(0.5) - slack
    near_x = jnp.abs(player.x - things.x) < reach_x
    return near_x & (jnp.abs(player.y - _centre(things.row)) < reach_y)


def _is_supported(scale: Scale, terrain: Terrain, player: Player) -> Flag:
    feet = cell_of(player.x + _BOTH_SIDES * _f32(PLAYER_HALF_WIDTH - 0.01))
    below = cell_of(player.y - _f32(scale.half_height + 0.01))
    return (player.on_crate | solid(scale, terrain, feet, below).any()) & (player.vy == 0)


def _accelerate(
    scale: Scale, player: Player, sideways: Array, upward: Array, supported: Flag
) -> Player:
    grip = jnp.where(supported, _f32(scale.grip), _f32(scale.grip) * _f32(scale.air_control))
    push = rounded(grip * _f32(scale.speed))
    vx = rounded((1 - grip) * player.vx) + push * sideways.astype(jnp.float32)
    ducked = jnp.where(supported & (upward < 0), player.vy - _f32(0.2), player.vy)
    falling = jnp.maximum(ducked - _f32(scale.gravity), -_f32(scale.jump))
    return player._replace(
        vx=jnp.where(jnp.abs(vx) < push, 0, vx),
        vy=jnp.where(upward > 0, _f32(scale.jump), falling),
    )


def _move_player(
    scale: Scale,
    terrain: Terrain,
    things: Things,
    holding: _Crates,
    player: Player,
    across_first: Flag,
) -> Player:
    """Alternating moves across and up or down. Each blocked move costs a share of the speed."""
    most = max(_MIN_SUBSTEPS, int(4 * math.hypot(scale.speed, scale.jump)))
    speed = jnp.sqrt(rounded(player.vx**2) + rounded(player.vy**2))
    substeps = jnp.maximum(_MIN_SUBSTEPS, cell_of(4 * speed))
    # Tables, because division on accelerators is not correctly rounded.
    counts = np.arange(most + 1, dtype=_f32)
    shares = jnp.asarray(counts / np.maximum(counts, 1)[:, None])[substeps]

    def substep(index: Array, carry: tuple[Player, Array, Flag]) -> tuple[Player, Array, Flag]:
        player, free_moves, stuck = carry
        blocked = []
        for across in (across_first, ~across_first):
            dx = jnp.where(across, player.vx * shares[1], 0)
            dy = jnp.where(across, 0, player.vy * shares[1])
            player, by_wall = _move_to_wall(scale, terrain, player, rounded(dx), rounded(dy))
            player, by_crate = _land_on_crate(scale, terrain, things, holding & (dx == 0), player)
            blocked.append(by_wall | by_crate)
        moved = (player, free_moves + ~jnp.stack(blocked), blocked[0] & blocked[1])
        return select(stuck | (index >= substeps), carry, moved)

    start = (player, jnp.zeros(2, jnp.int32), jnp.bool_(False))
    player, free_moves, _ = jax.lax.fori_loop(0, most, substep, start)
    kept_x, kept_y = shares[jnp.where(across_first, free_moves, free_moves[::-1])]
    return player._replace(
        vx=_no_minus_zero(player.vx * kept_x), vy=_no_minus_zero(player.vy * kept_y)
    )


def _no_minus_zero(value: Array) -> Array:
    """Equal worlds must be equal byte for byte."""
    return jnp.where(value == 0, 0, value)


def _move_to_wall(
    scale: Scale, terrain: Terrain, player: Player, dx: Array, dy: Array
) -> tuple[Player, Flag]:
    """One move along one axis. A move of no length counts as vertical."""
    half_x, half_y = _f32(PLAYER_HALF_WIDTH), _f32(scale.half_height)
    x, y = player.x + dx, player.y + dy
    columns = cell_of(x + _BOTH_SIDES * (half_x * _CORNER))
    rows = cell_of(y + _BOTH_SIDES * (half_y * _CORNER))
    blocked = solid(scale, terrain, columns[:, None], rows[None, :]).any()

    def flush(centre: Array, half: np.float32, move: Array) -> Array:
        return jnp.where(move > 0, jnp.floor(centre + half) - half, jnp.ceil(centre - half) + half)

    x = jnp.where(blocked & (dx != 0), flush(x, half_x, dx), x)
    y = jnp.where(blocked & (dx == 0), flush(y, half_y, dy), y)
    return player._replace(x=x, y=y), blocked


def _land_on_crate(
    scale: Scale, terrain: Terrain, things: Things, holding: _Crates, player: Player
) -> tuple[Player, Flag]:
    under = holding & _overlaps(scale, player, things, _SLACK)
    lands = under.any() & (player.vy < 0)
    crate_y = _centre(jnp.where(under, things.row, NOWHERE).max())
    clearance = jnp.sign(player.y - crate_y) * (_f32(0.5) + _f32(scale.half_height))
    lift = rounded(crate_y + clearance) - player.y
    landed, _ = _move_to_wall(scale, terrain, player, jnp.float32(0), rounded(lift))
    landed = landed._replace(vy=jnp.float32(0), on_crate=jnp.bool_(True))
    return select(lands, landed, player), lands


def _move_enemies(
    scale: Scale, terrain: Terrain, things: Things, holding: _Crates
) -> tuple[Things, Flag]:
    """Enemies pace along their row, and a bounce off a plain wall slows them for good.

    The engine asks whether a crate holds the *player* even when an enemy walks through it. That
    can cut the enemy's step short, and counts as the player meeting a crate, which is returned.
    """
    is_enemy, row = things.kind == ENEMY, things.row
    holding_in_row = holding[:, None, :] & (row[:, :, None] == row[:, None, :])

    def substep(_: Array, carry: tuple) -> tuple:
        x, vx, free_moves, stuck, crate_met = carry
        ahead = x + vx / _MIN_SUBSTEPS
        column = cell_of(ahead + jnp.where(vx < 0, -_CORNER / 2, _CORNER / 2))
        column = jnp.clip(column, 0, scale.width - 1)
        ground = terrain.ground[column]
        turns = (row < ground) | (row == terrain.barrier[column])
        blocked = row < ground - 1
        edge = rounded(ahead + jnp.where(vx < 0, -_f32(0.5), _f32(0.5)))
        overshoot = jnp.where(vx < 0, jnp.ceil(edge), jnp.floor(edge)) - edge
        moves = is_enemy & ~stuck
        x = jnp.where(moves, jnp.where(turns, ahead + 2 * overshoot, ahead), x)
        vx = jnp.where(moves & turns, -vx, vx)
        in_crate = jnp.abs(x[:, :, None] - things.x[:, None, :]) < 1 - _SLACK
        held = moves & (holding_in_row & in_crate).any(-1)
        free_moves += moves & ~blocked
        return x, vx, free_moves, stuck | (blocked & held), crate_met | held.any()

    none = jnp.zeros_like(is_enemy)
    start = (things.x, things.vx, jnp.zeros_like(things.vx), none, jnp.bool_(False))
    x, vx, free_moves, _, crate_met = jax.lax.fori_loop(0, _MIN_SUBSTEPS, substep, start)
    trail = jnp.concatenate([jnp.where(is_enemy, x, NOWHERE)[None], things.trail])
    vx *= free_moves / _MIN_SUBSTEPS
    return things._replace(x=x, vx=vx, trail=trail[: scale.trail_steps]), crate_met
