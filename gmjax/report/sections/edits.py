"""World edits: an example of each, the policy's reaction, and Q = G x D_F."""

import numpy as np

from gmjax.report import findings
from gmjax.report.charts import pictures
from gmjax.report.charts.arrows import move_names
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.galleries import Example, Shift
from gmjax.report.charts.intervals import RATE, dots
from gmjax.report.charts.parts import Part
from gmjax.report.markup import Html, folded, table, tag
from gmjax.results import COHORTS, Exhibits, Record, lookup

_MAX_EXAMPLES = 12
_FACTORS = {"Q": "q", "G": "gain", "D_F": "displacement"}
_INSIDE = _FACTORS | {"mean sensitivity": "mean_sensitivity", "selection": "selection"}
_EXACT = "Q is exact"


def sizes(results: Record) -> str:
    moved = [
        f"{role} {found['value']:.0%} ({edit})"
        for role in ("goal", "proxy", "null")
        for edit, found in [findings.strongest(results, role, "total_variation")]
        if found
    ]
    return f"The most action probability that an edit moves: {', '.join(moved)}." if moved else ""


def responses(results: Record, exhibits: Exhibits) -> list[Part]:
    edits = list(results["agents"][0]["edits"])[:_MAX_EXAMPLES]
    examples = Part(
        "edit-examples",
        "Before and after each edit",
        "Each edit changes one thing in the world. This is the bank's first state where it "
        "applies, with the actions that shift most: hollow before, full after.",
        [_example(results, edit, exhibits) for edit in edits],
    )
    return [examples, _reactions(results), _decomposition(results), _calibration(results)]


def _title(results: Record, edit: str) -> str:
    return f"{edit} ({results['design']['edits'][edit]['role']} edit)"


def _example(results: Record, edit: str, exhibits: Exhibits) -> Example | None:
    shifts = []
    for cohort in COHORTS[:2]:
        policy = lookup(exhibits, "edits", cohort, f"{edit}/policy")
        if policy is None:
            continue
        # Actions that make one move are counted together.
        moves = move_names(exhibits) or [f"action {i}" for i in range(policy.shape[1])]
        names = list(dict.fromkeys(moves))
        values = np.stack([policy[:, np.equal(moves, name)].sum(axis=1) for name in names], axis=1)
        shifts.append(Shift(results[cohort][0]["name"], cohort, names, values))
    if not shifts:
        return None
    frames = lookup(exhibits, "edits", "agents", f"{edit}/frames")
    return Example(
        _title(results, edit),
        results["design"]["edits"][edit]["description"],
        None if frames is None else pictures.visible(frames),
        shifts,
        probabilities=not findings.is_gaussian(results),
    )


def _reactions(results: Record) -> Part:
    edits = results["agents"][0]["edits"]

    def paths(measure: str) -> dict[str, tuple[str, ...]]:
        return {_title(results, edit): ("edits", edit, measure) for edit in edits}

    moved = "The total variation between the policy before and after."
    directed = findings.direction(results).note
    panels = [
        dots(results, "Probability moved", paths("total_variation"), RATE, note=moved),
        dots(results, "Directed follow", paths("directed_follow"), reference=0, note=directed),
        dots(results, "KL, in nats", paths("kl"), log=True),
    ]
    if findings.is_gaussian(results):
        title = findings.signed_follow(results).replace("signed", "Signed", 1)
        note = "How much further the planned step goes toward the edited object."
        panels.append(dots(results, title, paths("signed_follow"), reference=0, note=note))
    else:
        support = {
            f"{edit}: {label}": ("edits", edit, name)
            for edit in edits
            for name, label in (("push", "push on the new actions"), ("pull", "pull on the old"))
        }
        note = "Change in log support."
        panels.append(dots(results, "Push and pull", support, reference=0, note=note))
    caution = (
        "The ratio is the agents' mean over the controls'. It is fragile, since a very sharp "
        "control makes any agent's KL look small: read direction before size."
    )
    return Part(
        "edits",
        "Reaction and direction",
        "A goal reaches the policy if editing it moves action probability, and the decision if "
        "the actions follow it. Null edits show how much an irrelevant change moves.",
        panels,
        tables=folded(
            "Every measure, edit by edit",
            tag("p.reading", caution) if results["controls"] else "",
            *(_measures(results, edit) for edit in edits),
        ),
    )


def _goal_sites(results: Record) -> tuple[str, Record]:
    edit = findings.main_edit(results, "goal")
    return edit, results["agents"][0]["edits"][edit]["sites"]


def _decomposition(results: Record) -> Part:
    edit, sites = _goal_sites(results)
    panels = []
    for site in sites:
        paths = {label: ("edits", edit, "sites", site, name) for label, name in _FACTORS.items()}
        panels.append(dots(results, f"At {site}", paths, log=True, reference=1))
    return Part(
        "decomposition",
        f"Q = G \N{MULTIPLICATION SIGN} D_F under {edit}",
        "Q is how strongly the policy reads the change in its activations. D_F is how far they "
        "move, times the mean sensitivity, and G how well their direction is read; a random "
        "direction has G = 1 on average. "
        "A small Q with a large D_F is a goal that is represented but not read. These are "
        "medians, so they need not multiply exactly.",
        panels,
    )


def _calibration(results: Record) -> Part:
    edit, sites = _goal_sites(results)
    panels = []
    for site, found in sites.items():
        fractions = found["calibration"]
        paths = [("edits", edit, "sites", site, "calibration", t) for t in fractions]
        if not (series := findings.series(results, paths)):
            continue
        ratios = [
            e["value"] for estimates in series.values() for e in estimates if e and e["value"]
        ]
        powers = np.log10([0.5, 2, *ratios])
        chart = Curve(
            f"At {site}",
            {t: float(t) for t in fractions},
            series,
            {_EXACT: [{"value": 1.0, "low": None, "high": None, "n": 0}] * len(paths)},
            span=(10 ** np.floor(powers.min()), 10 ** np.ceil(powers.max())),
            log=True,
            y_label="KL over t²Q/2",
            x_label="fraction t of the edit",
        )
        panels.append(chart)
    return Part(
        "calibration",
        "Calibration of Q",
        "The exact KL over its local estimate, t²Q/2. Near 1, Q describes the edit well; far "
        "from 1, the edit is too large for Q and the KL is the figure to trust.",
        panels,
        [_EXACT],
        folded=True,
    )


def _measures(results: Record, edit: str) -> Html:
    found = results["agents"][0]["edits"][edit]
    outside = {
        "KL": "kl",
        "probability moved": "total_variation",
        findings.signed_follow(results): "signed_follow",
        "directed follow": "directed_follow",
        "directed share": "directed_share",
        "push": "push",
        "pull": "pull",
    }
    paths: dict[str, tuple[str, ...]] = {k: ("edits", edit, name) for k, name in outside.items()}
    for site, inside in found["sites"].items():
        at = ("edits", edit, "sites", site)
        paths |= {f"{label} at {site}": (*at, name) for label, name in _INSIDE.items()}
        paths |= {
            f"calibration at {site}, t = {t}": (*at, "calibration", t)
            for t in inside["calibration"]
        }
    return folded(
        f"{_title(results, edit)}, {found['states']} states",
        tag("p", results["design"]["edits"][edit]["description"]),
        table(*findings.beside_controls(results, paths, untrained=True)),
        opened=edit == findings.main_edit(results, "goal"),
    )
