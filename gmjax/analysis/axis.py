"""The shared competition axis u_comp, never scored on the levels that it was fitted on."""

import numpy as np
from jaxtyping import Float, Int

_FOLDS = 4  # each axis is fitted on three quarters of the levels, as the paper's is


def held_out_axes(
    directions: Float[np.ndarray, "states *site"],
    orientation: Int[np.ndarray, " states"],
    levels: Int[np.ndarray, " states"],
) -> Float[np.ndarray, "states *site"]:
    """For each state, the unit axis from the other folds: mean d at +1, less mean d at -1.

    The axis is zero where those folds lack an orientation, or their directions cancel.
    """
    axes = np.zeros_like(directions)
    fold = np.unique(levels, return_inverse=True)[1] % _FOLDS
    for held_out in range(_FOLDS):
        plus, minus = (directions[(fold != held_out) & (orientation == s)] for s in (1, -1))
        if len(plus) and len(minus):
            axis = plus.mean(axis=0) - minus.mean(axis=0)
            axes[fold == held_out] = axis / (np.linalg.norm(axis) or 1)
    return axes
