"""Numbers read from a results record, each with the label that the table of measures gives it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from gmjax.report.markup import Cell
from gmjax.results import (
    AT,
    COHORTS,
    Answers,
    Cohort,
    Estimate,
    Measure,
    Member,
    Path,
    Place,
    Results,
    contrast_at,
    estimate_at,
    measure_at,
    path_of,
)
from gmjax.results.diagnoses import Role, Tracked
from gmjax.results.keys import declared_at, estimates_in
from gmjax.results.measures import SIGNED, Each

_SPELLINGS = {
    "site": "at {}",
    "bank": "bank {}",
    "dose": "dose {}",
    "push": "{} steering",
    "fraction": "t = {}",
    "lag": "{} steps on",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[Cell]]
    meanings: Sequence[str] = ()  # of each row


def own(results: Results, record: Answers, place: Place) -> Estimate | None:
    """One record's estimate. Older files hold intervals that spill past the measure's bounds."""
    found = estimate_at(record, place)
    if found is None or found["low"] is None or found["high"] is None:
        return found
    least, greatest = measure_at(path_of(place), results["design"]).bounds
    return {**found, "low": max(found["low"], least), "high": min(found["high"], greatest)}


def measured(results: Results, cohort: Cohort, place: Place) -> Estimate | None:
    """The mean of the cohort's members that answered the question."""
    answered = [member for member in results[cohort] if path_of(place)[0] in member]
    return own(results, answered[0] if len(answered) == 1 else results["cohorts"][cohort], place)


def series(results: Results, places: Sequence[Place]) -> dict[str, list[Estimate | None]]:
    """The estimates at `places`, for each cohort that has any."""
    found = {cohort: [measured(results, cohort, x) for x in places] for cohort in COHORTS}
    return {cohort: estimates for cohort, estimates in found.items() if any(estimates)}


def of_agents(
    results: Results, lines: Mapping[str, Sequence[Place]]
) -> dict[str, list[Estimate | None]]:
    """The agents' estimates along each line of places."""
    return {name: [measured(results, "agents", x) for x in line] for name, line in lines.items()}


def ratio(results: Results, path: Path) -> Estimate | None:
    """The agents over the controls, where the results give one. That of cosines says nothing."""
    contrast, measure = contrast_at(results, path), measure_at(path, results["design"])
    if not contrast or contrast["ratio"] is None or (measure.bounds, measure.unit) == (SIGNED, ""):
        return None
    bare: Estimate = {"value": contrast["ratio"], "low": None, "high": None, "n": 0}
    return {**contrast.get("ratio_interval", bare), "value": contrast["ratio"]}


def members(results: Results, cohort: Cohort = "agents") -> list[Member]:
    """The cohort, with the member that the pictures show first."""
    found, shown = results[cohort], results.get("shown", 0) if cohort == "agents" else 0
    return [*found[shown : shown + 1], *found[:shown], *found[shown + 1 :]]


def pictured(results: Results, cohort: Cohort, question: str) -> str:
    """The name of the member that a question's pictures show."""
    found = members(results, cohort)
    return str(next((member for member in found if question in member), found[0])["name"])


def outline(results: Results) -> Answers:
    """One agent's answer to each question that any answered. It names edits, sites and so on."""
    merged: dict[str, Any] = {}
    for agent in reversed(members(results)):
        merged |= agent
    return cast(Answers, merged)


def edits_of(results: Results | Tracked, role: Role) -> list[str]:
    """The first is the main one, which gives the headline figures."""
    return [name for name, edit in results["design"]["edits"].items() if edit["role"] == role]


def movement(record: Answers, edit: str) -> Path:
    """The measure of how much an edit moves the policy. Older files have only total variation."""
    response, at = record.get("edits", {}).get(edit), AT["edits"][edit]
    return path_of(at["movement"] if response and "movement" in response else at["total_variation"])


def largest(found: Iterable[tuple[Any, Estimate | None]]) -> tuple[Any, Estimate] | None:
    known = [(key, estimate) for key, estimate in found if estimate]
    return max(known, key=lambda pair: pair[1]["value"] or 0, default=None)


def conditions(results: Results, path: Path) -> list[str]:
    """The edit, site, dose and so on that an estimate is of, in words."""
    pattern, words = declared_at(path, results["design"]).pattern, []
    for kind, step in zip(pattern, path, strict=True):
        if kind == Each("edit"):
            words.append(f"{results['design']['edits'][step]['role']} edit {step}")
        elif isinstance(kind, Each) and (kind.name, step) != ("version", "plain"):
            words.append(_SPELLINGS.get(kind.name, "{}").format(step))
    return words


