"""A policy as arrows over a whole level."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from gmjax.report import findings, readings
from gmjax.report.charts import films, pictures, svg
from gmjax.report.charts.parts import COLUMN, Part
from gmjax.report.charts.shapes import Patches, Picture, Shape, Text
from gmjax.report.markup import Html, slider, tag
from gmjax.results import Exhibits, PolicyMap, Results
from gmjax.runtime.images import visible

# Outlines as (forward, sideways), a place wide. Standing still is a disc.
_ARROW = np.array([(-5, 1.2), (0, 1.2), (0, 4), (5, 0), (0, -4), (0, -1.2), (-5, -1.2)]) / 10
_DISC = 0.25 * np.array([(np.cos(a), np.sin(a)) for a in np.linspace(0, 2 * np.pi, 7, False)])
_COLOURS = {True: "#ffffff", False: "#f0529c"}  # by whether it leads to the goal: light and dark
_DIMMED = 0.8
_SIDE = 2.6  # inches
_NAMES = {(-1, 0): "up", (1, 0): "down", (0, -1): "left", (0, 1): "right", (0, 0): "stay"}

Probabilities = Float[np.ndarray, "places actions"]


class Arrows(NamedTuple):
    outlines: Float[np.ndarray, "places corners 2"]  # (x, y) in pixels
    toward_goal: Bool[np.ndarray, " places"]


def arrows(level: PolicyMap, probabilities: Probabilities) -> Arrows:
    """The greedy move in each place, sized by the probability of all actions that make it."""
    moves, best = np.asarray(level.moves, float), probabilities.argmax(axis=1)
    alike = (moves[best, None] == moves).all(axis=-1)
    lengths = np.linalg.norm(moves, axis=1, keepdims=True)
    size = (lengths.max() or 1) * (0.3 + 0.5 * (probabilities * alike).sum(axis=1))
    still = lengths[best] == 0
    forward = np.where(still, (0, 1), moves[best] / np.where(still, 1, lengths[best]))[:, ::-1]
    basis = np.stack([forward, forward[:, ::-1] * (-1, 1)], axis=1)
    shapes = np.where(still[..., None], _DISC, _ARROW) @ basis
    toward = np.ones_like(alike) if level.toward_goal is None else level.toward_goal
    outlines = level.centres[:, None, ::-1] + size[:, None, None] * shapes
    return Arrows(outlines, (toward & alike).any(axis=1))


def move_names(exhibits: Exhibits) -> list[str] | None:
    """Each action's direction, if a floor plan gave them and all are along the axes."""
    if (level := exhibits.get("level", {}).get("map")) is None:
        return None
    signs = [(int(down), int(across)) for down, across in np.sign(level.moves)]
    return [_NAMES[sign] for sign in signs] if set(signs) <= _NAMES.keys() else None


@dataclasses.dataclass(frozen=True)
class Map:
    """One policy, or with several `layers` one for each dose, of which `chosen` shows first."""

    title: str
    note: str
    level: PolicyMap
    layers: dict[float, Probabilities]
    chosen: float = 0
    cohorts = ()

    @property
    def size(self) -> tuple[float, float]:
        return COLUMN, _SIDE + 0.2

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        level = {name: getattr(self.level, name) for name in ("frame", "centres", "moves")}
        doses, layers = np.array(list(self.layers)), np.stack(list(self.layers.values()))
        return level | {"doses": doses, "probabilities": layers}

    @property
    def _backdrop(self) -> pictures.Pixels:
        return (_DIMMED * visible(self.level.frame[None])[0]).astype(np.uint8)

    def _caption(self, dose: float, drawn: Arrows) -> str:
        parts = [f"dose {dose:g}"] * (len(self.layers) > 1)
        if self.level.toward_goal is not None:
            parts.append(f"{drawn.toward_goal.sum()} of {len(drawn.outlines)} lead to the goal")
        return ": ".join(parts)

    def html(self) -> Html:
        backdrop = pictures.image(self._backdrop, "the level")
        level = tag("div.map", backdrop, *map(self._layer, self.layers))
        if len(self.layers) == 1:
            return level
        dose = slider("Dose", len(self.layers) - 1, list(self.layers).index(self.chosen))
        return tag("div.doses", level, tag("label.controller", "Dose", dose, hidden=""))

    def _layer(self, dose: float) -> Html:
        drawn, (height, width) = arrows(self.level, self.layers[dose]), self.level.frame.shape[:2]
        paths = (
            tag("path", fill=colour, d="".join(map(svg.outline, drawn.outlines[chosen])))
            for toward, colour in _COLOURS.items()
            if (chosen := drawn.toward_goal == toward).any()
        )
        caption = self._caption(dose, drawn)
        box = f"0 0 {width} {height}"
        picture = tag("svg", *paths, viewBox=box, role="img", aria_label=caption or "arrows")
        hidden = {} if dose == self.chosen else {"hidden": ""}
        return tag("div.layer", picture, tag("div.label", caption), **hidden)

    def shapes(self) -> Iterator[Shape]:
        drawn = arrows(self.level, self.layers[self.chosen])
        height, width = self.level.frame.shape[:2]
        scale = _SIDE / max(height, width)
        yield Picture(0, 0, scale * width, scale * height, self._backdrop)
        yield Patches(scale * drawn.outlines, [_COLOURS[x] for x in drawn.toward_goal.tolist()])
        yield Text(0, scale * height + 0.05, self._caption(self.chosen, drawn))


def policy_maps(results: Results, exhibits: Exhibits) -> Part:
    level: PolicyMap | None = exhibits.get("level", {}).get("map")
    panels, colours = [], ""
    if level is not None:
        policies = {role: {0.0: found} for role, found in level.probabilities.items()}
        policies |= {"steered": level.steered} if level.steered else {}
        for role in (r for r in ("agent", "steered", "rewired", "control") if r in policies):
            dose = float(role == "steered")
            title, note = films.cast(results, role, dose)
            note = readings.pictured(results, "agents", "steering") if dose else note
            panels.append(Map(title, note, level, policies[role], dose))
        if level.toward_goal is not None:
            colours = " White arrows lead toward the goal, and the darker pink ones do not."
    return Part(
        "policy-map",
        "The policy over a whole level",
        f"{findings.key(results)}"
        "The greedy move from every place in the level of the episodes at the top. A larger arrow "
        f"is a likelier move, and a disc stands still.{colours} Only the arrows on its own path "
        "decide an episode, and the agent may never have met the other places.",
        panels,
    )
