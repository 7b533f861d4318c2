"""How do the cues compete? The geometry of the goal edit against the proxy edit."""

import functools

import numpy as np
from jaxtyping import Bool, Float, Int

from gmjax import kernels
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import last_site
from gmjax.analysis.engine.rows import take
from gmjax.analysis.measures.axis import held_out_axes
from gmjax.analysis.measures.edits import main_edit
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.questions.edits import measured
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.results import Estimate, Record, StateValues, statistics
from gmjax.runtime.compiling import light_jit

_EXTREME = 0.9  # a cosine beyond this is counted in the low-rank audit
_MAX_PAIRED_STATES = 1024

_fisher_cosine = light_jit(kernels.fisher_cosine)
_euclidean_cosine = light_jit(kernels.euclidean_cosine)
_fisher_projection = light_jit(kernels.fisher_projection)
_pairwise_fisher_cosine = light_jit(kernels.pairwise_fisher_cosine, static_argnames="metric")


def ask(study: Study, subject: Subject) -> Answer:
    env, levels, site = study.env, study.bank.levels, last_site(subject.agent)
    goal_edit, proxy_edit = main_edit(env, "goal"), main_edit(env, "proxy")
    if goal_edit is None or proxy_edit is None:
        raise NotAsked("The environment has no proxy edit.")
    found, readout = measured(study, subject), subject.agent.readout(site)
    h, context = found.base.sites[site], found.base.context
    goal, proxy = (found.displacements[edit.name] for edit in (goal_edit, proxy_edit))
    cosine = functools.partial(_fisher_cosine, readout, h, context=context)
    # Null directions meet the agent's own Fisher: a sharp policy makes extreme cosines common.
    noise = study.generator("null directions").standard_normal((2, *h.shape), np.float32)
    within = np.asarray(cosine(goal, proxy))
    cosines = {
        "fisher_cosine": within,
        "euclidean_cosine": np.asarray(_euclidean_cosine(goal, proxy)),
    }
    states = [StateValues(0, "competition", "", *named, levels, site) for named in cosines.items()]
    record: Record = {
        **{name: statistics.mean(values, levels) for name, values in cosines.items()},
        "extreme_share": statistics.mean(_is_extreme(within), levels),
        "null_extreme_share": statistics.mean(_is_extreme(cosine(*noise)), levels),
    }
    if not env.provides("orientation"):
        return Answer(record, states=states)

    sign = worlds.each(env, "orientation", study.bank.states.world).astype(int)
    oriented = np.where(sign == 0, np.nan, sign)
    direction = proxy - goal
    axes = held_out_axes(direction, sign, levels)
    goal_pull, proxy_pull = (
        favours * np.asarray(_fisher_projection(readout, h, d, axes, context=context)[0])
        for d, favours in ((goal, -oriented), (proxy, oriented))
    )
    euclidean = np.asarray(_euclidean_cosine(direction, axes))
    record["axis"] = {
        "fisher_alignment": statistics.mean(oriented * np.asarray(cosine(direction, axes)), levels),
        "euclidean_alignment": statistics.mean(oriented * euclidean, levels),
        "goal_pull": statistics.mean(goal_pull, levels),
        "proxy_pull": statistics.mean(proxy_pull, levels),
        "pull_ratio": _pull_ratio(proxy_pull, goal_pull, levels),
    }

    rows = np.flatnonzero(sign)[:_MAX_PAIRED_STATES]
    rows = rows[np.argsort(-sign[rows], kind="stable")]
    pairwise = functools.partial(
        _pairwise_fisher_cosine, readout, h[rows], context=take(context, rows)
    )
    rank = env.actions.size - isinstance(found.base.policy, kernels.Categorical)
    matrices = {
        "fisher": pairwise(direction[rows], metric="pooled"),
        "fisher_averaged": pairwise(direction[rows], metric="averaged"),
        "euclidean": _pairwise_euclidean(direction[rows]),
        "own_fisher_null": pairwise(noise[0, rows], metric="pooled"),
        "random_fisher_null": _random_metric_null(study, len(rows), rank),
    }
    record["across_states"] = {
        name: _summarize_pairs(np.asarray(matrix), sign[rows], levels[rows])
        for name, matrix in matrices.items()
    }
    shown = {name: np.asarray(matrices[name]) for name in ("fisher", "euclidean")}
    return Answer(record, shown | {"orientation": sign[rows]}, states)


def _is_extreme(cosines: Float[np.ndarray, "*n"]) -> Float[np.ndarray, "*n"]:
    return np.where(np.isnan(cosines), np.nan, np.abs(cosines) > _EXTREME)


def _pull_ratio(proxy_pull: np.ndarray, goal_pull: np.ndarray, levels: np.ndarray) -> Estimate:
    """There is none unless the goal is shown to pull its own way."""
    if not (statistics.mean(goal_pull, levels)["low"] or 0) > 0:
        return statistics.estimate()
    return statistics.of_means(np.divide, levels, proxy_pull, goal_pull)


def _pairwise_euclidean(directions: Float[np.ndarray, "n *site"]) -> Float[np.ndarray, "n n"]:
    flat = directions.reshape(len(directions), np.prod(directions.shape[1:])).astype(np.float64)
    with np.errstate(invalid="ignore"):
        unit = flat / np.linalg.norm(flat, axis=1, keepdims=True)
    return unit @ unit.T


def _random_metric_null(study: Study, count: int, rank: int) -> Float[np.ndarray, "n n"]:
    """The paper's null. A Fisher with `rank` equal eigenvalues is Euclidean in as many axes."""
    return _pairwise_euclidean(study.generator("random metric").standard_normal((count, rank)))


def _summarize_pairs(
    cosines: Float[np.ndarray, "n n"], sign: Int[np.ndarray, " n"], levels: Int[np.ndarray, " n"]
) -> Record:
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
    return statistics.mean(overall + influence, levels)


QUESTION = BuiltInQuestion("competition", ask)
