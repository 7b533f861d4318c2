"""The goal's cue in the memory and in the policy, by the steps since it was last seen."""

from gmjax.report import findings, readings
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import AT, Exhibits, Results

_SINCE = "steps since the cue was last seen"


def when_needed(results: Results) -> str:
    template = (
        "When the cue is out of view and needed, a probe reads it from the memory in {:.0%} of "
        "episodes, where chance is 50%, and it moves {:.0%} of the action probability."
    )
    needed = AT["memory"]["needed"]
    text = findings.stated(results, template, needed["read"], needed["moved"])
    if text and (untrained := readings.measured(results, "untrained", needed["read"])):
        text += f" From an untrained network's memory it is read in {untrained['value']:.0%}."
    return text


def over_time(results: Results, exhibits: Exhibits) -> list[Part]:
    found, at = readings.outline(results), AT["memory"]["lags"]
    lags = list(found["memory"]["lags"])

    def curve(title: str, measure: str, lags: list[str], y_label: str) -> Curve | None:
        if not (series := readings.series(results, [at[x][measure] for x in lags])):  # type: ignore[literal-required]
            return None
        nulls = readings.of_agents(results, {"null edit": [at[x]["null"] for x in lags]})
        shown = nulls if measure == "moved" and any(nulls["null edit"]) else {}
        places = {lag: float(place) for place, lag in enumerate(lags)}
        return Curve(title, places, series, shown, (0.5 * (measure == "read"), 1), y_label, _SINCE)

    reading = (
        "Each episode is replayed with the goal edited at its start, and with the same actions. "
        "Once the two look alike, only the memory can tell them apart. A cue that is read and "
        "moves nothing is remembered and unused. Later points cover ranges of steps."
    )
    curves = [
        curve("Is the cue still there?", "read", [x for x in lags if x != "0"], "probe's accuracy"),
        curve("Does it move the policy?", "moved", lags, "probability moved"),
    ]
    routes = [
        dots(
            results,
            [AT["edits"][e]["routes"][x]["total_variation"] for e in found["edits"]],
            title,
            labels=list(found["edits"]),
        )
        for x, title in (("now", "By the present frame"), ("past", "By the memory"))
        if "edits" in found
    ]
    by_route = (
        "An edit of the present world, with the memory held, arrives by the frame. The memory of "
        "the edited episode, with the frame held, brings what was seen before."
    )
    return [
        Part("memory", "The cue over time", reading, curves),
        Part("routes", "By the frame or by the memory", by_route, routes),
    ]
