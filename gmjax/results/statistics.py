"""Every interval that gmjax reports. All hold at least 95% of the time.

Within one agent the unit is the level; across a cohort it is the checkpoint. In the inputs a
NaN marks a state where a measure does not apply: it is left out, and `n` counts the rest.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special  # and not `stats`, whose import would add half a second to a command

from gmjax.results.estimates import Estimate

USUAL_MISSES = 0.05
_RESAMPLES = 1000
_MIN_LEVELS = 5  # with fewer, a bootstrap says nothing
_WEIGHTS_AT_ONCE = 1 << 20

Copies = Float[np.ndarray, "levels resamples"]
Table = Float[np.ndarray, "columns states"]


def _student(misses: float, freedom: float) -> float:
    return special.stdtrit(freedom, 1 - misses / 2)


def estimate(
    value: float = np.nan, low: float = np.nan, high: float = np.nan, n: int = 0
) -> Estimate:
    return Estimate(value=number(value), low=number(low), high=number(high), n=int(n))


def bounds(found: Estimate) -> Float[np.ndarray, "3"]:
    """The value and the two ends, with NaN for what is missing."""
    return np.array([found["value"], found["low"], found["high"]], float)


def from_bounds(found: Float[np.ndarray, "3"], n: int) -> Estimate:
    value, low, high = found
    return estimate(value, low, high, n)


def number(value: float | np.floating | None) -> float | None:
    """A float that strict JSON can hold, or None."""
    return float(value) if value is not None and np.isfinite(value) else None


def wilson(successes: int, trials: int, misses: float = USUAL_MISSES) -> Estimate:
    """A rate over independent episodes."""
    if trials == 0:
        return estimate()
    z = special.ndtri(1 - misses / 2)
    half = z * np.sqrt(successes * (1 - successes / trials) + z**2 / 4)
    low, high = (successes + z**2 / 2 + np.array([-half, half])) / (trials + z**2)
    return estimate(
        successes / trials, low if successes else 0, high if successes < trials else 1, trials
    )


def t_interval(values: Sequence[float] | np.ndarray, misses: float = USUAL_MISSES) -> Estimate:
    """The mean over checkpoints, or over independent episodes."""
    count = len(values)
    if count < 2:
        return estimate(values[0] if count else np.nan, n=count)
    half = _student(misses, count - 1) * np.std(values, ddof=1) / np.sqrt(count)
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
    if not np.ptp(first) + np.ptp(second):
        return estimate(difference, difference, difference, sizes.sum())
    variances = np.array([np.var(x, ddof=1) for x in (first, second)]) / sizes
    freedom = 1 / np.sum(np.square(variances / variances.sum()) / (sizes - 1))
    half = _student(USUAL_MISSES, freedom) * np.sqrt(variances.sum())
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


def cohort_mean(members: Sequence[Estimate]) -> Estimate:
    """The mean over checkpoints that were measured on one bank.

    Student's t sees only how they differ. The bank's sampling error may be common to all of them,
    so the mean of their own margins is added in quadrature.
    """
    return _widened(t_interval(values_of(members)), _margins(members))


def cohort_difference(first: Sequence[Estimate], second: Sequence[Estimate]) -> Estimate:
    """Welch's interval, widened as in `cohort_mean`."""
    shared = np.hypot(_margins(first), _margins(second)[::-1])
    return _widened(welch(values_of(first), values_of(second)), shared)


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Between two independent estimates, from their own intervals (Newcombe's method)."""
    ours, theirs = bounds(first), bounds(second)
    value, (below, above) = (
        ours[0] - theirs[0],
        np.hypot(ours[1:] - ours[0], theirs[:0:-1] - theirs[0]),
    )
    return estimate(value, value - below, value + above, min(first["n"], second["n"]))


def quotient(top: Estimate, bottom: Estimate) -> Estimate:
    """The ratio of two independent estimates, from their own intervals (Donner and Zou, 2012).

    It has no interval unless that of `bottom` is above 0.
    """
    a, b, count = top["value"], bottom["value"], top["n"] + bottom["n"]
    if a is None or b is None or b <= 0:
        return estimate()
    if top["low"] is None or not (bottom["low"] or 0) > 0:
        return estimate(a / b, n=count)
    (inward, outward), (below, above) = _margins([top])[:: 1 if a >= 0 else -1], _margins([bottom])
    size = abs(a)

    # The ratios r at which the margin of size - r b just covers 0.
    def root(ours: float, theirs: float) -> float:
        return size * b + np.sqrt((size * theirs) ** 2 + ours**2 * (b**2 - theirs**2))

    near = (size**2 - inward**2) / (root(inward, above if size > inward else below) or 1)
    ends = np.sort(np.copysign(1, a) * np.array([near, root(outward, below) / (b**2 - below**2)]))
    return estimate(a / b, ends[0], ends[1], count)


def widened_by(found: Estimate, other: Estimate) -> Estimate:
    """With the margins of `other`, which is over another source of error, added in quadrature."""
    return _widened(found, _margins([other]))


def values_of(estimates: Sequence[Estimate]) -> list[float]:
    """Sorted, so that not even the rounding depends on the order of the agents."""
    return sorted(x["value"] for x in estimates if x["value"] is not None)


def _margins(estimates: Sequence[Estimate]) -> Float[np.ndarray, "2"]:
    """The mean distance from a value to its interval's lower end, and to its upper end."""
    table = np.array([[x["low"], x["value"], x["high"]] for x in estimates], float).reshape(-1, 3)
    gaps = np.diff(table[np.isfinite(table).all(axis=1)]).clip(0)
    return np.sort(gaps, axis=0).mean(axis=0) if len(gaps) else np.zeros(2)


def _widened(found: Estimate, margins: Float[np.ndarray, "2"]) -> Estimate:
    if found["value"] is None or found["low"] is None:
        return found
    below, above = np.hypot(_margins([found]), margins)
    return estimate(found["value"], found["value"] - below, found["value"] + above, found["n"])


class Sample(NamedTuple):
    """States on these levels. Its estimates resample whole levels, whose states are alike.

    `misses` is how often an interval may miss. With 1 it has no width, which suits states that are
    all there are.
    """

    levels: ArrayLike
    misses: float = USUAL_MISSES

    def mean(self, values: ArrayLike) -> Estimate:
        return self.of_means(lambda mean: mean, values)

    def rate(self, values: ArrayLike, lowest: float = 0) -> Estimate:
        """The mean of outcomes from `lowest` to 1; -1 for a difference between two outcomes.

        A bootstrap cannot imagine an outcome that it never saw. So the interval is widened to allow
        for as large a share of unseen extremes as Wilson's does after no success in as many levels.
        """
        found = self.mean(values)
        value, low, high = found["value"], found["low"], found["high"]
        if value is None or low is None or high is None:
            return found
        count = len(np.unique(np.asarray(self.levels)[~np.isnan(values)]))
        unseen = wilson(0, count, self.misses)["high"] or 0
        low = min(low, value + unseen * (lowest - value))
        high = max(high, value + unseen * (1 - value))
        # Nor is a share of episodes ever surer than independent ones would be. Chances can be.
        if not lowest and not (np.mod(values, 1) > 0).any():
            least = wilson(round(value * found["n"]), found["n"], self.misses)
            low, high = min(low, least["low"] or 0), max(high, least["high"] or 1)
        return estimate(value, low, high, found["n"])

    def gain(self, values: ArrayLike, baseline: ArrayLike) -> Estimate:
        """How much higher one rate is than another, paired by state."""
        return self.rate(np.subtract(values, baseline), lowest=-1)

    def median(self, values: ArrayLike) -> Estimate:
        def weighted_median(copies: Copies, level_of: np.ndarray, table: Table) -> np.ndarray:
            order = np.argsort(table[0])
            below = np.cumsum(copies[level_of[order]], axis=0)
            lower, upper = (below < below[-1] / 2).sum(axis=0), (below <= below[-1] / 2).sum(axis=0)
            return (table[0, order[lower]] + table[0, order[upper]]) / 2

        return self._bootstrap(weighted_median, values)

    def of_means(self, function: Callable[..., np.ndarray], *columns: ArrayLike) -> Estimate:
        """An elementwise `function` of the columns' means, such as a pooled ratio."""

        def of_weighted_means(copies: Copies, level_of: np.ndarray, table: Table) -> np.ndarray:
            by_level = np.array([np.bincount(level_of, column) for column in (None, *table)])
            states, *totals = np.einsum("cl,lr->cr", by_level, copies)
            return function(*(totals / states))

        return self._bootstrap(of_weighted_means, *columns)

    def _bootstrap(self, statistic: Callable[..., np.ndarray], *columns: ArrayLike) -> Estimate:
        """The percentiles are widened by Student's t, or few levels would give too narrow an
        interval. The resampling is seeded: the same data give the same interval."""
        table = np.array(columns, np.float64)
        defined = ~np.isnan(table).any(axis=0)
        if not defined.any():
            return estimate()
        table = table[:, defined]
        _, level_of = np.unique(np.asarray(self.levels)[defined], return_inverse=True)
        states, count = len(level_of), int(level_of.max()) + 1
        with np.errstate(divide="ignore", invalid="ignore"):
            value = statistic(np.ones((count, 1)), level_of, table)[0]
            if count < _MIN_LEVELS:
                return estimate(value, n=states)
            if self.misses == 1:
                return estimate(value, value, value, states)
            at_once = min(_RESAMPLES, max(1, _WEIGHTS_AT_ONCE // states))
            draws = [
                statistic(_copies(count, at_once, part), level_of, table)
                for part in range(_RESAMPLES // at_once)
            ]
            reach = _student(self.misses, count - 1) * np.sqrt(count / (count - 1))
            low, high = np.quantile(draws, special.ndtr([-reach, reach]))
        return estimate(value, low, high, states)


@functools.lru_cache(maxsize=8)
def _copies(levels: int, resamples: int, seed: int) -> Copies:
    """How often each level is drawn in each resample."""
    drawn = np.random.default_rng(seed).integers(levels, size=(resamples, levels))
    places = drawn * resamples + np.arange(resamples)[:, None]
    return np.bincount(places.ravel(), minlength=drawn.size).reshape(levels, -1).astype(np.float32)


def within(found: Estimate, bounds: tuple[float, float]) -> Estimate:
    """With its interval cut at the values that the measure can take."""
    if found["low"] is None or found["high"] is None:
        return found
    low, high = np.clip([found["low"], found["high"]], *bounds).tolist()
    return found | {"low": low, "high": high}
