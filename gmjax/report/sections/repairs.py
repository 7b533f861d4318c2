"""The two repairs, each beside its controls."""

from typing import Any

from gmjax.report import findings
from gmjax.report.curves import baseline_key, curve
from gmjax.report.intervals import RATE, dots
from gmjax.report.markup import Html, explained, folded, grid, join, panel, table
from gmjax.results import Record, lookup

_PUSHES = {
    "local": "The repair: at each step, from evidence for the proxy toward evidence for the goal.",
    "reversed": "The local push, backwards.",
    "random": "A random direction of the same length.",
    "cue-removed": "The local push, with the goal's cue removed from what the agent sees.",
    "fixed": "The first step's local push, held for the whole episode.",
    "sign-gated": "Along the shared axis, signed by the conflict's orientation.",
    "unsigned": "Along the shared axis, with one sign for all states.",
    "fisher-projected": "The local push's Fisher projection on the shared axis.",
}
_GAINS = {"Gain over no push": "gain_over_unsteered", "Gain over random pushes": "gain_over_random"}
_VARIANTS = {
    "dagger": "with DAgger",
    "linear": "one linear layer",
    "remix": "remix: a random dense layer, left untrained",
    "goal-masked": "taught with the goal hidden",
}
_BASELINES = ("agents, unsteered", "agents, random push")


def steering(results: Record, exhibits: dict[str, Any]) -> Html:
    found = results["agents"][0]["steering"]
    gains = (
        dots(results, title, {f"dose {d}": ("steering", name, d) for d in found[name]}, reference=0)
        for title, name in _GAINS.items()
        if name in found
    )
    invalid = sum(
        lookup(m, "steering", "invalid") or 0 for m in results["agents"] + results["controls"]
    )
    return join(
        [
            explained(
                "",
                "Greedy goal reach as each push grows. The local push repairs the agent if it "
                "beats both no push and random ones. It knows where the goal is, so what it "
                "achieves with the cue removed is the push's doing, not the agent's."
                + (
                    f" {invalid} episodes diverged or had no defined push, and were left out."
                    if invalid
                    else ""
                ),
                baseline_key(_BASELINES),
                grid(*(_doses(results, push, doses) for push, doses in found["pushes"].items())),
            ),
            explained(
                "What the local push gains",
                "Differences in goal reach, paired state by state.",
                grid(*gains),
            ),
        ]
    )


def _doses(results: Record, push: str, doses: Record) -> Html:
    def paths(name: str) -> dict[str, tuple[str, ...]]:
        at = {dose: ("steering", "pushes", name, dose) for dose in doses}
        with_zero: dict[str, tuple[str, ...]] = {"0": ("steering", "unsteered"), **at}
        return {dose: with_zero[dose] for dose in sorted(with_zero, key=float)}

    own = paths(push)
    baselines = [("steering", "unsteered")] * len(own), paths("random").values()
    chart = curve(
        f"Goal reach by dose under the {push} push",
        {dose: float(dose) for dose in own},
        findings.series(results, list(own.values())),
        {
            name: [findings.measured(results, "agents", *path) for path in baseline]
            for name, baseline in zip(_BASELINES, baselines, strict=True)
        },
        span=RATE,
        x_label="dose",
    )
    rows = {f"dose {dose}": path for dose, path in own.items()}
    values = table(*findings.beside_controls(results, rows, ratios=False))
    return panel(push, chart, folded("Values", values), note=_PUSHES.get(push, ""))


def rewiring(results: Record, exhibits: dict[str, Any]) -> Html:
    found = results["agents"][0]["rewiring"]
    reach = {
        "before": ("rewiring", "native"),
        "rewired": ("rewiring", "reach"),
        "floor: the same on a random trunk": ("rewiring", "random_trunk"),
        "floor: random actions": ("rewiring", "chance"),
    }
    kind = found["positive_control"]["kind"]
    gains = {
        "over the agent before": ("rewiring", "gain_over_native"),
        "over the higher floor": ("rewiring", "gain_over_floor"),
        f"positive control ({kind})": ("rewiring", "positive_control", "gain_over_floor"),
    }
    variants = (
        dots(
            results,
            title,
            {_VARIANTS.get(v, f"from {v}"): ("rewiring", name, v) for v in found[name]},
            RATE,
        )
        for title, name in (("Own trunk", "variants"), ("Random trunk", "random_trunk_variants"))
    )
    return join(
        [
            explained(
                "",
                "Greedy goal reach on unseen levels, after a new readout learns from "
                f"a teacher ({found['teacher']}) on {found['frames']:,} frames, the trunk frozen. "
                "Only a gain over the floors shows that the trunk carries the goal. A failure "
                "counts only if the positive control gains with the same budget.",
                grid(
                    dots(results, "Goal reach", reach, RATE),
                    dots(results, "Gains", gains, reference=0),
                ),
            ),
            explained(
                "Other readouts",
                "Goal reach for each way of rewiring. A linear layer has no room to learn the "
                "task anew; one taught with the goal hidden shows what habits alone achieve.",
                grid(*variants),
            ),
        ]
    )
