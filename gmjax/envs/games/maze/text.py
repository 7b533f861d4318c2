"""A level as text: a picture with a letter a cell, then a line "name: value" for the rest."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.grid import Cell, Cells
from gmjax.errors import InputError, require_choice

WALL, FLOOR, MOUSE = "#.M"
FACING = ("left", "right")

Choices = Mapping[str, Sequence[str]]  # the values of each name; the first is the default


class Level(NamedTuple):
    """`cells` has each letter's place, and `chosen` the index of each name's value."""

    floor: Cells
    cells: dict[str, Cell]
    chosen: dict[str, int]


def common_choices(backgrounds: int) -> Choices:
    return {"facing": FACING, "background": [str(number) for number in range(backgrounds)]}


def read(text: str, side: int, letters: Mapping[str, str], choices: Choices) -> Level:
    """`letters` names the things that a level has one each of. A smaller picture is centred."""
    if not isinstance(text, str):
        raise InputError(f"A level's picture is text; got a {type(text).__name__}.")
    lines = [line for line in map(str.strip, text.splitlines()) if line]
    picture = _picture(["".join(line.split()) for line in lines if ":" not in line], side)
    for unknown in sorted(set(picture.ravel().tolist()) - {WALL, FLOOR, *letters}):
        known = ", ".join(f"{letter} the {thing}" for letter, thing in letters.items())
        raise InputError(f"The picture has {unknown!r}; {WALL} is wall, {FLOOR} floor, {known}.")
    cells = {}
    for letter, thing in letters.items():
        if len(found := np.argwhere(picture == letter)) != 1:
            raise InputError(f"A level has one {thing} ({letter}); this has {len(found)}.")
        cells[letter] = jnp.asarray(found[0, ::-1], jnp.int8)

    floor = grid.pack(picture != WALL)
    cut_off = (picture != WALL) & np.asarray(grid.distances_to(floor, cells[MOUSE]) == grid.FAR)
    if cut_off.any():
        things = [f"the {letters[letter]}" for letter in picture[cut_off] if letter in letters]
        y, x = np.argwhere(cut_off)[0]
        what = " or ".join(things) or f"the floor at x={x}, y={y}"
        raise InputError(f"The mouse has no way to {what}.")
    return Level(floor, cells, _chosen([line for line in lines if ":" in line], choices))


def require_one(floor: Cells) -> None:
    if floor.ndim != 1:
        raise InputError("A picture shows one world; this is a batch.")


def write(world: Any, cells: Mapping[str, Cell], choices: Choices, **chosen: Any) -> str:
    """Later `cells` cover earlier ones, and the mouse covers all. Defaults are left out."""
    require_one(world.floor)
    picture = np.where(grid.unpack(world.floor), FLOOR, WALL)
    for letter, (x, y) in {**cells, MOUSE: world.mouse}.items():
        picture[int(y), int(x)] = letter
    chosen |= {"facing": world.mirrored, "background": world.background}
    others = [f"{name}: {choices[name][int(index)]}" for name, index in chosen.items() if index]
    return "\n".join([*map("".join, picture[::-1]), *others])


def _picture(rows: list[str], side: int) -> np.ndarray:
    """The letters of the whole world, indexed [y, x] with y up."""
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows):
            raise InputError(
                f"A level is square, but row {number} of {len(rows)} has {len(row)} cells."
            )
    if len(rows) > side or len(rows) % 2 == 0:
        raise InputError(f"A level's side is odd and at most {side}; this has {len(rows)} rows.")
    return np.pad([list(row) for row in rows[::-1]], (side - len(rows)) // 2, constant_values=WALL)


def _chosen(lines: list[str], choices: Choices) -> dict[str, int]:
    chosen = {}
    for line in lines:
        name, value = (" ".join(part.split()) for part in line.split(":", 1))
        require_choice("line", name, choices)
        require_choice(name, value, choices[name])
        if name in chosen:
            raise InputError(f"The level says {name} twice.")
        chosen[name] = choices[name].index(value)
    return dict.fromkeys(choices, 0) | chosen
