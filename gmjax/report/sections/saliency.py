"""Saliency maps over their frames, and how much of the saliency falls on the goal."""

from typing import Any

from gmjax.report import readings
from gmjax.report.charts import pictures
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import AT, COHORTS, Exhibits, Results, figure
from gmjax.runtime.images import visible

_REGIONS = {"goal": "the goal's pixels", "proxy_edit": "the pixels that the proxy edit changes"}


def on_the_goal(results: Results) -> str:
    at = AT["saliency"]["enrichment"]["goal"]
    ours, untrained = (readings.measured(results, c, at) for c in ("agents", "untrained"))
    if not ours:
        return ""
    baseline = f" (untrained: {figure(untrained['value'])})" if untrained else ""
    return f"The goal's pixels get {figure(ours['value'])} times the mean saliency{baseline}."


def maps(results: Results, exhibits: Exhibits) -> list[Part]:
    regions = readings.outline(results)["saliency"]["enrichment"]
    places = [AT["saliency"]["enrichment"][name] for name in regions]
    labels = [_REGIONS.get(name, name) for name in regions]
    reading = (
        "Saliency is how strongly the policy depends on a pixel. A region with an enrichment "
        "above 1 counts for more than its area. Even untrained networks favour some places."
    )
    panels = [
        _overlays(results, exhibits.get("saliency", {})),
        dots(results, places, labels=labels, log=True, reference=1),
    ]
    return [Part("saliency", "Saliency", reading, panels)]


def _overlays(results: Results, shown: dict[str, Any]) -> Gallery | None:
    if "agents" not in shown:
        return None
    frames = visible(shown["agents"]["frames"])
    rows = [Row("the bank's first states", list(frames))]
    for cohort in (cohort for cohort in COHORTS if cohort in shown):
        overlays = map(pictures.overlay, frames, shown[cohort]["maps"])
        rows.append(Row(readings.pictured(results, cohort, "saliency"), list(overlays)))
    note = "Brighter is more salient: the square root of each map, relative to its own peak."
    arrays = {"frames": shown["agents"]["frames"]} | {c: x["maps"] for c, x in shown.items()}
    return Gallery("Frames and their saliency", note, rows, arrays)
