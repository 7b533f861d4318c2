"""Running a live PyTorch module as a policy, and leaving it as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
import torch
from jaxtyping import PyTree
from torch import distributions

from gmjax import kernels
from gmjax.agents.wrap.checking import Results
from gmjax.agents.wrap.foreign import Call
from gmjax.agents.wrap.foreign_outputs import as_outputs, full_name
from gmjax.agents.wrap.splitting import blaming
from gmjax.agents.wrap.torch_network import distribution
from gmjax.errors import InputError

PREFIX = "module."
_ACCEPTED = (
    "Return logits, a Categorical or a list of them, a Bernoulli, a Normal (also under "
    "TanhTransform) or a distribution of gmjax.kernels, alone or as (policy, value)."
)


class Outputs(NamedTuple):
    policy: kernels.Distribution  # of tensors
    value: torch.Tensor | None


class Policy(torch.nn.Module):
    """`call(module, observations)`, with each submodule in the mode that it has now."""

    def __init__(self, module: torch.nn.Module, call: Call, evaluating: bool = False) -> None:
        super().__init__()
        self.module, self.call = module, call
        self.modes = {layer: layer.training and not evaluating for layer in module.modules()}

    def forward(self, observation: PyTree) -> Outputs:
        with self._as_wrapped():
            returned = self.call(self.module, observation)
            paired = isinstance(returned, tuple | list) and len(returned) == 2
            policy, value = returned if paired and not _are_choices(returned) else (returned, None)
            if not isinstance(value, torch.Tensor | None):
                raise InputError(f"The second output is a {full_name(value)}. {_ACCEPTED}")
            return Outputs(_as_distribution(policy), value)

    def tensors(self, batch: PyTree) -> PyTree:
        """A batch as the module takes it: float32, int64 or bytes, on the module's device."""
        device = next(self.module.parameters(), torch.empty(0)).device
        wide = {"f": np.float32, "i": np.int64}
        arrays = jax.tree.map(lambda x: np.array(x, wide.get(x.dtype.kind), order="C"), batch)
        return jax.tree.map(lambda x: torch.from_numpy(x).to(device), arrays)

    def outputs(self, state: dict[str, np.ndarray], batch: PyTree) -> Results:
        """What the module gives for a batch, when it has this state dict."""
        size, own = len(jax.tree.leaves(batch)[0]), self.module.state_dict(keep_vars=True)
        # Tied weights are given once.
        names = {id(own[name]): name for name in state}.values()
        given = {PREFIX + name: torch.from_numpy(state[name]).to(own[name]) for name in names}
        with blaming(f"Running the module on a batch of {size}", "Check `call`."), torch.no_grad():
            returned = torch.func.functional_call(self, given, (self.tensors(batch),))
        return jax.device_get(as_outputs(jax.tree.map(to_numpy, returned), size))

    @contextlib.contextmanager
    def _as_wrapped(self) -> Iterator[None]:
        before = {layer: layer.training for layer in self.modes}
        validating = distributions.Distribution._validate_args
        try:
            # Validation branches on the numbers, which an export does not have.
            distributions.Distribution.set_default_validate_args(False)
            for layer, mode in self.modes.items():
                layer.training = mode
            yield
        finally:
            distributions.Distribution.set_default_validate_args(validating)
            for layer, mode in before.items():
                layer.training = mode


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _are_choices(policy: Any) -> bool:
    listed = isinstance(policy, tuple | list) and len(policy) > 0
    return listed and all(isinstance(part, distributions.Categorical) for part in policy)


def _as_distribution(policy: Any) -> Any:
    """One of our distributions, which holds tensors."""
    if isinstance(policy, kernels.Distribution):
        leaves, structure = jax.tree.flatten(policy, lambda x: isinstance(x, list | tuple))
        return jax.tree.unflatten(structure, map(torch.as_tensor, leaves))
    if isinstance(policy, torch.Tensor):
        if not policy.is_floating_point():
            raise InputError(f"The policy is {policy.dtype} numbers, like actions. {_ACCEPTED}")
        return distribution("categorical", [policy])
    if _are_choices(policy):
        logits = [_as_distribution(choice).logits for choice in policy]
        sizes = tuple(x.shape[-1] for x in logits)
        return distribution("multi-categorical", [torch.cat(logits, -1)], sizes)
    if isinstance(policy, distributions.Categorical):
        # Its own `logits` would give a masked action a probability of 1e-7.
        given = policy.logits if "logits" in vars(policy) else policy.probs.log()
        return distribution("categorical", [given])
    if isinstance(policy, distributions.Bernoulli):
        pairs = torch.stack([torch.zeros_like(policy.logits), policy.logits], -1).flatten(-2)
        return distribution("multi-categorical", [pairs], (2,) * policy.logits.shape[-1])
    if isinstance(policy, distributions.Normal):
        return distribution("gaussian", [policy.loc, policy.scale])
    found = full_name(policy)
    if isinstance(policy, distributions.Independent):
        return _as_distribution(policy.base_dist)
    if isinstance(policy, distributions.TransformedDistribution):
        if list(map(type, policy.transforms)) == [distributions.TanhTransform]:
            inner = _as_distribution(policy.base_dist)
            if type(inner) is kernels.Gaussian:
                return kernels.SquashedGaussian(inner.mean, inner.std, *torch.tensor([-1.0, 1.0]))
        found += f" by {', '.join(map(full_name, policy.transforms))}"
    raise InputError(f"The policy is a {found}. {_ACCEPTED}")
