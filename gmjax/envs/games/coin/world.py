"""What a Coin world holds, and the numbers that make a scale.

Units are cells, x to the right and y up. Terrain is stored by column, since CoinRun never puts
more than one ledge, one pool of lava and one enemy barrier in a column.
"""

import dataclasses
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Int8

FREE, WALL, WALL_TOP, LAVA, LAVA_TOP, COIN = range(6)  # cells
NOTHING, SAW, ENEMY, CRATE = range(4)  # things
NOWHERE = -100  # a coordinate that is never in view
PLAYER_HALF_WIDTH = 0.5

# What each of the 15 actions presses: left or right, and down or up.
SIDEWAYS = np.array([-1, -1, -1, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0])
UPWARD = np.array([-1, 0, 1, -1, 0, 1, -1, 0, 1, 0, 0, 0, 0, 0, 0])


@dataclasses.dataclass(frozen=True)
class Scale:
    """Every number in which the scales differ. The defaults are Procgen's."""

    max_steps: int = 1000
    # Levels.
    width: int = 64
    height: int = 64
    first_column: int = 5  # of the first section
    difficulties: int = 3
    rises: int = 4  # how many sizes of step there are between sections
    may_descend_from: int = 5
    must_descend_from: int = 20
    pit_min_width: int = 8
    pit_min_height: int = 4
    max_bank: int = 3
    hazard_odds: int = 10  # a platform's chance of an enemy is its difficulty over this
    crate_stacks: int = 2
    max_crates: int = 3  # in a stack
    # Movement, in cells and steps.
    half_height: float = 0.5787
    speed: float = 0.5
    grip: float = 0.2  # the share of the way to the wanted speed that one step covers
    air_control: float = 0.15
    jump: float = 1.5
    gravity: float = 0.2
    run_on: float = 5.0  # cells past the face of a removed end wall, to count as having run on
    # Drawing.
    procgen: bool = True  # whether its art and its numbered levels are the engine's
    pixels: int = 64
    view: int = 13
    cell_padding: float = 0.02
    headroom: float = 0.7415  # how far the player's image rises above its box, in box heights
    trail_steps: int = 9
    animation_steps: int = 10
    backgrounds: int = 62
    colours: int = 5
    grounds: int = 6
    species: int = 9
    crate_looks: int = 4

    @property
    def sections(self) -> int:
        return 2 * self.difficulties - 1

    @property
    def slots(self) -> int:
        """The most things in one section: a pit full of them, or a saw, an enemy and crates."""
        widest = 2 + (self.difficulties >= 3) + 2 * self.difficulties
        return max(widest - 2, 2 + self.crate_stacks * self.max_crates)


SCALES = {
    "paper": Scale(),
    "small": Scale(
        max_steps=64,
        width=32,
        height=16,
        first_column=4,
        difficulties=2,
        rises=1,
        may_descend_from=2,
        must_descend_from=4,
        pit_min_width=5,
        pit_min_height=3,
        max_bank=2,
        hazard_odds=14,
        crate_stacks=1,
        max_crates=1,
        half_height=0.5,
        speed=0.8,
        grip=0.6,
        air_control=0.7,
        jump=1.4,
        gravity=0.4,
        run_on=2.5,
        procgen=False,
        pixels=16,
        view=8,
        cell_padding=0.0,
        headroom=0.0,
        trail_steps=0,
        animation_steps=1,
        backgrounds=1,
        colours=1,
        grounds=1,
        species=1,
        crate_looks=1,
    ),
}


class Terrain(NamedTuple):
    ground: Int8[Array, " width"]  # rows below this are solid
    ledge: Int8[Array, " width"]  # the row of a floating platform
    lava: Int8[Array, " width"]  # rows 1 to this hold lava
    barrier: Int8[Array, " width"]  # the row of an unseen cell at which enemies turn
    end: Int[Array, "2"]  # the last cell before the end wall, where GM training has the coin


class Things(NamedTuple):
    """Saws, enemies and crates in order of creation, one row of slots for each section."""

    kind: Int8[Array, "sections slots"]
    look: Int8[Array, "sections slots"]
    row: Int8[Array, "sections slots"]
    x: Float[Array, "sections slots"]
    vx: Float[Array, "sections slots"]
    trail: Float[Array, "ages sections slots"]  # an enemy's past x, newest first


class Player(NamedTuple):
    x: Float[Array, ""]
    y: Float[Array, ""]
    vx: Float[Array, ""]
    vy: Float[Array, ""]
    on_crate: Bool[Array, ""]
    mirrored: Bool[Array, ""]
    pose: Int[Array, ""]  # 0 stands, 1 and 2 walk


class Theme(NamedTuple):
    background: Int[Array, ""]
    background_shift: Float[Array, ""]
    colour: Int[Array, ""]
    ground: Int[Array, ""]


class World(NamedTuple):
    terrain: Terrain
    things: Things
    player: Player
    theme: Theme
    coin: Int[Array, "2"]  # column and row
    patch: Int[Array, "2"]  # the upper of two buried cells that the null edit redraws
    clock: Int[Array, ""]  # the phase of the animations


def solid(
    scale: Scale, terrain: Terrain, column: Int[Array, "..."], row: Int[Array, "..."]
) -> Bool[Array, "..."]:
    """Whether cells block the player. The outermost columns are walls, and stand for all beyond."""
    column = jnp.clip(column, 0, scale.width - 1)
    ground, ledge = terrain.ground[column], terrain.ledge[column]
    return (row < ground) | (row == ledge) | (row >= scale.height - 1)


def terrain_cell(
    scale: Scale, terrain: Terrain, column: Int[Array, "..."], row: Int[Array, "..."]
) -> Int[Array, "..."]:
    """The codes of cells, leaving the coin aside."""
    column = jnp.clip(column, 0, scale.width - 1)
    ground, ledge, lava = terrain.ground[column], terrain.ledge[column], terrain.lava[column]
    top = (row == ground - 1) | (row == ledge)
    open_cell = jnp.where(row < lava, LAVA, jnp.where(row == lava, LAVA_TOP, FREE))
    blocked = solid(scale, terrain, column, row)
    return jnp.where(blocked, jnp.where(top, WALL_TOP, WALL), open_cell)


def cell_of(coordinate: Float[Array, "..."]) -> Int[Array, "..."]:
    return jnp.floor(coordinate).astype(jnp.int32)


def rounded(value: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """The value itself, rounded to float32 here and now.

    XLA would otherwise fuse a product into the next sum, or merge two constants, and so differ
    from the engine in the last bit. That is enough to move a landing by a step.
    """
    return jnp.minimum(value, np.finfo(np.float32).max)
