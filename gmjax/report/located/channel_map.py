"""A row of numbered cells for each site, coloured by the channels' shares."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gmjax.report.charts.parts import COLUMN, shortened
from gmjax.report.charts.shapes import INK, Patches, Shape, Stroke, Text
from gmjax.report.located import tables
from gmjax.report.located.tables import Results
from gmjax.report.markup import Html, join, tag

_MOST_CELLS = 24  # in a row; of a wider site, those whose shares are largest either way
_ORANGE, _BLUE = (213, 94, 0), (0, 114, 178)
_FULL = 0.6  # the opacity of a share of 1, on which text can still be read in both themes
_LABEL, _HEIGHT, _GAP = 0.15, 0.27, 0.03  # inches
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])


class _Cell(NamedTuple):
    channel: int
    share: str
    colour: tuple[int, int, int]
    opacity: float
    carrier: bool


@dataclasses.dataclass(frozen=True)
class ChannelMap:
    title: str
    sites: dict[str, Results]
    note = ""
    cohorts = ()

    @property
    def size(self) -> tuple[float, float]:
        return 2 * COLUMN, len(self.sites) * (_LABEL + _HEIGHT + 2 * _GAP)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: tables.shares(site) for name, site in self.sites.items()}

    def html(self) -> Html:
        def cell(x: _Cell) -> Html:
            look = "background:rgba({},{},{},{:.2f})".format(*x.colour, x.opacity)
            return tag("li" + ".carrier" * x.carrier, tag("b", str(x.channel)), x.share, style=look)

        return join(
            join(
                [
                    tag("div.label", name, tag("small", _count(x))),
                    tag("ul.cells", *map(cell, _cells(x))),
                ]
            )
            for name, x in self.sites.items()
        )

    def shapes(self) -> Iterator[Shape]:
        pitch = self.size[0] / _MOST_CELLS
        for row, (name, site) in enumerate(self.sites.items()):
            top = row * self.size[1] / len(self.sites)
            yield Text(0, top, f"{shortened(name, 60)}: {_count(site)}")
            for column, x in enumerate(_cells(site)):
                left, y = column * pitch, top + _LABEL
                box = _CORNERS * [pitch - _GAP, _HEIGHT] + [left, y]
                fill = bytes(round(255 + x.opacity * (part - 255)) for part in x.colour)
                yield Patches(box[None, :-1], [f"#{fill.hex()}"])
                if x.carrier:
                    yield Stroke(box[:, 0], box[:, 1], INK, 1.3)
                text = Text(left + (pitch - _GAP) / 2, y + 0.04, str(x.channel), 6, anchor="middle")
                yield text._replace(bold=True)
                yield text._replace(y=y + 0.16, text=x.share, size=5.5)


def _count(site: Results) -> str:
    if (count := len(site["estimated"])) > _MOST_CELLS:
        return f"the {_MOST_CELLS} of {count:,} channels that do most"
    return f"{count} channel{'s' * (count > 1)}"


def _cells(site: Results) -> Iterator[_Cell]:
    shares = tables.shares(site)
    shown = np.argsort(-np.abs(shares), kind="stable")[:_MOST_CELLS]
    for channel in sorted(shown.tolist(), key=lambda c: -shares[c]):
        share = shares[channel]
        text = f"{share:z.2f}" if share > -10 else f"{share:.0f}" if share > -1000 else "<-999"
        colour, opacity = _ORANGE if share > 0 else _BLUE, _FULL * min(abs(share), 1) ** 0.5
        yield _Cell(channel, text, colour, opacity, channel in site["carriers"])
