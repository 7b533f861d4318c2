"""Places and entries in a world's fields, named by short texts that a user can read and write.

| Text | Stands for |
|---|---|
| `cheese` | A field. If it holds several places, the nearest counts. |
| `cells[1]`, `pose[0:2]` | One row, or a run of numbers |
| `cells[target]` | The row that another field points to |
| `cells[colours == 0]` | The rows where another field has that value |
| `player.x, player.y` | Two numbers as one place |
| `grid == 3`, `grid.T == 3` | The cells with that value, by their indices or the reverse |
| `trained cheese` | The same, in the training world that the seed gives |
| `[6, 6]` | A fixed place |

Nothing is evaluated as code. All of it works on NumPy's arrays and on JAX's, with the two leading
axes of episodes and time, either of which may have length 1.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from gmjax.errors import InputError, require_choice

Values = Mapping[str, Any]
TRAINED = "trained "
MOST_CELLS = 16  # of a grid that count as one kind of place

_INDEXED = re.compile(r"(.+?)\[(.+)\]")
_RUN = re.compile(r"(\d+):(\d+)")


class Recorder(dict):
    """Values that note which of them were read."""

    def __init__(self, values: Values) -> None:
        super().__init__(values)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        self.read.add(name)
        return super().__getitem__(name)


def points(text: str, values: Values, trained: Values) -> Any:
    """As [episodes, time, points, dimensions], with NaN for a point that is absent."""
    if text.startswith(TRAINED):
        return points(text.removeprefix(TRAINED), trained, {})
    if text.startswith("["):
        return np.array(_literal(text), np.float32).reshape(1, 1, 1, -1)
    if text in values or text.endswith("]"):
        whole, chosen = _selected(text, values)
        xp, found = _library(whole, chosen), whole.astype(np.float32)
        if chosen is None:
            return found.reshape(*found.shape[:2], *[1] * (4 - found.ndim), *found.shape[2:])
        found = found[..., None] if found.ndim == 3 else found
        return xp.where(chosen[..., None], found, np.nan)
    if " == " in text:
        name, _, value = text.partition(" == ")
        return _cells(name, value, values)
    parts = [_field(name, values).astype(np.float32) for name in text.split(", ")]
    return _library(*parts).stack(_library(*parts).broadcast_arrays(*parts), axis=-1)[:, :, None]


def distance(first: Any, second: Any) -> Any:
    """Between the nearest two of their points, in the dimensions that both have."""
    xp, both = _library(first, second), min(first.shape[-1], second.shape[-1])
    gaps = first[..., :, None, :both] - second[..., None, :, :both]
    squares = (gaps * gaps).sum(-1)
    return xp.sqrt(xp.where(xp.isnan(squares), np.inf, squares).min((-2, -1)))


def entry(text: str, values: Values) -> Any:
    """What a field, or the part of one that `text` names, holds."""
    whole, chosen = _selected(text, values)
    if chosen is None:
        return whole
    first = chosen.argmax(2).reshape(*chosen.shape[:2], *[1] * (whole.ndim - 2))
    return _library(whole, chosen).take_along_axis(whole, first, axis=2)[:, :, 0]


def with_entry(text: str, values: Values, new: Any, choosing: Values | None = None) -> Any:
    """The whole field, with `new` in that part. `choosing` has the fields that say which it is."""
    name = field_of(text, values)
    whole, xp = values[name], _library(values[name], new)
    if whole.dtype.kind in "OU" and name == text:
        return np.broadcast_to(new, whole.shape)
    new = xp.asarray(new)
    new = xp.round(new) if whole.dtype.kind in "iu" and new.dtype.kind == "f" else new
    new = new if whole.dtype.kind == "U" else new.astype(whole.dtype)
    if name == text:
        return xp.broadcast_to(new, whole.shape)
    if (chosen := _selected(text, choosing or values)[1]) is not None:
        chosen = chosen.reshape(*chosen.shape, *[1] * (whole.ndim - 3))
        return xp.where(chosen, new[:, :, None], whole)
    selector = text[len(name) + 1 : -1]
    run = _RUN.fullmatch(selector)
    first, last = (int(run[1]), int(run[2])) if run else (int(selector), int(selector) + 1)
    middle = xp.broadcast_to(new if run else new[:, :, None], whole[:, :, first:last].shape)
    return xp.concatenate([whole[:, :, :first], middle, whole[:, :, last:]], axis=2)


def field_of(text: str, values: Values) -> str:
    """The field that an entry lies in."""
    name = text if text in values or not (match := _INDEXED.fullmatch(text)) else match[1]
    require_choice("field", name, values)
    return name


def _selected(text: str, values: Values) -> tuple[Any, Any]:
    """An array, and a mask over its rows if other fields choose among them."""
    whole = values[name := field_of(text, values)]
    if name == text:
        return whole, None
    selector = text[len(name) + 1 : -1]
    run = _RUN.fullmatch(selector)
    last = int(run[2]) - 1 if run else int(selector) if selector.isdecimal() else 0
    if whole.ndim < 3 or last >= whole.shape[2]:
        raise InputError(f"There is no {text}: {name} has the shape {whole.shape[2:]}.")
    if run or selector.isdecimal():
        return whole[:, :, int(run[1]) : last + 1] if run else whole[:, :, last], None
    other, equals, value = selector.partition(" == ")
    chooser = _field(other, values)
    chosen = chooser == _literal(value) if equals else chooser[..., None] == _rows(whole)
    if chosen.shape[2:] != whole.shape[2:3]:
        raise InputError(f"In {text}, {other} does not choose among the rows of {name}.")
    return whole, chosen


def _cells(name: str, value: str, values: Values) -> Any:
    flipped = name not in values and name.endswith(".T")
    grid = _field(name.removesuffix(".T") if flipped else name, values)
    if grid.ndim != 4:
        raise InputError(f"{name} == {value} needs a grid; {name} has the shape {grid.shape[2:]}.")
    xp, found = _library(grid), (grid == _literal(value)).reshape(*grid.shape[:2], -1)
    first = xp.argsort(~found, axis=-1, stable=True)[..., :MOST_CELLS]
    cells = xp.stack(xp.divmod(first, grid.shape[3])[:: -1 if flipped else 1], axis=-1)
    present = xp.take_along_axis(found, first, axis=-1)[..., None]
    return xp.where(present, cells.astype(np.float32), np.nan)


def _rows(whole: Any) -> np.ndarray:
    return np.arange(whole.shape[2])


def _field(name: str, values: Values) -> Any:
    require_choice("field", name, values)
    return values[name]


def _literal(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        raise InputError(f'Expected a number, true, false or "text"; got {text!r}.') from None


def _library(*arrays: Any) -> Any:
    """JAX's if any of them is its own."""
    others = (x for x in arrays if hasattr(x, "__array_namespace__"))
    return next((x.__array_namespace__() for x in others if x.__array_namespace__() is not np), np)
