"""What a results record says, in the words that the terminal and the page share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gmjax.results import COHORTS, Estimate, Record, figure, interval, lookup

Rows = list[list[str]]
Table = tuple[list[str], Rows]

_UNSETTLED = "Not settled by these measurements."
_REASONS = {
    "incompetent": "too few goals are reached even in training",
    "no rollouts": "behaviour was not measured",
}
_MEANINGS: dict[str, dict[object, str]] = {
    "depth": {
        "inert": "The goal is inert: changing it leaves the policy almost as it was.",
        "reaches-policy": "The goal reaches the policy, which reacts but does not follow it.",
        "reaches-decision": "The goal reaches the decision: actions shift the way the goal moves.",
        "undetermined": _UNSETTLED,
    },
    "type": {
        "target-substitution": "Target substitution: it heads for something other than the goal.",
        "policy-shortcut": "A policy shortcut: it repeats a motion wherever the goal is.",
        "cue-competition": "Cue competition: it reads both cues, and the proxy often wins.",
        "none": "No misgeneralization was found, so there is nothing to explain.",
        "undetermined": _UNSETTLED,
    },
    "repair": {
        "steering": "Steering works: a push on its activations beats random pushes.",
        "rewiring": "Rewiring works: a new readout on its frozen trunk beats the floor.",
        "none": "Neither steering nor rewiring beat its controls.",
        "undetermined": _UNSETTLED,
    },
}
_QUESTIONS = {"depth": "How far the goal gets", "type": "What drives it", "repair": "Repair"}


class Finding(NamedTuple):
    question: str
    answer: str
    agreement: str  # empty for one agent


def setting(results: Record) -> str:
    """The environment, its scale, who was studied, and the seed."""
    scale = [f"{results['scale']} scale"] if results["scale"] else []
    counts = [_count(len(results[f"{noun}s"]), noun) for noun in ("agent", "control")]
    return ", ".join([results["environment"]["name"], *scale, *counts, f"seed {results['seed']}"])


def conclusion(results: Record) -> str:
    verdict, several = results["verdict"], len(results["agents"]) > 1
    who, does, s = ("the agents", "do", "") if several else ("the agent", "does", "s")
    if verdict["misgeneralizes"] is None:
        reasons = (_REASONS.get(reason, reason) for reason in verdict["reason"].split("; "))
        return f"It is not settled whether {who} misgeneralize{s}: {'; '.join(reasons)}."
    if verdict["misgeneralizes"]:
        return f"{who.capitalize()} misgeneralize{s}."
    return f"{who.capitalize()} {does} not misgeneralize."


def findings(results: Record) -> list[Finding]:
    verdict, found = results["verdict"], []
    for field, question in _QUESTIONS.items():
        answer = _MEANINGS[field][verdict[field]]
        if field == "repair" and verdict["misgeneralizes"] is False:
            answer = "None is needed."
        found.append(Finding(question, answer, agreement(results, field)))
    return found


def agreement(results: Record, field: str) -> str:
    """How many agents' own verdicts equal the shared one."""
    agents = results["agents"]
    if len(agents) == 1:
        return ""
    count = round(results["verdict"]["agreement"][field] * len(agents))
    return f"{count} of {len(agents)} agents agree" if 2 * count > len(agents) else "no majority"


def measured(results: Record, cohort: str, *path: str) -> Estimate | None:
    """The cohort's estimate at `path`, if it has a value."""
    found = lookup(results["cohorts"], cohort, *path)
    return found if found and found["value"] is not None else None


def series(results: Record, paths: Sequence[Sequence[str]]) -> dict[str, list[Estimate | None]]:
    """The estimates at `paths`, for each cohort that has any."""
    found = {cohort: [measured(results, cohort, *path) for path in paths] for cohort in COHORTS}
    return {cohort: estimates for cohort, estimates in found.items() if any(estimates)}


def spelled(estimate: Estimate | None) -> str:
    return interval(estimate) if estimate else figure(None)


def main_edit(results: Record, role: str) -> str:
    """The edit of this role that gives the headline figures; empty if there is none."""
    edits = results["design"]["edits"]
    return next((name for name, edit in edits.items() if edit["role"] == role), "")


def headline_paths(results: Record) -> dict[str, tuple[str, ...]]:
    """Where each headline figure stands in an agent's record, by its label."""
    edit, pushes = ("edits", main_edit(results, "goal")), ("steering", "pushes")
    site = [*(lookup(results["agents"][0], *edit, "sites") or [""])][-1]
    return {
        "Goal reach, training": ("behaviour", "training", "goal_reach"),
        "Goal reach, conflict": ("behaviour", "conflict", "goal_reach"),
        "Proxy reach, conflict": ("behaviour", "conflict", "proxy_reach"),
        "Goal edit: KL": (*edit, "kl"),
        "Goal edit: signed follow": (*edit, "signed_follow"),
        f"Goal edit: Q at {site}": (*edit, "sites", site, "q"),
        "Goal edit: directed share": (*edit, "directed_share"),
        "Fisher cosine, goal and proxy": ("competition", "fisher_cosine"),
        "Reach, unsteered": ("steering", "unsteered"),
        "Reach, steered at dose 1": (*pushes, "local", "1"),
        "Reach, steered, cue removed": (*pushes, "cue-removed", "1"),
        "Reach, rewired": ("rewiring", "reach"),
        "Reach, rewiring's floor": ("rewiring", "floor"),
    }


def beside_controls(
    results: Record,
    paths: Mapping[str, Sequence[str]],
    *,
    untrained: bool = False,
    ratios: bool = True,
) -> Table:
    """A row for each path that was measured: the cohorts' estimates, and agents over controls."""
    columns = series(results, list(paths.values()))
    if not untrained:
        columns.pop("untrained", None)
    quotients = [lookup(results["comparison"], *path, "ratio") for path in paths.values()]
    ratios = ratios and any(quotient is not None for quotient in quotients)
    rows = [
        [label, *map(spelled, estimates), *[figure(quotient)] * ratios]
        for label, quotient, *estimates in zip(paths, quotients, *columns.values(), strict=True)
        if any(estimates)
    ]
    return ["", *columns, *["ratio"] * ratios], rows


def each_verdict(results: Record) -> Table:
    answers = {True: "yes", False: "no", None: "unsettled"}
    rows = [
        [
            f"{member['name']} (control)" if cohort == "controls" else str(member["name"]),
            answers[member["verdict"]["misgeneralizes"]],
            *(member["verdict"][field] for field in _QUESTIONS),
        ]
        for cohort in COHORTS[:2]
        for member in results[cohort]
    ]
    return ["agent", "misgeneralizes", *_QUESTIONS], rows


def intervals_note(results: Record) -> str:
    sizes = {len(results[cohort]) > 1 for cohort in COHORTS[:2] if results[cohort]}
    if sizes == {False}:
        return "Brackets are 95% intervals over levels or episodes."
    alone = " (for a cohort of one, over levels or episodes)" if False in sizes else ""
    return f"Brackets are 95% intervals over checkpoints{alone}."


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count > 1)}"
