"""The probes' regression and scores, against scikit-learn's in float64."""

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from gmjax.analysis.measures import ridge
from gmjax.analysis.questions import probes


def by_sklearn(x, y, train, test, strength):
    spread = x[train].std(axis=0)
    scaled = x / np.maximum(spread, spread.mean())
    return Ridge(strength * x.shape[1]).fit(scaled[train], y[train]).predict(scaled[test])


def nested(x, y, fold):
    found = np.zeros(len(y))
    for i in range(ridge.FOLDS):
        train = (fold >= 0) & (fold != i)

        def error(strength, i=i, train=train):
            parts = (fold == (i + step) % ridge.FOLDS for step in (-1, 1))
            missed = (by_sklearn(x, y, train & ~own, own, strength) - y[own] for own in parts)
            return sum(np.square(each).sum() for each in missed)

        found[fold == i] = by_sklearn(x, y, train, fold == i, min(ridge.STRENGTHS, key=error))
    return found


@pytest.mark.parametrize("width", [7, 150])  # the second has more features than states
def test_held_out_predictions_equal_nested_cross_validation(width):
    rng = np.random.default_rng(width)
    x = np.float32(rng.normal(size=(100, width)) * rng.uniform(0.1, 3, width) + 50)
    x[:, 2] = 1
    y = np.float32(x[:, :1] - 50 + rng.normal(size=(100, 3)) * [0.01, 2, 30])
    fold = rng.integers(-1, ridge.FOLDS, 100)
    found = ridge.held_out_predictions(x, np.broadcast_to(y, (2, ridge.FOLDS, 100, 3)), fold)
    expected = [nested(np.float64(x), np.float64(column), fold) for column in y.T]
    np.testing.assert_allclose(found.T, expected, atol=1e-3)


def test_the_auc_equals_sklearns_with_ties():
    rng = np.random.default_rng(0)
    truth, guesses = rng.integers(2, size=60), rng.integers(8, size=(4, 60))
    expected = [roc_auc_score(truth, x) for x in guesses]
    np.testing.assert_allclose(probes._auc(truth, guesses), expected)