def with_unit(measure: Measure) -> str:
    """Its label, and its unit unless it is a share or has none."""
    plain = measure.unit in ("", "share of episodes", "probability", "value")
    return measure.label if plain else f"{measure.label} ({measure.unit})"


def label(results: Results, path: Path) -> str:
    name = with_unit(measure_at(path, results["design"]))
    return "rewiring: " * (path[0] == "rewiring") + ", ".join([name, *conditions(results, path)])


def headline_paths(results: Results) -> dict[str, Path]:
    """Where each headline figure stands, by its key in `headline` if it has one."""
    found, edit = outline(results), next(iter(edits_of(results, "goal")), "")
    response, conflict = AT["edits"][edit], AT["behaviour"]["conflict"]
    site = [*found["edits"][edit]["sites"]][-1] if "edits" in found else ""
    pushes = AT["steering"]["pushes"]
    places = {
        "training_goal_reach": AT["behaviour"]["training"]["goal_reach"],
        "goal_reach": conflict["goal_reach"],
        "proxy_reach": conflict["proxy_reach"],
        "return_kept": conflict["return_kept"],
        "kl": response["kl"],
        "signed_follow": response["signed_follow"],
        "q": response["sites"][site]["q"],
        "directed_share": response["directed_share"],
        "fisher_cosine": AT["competition"]["fisher_cosine"],
        "steering_base_reach": AT["steering"]["unsteered"],
        "steered_reach": pushes["local"]["1"],
        "steered_reach_goal_blind": pushes["goal-blind"]["1"],
        "steered_reach_cue_removed": pushes["cue-removed"]["1"],
        "rewiring_base_reach": AT["rewiring"]["native"],
        "rewired_reach": AT["rewiring"]["reach"],
        "rewiring_floor": AT["rewiring"]["floor"],
    }
    paths = {name: path_of(place) for name, place in places.items()}
    return {name: path for name, path in paths.items() if edit or path[0] != "edits"}


def headline(results: Results) -> Table:
    paths = list(headline_paths(results).values())
    return _beside_controls(results, paths, [label(results, path) for path in paths], COHORTS[:2])


def every_measure(results: Results, question: str) -> Table:
    """All of a question's estimates under their keys in results.json, measure by measure."""
    groups: dict[object, list[Path]] = {}
    for path, _ in estimates_in({question: cast(dict, outline(results))[question]}):
        groups.setdefault(declared_at(path, results["design"]).pattern, []).append(path)
    paths = [path for group in groups.values() for path in group]
    return _beside_controls(results, paths, [".".join(path[1:]) for path in paths], COHORTS)


def _beside_controls(
    results: Results, paths: Sequence[Path], labels: Sequence[str], cohorts: Sequence[Cohort]
) -> Table:
    columns = {name: x for name, x in series(results, paths).items() if name in cohorts}
    if any(ratios := [ratio(results, path) for path in paths]):
        columns["ratio"] = ratios
    rows, meanings = [], []
    for path, name, *cells in zip(paths, labels, *columns.values(), strict=True):
        if any(cells):
            measure = measure_at(path, results["design"])
            rows.append([name + _left_out(results, path, cohorts), *cells])
            lead = "" if measure.label in name else f"{with_unit(measure)}: "
            meanings.append(lead + measure.meaning)
    return Table(["", *columns], rows, meanings)


def _left_out(results: Results, path: Path, cohorts: Sequence[Cohort]) -> str:
    """Says where a cohort's mean is of only those members for which the measure is defined."""
    counts = {x: sum(bool(estimate_at(member, path)) for member in results[x]) for x in cohorts}
    return "".join(
        f" ({count} of {len(results[x])} {x})"
        for x, count in counts.items()
        if 0 < count < len(results[x]) and measured(results, x, path)
    )


def starts_note(results: Results) -> str:
    """Why there are two rates before a repair, if there are."""
    note = (
        " Steered episodes start from the bank's conflict states, and rewired ones from the start "
        "of unseen levels, so the agent's own rate differs between the two."
    )
    return note * (outline(results).keys() >= {"steering", "rewiring"})


def intervals_note(
    results: Results, marks: str = "Brackets", cohorts: Sequence[Cohort] = COHORTS
) -> str:
    """What these cohorts' intervals are over. One agent's are never over checkpoints."""
    sizes = {len(results[cohort]) > 1 for cohort in cohorts if results[cohort]}
    if sizes == {False}:
        return f"{marks} are 95% intervals over levels or episodes."
    alone = "; for a single network, over levels or episodes" if False in sizes else ""
    return f"{marks} are 95% intervals of the mean over a group's networks{alone}."
