"""Does the policy read the goal? Each edit's per-state measures, summarized for one agent."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.measures.edits import (
    FRACTIONS,
    EditMeasures,
    Measured,
    main_edit,
    measure_sites,
    pairs_of,
    spreads,
)
from gmjax.analysis.measures.steady import (
    action_bounds,
    as_taken,
    common_sharpness,
    greedy_changes,
    lengths,
)
from gmjax.analysis.measures.support import push_and_pull
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.questions import named_banks
from gmjax.analysis.questions.following import by_rollouts, is_noise_free
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.engine.encoding import last_site
from gmjax.engine.moments import WHENS, When
from gmjax.engine.playing import play
from gmjax.engine.rows import take
from gmjax.envs.actions import Discrete
from gmjax.kernels import Gaussian
from gmjax.results import Estimate, StateValues, statistics
from gmjax.results.exhibits import picked_ranks
from gmjax.results.records import Edits, Group, Inside, Response, Route, Support
from gmjax.results.statistics import Sample
from gmjax.runtime.compiling import light_jit

_AT_A_SITE = ("q", "gain", "displacement", "trace", "selection", "random_gain", "squared_size")


def ask(study: Study, subject: Subject) -> Answer:
    env, agent, sample = study.env, subject.agent, study.sample()
    if main_edit(env, "goal") is None:
        raise NotAsked("The task has no goal edit. `gmjax discover` looks for one.")
    found, part = measured(study, subject), study.env.actions.direction
    record: Edits = {}
    exhibits: dict[str, np.ndarray] = {}
    spread = (
        spreads(agent, study.seen_by(agent), list(found.sites)) if study.takes_side_measures else {}
    )
    steadied = _steadied(study, found)
    changes = None if isinstance(found.policies, Gaussian) else greedy_changes(found.policies)
    for index, edit in enumerate(env.edits, 1):
        inside = {
            site: _inside(edits[edit.name], math.prod(agent.sites[site]), sample)
            for site, edits in found.sites.items()
        }
        for site, usual in spread.items():
            sizes = found.sites[site][edit.name].squared_size
            inside[site]["scaled_size"] = sample.median(sizes / (usual or np.nan))
        measures = found.sites[last_site(agent)][edit.name]
        sharpness, steady = steadied[index - 1]
        response = record[edit.name] = _outside(measures, _where_seen(steady), inside, sample)
        if changes is not None:
            changed = np.where(measures.visible, changes[:, index - 1], np.nan)
            response["greedy_change"] = sample.mean(changed)
        if part == "progress" and env.provides(part):
            seen = _where_seen(steady)
            response["lean"] = sample.of_means(_cosine, seen.lean, seen.lean_way, seen.lean_change)
        if isinstance(env.actions, Discrete) and env.actions.groups:
            pair = pairs_of(found.policies)[index - 1]
            response["groups"] = _by_group(env.actions, pair, measures.applies, sample)
        if part == "heading" and env.provides(part):
            response["turn_share"] = sample.mean(measures.turn_share)
            response["directed_follow"] = _turned(_where_seen(steady), sample)
        elif edit.role == "goal" and env.reports("goal") and not (part and env.provides(part)):
            response |= by_rollouts(study, agent, edit.name, sharpness, measures.visible, response)
        plays = study.takes_side_measures and env.reports("goal") and subject.cohort != "untrained"
        if edit.role == "goal" and plays:
            response["reach_after"] = _reach_after(study, subject, edit.name, measures.applies)
        if study.takes_side_measures and edit.role != "null" and part and env.provides(part):
            response["support"] = _support(study, subject, index - 1)
            for name, other in named_banks.studies(study, agent).items():
                response.setdefault("banks", {})[name] = _support(other, subject, index - 1)
        if agent.has_memory:
            response |= _over_time(study, subject, edit.name, index - 1)
        if agent.has_value:
            response["value_change"] = sample.mean(measures.value_change)
            response["value_response"] = sample.mean(np.abs(measures.value_change))
        if measures.applies.any():
            picked = _examples(measures, pairs_of(found.policies)[index - 1])
            exhibits |= {f"{edit.name}/{name}": x for name, x in picked.items()}
    return Answer(
        record, exhibits, list(_per_state(found.sites, last_site(agent), study.bank.levels))
    )


def measured_sites(agent: Agent) -> tuple[str, ...]:
    """Any memory and the last two sites: "pre" and "fc" in our networks."""
    return *agent.site_names[: agent.has_memory], *agent.network.site_names[-2:]


def measured(study: Study, subject: Subject, when: When = "start") -> Measured:
    """The bank's measures at those sites."""
    agent = subject.agent
    sites = measured_sites(agent)
    # For the competition. The past changes the memory as the whole edit does.
    keep = sites[0 if when == "past" else -1] if main_edit(study.env, "proxy") else None
    extend = functools.partial(study.extended, ("edited", agent, when))

    def measure() -> Measured:
        return measure_sites(agent, study.seen_by(agent, when), sites, keep, extend)

    return study.cached(("edits", agent, when, len(study.bank)), measure)


