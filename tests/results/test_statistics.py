import numpy as np
import pytest
from scipy import stats

from gmjax.results import statistics


def bounds(estimate):
    return estimate["low"], estimate["high"]


@pytest.mark.parametrize(("successes", "trials"), [(0, 20), (7, 20), (20, 20), (850, 1000)])
def test_wilson_matches_scipy(successes, trials):
    expected = stats.binomtest(successes, trials).proportion_ci(method="wilson")
    assert bounds(statistics.wilson(successes, trials)) == pytest.approx(tuple(expected))


def test_t_and_welch_match_scipy():
    first, second = [0.2, 0.5, 0.3], [0.9, 0.95, 0.7, 0.99]
    expected = stats.ttest_1samp(first, 0).confidence_interval()
    assert bounds(statistics.t_interval(first)) == pytest.approx(tuple(expected))
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert bounds(statistics.welch(first, second)) == pytest.approx(tuple(expected))


def test_what_cannot_be_computed_is_none():
    assert statistics.wilson(0, 0)["value"] is None
    assert statistics.t_interval([0.4]) == {"value": 0.4, "low": None, "high": None, "n": 1}
    assert statistics.mean([np.nan] * 3, [0, 1, 2]) == statistics.estimate()
    assert statistics.mean([1, 2, np.nan], [0, 1, 2]) == statistics.estimate(1.5, n=2)


def test_a_rate_with_no_success_is_not_certain():
    levels = np.arange(60) // 2
    assert bounds(statistics.rate(np.zeros(60), levels)) == bounds(statistics.wilson(0, 30))
    low, high = bounds(statistics.gain(np.ones(60), np.ones(60), levels))
    assert low == -high < -0.1


@pytest.mark.parametrize("count", [9, 10])
def test_median_is_numpys(count):
    values = np.random.default_rng(count).normal(size=count)
    found = statistics.median(values, np.arange(count))
    assert found["low"] < found["value"] == pytest.approx(np.median(values))


def test_bootstrap_covers_the_truth_when_states_of_a_level_are_alike():
    generator, levels = np.random.default_rng(0), np.repeat(np.arange(12), 10)
    covered = {"levels": 0, "states": 0}
    for _ in range(300):
        values = generator.normal(size=12)[levels] + 0.2 * generator.normal(size=len(levels))
        for unit, groups in (("levels", levels), ("states", np.arange(len(levels)))):
            low, high = bounds(statistics.mean(values, groups))
            covered[unit] += low < 0 < high
    assert 0.91 < covered["levels"] / 300 < 0.99
    assert covered["states"] / 300 < 0.6


def test_the_interval_of_a_ratio_covers_it():
    rng = np.random.default_rng(0)
    found = [statistics.ratio(rng.normal(1, 0.4, 3), rng.normal(4, 0.6, 3)) for _ in range(600)]
    covered = [x["low"] is None or x["low"] < 0.25 < x["high"] for x in found]
    assert 0.92 < np.mean(covered) < 0.99 and np.mean([x["low"] is None for x in found]) < 0.02
    assert statistics.ratio([1, 2], [3, 0])["value"] is None
    assert statistics.ratio([1, 1.1], [0.1, 9])["low"] is None
