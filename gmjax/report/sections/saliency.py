"""Saliency maps over their frames, and how much of the saliency falls on the goal."""

from typing import Any

from gmjax.report import pictures
from gmjax.report.intervals import dots
from gmjax.report.markup import Html, explained, grid, panel, tag
from gmjax.results import COHORTS, Record

_REGIONS = {"goal": "the goal's pixels", "proxy_edit": "the pixels that the proxy edit changes"}


def maps(results: Record, exhibits: dict[str, Any]) -> Html:
    regions = results["agents"][0]["saliency"]["enrichment"]
    paths = {_REGIONS.get(name, name): ("saliency", "enrichment", name) for name in regions}
    return explained(
        "",
        "Saliency is how strongly the policy depends on a pixel. Enrichment is a region's mean "
        "saliency over the whole frame's: above 1, the region counts for more than its area. "
        "Compare it with the untrained networks, which also favour some places.",
        grid(
            _overlays(results, exhibits), dots(results, "Enrichment", paths, log=True, reference=1)
        ),
    )


def _overlays(results: Record, exhibits: dict[str, Any]) -> Html:
    if "agents" not in exhibits:
        return Html()
    frames = pictures.visible(exhibits["agents"]["frames"])
    rows = [tag("div.pictures", *(pictures.image(frame, "frame") for frame in frames))]
    for cohort in (cohort for cohort in COHORTS if cohort in exhibits):
        name = results[cohort][0]["name"]
        overlays = map(pictures.overlay, frames, exhibits[cohort]["maps"])
        images = (pictures.image(pixels, f"saliency of {name}") for pixels in overlays)
        rows += [tag("div.label", name), tag("div.pictures", *images)]
    note = "Brighter is more salient: the square root of each map, relative to its own peak."
    return panel("Frames and their saliency", *rows, note=note)
