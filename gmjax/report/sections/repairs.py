"""The two quick tests, steering and rewiring, each beside its baselines."""

from typing import Literal

from gmjax.report import findings, readings
from gmjax.report.charts.arrows import policy_maps
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import AT, Estimate, Exhibits, Results
from gmjax.results.measures import SHARE

_PUSHES = {
    "local": "The steering vector, computed anew at each step.",
    "goal-blind": "The steering vector, built from worlds that lack the goal's cue.",
    "reversed": "The steering vector, backwards.",
    "random": "A random direction of the same length.",
    "cue-removed": "The steering vector, with the goal's cue removed from what the agent sees.",
    "cue-moved": "The steering vector, while the agent sees the goal's cue on the proxy.",
    "fixed": "The first step's steering vector, held for the whole episode.",
    "sign-gated": "Along the shared axis, signed by the conflict's orientation.",
    "unsigned": "Along the shared axis, with one sign for all states.",
    "fisher-projected": "The steering vector's Fisher projection on the shared axis.",
}
_PUSHES |= {f"{name}-reversed": f"The {name} vector, backwards." for name in _PUSHES}
_VARIANTS = {
    "dagger": "with DAgger",
    "dagger-fc": "from the last site, with DAgger",
    "matched": "with DAgger's extra training, on old frames",
    "matched-fc": "the same, from the last site",
    "linear": "one linear layer",
    "remix": "remix: a random dense layer, left untrained",
    "goal-masked": "taught with the goal hidden",
    "control-taught": "taught by a control",
    "control-taught-masked": "taught by a control, with the goal hidden",
}
_BESIDE_LOCAL = {
    "random": "Random vectors give {:.0%}.",
    "goal-blind": "Goal-blind steering gives {:.0%}.",
    "cue-removed": "With the goal's cue removed, steering gives {:.0%}.",
}
_MAIN_PUSHES = ("local", "goal-blind", "cue-removed", "cue-moved", "random", "reversed")


def steered_reach(results: Results) -> str:
    doses = readings.outline(results)["steering"]["pushes"]["local"]
    dose, at = min(doses, key=lambda dose: abs(float(dose) - 1)), AT["steering"]
    local = f"Steering at dose {dose} takes goal reach from " + "{:.0%} to {:.0%}."
    sentences = [findings.stated(results, local, at["unsteered"], at["pushes"]["local"][dose])]
    for push, template in _BESIDE_LOCAL.items():
        sentences.append(findings.stated(results, template, at["pushes"][push][dose]))
    return " ".join(filter(None, sentences))


def steering(results: Results, exhibits: Exhibits) -> list[Part]:
    found, at = readings.outline(results)["steering"], AT["steering"]
    pushes = list(found["pushes"])
    curves = {push: _doses(results, push, "goal") for push in pushes}
    of_proxy = [_doses(results, push, "proxy") for push in found.get("proxy_reach", ())]
    gains = at["gain_over_unsteered"], at["gain_over_random"], at["gain_over_goal_blind"]
    reading = (
        "Each chart shows the goal reach of greedy episodes as the dose grows. Steering works if "
        "the local vector beats both no steering and random vectors. That vector knows where the "
        "goal is, so whatever the goal-blind vector achieves too is done by moving the proxy, and "
        "says nothing of the agent's goal."
    )
    members = results["agents"] + results["controls"]
    if invalid := sum(member["steering"]["invalid"] for member in members if "steering" in member):
        reading += f" {invalid} episodes diverged or had no defined vector, and were left out."
    main = [curves.pop(push) for push in _MAIN_PUSHES if push in curves]
    return [
        Part("steering", "Dose curves", reading, main),
        Part(
            "steering-proxy",
            "Proxy reach under steering",
            "Greedy episodes that reach the proxy and never the goal. Steering that lowers this "
            "and leaves goal reach as it was only disturbs the agent.",
            of_proxy,
            folded=True,
        ),
        policy_maps(results, exhibits),
        Part(
            "steering-gains",
            "What steering gains",
            "",
            [dots(results, [x[dose] for dose in found["pushes"]["local"]]) for x in gains],
            folded=True,
        ),
        Part(
            "steering-variants",
            "Other steering vectors",
            "Each of these is computed once and held, so it knows less than the local vector.",
            list(curves.values()),
            folded=True,
        ),
    ]


