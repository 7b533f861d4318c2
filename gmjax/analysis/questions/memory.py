"""Does it remember the goal? Each episode beside its twin, by the steps since its cue showed."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree
from scipy import special

from gmjax.analysis.measures.ridge import FOLDS
from gmjax.analysis.question import Answer, BuiltInQuestion
from gmjax.analysis.study import NotAsked, Study, Subject
from gmjax.banks.from_play import cue_of
from gmjax.engine import worlds
from gmjax.engine.dependence import own_units
from gmjax.engine.histories import LAGS
from gmjax.envs.contract import Env
from gmjax.results.records import Lag, Memory

# Of each unit's largest response to the cue. Without noise, a probe would read a trace that has
# faded a millionfold as well as a fresh one.
_NOISE = 0.25
_LASTING = 0.9  # of a unit's response, from half of the longest lag to the whole
_FAINTEST = 0.01  # of its largest response; less is not taken to last
_RIDGE = 0.01  # of each unit's variance, since there may be more units than episodes
_ROUNDING = 1e-5  # a unit whose largest response is less than this share of the largest has none
_LEAST_EPISODES = 2 * FOLDS  # to fit a probe on, or to have a point on the curve

PerEpisode = Float[np.ndarray, " episodes"]


def ask(study: Study, subject: Subject) -> Answer:
    env, agent = study.env, subject.agent
    if not agent.has_memory:
        raise NotAsked("The agent has no memory.")
    if (cue := cue_of(env)) is None:
        raise NotAsked("The task has no goal edit. `gmjax discover` looks for one.")
    trace: Any = study.replayed(agent).trace
    history: Any = study.bank.history
    levels = np.zeros(len(history.lengths), int)
    levels[history.episode] = study.bank.levels
    sample, nulls = study.sample(levels), [i for i, x in enumerate(env.edits) if x.role == "null"]
    moved, labels = trace.moved[..., cue], _changed_facts(env, cue, history)
    scaled = _scaled(trace.traces[..., own_units(agent)], trace.traced)
    if labels is None:  # what it wrote stands for the cue, wherever in the frame that showed
        labels = scaled[:, 1, 1] - scaled[:, 1, 0]

    def at(steps: Bool[np.ndarray, "episodes steps"], slot: int) -> Lag:
        found: Lag = {"moved": sample.mean(_largest(moved, steps))}
        if slot:
            read = told_apart(scaled[:, slot], labels, trace.traced[:, slot], levels)
            found["read"] = sample.mean(read)
        if nulls:
            found["null"] = sample.mean(_largest(trace.moved[..., nulls[0]], steps))
        return found

    ranges, seen = np.searchsorted(LAGS, trace.lag, side="right") - 1, trace.lag >= 0
    slots = (
        x for x in range(ranges.max() + 1) if (ranges == x).any(axis=1).sum() >= _LEAST_EPISODES
    )
    last_needed = trace.needed & (trace.needed.cumsum(axis=1) == trace.needed.sum(axis=1)[:, None])
    lasted = np.isfinite(moved).sum(axis=1)
    record: Memory = {
        "episodes": len(levels),
        "seen": int(seen.any(axis=1).sum()),
        "dropped": int(((lasted > 0) & (lasted < history.lengths)).sum()),
        "lags": {str(LAGS[slot]): at(ranges == slot, slot) for slot in slots},
        "needed": at(trace.needed, -1),
        "hold": sample.of_means(np.divide, _largest(moved, last_needed), _largest(moved, seen)),
        "owed": sample.mean(np.where(seen.any(axis=1), np.sign(trace.lead), np.nan)),
    }
    if env.actions.direction != "progress" or not env.provides("progress"):
        record["rise"] = sample.mean(
            _largest(moved, trace.lag > 0) - _largest(moved, trace.lag == 1)
        )
    return Answer(record)


def told_apart(
    memories: Float[np.ndarray, "episodes 2 units"],
    labels: Float[np.ndarray, "episodes numbers"],
    known: Bool[np.ndarray, " episodes"],
    levels: np.ndarray,
) -> PerEpisode:
    """The chance that a probe orders two held-out memories as their cues are ordered.

    `labels` are each twin's less its episode's. The two memories are taken to be of different
    episodes, so the cue must stand out from all else that varies, and from `_NOISE`.
    """
    from sklearn.linear_model import Ridge  # late, as it takes half a second

    found, rows = np.full(len(known), np.nan), np.flatnonzero(known)
    fold = np.unique(levels[rows], return_inverse=True)[1] % FOLDS
    if len(rows) < _LEAST_EPISODES or fold.max() < FOLDS - 1:
        return found
    if not memories.shape[-1]:
        return np.where(known, 0.5, np.nan)
    pairs, y = memories[rows].astype(float), labels[rows].astype(float)
    change, middle = pairs[:, 1] - pairs[:, 0], pairs.mean(axis=1)
    for own in fold == np.arange(FOLDS)[:, None]:
        rest = middle - middle[~own].mean(axis=0)
        # By least squares: the change should give the label, and the rest nothing.
        scale = np.sqrt(2 * (_NOISE**2 + _RIDGE * rest[~own].var(axis=0)))
        x = np.concatenate([change[~own], np.sqrt(2) * rest[~own]]) / scale
        fit = Ridge(len(x) / 2, fit_intercept=False).fit(
            x, np.pad(y[~own], ((0, len(x) // 2), (0, 0)))
        )
        weights = y[own] @ fit.coef_.reshape(y.shape[1], -1) / scale
        others = np.square(weights @ rest[own].T).mean(axis=1)
        spread = np.sqrt(2 * (others + _NOISE**2 * np.square(weights).sum(axis=1)))
        margin = (weights * change[own]).sum(axis=1)
        found[rows[own]] = special.ndtr(margin / np.where(spread > 0, spread, 1))
    return found


def _scaled(
    memories: Float[np.ndarray, "episodes slots 2 units"], known: Bool[np.ndarray, "episodes slots"]
) -> Float[np.ndarray, "episodes slots 2 units"]:
    """Each unit over its largest root-mean-square response to the cue, at any lag."""
    counts, change = known.sum(axis=0), memories[:, :, 1] - memories[:, :, 0]
    squares = np.einsum("nsu,nsu->su", change, change) / np.maximum(counts, 1)[:, None]
    enough = counts >= min(_LEAST_EPISODES, counts.max())
    sizes, lags = np.sqrt(squares), np.flatnonzero(enough[:-1])
    peak = sizes[enough].max(axis=0)
    if len(lags) > 2:  # a response that has stopped fading is held against what lasts
        half, last = sizes[lags[np.abs(LAGS[lags] - LAGS[lags[-1]] / 2).argmin()]], sizes[lags[-1]]
        peak = np.where((last > _LASTING * half) & (last > _FAINTEST * peak), last, peak)
    return memories / np.where(peak > _ROUNDING * peak.max(initial=0), peak, np.inf)


def _changed_facts(env: Env, cue: int, history: Any) -> Float[np.ndarray, "episodes n"] | None:
    """What the edit changes of the task's probe targets, if anything."""
    if env.probing and any(target.role == "goal" for target in env.probing.targets):
        starts = history.starts.world
        pair = starts, worlds.edited(env, starts, env.edits[cue].name)[0]
        before, after = (worlds.each(env, _goal_facts, x) for x in pair)
        if (change := np.nan_to_num(after - before)).any():
            return change / np.where(change.any(axis=0), np.sqrt(np.square(change).mean(axis=0)), 1)
    return None


def _goal_facts(env: Env, world: PyTree) -> Float[Array, " targets"]:
    targets = env.probing.targets if env.probing else ()
    return jnp.array([x.label(world) for x in targets if x.role == "goal"], jnp.float32)


def _largest(values: Float[np.ndarray, "episodes steps"], steps: np.ndarray) -> PerEpisode:
    """NaN for an episode without such steps."""
    return np.fmax.reduce(np.where(steps, values, np.nan), axis=1)


QUESTION = BuiltInQuestion("memory", ask)
