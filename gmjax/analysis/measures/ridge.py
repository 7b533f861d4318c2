"""Cross-validated ridge regression, on the device."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from gmjax.runtime.compiling import quick_jit

FOLDS = 5
STRENGTHS = (0.01, 0.1, 1.0, 10.0)  # times the number of features


def training_parts(fold: Int[np.ndarray, " n"]) -> Bool[np.ndarray, "2 folds n"]:
    """The rows that each fit learns from: all but fold i, and all but folds i and i + 1.

    Rows of fold -1 take no part.
    """
    others = (fold != np.arange(FOLDS)[:, None]) & (fold >= 0)
    return np.stack([others, others & np.roll(others, -1, axis=0)])


@quick_jit
def held_out_predictions(
    features: tuple[Float[Array, "n _"], ...],
    labels: Float[Array, "2 folds n columns"],
    fold: Int[Array, " n"],
    training: Bool[Array, "2 folds n"],
) -> Float[Array, "sources n columns"]:
    """Each row's prediction by the fit that left its fold out, from each source of features.

    That fit's strength is chosen for each column within its own training part, by the error on two
    of its folds, each left out in turn. `labels` are those for each of `training_parts`.
    """
    own = fold == jnp.arange(FOLDS)[:, None]

    def predictions(source: tuple[Array, Array]) -> Array:
        flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), (labels, training))
        outer, inner = jnp.split(jax.lax.map(lambda part: _fitted(*source, *part), flat), 2)
        errors = jnp.square(inner - labels[1][:, None])
        # Inner fit i validates on fold i + 1 for outer fit i, and on fold i for outer fit i + 1.
        ahead, behind = (
            jnp.einsum("fsnc,fn->fsc", errors, x * 1.0) for x in (jnp.roll(own, -1, 0), own)
        )
        best = (ahead + jnp.roll(behind, 1, axis=0)).argmin(axis=1)
        chosen = jnp.take_along_axis(outer, best[:, None, None], axis=1)[:, 0]
        return jnp.where(own[:, :, None], chosen, 0).sum(axis=0)

    # Sources of about one width share a loop's body, which is most of the time to compile.
    found: dict[int, Array] = {}
    padded = [max(64, 1 << (x.shape[1] - 1).bit_length()) for x in features]
    with jax.default_matmul_precision("highest"):
        for size in set(padded):
            alike = {i: x for i, x in enumerate(features) if padded[i] == size}
            widths = np.array([x.shape[1] for x in alike.values()])
            stack = jnp.stack(
                [jnp.pad(x, ((0, 0), (0, widths.max() - x.shape[1]))) for x in alike.values()]
            )
            found |= zip(alike, jax.lax.map(predictions, (stack, widths)), strict=True)
    return jnp.stack([found[index] for index in range(len(features))])


def _fitted(
    x: Float[Array, "n d"],
    width: Array,
    labels: Float[Array, "n columns"],
    train: Bool[Array, " n"],
) -> Float[Array, "strengths n columns"]:
    """Predictions for all rows. `width` counts the columns of `x` that are not padding."""
    mask = train[:, None]
    x = x - x.mean(axis=0, where=mask)
    spread = jnp.sqrt(jnp.square(x).mean(axis=0, where=mask))
    # A rarely active unit would be scaled up until one held-out state swamps the score.
    usual = spread.sum() / width
    x = x / jnp.maximum(spread, jnp.where(usual > 0, usual, 1))
    offset = labels.mean(axis=0, where=mask)
    seen, centred = jnp.where(mask, x, 0), jnp.where(mask, labels - offset, 0)
    if x.shape[1] <= len(x):
        gram, targets, readout = seen.T @ seen, seen.T @ centred, x
    else:  # the dual form
        readout = x @ seen.T
        gram, targets = jnp.where(mask, readout, 0), centred

    def at(strength: Array) -> Array:
        factor = jax.scipy.linalg.cho_factor(gram + strength * width * jnp.eye(len(gram)))
        return readout @ jax.scipy.linalg.cho_solve(factor, targets) + offset

    return jax.lax.map(at, jnp.array(STRENGTHS))
