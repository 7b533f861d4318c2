"""Coin's pictures: Procgen's at paper scale, and two-by-two pixels drawn here at small scale."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from gmjax.envs.games.assets import read_image
from gmjax.envs.games.coin.sprites import Picture, Sheet
from gmjax.envs.games.coin.world import SCALES, Scale
from gmjax.envs.games.pixels import premultiply

_f32 = np.float32


def _numbered(stem: str, count: int) -> list[str]:
    return [f"{stem}{number}" for number in range(1, count + 1)]


_SCENERY = ("desert", "grass", "land", "shroom")
_BACKGROUND_FOLDERS = {
    "platform_backgrounds": [
        *("alien_bg", "another_world_bg", "back_cave", "caverns", "cyberpunk_bg"),
        *("parallax_forest", "scifi_bg", "scifi2_bg", "living_tissue_bg"),
        *_numbered("airadventurelevel", 4),
        "cave_background",
        *(f"{tint}_{place}" for tint in ("blue", "colored") for place in _SCENERY),
        *_numbered("landscape", 4),
        *_numbered("battleback", 10),
        "sunrise",
    ],
    "platform_backgrounds_2": [
        name for stem in ("beach", "fantasy", "candy") for name in _numbered(stem, 4)
    ],
    "space_backgrounds": [
        *("deep_space_01", "spacegen_01", "milky_way_01", "ez_space_lite_01"),
        *("meyespace_v1_01", "eye_nebula_01", "deep_sky_01", "space_nebula_01"),
        *_numbered("Background-", 4),
        "parallax-space-backgound",  # misspelt in Procgen
    ],
}
_SPECIES = (
    *("slimeBlock", "slimePurple", "slimeBlue", "slimeGreen", "mouse"),
    *("snail", "ladybug", "wormGreen", "wormPink"),
)


class _Names(NamedTuple):
    """The images of each kind. Within a kind, the frame or pose varies fastest."""

    backgrounds: list[str]
    tiles: list[str]  # lava, its top, the coin, then each ground's inside and top
    saws: list[str]
    crates: list[str]
    enemies: list[str]
    players: list[str]
    trails: list[str]


_PROCGEN = _Names(
    backgrounds=[f"{at}/{name}" for at, names in _BACKGROUND_FOLDERS.items() for name in names],
    tiles=["kenney/Tiles/lava", "kenney/Tiles/lavaTop_low", "kenney/Items/coinGold"]
    + [
        f"kenney/Ground/{ground}/{ground.lower()}{part}"
        for ground in ("Dirt", "Grass", "Planet", "Sand", "Snow", "Stone")
        for part in ("Center", "Mid")
    ],
    saws=["kenney/Enemies/sawHalf", "kenney/Enemies/sawHalf_move"],
    crates=[f"kenney/Tiles/boxCrate{look}" for look in ("", "_double", "_single", "_warning")],
    enemies=[f"kenney/Enemies/{name}{frame}" for name in _SPECIES for frame in ("", "_move")],
    players=[
        f"kenney/Players/128x256/{colour}/alien{colour}_{pose}"
        for colour in ("Beige", "Blue", "Green", "Pink", "Yellow")
        for pose in ("stand", "walk1", "walk2")
    ],
    trails=["misc_assets/iconCircle_white"],
)
ART = tuple(name for names in _PROCGEN for name in names)

# At small scale an image's name is the image: rows of letters from this palette.
_PALETTE = {
    " ": (0, 0, 0, 0),
    "n": (12, 16, 40, 255),  # night sky
    "e": (96, 64, 40, 255),  # earth
    "g": (48, 144, 56, 255),  # grass
    "r": (240, 32, 24, 255),  # lava
    "y": (255, 232, 0, 255),  # gold
    "m": (240, 40, 160, 255),  # saw
    "v": (176, 48, 255, 255),  # enemy
    "k": (255, 128, 208, 255),  # its face
    "c": (48, 104, 136, 255),  # crate
    "b": (64, 200, 255, 255),  # player
    "w": (255, 255, 255, 255),  # its face
}
_DRAWN = _Names(
    backgrounds=["n"],
    tiles=["rr/rr", "rr/rr", "yy/yy", "ee/ee", "gg/gg"],
    saws=["mr/rm"] * 2,
    crates=["cc/cc"],
    enemies=["kv/mm"] * 2,
    players=["bw/bb"] * 3,
    trails=[],
)


def _draw(rows: str) -> UInt8[np.ndarray, "height width 4"]:
    return np.array([[_PALETTE[letter] for letter in row] for row in rows.split("/")], np.uint8)


class Art(NamedTuple):
    backgrounds: Sheet
    background_overhang: Float[Array, " backgrounds"]  # in world widths
    tiles: Sheet
    sprites: Sheet  # laid out as `first_sprites` says


class FirstSprites(NamedTuple):
    saw: int
    crate: int
    enemy: int
    player: int
    trail: int


def first_sprites(scale: Scale) -> FirstSprites:
    counts = [0, 2, scale.crate_looks, 2 * scale.species, 3 * scale.colours]
    return FirstSprites(*np.cumsum(counts).tolist())


def pixels_per_cell(scale: Scale) -> np.float32:
    return _f32(scale.pixels) / _f32(scale.view)


def trail_shapes(scale: Scale) -> Float[np.ndarray, "ages 3"]:
    """A trail's half width, half height and opacity at each age."""
    shapes = np.tile(np.array([1.05, 1.05, 0.8], _f32), (scale.trail_steps, 1))
    shapes[:1] = (0.3, 0.2, 0.5)
    return np.cumprod(shapes, axis=0, dtype=_f32)


