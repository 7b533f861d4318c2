"""Whether an edit is lost inside the agent, and at which step.

Every site carries the same change of the policy, and D_F falls at the first layers of healthy
networks too. So an edit is lost only against a reference that does move the policy.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from gmjax.agents.memory import SITE as MEMORY
from gmjax.analysis.locate.records import Kind, Loss, Measure, Signal, Step
from gmjax.analysis.verdict.findings import MARGIN
from gmjax.results import Estimate, statistics

_HALF = 0.5  # of the reference's movement: with less, the edit is mostly lost
_CLEAR = 0.5  # of movement: without a control, it takes this much to be called not lost
_DRASTIC = 0.05  # with no reference, a step must keep less; healthy first layers keep about 0.15
_STANDS_OUT = 2.5  # times the loss at any other step, on a log scale
_MOST = 2 / 3  # of the loss on a log scale, which the steps that are named make up


def judged(signals: Sequence[Signal], aliases: Sequence[str], has_memory: bool) -> Loss:
    """`signals[0]` is the edit in the agent. `aliases` are second names, and so no steps."""
    own, references = signals[0], _references(signals)
    _, low, high = statistics.bounds(own["movement"])
    leads = {x: _lead(own["movement"], signals[x]["movement"]) for x in references}
    moving = [x for x in references if statistics.bounds(signals[x]["movement"])[1] >= MARGIN]
    ahead = [x for x in moving if leads[x][1] < 0]
    open_ = [x for x in moving if not leads[x][0] >= 0]
    lost = bool(ahead) or (high < MARGIN and not moving)
    beside = next(iter(ahead + open_ + moving + ([] if lost else references)), None)
    steps = _steps(own, None if beside is None else signals[beside], aliases, has_memory)
    at = _most_of_the_loss(steps, _DRASTIC if beside is None else 1) if lost else []
    kind: Kind = "unplaced" if not at else "one-step" if len(at) == 1 else "spread"
    if not lost:
        # A control shows how much movement is enough for the task.
        enough = MARGIN if any(signals[x]["cohort"] == "controls" for x in moving) else _CLEAR
        kind = "not-lost" if low >= enough and not open_ else "undetermined"
    return Loss(kind=kind, beside=beside, negligible=bool(high < MARGIN), steps=steps, at=at)


def _references(signals: Sequence[Signal]) -> list[int]:
    """The proxy edit, which shares the agent's weights; then the control of middling movement."""

    def of(cohort: str) -> list[int]:
        found = (i for i, x in enumerate(signals) if i and x["cohort"] == cohort)
        return [i for i in found if signals[i]["movement"]["value"] is not None]

    controls = sorted(of("controls"), key=lambda i: signals[i]["movement"]["value"] or 0)
    return of("agents") + controls[len(controls) // 2 :][:1]


def _lead(movement: Estimate, reference: Estimate) -> np.ndarray:
    """The interval of the movement less half of the reference's."""
    half = statistics.from_bounds(_HALF * statistics.bounds(reference), reference["n"])
    return statistics.bounds(statistics.difference(movement, half))[1:]


def _steps(
    own: Signal, reference: Signal | None, aliases: Sequence[str], has_memory: bool
) -> list[Step]:
    """Since Q = G D_F at the last site, the steps multiply up to the edit's effect."""
    skipped = [*aliases, *[MEMORY] * has_memory]
    sites = [site for site in own["displacement"] if site not in skipped]
    reached = [site for site in sites if own["displacement"][site]["value"]]
    remembered = has_memory and sites[:1] == ["input"] and "input" not in reached
    if not (reached or remembered):
        return []
    # An edit that goes round the first sites, as a remembered one does, joins further on.
    chain = sites[sites.index((reached or sites[-1:])[0]) :]

    def step(since: str | None, site: str | None, measure: Measure) -> Step:
        ours = own[measure][site or chain[-1]]
        theirs = reference[measure][site or chain[-1]] if reference else None
        ratio = statistics.quotient(ours, theirs) if theirs else ours
        return Step(
            site=site, since=since, measure=measure, own=ours, reference=theirs, ratio=ratio
        )

    if reference and reference["cohort"] == "agents":
        first = [step(MEMORY if remembered else None, chain[0], "displacement")]
    elif chain[0] == "input" and list((reference or own)["gain"]) == list(own["gain"]):
        first = []
    else:  # two networks' D_F have no common unit, so a loss before the chain would be missed
        return []
    between = (step(*pair, "kept") for pair in itertools.pairwise(chain))
    return [*first, *between, step(chain[-1], None, "gain")]


def _most_of_the_loss(steps: Sequence[Step], below: float) -> list[int]:
    """One step that stands out, or else the fewest that make up most of the loss, worst first.

    Only steps that are shown to keep less than `below` count. Losses are on a log scale.
    """
    values, _, highs = np.reshape([statistics.bounds(x["ratio"]) for x in steps], (-1, 3)).T
    levels = np.cumsum([0, *np.nan_to_num(np.log(np.maximum(values, 1e-30)))])
    # What later steps win back was only concentrated, and never lost.
    losses = -np.diff(np.maximum.accumulate(levels[::-1])[::-1]) * (values < below)
    shown = [int(i) for i in np.argsort(-losses, kind="stable") if highs[i] < below and losses[i]]
    if losses[shown].sum() < -np.log(_HALF):
        return []
    if losses[shown[0]] >= _STANDS_OUT * np.delete(losses, shown[0]).max(initial=0):
        return shown[:1]
    enough = np.cumsum(losses[shown]) >= _MOST * losses.sum()
    return shown[: max(2, enough.argmax() + 1)] if enough.any() and len(shown) > 1 else []
