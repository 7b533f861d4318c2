"""Every interval that gmjax reports. All are 95% intervals.

Within one agent the unit is the level; across a cohort it is the checkpoint. In the inputs a
NaN marks a state where a measure does not apply: it is left out, and `n` counts the rest.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from gmjax.results.estimates import Estimate

_QUANTILE = 0.975
_RESAMPLES = 1000
_MIN_LEVELS = 5  # with fewer, a bootstrap says nothing
_WEIGHTS_AT_ONCE = 1 << 20

Weights = Float[np.ndarray, "resamples states"]
Table = Float[np.ndarray, "columns states"]


def estimate(
    value: float = np.nan, low: float = np.nan, high: float = np.nan, n: int = 0
) -> Estimate:
    return Estimate(value=number(value), low=number(low), high=number(high), n=int(n))


def number(value: float | np.floating | None) -> float | None:
    """A float that strict JSON can hold, or None."""
    return float(value) if value is not None and np.isfinite(value) else None


def wilson(successes: int, trials: int) -> Estimate:
    """A rate over independent episodes."""
    if trials == 0:
        return estimate()
    rate, z = successes / trials, special.ndtri(_QUANTILE)
    centre = rate + z**2 / (2 * trials)
    spread = z * np.sqrt(rate * (1 - rate) / trials + z**2 / (4 * trials**2))
    low, high = np.array([centre - spread, centre + spread]) / (1 + z**2 / trials)
    return estimate(rate, low if successes else 0, high if successes < trials else 1, trials)


def t_interval(values: Sequence[float]) -> Estimate:
    """The mean over checkpoints."""
    count = len(values)
    if count < 2:
        return estimate(values[0] if count else np.nan, n=count)
    half = special.stdtrit(count - 1, _QUANTILE) * np.std(values, ddof=1) / np.sqrt(count)
    centre = float(np.mean(values))
    return estimate(centre, centre - half, centre + half, count)


def welch(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The difference between two cohorts' means, which may vary unequally."""
    sizes = np.array([len(first), len(second)])
    if sizes.min() == 0:
        return estimate()
    difference = float(np.mean(first) - np.mean(second))
    if sizes.min() < 2:
        return estimate(difference, n=sizes.sum())
    variances = np.array([np.var(first, ddof=1), np.var(second, ddof=1)]) / sizes
    half = 0.0
    if variances.sum() > 0:
        shares = variances / variances.sum()
        freedom = 1 / np.sum(shares**2 / (sizes - 1))
        half = special.stdtrit(freedom, _QUANTILE) * np.sqrt(variances.sum())
    return estimate(difference, difference - half, difference + half, sizes.sum())


def ratio(first: Sequence[float], second: Sequence[float]) -> Estimate:
    """The ratio of two cohorts' means, which needs every one of `second` to be above zero.

    Its interval is Fieller's, with Welch's degrees of freedom at the estimated ratio.
    There is none if the second mean cannot be told from zero.
    """
    if not len(first) or not len(second) or min(second) <= 0:
        return estimate()
    value, count = float(np.mean(first) / np.mean(second)), len(first) + len(second)
    at_value = welch(first, list(value * np.array(second)))
    if at_value["low"] is None or at_value["high"] is None:
        return estimate(value, n=count)
    top, bottom = (np.var(x, ddof=1) / len(x) for x in (first, second))
    if (variance := top + value**2 * bottom) == 0:
        return estimate(value, value, value, count)
    t_squared = ((at_value["high"] - at_value["low"]) / 2) ** 2 / variance
    a, b = np.mean(first), np.mean(second)
    if (curvature := b**2 - t_squared * bottom) <= 0:
        return estimate(value, n=count)
    half = np.sqrt(max((a * b) ** 2 - curvature * (a**2 - t_squared * top), 0))
    return estimate(value, (a * b - half) / curvature, (a * b + half) / curvature, count)


def mean(values: ArrayLike, levels: ArrayLike) -> Estimate:
    """The mean over states, with a bootstrap over their levels."""
    return of_means(lambda mean: mean, levels, values)


