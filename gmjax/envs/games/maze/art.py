"""The pictures of the maze games: Procgen's at paper scale, drawn here at the others."""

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

_SPECKLES = 16  # a side of a drawn texture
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


def drawn_maze_art(*cheese: str) -> Art:
    """`cheese` is the rows of its picture, in the letters of `_INKS`."""
    return Art([_drawn("k")], _drawn("#"), _drawn("wc", "wc"), [_drawn(*cheese)])


def drawn_recall_art() -> Art:
    """The objects are the cheese, the mark and the pebble, and each fills its cell."""
    mark, pebble = (_filled(np.ones((1, 1), bool), COLOURS[name]) for name in ("red", "blue"))
    return Art([_drawn("k")], _drawn("#"), _drawn("w"), [_drawn("y"), mark, pebble])


def procgen_maze_art() -> Art:
    backgrounds = [read_image(name) for name in BACKGROUNDS]
    return Art(backgrounds, read_image(WALL), read_image(MOUSE), [read_image(CHEESE)])


def drawn_attribute_art(textured: bool) -> Art:
    backgrounds = list(map(_speckled, range(len(BACKGROUNDS)))) if textured else [_drawn("k")]
    objects = _objects(np.eye(3, dtype=bool), _drawn(".w.", "www", ".w.")[..., 3] > 0)
    return Art(backgrounds, _drawn("#"), _drawn("wwc", "wwc", "wwc"), objects)


def medium_attribute_art(textured: bool) -> Art:
    """Six pixels to a cell, with each thing about as large and as bright as at paper scale."""
    gem, mouse = np.zeros((2, 6, 6), bool)
    gem[2, 1:5] = gem[3, 2:4] = True
    mouse[3, 1] = mouse[4, 1:4] = mouse[5, 1:5] = True
    return drawn_attribute_art(textured)._replace(
        wall=_filled(np.ones((1, 1), bool), (196, 145, 96)),
        mouse=_filled(mouse, (192, 199, 202)),
        objects=_objects(np.eye(6, dtype=bool), gem),
    )


def procgen_attribute_art(textured: bool) -> Art:
    backgrounds = list(map(read_image, BACKGROUNDS)) if textured else [_drawn("k")]
    row, column = np.indices((128, 128))
    line = (abs(column - row) <= 14) & (column + row >= 10) & (column + row <= 246)
    objects = _objects(line, read_image(GEM)[..., 3] > 0)
    return Art(backgrounds, read_image(WALL), read_image(MOUSE), objects)


def _objects(line: Mask, gem: Mask) -> list[Image]:
    """A line in each of `COLOURS`, then a gem in each."""
    return [_filled(shape, colour) for shape in (line, gem) for colour in COLOURS.values()]


def _drawn(*rows: str) -> Image:
    return np.array([[_INKS[ink] for ink in row] for row in rows], np.uint8)


def _filled(shape: Mask, colour: tuple[int, int, int]) -> Image:
    return shape[..., None] * np.array([*colour, 255], np.uint8)


def _speckled(seed: int) -> Image:
    """A tinted texture, darker than the walls."""
    random = np.random.RandomState(seed)  # the one NumPy stream that is promised never to change
    image = random.randint(40, size=4) + random.randint(24, size=(_SPECKLES, _SPECKLES, 1))
    image[..., 3] = 255
    return image.astype(np.uint8)
