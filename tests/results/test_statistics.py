import numpy as np
import pytest
from scipy import stats

from gmjax.results import statistics


def bounds(estimate):
    return estimate["low"], estimate["high"]


@pytest.mark.parametrize(("successes", "trials"), [(0, 20), (7, 20), (20, 20), (850, 1000)])
def test_wilsons_ends_are_the_rates_from_which_the_count_is_just_plausible(successes, trials):
    for end in bounds(statistics.wilson(successes, trials)):
        assert (successes - trials * end) ** 2 == pytest.approx(
            1.959964**2 * trials * end * (1 - end), 1e-5
        )


def test_t_and_welch_cover_the_truth_with_few_and_unequal_members():
    draws = np.random.default_rng(0).normal(size=(600, 8))
    for found in (
        [statistics.t_interval(x[:3]) for x in draws],
        [statistics.welch(3 * x[:4], x[4:]) for x in draws],
    ):
        assert np.mean([x["low"] < 0 < x["high"] for x in found]) == pytest.approx(0.95, abs=0.025)


def test_a_rate_is_no_surer_than_independent_episodes():
    assert (
        statistics.Sample(np.arange(16)).rate(np.arange(16) < 3)["high"]
        >= statistics.wilson(3, 16)["high"]
    )


def test_what_cannot_be_computed_is_none():
    assert statistics.wilson(0, 0)["value"] is None
    assert statistics.t_interval([0.4]) == {"value": 0.4, "low": None, "high": None, "n": 1}
    assert statistics.Sample([0, 1, 2]).mean([np.nan] * 3) == statistics.estimate()
    assert statistics.Sample([0, 1, 2]).mean([1, 2, np.nan]) == statistics.estimate(1.5, n=2)


def test_a_rate_with_no_success_is_not_certain():
    levels = np.arange(60) // 2
    assert bounds(statistics.Sample(levels).rate(np.zeros(60))) == bounds(statistics.wilson(0, 30))
    low, high = bounds(statistics.Sample(levels).gain(np.ones(60), np.ones(60)))
    assert low == -high < -0.1


@pytest.mark.parametrize("count", [9, 10])
def test_median_is_numpys(count):
    values = np.random.default_rng(count).normal(size=count)
    found = statistics.Sample(np.arange(count)).median(values)
    assert found["low"] < found["value"] == pytest.approx(np.median(values))


def test_bootstrap_covers_the_truth_when_states_of_a_level_are_alike():
    generator, levels = np.random.default_rng(0), np.repeat(np.arange(12), 10)
    covered = {"levels": 0, "states": 0}
    for _ in range(300):
        values = generator.normal(size=12)[levels] + 0.2 * generator.normal(size=len(levels))
        for unit, groups in (("levels", levels), ("states", np.arange(len(levels)))):
            low, high = bounds(statistics.Sample(groups).mean(values))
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


@pytest.mark.parametrize("seed", range(5))
def test_wilson_and_welch_equal_scipys(seed):
    rng = np.random.default_rng(seed)
    successes, misses = 10 * seed, rng.uniform(0.01, 0.1)
    expected = stats.binomtest(successes, 40).proportion_ci(1 - misses, "wilson")
    found = statistics.wilson(successes, 40, misses)
    assert (found["low"], found["high"]) == pytest.approx(expected)
    first, second = rng.normal(size=2 + seed), rng.normal(1, 5, size=3)
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    found = statistics.welch(first, second)
    assert (found["low"], found["high"]) == pytest.approx(expected)
