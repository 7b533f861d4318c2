"""From networks' records to their cohort's: means, ratios to the controls, and the headline."""

import math
from collections.abc import Sequence
from typing import Any

from gmjax.results import (
    AT,
    Answers,
    Design,
    Estimate,
    Path,
    Results,
    contrast_at,
    estimate_at,
    measure_at,
    path_of,
    statistics,
)
from gmjax.results.diagnoses import Contrast
from gmjax.results.keys import estimates_in, nested

_CALIBRATED = (0.5, 2.0)  # the exact KL over Q/2, between which Q is taken to describe an edit


def summarize(records: Sequence[Answers], design: Design) -> Answers:
    """Each estimate, averaged over the members that answered, with the checkpoint as the unit."""
    return nested(
        {
            path: statistics.within(mean(estimates), measure_at(path, design).bounds)
            for path, estimates in _shared(records).items()
        }
    )


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """What all members have alike keeps its own interval over levels: a shared baseline, or
    everything in a cohort of one."""
    shared = estimates and all(estimate == estimates[0] for estimate in estimates)
    return estimates[0] if shared else statistics.cohort_mean(estimates)


def compare(
    agents: Sequence[Answers], controls: Sequence[Answers], design: Design
) -> dict[str, Any]:
    """For each estimate, the ratio and the difference of the two cohorts' means."""
    ours, theirs = _shared(agents), _shared(controls)

    def against(path: Path) -> Contrast:
        measure, ratio = measure_at(path, design), statistics.estimate()
        holds = not measure.local or all(_is_calibrated(x, path) for x in (*agents, *controls))
        if holds and all((x["value"] or 0) > 0 for x in theirs[path]):
            ratio = statistics.quotient(mean(ours[path]), mean(theirs[path]))
        low, high = measure.bounds
        difference = statistics.cohort_difference(ours[path], theirs[path])
        return {
            "ratio": ratio["value"],
            "ratio_interval": statistics.within(ratio, (-math.inf if low < 0 else 0, math.inf)),
            "difference": statistics.within(difference, (low - high, high - low)),
        }

    return nested({path: against(path) for path in ours if path in theirs})


def _is_calibrated(record: Answers, path: Path) -> bool:
    """Unless the whole edit's KL is shown to be far from what the local measure at `path` says."""
    _, edit, _, site, _ = path
    found = estimate_at(record, path_of(AT["edits"][edit]["sites"][site]["calibration"]["1"]))
    if found is None or found["low"] is None or found["high"] is None:
        return True
    return found["high"] >= _CALIBRATED[0] and found["low"] <= _CALIBRATED[1]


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


def _shared(records: Sequence[Answers]) -> dict[Path, list[Estimate]]:
    """The estimates that stand at one path in every record that answers its question."""
    found: dict[Path, list[Estimate]] = {}
    for path, estimate in (entry for record in records for entry in estimates_in(record)):
        found.setdefault(path, []).append(estimate)
    return {path: x for path, x in found.items() if len(x) == sum(path[0] in r for r in records)}
