"""CoinRun's level generator, drawing its random numbers in the engine's order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Int

from gmjax.envs.contract import select
from gmjax.envs.games.coin.world import (
    CRATE,
    ENEMY,
    NOTHING,
    NOWHERE,
    SAW,
    Player,
    Scale,
    Terrain,
    Theme,
    Things,
    World,
)
from gmjax.envs.games.draws import Draws

_LAVA_PIT, _SAW_PIT, _ENEMY_PIT = range(3)
_ENEMY_SPEED = np.float32(0.15)
_WALL_HEIGHT = np.iinfo(np.int8).max
_When = Bool[ArrayLike, ""]


class _Slots(NamedTuple):
    """The things of one section."""

    kind: Int[Array, " slots"]
    look: Int[Array, " slots"]
    column: Int[Array, " slots"]
    row: Int[Array, " slots"]
    heading: Int[Array, " slots"]


class _Section(NamedTuple):
    """Where a section lies."""

    x: Int[Array, ""]
    y: Int[Array, ""]
    width: Int[Array, ""]


def draws_needed(scale: Scale) -> int:
    """An upper bound on the random numbers that one level uses."""
    pit = 6 + 2 * scale.slots
    platform = 6 + scale.crate_stacks * (3 + scale.max_crates)
    return 9 + scale.sections * (4 + max(pit, platform))


def build_level(
    scale: Scale, hard: bool, draws: Draws
) -> tuple[World, Int[Array, "spots 2"], Array]:
    """A start world with the coin at the end, each section's first cell, and the section count."""
    theme, draws = _draw_theme(scale, hard, draws)
    difficulty, draws = draws.below(scale.difficulties)
    difficulty += 1
    count, draws = draws.below(difficulty)
    count += difficulty
    hazard, draws = draws.below(3)
    columns = jnp.arange(scale.width)

    def add_section(carry: tuple[Terrain, Draws], wanted: Array) -> tuple[tuple, tuple]:
        before, draws = carry
        section, is_pit, draws = _draw_outline(scale, difficulty, before.end, draws)
        x, y, width = section
        flat = before._replace(
            ground=jnp.where(columns >= x, y, before.ground),
            barrier=jnp.where((columns == x - 1) | (columns == x + width), y, before.barrier),
            end=jnp.stack([x + width, y]),
        )
        terrain, slots, draws = select(
            is_pit,
            _dig_pit(scale, section, hazard, flat, draws),
            (flat, *_furnish(scale, hard, section, difficulty, draws)),
        )
        slots = slots._replace(kind=jnp.where(wanted, slots.kind, NOTHING))
        return (select(wanted, terrain, before), draws), (slots, jnp.stack([x, y]))

    nowhere = jnp.full(scale.width, NOWHERE, jnp.int32)
    start = jnp.array([scale.first_column, 1], jnp.int32)
    floor = Terrain(jnp.ones(scale.width, jnp.int32), nowhere, nowhere, nowhere, start)
    wanted = jnp.arange(scale.sections) < count
    (terrain, _), (slots, spots) = jax.lax.scan(add_section, (floor, draws), wanted)

    walled = (columns == 0) | (columns > terrain.end[0])
    terrain = Terrain(
        ground=jnp.where(walled, _WALL_HEIGHT, terrain.ground).astype(jnp.int8),
        ledge=terrain.ledge.astype(jnp.int8),
        lava=terrain.lava.astype(jnp.int8),
        barrier=jnp.where(columns == terrain.end[0], NOWHERE, terrain.barrier).astype(jnp.int8),
        end=terrain.end,
    )
    zero, no = jnp.float32(0), jnp.bool_(False)
    standing = jnp.float32(np.float32(1) + np.float32(scale.half_height))
    world = World(
        terrain=terrain,
        things=_as_things(scale, slots),
        player=Player(jnp.float32(1.5), standing, zero, zero, no, no, jnp.int32(1)),
        theme=theme,
        coin=terrain.end,
        patch=jnp.full(2, NOWHERE, jnp.int32),
        clock=jnp.int32(0),
    )
    return world, spots, count


def _draw_theme(scale: Scale, hard: bool, draws: Draws) -> tuple[Theme, Draws]:
    shift, draws = draws.fraction()
    # A lone plain background looks the same at any shift, and equal levels should be equal worlds.
    shift = shift if scale.backgrounds > 1 else jnp.float32(0)
    background, draws = draws.below(scale.backgrounds)
    draws = draws._replace(used=draws.used + 2)  # a start position that CoinRun overrides
    if not hard:
        return Theme(jnp.int32(0), shift, jnp.int32(0), jnp.int32(0)), draws
    colour, draws = draws.below(scale.colours)
    ground, draws = draws.below(scale.grounds)
    return Theme(background, shift, colour, ground), draws