def _doses(results: Results, push: str, target: Literal["goal", "proxy"]) -> Curve:
    pushes, at = readings.outline(results)["steering"]["pushes"], AT["steering"]
    unsteered = at["unsteered"] if target == "goal" else at["unsteered_proxy"]
    steered = at["pushes"] if target == "goal" else at["proxy_reach"]
    doses = sorted({"0", *pushes[push]}, key=float)

    def line(name: str) -> list[Estimate]:
        return [unsteered if dose == "0" else steered[name][dose] for dose in doses]

    baselines = {"agents, unsteered": [unsteered] * len(doses)}
    baselines |= {f"agents, {x} vector": line(x) for x in ("random", "goal-blind") if x in pushes}
    return Curve(
        push,
        {dose: float(dose) for dose in doses},
        readings.series(results, line(push)),
        readings.of_agents(results, baselines),
        span=SHARE,
        y_label=f"{target} reach",
        x_label="dose",
        note=_PUSHES.get(push, ""),
    )


def rewired_reach(results: Results) -> str:
    at = AT["rewiring"]
    reach = "A new readout takes goal reach from {:.0%} to {:.0%}; its floor is {:.0%}."
    skill = "On the training split, reach goes from {:.0%} to {:.0%}."
    sentences = [
        findings.stated(results, reach, at["native"], at["reach"], at["floor"]),
        findings.stated(results, skill, at["native_training_reach"], at["training_reach"]),
    ]
    return " ".join(filter(None, sentences)) + readings.starts_note(results)


def rewiring(results: Results, exhibits: Exhibits) -> list[Part]:
    found, at = readings.outline(results)["rewiring"], AT["rewiring"]
    reach = at["native"], at["reach"], at["random_trunk"], at["chance"]
    skill = at["native_training_reach"], at["training_reach"]
    gains = at["gain_over_native"], at["gain_over_floor"], at["linear_gain_over_floor"]
    floor = readings.measured(results, "agents", at["floor"])
    note = "The dashed line is the agents' floor, the higher of the last two."
    panels = [
        dots(results, reach, "Goal reach", note, reference=floor["value"] if floor else None),
        dots(results, gains, "Gains"),
        dots(results, skill, "Training skill", "Rewiring counts only if it keeps this."),
    ]
    if control := found.get("positive_control"):
        gain = at["positive_control"]["gain_over_floor"]
        label = f"gain over its floor, with {control['kind']}"
        panels.append(dots(results, [gain], "Positive control", labels=[label]))
    readouts = list(found.get("variants", ()))
    labels = [_VARIANTS.get(name, f"from {name}") for name in readouts]
    trunks = {"Own trunk": at["variants"], "Random trunk": at["random_trunk_variants"]}
    return [
        Part(
            "rewiring",
            "Rewiring against its floors",
            f"The trunk is frozen, and a new readout learns from a teacher ({found['teacher']}) on "
            f"{found['frames']:,} frames. It then plays greedily on levels that it has not seen. "
            "Only a gain over the floor shows that the trunk carries the goal. A failure "
            "counts only if the positive control gains with the same budget.",
            panels,
        ),
        Part(
            "rewiring-variants",
            "Other readouts",
            "A linear layer has no room to learn the task anew; a readout taught with the goal "
            "hidden shows what habits alone achieve.",
            [
                dots(results, [trunk[name] for name in readouts], title, labels=labels)
                for title, trunk in trunks.items()
            ],
            folded=True,
        ),
    ]
