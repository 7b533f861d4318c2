"""An unchanged Flax NNX module, with the layers of a copy watched as it runs."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray, PyTree

from gmjax.agents.weights import named_leaves
from gmjax.agents.wrap.calls import Calls, Remembering, batch_statistics, first_argument, recurrent
from gmjax.agents.wrap.foreign import Call, Foreign, Init, Weights, take_apart


def from_nnx(module: nnx.Module, layers: dict[str, str], call: Call, init: Init | None) -> Foreign:
    def arrays(module: nnx.Module, kinds: Any = ...) -> PyTree:
        return nnx.to_pure_dict(nnx.state(module, kinds))

    for path, layer in nnx.iter_modules(module):
        if isinstance(layer, nnx.RNNCellBase | nnx.RNN) and not isinstance(call, Remembering):
            raise recurrent(f"{_name(path) or 'it'} is a {type(layer).__name__}")
    graph, state = nnx.split(module)
    weights, rebuild, constants = take_apart(arrays(module))

    def copy(weights: Weights) -> nnx.Module:
        own = jax.tree.map(lambda x: x, state)  # new variables, so that the user's never change
        nnx.replace_by_pure_dict(own, rebuild(weights))
        return nnx.merge(graph, own)

    def tapped(weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Any]]:
        watched = copy(weights)
        calls = _watch(watched)
        returned = call(watched, observation)
        return returned, {site: calls.activation(layer) for site, layer in layers.items()}

    known = take_apart(arrays(module, nnx.Any(nnx.Param, nnx.BatchStat)))[0]
    shapes = {key: weight.shape for key, weight in known.items()}
    draw: Callable[[PRNGKeyArray], Weights] | None = None
    if init:
        draw = lambda key: take_apart(arrays(init(key)))[0]  # noqa: E731
    elif weights.keys() <= known.keys() | named_leaves(arrays(module, nnx.RngState)).keys():
        draw = functools.partial(_default_weights, shapes=shapes)
    return Foreign(
        source=(graph, call, init, constants, *layers.items()),
        weights=weights,
        rebuild=rebuild,
        tapped=tapped,
        draw=draw,
        trainable=take_apart(arrays(module, nnx.Param))[0].keys(),
        original=lambda weights, observation: call(copy(weights), observation),
    )


def _name(path: Iterable[Any]) -> str:
    return "/".join(map(str, path))


def _watch(copy: nnx.Module) -> Calls:
    """NNX has no interceptors, so each layer of this throwaway copy gets a reporting subclass."""
    calls = Calls()

    def reporting(name: str, cls: type) -> type:
        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            if isinstance(layer, nnx.BatchNorm):
                settings = (*args[1:], kwargs.get("use_running_average"), layer.use_running_average)
                if not next((setting for setting in settings if setting is not None), False):
                    raise batch_statistics(name, "Call module.eval() first.")
            output = cls.__call__.__get__(layer)(*args, **kwargs)
            calls.record(name, first_argument(args, kwargs), output)
            return output

        return type(cls)(cls.__name__, (cls,), {"__call__": call})  # type: ignore[misc]

    for path, layer in list(nnx.iter_modules(copy)):
        if isinstance(layer, nnx.RNNCellBase):
            calls.cells.add(_name(path))
        if path and callable(layer):
            object.__setattr__(layer, "__class__", reporting(_name(path), type(layer)))
    return calls


def _default_weights(key: PRNGKeyArray, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Flax's default scales, for NNX modules, which do not keep their initializers."""

    def draw(key: PRNGKeyArray, name: str, shape: tuple[int, ...]) -> Array:
        kind = name.rpartition("/")[2]
        is_matrix = kind == "kernel" or (len(shape) > 1 and shape[0] > 1 and kind != "bias")
        if not is_matrix:
            return jnp.full(shape, kind in ("scale", "var"), jnp.float32)
        # One flat draw: on a CPU, a draw in a kernel's shape takes XLA seconds to compile.
        noise = jax.random.normal(key, (math.prod(shape),))
        fan_in = shape[-1] if kind == "embedding" else noise.size // shape[-1]
        return noise.reshape(shape) / fan_in**0.5

    keys = jax.random.split(key, len(shapes))
    return {
        name: draw(k, name, shape) for k, (name, shape) in zip(keys, shapes.items(), strict=True)
    }
