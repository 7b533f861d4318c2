"""Linear probes by depth, beside what needs no training to decode."""

from typing import Any

from gmjax.report import findings
from gmjax.report.curves import baseline_key, curve
from gmjax.report.markup import Html, explained, folded, grid, panel, table
from gmjax.results import Record

_BASELINES = ("from the raw input", "from the agent's position", "labels permuted")
_SCORES = {"AUC": "AUC; chance is 0.5", "R2": "R²; chance is 0 or less, drawn at 0"}


def by_depth(results: Record, exhibits: dict[str, Any]) -> Html:
    panels = [
        _panel(results, target, version, found)
        for target, versions in results["agents"][0]["probes"].items()
        for version, found in versions.items()
    ]
    return explained(
        "",
        "How well a linear probe decodes each fact on held-out states, from the first layer to "
        "the last. Only what exceeds the untrained networks was learnt, and decodable does not "
        "mean used. A decorrelated panel removes what the agent's own position gives away.",
        baseline_key(_BASELINES) if panels else "",
        grid(*panels),
    )


def _panel(results: Record, target: str, version: str, found: Record) -> Html:
    design, sites = results["design"]["probes"][target], list(found["sites"])
    path = ("probes", target, version)
    by_site = {site: (*path, "sites", site) for site in sites}
    baselines: tuple[list[tuple[str, ...]], ...] = (
        [(*path, "pixels")] * len(sites),
        [(*path, "position")] * len(sites),
        [(*path, "permuted", site) for site in sites],
    )
    title = target if version == "plain" else f"{target}, {version}"
    chart = curve(
        f"Probe scores by depth for {title}",
        {site: depth for depth, site in enumerate(sites)},
        findings.series(results, list(by_site.values())),
        {
            name: [findings.measured(results, "agents", *at) for at in paths]
            for name, paths in zip(_BASELINES, baselines, strict=True)
        },
        span=(0, 1),
    )
    rows = by_site | {name: paths[-1] for name, paths in zip(_BASELINES, baselines, strict=True)}
    values = table(*findings.beside_controls(results, rows, untrained=True, ratios=False))
    note = f"About the {design['role']}. {_SCORES[design['score']]}. {found['states']} states."
    return panel(title, chart, folded("Values", values), note=note)
