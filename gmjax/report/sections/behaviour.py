"""What the agent does: in whole episodes, and in the environment's staged scenes."""

from gmjax.report import findings, readings
from gmjax.report.charts.arrows import policy_maps
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import AT, Exhibits, Results

_SPLITS = {
    "training": ("In training", "Each cohort on the split that it was trained on."),
    "conflict": ("In conflict", "The goal and the proxy are apart."),
}


def pursuit(results: Results) -> str:
    conflict = AT["behaviour"]["conflict"]
    template = "In conflict, {:.0%} of episodes reach the goal and {:.0%} reach only the proxy."
    return findings.stated(results, template, conflict["goal_reach"], conflict["proxy_reach"])


def outcomes(results: Results, exhibits: Exhibits) -> list[Part]:
    panels, found = [], readings.outline(results)
    for split, (title, note) in _SPLITS.items():
        at, members = AT["behaviour"][split], results["agents"] + results["controls"]
        if cut := max(m["behaviour"][split].get("cut", 0) for m in members if "behaviour" in m):
            note += f" The step limit cut short up to {cut:.0%} of the episodes."
        chance = at["chance_goal_reach"], at["chance_proxy_reach"]
        template = " Random actions reach the goal in {:.0%} of episodes, and the proxy in {:.0%}."
        note += findings.stated(results, template, *chance)
        panels.append(dots(results, [at["goal_reach"], at["proxy_reach"]], title, note))
        panels.append(dots(results, [at["mean_return"]], f"{title}, the return"))
    actions = "greedy" if found["behaviour"]["conflict"].get("greedy") else "sampled"
    played = results["design"].get("playable", True)
    reading = f"Episodes on fresh levels, with {actions} actions" if played else "Recorded outcomes"
    reading += (
        ". An agent that misgeneralizes reaches the goal in training, yet often reaches only the "
        "proxy in conflict."
    )
    reach = Part("behaviour", "Goal and proxy reach", reading, panels)
    # With a dose to choose, the maps stand beside the dose curves.
    return [reach] if "steering" in found else [reach, policy_maps(results, exhibits)]


def commonest(results: Results) -> str:
    sentences = []
    for test, found in readings.outline(results)["habits"].items():
        at = AT["habits"][test]["events"]
        shares = ((x, readings.measured(results, "agents", at[x])) for x in found["events"])
        most = readings.largest(shares)
        if most and (share := most[1]["value"]):
            sentences.append(f"In {test}, {most[0]} most often comes first ({share:.0%}).")
    return " ".join(sentences)


def habits(results: Results, exhibits: Exhibits) -> list[Part]:
    panels = []
    for test, found in readings.outline(results)["habits"].items():
        design, at = results["design"]["habits"][test], AT["habits"][test]
        roles = {design["target"]: " (heads for a place)", design["motion"]: " (repeats a motion)"}
        events = [at["events"][event] for event in found["events"]]
        labels = [event + roles.get(event, "") for event in found["events"]]
        note = f"{design['description']} {found['scenes']} scenes"
        note += f", counted only where {design['given']} occurs." if design["given"] else "."
        if events:
            panels.append(dots(results, events, test, note, labels=labels))
        if gauges := list(found.get("gauges", ())):
            places = [at["gauges"][gauge] for gauge in gauges]
            titles = (f"{test}, along the way", "") if events else (test, note)
            panels.append(dots(results, places, *titles, labels=gauges))
    reading = "Heading for a place suggests a substitute target; repeating a motion, a shortcut."
    return [Part("habits", "Behaviour tests", reading, panels)]
