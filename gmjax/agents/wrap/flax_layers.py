"""Watching the layers of an unchanged Flax module as it runs."""

import collections
import contextlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from gmjax.errors import InputError, require_choice

INPUT = ":in"
_RECURRENT = re.compile(r"GRU|LSTM|RNN|(?<![a-z])(gru|lstm|rnn)")


class Calls:
    """What went into and came out of each layer, by its path."""

    def __init__(self) -> None:
        self._calls: dict[str, list[tuple[Any, Any]]] = collections.defaultdict(list)

    def make(self, path: Iterable[Any], call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        output = call(*args, **kwargs)
        if name := layer_name(path):
            self._calls[name].append((next(iter((*args, *kwargs.values())), None), output))
        return output

    def activation(self, site: str) -> Any:
        """The output of the layer "name", or with "name:in" its first argument."""
        layer = site.removesuffix(INPUT)
        if not self._calls:
            raise InputError("The module calls no layers of its own; use wrap_functions.")
        if layer.replace(".", "/") in self._calls:
            layer = layer.replace(".", "/")
        require_choice("layer", layer, self._calls)
        if (count := len(self._calls[layer])) > 1:
            raise InputError(f"The layer {layer!r} runs {count} times, so it is not one site.")
        given, output = self._calls[layer][0]
        return given if site.endswith(INPUT) else output


def layer_name(path: Iterable[Any]) -> str:
    return "/".join(map(str, path))


def require_feed_forward(names: Iterable[str]) -> None:
    if recurrent := next(filter(_RECURRENT.search, names), None):
        raise InputError(
            f"The module is recurrent ({recurrent}); only feed-forward policies are supported."
        )


@contextlib.contextmanager
def watching_linen() -> Iterator[Calls]:
    calls = Calls()

    def watch(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if isinstance(layer, nn.RNNCellBase):
            require_feed_forward([f"{type(layer).__name__}, an RNN cell"])
        if context.method_name != "__call__" or layer.scope is None:
            return method(*args, **kwargs)
        return calls.make(layer.path, method, args, kwargs)

    with nn.intercept_methods(watch):
        yield calls


def watch_nnx(copy: nnx.Module) -> Calls:
    """NNX has no interceptors, so each layer of this throwaway copy gets a reporting subclass."""
    calls = Calls()

    def reporting(path: tuple[Any, ...], cls: type) -> type:
        def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
            return calls.make(path, cls.__call__.__get__(layer), args, kwargs)

        return type(cls)(cls.__name__, (cls,), {"__call__": call})  # type: ignore[misc]

    for path, layer in list(nnx.iter_modules(copy)):
        if path and callable(layer):
            object.__setattr__(layer, "__class__", reporting(path, type(layer)))
    return calls


def default_weights(key: PRNGKeyArray, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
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
