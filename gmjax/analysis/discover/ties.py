"""What holds in every training world: a constant, two equal fields, or a field near another."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gmjax.analysis.discover.fields import Values
from gmjax.envs.found import places
from gmjax.envs.found.notes import Change, frozen, spelled

_LARGEST, _MOST_ROWS = 16, 8  # the numbers in a field that can be tied, and its rows that can be
_EXACT = 1e-5  # of a spread, beside the numbers' size
_NEAR = 0.35  # the spread of a difference, over that of the field, below which it stays near
_MOST_ANCHORS = 2


class Tie(NamedTuple):
    """`entry` equals `value`, or with `other` that plus `value`; with no value, it stays near."""

    field: str
    entry: str  # the field, or a row of it
    other: str
    value: object

    @property
    def change(self) -> Change:
        """What makes it hold."""
        return Change("tie" if self.other else "set", self.entry, self.other, self.value)

    def is_broken(self, values: Values, trained: Values) -> bool:
        """Whether many of these worlds lie outside what training has."""
        usual, now = (self._gap(x) for x in (trained, values))
        slack = 0.1 * np.ptp(usual, axis=0) + _EXACT * (1 + np.abs(usual).max())
        outside = (now < usual.min(axis=0) - slack) | (now > usual.max(axis=0) + slack)
        return bool(outside.any(axis=1).mean() > 0.1)

    def __str__(self) -> str:
        if not self.other:
            return f"{self.entry} is always {spelled(self.value)}"
        if self.value is None:
            return f"{self.entry} is always near {self.other}"
        offset = f" plus {spelled(self.value)}" * bool(np.any(self.value))  # type: ignore[call-overload]
        return f"{self.entry} always equals {self.other}{offset}"

    def _gap(self, values: Values) -> np.ndarray:
        return _flat(self.entry, values) - (_flat(self.other, values) if self.other else 0)


def ties(trained: Values, names: Sequence[str]) -> list[Tie]:
    """Of the fields with these names. Rows are looked at only where the whole field has none."""
    alike: dict[tuple[int, ...], list[str]] = collections.defaultdict(list)
    for entry in _entries(trained):
        alike[places.entry(entry, trained).shape[2:]].append(entry)
    found = [tie for entries in alike.values() for tie in _among(entries, trained, set(names))]
    whole = {tie.field for tie in found if tie.entry == tie.field}
    return [tie for tie in found if tie.entry == tie.field or tie.field not in whole]


def _entries(values: Values) -> Iterator[str]:
    for name, x in values.items():
        if x.dtype.kind in "biuf" and 0 < x[0].size <= _LARGEST and np.isfinite(x).all():
            yield name
            is_bits = x.dtype.kind == "u" and x.itemsize > 1  # whose rows are no quantities
            if x.ndim > 2 and 1 < x.shape[2] <= _MOST_ROWS and not is_bits:
                yield from (f"{name}[{row}]" for row in range(x.shape[2]))


def _among(entries: list[str], trained: Values, wanted: set[str]) -> Iterator[Tie]:
    """Entries of one shape. One product gives the spread of every pair's difference."""
    table = np.stack([_flat(entry, trained) for entry in entries])
    centred = (table - table.mean(axis=1, keepdims=True)).reshape(len(entries), -1)
    products = centred @ centred.T / centred.shape[1]
    own = np.diag(products)
    spreads, apart = np.sqrt(own), np.sqrt((own[:, None] + own - 2 * products).clip(0))
    exact = _EXACT * (1 + np.abs(table).max(axis=(1, 2)))
    for row, entry in enumerate(entries):
        if (field := places.field_of(entry, trained)) not in wanted:
            continue
        first = places.entry(entry, trained)[0, 0]
        if spreads[row] <= exact[row]:
            yield Tie(field, entry, "", frozen(first))
            continue
        nearest = (x for x in np.argsort(apart[row], kind="stable") if x != row)
        for other in [x for x in nearest if apart[row, x] < _NEAR * spreads[row]][:_MOST_ANCHORS]:
            flags = "b" in (
                trained[field].dtype.kind,
                places.entry(entries[other], trained).dtype.kind,
            )
            if flags and apart[row, other] > exact[row]:
                continue  # they have no offset
            gap = (table[row] - table[other]).mean(axis=0).reshape(np.shape(first))
            gap = np.where(np.abs(gap) <= exact[row], 0, gap).astype(np.float32)
            yield Tie(
                field,
                entry,
                entries[other],
                frozen(gap[()]) if apart[row, other] <= exact[row] else None,
            )


def _flat(entry: str, values: Values) -> np.ndarray:
    found = places.entry(entry, values)
    return found.reshape(len(found), -1).astype(np.float64)
