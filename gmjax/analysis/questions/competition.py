"""How do the cues compete? The geometry of the goal edit against the proxy edit."""

import functools
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.agents.memory import SITE as MEMORY
from gmjax.analysis.measures.axis import held_out_axes
from gmjax.analysis.measures.edits import Measured, main_edit, measure_sites
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.questions import named_banks, objects
from gmjax.analysis.questions.edits import measured, measured_sites
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.engine import worlds
from gmjax.engine.rows import content_ids, take
from gmjax.envs.contract import TARGETS, Edit, Env
from gmjax.results import Estimate, StateValues, statistics
from gmjax.results.records import Competition, Geometry, Pairs, SharedAxis
from gmjax.results.statistics import Sample
from gmjax.runtime.compiling import light_jit

_EXTREME = 0.9  # a cosine beyond this is counted in the low-rank audit
_MAX_PAIRED_STATES = 1024
_METRICS = ("fisher", "fisher_averaged", "euclidean", "own_fisher_null", "random_fisher_null")


def ask(study: Study, subject: Subject) -> Answer:
    env, agent = study.env, subject.agent
    goal_edit, proxy_edit = main_edit(env, "goal"), main_edit(env, "proxy")
    if goal_edit is None or proxy_edit is None:
        raise NotAsked(f"The environment has no {'proxy' if goal_edit else 'goal'} edit.")
    found = measured(study, subject)
    geometry, exhibits, states = _geometry(study, agent, found)
    record = cast(Competition, geometry)
    if agent.has_memory:
        past = measured(study, subject, "past")
        given = past.base.sites[MEMORY], found.base.context, *_changes(env, past)
        cosines = worlds.map_worlds(_cosine, *given, shared=(agent.readout(MEMORY),))
        record["memory_cosine"] = study.sample().mean(cosines)
    if study.takes_side_measures:
        _add_side_measures(record, study, subject)
    return Answer(record, exhibits, states)


def _add_side_measures(record: Competition, study: Study, subject: Subject) -> None:
    agent, others = subject.agent, named_banks.studies(study, subject.agent)
    # A second pass, since a wide site's activations are too large to keep for every agent.
    for site in agent.network.site_names[-2:-1]:
        earlier = measure_sites(agent, study.seen_by(agent), measured_sites(agent), site)
        record["sites"] = {site: _geometry(study, agent, earlier)[0]}
    for name, other in others.items():
        found = measured(other, subject)
        geometry = record.setdefault("banks", {})[name] = _geometry(other, agent, found)[0]
        if study.env.provides("progress"):
            geometry["same_moves"], geometry["other_moves"] = _by_moves(other, agent, found)
    if all(map(study.env.provides, objects.PARTS)) and not agent.has_memory:
        record["objects"] = objects.compete(study, agent, others)


def _by_moves(study: Study, agent: Agent, found: Measured) -> list[Estimate]:
    """A varied bank has more kinds of conflict than the two that an orientation tells apart."""
    ((site, h),), (goal, proxy) = found.base.sites.items(), _changes(study.env, found)
    whole = h, found.base.context, proxy - goal, study.bank.states.world, study.bank.levels
    h, context, directions, world, levels = take(whole, slice(_MAX_PAIRED_STATES))
    readout = agent.readout(site)
    cosines = np.asarray(kernels.pairwise_fisher_cosine(readout, h, directions, context=context))
    moves = np.array([content_ids(worlds.each(study.env, "progress", world, x)) for x in TARGETS])
    agree, apart = moves[:, :, None] == moves[:, None], levels[:, None] != levels
    return [_pair_mean(cosines, apart & x.all(axis=0), levels) for x in (agree, ~agree)]


def _changes(env: Env, found: Measured) -> list[Float[np.ndarray, "states *site"]]:
    """Of the activations, under the main goal edit and the main proxy edit."""
    return [found.displacements[cast(Edit, main_edit(env, role)).name] for role in TARGETS]


def _geometry(
    study: Study, agent: Agent, found: Measured
) -> tuple[Geometry, dict[str, np.ndarray], list[StateValues]]:
    """On the study's bank, at the site whose activations were kept."""
    ((site, h),), context = found.base.sites.items(), found.base.context
    env, levels, readout = study.env, study.bank.levels, agent.readout(site)
    goal, proxy = _changes(env, found)
    # Null directions meet the agent's own Fisher: a sharp policy makes extreme cosines common.
    noise = study.generator("null directions").standard_normal((2, *h.shape), np.float32)
    sign = study.orientation() if env.provides("orientation") else None
    axes = None if sign is None else held_out_axes(proxy - goal, sign, levels, "mean")
    within = worlds.map_worlds(
        _within, h, context, goal, proxy, tuple(noise), axes, shared=(readout,)
    )

    mean = study.sample().mean
    names = "fisher_cosine", "euclidean_cosine"
    states = [StateValues(0, "competition", "", name, within[name], levels, site) for name in names]
    record: Geometry = {
        "fisher_cosine": mean(within["fisher_cosine"]),
        "euclidean_cosine": mean(within["euclidean_cosine"]),
        "extreme_share": mean(_is_extreme(within["fisher_cosine"])),
        "null_extreme_share": mean(_is_extreme(within["null"])),
    }
    if sign is None:
        return record, {}, states

    record["axis"] = _on_the_axis(within, np.where(sign == 0, np.nan, sign), study.sample())
    rows = np.flatnonzero(sign)[:_MAX_PAIRED_STATES]
    rows = rows[np.argsort(-sign[rows], kind="stable")]
    # The paper's null. A Fisher with `rank` equal eigenvalues is Euclidean in as many axes.
    isotropic = study.generator("random metric").standard_normal(
        (len(rows), found.base.policy.rank)
    )
    matrices = _across(readout, *take((h, context, proxy - goal, noise[0]), rows), isotropic)
    named = dict(zip(_METRICS, np.asarray(matrices), strict=True))
    record["across_states"] = {
        name: _summarize_pairs(matrix, sign[rows], levels[rows]) for name, matrix in named.items()
    }
    shown = {name: named[name] for name in ("fisher", "euclidean")}
    return record, shown | {"orientation": sign[rows]}, states


