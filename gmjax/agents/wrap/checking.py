"""Checking that a wrapped agent gives what the original gives."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.network import Params
from gmjax.agents.wrap.foreign import named_leaves
from gmjax.errors import InputError
from gmjax.kernels import Categorical, Distribution

BATCH = 5
TOLERANCE = 1e-3
_MOST_OBSERVATIONS = 64
_MASKED = 1e4  # larger numbers stand for masked actions, and would set too wide a scale

Results = tuple[Distribution, np.ndarray | None]


@runtime_checkable
class HasOriginal(Protocol):
    """A network that was converted from another library."""

    def original_outputs(self, params: Params, observation: PyTree) -> Results | None:
        """What the other library computes with these weights; None if it is not at hand."""


def check_conversion(agent: Agent, observations: PyTree) -> None:
    """Compares an agent from `wrap_torch` with its live module, on real observations.

    The module runs with the agent's weights, so a rewired agent passes too. For any other agent,
    and for one that was loaded from a folder, there is nothing to compare.

    Args:
        agent: any agent. Its interventions are left out.
        observations: a batch, of which at most 64 evenly spaced rows are used.

    Raises:
        InputError: if the policy or the value differs by more than 1e-3 of its largest entry.
    """
    if not isinstance(agent.network, HasOriginal):
        return
    count = len(jax.tree.leaves(observations)[0])
    rows = np.linspace(0, count - 1, min(count, _MOST_OBSERVATIONS)).astype(int)
    batch = jax.tree.map(lambda part: np.asarray(part[rows]), observations)
    expected = agent.network.original_outputs(agent.params, batch) if count else None
    if expected is not None and (part := differing_part(agent, batch, expected)):
        raise InputError(
            f"Once converted, agent {agent.name!r} does not give PyTorch's {part}. The module may "
            "mix the observations of a batch, or keep state between calls."
        )


def differing_part(
    agent: Agent, batch: PyTree, expected: Results, tolerance: float = TOLERANCE
) -> str | None:
    """The first output, such as "logits", in which the agent departs from `expected`."""
    _, policy, value = jax.device_get(agent.replace(interventions={}).look(batch))
    if type(policy) is not type(expected[0]):
        return "kind of policy"
    ours, theirs = named_leaves(policy), named_leaves(expected[0])
    if value is not None and expected[1] is not None:  # a readout may leave the critic out
        ours["value"], theirs["value"] = value, expected[1]
    for part, wanted in theirs.items():
        found, rounding = ours[part], 1e-6
        if found.shape != wanted.shape:
            return part
        with np.errstate(invalid="ignore"):  # a random mask may leave no action
            if isinstance(policy, Categorical) and part == "logits":
                rounding += 1e-5 * _scale(wanted)
                found, wanted = (x - x.max(axis=-1, keepdims=True) for x in (found, wanted))
            allowed = tolerance * _scale(wanted) + rounding
            if not np.allclose(found, wanted, rtol=tolerance, atol=allowed, equal_nan=True):
                return part
    return None


def random_batches(
    observation_spec: PyTree[jax.ShapeDtypeStruct],
    is_index: Callable[[int], bool] = lambda part: False,
) -> Iterator[PyTree]:
    """Batches whose floats lie in [0, 1), then round 0, then far out on both sides.

    Bytes take every value unless `is_index` holds of that part. Other integers are 0 or 1.
    """
    generator = np.random.default_rng(0)
    parts, structure = jax.tree.flatten(observation_spec)

    def draw(index: int, part: jax.ShapeDtypeStruct, spread: float | None) -> Any:
        shape = (BATCH, *part.shape)
        if not jnp.issubdtype(part.dtype, jnp.floating):
            pixels = part.dtype == np.uint8 and not is_index(index)
            return generator.integers(256 if pixels else 2, size=shape)
        return generator.random(shape) if spread is None else generator.normal(0, spread, shape)

    for spread in (None, 1, 30):
        drawn = [draw(i, part, spread).astype(part.dtype) for i, part in enumerate(parts)]
        yield jax.tree.unflatten(structure, drawn)


def require_logits(policy: Distribution) -> None:
    if isinstance(policy, Categorical):
        logits = np.asarray(policy.logits)
        if (logits >= 0).all() and np.allclose(logits.sum(axis=-1), 1, atol=1e-5):
            raise InputError("The policy gives probabilities, not logits; return their logarithms.")


def _scale(x: np.ndarray) -> float:
    return float(np.abs(x[np.abs(x) < _MASKED]).max(initial=0))
