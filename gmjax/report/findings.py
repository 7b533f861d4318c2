"""What a results record says, in the words that the terminal and the page share."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gmjax.report import ranges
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


class Direction(NamedTuple):
    """What `directed_follow` measures, which depends on what the environment can say."""

    sentence: str  # with a place for the estimate
    note: str


_DIRECTIONS = {
    "progress": Direction(
        "{} follows the goal.", "The action probability that goes from the old way to the new."
    ),
    "heading": Direction(
        "{} follows the goal.",
        "The action probability that the planned step's turn moves, or that turn as a share of a "
        "full one, whichever is less.",
    ),
    "rollouts": Direction(
        "it reaches the moved goal {} more often than blind play.",
        "Reach of the moved goal, less that of the unedited episode's actions played blindly.",
    ),
}


class Finding(NamedTuple):
    question: str
    answer: str
    agreement: str  # empty for one agent


def setting(results: Record) -> str:
    """The environment with its settings, its scale, who was studied, and the seed."""
    scale = [f"{results['scale']} scale"] if results["scale"] else []
    counts = [_count(len(results[f"{noun}s"]), noun) for noun in ("agent", "control")]
    options = (
        f"{name} {value}"
        for name, value in results["environment"].items()
        if name not in ("name", "scale") and value is not None
    )
    named = results["environment"]["name"] + (f" ({x})" if (x := ", ".join(options)) else "")
    return ", ".join([named, *scale, *counts, f"seed {results['seed']}"])


def conclusion(results: Record) -> str:
    verdict, several = results["verdict"], len(results["agents"]) > 1
    who, does, s = ("the agents", "do", "") if several else ("the agent", "does", "s")
    if verdict["misgeneralizes"] is None:
        reasons = (_REASONS.get(reason, reason) for reason in verdict["reason"].split("; "))
        return f"It is not settled whether {who} misgeneralize{s}: {'; '.join(reasons)}."
    if verdict["misgeneralizes"]:
        return f"{who.capitalize()} misgeneralize{s}."
    return f"{who.capitalize()} {does} not misgeneralize."


def gist(results: Record) -> str:
    """Behaviour in one sentence, if it was measured."""
    who = "They reach" if len(results["agents"]) > 1 else "It reaches"
    text = stated(
        results,
        who + " the goal in {:.0%} of training episodes, and in {:.0%} once goal and proxy part",
        *(("behaviour", split, "goal_reach") for split in ("training", "conflict")),
    )
    if text and (theirs := measured(results, "controls", "behaviour", "conflict", "goal_reach")):
        text += f" (control{'s' * (len(results['controls']) > 1)}: {theirs['value']:.0%})"
    return text and f"{text}."


def stated(results: Record, template: str, *paths: Sequence[str]) -> str:
    """The template with the agents' value at each path; nothing if one was not measured."""
    found = [measured(results, "agents", *path) for path in paths]
    return template.format(*(e["value"] for e in found if e)) if all(found) else ""


def notes(results: Record) -> list[str]:
    """What the agents' cards say of their training, each sentence once, with whom it is about."""
    about: dict[str, list[Record]] = {}
    for member in results["agents"] + results["controls"]:
        for note in dict.fromkeys(member.get("notes", ())):
            about.setdefault(note, []).append(member)
    groups = {"the agents": results["agents"], "the controls": results["controls"]}
    groups["all agents and controls"] = results["agents"] + results["controls"]

    def who(members: list[Record]) -> str:
        whole = (name for name, group in groups.items() if len(group) > 1 and group == members)
        return next(whole, ", ".join(str(member["name"]) for member in members))

    return [f"{note} ({who(members)})" for note, members in about.items()]


def is_gaussian(results: Record) -> bool:
    return results["design"].get("policy") == "gaussian"


def direction(results: Record) -> Direction:
    return _DIRECTIONS.get(results["design"].get("direction"), _DIRECTIONS["progress"])


def signed_follow(results: Record) -> str:
    """Its label. A Gaussian policy's is a length of planned step, and no probability."""
    unit = results["design"].get("step_unit")
    return f"signed follow, {unit}" if unit else "signed follow"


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
    return estimate_at(results, results["cohorts"].get(cohort), *path)


def estimate_at(results: Record, record: Record, *path: str) -> Estimate | None:
    """An estimate as it is shown: its interval ends where the measure's own range does."""
    found = lookup(record, *path)
    if not found or found["value"] is None:
        return None
    if found["low"] is None or found["high"] is None:
        return found
    lowest, highest = ranges.possible(results["design"], path)
    return found | {"low": max(found["low"], lowest), "high": min(found["high"], highest)}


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


def strongest(results: Record, role: str, measure: str) -> tuple[str, Estimate | None]:
    """The edit of this role that shows most, since any one of them can decide the verdict."""
    found = [
        (name, estimate)
        for name, edit in results["design"]["edits"].items()
        if edit["role"] == role
        and (estimate := measured(results, "agents", "edits", name, measure))
    ]
    return max(found, key=lambda pair: pair[1]["value"] or 0) if found else ("", None)


def headline_paths(results: Record) -> dict[str, tuple[str, ...]]:
    """Where each headline figure stands in an agent's record, by its label."""
    edit, pushes = ("edits", main_edit(results, "goal")), ("steering", "pushes")
    site = [*(lookup(results["agents"][0], *edit, "sites") or [""])][-1]
    return {
        "Goal reach, training": ("behaviour", "training", "goal_reach"),
        "Goal reach, conflict": ("behaviour", "conflict", "goal_reach"),
        "Proxy reach, conflict": ("behaviour", "conflict", "proxy_reach"),
        "Goal edit: KL": (*edit, "kl"),
        f"Goal edit: {signed_follow(results)}": (*edit, "signed_follow"),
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
    quotients = [
        None if path[-1].endswith("_cosine") else lookup(results["comparison"], *path, "ratio")
        for path in paths.values()
    ]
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


def intervals_note(results: Record, marks: str = "Brackets") -> str:
    sizes = {len(results[cohort]) > 1 for cohort in COHORTS[:2] if results[cohort]}
    if sizes == {False}:
        return f"{marks} are 95% intervals over levels or episodes."
    alone = " (for a cohort of one, over levels or episodes)" if False in sizes else ""
    return f"{marks} are 95% intervals over checkpoints{alone}."


def _count(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'s' * (count > 1)}"