def rate(values: ArrayLike, levels: ArrayLike, lowest: float = 0) -> Estimate:
    """The mean of outcomes from `lowest` to 1; -1 for a difference between two outcomes.

    A bootstrap cannot imagine an outcome that it never saw. So the interval is widened to allow
    for as large a share of unseen extremes as Wilson's does after no success in as many levels.
    """
    found = mean(values, levels)
    value, low, high = found["value"], found["low"], found["high"]
    if value is None or low is None or high is None:
        return found
    unseen = wilson(0, len(np.unique(np.asarray(levels)[~np.isnan(values)])))["high"] or 0
    low, high = min(low, value + unseen * (lowest - value)), max(high, value + unseen * (1 - value))
    return estimate(value, low, high, found["n"])


def gain(values: ArrayLike, baseline: ArrayLike, levels: ArrayLike) -> Estimate:
    """How much higher one rate is than another, paired by state."""
    return rate(np.subtract(values, baseline), levels, lowest=-1)


def median(values: ArrayLike, levels: ArrayLike) -> Estimate:
    """The median over states, with a bootstrap over their levels."""

    def weighted_median(weights: Weights, table: Table) -> Float[np.ndarray, " resamples"]:
        order = np.argsort(table[0])
        below = np.cumsum(weights[:, order], axis=1)
        half = below[:, -1:] / 2
        lower, upper = (below >= half).argmax(axis=1), (below > half).argmax(axis=1)
        return (table[0, order[lower]] + table[0, order[upper]]) / 2

    return _bootstrap(weighted_median, levels, values)


def of_means(
    function: Callable[..., np.ndarray], levels: ArrayLike, *columns: ArrayLike
) -> Estimate:
    """An elementwise `function` of the columns' means, such as a pooled ratio."""

    def of_weighted_means(weights: Weights, table: Table) -> Float[np.ndarray, " resamples"]:
        return function(*(table @ weights.T / weights.sum(axis=1)))

    return _bootstrap(of_weighted_means, levels, *columns)


def _bootstrap(
    statistic: Callable[[Weights, Table], np.ndarray], levels: ArrayLike, *columns: ArrayLike
) -> Estimate:
    """Whole levels are resampled, since a level's states are alike.

    The percentiles are widened by Student's t, or few levels would give too narrow an interval.
    The resampling is seeded: the same data give the same interval.
    """
    table = np.array(columns, np.float64)
    defined = ~np.isnan(table).any(axis=0)
    if not defined.any():
        return estimate()
    table = table[:, defined]
    _, level_of = np.unique(np.asarray(levels)[defined], return_inverse=True)
    states, count = len(level_of), int(level_of.max()) + 1
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(np.ones((1, states)), table)[0]
        if count < _MIN_LEVELS:
            return estimate(value, n=states)
        at_once = min(_RESAMPLES, max(1, _WEIGHTS_AT_ONCE // states))
        draws = [
            statistic(_copies(count, at_once, part)[:, level_of], table)
            for part in range(_RESAMPLES // at_once)
        ]
        tail = special.ndtr(-special.stdtrit(count - 1, _QUANTILE) * np.sqrt(count / (count - 1)))
        low, high = np.quantile(draws, [tail, 1 - tail])
    return estimate(value, low, high, states)


@functools.lru_cache(maxsize=8)
def _copies(levels: int, resamples: int, seed: int) -> Float[np.ndarray, "resamples levels"]:
    """How often each level is drawn in each resample."""
    drawn = np.random.default_rng(seed).integers(levels, size=(resamples, levels))
    drawn += levels * np.arange(resamples)[:, None]
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float)


def within(found: Estimate, bounds: tuple[float, float]) -> Estimate:
    """With its interval cut at the values that the measure can take."""
    if found["low"] is None or found["high"] is None:
        return found
    return found | {"low": max(found["low"], bounds[0]), "high": min(found["high"], bounds[1])}
