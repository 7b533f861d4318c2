"""Telling probabilities from logits, where a policy returns a bare array."""

from typing import Any

import numpy as np

from gmjax.agents.wrap.dataflow import variables
from gmjax.agents.wrap.split_network import SplitNetwork
from gmjax.errors import InputError
from gmjax.kernels import Categorical, Distribution
from gmjax.runtime.programs import equations

# The last of these on each path decides what the numbers are. In a function that holds several,
# such as softplus, the first in this order counts.
_DECISIVE = ("log", "log1p", "exp", "logistic", "dot_general", "conv_general_dilated")


def require_logits(network: SplitNetwork, policy: Distribution) -> None:
    """Refuses a network whose outputs, of which `policy` is a batch, are probabilities.

    Once they are masked or smoothed they need not sum to 1, but the program still shows that
    they come from a softmax.
    """
    if not isinstance(policy, Categorical):
        return
    rows = np.asarray(policy.logits)
    rows = rows[~np.isnan(rows).any(axis=-1)]  # a random mask may leave no action
    if (rows < 0).any():
        return
    last = _last_operations(network)
    exponential = last <= {"exp", "logistic"} and "exp" in last
    squashed = last == {"logistic"} and (rows < 1.01).all()
    if exponential or squashed or (len(rows) and np.allclose(rows.sum(axis=-1), 1, atol=1e-3)):
        raise InputError(
            "The policy gives probabilities, not logits; return their logarithms. If it does "
            "sample from the softmax of these numbers, return their log_softmax."
        )


def _last_operations(network: SplitNetwork) -> set[str]:
    """The last decisive operation on each path from the observation to the logits."""
    program, varying = network.flow.program.jaxpr, network.flow.downstream(network.observed)
    open_ends, found = set(variables([network.policy.logits])), set()
    for operation in reversed(program.eqns):
        if not open_ends.intersection(filter(_is_float, operation.outvars)) & varying:
            continue
        inside = {step.primitive.name for step in equations(program.replace(eqns=[operation]))}
        if name := next((name for name in _DECISIVE if name in inside), None):
            found.add(name)
        else:
            open_ends.update(variables(operation.invars))
    return found


def _is_float(value: Any) -> bool:
    """A mask that is computed from the outputs does not make them logits."""
    return value.aval.dtype.kind not in "biu"
