"""Jitted maths on arrays: action distributions, Fisher geometry, response measures and pushes."""

from gmjax.kernels.distributions import Categorical, Distribution, Gaussian, kl
from gmjax.kernels.readouts import AffineReadout, Readout

__all__ = ["AffineReadout", "Categorical", "Distribution", "Gaussian", "Readout", "kl"]
