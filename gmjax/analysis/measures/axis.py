"""The shared competition axis u_comp, never scored on the levels that it was fitted on."""

import functools
from typing import Any, Literal

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from gmjax import kernels
from gmjax.runtime.compiling import light_jit

_FOLDS = 4  # each axis is fitted on three quarters of the levels, as the paper's is


def held_out_axes(
    directions: Float[np.ndarray, "states *site"],
    orientation: Int[np.ndarray, " states"],
    levels: Int[np.ndarray, " states"],
    estimator: Literal["contrast", "mean"] = "contrast",
) -> Float[np.ndarray, "states *site"]:
    """For each state, the unit axis from the other folds, by `kernels.shared_axis`.

    The paper steers along the contrast (D.1.2), and takes its geometry along the mean (C.5.2).
    The axis is NaN where the directions cancel, or the contrast lacks an orientation.
    """
    fold = np.unique(levels, return_inverse=True)[1] % _FOLDS
    signs = np.where(fold == np.arange(_FOLDS)[:, None], 0, orientation).astype(np.int32)
    return np.asarray(_axes(directions, signs, estimator))[fold]


@functools.partial(light_jit, static_argnums=2)
def _axes(directions: Array, signs: Int[Array, "folds states"], estimator: Any) -> Array:
    return jax.vmap(lambda fold: kernels.shared_axis(directions, fold, estimator))(signs)