def _support(study: Study, subject: Subject, index: int) -> Support:
    """Apart from the response's own push and pull, which the verdict reads."""
    found, sample = measured(study, subject), study.sample()
    measures = found.sites[last_site(subject.agent)][study.env.edits[index].name]
    values: Any = measures.push, measures.pull, None
    if isinstance(pair := pairs_of(found.policies)[index], Gaussian):
        values = push_and_pull(study.seen_by(subject.agent), index, pair)
    push, pull, chance = jax.tree.map(lambda x: np.where(measures.applies, x, np.nan), values)
    record: Support = {
        "push": sample.mean(push),
        "pull": sample.mean(pull),
        "shift": sample.mean(push - pull),
        "traded": sample.rate(np.heaviside(np.minimum(push, -pull), 0)),
    }
    if chance is not None:
        record["traded_by_chance"] = sample.mean(chance)
    return record


def _over_time(study: Study, subject: Subject, edit: str, index: int) -> Any:
    (*_, twins), trace, history = *study.replayed(subject.agent), study.bank.history
    assert twins and trace and history
    peak = np.fmax.reduce(trace.moved[..., index], axis=1)[history.episode]
    return {
        "dropped": int((twins.edited & ~twins.lasted)[:, index].sum()),
        "peak": study.sample().mean(peak),
        "routes": {when: _route(study, subject, edit, when) for when in WHENS[1:]},
    }


def _route(study: Study, subject: Subject, edit: str, when: When) -> Route:
    found, sample = (
        measured(study, subject, when).sites[last_site(subject.agent)][edit],
        study.sample(),
    )
    return {
        "kl": sample.mean(found.kl),
        "total_variation": sample.mean(found.total_variation),
        "q": sample.median(found.q),
    }


def _steadied(study: Study, found: Measured) -> list[tuple[Any, EditMeasures]]:
    """For each edit, the factor on the logits and the measures that the depth is read from."""
    pairs = pairs_of(found.policies)
    if isinstance(found.policies, Gaussian):
        bounds = study.cached(("bounds", study.owner), lambda: action_bounds(study.bank))
        taken = found.outside([as_taken(pair, bounds) for pair in pairs]).values()
        scales = (lengths(pair, bounds).sum(axis=1) for pair in pairs)
        return [(1.0, x._replace(scale=scale)) for x, scale in zip(taken, scales, strict=True)]
    visible = (x.visible for x in next(iter(found.sites.values())).values())
    factors = [common_sharpness(take(*each)) for each in zip(pairs, visible, strict=True)]
    sharpened = map(study.env.actions.sharpened, pairs, map(np.float32, factors))
    return list(zip(factors, found.outside(list(sharpened)).values(), strict=True))


def _per_state(
    sites: dict[str, dict[str, EditMeasures]], last: str, levels: Int[np.ndarray, " states"]
) -> Iterator[StateValues]:
    for site, edits in sites.items():
        for edit, measures in edits.items():
            outside = measures._asdict()
            del outside["applies"], outside["visible"]
            inside = {name: outside.pop(name) for name in _AT_A_SITE}
            ratios = zip(FRACTIONS, outside.pop("calibration").T, strict=True)
            inside |= {f"calibration_{fraction:g}": ratio for fraction, ratio in ratios}
            # What is seen from outside is the same at every site, so it is listed once.
            for at, found in (("", outside if site == last else {}), (site, inside)):
                for name, values in found.items():
                    yield StateValues(0, "edits", edit, name, values, levels, at)


def _where_seen(measures: EditMeasures) -> EditMeasures:
    """A state whose observation the edit leaves alone would make any agent look inert."""
    return jax.tree.map(lambda x: np.where(measures.visible, x, np.nan), measures)


def _outside(
    measures: EditMeasures, seen: EditMeasures, inside: dict[str, Inside], sample: Sample
) -> Response:
    share_terms = measures.directed_change, measures.change, measures.directed_mass
    planned = (seen.step_moved, seen.step_scale) if np.isfinite(seen.step_moved).any() else ()
    return {
        "states": int(measures.applies.sum()),
        "visible": int(measures.visible.sum()),
        "kl": sample.mean(measures.kl),
        "total_variation": sample.mean(measures.total_variation),
        "movement": sample.of_means(_movement, seen.moved, seen.scale, *planned),
        "signed_follow": sample.mean(measures.signed_follow),
        "directed_follow": _directed_follow(seen, sample),
        "directed_share": sample.of_means(_pooled_share, *share_terms),
        "push": sample.mean(measures.push),
        "pull": sample.mean(measures.pull),
        "sites": inside,
    }


