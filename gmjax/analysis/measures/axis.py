"""The shared competition axis u_comp, never scored on the levels that it was fitted on."""

import jax
import numpy as np
from jaxtyping import Float, Int

from gmjax import kernels
from gmjax.runtime.compiling import light_jit

_FOLDS = 4  # each axis is fitted on three quarters of the levels, as the paper's is


def held_out_axes(
    directions: Float[np.ndarray, "states *site"],
    orientation: Int[np.ndarray, " states"],
    levels: Int[np.ndarray, " states"],
) -> Float[np.ndarray, "states *site"]:
    """For each state, the unit axis from the other folds: mean d at +1, less mean d at -1.

    The axis is NaN where those folds lack an orientation, or their directions cancel.
    """
    fold = np.unique(levels, return_inverse=True)[1] % _FOLDS
    signs = np.where(fold == np.arange(_FOLDS)[:, None], 0, orientation).astype(np.int32)
    return np.asarray(_axes(directions, signs))[fold]


_axes = light_jit(jax.vmap(kernels.shared_axis, (None, 0)))
