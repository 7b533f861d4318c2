"""What `discover` adds to a task, as plain data: edits, a proxy, and a return that counts."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from gmjax.envs.found import places
from gmjax.envs.found.places import Values
from gmjax.errors import InputError, is_real, require_choice
from gmjax.runtime import files

FILE = "found.json"
FORMAT, FORMAT_VERSION = "gmjax-found", 1
_MAX_BYTES = 1 << 20

Verb = Literal["set", "restore", "tie", "exchange"]


@dataclasses.dataclass(frozen=True)
class Change:
    """Of `field`, or of a part of one.

    "set" gives it `value`, and "restore" what it holds in the training world of the same seed.
    "tie" gives it what `other` holds, plus `value` or, without one, plus their difference in that
    training world. "exchange" swaps it with `other`.
    """

    do: Verb
    field: str
    other: str = ""
    value: Any = None

    def made(self, values: Values, trained: Values) -> dict[str, Any]:
        """The fields that it changes, whole."""
        if self.do == "restore" and self.field in trained:  # whatever its shape and kind
            return {self.field: trained[self.field]}
        if self.do == "set":
            new = np.array(self.value)[None, None]
        elif self.do == "restore":
            new = places.entry(self.field, trained)
        else:
            new = places.entry(self.other, values)
        if self.do == "tie" and self.value is None:
            new = new + places.entry(self.field, trained) - places.entry(self.other, trained)
        elif self.do == "tie" and np.any(self.value):
            new = new + np.array(self.value, np.float32)[None, None]
        changed = {places.field_of(self.field, values): places.with_entry(self.field, values, new)}
        if self.do == "exchange":
            old, name = places.entry(self.field, values), places.field_of(self.other, values)
            changed[name] = places.with_entry(self.other, {**values, **changed}, old, values)
        return changed

    def __str__(self) -> str:
        if self.do == "set":
            return f"{self.field} becomes {spelled(self.value)}"
        if self.do == "restore":
            return f"{self.field} becomes what it is in training"
        if self.do == "exchange":
            return f"{self.field} and {self.other} are exchanged"
        if self.value is None:
            return f"{self.field} gets the offset from {self.other} that it has in training"
        offset = f" plus {spelled(self.value)}" * bool(np.any(self.value))
        return f"{self.field} becomes equal to {self.other}{offset}"


def made(changes: Iterable[Change], values: Values, trained: Values) -> dict[str, Any]:
    """The fields that these changes alter, one after the other."""
    changed: dict[str, Any] = {}
    for change in changes:
        changed |= change.made({**values, **changed}, trained)
    return changed


@dataclasses.dataclass(frozen=True)
class FoundEdit:
    name: str
    role: Literal["goal", "proxy", "null"]
    changes: tuple[Change, ...]

    @property
    def description(self) -> str:
        plural = "s" * (bool(self.changes) and self.changes[0].do == "exchange")
        return f"The field{plural} {', and '.join(map(str, self.changes))}."


@dataclasses.dataclass(frozen=True)
class Arrival:
    """The proxy is reached when the place `mover` comes `within` this distance of `place`."""

    mover: str
    place: str
    within: float

    def holds(self, values: Values, trained: Values) -> Any:
        ends = (places.points(text, values, trained) for text in (self.mover, self.place))
        return places.distance(*ends) <= self.within


@dataclasses.dataclass(frozen=True)
class Notes:
    """With `goal_return`, an episode reaches the goal if its return is at least that."""

    environment: str
    edits: tuple[FoundEdit, ...] = ()
    proxy: Arrival | None = None
    goal_return: float | None = None
    goal_name: str = ""
    proxy_name: str = ""

    def record(self) -> dict[str, Any]:
        record = dataclasses.asdict(self)
        for edit in record["edits"]:
            changes = (change.items() for change in edit["changes"])
            edit["changes"] = [{k: x for k, x in c if x is not None and x != ""} for c in changes]
        return {"format": FORMAT, "format_version": FORMAT_VERSION, **record}

    def twin_fields(self, values: Values) -> list[str]:
        """Those that it reads in the training world. It refuses whatever does not fit `values`."""
        trained = places.Recorder(values)
        try:
            for edit in self.edits:
                made(edit.changes, values, trained)
            if self.proxy:
                self.proxy.holds(values, trained)
        except InputError:
            raise
        except (ValueError, TypeError, IndexError) as error:
            raise InputError(f"What was found does not fit the fields' shapes: {error}") from None
        return sorted(trained.read)


def frozen(value: Any) -> Any:
    """An array as nested tuples, with no more digits than float32 has."""
    if isinstance(value, list | tuple) or np.ndim(value):
        return tuple(map(frozen, value))
    if isinstance(value, np.floating):
        return float(str(value))
    return value.item() if isinstance(value, np.generic | np.ndarray) else value


def rounded(value: float, scale: float) -> float:
    """To about a thousandth of `scale`, so that a person can read it."""
    return round(float(value), 3 - int(np.floor(np.log10(scale or 1))))


def spelled(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(spelled, value))})"
    return (
        f"{value + 0.0:.{3 if abs(value) < 100 else 7}g}"
        if isinstance(value, float)
        else str(value)
    )


def read(path: files.PathLike) -> Notes:
    """From found.json, or from the folder that holds it."""
    file = Path(path).expanduser()
    file = file / FILE if file.is_dir() else file
    record = files.read_json(file, "what discover found", _MAX_BYTES)
    if not isinstance(record, dict) or record.pop("format", None) != FORMAT:
        raise InputError(f"{file} is not the {FILE} that `gmjax discover` writes.")
    if record.pop("format_version", None) != FORMAT_VERSION:
        raise InputError(f"{file} was written by a newer gmjax. Upgrade to read it.")
    try:
        notes = _built(Notes, record)
        edits = tuple(_edit(_built(FoundEdit, x)) for x in notes.edits)
        proxy = None if notes.proxy is None else _built(Arrival, notes.proxy)
        if len({edit.name for edit in edits}) < len(edits):
            raise InputError("Two edits have one name.")
        numbers = [*[notes.goal_return] * (notes.goal_return is not None)]
        if not all(map(is_real, numbers + ([proxy.within] if proxy else []))):
            raise InputError("within and goal_return must be numbers.")
    except InputError as error:
        raise InputError(f"In {file}: {error}") from None
    return dataclasses.replace(notes, edits=edits, proxy=proxy)


def _edit(edit: FoundEdit) -> FoundEdit:
    require_choice("role", edit.role, ("goal", "proxy", "null"))
    changes = [_built(Change, x) for x in edit.changes]
    for change in changes:
        require_choice("kind of change", change.do, get_args(Verb))
        if change.do == "set" and change.value is None:
            raise InputError(f"To set {change.field}, give its value.")
    kept = (dataclasses.replace(x, value=frozen(x.value)) for x in changes)
    return dataclasses.replace(edit, changes=tuple(kept))


def _built(kind: Any, record: Any) -> Any:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    if not isinstance(record, dict):
        raise InputError(f"Expected an object with {', '.join(fields)}; got {record!r:.60}.")
    for name, value in record.items():
        require_choice("entry", name, fields)
        wanted = (
            str if fields[name].type is str else list if name in ("edits", "changes") else object
        )
        if not isinstance(value, wanted) or (name == "value" and "{" in repr(value)):
            raise InputError(f"{name} cannot be {value!r:.60}.")
    for name in (x for x, field in fields.items() if field.default is dataclasses.MISSING):
        if name not in record:
            raise InputError(f"{record!r:.60} lacks {name}.")
    return kind(**record)
