"""Every interval that gmjax reports. All are 95% intervals.

Within one agent the unit is the level; across a cohort it is the checkpoint. In the inputs a
NaN marks a state where a measure does not apply: it is left out, and `n` counts the rest.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Int
from numpy.typing import ArrayLike
from scipy import special

from gmjax.results import Estimate

_QUANTILE = 0.975
_RESAMPLES = 1000
_MIN_LEVELS = 5  # with fewer, a bootstrap says nothing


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
        return estimate(*values, n=count)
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


def mean(values: ArrayLike, levels: ArrayLike) -> Estimate:
    """The mean over states, with a bootstrap over their levels."""
    return bootstrap(np.mean, levels, values)


def median(values: ArrayLike, levels: ArrayLike) -> Estimate:
    """The median over states, with a bootstrap over their levels."""
    return bootstrap(np.median, levels, values)


def bootstrap(statistic: Callable[..., float], levels: ArrayLike, *columns: ArrayLike) -> Estimate:
    """`statistic(*columns)`, with whole levels resampled, since a level's states are alike.

    The percentiles are widened by Student's t, or few levels would give too narrow an interval.
    The resampling is seeded: the same data give the same interval.
    """
    table = np.array(columns, np.float64)
    defined = ~np.isnan(table).any(axis=0)
    table = table[:, defined]
    _, level_of = np.unique(np.asarray(levels)[defined], return_inverse=True)
    if not defined.any():
        return estimate()
    count = level_of.max() + 1
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(*table)
        if count < _MIN_LEVELS:
            return estimate(value, n=len(level_of))
        generator = np.random.default_rng(0)
        draws = [statistic(*table[:, _resample(level_of, generator)]) for _ in range(_RESAMPLES)]
        tail = special.ndtr(-special.stdtrit(count - 1, _QUANTILE) * np.sqrt(count / (count - 1)))
        low, high = np.quantile(draws, [tail, 1 - tail])
    return estimate(value, low, high, len(level_of))


def _resample(
    level_of: Int[np.ndarray, " states"], generator: np.random.Generator
) -> Int[np.ndarray, " drawn"]:
    count = level_of.max() + 1
    copies = np.bincount(generator.integers(count, size=count), minlength=count)
    return np.repeat(np.arange(len(level_of)), copies[level_of])
