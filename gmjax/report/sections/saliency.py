"""Saliency maps over their frames, and how much of the saliency falls on the goal."""

from typing import Any

from gmjax.report import findings
from gmjax.report.charts import pictures
from gmjax.report.charts.galleries import Gallery, Row
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import COHORTS, Exhibits, Record, figure

_REGIONS = {"goal": "the goal's pixels", "proxy_edit": "the pixels that the proxy edit changes"}


def on_the_goal(results: Record) -> str:
    ours, untrained = (
        findings.measured(results, cohort, "saliency", "enrichment", "goal")
        for cohort in ("agents", "untrained")
    )
    if not ours:
        return ""
    baseline = f" (untrained: {figure(untrained['value'])})" if untrained else ""
    return f"The goal's pixels get {figure(ours['value'])} times the mean saliency{baseline}."


def maps(results: Record, exhibits: Exhibits) -> list[Part]:
    regions = results["agents"][0]["saliency"]["enrichment"]
    paths = {_REGIONS.get(name, name): ("saliency", "enrichment", name) for name in regions}
    reading = (
        "Saliency is how strongly the policy depends on a pixel. Enrichment is a region's mean "
        "saliency over the whole frame's: above 1, the region counts for more than its area. "
        "Even untrained networks favour some places."
    )
    panels = [
        _overlays(results, exhibits.get("saliency", {})),
        dots(results, "Enrichment", paths, log=True, reference=1),
    ]
    return [Part("saliency", "Saliency", reading, panels)]


def _overlays(results: Record, shown: dict[str, Any]) -> Gallery | None:
    if "agents" not in shown:
        return None
    frames = pictures.visible(shown["agents"]["frames"])
    rows = [Row("the bank's first states", list(frames))]
    for cohort in (cohort for cohort in COHORTS if cohort in shown):
        overlays = map(pictures.overlay, frames, shown[cohort]["maps"])
        rows.append(Row(results[cohort][0]["name"], list(overlays)))
    note = "Brighter is more salient: the square root of each map, relative to its own peak."
    return Gallery("Frames and their saliency", note, rows)
