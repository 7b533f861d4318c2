"""Interventions that are data: they can be saved with an agent, and a sweep compiles once."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from gmjax.agents.agent import Activation, Agent, Intervention
from gmjax.errors import InputError

MAX_STORED_NUMBERS = 2**18


class _Stored:
    """A pytree whose leaves are its attributes."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(str, vars(self).values()))})"

    def tree_flatten(self) -> tuple[list[Any], tuple[str, ...]]:
        return list(vars(self).values()), tuple(vars(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], leaves: Sequence[Any]) -> Self:
        made = object.__new__(cls)  # JAX also passes placeholders, which `__init__` would refuse
        vars(made).update(zip(names, leaves, strict=True))
        return made


class Clamp(_Stored):
    """Holds channels at fixed values: h[..., channels] = values.

    Args:
        channels: an index or a list of them, on the last axis. At a flat site they are units.
        values: a number, or anything that broadcasts to `h[..., channels]`.

    Example:
        >>> from gmjax.agents.interventions import Clamp
        >>> print(Clamp([0, 2], 5.0)(jnp.ones(3)))
        [5. 1. 5.]
    """

    def __init__(self, channels: ArrayLike | Sequence[int], values: Any) -> None:
        self.channels, self.values = _channels(channels), _numbers("values", values)

    def __call__(self, h: Activation) -> Activation:
        return _set(h, self.channels, self.values)


class Ablate(_Stored):
    """Silences channels: h[..., channels] = 0.

    Args:
        channels: an index or a list of them, on the last axis. At a flat site they are units.

    Example:
        >>> from gmjax.agents.interventions import Ablate
        >>> print(Ablate(1)(jnp.ones(3)))
        [1. 0. 1.]
    """

    def __init__(self, channels: ArrayLike | Sequence[int]) -> None:
        self.channels = _channels(channels)

    def __call__(self, h: Activation) -> Activation:
        return _set(h, self.channels, 0)


class Add(_Stored):
    """Adds one vector in every state: h + vector. The policy is differentiable in it.

    Args:
        vector: of the site's shape, or of one that broadcasts to it, such as one number a channel.

    Example:
        >>> from gmjax.agents.interventions import Add
        >>> print(Add([1.0, 0.0, -1.0])(jnp.ones(3)))
        [2. 1. 0.]
    """

    def __init__(self, vector: Any) -> None:
        self.vector = _numbers("vector", vector)

    def __call__(self, h: Activation) -> Activation:
        return h + jnp.broadcast_to(self.vector, h.shape)


_KINDS: dict[str, Any] = {"ablate": Ablate, "clamp": Clamp, "add": Add}


def to_json(interventions: Mapping[str, Sequence[Intervention]]) -> dict[str, list[dict[str, Any]]]:
    """An agent's interventions at each site, in order, as plain data."""
    names = {cls: kind for kind, cls in _KINDS.items()}

    def record(site: str, step: Any) -> dict[str, Any]:
        if type(step) not in names:
            raise InputError(
                f"The intervention at {site!r} is code and cannot be saved. Use Ablate, Clamp or "
                "Add, or save the agent without it."
            )
        arrays = {name: np.asarray(array).tolist() for name, array in vars(step).items()}
        return {"kind": names[type(step)], **arrays}

    if sum(map(np.size, jax.tree.leaves(interventions))) > MAX_STORED_NUMBERS:
        raise InputError(f"Saved interventions may hold {MAX_STORED_NUMBERS:,} numbers in all.")
    return {site: [record(site, step) for step in steps] for site, steps in interventions.items()}


def restore(agent: Agent, data: Any) -> Agent:
    """`agent` with the interventions that `to_json` described, each checked against its site."""
    try:
        steps = [
            (site, _KINDS[record["kind"]](**{k: x for k, x in record.items() if k != "kind"}))
            for site, records in data.items()
            for record in records
        ]
    except (AttributeError, KeyError, TypeError):
        raise InputError("Its interventions are damaged.") from None
    for site, step in steps:
        agent = agent.intervene(site, step)
    return agent


def _array(what: str, given: Any) -> Any:
    """A copy on the host, where it can be checked; what JAX is tracing stays as it is."""
    try:
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(given))
        return jnp.asarray(given) if traced else np.array(given)
    except (TypeError, ValueError):
        raise InputError(f"{what} must be an array; got {given!r:.60}.") from None


def _channels(given: Any) -> Any:
    channels = _array("channels", given)
    if channels.ndim > 1 or (channels.size and channels.dtype.kind not in "iu"):
        raise InputError(f"channels must be a whole number or a list of them; got {given!r:.60}.")
    return channels.reshape(-1).astype(int)


def _numbers(what: str, given: Any) -> Any:
    numbers = _array(what, given)
    real = jnp.issubdtype(numbers.dtype, jnp.floating) or numbers.dtype.kind in "iu"
    if not real or (isinstance(numbers, np.ndarray) and not (abs(numbers) < 3e38).all()):
        raise InputError(f"{what} must be finite numbers.")
    return numbers.astype(np.float32)


def _set(h: Activation, channels: Any, values: Any) -> Activation:
    count = h.shape[-1]
    # JAX would skip a channel that does not exist, and say nothing.
    if isinstance(channels, np.ndarray) and ((channels < -count) | (channels >= count)).any():
        raise InputError(f"There are {count} channels; got {channels.tolist()!s:.60}.")
    return jnp.asarray(h).at[..., channels].set(values)
