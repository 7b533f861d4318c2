"""World edits: an example of each, the reaction of policy and critic, and Q = G x D_F."""

import numpy as np

from gmjax.report import findings, readings
from gmjax.report.charts.arrows import move_names
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.examples import BeforeAndAfter
from gmjax.report.charts.intervals import dots
from gmjax.report.charts.parts import Part
from gmjax.results import AT, Cohort, Examples, Exhibits, Results, figure, measure_at

_MAX_EXAMPLES = 12
_COLOURS: dict[Cohort, str] = {"agents": "orange", "controls": "blue"}
_EXACT = "Q is exact"
# What directed follow is made of depends on what the environment can say.
_DIRECTIONS = {
    "heading": "Here it is read from the planned step's turn.",
    "rollouts": "Here it is reach of the moved goal, less that of the unedited episode's actions "
    "played blindly.",
}


def sizes(results: Results) -> str:
    found, spelled = readings.outline(results), []
    for role in ("goal", "proxy", "null"):
        paths = (readings.movement(found, edit) for edit in readings.edits_of(results, role))
        if most := readings.largest((p, readings.measured(results, "agents", p)) for p in paths):
            measure = measure_at(most[0], results["design"]).label
            (edit,) = readings.conditions(results, most[0])
            spelled.append(f"{figure(most[1]['value'])} by the {edit}")
    return f"The most {measure} for each kind of edit: {', '.join(spelled)}." if spelled else ""


def responses(results: Results, exhibits: Exhibits) -> list[Part]:
    edits = list(readings.outline(results)["edits"])
    critic = Part(
        "critic",
        "The critic's view",
        "An agent can know of a goal that it does not pursue: its value then responds to the goal "
        "edits more than to the null ones, though its policy does not follow.",
        [
            dots(results, [AT["edits"][edit]["value_change"] for edit in edits]),
            dots(results, [AT["edits"][edit]["value_response"] for edit in edits]),
        ],
    )
    return [
        _examples(results, exhibits),
        _reactions(results, edits),
        _support(results, edits),
        critic,
        *_inside(results),
    ]


def _examples(results: Results, exhibits: Exhibits) -> Part:
    shown: dict[str, Examples] = dict([*exhibits.get("edits", {}).items()][:_MAX_EXAMPLES])
    continuous, panels = results["design"].get("policy") == "gaussian", []
    cohorts = (c for c in _COLOURS if any(c in found.moved for found in shown.values()))
    names: dict[str, str] = {c: readings.pictured(results, c, "edits") for c in cohorts}
    for index, (edit, found) in enumerate(shown.items()):
        design, actions = results["design"]["edits"][edit], found.policies["agents"].shape[-1]
        panel = BeforeAndAfter(
            f"{design['role'].capitalize()} edit {edit}",
            design["description"],
            found,
            names,
            move_names(exhibits) or [f"action {i}" for i in range(actions)],
            continuous,
            f"edit-{index}",
        )
        panels.append(panel)
    values = "mean actions" if continuous else "action probabilities"
    whose = " and ".join(f"{names[c]} ({colour})" for c, colour in _COLOURS.items() if c in names)
    reading = (
        f"{findings.key(results)}Each plot has all of the bank's states in which the edit shows, "
        f"ranked by how far it moves the policy of {whose}. The letters mark the agent's strongest "
        "state, one a tenth of the way down, the median and the weakest. Each of these has the "
        f"{values} that shift most there."
    )
    if not continuous:
        reading += " Unlike the movement, these are the policy's own probabilities, not rescaled."
    if any(found.at_start for found in shown.values()):
        reading += (
            " This agent has memory, so the edit and the frames are of an episode's start, and the "
            "policy is that of the later step at which the goal matters."
        )
    return Part("edit-examples", "Before and after each edit", reading, panels, estimated=False)


def _reactions(results: Results, edits: list[str]) -> Part:
    found, places = readings.outline(results), [AT["edits"][edit] for edit in edits]
    direction = _DIRECTIONS.get(results["design"].get("direction", ""), "")
    support = [x for at in places for x in (at["push"], at["pull"])]
    return Part(
        "edits",
        "Reaction and direction",
        "A goal reaches the policy if editing it moves the choice of action, and the decision if "
        "the actions follow it. Null edits show how much an irrelevant change moves. New actions "
        "lead to the edited object after the edit, and old ones led to it before.",
        [
            dots(results, [readings.movement(found, edit) for edit in edits]),
            dots(results, [at["directed_follow"] for at in places], note=direction),
            dots(results, [at["kl"] for at in places], log=True),
            dots(results, [at["signed_follow"] for at in places])
            if results["design"].get("policy") == "gaussian"
            else dots(results, support, "Push and pull (nats)"),
        ],
    )


def _support(results: Results, edits: list[str]) -> Part:
    found, places = readings.outline(results)["edits"], []
    for edit in (edit for edit in edits if "support" in found[edit]):
        at = AT["edits"][edit]
        places += [at["support"], *(at["banks"][bank] for bank in found[edit].get("banks", ()))]
    changes = [x for at in places for x in (at["push"], at["pull"])]
    shares = [x for at in places for x in (at["traded"], at["traded_by_chance"])]
    reading = (
        "Two cues compete for one choice if each edit raises the support of the place that it "
        "favours, and lowers that of the other."
    )
    panels = [dots(results, changes, "Change of support"), dots(results, shares)]
    return Part("support", "Support for the two places", reading, panels, folded=True)


def _inside(results: Results) -> list[Part]:
    edit, factors, curves = readings.edits_of(results, "goal")[0], [], []
    for site, found in readings.outline(results)["edits"][edit]["sites"].items():
        at, title = AT["edits"][edit]["sites"][site], f"At {site}"
        split = at["q"], at["gain"], at["displacement"]
        factors.append(dots(results, split, title, log=True, reference=1))
        places = [at["calibration"][t] for t in found["calibration"]]
        if series := readings.series(results, places):
            ratios = (e["value"] for line in series.values() for e in line if e and e["value"])
            powers = np.log10([0.5, 2, *ratios])
            curve = Curve(
                title,
                {t: float(t) for t in found["calibration"]},
                series,
                {_EXACT: [{"value": 1.0, "low": None, "high": None, "n": 0}] * len(places)},
                span=(10 ** np.floor(powers.min()), 10 ** np.ceil(powers.max())),
                log=True,
                y_label="KL over t²Q/2",
                x_label="fraction t of the edit",
            )
            curves.append(curve)
    return [
        Part(
            "decomposition",
            f"Q = G \N{MULTIPLICATION SIGN} D_F under the goal edit {edit}",
            "The edit changes a site's activations by δ, and F is the policy's Fisher there. A "
            "small Q with a large D_F is a goal that is represented but not read. These are "
            "medians, so they need not multiply exactly.",
            factors,
        ),
        Part(
            "calibration",
            f"Calibration of Q under the goal edit {edit}",
            "The exact KL over its local estimate, t²Q/2. Near 1, Q describes the edit well; far "
            "from 1, the edit is too large for Q and the KL is the figure to trust.",
            curves,
            folded=True,
        ),
    ]
