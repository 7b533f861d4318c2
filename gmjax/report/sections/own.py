"""A question of the user's own. Its design says all that a section needs."""

from gmjax.report import readings
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import Exhibits, Path, Results, figure


def values(question: str, results: Results) -> str:
    found = (
        (path, readings.measured(results, "agents", path)) for path in _paths(results, question)
    )
    spelled = [f"{readings.label(results, path)} {figure(x['value'])}" for path, x in found if x]
    return f"For the agents: {', '.join(spelled)}." if spelled else ""


def measures(question: str, results: Results, exhibits: Exhibits) -> list[Part]:
    panels = [dots(results, [path], ": ".join(path)) for path in _paths(results, question)]
    return [Part("questions", "Your own measures", "", panels)]


def _paths(results: Results, question: str) -> list[Path]:
    return [(question, name) for name in results["design"]["questions"][question]["measures"]]