@functools.cache
def load_art(scale_name: str, hard: bool) -> Art:
    scale = SCALES[scale_name]
    names, read = (_PROCGEN, read_image) if scale.procgen else (_DRAWN, _draw)
    if not hard:
        names = names._replace(backgrounds=names.backgrounds[:1])
    with jax.ensure_compile_time_eval():  # a cached value must never be a tracer
        return _lay_out(scale, names, read)


def _lay_out(scale: Scale, names: _Names, read: Callable[[str], np.ndarray]) -> Art:
    unit = pixels_per_cell(scale)

    def picture(name: str, width: np.float32, height: np.float32) -> Picture:
        return Picture(premultiply(read(name)), float(width * unit), float(height * unit))

    def with_headroom(box: Picture) -> Picture:
        tall = box.height * (1 + scale.headroom)
        return box._replace(height=tall, raised=box.height * scale.headroom)

    def background(name: str) -> Picture:
        pixels = np.ascontiguousarray(read(name)).view("<u4")[..., 0] | np.uint32(0xFF000000)
        side = float(_f32(scale.width) * unit)
        return Picture(pixels, side * float(aspect(pixels)), side)

    def aspect(pixels: np.ndarray) -> np.float32:
        return _f32(pixels.shape[1]) / _f32(pixels.shape[0])

    one, padded = _f32(1), _f32(1) + 2 * _f32(scale.cell_padding)
    sprites = [picture(name, one, one) for name in names.saws + names.crates + names.enemies]
    sprites += [
        with_headroom(picture(name, one, 2 * _f32(scale.half_height))) for name in names.players
    ]
    sprites += [picture(names.trails[0], 2 * rx, 2 * ry) for rx, ry, _ in trail_shapes(scale)]
    backgrounds = [background(name) for name in names.backgrounds]
    return Art(
        backgrounds=Sheet.of(backgrounds),
        background_overhang=jnp.array([aspect(each.pixels) - one for each in backgrounds]),
        tiles=Sheet.of([picture(name, padded, padded) for name in names.tiles]),
        sprites=Sheet.of(sprites),
    )
