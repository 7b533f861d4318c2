"""The shared competition axis u_comp, never scored on the levels that it was fitted on."""

import numpy as np
from jaxtyping import Float, Int

from gmjax import kernels

_FOLDS = 4  # each axis is fitted on three quarters of the levels, as the paper's is


def held_out_axes(
    directions: Float[np.ndarray, "states *site"],
    orientation: Int[np.ndarray, " states"],
    levels: Int[np.ndarray, " states"],
) -> Float[np.ndarray, "states *site"]:
    """For each state, the unit axis from the other folds: mean d at +1, less mean d at -1.

    The axis is NaN where those folds lack an orientation, or their directions cancel.
    """
    axes = np.empty_like(directions)
    fold = np.unique(levels, return_inverse=True)[1] % _FOLDS
    for held_out in range(_FOLDS):
        axis = kernels.shared_axis(directions, np.where(fold == held_out, 0, orientation))
        axes[fold == held_out] = axis
    return axes
