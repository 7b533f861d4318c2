"""Any PyTorch policy as an `Agent`."""

import dataclasses
import functools
import importlib.util
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.memory import Remembered, as_initial
from gmjax.agents.wrap import checking
from gmjax.agents.wrap.calls import Remembering, Sites, named_sites
from gmjax.agents.wrap.foreign import Call, in_order_of
from gmjax.agents.wrap.probabilities import require_logits
from gmjax.agents.wrap.splitting import own_weights, spec_of, with_memory
from gmjax.agents.wrap.torch_graph import Graph
from gmjax.agents.wrap.torch_network import TorchNetwork, distribution
from gmjax.agents.wrap.torch_sites import used_as_floats
from gmjax.errors import InputError, is_real

_CAUSES = "The module may mix the observations of a batch, or keep state between calls."


def wrap_torch(
    module: Any,
    *,
    observation: PyTree = None,
    sites: Sites | None = None,
    call: Call | None = None,
    temperature: float | None = None,
    std: float | Sequence[float] | None = None,
    normalize: Any = None,
    memory: PyTree = None,
    name: str = "agent",
) -> Agent:
    """A live PyTorch module or Stable-Baselines3 model as an ordinary JAX agent.

    The module is exported to a graph of operations, which JAX then runs with a copy of the
    weights. The result is compared with PyTorch before it is returned, and `save_agent` stores it.

    Its weights must be float32, and it is left as it was. Dense, convolutional, pooling,
    normalization, embedding and attention layers are converted, with the usual nonlinearities,
    reductions and indexing, and `interpolate` in its nearest, linear and area modes. Any other
    operation, such as a transposed convolution or a sort, is refused with its name and its layer.
    So is Python that branches on a tensor's values.

    `call` gets tensors of float32, int64 or booleans, while unsigned integers keep their type. An
    observation's integers must fit in 32 bits. A module may have 10,000 operations and 2^28
    weights. For one observation it may compute 2^27 numbers in one array, and 2^30 in all.

    A Stable-Baselines3 model may have any feature extractor. Its sites are submodules of
    `model.policy`, which is also what `call` gets. A loaded model has no `VecNormalize`, so pass
    `normalize`; without it, a model is refused only if its last observation shows that it needs
    one, and that of an off-policy model may not. A subclass that masks or chooses actions in its
    own way is refused, unless `call` returns the distribution that it acts by.

    Args:
        module: a `torch.nn.Module` that returns logits or a distribution, alone or as
            `(policy, value)`; or a PPO, RecurrentPPO, A2C, TRPO, DQN, QR-DQN, SAC, TQC, TD3 or DDPG
            model.
        observation: one example without a batch axis, or `env.observation_spec`. The
            module gets a dictionary's keys in this order. A Stable-Baselines3 model needs none.
        sites: a submodule's name, a list of them, or a dictionary that also renames them. "cnn.2"
            is that submodule's output, and "cnn.2:in" what it is given. By default, each hidden
            layer that nothing goes round, ending in "pre" and "fc".
        call: `call(module, observations)`, on tensors, in place of `module(observations)`.
        temperature: marks the outputs as Q-values, whose policy is softmax(Q / temperature). It is
            1 by default for DQN and QR-DQN.
        std: marks the outputs as mean actions, whose policy is a Gaussian with this std: a number,
            or one for each action. For TD3 and DDPG it is by default 0.1 of the box's half-width.
        normalize: a model's `VecNormalize`, if that is not the one it is attached to; or False if
            observations are normalized already.
        memory: the state of a recurrent module at an episode's start, without a batch axis. It is
            then called with (observations, memory), and returns the new memory last.
        name: the agent's name in results.

    Returns:
        An agent whose `params` have the state dict's names and layouts. At its sites, feature maps
        have their channels last.

    Example:
        >>> from torch import nn
        >>> net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 3))
        >>> gmjax.wrap_torch(net, observation=np.zeros(2)).sites
        {'input': (2,), 'pre': (2,), 'fc': (8,)}
    """
    if not is_torch(module):
        hint = "" if importlib.util.find_spec("torch") else " PyTorch is in the extra gmjax[torch]."
        given = f"the class {module.__name__}" if isinstance(module, type) else _a(module)
        raise InputError(
            f"wrap_torch takes a torch.nn.Module or a Stable-Baselines3 model, not {given}.{hint}"
        )
    # PyTorch takes seconds to import, and is needed only from here on.
    from gmjax.agents.wrap.torch_export import export
    from gmjax.agents.wrap.torch_running import Policy

    layers = None if sites is None else named_sites(sites)
    if temperature is not None and not (is_real(temperature) and temperature > 0):
        raise InputError(f"temperature must be a number above 0; got {temperature!r:.60}.")
    observation = _plain(observation)
    if stable_baselines := _is_stable_baselines(module):
        from gmjax.agents.wrap.stable_baselines_models import from_stable_baselines

        if memory is not None:
            raise InputError("A Stable-Baselines3 model knows its own memory; leave it out.")
        found = from_stable_baselines(module, call, normalize)
        module, call, spec, images, origin = found[:5]
        memory, last_sites = found.memory, found.last_sites
        temperature, std = temperature or found.temperature, found.std if std is None else std
    elif normalize is not None:
        raise InputError("normalize is for Stable-Baselines3 models; do it in `call`.")
    else:
        spec, images, origin, last_sites = spec_of(observation), [], None, {}
    call = call or operator.call
    if temperature is not None and std is not None:
        raise InputError("temperature marks Q-values and std mean actions; only one can hold.")
    if memory is not None:
        memory = _plain(as_initial(memory), "memory")
        call, spec = Remembering(call), with_memory(spec, memory)
        if observation is not None and not _is_spec(observation):
            observation = observation, memory
    if temperature is not None:
        temperature = float(temperature)
        call = _then(call, functools.partial(_at_temperature, temperature=temperature))
    if std is not None:
        call = _then(call, _with_std(std))

    policy = Policy(module, _in_order(call, spec), evaluating=stable_baselines)
    blank = jax.tree.map(lambda part: np.zeros((1, *part.shape), part.dtype), spec)
    if memory is not None:
        policy.require_no_kept_state(blank)
    graph, weights = export(policy, blank, layers, images, memory, last_sites)
    graph = dataclasses.replace(graph, temperature=temperature, deterministic=std is not None)
    network = TorchNetwork.from_graph(graph)
    params = own_weights(network, weights)

    def original(policy: Policy, causes: str) -> TorchNetwork:
        def outputs(batch: PyTree) -> checking.Results:
            return policy.outputs(network.state_dict(params), network.in_own_layout(batch))

        live = checking.Original(outputs, params, "PyTorch", causes)
        return dataclasses.replace(network, original=live)

    card = {} if temperature is None else {"temperature": temperature}
    agent = Agent(original(policy, _CAUSES), params, name, card, origin=origin)
    batches = _test_batches(agent, graph, policy.takes, observation)
    for batch in batches:
        checking.check_conversion(agent, batch)
    if temperature is None:
        require_logits(network, agent.policy(batches[0]))
    if not stable_baselines and _is_spec(observation) and _has_sorted_keys(spec):
        turned = Policy(module, _in_order(call, _turned(spec)))
        _require_any_order(agent.replace(network=original(turned, "")), batches[1])
    return agent


