"""Any feed-forward PyTorch policy as an `Agent`."""

import dataclasses
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.wrap import checking
from gmjax.agents.wrap.calls import Sites, named_sites
from gmjax.agents.wrap.foreign import Call
from gmjax.agents.wrap.splitting import own_weights, spec_of
from gmjax.agents.wrap.torch_network import TorchNetwork
from gmjax.agents.wrap.torch_sites import used_as_floats
from gmjax.errors import InputError, is_real


def wrap_torch(
    module: Any,
    *,
    observation: PyTree = None,
    sites: Sites | None = None,
    call: Call | None = None,
    temperature: float | None = None,
    normalize: Any = None,
    name: str = "agent",
) -> Agent:
    """A live PyTorch module or Stable-Baselines3 model as an ordinary JAX agent.

    The module is exported to a graph of operations, which JAX then runs with a copy of the
    weights. The result is compared with PyTorch before it is returned, and `save_agent` stores it.

    Args:
        module: a `torch.nn.Module` that returns logits or a distribution, alone or as
            `(policy, value)`; or a PPO, A2C, DQN or SAC model.
        observation: one example without a batch axis, or `env.observation_spec`. A
            Stable-Baselines3 model needs none.
        sites: a submodule's name, a list of them, or a dictionary that also renames them. "cnn.2"
            is that submodule's output, and "cnn.2:in" what it is given. By default, each hidden
            layer that nothing goes round, ending in "pre" and "fc".
        call: `call(module, observations)`, on tensors, in place of `module(observations)`.
        temperature: marks the outputs as Q-values, whose policy is softmax(Q / temperature). It is
            1 by default for DQN.
        normalize: a model's `VecNormalize`, if that is not the one it is attached to; or False if
            observations are normalized already.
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

        found = from_stable_baselines(module, call, normalize)
        module, call, spec, images, gives_q_values, origin = found
        temperature = temperature or (1.0 if gives_q_values else None)
    elif normalize is not None:
        raise InputError("normalize is for Stable-Baselines3 models; do it in `call`.")
    else:
        spec, images, origin = spec_of(observation), [], None
    call = call or (lambda module, observations: module(observations))
    if temperature is not None:
        temperature = float(temperature)
        call = _at_temperature(call, temperature)

    policy = Policy(module, call, evaluating=stable_baselines)
    blank = jax.tree.map(lambda part: np.zeros((1, *part.shape), part.dtype), spec)
    graph, weights = export(policy, blank, layers, images)
    graph = dataclasses.replace(graph, temperature=temperature)
    network = TorchNetwork.from_graph(graph, policy.outputs)
    card = {} if temperature is None else {"temperature": temperature}
    agent = Agent(network, own_weights(network, weights), name, card, origin=origin)
    _check(agent, network, observation)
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


def _plain(observation: PyTree) -> PyTree:
    """In the containers that a stored graph can describe, and with no tensors."""
    if isinstance(observation, Mapping) and all(isinstance(key, str) for key in observation):
        return {key: _plain(part) for key, part in observation.items()}
    if type(observation) is tuple:
        return tuple(map(_plain, observation))
    if observation is not None and not jax.tree_util.all_leaves([observation]):
        raise InputError(
            "observation must be an array, or dictionaries and tuples of arrays; "
            f"got {_a(observation)}."
        )
    return observation.detach().cpu().numpy() if hasattr(observation, "detach") else observation


def _at_temperature(call: Call, temperature: float) -> Call:
    def soft(module: Any, observations: PyTree) -> Any:
        q = call(module, observations)
        if not hasattr(q, "amax"):
            raise InputError(f"With a temperature, the module must return Q-values, not {_a(q)}.")
        return q / temperature, q.amax(-1)

    return soft


def _check(agent: Agent, network: TorchNetwork, example: PyTree) -> None:
    """On random observations, and on the example if that holds numbers."""
    nodes, parts = network.graph.nodes, jax.tree.leaves(network.graph.observation)
    batches = list(
        checking.random_batches(
            agent.observation_spec, lambda part: not used_as_floats(nodes, parts[part])
        )
    )
    if example is not None:
        if not agent.takes(spec_of(example)):
            raise InputError("observation does not fit the model's own space; leave it out.")
        if not any(isinstance(part, jax.ShapeDtypeStruct) for part in jax.tree.leaves(example)):
            rows = jax.tree.map(lambda x: np.stack([x] * checking.BATCH), example)
            batches.append(jax.device_put(rows))
    for batch in batches:
        checking.check_conversion(agent, batch)
    checking.require_logits(agent.policy(batches[0]))
