"""The pictures of the maze games: Procgen's at paper scale, drawn here at small scale."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, UInt8

from gmjax.envs.games.assets import read_image

Image = UInt8[np.ndarray, "height width 4"]
Mask = Bool[np.ndarray, "height width"]

WALL = "kenney/Ground/Sand/sandCenter"
MOUSE = "kenney/Enemies/mouse_move"
CHEESE = "misc_assets/cheese"
GEM = "kenney/Items/gemYellow"
BACKGROUNDS = (
    "topdown_backgrounds/floortiles",
    *(f"topdown_backgrounds/backgrounddetailed{number}" for number in range(1, 9)),
)

SMALL_SCREEN = 16
COLOURS = {
    "yellow": (255, 255, 0),
    "red": (255, 0, 0),
    "green": (0, 255, 0),
    "blue": (0, 0, 255),
    "purple": (255, 0, 255),
}
_INKS = {
    "#": (96, 96, 96, 255),
    "w": (255, 255, 255, 255),
    "c": (0, 255, 255, 255),
    "y": (255, 208, 0, 255),
    "k": (0, 0, 0, 255),
    ".": (0, 0, 0, 0),
}


class Art(NamedTuple):
    """Walls and backgrounds are opaque and square. The mouse faces left."""

    backgrounds: list[Image]
    wall: Image
    mouse: Image
    objects: list[Image]


def maze_art(scale: str) -> Art:
    if scale == "small":
        return Art([_drawn("k")], _drawn("#"), _drawn("wc", "wc"), [_drawn("y")])
    backgrounds = [read_image(name) for name in BACKGROUNDS]
    return Art(backgrounds, read_image(WALL), read_image(MOUSE), [read_image(CHEESE)])


def attribute_art(scale: str, textured: bool) -> Art:
    """The objects are a line in each of `COLOURS`, then a gem in each."""
    if scale == "small":
        wall, mouse = _drawn("#"), _drawn("wwc", "wwc", "wwc")
        line, gem = np.eye(3, dtype=bool), _drawn(".w.", "www", ".w.")[..., 3] > 0
    else:
        wall, mouse = read_image(WALL), read_image(MOUSE)
        row, column = np.indices((128, 128))
        line = (abs(column - row) <= 14) & (column + row >= 10) & (column + row <= 246)
        gem = read_image(GEM)[..., 3] > 0
    objects = [_filled(shape, colour) for shape in (line, gem) for colour in COLOURS.values()]
    if not textured:
        backgrounds = [_drawn("k")]
    elif scale == "small":
        backgrounds = [_speckled(seed) for seed in range(len(BACKGROUNDS))]
    else:
        backgrounds = [read_image(name) for name in BACKGROUNDS]
    return Art(backgrounds, wall, mouse, objects)


def _drawn(*rows: str) -> Image:
    return np.array([[_INKS[ink] for ink in row] for row in rows], np.uint8)


def _filled(shape: Mask, colour: tuple[int, int, int]) -> Image:
    return shape[..., None] * np.array([*colour, 255], np.uint8)


def _speckled(seed: int) -> Image:
    """A tinted texture, darker than the walls."""
    random = np.random.RandomState(seed)  # the one NumPy stream that is promised never to change
    image = random.randint(40, size=4) + random.randint(24, size=(SMALL_SCREEN, SMALL_SCREEN, 1))
    image[..., 3] = 255
    return image.astype(np.uint8)