def _movement(*means: np.ndarray) -> np.ndarray:
    """The largest of the changes, each over its scale. No change of no step is no movement."""
    return np.max([_share(*means[i : i + 2]) for i in range(0, len(means), 2)], axis=0)


def _share(part: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return part / np.where(scale > 0, scale, 1)


def _cosine(inner: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _share(inner, np.sqrt(first * second))


def _inside(measures: EditMeasures, width: int, sample: Sample) -> Inside:
    ratios = zip(FRACTIONS, measures.calibration.T, strict=True)
    return {
        "q": sample.median(measures.q),
        "gain": sample.median(measures.gain),
        "random_gain": sample.median(measures.random_gain),
        "displacement": sample.median(measures.displacement),
        "mean_sensitivity": sample.median(measures.trace / width),
        "selection": sample.mean(measures.selection),
        "calibration": {f"{t:g}": sample.median(ratio) for t, ratio in ratios},
    }


def _pooled_share(directed_change: np.ndarray, change: np.ndarray, mass: np.ndarray) -> np.ndarray:
    return directed_change / change / mass


def _by_group(
    actions: Discrete, pair: Any, applies: np.ndarray, sample: Sample
) -> dict[str, Group]:
    """The signed follow and the directed share, with each group in place of the new actions."""
    masks = np.array([np.isin(range(actions.size), x) for x in actions.groups.values()])
    compared = take(pair, np.s_[:, 0]), take(pair, np.s_[:, 1]), masks[:, None]
    found = kernels.signed_follow(*compared), *kernels.directed_share_terms(*compared)
    return {
        name: {"gained": sample.mean(gained), "share": sample.of_means(_pooled_share, *terms)}
        for name, gained, *terms in zip(
            actions.groups, *np.where(applies, found, np.nan), strict=True
        )
    }


def _directed_follow(measures: EditMeasures, sample: Sample) -> Estimate:
    """The new place must gain and the old place lose, in probability or in log support.

    The smaller or larger of two quantities lies between the smaller or larger of their bounds.
    """
    # Without a bystander, growing surer looks like following, so such states are a last resort.
    telling = measures.bystanders > 0
    new_gain, old_loss, mirrored_gain = (
        sample.mean(np.where(telling, x, np.nan) if telling.any() else x)
        for x in (measures.new_gain, measures.old_loss, measures.mirrored_gain)
    )
    gained, lost, mirrored = map(statistics.bounds, (new_gain, old_loss, mirrored_gain))
    # Log support overstates a faint pull on an unlikely action, so it vouches for only half.
    mirrored[1] = min(mirrored[1], mirrored[1] / 2)
    return statistics.from_bounds(np.minimum(gained, np.fmax(lost, mirrored)), new_gain["n"])


def _turned(measures: EditMeasures, sample: Sample) -> Estimate:
    """The planned step must go toward the object by a real share of its own length, and its
    direction must turn by a real share of the way. The first alone would credit a step that merely
    grows longer, and the second a turn of only those steps that are too short to matter."""
    gone = sample.of_means(_share, measures.signed_follow, measures.step_scale)
    turned = sample.mean(measures.turn_share)
    least = np.minimum(statistics.bounds(gone), statistics.bounds(turned)).clip(-1, 1)
    return statistics.from_bounds(least, gone["n"])


def _reach_after(study: Study, subject: Subject, edit: str, applies: np.ndarray) -> Estimate:
    bank = study.starts(subject.agent)[: study.sizes.steered_states]
    options = study.key("reach after"), is_noise_free(study.env, subject.agent), study.max_steps
    reach = play(study.env, study.player(subject.agent), bank.edit(edit).states, *options).reach()
    return study.sample(bank.levels).rate(np.where(applies[: len(bank)], reach, np.nan))


def _examples(measures: EditMeasures, pair: Any) -> dict[str, np.ndarray]:
    """How far the edit moves each state where it shows, and the policies at the `PICKS`."""
    shows = measures.visible if measures.visible.any() else measures.applies
    # A narrow Gaussian's total variation is 1 nearly everywhere, and would rank nothing.
    moved = measures.moved if isinstance(pair, Gaussian) else measures.total_variation
    ranked = np.flatnonzero(shows)[np.argsort(-moved[shows], kind="stable")]
    rows = ranked[picked_ranks(len(ranked))]
    policy = np.asarray(_expected(take(pair, rows)))
    return {"moved": np.where(shows, moved, np.nan), "rows": rows, "policy": policy}


_expected = light_jit(lambda policy: policy.expected)

QUESTION = BuiltInQuestion("edits", ask)
