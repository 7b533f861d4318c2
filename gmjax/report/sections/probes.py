"""Linear probes by depth, beside what needs no training to decode."""

from gmjax.report import readings
from gmjax.report.charts import stages
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.parts import Part
from gmjax.results import AT, Exhibits, Results, figure, measure_at, path_of
from gmjax.results.records import Probe

_CHANCE = {"AUC": "Chance is 0.5.", "R2": "Chance is 0; lower scores are drawn there."}


def at_the_end(results: Results) -> str:
    agent = next(agent for agent in readings.members(results) if "probes" in agent)
    if not (found := stages.probe(results, agent)):
        return ""
    ours, untrained = (readings.measured(results, c, found.path) for c in ("agents", "untrained"))
    baseline = f" (untrained: {figure(untrained['value'])})" if untrained else ""
    name = readings.label(results, found.path)
    return f"{name[0].upper()}{name[1:]}: {figure(ours['value'])}{baseline}." if ours else ""


def by_depth(results: Results, exhibits: Exhibits) -> list[Part]:
    probes = readings.outline(results)["probes"]
    panels = [
        _panel(results, target, version, found)
        for target, versions in probes.items()
        for version, found in versions.items()
        if found["sites"]
    ]
    reading = "How well a linear probe decodes each fact on held-out states, from the first layer "
    if results["untrained"]:
        reading += "to the last. Only what exceeds the untrained networks was learnt"
    else:
        reading += "to the last. With no untrained network to compare, this may not be learnt"
    reading += ", and decodable does not mean used."
    if any("decorrelated" in versions for versions in probes.values()):
        reading += " A decorrelated panel removes what the agent's own position gives away."
    return [Part("probes", "Probes by depth", reading, panels)]


def _panel(results: Results, target: str, version: str, found: Probe) -> Curve:
    design, at = results["design"]["probes"][target], AT["probes"][target][version]
    sites, chance = list(found["sites"]), _CHANCE[design["score"]]
    same_everywhere = [at["pixels"], at["position"]]
    same_everywhere += [at["goal_pixels"]] if "goal_pixels" in found else []
    lines = [[x] * len(sites) for x in same_everywhere] + [[at["permuted"][x] for x in sites]]
    baselines = {measure_at(path_of(x[0]), results["design"]).label: x for x in lines}
    return Curve(
        target if version == "plain" else f"{target}, {version}",
        {site: depth for depth, site in enumerate(sites)},
        readings.series(results, [at["sites"][site] for site in sites]),
        readings.of_agents(results, baselines),
        span=(0, 1),
        y_label=design["score"].replace("2", "²"),
        note=f"About the {design['role']}, on {found['states']:,} states. {chance}",
    )
