"""One edit: how far it moves every state, and a few of those states before and after it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gmjax.report.charts import svg
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.parts import COLUMN, MARKS, PAGE_COLUMN
from gmjax.report.charts.shapes import INK, Axis, Chart, Shape, Sheet, Stroke, Text, lowered
from gmjax.report.markup import Html, join, tag
from gmjax.results import Examples, figure
from gmjax.results.exhibits import PICKS, picked_ranks
from gmjax.runtime.images import visible

_MOST_MARKS = 256  # of more states, evenly spaced ranks are drawn, with the first and the last
_MOST_ACTIONS, _MOST_PRINTED = 5, 3
_MUCH = 0.5  # of the action probability
_HEIGHT = 1.65  # inches, of the plot with its labels
_WHEN = ("before", "after")


class Pick(NamedTuple):
    label: str
    caption: str
    frames: Row | None
    shifts: dict[str, dict[str, Float[np.ndarray, " 2"]]]  # by cohort and move: before, after


@dataclasses.dataclass(frozen=True)
class BeforeAndAfter:
    """`names` are of the member shown for each cohort. Actions with one name in `moves` add up."""

    title: str
    description: str
    examples: Examples
    names: Mapping[str, str]
    moves: Sequence[str]
    continuous: bool
    key: str  # tells its buttons from those of other panels

    @property
    def cohorts(self) -> list[str]:
        return [cohort for cohort in self.names if cohort in self.examples.moved]

    @property
    def note(self) -> str:
        moved = self._ranked("agents")
        mean, states = figure(moved.mean()), f"{len(moved):,} state{'s' * (len(moved) > 1)}"
        if self.continuous:
            return f"{self.description} Over {states}, the mean action moves by {mean} on average."
        return (
            f"{self.description} Over {states} it moves {mean} of the action probability on "
            f"average, and more than {_MUCH} in {(moved > _MUCH).sum() or 'none'} of them."
        )

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """Under a plain name, the strongest state."""
        moved, rows, policies, frames, _ = self.examples
        picked = policies | ({} if frames is None else {"frames": frames})
        return {
            **{name: x[0] for name, x in picked.items()},
            **{f"picked_{name}": x for name, x in (picked | {"states": rows}).items()},
            **{f"moved_{cohort}": moved[cohort] for cohort in self.cohorts},
        }

    @property
    def size(self) -> tuple[float, float]:
        return COLUMN, _HEIGHT + sum(gallery.size[1] for gallery in self._printed())

    def html(self) -> Html:
        sheet = Sheet(PAGE_COLUMN, _HEIGHT, [(0, 0, [*self._plot(PAGE_COLUMN)])])
        label = f"{self.title}: how far it moves each state"
        picks = self._picks()
        # Radio buttons and the style sheet do the switching, so it needs no script.
        buttons = (
            tag("label", tag("input", type="radio", name=self.key, **state), pick.label)
            for pick, state in zip(picks, [{"checked": ""}, *[{}] * len(picks)], strict=False)
        )
        return join(
            [
                svg.element(sheet, role="img", aria_label=label, **{"class": "chart"}),
                tag(
                    "div.picks",
                    tag("p", *buttons, role="radiogroup", aria_label="State to show"),
                    *map(self._shown, picks),
                ),
            ]
        )

    def shapes(self) -> Iterator[Shape]:
        yield from self._plot(COLUMN)
        y = _HEIGHT
        for gallery in self._printed():
            yield from (lowered(shape, y) for shape in gallery.shapes())
            y += gallery.size[1]

    def _ranked(self, cohort: str) -> Float[np.ndarray, " states"]:
        moved = self.examples.moved[cohort]
        return -np.sort(-moved[~np.isnan(moved)])

    def _places(self) -> dict[int, int]:
        """By rank, the first of the `PICKS` that has it. Among few states some coincide."""
        places: dict[int, int] = {}
        for place, rank in enumerate(picked_ranks(len(self._ranked("agents")))):
            places.setdefault(rank, place)
        return places

    def _plot(self, width: float) -> Iterator[Shape]:
        ranked = {cohort: self._ranked(cohort) for cohort in reversed(self.cohorts)}
        top = max(x[0] for x in ranked.values()) or 1 if self.continuous else 1
        label = "change of action" if self.continuous else "probability moved"
        up = Axis(-0.04 * top, 1.04 * top, label=label).with_round_ticks()
        ticks = {0.0: "most", 0.5: "median", 1.0: "least"}
        across = Axis(-0.05, 1.05, ticks=ticks, label="states, by how far they move")
        strokes = []
        for cohort, moved in ranked.items():
            ranks = np.linspace(0, len(moved) - 1, min(len(moved), _MOST_MARKS)).round().astype(int)
            (colour, shape), x = MARKS[cohort], ranks / max(1, len(moved) - 1)
            mark = Stroke(x, moved[ranks], colour, 0, marker=shape, marker_size=1.5, label=cohort)
            strokes.append(mark)
        ranks = np.array([*self._places()])
        x, y = ranks / max(1, len(ranked["agents"]) - 1), ranked["agents"][ranks]
        strokes.append(Stroke(x, y, INK, 0, marker="|", marker_size=8))
        chart = Chart(0.55, 0.16, width - 0.65, _HEIGHT - 0.56, across, up, strokes)
        yield chart
        for letter, at, value in zip(ascii_uppercase, x, y, strict=False):
            left = chart.x + chart.width * across.share(at)
            above = chart.y + chart.height * (1 - up.share(value)) - 0.19
            yield Text(left, above, letter, 8, anchor="middle", bold=True)

    def _picks(self) -> list[Pick]:
        moved, rows, policies, frames, _ = self.examples
        picks = []
        for letter, place in zip(ascii_uppercase, self._places().values(), strict=False):
            totals = {
                cohort: {m: x[place][:, np.equal(self.moves, m)].sum(axis=1) for m in self.moves}
                for cohort, x in policies.items()
            }
            most = sorted(totals["agents"], key=lambda m: -np.ptp(totals["agents"][m]))
            shifts = {c: {m: x[m] for m in most[:_MOST_ACTIONS]} for c, x in totals.items()}
            caption = f"State {rows[place]} moves by {figure(moved['agents'][rows[place]])}."
            pair = None if frames is None else Row("", list(visible(frames[place])), _WHEN)
            picks.append(Pick(f"{letter} {[*PICKS][place]}", caption, pair, shifts))
        return picks

    def _shown(self, pick: Pick) -> Html:
        def cell(value: float) -> Html:
            bar = {} if self.continuous else {"style": f"--share:{value:.1%}"}
            return tag("span", f"{value:.2f}", **bar)

        def rows(cohort: str, shifts: Mapping[str, np.ndarray]) -> Html:
            # In the actions' own order, so that a row stays in its place from state to state.
            moves = (move for move in dict.fromkeys(self.moves) if move in shifts)
            cells = (x for move in moves for x in (tag("small", move), *map(cell, shifts[move])))
            heading = tag("b", self.names[cohort]), *(tag("small", when) for when in _WHEN)
            return tag(f"div.shifts.{cohort}", *heading, *cells)

        tables = (rows(*item) for item in pick.shifts.items())
        frames = pick.frames.html() if pick.frames else ""
        return tag("div.pick", tag("div.label", pick.caption), frames, *tables)

    def _printed(self) -> Iterator[Gallery]:
        for label, caption, frames, shifts in self._picks():
            lines = [
                f"{cohort[:-1]}: "
                + ", ".join(
                    "{} {:.2f} → {:.2f}".format(move, *x[move]) for move in [*x][:_MOST_PRINTED]
                )
                for cohort, x in shifts.items()
            ]
            heading = f"{label}. {caption}"
            if frames:
                yield Gallery("", "", [frames._replace(label=heading)], lines=lines, width=2.4)
            else:
                yield Gallery("", "", [], lines=[heading, *lines])
