"""Running a live PyTorch module as a policy, and leaving it as it was."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch
from jaxtyping import PyTree
from torch import distributions

from gmjax import kernels
from gmjax.agents.memory import Remembered
from gmjax.agents.wrap.checking import Results
from gmjax.agents.wrap.foreign import Call
from gmjax.agents.wrap.foreign_outputs import as_outputs, full_name
from gmjax.agents.wrap.splitting import blaming
from gmjax.agents.wrap.torch_distributions import ACCEPTED, are_choices, as_distribution
from gmjax.errors import InputError

PREFIX = "module."


class Policy(torch.nn.Module):
    """`call(module, observations)`, with each submodule in the mode that it has now."""

    def __init__(self, module: torch.nn.Module, call: Call, evaluating: bool = False) -> None:
        super().__init__()
        self.module, self.call = module, call
        self.modes = {layer: layer.training and not evaluating for layer in module.modules()}

    def forward(self, observation: PyTree) -> PyTree:
        """The policy, as one of our distributions that holds tensors; the value; and any memory."""
        with self.as_wrapped():
            returned = self.call(self.module, observation)
            if isinstance(returned, Remembered):
                return returned._replace(outputs=_policy_and_value(returned.outputs))
            return _policy_and_value(returned)

    def tensors(self, batch: PyTree) -> PyTree:
        """A batch as the module takes it: float32, int64 or unsigned, on the module's device."""
        device = next(self.module.parameters(), torch.empty(0)).device
        wide = {"f": np.float32, "i": np.int64}
        arrays = jax.tree.map(lambda x: np.array(x, wide.get(x.dtype.kind), order="C"), batch)
        return jax.tree.map(lambda x: torch.from_numpy(x).to(device), arrays)

    def takes(self, batch: PyTree) -> bool:
        """False if the module raises an error, as it does for an index that is out of range."""
        try:
            with torch.no_grad():
                self(self.tensors(batch))
        except InputError:
            raise
        except Exception:  # the user's code may raise anything
            return False
        return True

    def require_no_kept_state(self, batch: PyTree) -> None:
        """An attribute that a call replaces is harmless, unless the next call reads it."""
        held = {layer: dict(vars(layer)) for layer in self.module.modules()}
        try:
            with (
                blaming("Running the module", "Check `memory`, `observation` and `call`."),
                torch.no_grad(),
            ):
                first, again = (jax.tree.leaves(self(self.tensors(batch))) for _ in range(2))
            changed = [
                name
                for layer, was in held.items()
                for name, x in vars(layer).items()
                if x is not was.get(name) and any(map(torch.is_tensor, jax.tree.leaves(x)))
            ]
        finally:
            for layer, was in held.items():
                vars(layer).clear()
                vars(layer).update(was)
        if changed and not all(map(torch.equal, first, again)):
            raise InputError(
                f"The module keeps state in its attribute {changed[0]!r}, where episodes could not "
                "reset it. Have it take its state and return it, through `call` if need be."
            )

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
    def as_wrapped(self) -> Iterator[None]:
        """While the module runs."""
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


def _policy_and_value(returned: Any) -> tuple[kernels.Distribution, torch.Tensor | None]:
    paired = isinstance(returned, tuple | list) and len(returned) == 2
    policy, value = returned if paired and not are_choices(returned) else (returned, None)
    if not isinstance(value, torch.Tensor | None):
        raise InputError(f"The second output is a {full_name(value)}. {ACCEPTED}")
    return as_distribution(policy), value


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()
