"""Checking that a wrapped agent gives what the original gives."""

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.network import Params
from gmjax.agents.weights import named_leaves
from gmjax.errors import InputError
from gmjax.kernels import Categorical, MultiCategorical

BATCH = 5
TOLERANCE = 1e-3
_MOST_BATCHES = 13
_MASKED = 1e4  # larger numbers stand for masked actions, and would set too wide a scale
_NEVER_CHOSEN = 1000.0  # nats below the likeliest action
# Integers are drawn from the first of these that the policy takes.
_SMALL = ((0, 256), (0, 16), (0, 4), (0, 2))
_LARGE = ((-(2**17), 2**17), (0, 2**17))  # their products need more than 32 bits

Results = tuple[Any, ...]  # the policy, the value or None, and any new memory


@dataclasses.dataclass(frozen=True, eq=False)
class Original:
    """What an agent was made from, while that can still be run."""

    outputs: Callable[[PyTree], Results]  # for `BATCH` observations
    params: Params  # the agent's, when it was made
    name: str
    causes: str  # what may make the two differ
    tolerance: float = TOLERANCE
    tasks: set[Hashable] = dataclasses.field(default_factory=set)  # in which they were compared


def original_of(agent: Agent) -> Original | None:
    """None for an agent that was not wrapped, or that was loaded from a folder."""
    original = getattr(agent.network, "original", None)
    return original if isinstance(original, Original) else None


def check_conversion(agent: Agent, observations: PyTree) -> None:
    """Compares a wrapped agent with its original, if that is at hand.

    Both have the weights of the moment of wrapping, so a rewired agent passes too.

    Args:
        agent: any agent. Its interventions are left out.
        observations: a batch, of which at most 65 evenly spaced rows are used.

    Raises:
        InputError: if the policy or the value differs by more than 1e-3 of its largest entry.
    """
    if (original := original_of(agent)) is None:
        return
    count, wrapped = len(jax.tree.leaves(observations)[0]), Agent(agent.network, original.params)
    size = BATCH * min(-(-count // BATCH), _MOST_BATCHES)
    observations = jax.device_get(observations)
    for rows in np.linspace(0, count - 1, size).round().astype(int).reshape(-1, BATCH):
        batch = jax.tree.map(operator.itemgetter(rows), observations)
        if part := _differing_part(wrapped, batch, original.outputs(batch), original.tolerance):
            raise InputError(
                f"Once wrapped, agent {agent.name!r} does not give {original.name}'s {part}. "
                f"{original.causes}"
            )


def _differing_part(agent: Agent, batch: PyTree, expected: Results, tolerance: float) -> str | None:
    """The first output, such as "logits", in which the agent departs from `expected`."""
    _, policy, value = jax.device_get(agent.look(batch))
    if type(policy) is not type(expected[0]):
        return "kind of policy"
    ours, theirs = named_leaves(policy), named_leaves(expected[0])
    if value is not None and expected[1] is not None:  # a readout may leave the critic out
        ours["value"], theirs["value"] = value, expected[1]
    if agent.has_memory:
        for memories, one in ((ours, agent.step(*batch)[2]), (theirs, expected[2])):
            memories |= {
                f"memory (part {i})": np.asarray(x) for i, x in enumerate(jax.tree.leaves(one))
            }
    for part, wanted in theirs.items():
        found, rounding = ours[part], 1e-6
        if found.shape != wanted.shape:
            return part
        with np.errstate(invalid="ignore"):  # a random mask may leave no action
            if isinstance(expected[0], Categorical | MultiCategorical) and part == "logits":
                # An agent gives -inf for a logit that is far below the largest.
                ruled_out = np.isneginf(expected[0].masked_beyond(_NEVER_CHOSEN).logits)
                found = np.where(ruled_out & np.isneginf(found), wanted, found)
            if isinstance(policy, Categorical) and part == "logits":
                rounding += 1e-5 * _scale(wanted)
                found, wanted = (x - x.max(axis=-1, keepdims=True) for x in (found, wanted))
            allowed = tolerance * _scale(wanted) + rounding
            if not (np.isclose(found, wanted, tolerance, allowed) | np.isnan(wanted)).all():
                return part
    return None


def random_batches(
    observation_spec: PyTree[jax.ShapeDtypeStruct],
    takes: Callable[[PyTree], bool],
    in_arithmetic: Callable[[int], bool] = lambda part: False,
) -> list[PyTree]:
    """Three batches, each wider than the one before in every part where the policy `takes` that.

    Floats lie in [0, 1), then round 0, then far out on both sides. Integers are 0 or 1, and then
    take a byte's values. At last they are far larger in the parts that are `in_arithmetic`.
    """
    generator = np.random.default_rng(0)
    parts, structure = jax.tree.flatten(observation_spec)

    def draws(part: jax.ShapeDtypeStruct, spread: float | None, ranges: Any) -> Iterator[Any]:
        shape = (BATCH, *part.shape)
        if jnp.issubdtype(part.dtype, jnp.floating):
            drawn = generator.normal(0, spread, shape) if spread else generator.random(shape)
            yield drawn.astype(part.dtype)
        elif part.dtype == bool:
            yield generator.random(shape) < 0.5
        else:
            limits = np.iinfo(part.dtype)
            for low, high in ranges:
                low, high = max(low, limits.min), min(high, limits.max + 1)
                yield generator.integers(low, high, shape, part.dtype)

    batch = [next(draws(part, None, _SMALL[-1:])) for part in parts]
    batches = [batch]
    for spread, large in ((1, ()), (30, _LARGE)):
        for index, part in enumerate(parts):
            ranges = (large if in_arithmetic(index) else ()) + _SMALL
            wider = ([*batch[:index], x, *batch[index + 1 :]] for x in draws(part, spread, ranges))
            batch = next((x for x in wider if takes(jax.tree.unflatten(structure, x))), batch)
        batches.append(batch)
    return [jax.tree.unflatten(structure, batch) for batch in batches]


def _scale(x: np.ndarray) -> float:
    return float(np.abs(x[np.abs(x) < _MASKED]).max(initial=0))
