"""What other people's policies return, as our distributions."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float

from gmjax.errors import InputError
from gmjax.kernels import Categorical, Distribution, Gaussian

_ACCEPTED = (
    "Return logits, a gmjax.kernels.Categorical or Gaussian, or a distrax Categorical, Normal or "
    "MultivariateNormalDiag, alone or as (policy, value)."
)


def as_outputs(returned: Any, size: int) -> tuple[Distribution, Float[Array, " size"] | None]:
    """The policy and the value, if there is one, for a batch of `size` observations."""
    paired = isinstance(returned, tuple | list) and len(returned) == 2
    given, value = returned if paired else (returned, None)
    policy = _as_distribution(given)
    if isinstance(policy, Categorical):
        policy = Categorical(_rows(policy.logits, size))
        if policy.logits.shape[1] < 2:
            raise InputError(f"The policy has one logit, so it has no choice. {_ACCEPTED}")
    else:
        mean, std = jnp.broadcast_arrays(policy.mean, policy.std)
        policy = Gaussian(_rows(mean, size), _rows(std, size))
    if value is None:
        return policy, None
    if getattr(value, "size", None) != size:
        found = f"has shape {value.shape}" if hasattr(value, "shape") else "is no array"
        raise InputError(
            f"The second output {found}, so it is not one value for each observation. {_ACCEPTED}"
        )
    return policy, _widened(value).reshape(size)


def _as_distribution(policy: Any) -> Distribution:
    """Distrax is no dependency, so its classes are known by name."""
    if isinstance(policy, Categorical | Gaussian):
        return policy
    if hasattr(policy, "dtype") and hasattr(policy, "shape"):
        if not jnp.issubdtype(policy.dtype, jnp.floating):
            raise InputError(f"The policy is {policy.dtype} numbers, like actions. {_ACCEPTED}")
        return Categorical(policy)
    kinds = {cls.__name__ for cls in type(policy).__mro__ if cls.__module__.startswith("distrax.")}
    if "Independent" in kinds and isinstance(
        inner := _as_distribution(policy.distribution), Gaussian
    ):
        return inner
    if "Categorical" in kinds:
        return Categorical(policy.logits)
    if "Normal" in kinds:
        return Gaussian(policy.loc, policy.scale)
    if "MultivariateNormalDiag" in kinds:
        return Gaussian(policy.loc, policy.scale_diag)
    raise InputError(f"The policy is a {type(policy).__name__}. {_ACCEPTED}")


def _rows(parameters: Array, size: int) -> Float[Array, "size actions"]:
    # A bare squeeze() takes the batch axis from a batch of one, or the axis of a single action.
    squeezed = parameters.shape == (size,) or (size == 1 and parameters.ndim < 2)
    if parameters.shape[:-1] != (size,) and not squeezed:
        raise InputError(
            f"For a batch of {size}, the policy has shape {parameters.shape}. Several action "
            "heads are not supported. Give `observation` without a batch axis, and batched=False "
            "for a function of one observation."
        )
    return _widened(parameters).reshape(size, -1)


def _widened(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(x.dtype, jnp.float32))
