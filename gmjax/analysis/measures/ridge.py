"""Cross-validated ridge regression. It runs on the host, where each fit can have its own shape."""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float, Int

FOLDS = 5
STRENGTHS = (0.01, 0.1, 1.0, 10.0)  # times the number of features


def training_parts(fold: Int[np.ndarray, " n"]) -> Bool[np.ndarray, "2 folds n"]:
    """The rows that each fit learns from: all but fold i, and all but folds i and i + 1.

    Rows of fold -1 take no part.
    """
    others = (fold != np.arange(FOLDS)[:, None]) & (fold >= 0)
    return np.stack([others, others & np.roll(others, -1, axis=0)])


def held_out_predictions(
    features: Float[np.ndarray, "n width"],
    labels: Float[np.ndarray, "2 folds n columns"],
    fold: Int[np.ndarray, " n"],
) -> Float[np.ndarray, "n columns"]:
    """Each row's prediction by the fit that left its fold out.

    That fit's strength is chosen for each column within its own training part, by the error on two
    of its folds, each left out in turn. `labels` are those for each of `training_parts`.
    """
    used, width = np.flatnonzero(fold >= 0), features.shape[1]
    found = np.zeros(labels.shape[2:], np.float32)
    x, labels, fold = features[used], labels[:, :, used], fold[used]
    x = x[:, np.ptp(x, axis=0) > 0]
    x = (x - x.mean(axis=0, dtype=np.float64)).astype(np.float32)
    outer, inner = training_parts(fold)
    errors = np.zeros((FOLDS, len(STRENGTHS), labels.shape[-1]))
    for i, train in enumerate(inner):
        predict = _fitted(x, width, labels[1, i], train)
        missed = np.square([predict(strength) - labels[1, i, ~train] for strength in STRENGTHS])
        # Inner fit i validates on fold i + 1 for outer fit i, and on fold i for outer fit i + 1.
        for served in (i, (i + 1) % FOLDS):
            errors[served] += missed[:, fold[~train] != served].sum(axis=1)
    for train, own, best in zip(outer, labels[0], errors.argmin(axis=1), strict=True):
        predict = _fitted(x, width, own, train)
        for index in np.unique(best):
            found[np.ix_(used[~train], best == index)] = predict(STRENGTHS[index])[:, best == index]
    return found


def _fitted(
    x: Float[np.ndarray, "n varying"],
    width: int,
    labels: Float[np.ndarray, "n columns"],
    train: Bool[np.ndarray, " n"],
) -> Callable[[float], Float[np.ndarray, "others columns"]]:
    """From a strength to the predictions for the other rows. `width` counts constants too."""
    seen, others, offset = x[train], x[~train], labels[train].mean(axis=0)
    seen -= (mean := seen.mean(axis=0))
    spread = np.sqrt(np.einsum("nd,nd->d", seen, seen) / len(seen))
    # A rarely active unit would be scaled up until one held-out state swamps the score.
    scale = np.maximum(spread, spread.sum() / width or 1)
    seen /= scale
    others, targets = (others - mean) / scale, labels[train] - offset
    dual = x.shape[1] > len(seen)
    gram, targets = (seen @ seen.T, targets) if dual else (seen.T @ seen, seen.T @ targets)

    def predictions(strength: float) -> np.ndarray:
        damped = gram.T.copy(order="F")
        np.einsum("ii->i", damped)[:] += strength * width
        factor = scipy.linalg.cho_factor(damped, lower=True, overwrite_a=True, check_finite=False)
        solved = scipy.linalg.cho_solve(factor, targets, check_finite=False)
        return others @ (seen.T @ solved if dual else solved) + offset

    return predictions
