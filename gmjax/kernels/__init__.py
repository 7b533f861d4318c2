"""Jitted maths on arrays: action distributions, Fisher geometry, response measures and pushes.

Definitions and propositions are numbered as in Appendix B of the paper. The Fisher kernels have
passed their tests on an H100. The rest is untested on GPUs, and all of it on TPUs.

**Readouts.** A readout maps one activation, of any shape, to a `Distribution`. A kernel that takes
one also takes `context`, a pytree with a row for each state, which it passes on as `readout(h,
context)` and holds fixed. A function or closure compiles once for each object, and what it reads is
fixed at the first call. A callable pytree, such as `jax.tree_util.Partial(f, params)`, compiles
once for each shape. A compiled program is freed with its readout.

The Fisher is that of the function which the readout computes. On everything that depends on `h`,
`stop_gradient` is ignored, and so is a custom gradient rule unless its body cannot be
differentiated. The log of a probability of 0 counts as a mask. A new kind of policy is one subclass
of `Distribution`, registered as a pytree, whose `whitening` gives it all the Fisher kernels.
Measures with a mask of actions need a `Categorical`.

**Arrays.** Kernels take NumPy or JAX arrays, and compose with `jit`, `vmap` and `grad`. They keep
float64 when JAX has it enabled, and read other types as float32. States run along axis 0. Any
activation, direction, axis, mask, dose or sign may have one row, or leave that axis out, and then
serves all states. At least one array must have the axis, and if `h` leaves it out, so does
`context`.

**Numerics.** F = L'L, where L is the readout's Jacobian, whitened by the action distribution. Q is
the squared length of one product with L, so it is never negative. Responses are computed from the
change of the logits, without subtracting nearly equal probabilities. Q and the trace round to 0
below about 1e-38 in float32, but cosines, gains, projections and normalized saliency keep their
values. Every matrix product asks for the highest precision, in your readout too, and your JAX
settings stay as they are. NaN means undefined, and stays in its own state.

**Memory and limits.**

- Kernels run on one device and cover the states in chunks, so working memory does not grow with
  their number. Each new number of states compiles once, and `grad` through a kernel keeps every
  chunk's intermediates.
- Working memory is linear in the actions. Only the factor, the spectrum and all-pairs cosines hold
  a state's whole L.
- All-pairs cosines need all states on the device, and about twice their result besides. They,
  `fisher_matrix` and `fisher_factor` refuse a result over 2 GiB, unless `max_bytes` allows it.
- The KL of `calibration` carries the rounding of the logits, about 1e-7 of their size in float32. Q
  does not.
- The Gram matrix of an `AffineReadout` squares the layer's condition number. If the policy reads
  only a small difference between nearly equal columns, wrap the readout in a plain function for the
  trace.
- The trace, factor, matrix, spectrum, maps and all-pairs cosines need reverse mode, so the readout
  may not use `lax.while_loop`.
"""

from gmjax.kernels.categorical import Categorical, MultiCategorical
from gmjax.kernels.distributions import Distribution, kl
from gmjax.kernels.fisher import (
    Calibration,
    Decomposition,
    calibration,
    fisher_cosine,
    fisher_decomposition,
    fisher_factor,
    fisher_matrix,
    fisher_q,
    fisher_spectrum,
    fisher_trace,
    selection_derivative,
)
from gmjax.kernels.gaussian import Gaussian, SquashedGaussian
from gmjax.kernels.maps import channel_sensitivity, enrichment, saliency
from gmjax.kernels.pairwise import pairwise_euclidean_cosine, pairwise_fisher_cosine
from gmjax.kernels.readouts import AffineReadout, Readout
from gmjax.kernels.responses import (
    DirectedShareTerms,
    PushPull,
    continuous_signed_follow,
    directed_share,
    directed_share_terms,
    push_pull,
    signed_follow,
)
from gmjax.kernels.vectors import (
    Projection,
    euclidean_cosine,
    euclidean_projection,
    euclidean_push,
    euclidean_q,
    fisher_projection,
    fisher_push,
    local_push,
    random_push,
    shared_axis,
    shared_push,
    unsigned_push,
)

__all__ = [
    "AffineReadout",
    "Calibration",
    "Categorical",
    "Decomposition",
    "DirectedShareTerms",
    "Distribution",
    "Gaussian",
    "MultiCategorical",
    "Projection",
    "PushPull",
    "Readout",
    "SquashedGaussian",
    "calibration",
    "channel_sensitivity",
    "continuous_signed_follow",
    "directed_share",
    "directed_share_terms",
    "enrichment",
    "euclidean_cosine",
    "euclidean_projection",
    "euclidean_push",
    "euclidean_q",
    "fisher_cosine",
    "fisher_decomposition",
    "fisher_factor",
    "fisher_matrix",
    "fisher_projection",
    "fisher_push",
    "fisher_q",
    "fisher_spectrum",
    "fisher_trace",
    "kl",
    "local_push",
    "pairwise_euclidean_cosine",
    "pairwise_fisher_cosine",
    "push_pull",
    "random_push",
    "saliency",
    "selection_derivative",
    "shared_axis",
    "shared_push",
    "signed_follow",
    "unsigned_push",
]
