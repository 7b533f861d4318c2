"""What other people's policies return, as our distributions."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gmjax.agents.memory import Remembered
from gmjax.errors import InputError
from gmjax.kernels import Categorical, Distribution, Gaussian, MultiCategorical, SquashedGaussian

_ACCEPTED = (
    "Return logits, a distribution of gmjax.kernels, a distrax Categorical, Normal or "
    "MultivariateNormalDiag (also under Tanh), or TensorFlow Probability's Categorical, alone or "
    "as (policy, value)."
)
_DRAWING = {"sample", "_sample_n", "_sample_from_std_normal", "forward"}


def as_outputs(returned: Any, size: int) -> tuple[Any, ...]:
    """The policy, the value or None, and any new memory, for a batch of `size` observations."""
    if isinstance(returned, Remembered):
        return *as_outputs(returned.outputs, size), returned.memory
    paired = isinstance(returned, tuple | list) and len(returned) == 2
    given, value = returned if paired else (returned, None)
    policy = _as_distribution(given)
    parts, structure = jax.tree.flatten(policy)
    parts = jnp.broadcast_arrays(*parts)
    policy = jax.tree.unflatten(structure, [_rows(part, size) for part in parts])
    if isinstance(policy, Categorical) and policy.size < 2:
        raise InputError(
            "The policy has one logit, so it has no choice. For a PyTorch actor that gives a mean "
            f"action, pass `std`. {_ACCEPTED}"
        )
    if isinstance(policy, MultiCategorical):
        policy = policy.canonical()
    if value is None:
        return policy, None
    if getattr(value, "size", None) != size:
        found = f"has shape {value.shape}" if hasattr(value, "shape") else "is no array"
        raise InputError(
            f"The second output {found}, so it is not one value for each observation. {_ACCEPTED}"
        )
    return policy, _widened(value).reshape(size)


def full_name(thing: object) -> str:
    """Several libraries have a Categorical, so a message also says whose it is."""
    cls = type(thing)
    return f"{cls.__name__} ({cls.__module__}.{cls.__qualname__})"


def own_method(thing: object, method: str) -> InputError:
    return InputError(
        f"The policy's {full_name(thing)} has its own `{method}`, so its parameters do not say how "
        "it acts. Return a plain distribution through `call`, such as "
        "gmjax.kernels.SquashedGaussian for a tanh."
    )


def _as_distribution(policy: Any) -> Distribution:
    if isinstance(policy, Distribution):
        lists = {k: jnp.asarray(x) for k, x in vars(policy).items() if k in ("low", "high")}
        return dataclasses.replace(policy, **lists)  # type: ignore[type-var]
    if hasattr(policy, "dtype") and hasattr(policy, "shape"):
        if not jnp.issubdtype(policy.dtype, jnp.floating):
            raise InputError(f"The policy is {policy.dtype} numbers, like actions. {_ACCEPTED}")
        return Categorical(policy)
    if "Categorical" in _classes(policy, "tensorflow_probability"):
        return Categorical(policy.logits_parameter())
    kinds, found = _classes(policy, "distrax"), full_name(policy)
    if "Categorical" in kinds:
        return Categorical(policy.logits)
    if "Normal" in kinds:
        return Gaussian(policy.loc, jnp.abs(policy.scale))
    if "MultivariateNormalDiag" in kinds:
        return Gaussian(policy.loc, jnp.abs(policy.scale_diag))
    if "Independent" in kinds:
        if isinstance(inner := _as_distribution(policy.distribution), Gaussian):
            return inner
        found += f" of a {full_name(policy.distribution)}"
    elif "Transformed" in kinds:
        bijector = _innermost(policy.bijector)
        if "Tanh" in _classes(bijector, "distrax"):
            inner = _as_distribution(policy.distribution)
            if type(inner) is Gaussian:
                return SquashedGaussian(inner.mean, inner.std, jnp.float32(-1), jnp.float32(1))
        found += f" of a {full_name(policy.distribution)} by a {full_name(bijector)}"
    raise InputError(f"The policy is a {found}. {_ACCEPTED}")


def _classes(thing: object, library: str) -> set[str]:
    """These libraries are no dependencies, so their classes are known by name."""
    known = [cls for cls in type(thing).__mro__ if cls.__module__.startswith(f"{library}.")]
    for cls in type(thing).__mro__[: type(thing).__mro__.index(known[0]) if known else 0]:
        for method in _DRAWING & vars(cls).keys():
            raise own_method(thing, method)
    return {cls.__name__ for cls in known}


def _innermost(bijector: Any) -> Any:
    kinds = _classes(bijector, "distrax")
    if "Block" in kinds:
        return _innermost(bijector.bijector)
    if "Chain" in kinds and len(bijector.bijectors) == 1:
        return _innermost(bijector.bijectors[0])
    return bijector


def _rows(parameters: Array, size: int) -> Float[Array, "size actions"]:
    # A bare squeeze() takes the batch axis from a batch of one, or the axis of a single action.
    squeezed = parameters.shape == (size,) or (size == 1 and parameters.ndim < 2)
    if parameters.shape[:-1] != (size,) and not squeezed:
        raise InputError(
            f"For a batch of {size}, the policy has shape {parameters.shape}. Several action "
            "heads go in a gmjax.kernels.MultiCategorical. Give `observation` without a batch "
            "axis, and batched=False for a function of one observation."
        )
    return _widened(parameters).reshape(size, -1)


def _widened(x: Array) -> Array:
    return jnp.asarray(x, jnp.promote_types(x.dtype, jnp.float32))
