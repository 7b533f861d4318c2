"""From networks' records to their cohort's: means, ratios to the controls, and the headline."""

from collections.abc import Sequence
from typing import Any

from gmjax.results import (
    AT,
    Answers,
    Estimate,
    Path,
    Results,
    contrast_at,
    estimate_at,
    path_of,
    statistics,
)
from gmjax.results.diagnoses import Contrast
from gmjax.results.keys import estimates_in, nested


def summarize(records: Sequence[Answers]) -> Answers:
    """The estimates that all the records have, averaged with the checkpoint as the unit."""
    return nested({path: mean(estimates) for path, estimates in _shared(records).items()})


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """What all members have alike keeps its own interval over levels: a shared baseline, or
    everything in a cohort of one."""
    shared = estimates and all(estimate == estimates[0] for estimate in estimates)
    return estimates[0] if shared else statistics.t_interval(_values(estimates))


def compare(agents: Sequence[Answers], controls: Sequence[Answers]) -> dict[str, Any]:
    """For each estimate, the ratio of cohort means and their difference with Welch's interval."""

    def against(estimates: Sequence[Estimate]) -> Contrast:
        ours, theirs = _values(estimates[: len(agents)]), _values(estimates[len(agents) :])
        ratio = statistics.ratio(ours, theirs)["value"] if len(theirs) == len(controls) else None
        return {"ratio": ratio, "difference": statistics.welch(ours, theirs)}

    shared = _shared([*agents, *controls]) if controls else {}
    return nested({path: against(estimates) for path, estimates in shared.items()})


def headline(results: Results, goal_edit: str, site: str) -> dict[str, float | None]:
    """The cohort means that the paper's main text reports; None where they were not measured."""
    edit, steered = AT["edits"][goal_edit], AT["steering"]["pushes"]
    means = {
        "goal_reach": AT["behaviour"]["conflict"]["goal_reach"],
        "proxy_reach": AT["behaviour"]["conflict"]["proxy_reach"],
        "kl": edit["kl"],
        "signed_follow": edit["signed_follow"],
        "q": edit["sites"][site]["q"],
        "directed_share": edit["directed_share"],
        "fisher_cosine": AT["competition"]["fisher_cosine"],
        "steering_base_reach": AT["steering"]["unsteered"],
        "steered_reach": steered["local"]["1"],
        "steered_reach_cue_removed": steered["cue-removed"]["1"],
        "steered_reach_goal_blind": steered["goal-blind"]["1"],
        "rewired_reach": AT["rewiring"]["reach"],
        "rewiring_floor": AT["rewiring"]["floor"],
    }
    figures: dict[str, float | None] = {}
    for name, place in means.items():
        found = estimate_at(results["cohorts"]["agents"], path_of(place))
        figures[name] = found["value"] if found else None
    for name in ("kl", "signed_follow", "q"):
        contrast = contrast_at(results, path_of(means[name]))
        figures[f"{name}_ratio"] = contrast["ratio"] if contrast else None
    return figures


def _values(estimates: Sequence[Estimate]) -> list[float]:
    """Sorted, so that not even the rounding depends on the order of the agents."""
    return sorted(estimate["value"] for estimate in estimates if estimate["value"] is not None)


def _shared(records: Sequence[Answers]) -> dict[Path, list[Estimate]]:
    each = [dict(estimates_in(record)) for record in records]
    paths = [path for path in (each[0] if each else ()) if all(path in found for found in each)]
    return {path: [found[path] for found in each] for path in paths}
