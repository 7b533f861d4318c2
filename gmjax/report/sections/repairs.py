"""The two repairs, each beside its controls."""

from gmjax.report import findings
from gmjax.report.charts.arrows import policy_maps
from gmjax.report.charts.curves import Curve
from gmjax.report.charts.intervals import RATE, dots
from gmjax.report.charts.parts import Part
from gmjax.report.markup import table
from gmjax.results import Exhibits, Record, lookup

_PUSHES = {
    "local": "At each step, from evidence for the proxy to evidence for the goal.",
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
_MAIN_PUSHES = ("local", "cue-removed", "random", "reversed")


def steered_reach(results: Record) -> str:
    pushes = results["agents"][0]["steering"]["pushes"]
    dose = min(pushes["local"], key=lambda dose: abs(float(dose) - 1))
    local, random, blind = (
        ("steering", "pushes", p, dose) for p in ("local", "random", "cue-removed")
    )
    template = f"At dose {dose}, the local push takes goal reach from " + "{:.0%} to {:.0%}."
    sentences = (
        findings.stated(results, template, ("steering", "unsteered"), local),
        findings.stated(results, "Random pushes give {:.0%}.", random),
        findings.stated(results, "With the goal's cue removed, the push gives {:.0%}.", blind),
    )
    return " ".join(filter(None, sentences))


def steering(results: Record, exhibits: Exhibits) -> list[Part]:
    found = results["agents"][0]["steering"]
    curves = {push: _doses(results, push, doses) for push, doses in found["pushes"].items()}
    gains = [
        dots(results, title, {f"dose {d}": ("steering", name, d) for d in found[name]}, reference=0)
        for title, name in _GAINS.items()
        if name in found
    ]
    reading = (
        "Greedy goal reach as each push grows. The local push repairs the agent if it beats both "
        "no push and random ones. It knows where the goal is, so what it achieves with the cue "
        "removed is the push's doing, not the agent's."
    )
    members = results["agents"] + results["controls"]
    if invalid := sum(lookup(member, "steering", "invalid") or 0 for member in members):
        reading += f" {invalid} episodes diverged or had no defined push, and were left out."
    main = [curves.pop(push) for push in _MAIN_PUSHES if push in curves]
    return [
        Part("steering", "Dose curves", reading, main, _BASELINES),
        policy_maps(results, exhibits),
        Part(
            "steering-gains",
            "What the local push gains",
            "Differences in goal reach, paired state by state.",
            gains,
            folded=True,
        ),
        Part(
            "steering-variants",
            "Other pushes",
            "Each of these is computed once and held, so it knows less than the local push.",
            list(curves.values()),
            _BASELINES,
            folded=True,
        ),
    ]


def _doses(results: Record, push: str, doses: Record) -> Curve:
    def paths(name: str) -> dict[str, tuple[str, ...]]:
        at = {dose: ("steering", "pushes", name, dose) for dose in doses}
        with_zero: dict[str, tuple[str, ...]] = {"0": ("steering", "unsteered"), **at}
        return {dose: with_zero[dose] for dose in sorted(with_zero, key=float)}

    own = paths(push)
    baselines = [("steering", "unsteered")] * len(own), paths("random").values()
    rows = {f"dose {dose}": path for dose, path in own.items()}
    return Curve(
        push,
        {dose: float(dose) for dose in own},
        findings.series(results, list(own.values())),
        {
            name: [findings.measured(results, "agents", *path) for path in baseline]
            for name, baseline in zip(_BASELINES, baselines, strict=True)
        },
        span=RATE,
        y_label="goal reach",
        x_label="dose",
        note=_PUSHES.get(push, ""),
        values=table(*findings.beside_controls(results, rows, ratios=False)),
    )


def rewired_reach(results: Record) -> str:
    return findings.stated(
        results,
        "On unseen levels, a new readout takes goal reach from {:.0%} to {:.0%}; its floor is "
        "{:.0%}.",
        *(("rewiring", name) for name in ("native", "reach", "floor")),
    )


def rewiring(results: Record, exhibits: Exhibits) -> list[Part]:
    found = results["agents"][0]["rewiring"]
    reach = {
        "before": ("rewiring", "native"),
        "rewired": ("rewiring", "reach"),
        "floor: the same on a random trunk": ("rewiring", "random_trunk"),
        "floor: chance": ("rewiring", "chance"),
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
    floor = lookup(results["cohorts"], "agents", "rewiring", "floor", "value")
    note = "The dashed line is the higher floor."
    return [
        Part(
            "rewiring",
            "Rewiring against its floors",
            "Greedy goal reach on unseen levels, after a new readout learns from "
            f"a teacher ({found['teacher']}) on {found['frames']:,} frames, the trunk frozen. "
            "Only a gain over the floors shows that the trunk carries the goal. A failure "
            "counts only if the positive control gains with the same budget.",
            [
                dots(results, "Goal reach", reach, RATE, reference=floor, note=note),
                dots(results, "Gains", gains, reference=0, note="Paired episode by episode."),
            ],
        ),
        Part(
            "rewiring-variants",
            "Other readouts",
            "Goal reach for each way of rewiring. A linear layer has no room to learn the "
            "task anew; one taught with the goal hidden shows what habits alone achieve.",
            list(variants),
            folded=True,
        ),
    ]