def is_torch(thing: object) -> bool:
    """Whether `wrap_torch` takes it. Whoever has such a thing has imported its library."""
    torch = sys.modules.get("torch")
    return torch is not None and (isinstance(thing, torch.nn.Module) or _is_stable_baselines(thing))


def _is_stable_baselines(thing: object) -> bool:
    library = sys.modules.get("stable_baselines3.common")
    return library is not None and isinstance(
        thing, library.base_class.BaseAlgorithm | library.policies.BasePolicy
    )


def _a(thing: object) -> str:
    return f"a {type(thing).__name__}"


def _plain(observation: PyTree, what: str = "observation") -> PyTree:
    """In the containers that a stored graph can describe, and with no tensors."""
    if isinstance(observation, Mapping) and all(isinstance(key, str) for key in observation):
        return {key: _plain(part, what) for key, part in observation.items()}
    if type(observation) is tuple or (type(observation) is list and what == "memory"):
        return tuple(_plain(part, what) for part in observation)
    if observation is not None and not jax.tree_util.all_leaves([observation]):
        raise InputError(
            f"{what} must be an array, or dictionaries and tuples of arrays; got {_a(observation)}."
        )
    return observation.detach().cpu().numpy() if hasattr(observation, "detach") else observation


def _then(call: Call, change: Callable[[Any], Any]) -> Call:
    """With its policy and value changed, and any memory as it is."""

    def changed(module: Any, observations: PyTree) -> Any:
        if isinstance(returned := call(module, observations), Remembered):
            return returned._replace(outputs=change(returned.outputs))
        return change(returned)

    return changed


