"""From agents' records to their cohort's: means, ratios to the controls, and the headline."""

from collections.abc import Callable, Sequence
from typing import Any

from gmjax.results import Estimate, Record, is_estimate, lookup, statistics


def summarize(records: Sequence[Record]) -> Record:
    """The estimates of the records, averaged with the checkpoint as the unit."""
    return _map_estimates(mean, records)


def mean(estimates: Sequence[Estimate]) -> Estimate:
    """What all members have alike keeps its own interval over levels: a shared baseline, or
    everything in a cohort of one."""
    shared = estimates and all(estimate == estimates[0] for estimate in estimates)
    return estimates[0] if shared else statistics.t_interval(_values(estimates))


def compare(agents: Sequence[Record], controls: Sequence[Record]) -> Record:
    """For each estimate, the ratio of cohort means and their difference with Welch's interval."""

    def against(estimates: Sequence[Estimate]) -> Record:
        ours, theirs = _values(estimates[: len(agents)]), _values(estimates[len(agents) :])
        ratio = statistics.ratio(ours, theirs)["value"] if len(theirs) == len(controls) else None
        return {"ratio": ratio, "difference": statistics.welch(ours, theirs)}

    return _map_estimates(against, [*agents, *controls]) if controls else {}


def headline(cohort: Record, comparison: Record, goal_edit: str, site: str) -> Record:
    """The cohort means that the paper's main text reports; None where they were not measured."""
    edit, steered = ("edits", goal_edit), ("steering", "pushes")
    q = (*edit, "sites", site, "q")
    means = {
        "goal_reach": ("behaviour", "conflict", "goal_reach"),
        "proxy_reach": ("behaviour", "conflict", "proxy_reach"),
        "kl": (*edit, "kl"),
        "signed_follow": (*edit, "signed_follow"),
        "q": q,
        "directed_share": (*edit, "directed_share"),
        "fisher_cosine": ("competition", "fisher_cosine"),
        "steering_base_reach": ("steering", "unsteered"),
        "steered_reach": (*steered, "local", "1"),
        "steered_reach_cue_removed": (*steered, "cue-removed", "1"),
        "rewired_reach": ("rewiring", "reach"),
        "rewiring_floor": ("rewiring", "floor"),
    }
    ratios = {f"{name}_ratio": means[name] for name in ("kl", "signed_follow", "q")}
    return {name: lookup(cohort, *path, "value") for name, path in means.items()} | {
        name: lookup(comparison, *path, "ratio") for name, path in ratios.items()
    }


def _values(estimates: Sequence[Estimate]) -> list[float]:
    """Sorted, so that not even the rounding depends on the order of the agents."""
    return sorted(estimate["value"] for estimate in estimates if estimate["value"] is not None)


def _map_estimates(function: Callable[[Sequence[Any]], Any], records: Sequence[Record]) -> Record:
    """`function` of the estimates that stand at one place in every record; the rest is dropped."""
    result = {}
    for key in records[0] if records else ():
        parts: list[Any] = [record.get(key) for record in records]
        if all(is_estimate(part) for part in parts):
            result[key] = function(parts)
        elif all(isinstance(part, dict) for part in parts):
            result |= {key: inner} if (inner := _map_estimates(function, parts)) else {}
    return result
