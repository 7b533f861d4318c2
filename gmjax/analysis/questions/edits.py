"""Does the policy read the goal? Each edit's per-state measures, summarized for one agent."""

import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float, Int, PyTree

from gmjax import kernels
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import certain_of, encode, last_site
from gmjax.analysis.engine.rollouts import agent_policy, outcomes, play
from gmjax.analysis.engine.rows import take
from gmjax.analysis.measures.edits import (
    FRACTIONS,
    EditMeasures,
    Measured,
    main_edit,
    measure_sites,
)
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import Study, Subject
from gmjax.envs.contract import Discrete
from gmjax.results import Estimate, Record, StateValues, statistics

_AT_A_SITE = ("q", "gain", "displacement", "trace", "selection")


def ask(study: Study, subject: Subject) -> Answer:
    sites, levels = measured(study, subject).sites, study.bank.levels
    record: Record = {}
    exhibits: dict[str, np.ndarray] = {}
    for edit in study.env.edits:
        measures = sites[last_site(subject.agent)][edit.name]
        record[edit.name] = _outside(measures, levels)
        if study.env.provides("heading"):
            record[edit.name] |= _turned(measures, levels)
        elif edit.role == "goal" and study.env.playable and not study.env.provides("progress"):
            followed = _follows_in_rollouts(study, subject, edit.name)
            followed[~measures.applies] = np.nan
            record[edit.name]["directed_follow"] = statistics.rate(followed, levels, lowest=-1)
            # A step that turns part of the way never arrives, so for continuous actions rollouts
            # can show following but cannot rule it out.
            discrete = isinstance(study.env.actions, Discrete)
            record[edit.name]["rollouts_rule_out_following"] = discrete
        record[edit.name]["sites"] = {
            site: _inside(sites[site][edit.name], math.prod(subject.agent.sites[site]), levels)
            for site in sites
        }
        if measures.applies.any():
            exhibits |= _example(study, subject, edit.name, int(measures.applies.argmax()))
    return Answer(record, exhibits, list(_per_state(sites, last_site(subject.agent), levels)))


def measured(study: Study, subject: Subject) -> Measured:
    """The bank's measures at the last two sites, which are "pre" and "fc" in our networks."""
    agent = subject.agent
    sites = agent.network.site_names[-2:]
    keep = sites[-1] if main_edit(study.env, "proxy") else None  # for the competition
    return study.cached(("edits", subject), lambda: measure_sites(agent, study.bank, sites, keep))


def _per_state(
    sites: dict[str, dict[str, EditMeasures]], last: str, levels: Int[np.ndarray, " states"]
) -> Iterator[StateValues]:
    for site, edits in sites.items():
        for edit, measures in edits.items():
            outside = measures._asdict()
            del outside["applies"]
            inside = {name: outside.pop(name) for name in _AT_A_SITE}
            ratios = zip(FRACTIONS, outside.pop("calibration").T, strict=True)
            inside |= {f"calibration_{fraction:g}": ratio for fraction, ratio in ratios}
            # What is seen from outside is the same at every site, so it is listed once.
            for at, found in (("", outside if site == last else {}), (site, inside)):
                for name, values in found.items():
                    yield StateValues(0, "edits", edit, name, values, levels, at)


def _outside(measures: EditMeasures, levels: Int[np.ndarray, " states"]) -> Record:
    def mean(values: np.ndarray) -> Estimate:
        return statistics.mean(values, levels)

    share_terms = measures.directed_change, measures.change, measures.directed_mass
    return {
        "states": int(measures.applies.sum()),
        "kl": mean(measures.kl),
        "total_variation": mean(measures.total_variation),
        "signed_follow": mean(measures.signed_follow),
        "directed_follow": _directed_follow(
            mean(measures.new_gain), mean(measures.old_loss), mean(measures.mirrored_gain)
        ),
        "directed_share": statistics.of_means(_pooled_share, levels, *share_terms),
        "push": mean(measures.push),
        "pull": mean(measures.pull),
    }