def _at_temperature(q: Any, temperature: float) -> Any:
    if not hasattr(q, "amax"):
        raise InputError(f"With a temperature, the module must return Q-values, not {_a(q)}.")
    return q / temperature, q.amax(-1)


def _with_std(std: Any) -> Callable[[Any], Any]:
    each = list(std) if np.ndim(std) == 1 else [std]
    if not each or not all(is_real(x) and x > 0 for x in each):
        raise InputError(f"std must be a number above 0, or one for each action; got {std!r:.60}.")

    def noisy(returned: Any) -> Any:
        mean, value = (
            returned if type(returned) is tuple and len(returned) == 2 else (returned, None)
        )
        if not hasattr(mean, "is_floating_point") or not mean.is_floating_point():
            raise InputError(f"With std, the module must return mean actions, not {_a(mean)}.")
        if len(each) not in (1, actions := mean.shape[-1] if mean.ndim > 1 else 1):
            raise InputError(f"std has {len(each)} numbers, and the module has {actions} actions.")
        return distribution("gaussian", [mean, list(map(float, each))]), value

    return noisy


def _in_order(call: Call, spec: PyTree) -> Call:
    return lambda module, observations: call(module, in_order_of(spec, observations))


def _is_spec(observation: PyTree) -> bool:
    return any(isinstance(part, jax.ShapeDtypeStruct) for part in jax.tree.leaves(observation))


def _test_batches(
    agent: Agent, graph: Graph, takes: Callable[[PyTree], bool], example: PyTree
) -> list[PyTree]:
    """Random observations, and the example if that holds numbers."""
    parts = jax.tree.leaves(graph.observation)
    batches = checking.random_batches(
        agent.network.observation_spec,
        takes,
        lambda part: not used_as_floats(graph.nodes, parts[part]),
    )
    if example is not None and not agent.has_memory and not agent.takes(spec_of(example)):
        raise InputError("observation does not fit the model's own space; leave it out.")
    if example is None or _is_spec(example):
        return batches
    return [*batches, jax.tree.map(lambda x: np.stack([x] * checking.BATCH), example)]


def _has_sorted_keys(spec: PyTree) -> bool:
    if isinstance(spec, dict):
        return (len(spec) > 1 and [*spec] == sorted(spec)) or _has_sorted_keys((*spec.values(),))
    return isinstance(spec, tuple) and any(map(_has_sorted_keys, spec))


def _turned(spec: PyTree) -> PyTree:
    """With the first key of each dictionary last, so that every key has another place."""
    if isinstance(spec, dict):
        return {key: _turned(spec[key]) for key in [*spec][1:] + [*spec][:1]}
    return tuple(map(_turned, spec)) if isinstance(spec, tuple) else spec


def _require_any_order(turned: Agent, batch: PyTree) -> None:
    try:
        checking.check_conversion(turned, batch)
    except InputError:
        raise InputError(
            "The module depends on the order of the observation's keys, as `obs.values()` does, "
            "and env.observation_spec has them sorted. Give wrap_torch an observation of arrays, "
            "with its keys in the order of training."
        ) from None
