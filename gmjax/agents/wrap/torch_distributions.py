"""PyTorch's distributions, as ours."""

import copy
from typing import Any

import jax
import torch
from torch import distributions

from gmjax import kernels
from gmjax.agents.wrap.foreign_outputs import full_name, own_method
from gmjax.agents.wrap.torch_network import distribution
from gmjax.errors import InputError

ACCEPTED = (
    "Return logits, a Categorical or a list of them, a Bernoulli, a Normal or a diagonal "
    "MultivariateNormal (also under TanhTransform) or a distribution of gmjax.kernels, alone or as "
    "(policy, value)."
)
_DRAWS = 50  # for each observation, so that a clamp that seldom bites shows too


def are_choices(policy: Any) -> bool:
    listed = isinstance(policy, tuple | list) and len(policy) > 0
    return listed and all(isinstance(part, distributions.Categorical) for part in policy)


def as_distribution(policy: Any) -> Any:
    """One of our distributions, which holds tensors."""
    if isinstance(policy, kernels.Distribution):
        leaves, structure = jax.tree.flatten(policy, lambda x: isinstance(x, list | tuple))
        return jax.tree.unflatten(structure, map(torch.as_tensor, leaves))
    if isinstance(policy, torch.Tensor):
        if not policy.is_floating_point():
            raise InputError(f"The policy is {policy.dtype} numbers, like actions. {ACCEPTED}")
        return distribution("categorical", [policy])
    if are_choices(policy):
        logits = [as_distribution(choice).logits for choice in policy]
        sizes = tuple(x.shape[-1] for x in logits)
        return distribution("multi-categorical", [torch.cat(logits, -1)], sizes)
    if isinstance(policy, distributions.Distribution) and not torch.compiler.is_exporting():
        _require_parents_actions(policy)
    if isinstance(policy, distributions.Categorical):
        # Its own `logits` would give a masked action a probability of 1e-7.
        given = policy.logits if "logits" in vars(policy) else policy.probs.log()
        return distribution("categorical", [given])
    if isinstance(policy, distributions.Bernoulli):
        pairs = torch.stack([torch.zeros_like(policy.logits), policy.logits], -1).flatten(-2)
        return distribution("multi-categorical", [pairs], (2,) * policy.logits.shape[-1])
    if isinstance(policy, distributions.Normal):
        return distribution("gaussian", [policy.loc, policy.scale])
    if isinstance(policy, distributions.MultivariateNormal):
        return distribution("gaussian", [policy.loc, _diagonal_std(policy)])
    found = full_name(policy)
    if isinstance(policy, distributions.Independent):
        return as_distribution(policy.base_dist)
    if isinstance(policy, distributions.TransformedDistribution):
        if list(map(type, policy.transforms)) == [distributions.TanhTransform]:
            inner = as_distribution(policy.base_dist)
            if type(inner) is kernels.Gaussian:
                return kernels.SquashedGaussian(inner.mean, inner.std, *torch.tensor([-1.0, 1.0]))
        found += f" by {', '.join(map(full_name, policy.transforms))}"
    raise InputError(f"The policy is a {found}. {ACCEPTED}")


def _diagonal_std(policy: distributions.MultivariateNormal) -> torch.Tensor:
    """From the matrix that it was given, since the others come from a Cholesky factorization."""
    powers = {"covariance_matrix": 0.5, "precision_matrix": -0.5, "scale_tril": 1.0}
    name = next(name for name in powers if name in vars(policy))
    matrix = getattr(policy, name)
    if not torch.compiler.is_exporting() and matrix.tril(-1).nan_to_num().any():
        raise InputError(
            f"The policy is a MultivariateNormal whose {name} is not diagonal, and gmjax measures "
            "only Gaussians whose actions are independent."
        )
    return matrix.diagonal(dim1=-2, dim2=-1).abs() ** powers[name]


def _require_parents_actions(policy: distributions.Distribution) -> None:
    """A subclass may give its actions another shape, but must draw the same ones from a seed."""
    parent = next(c for c in type(policy).__mro__ if c.__module__.startswith("torch.distributions"))
    if parent in (type(policy), distributions.Distribution):
        return
    plain = copy.copy(policy)
    plain.__class__ = parent
    for method in ("sample", "rsample", "mode"):
        if getattr(type(policy), method) is getattr(parent, method):
            continue
        try:
            expected = _actions(plain, method)
        except (NotImplementedError, RuntimeError):  # it has none, or a mask has left no action
            continue
        found = _actions(policy, method)
        if found.shape != expected.shape or not found.allclose(expected, 1e-4, 1e-5, True):
            raise own_method(policy, method)


def _actions(policy: distributions.Distribution, method: str) -> torch.Tensor:
    with torch.random.fork_rng():
        torch.manual_seed(0)
        members = [getattr(policy, method) for _ in range(_DRAWS)]  # `mode` may be a property
        drawn = [member() if callable(member) else member for member in members]
    # Some give the log-probability too.
    return torch.stack([x[0] if isinstance(x, tuple) else x for x in drawn]).flatten().float()