def _draw_outline(
    scale: Scale, difficulty: Array, cursor: Int[Array, "2"], draws: Draws
) -> tuple[_Section, Array, Draws]:
    x, y = cursor
    bonus = difficulty // 3
    rise, draws = draws.below(scale.rises)
    rise += 1 + bonus
    free_to_choose = (y >= scale.may_descend_from) & (y < scale.must_descend_from)
    down, draws = draws.below(2, free_to_choose)
    descends = (y >= scale.must_descend_from) | (free_to_choose & (down == 1))
    y = jnp.maximum(1, jnp.where(descends, y - rise, y + rise))
    width, draws = draws.below(2 * difficulty)
    width += 3 + bonus
    has_room = (width >= scale.pit_min_width) & (y >= scale.pit_min_height)
    roll, draws = draws.below(20, has_room)
    return _Section(x, y, width), has_room & (roll >= difficulty), draws


def _draw_enemy(scale: Scale, draws: Draws, when: _When) -> tuple[Array, Array, Draws]:
    side, draws = draws.below(2, when)
    species, draws = draws.below(scale.species, when)
    return jnp.where(when, 2 * side - 1, 0), jnp.where(when, species, 0), draws


def _dig_pit(
    scale: Scale, section: _Section, hazard: Array, terrain: Terrain, draws: Draws
) -> tuple[Terrain, _Slots, Draws]:
    x, y, width = section
    left, draws = draws.below(scale.max_bank)
    right, draws = draws.below(scale.max_bank)
    first, gap = x + 1 + left, width - 2 - left - right
    depth, draws = draws.below(y + 1 - scale.pit_min_height)

    # Each enemy uses two draws, so all of a pit's enemies can be drawn at once.
    slot = jnp.arange(scale.slots)
    enemies = hazard == _ENEMY_PIT
    heading, species, _ = jax.vmap(
        lambda used: _draw_enemy(scale, draws._replace(used=used), enemies)
    )(draws.used + 2 * slot)
    draws = draws._replace(used=draws.used + 2 * gap * enemies)
    kind = jnp.where(enemies, ENEMY, jnp.where(hazard == _SAW_PIT, SAW, NOTHING))
    kind = jnp.where(slot < gap, kind, NOTHING)
    slots = _Slots(kind, species, first + slot, jnp.ones_like(slot), heading)

    has_ledge = gap >= 5
    offset, draws = draws.below(2, has_ledge)
    offset += jnp.where(gap == 5, 1, 2)
    extra, draws = draws.below(2, has_ledge)
    length = jnp.where(gap <= 6, 1 + extra, gap - offset - 2 - extra)

    along = jnp.arange(scale.width) - first
    in_gap = (along >= 0) & (along < gap)
    on_ledge = has_ledge & (along >= offset) & (along < offset + length)
    terrain = terrain._replace(
        ground=jnp.where(in_gap, 1, terrain.ground),
        ledge=jnp.where(on_ledge, y - 1, terrain.ledge),
        lava=jnp.where(in_gap & (hazard == _LAVA_PIT), 1 + depth, terrain.lava),
    )
    return terrain, slots, draws


def _furnish(
    scale: Scale, hard: bool, section: _Section, difficulty: Array, draws: Draws
) -> tuple[_Slots, Draws]:
    """Perhaps a saw, an enemy and stacks of crates, on a section that is not a pit."""
    x, y, width = section

    def draw_spot(draws: Draws, when: _When) -> tuple[Array, Draws]:
        offset, draws = draws.below(width - 2, when)
        return jnp.where(when, x + 1 + offset, NOWHERE), draws

    roll, draws = draws.below(scale.hazard_odds)
    has_saw = (roll < 2 * difficulty) & (width > 3)
    saw, draws = draw_spot(draws, has_saw)
    roll, draws = draws.below(scale.hazard_odds)
    has_enemy = (roll < difficulty) & (width > 3) & hard
    enemy, draws = draw_spot(draws, has_enemy)
    heading, species, draws = _draw_enemy(scale, draws, has_enemy)
    slots: list[tuple] = [
        (has_saw * SAW, 0, saw, y, 0),
        (has_enemy * ENEMY, species, enemy, y, heading),
    ]
    for _ in range(scale.crate_stacks):
        column, draws = draw_spot(draws, True)
        roll, draws = draws.below(2)
        has_stack = (roll == 1) & (column != saw) & (column != enemy)
        above_first, draws = draws.below(scale.max_crates, has_stack)
        for level in range(scale.max_crates):
            has_crate = has_stack & (level <= above_first)
            look, draws = draws.below(scale.crate_looks, has_crate)
            slots.append((has_crate * CRATE, look, column, y + level, 0))
    slots += [(NOTHING, 0, 0, 0, 0)] * (scale.slots - len(slots))
    return _Slots(*(jnp.array(field, jnp.int32) for field in zip(*slots, strict=True))), draws


def _as_things(scale: Scale, slots: _Slots) -> Things:
    """Empty slots are blanked, so that equal levels are equal arrays."""
    used = slots.kind != NOTHING
    return Things(
        kind=slots.kind.astype(jnp.int8),
        look=jnp.where(used, slots.look, 0).astype(jnp.int8),
        row=jnp.where(used, slots.row, NOWHERE).astype(jnp.int8),
        x=jnp.where(used, slots.column, NOWHERE).astype(jnp.float32) + 0.5,
        vx=jnp.where(used, slots.heading, 0).astype(jnp.float32) * _ENEMY_SPEED,
        trail=jnp.full((scale.trail_steps, *used.shape), NOWHERE, jnp.float32),
    )
