"""An unchanged Flax Linen module, with its layers watched as it runs."""

import collections
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray, PyTree

from gmjax.agents.wrap.calls import Calls, Remembering, batch_statistics, first_argument, recurrent
from gmjax.agents.wrap.foreign import Call, Foreign, Init, Weights, map_in_order, take_apart
from gmjax.errors import InputError

# The dense layers inside Flax's GRU, LSTM and minimal gated cells.
_GATES = (
    {"ir", "iz", "in", "hr", "hz", "hn"},
    {"ii", "if", "ig", "io", "hi", "hf", "hg", "ho"},
    {"if", "in", "hf", "hn"},
)


def from_linen(
    module: nn.Module,
    params: PyTree,
    layers: dict[str, str],
    call: Call,
    init: Init | None,
    example: PyTree[jax.ShapeDtypeStruct],
) -> Foreign:
    weights, rebuild, constants = take_apart(_variables(params))
    if not (remembers := isinstance(call, Remembering)):
        _require_no_gates(weights)
    bare = "params" not in params

    def original(weights: Weights, observation: PyTree) -> Any:
        return nn.apply(call, module)(rebuild(weights), observation)

    def tapped(weights: Weights, observation: PyTree) -> tuple[Any, dict[str, Any]]:
        calls = Calls()

        def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
            layer = context.module
            if context.method_name != "__call__" or layer.scope is None:
                return method(*args, **kwargs)
            if isinstance(layer, nn.RNNCellBase | nn.RNN):
                if not remembers:
                    raise recurrent(f"{'/'.join(layer.path) or 'it'} is a {type(layer).__name__}")
                calls.cells |= (
                    {"/".join(layer.path)} if isinstance(layer, nn.RNNCellBase) else set()
                )
            _require_stateless(layer, args, kwargs)
            output = method(*args, **kwargs)
            calls.record("/".join(layer.path), first_argument(args, kwargs), output)
            return output

        with nn.intercept_methods(watch):
            returned = original(weights, observation)
        return returned, {site: calls.activation(layer) for site, layer in layers.items()}

    def draw(key: PRNGKeyArray) -> Weights:
        blank = map_in_order(jnp.zeros_like, example)
        return take_apart(_variables(init(key) if init else nn.init(call, module)(key, blank)))[0]

    return Foreign(
        source=(module, call, init, constants, *layers.items()),
        weights=weights,
        rebuild=(lambda weights: rebuild(weights)["params"]) if bare else rebuild,
        tapped=tapped,
        draw=draw,
        trainable=[key for key in weights if key.startswith("params/")],
        original=original,
    )


def _variables(params: PyTree) -> PyTree:
    if not isinstance(params, Mapping):
        raise InputError(
            "A Linen module needs its weights as params: what module.init gives, or a "
            f"TrainState's params. Got {type(params).__name__}."
        )
    return params if "params" in params else {"params": params}


def _require_no_gates(paths: Iterable[str]) -> None:
    """A recurrent module would fail for lack of its state before it reached its cell."""
    inner: dict[str, set[str]] = collections.defaultdict(set)
    for path in paths:
        cell, _, layer = path.rpartition("/")[0].rpartition("/")
        inner[cell].add(layer)
    for cell, layers in inner.items():
        if layers in _GATES:
            raise recurrent(f"{cell} has the gates of a GRUCell, an LSTMCell or the like")


def _require_stateless(layer: nn.Module, args: Any, kwargs: Any) -> None:
    name = "/".join(layer.path)
    if not isinstance(layer, nn.BatchNorm):
        return
    settings = (*args[1:], kwargs.get("use_running_average"), layer.use_running_average)
    if not any(settings):
        raise batch_statistics(name, "Set use_running_average=True, through `call` if need be.")
    if not layer.has_variable("batch_stats", "mean"):
        raise InputError(
            f"The BatchNorm {name!r} has no batch_stats. Pass all the variables, as "
            "{'params': ..., 'batch_stats': ...}."
        )
