"""Every estimate of a diagnosis as a row of one table."""

from typing import TypedDict

from gmjax.results.diagnoses import COHORTS, Results
from gmjax.results.estimates import Estimate
from gmjax.results.keys import Path, contrast_at, declared_at, estimates_in
from gmjax.results.measures import Each


class Row(TypedDict):
    cohort: str  # "agents", "controls", "untrained", or "ratio" or "difference" of the first two
    member: int | None  # its place in the cohort; None for a cohort's mean or a comparison
    agent: str
    question: str
    condition: str  # the split, edit, push and so on; several are joined by "/"
    site: str
    dose: float | None
    measure: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    unit: str


def estimate_rows(results: Results) -> list[Row]:
    """Each network's estimates, each cohort's means, then the agents against the controls."""
    rows: list[Row] = []
    for cohort in COHORTS:
        records = [(index, member["name"], member) for index, member in enumerate(results[cohort])]
        for index, name, record in [*records, (None, "", results["cohorts"][cohort])]:
            rows += [_row(results, *found, cohort, index, name) for found in estimates_in(record)]
    for path, _ in estimates_in(results["cohorts"]["agents"]):
        if contrast := contrast_at(results, path):
            rows.append(_row(results, path, contrast["difference"], "difference", None, ""))
            if ratio := contrast.get("ratio_interval"):
                rows.append(_row(results, path, ratio, "ratio", None, "") | {"unit": ""})
    return [row for row in rows if row["value"] is not None]


def _row(
    results: Results, path: Path, estimate: Estimate, cohort: str, member: int | None, agent: str
) -> Row:
    pattern, measure = declared_at(path, results["design"])
    steps = list(zip(pattern, path, strict=True))[1:]
    names = {kind.name: step for kind, step in steps if isinstance(kind, Each)}
    words = [step for kind, step in steps if not isinstance(kind, Each)]
    site, dose = names.pop("site", ""), names.pop("dose", None)
    return {
        "cohort": cohort,
        "member": member,
        "agent": agent,
        "question": path[0],
        "condition": "/".join(names.values()),
        "site": site,
        "dose": None if dose is None else float(dose),
        "measure": ".".join(words[words[0] == "sites" and len(words) > 1 :]),
        **estimate,
        "unit": measure.unit,
    }
