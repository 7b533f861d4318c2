"""Any JAX policy as an `Agent`: from two functions, or from a Flax module."""

import dataclasses
import operator
import sys
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.memory import Remembered, as_initial
from gmjax.agents.wrap.calls import Remembering, Sites, named_sites
from gmjax.agents.wrap.foreign import Call, Foreign, Init, Weights, take_apart
from gmjax.agents.wrap.linen_modules import from_linen
from gmjax.agents.wrap.splitting import batch_of_one, spec_of, split, with_memory
from gmjax.errors import InputError


def wrap_functions(
    encoder: Callable[[PyTree, PyTree], jax.Array],
    readout: Callable[..., Any],
    params: PyTree,
    observation: PyTree,
    *,
    context: Callable[[PyTree], PyTree] | None = None,
    original: Callable[[PyTree, PyTree], Any] | None = None,
    init: Init | None = None,
    memory: PyTree = None,
    batched: bool = True,
    name: str = "agent",
) -> Agent:
    """The agent `readout(params, encoder(params, observations))`, split where the two meet.

    Both functions are traced now, so later changes to what they read have no effect.

    Args:
        encoder: from `params` and observations to one array of activations.
        readout: from `params` and activations to logits or a distribution, alone or as
            `(policy, value)`.
        params: any pytree of weights.
        observation: one example without a batch axis, or `env.observation_spec`.
        context: from observations to a third argument of `readout`.
        original: the whole policy, `original(params, observations)`, which the halves must match.
        init: from a random key to untrained `params`, for baselines and rewiring.
        memory: the state of a recurrent policy at an episode's start, without a batch axis. Then
            `encoder(params, observations, memory)` returns (activations, memory), and `original`
            takes the memory and returns it last.
        batched: False if every function takes one observation.
        name: the agent's name in results.

    Returns:
        An agent whose sites "pre" and "fc" are both the encoder's output.

    Example:
        >>> params = {"w1": jnp.ones((2, 4)), "w2": jnp.eye(4, 3)}
        >>> encoder, readout = lambda p, x: jnp.tanh(x @ p["w1"]), lambda p, h: h @ p["w2"]
        >>> gmjax.wrap_functions(encoder, readout, params, jnp.zeros(2)).sites
        {'input': (2,), 'pre': (4,), 'fc': (4,)}
    """
    if not callable(encoder) or not callable(readout):
        raise InputError("wrap_functions takes an encoder and a readout, both functions, first.")
    weights, rebuild, constants = take_apart(params)
    memory = None if memory is None else as_initial(memory)
    encode = encoder if memory is None else Remembering(encoder)
    whole = original if memory is None or original is None else Remembering(original)

    def tapped(weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Any]]:
        params = rebuild(weights)
        h = encode(params, observation)
        if memory is not None:
            (h, remembered), observation = h, observation[0]
        outputs = readout(params, h, *([context(observation)] if context else []))
        return outputs if memory is None else Remembered(outputs, remembered), {"fc": h}

    foreign = Foreign(
        source=(encoder, readout, context, init, constants),
        weights=weights,
        rebuild=rebuild,
        tapped=tapped,
        draw=(lambda key: take_apart(init(key))[0]) if init else None,
        trainable=weights,
        original=(lambda weights, x: whole(rebuild(weights), x)) if whole else None,
        skips=context is not None,
        written_twice=original is not None,
        memory=memory,
    )
    return split(foreign, with_memory(spec_of(observation), memory), batched, name)


def wrap_module(
    module: Any,
    params: PyTree = None,
    *,
    observation: PyTree,
    sites: Sites,
    call: Call | None = None,
    init: Init | None = None,
    memory: PyTree = None,
    batched: bool = True,
    name: str = "agent",
) -> Agent:
    """An unchanged Flax module as an agent, split at the layers that `sites` names.

    Args:
        module: a Linen or an NNX module that returns logits or a distribution, alone or as
            `(policy, value)`.
        params: Linen only: what `module.init` gives, or its "params" entry.
        observation: one example without a batch axis, or `env.observation_spec`.
        sites: a layer, a list of them, or a dictionary that also renames them. "Dense_1" is that
            layer's output, and "Dense_2:in" what it is given.
        call: `call(module, observations)`, in place of `module(observations)`.
        init: from a random key to untrained variables (Linen) or an untrained module (NNX).
        memory: the state of a recurrent module at an episode's start, without a batch axis. It is
            then called with (observations, memory), and returns the new memory last.
        batched: False if the module takes one observation.
        name: the agent's name in results.

    Returns:
        An agent whose `params` are the module's arrays, each under its path.

    Example:
        >>> import flax.linen as nn
        >>> module = nn.Sequential([nn.Dense(4), nn.tanh, nn.Dense(3)])
        >>> params = module.init(jax.random.key(0), jnp.zeros((1, 2)))
        >>> sites = {"pre": "layers_0", "fc": "layers_2:in"}
        >>> gmjax.wrap_module(module, params, observation=jnp.zeros(2), sites=sites).sites
        {'input': (2,), 'pre': (4,), 'fc': (4,)}
    """
    if isinstance(module, type):
        raise InputError(f"wrap_module takes an instance, such as {module.__name__}(...).")
    memory = None if memory is None else as_initial(memory)
    layers, observation_spec = named_sites(sites), with_memory(spec_of(observation), memory)
    call = (call or operator.call) if memory is None else Remembering(call or operator.call)
    # NNX is slow to import, and breaks under some releases of JAX. Its users have it loaded.
    nnx = sys.modules.get("flax.nnx")
    if isinstance(module, nn.Module):
        example = batch_of_one(observation_spec, batched)
        foreign = from_linen(module, params, layers, call, init, example)
    elif nnx is None or not isinstance(module, nnx.Module):
        raise InputError(
            f"wrap_module takes a Flax module, not a {type(module).__name__}. "
            "For PyTorch use wrap_torch, and for other JAX code wrap_functions."
        )
    elif params is not None:
        raise InputError("An NNX module holds its weights; leave params out.")
    else:
        from gmjax.agents.wrap.nnx_modules import from_nnx

        foreign = from_nnx(module, layers, call, init)
    return split(dataclasses.replace(foreign, memory=memory), observation_spec, batched, name)
