"""Jitted maths on arrays: action distributions, Fisher geometry, response measures and pushes."""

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
from gmjax.kernels.pairwise import pairwise_fisher_cosine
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
