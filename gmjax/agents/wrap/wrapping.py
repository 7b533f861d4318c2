"""Any feed-forward JAX policy as an `Agent`: from two functions, or from a Flax module."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray, PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.wrap.split_network import named_leaves
from gmjax.agents.wrap.splitting import Foreign, Weights, batch_of_one, spec_of, split
from gmjax.errors import InputError

Init = Callable[[PRNGKeyArray], Any]
Call = Callable[[Any, PyTree], Any]


def wrap_functions(
    encoder: Callable[[PyTree, PyTree], jax.Array],
    readout: Callable[..., Any],
    params: PyTree,
    observation: PyTree,
    *,
    context: Callable[[PyTree], PyTree] | None = None,
    original: Callable[[PyTree, PyTree], Any] | None = None,
    init: Init | None = None,
    batched: bool = True,
    name: str = "agent",
) -> Agent:
    """The agent `readout(params, encoder(params, observations))`, split where the two meet.

    `observation` is one example without a batch axis, or `env.observation_spec`. `readout` returns
    logits or a distribution, alone or as `(policy, value)`; with `context`, its third argument is
    `context(observations)`. The two must agree with `original(params, observations)` if that is
    given. `init(key)` draws untrained `params`, for baselines and rewiring. With `batched=False`
    every function takes one observation. The sites "pre" and "fc" are both the encoder's output.
    """
    if not callable(encoder) or not callable(readout):
        raise InputError("wrap_functions takes an encoder and a readout, both functions, first.")
    weights, rebuild, constants = _take_apart(params)

    def tapped(weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Any]]:
        params = rebuild(weights)
        h = encoder(params, observation)
        return readout(params, h, *([context(observation)] if context else [])), {"fc": h}

    def whole(weights: Weights, observation: PyTree) -> Any:
        return (
            original(rebuild(weights), observation) if original else tapped(weights, observation)[0]
        )

    draw = (lambda key: _take_apart(init(key))[0]) if init else None
    source = (encoder, readout, context, init, constants)
    foreign = Foreign(source, weights, whole, tapped, draw, weights, skips=context is not None)
    return split(foreign, spec_of(observation), batched, name)


def wrap_module(
    module: Any,
    params: PyTree = None,
    *,
    observation: PyTree,
    sites: str | Sequence[str] | Mapping[str, str],
    call: Call | None = None,
    init: Init | None = None,
    batched: bool = True,
    name: str = "agent",
) -> Agent:
    """An unchanged Flax module as an agent: Linen with its `params`, or NNX without.

    `sites` names layers: "Dense_1" is that layer's output, and "Dense_2:in" what it is given. A
    dictionary also renames them. `observation` is one example without a batch axis, or
    `env.observation_spec`. `call(module, observations)` replaces `module(observations)`, and
    returns logits or a distribution, alone or as `(policy, value)`. `init(key)` gives untrained
    variables (Linen) or an untrained module (NNX). With `batched=False` the module takes one
    observation.
    """
    from flax import nnx  # slow to import, and most runs never need it

    if isinstance(module, type):
        raise InputError(f"wrap_module takes an instance, such as {module.__name__}(...).")
    layers, observation_spec = _named_sites(sites), spec_of(observation)
    if isinstance(module, nn.Module):
        example = batch_of_one(observation_spec, batched)
        foreign = _from_linen(module, params, layers, call or _call, init, example)
    elif not isinstance(module, nnx.Module):
        raise InputError(
            f"wrap_module takes a Flax module, not a {type(module).__name__}; "
            "for anything else, use wrap_functions."
        )
    elif params is not None:
        raise InputError("An NNX module holds its weights; leave params out.")
    else:
        foreign = _from_nnx(module, layers, call or _call, init)
    return split(foreign, observation_spec, batched, name)


def _call(module: Any, observation: PyTree) -> Any:
    return module(observation)


def _named_sites(sites: Any) -> dict[str, str]:
    names: Any = [sites] if isinstance(sites, str) else sites
    if isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
        names = {name: name for name in names}
    texts = isinstance(names, Mapping) and all(
        isinstance(x, str) for x in (*names, *names.values())
    )
    if not texts or not names:
        raise InputError(
            f"sites must name one layer or more, such as ['Dense_1']; got {sites!r:.60}."
        )
    if "input" in names:
        raise InputError("The site 'input' is the observation; rename yours with a dictionary.")
    return dict(names)


def _take_apart(params: PyTree) -> tuple[Weights, Callable[[Weights], PyTree], Any]:
    """The arrays by name, a function that puts others in their places, and all the rest."""
    leaves, structure = named_leaves(params), jax.tree.structure(params)
    if len(leaves) != len(jax.tree.leaves(params)):
        raise InputError("Two of the weights have one path; rename the key that holds a '/'.")
    arrays = jax.Array | np.ndarray | np.number
    weights: dict[str, Any] = {key: x for key, x in leaves.items() if isinstance(x, arrays)}
    rest = {key: None if key in weights else leaf for key, leaf in leaves.items()}
    return (
        weights,
        lambda weights: jax.tree.unflatten(structure, (rest | weights).values()),
        (structure, *rest.values()),
    )


def _variables(params: PyTree) -> PyTree:
    if not isinstance(params, Mapping):
        raise InputError(
            "A Linen module needs its weights as params: what module.init gives, or a "
            f"TrainState's params. Got {type(params).__name__}."
        )
    return params if "params" in params else {"params": params}


def _from_linen(
    module: nn.Module,
    params: PyTree,
    layers: dict[str, str],
    call: Call,
    init: Init | None,
    example: PyTree,
) -> Foreign:
    from gmjax.agents.wrap import flax_layers

    weights, rebuild, constants = _take_apart(_variables(params))
    flax_layers.require_feed_forward([*weights, type(module).__name__])

    def original(weights: Weights, observation: PyTree) -> Any:
        return nn.apply(call, module)(rebuild(weights), observation)

    def tapped(weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Any]]:
        with flax_layers.watching_linen() as calls:
            returned = original(weights, observation)
        return returned, {site: calls.activation(layer) for site, layer in layers.items()}

    def draw(key: PRNGKeyArray) -> Weights:
        blank = jax.tree.map(jnp.zeros_like, example)
        return _take_apart(_variables(init(key) if init else nn.init(call, module)(key, blank)))[0]

    trainable = [key for key in weights if key.startswith("params/")]
    source = (module, call, init, constants, *layers.items())
    return Foreign(source, weights, original, tapped, draw, trainable)


def _from_nnx(module: Any, layers: dict[str, str], call: Call, init: Init | None) -> Foreign:
    from flax import nnx

    from gmjax.agents.wrap import flax_layers

    def arrays(module: Any, kinds: Any = ...) -> PyTree:
        return nnx.to_pure_dict(nnx.state(module, kinds))

    flax_layers.require_feed_forward(
        cls.__name__ for _, layer in nnx.iter_modules(module) for cls in type(layer).__mro__
    )
    graph, state = nnx.split(module)
    weights, rebuild, constants = _take_apart(arrays(module))

    def copy(weights: Weights) -> Any:
        own = jax.tree.map(lambda x: x, state)  # new variables, so that the user's never change
        nnx.replace_by_pure_dict(own, rebuild(weights))
        return nnx.merge(graph, own)

    def tapped(weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Any]]:
        watched = copy(weights)
        calls = flax_layers.watch_nnx(watched)
        returned = call(watched, observation)
        return returned, {site: calls.activation(layer) for site, layer in layers.items()}

    known = _take_apart(arrays(module, nnx.Any(nnx.Param, nnx.BatchStat)))[0]
    shapes = {key: weight.shape for key, weight in known.items()}
    draw: Callable[[PRNGKeyArray], Weights] | None = None
    if init:
        draw = lambda key: _take_apart(arrays(init(key)))[0]  # noqa: E731
    elif weights.keys() <= known.keys() | named_leaves(arrays(module, nnx.RngState)).keys():
        draw = functools.partial(flax_layers.default_weights, shapes=shapes)
    trainable = _take_apart(arrays(module, nnx.Param))[0].keys()
    source = (graph, call, init, constants, *layers.items())
    return Foreign(source, weights, lambda w, obs: call(copy(w), obs), tapped, draw, trainable)
