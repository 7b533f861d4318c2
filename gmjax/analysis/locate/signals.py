"""How large an edit is at each site and how well it is aimed, in the agent and its references."""

import contextlib
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from gmjax.agents.memory import SITE as MEMORY
from gmjax.analysis.locate.patching import see
from gmjax.analysis.locate.records import Probe, Signal
from gmjax.analysis.locate.slopes import gain_and_displacement
from gmjax.analysis.measures import steady
from gmjax.analysis.questions import probes
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.engine.rows import content_keys, take
from gmjax.kernels import Distribution, Gaussian
from gmjax.results import Estimate, statistics
from gmjax.runtime.compiling import light_jit


def changed(before: PyTree, after: PyTree) -> Bool[np.ndarray, " n"]:
    """Which observations an edit changes."""
    return np.array(
        [a != b for a, b in zip(content_keys(before), content_keys(after), strict=True)]
    )


def follow(
    study: Study, subject: Subject, sites: Sequence[str], base: PyTree, edits: dict[str, PyTree]
) -> list[Signal]:
    """A signal for each of the edited observations. The first also gets the probes."""
    agent, levels = subject.agent, study.bank.levels
    edited = [see(agent, observations, sites) for observations in edits.values()]
    before = see(agent, base, sites)
    gains, displacements = gain_and_displacement(agent, before, edited)
    qs = np.where(displacements == 0, 0, gains * displacements)  # G is undefined where D_F is 0
    seen = {edit: changed(base, observations) for edit, observations in edits.items()}

    def medians(names: Sequence[str], values: np.ndarray, edit: str) -> dict[str, Estimate]:
        values = np.where(seen[edit], values, np.nan)
        return {s: statistics.Sample(levels).median(x) for s, x in zip(names, values, strict=True)}

    # The memory joins the chain further on, and does not lead to the next site.
    first = int(agent.has_memory and sites[0] == MEMORY)
    with np.errstate(divide="ignore", invalid="ignore"):
        kept = displacements[:, first + 1 :] / displacements[:, first:-1]
    return [
        Signal(
            name=agent.name,
            cohort=subject.cohort,
            edit=edit,
            movement=_movement(study, before.policy, edited[index].policy, seen[edit]),
            q=medians(sites, qs[index], edit),
            gain=medians(sites, gains[index], edit),
            displacement=medians(sites, displacements[index], edit),
            kept=medians(sites[first + 1 :], kept[index], edit),
            probes={} if index else _probes(study, subject, sites),
        )
        for index, edit in enumerate(edits)
    ]


def _movement(
    study: Study, before: Distribution, after: Distribution, seen: Bool[np.ndarray, " n"]
) -> Estimate:
    """As in a diagnosis, neither the sharpness of the logits nor exploration noise has a say."""
    pair = jax.tree.map(lambda *x: np.stack(x, axis=1), before, after)
    if isinstance(pair, Gaussian):
        bounds = study.cached("bounds", lambda: steady.action_bounds(study.bank))
        taken = np.asarray(steady.as_taken(pair, bounds).mode())
        moved = np.linalg.norm(taken[:, 1] - taken[:, 0], axis=-1)
        scale = steady.lengths(pair, bounds).sum(axis=1)
    else:
        factor = steady.common_sharpness(take(pair, seen))
        moved = np.asarray(_variation(study.env.actions.sharpened(pair, np.float32(factor))))
        scale = np.ones(len(moved))
    sample = statistics.Sample(study.bank.levels)
    return sample.of_means(
        lambda x, y: x / np.where(y > 0, y, 1), np.where(seen, moved, np.nan), scale
    )


@light_jit
def _variation(pair: Distribution) -> Float[Array, " n"]:
    return pair[:, 0].total_variation(pair[:, 1])


def steepest_fall(signal: Signal) -> str | None:
    """The site that keeps least of D_F, among those shown to lose a tenth of it or more."""
    falls = {
        site: kept["value"]
        for site, kept in signal["kept"].items()
        if kept["value"] is not None and kept["high"] is not None and kept["high"] < 0.9
    }
    return min(falls, key=falls.__getitem__, default=None)


def _probes(study: Study, subject: Subject, sites: Sequence[str]) -> dict[str, Probe]:
    """The diagnosis's probes; where the agent's place gives a target away, without that."""
    found: dict[str, Probe] = {}
    with contextlib.suppress(NotAsked):
        answers = probes.ask(study.of(subject), subject).record
        assert study.env.probing is not None
        for target in study.env.probing.targets:
            if versions := answers.get(target.name):
                scores = versions.get("decorrelated", versions["plain"])
                real, permuted = (
                    {site: scores[part][site] for site in sites if site in scores[part]}
                    for part in ("sites", "permuted")
                )
                found[target.name] = Probe(role=target.role, sites=real, permuted=permuted)
    return found
