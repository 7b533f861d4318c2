"""What a script saved beside its state dict, and may have applied before or after the network.

Each code base has its own formula for these, which no file records. So they are never applied.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from gmjax.agents.importers.inert_pickle import Call, as_array
from gmjax.agents.importers.state_dicts import MAX_NESTING, StateDict, plain_name
from gmjax.agents.importers.tensor_files import as_tensor, is_tensor
from gmjax.agents.network import Network, initial_memory
from gmjax.errors import InputError

# These are searched for in an entry's keys, which are joined by slashes and in lower case.
_OBSERVATION = r"(?<![a-z])(obs?|observations?|states?|inputs?)"
_BEFORE = re.compile(
    rf"{_OBSERVATION}[_/]?(rms|norm|mean|mu|std|sigma|var|stats|scal|shift|filter|preproc)"
    rf"|(norm|normali[sz]e|scale)_?{_OBSERVATION}(?![a-z])"
    r"|normali[sz](er|ation)|vec_?norm|running_?(mean|stat)|(?<![a-z])rms(?![a-z])"
    r"|^_?(mean|std|var)$"
)
_AFTER = re.compile(r"(^|/)(actor_)?log_?std$|(^|/)act(ion)?_(scale|bias|mask|rms|norm)")
_TRAINING_ONLY = re.compile(r"(?<![a-z])(?<!actor_)(optim|exp_avg|rew|ret|adv|value|critic)")


def require_alone(contents: Any, state: StateDict, network: Network, normalized: bool) -> None:
    """Refuses a file in which more than `state` may decide the policy.

    Args:
        contents: All that the file holds.
        state: The agent's entries in that.
        network: The network that those make up.
        normalized: Whether the user has stated how observations are normalized.
    """
    spec = network.observation_spec
    shapes = {
        x.shape for x in jax.tree.leaves(spec if initial_memory(network) is None else spec[0])
    }
    # Statistics are kept for each number of an observation, or for each channel of an image.
    sizes = {math.prod(shape) for shape in shapes} | {min(x) for x in shapes if len(x) == 3}
    for name, size in _numbers(contents, state, "", set()):
        if _TRAINING_ONLY.search(name.lower()):
            continue
        if (size or "/" not in name) and _AFTER.search(name.lower()):
            raise InputError(
                f"beside its weights it holds {name[:80]!r}, which may change its actions. Give a "
                "module that applies it to gmjax.wrap_torch, or if it plays no part, save the "
                "state dict alone."
            )
        if not normalized and (size in sizes or _BEFORE.search(name.lower())):
            raise InputError(
                f"beside its weights it holds {name[:80]!r}, which may normalize its observations "
                "by a formula that the file does not record. Give a module that applies it to "
                "gmjax.wrap_torch. If the task gives observations as the network takes them, pass "
                "normalize=False (`gmjax import --no-normalize`)."
            )


def _numbers(
    value: Any, state: StateDict, name: str, seen: set[int], depth: int = 0
) -> Iterator[tuple[str, int]]:
    """Each array of floats with its size, and each lone float or True with the size 0."""
    if value is True or type(value) is float:
        yield name, 0
    elif (size := _floats_in(name, value)) is not None:
        yield name, size
    elif id(value) not in seen and depth <= 3 * MAX_NESTING:
        seen.add(id(value))
        for key, inner in _entries(value):
            # Layers, and copies of the agent such as an average, are for `key` to choose from.
            if plain_name(key) not in state and not key.endswith((".weight", ".bias")):
                yield from _numbers(inner, state, f"{name}/{key[:200]}".strip("/"), seen, depth + 1)


def _floats_in(name: str, value: Any) -> int | None:
    try:
        if is_tensor(value):
            tensor = as_tensor(name, value)
            shape, dtype = tensor.shape, tensor.storage.dtype
        elif type(value) is list and value and all(type(x) is float for x in value):
            return len(value)
        elif isinstance(value, Call):
            shape, dtype = (array := as_array(value)).shape, array.dtype
        else:
            return None
    except (ValueError, TypeError, RecursionError):
        return None
    return math.prod(shape) * bool(shape) if jnp.issubdtype(dtype, jnp.floating) else None


def _entries(value: Any) -> Iterator[tuple[str, Any]]:
    """Those of a container, or an object's attributes. An optimizer has none that matter."""
    if isinstance(value, Call) and not is_tensor(value):
        yield from value.items.items()
        yield from (("", value.state), ("", value.arguments))
    elif isinstance(value, dict) and "param_groups" not in value:
        yield from value.items()
    elif type(value) in (list, tuple):
        yield from (("", inner) for inner in value)