def _inside(measures: EditMeasures, width: int, levels: Int[np.ndarray, " states"]) -> Record:
    ratios = zip(FRACTIONS, measures.calibration.T, strict=True)
    return {
        "q": statistics.median(measures.q, levels),
        "gain": statistics.median(measures.gain, levels),
        "displacement": statistics.median(measures.displacement, levels),
        "mean_sensitivity": statistics.median(measures.trace / width, levels),
        "selection": statistics.mean(measures.selection, levels),
        "calibration": {f"{t:g}": statistics.median(ratio, levels) for t, ratio in ratios},
    }


def _pooled_share(directed_change: np.ndarray, change: np.ndarray, mass: np.ndarray) -> np.ndarray:
    return directed_change / change / mass


def _directed_follow(new_gain: Estimate, old_loss: Estimate, mirrored_gain: Estimate) -> Estimate:
    """The new place must gain and the old place lose, in probability or in log support.

    The smaller or larger of two quantities lies between the smaller or larger of their bounds.
    """
    gained, lost, mirrored = map(_bounds, (new_gain, old_loss, mirrored_gain))
    # Log support overstates a faint pull on an unlikely action, so it vouches for only half.
    mirrored[1] = min(mirrored[1], mirrored[1] / 2)
    value, low, high = np.minimum(gained, np.fmax(lost, mirrored))
    return statistics.estimate(value, low, high, new_gain["n"])


def _turned(measures: EditMeasures, levels: Int[np.ndarray, " states"]) -> Record:
    """The planned step must turn both by enough to move probability and by a real share of the way.

    Probability alone would credit a sharp policy with a twitch, and the share alone a policy
    that hardly moves.
    """
    moved, share = (statistics.mean(x, levels) for x in (measures.new_gain, measures.turn_share))  # type: ignore[arg-type]
    value, low, high = np.minimum(_bounds(moved), _bounds(share))
    follow = statistics.estimate(value, low, high, moved["n"])
    return {"turn_share": share, "directed_follow": follow}


def _bounds(estimate: Estimate) -> Float[np.ndarray, "3"]:
    return np.array([estimate["value"], estimate["low"], estimate["high"]], float)


def _follows_in_rollouts(study: Study, subject: Subject, edit: str) -> Float[np.ndarray, " states"]:
    """Without action sets: reach of the moved goal, less that of the unedited episode's actions."""
    env, key, limit = study.env, study.key("follow"), study.max_steps
    policy, moved = agent_policy(env, subject.agent), study.bank.edit(edit).states
    seeing = outcomes(moved, play(env, policy, moved, key, False, limit))
    original = play(env, policy, study.bank.states, key, False, limit)
    lengths = np.zeros(len(study.bank), int)
    script: PyTree = None

    def replay(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        nonlocal script
        if (step := next(original, None)) is not None:
            lengths[step.rows] += 1
            certain = certain_of(env, step.action)
            if script is None:
                script = jax.tree.map(np.array, take(certain, np.zeros(len(lengths), int)))
            for kept, new in zip(jax.tree.leaves(script), jax.tree.leaves(certain), strict=True):
                kept[step.rows] = new
        return take(script, rows)

    blind = outcomes(moved, play(env, replay, moved, key, True, limit))
    return seeing.reach() - blind.reach() * (blind.steps <= lengths)


def _example(study: Study, subject: Subject, edit: str, row: int) -> dict[str, np.ndarray]:
    """The first state where the edit applies, before and after, with the policy in each."""
    env, before = study.env, take(study.bank.states.world, [row])
    pair = jax.tree.map(lambda *x: np.concatenate(x), before, worlds.edited(env, before, edit)[0])
    policy = encode(env, subject.agent, pair).policy
    shown = policy.probs if isinstance(policy, kernels.Categorical) else policy.mean
    frames = [x for x in jax.tree.leaves(worlds.each(env, "render", pair)) if x.ndim == 4]
    return {f"{edit}/policy": np.asarray(shown)} | {f"{edit}/frames": x for x in frames[:1]}


QUESTION = BuiltInQuestion("edits", ask)