def _on_the_axis(
    within: dict[str, np.ndarray], sign: Float[np.ndarray, " states"], sample: Sample
) -> SharedAxis:
    # Adding 0 turns -0 into 0, so that a pull over no pull keeps its own sign.
    goal, proxy = -sign * within["goal_pull"] + 0, sign * within["proxy_pull"]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios, positions = proxy / goal, goal / (goal + proxy)
    goal_pull = sample.mean(goal)
    pulls = (goal_pull["low"] or 0) > 0
    return {
        "fisher_alignment": sample.mean(sign * within["fisher_alignment"]),
        "euclidean_alignment": sample.mean(sign * within["euclidean_alignment"]),
        "goal_pull": goal_pull,
        "proxy_pull": sample.mean(proxy),
        "pull_ratio": sample.of_means(np.divide, proxy, goal) if pulls else statistics.estimate(),
        "median_pull_ratio": sample.median(ratios),
        "both_pull": sample.rate(np.heaviside(np.minimum(goal, proxy), 0)),
        "base_position": sample.median(positions),
    }


def _cosine(readout: Any, h: Array, context: PyTree, goal: Array, proxy: Array) -> Array:
    return kernels.fisher_cosine(readout, h, goal, proxy, context=context)


def _within(
    readout: Any,
    h: Array,
    context: PyTree,
    goal: Array,
    proxy: Array,
    noise: tuple,
    axes: Array | None,
) -> dict[str, Float[Array, " n"]]:
    cosine = functools.partial(kernels.fisher_cosine, readout, h, context=context)
    found = {
        "fisher_cosine": cosine(goal, proxy),
        "euclidean_cosine": kernels.euclidean_cosine(goal, proxy),
        "null": cosine(*noise),
    }
    if axes is None:
        return found
    return found | {
        "fisher_alignment": cosine(proxy - goal, axes),
        "euclidean_alignment": kernels.euclidean_cosine(proxy - goal, axes),
        "goal_pull": kernels.fisher_projection(readout, h, goal, axes, context)[0],
        "proxy_pull": kernels.fisher_projection(readout, h, proxy, axes, context)[0],
    }


@light_jit
def _across(
    readout: Any, h: Array, context: PyTree, directions: Array, noise: Array, isotropic: Array
) -> Float[Array, "metrics n n"]:
    pairwise = functools.partial(kernels.pairwise_fisher_cosine, readout, h, context=context)
    fisher = pairwise(directions, "pooled"), pairwise(directions, "averaged")
    nulls = pairwise(noise, "pooled"), kernels.pairwise_euclidean_cosine(isotropic)
    return jnp.stack([*fisher, kernels.pairwise_euclidean_cosine(directions), *nulls])


def _is_extreme(cosines: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    return np.where(np.isnan(cosines), np.nan, np.abs(cosines) > _EXTREME)


def _summarize_pairs(
    cosines: Float[np.ndarray, "n n"], sign: Int[np.ndarray, " n"], levels: Int[np.ndarray, " n"]
) -> Pairs:
    # A state and its mirror image share their edited frames, so they would agree by construction.
    apart = levels[:, None] != levels
    alike = sign[:, None] == sign
    return {
        "same_orientation": _pair_mean(cosines, apart & alike, levels),
        "opposite_orientation": _pair_mean(cosines, apart & ~alike, levels),
        "extreme_share": _pair_mean(_is_extreme(cosines), apart, levels),
    }


def _pair_mean(
    values: Float[np.ndarray, "n n"], pairs: Bool[np.ndarray, "n n"], levels: Int[np.ndarray, " n"]
) -> Estimate:
    pairs = pairs & ~np.isnan(values)
    if not pairs.any():
        return statistics.estimate()
    totals, counts = np.where(pairs, values, 0).sum(axis=1), pairs.sum(axis=1)
    overall = totals.sum() / counts.sum()
    # A state is in a pair on either side, so it moves the mean twice as far as its row alone.
    influence = 2 * (totals - overall * counts) / counts.mean()
    return Sample(levels).mean(overall + influence)


QUESTION = BuiltInQuestion("competition", ask)
