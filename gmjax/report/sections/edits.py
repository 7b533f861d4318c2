"""World edits: an example of each, the policy's reaction, and Q = G x D_F."""

from typing import Any

import numpy as np
from jaxtyping import Float

from gmjax.report import findings, pictures
from gmjax.report.curves import baseline_key, curve
from gmjax.report.intervals import RATE, dots
from gmjax.report.markup import Html, explained, folded, grid, join, panel, table, tag
from gmjax.results import COHORTS, Record, figure

_SHOWN_ACTIONS = 3
_OUTSIDE = {
    "KL": "kl",
    "probability moved": "total_variation",
    "signed follow": "signed_follow",
    "directed follow": "directed_follow",
    "directed share": "directed_share",
    "push": "push",
    "pull": "pull",
}
_FACTORS = {"Q": "q", "G": "gain", "D_F": "displacement"}
_INSIDE = _FACTORS | {"mean sensitivity": "mean_sensitivity", "selection": "selection"}


def responses(results: Record, exhibits: dict[str, Any]) -> Html:
    edits = results["agents"][0]["edits"]
    examples = (_example(results, edit, exhibits) for edit in edits)
    return join(
        [
            explained(
                "",
                "Each edit changes one thing in the world. These are single states, with the "
                "actions that shift most for each cohort's first member; the means follow.",
                grid(*examples),
            ),
            _reactions(results),
            _decomposition(results),
            _calibration(results),
            explained(
                "Every measure, edit by edit",
                "The ratio is the agents' mean over the controls'. It is fragile, since a very "
                "sharp control makes any agent's KL look small: read direction before size.",
                *(_measures(results, edit) for edit in edits),
            ),
        ]
    )


def _title(results: Record, edit: str) -> str:
    return f"{edit} ({results['design']['edits'][edit]['role']} edit)"


def _example(results: Record, edit: str, exhibits: dict[str, Any]) -> Html:
    parts = []
    frames = exhibits.get("agents", {}).get(f"{edit}/frames")
    if frames is not None:
        before, after = pictures.visible(frames)
        pair = pictures.image(before, "before"), tag("span", "→"), pictures.image(after, "after")
        parts.append(tag("div.pictures.pair", *pair))
    for cohort in COHORTS[:2]:
        policy = exhibits.get(cohort, {}).get(f"{edit}/policy")
        if policy is not None:
            parts.append(_shift(results[cohort][0]["name"], cohort, np.asarray(policy, float)))
    note = results["design"]["edits"][edit]["description"]
    return panel(_title(results, edit), *parts, note=note) if parts else Html()


def _shift(name: str, cohort: str, policy: Float[np.ndarray, "2 actions"]) -> Html:
    """A hollow dot before the edit and a full one after it, for the actions that change most."""
    if not np.isfinite(policy).all():
        return tag("div.label", f"{name}: the policy is not finite here")
    probabilities = policy.min() >= 0 and np.allclose(policy.sum(axis=1), 1, atol=1e-4)
    high = 1 if probabilities else np.abs(policy).max() or 1
    low = 0 if probabilities else -high
    lines = []
    for action in np.argsort(-np.abs(policy[1] - policy[0]), kind="stable")[:_SHOWN_ACTIONS]:
        before, after = 100 * (policy[:, action] - low) / (high - low)
        extent = f"left:{min(before, after):.1f}%;right:{100 - max(before, after):.1f}%"
        track = tag(
            "div.track",
            tag("i.bar", style=extent),
            tag("i.dot.hollow", style=f"left:{before:.1f}%"),
            tag("i.dot", style=f"left:{after:.1f}%"),
        )
        change = " → ".join(f"{value:.2f}" for value in policy[:, action])
        lines.append(tag(f"div.line.{cohort}", track, tag("span", f"action {action}: {change}")))
    quantity = "probability" if probabilities else "mean action"
    return join([tag("div.label", f"{name}: {quantity}, before and after"), *lines])


def _reactions(results: Record) -> Html:
    def paths(measure: str) -> dict[str, tuple[str, ...]]:
        edits = results["agents"][0]["edits"]
        return {_title(results, edit): ("edits", edit, measure) for edit in edits}

    support = {
        f"{edit}: {label}": ("edits", edit, name)
        for edit in results["agents"][0]["edits"]
        for name, label in (("push", "push on the new actions"), ("pull", "pull on the old"))
    }
    return explained(
        "Reaction and direction",
        "A goal reaches the policy if editing it moves action probability, and the decision if "
        "that probability follows it. Null edits show how much an irrelevant change moves.",
        grid(
            dots(results, "Probability moved", paths("total_variation"), RATE),
            dots(results, "Directed follow", paths("directed_follow"), reference=0),
            dots(results, "KL, in nats", paths("kl"), log=True),
            dots(results, "Push and pull", support, reference=0, note="Change in log support."),
        ),
    )


def _goal_sites(results: Record) -> tuple[str, Record]:
    edit = findings.main_edit(results, "goal")
    return edit, results["agents"][0]["edits"][edit]["sites"]


def _decomposition(results: Record) -> Html:
    edit, sites = _goal_sites(results)
    panels = []
    for site in sites:
        paths = {label: ("edits", edit, "sites", site, name) for label, name in _FACTORS.items()}
        panels.append(dots(results, f"At {site}", paths, log=True, reference=1))
    return explained(
        f"Q = G \N{MULTIPLICATION SIGN} D_F under {edit}",
        "Q is how strongly the policy reads the change in its activations. D_F is how far they "
        "move, times the mean sensitivity, and G how well their direction is read; a random "
        "direction has G = 1 on average. "
        "A small Q with a large D_F is a goal that is represented but not read. These are "
        "medians, so they need not multiply exactly.",
        grid(*panels),
    )


def _calibration(results: Record) -> Html:
    edit, sites = _goal_sites(results)
    panels = []
    for site, found in sites.items():
        fractions = found["calibration"]
        paths = [("edits", edit, "sites", site, "calibration", t) for t in fractions]
        if not (series := findings.series(results, paths)):
            continue
        largest = max(e["value"] or 0 for estimates in series.values() for e in estimates if e)
        chart = curve(
            f"Calibration at {site}",
            {t: float(t) for t in fractions},
            series,
            {"exact": [{"value": 1.0, "low": None, "high": None, "n": 0}] * len(paths)},
            span=(0, max(2, float(figure(1.1 * largest)))),
            x_label="fraction t of the edit",
        )
        panels.append(panel(f"At {site}", chart))
    return explained(
        "Calibration",
        "The exact KL over its local estimate, t²Q/2. Near 1, Q describes the edit well; far "
        "from 1, the edit is too large for Q and the KL is the figure to trust.",
        baseline_key(["Q is exact"]) if panels else "",
        grid(*panels),
    )


def _measures(results: Record, edit: str) -> Html:
    found = results["agents"][0]["edits"][edit]
    paths: dict[str, tuple[str, ...]] = {k: ("edits", edit, name) for k, name in _OUTSIDE.items()}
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
