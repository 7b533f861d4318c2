"""Linear probes by depth, beside what needs no training to decode."""

from gmjax.report import findings
from gmjax.report.charts import stages
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.parts import Part
from gmjax.report.markup import table
from gmjax.results import Exhibits, Record

_BASELINES = ("from the raw input", "from the agent's position", "labels permuted")
_SCORES = {
    "AUC": ("AUC", "Chance is 0.5."),
    "R2": ("R²", "Chance is 0; lower scores are drawn there."),
}


def at_the_end(results: Record) -> str:
    return stages.decodable(results)[1]


def by_depth(results: Record, exhibits: Exhibits) -> list[Part]:
    panels = [
        _panel(results, target, version, found)
        for target, versions in results["agents"][0]["probes"].items()
        for version, found in versions.items()
        if found["sites"]
    ]
    reading = "How well a linear probe decodes each fact on held-out states, from the first layer "
    if results["untrained"]:
        reading += "to the last. Only what exceeds the untrained networks was learnt"
    else:
        reading += "to the last. With no untrained network to compare, this may not be learnt"
    reading += ", and decodable does not mean used."
    if any("decorrelated" in versions for versions in results["agents"][0]["probes"].values()):
        reading += " A decorrelated panel removes what the agent's own position gives away."
    return [Part("probes", "Probes by depth", reading, panels, _BASELINES)]


def _panel(results: Record, target: str, version: str, found: Record) -> Curve:
    design, sites = results["design"]["probes"][target], list(found["sites"])
    path = ("probes", target, version)
    by_site = {site: (*path, "sites", site) for site in sites}
    baselines: tuple[list[tuple[str, ...]], ...] = (
        [(*path, "pixels")] * len(sites),
        [(*path, "position")] * len(sites),
        [(*path, "permuted", site) for site in sites],
    )
    rows = by_site | {name: paths[-1] for name, paths in zip(_BASELINES, baselines, strict=True)}
    score, chance = _SCORES[design["score"]]
    return Curve(
        target if version == "plain" else f"{target}, {version}",
        {site: depth for depth, site in enumerate(sites)},
        findings.series(results, list(by_site.values())),
        {
            name: [findings.measured(results, "agents", *at) for at in paths]
            for name, paths in zip(_BASELINES, baselines, strict=True)
        },
        span=(0, 1),
        y_label=score,
        note=f"About the {design['role']}, on {found['states']:,} states. {chance}",
        values=table(*findings.beside_controls(results, rows, untrained=True, ratios=False)),
    )
