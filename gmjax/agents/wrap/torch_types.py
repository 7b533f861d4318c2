"""Computing each operation of a PyTorch graph in the type that PyTorch computes it in.

PyTorch's integers have 64 bits and JAX's have 32. Integers that arithmetic may have made large are
held in 64 bits, until they become floats or serve as indices.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from gmjax.agents.wrap.aten import REARRANGING
from gmjax.agents.wrap.torch_graph import Node

_GROWING = {"add", "sub", "mul", "pow", "sum", "prod", "cumsum", "mm", "bmm", "_to_copy"}
# These convert their operands to the type of their result, before they compute.
_PROMOTING = _GROWING | {
    *("div", "remainder", "fmod", "neg", "abs", "sign", "maximum", "minimum", "clamp", "cat"),
    *("amax", "amin", "bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"),
}
_INDICES = {  # which of its arguments they are
    **dict.fromkeys(("embedding", "index", "index_put"), 1),
    **dict.fromkeys(("index_select", "gather", "scatter"), 2),
}


def jax_type(node: Node) -> np.dtype:
    return np.dtype({"int64": "int32", "float64": "float32"}.get(node.dtype, node.dtype))


def as_constant(node: Node, values: np.ndarray) -> Array:
    narrow = values.astype(jax_type(node))
    if node.dtype != "int64" or (narrow == values).all():
        return jnp.asarray(narrow)
    # A program's own arrays are narrowed when it runs, so this one comes in two halves.
    high, low = jnp.asarray((values >> 32).astype(np.int32)), jnp.asarray(narrow.view(np.uint32))
    with jax.enable_x64(True):
        return high.astype(np.int64) * 2**32 + low.astype(np.int64)


def in_its_type(node: Node, operation: Callable[..., Array], arguments: tuple[Any, ...]) -> Array:
    """`operation(*arguments)`, with the shape and the type of `node`."""
    name, dtype = node.operation, jax_type(node)
    with jax.enable_x64(True):
        if (place := _INDICES.get(name)) is not None:
            indices = _converted(arguments[place], np.dtype(np.int32), (np.int64,))
            arguments = (*arguments[:place], indices, *arguments[place + 1 :])
        elif node.is_float and name not in REARRANGING:
            kinds = (np.integer,) if name == "where" else (np.integer, np.bool_)
            arguments = _converted(arguments, dtype, kinds)
        wide = any(getattr(x, "dtype", None) == np.int64 for x in jax.tree.leaves(arguments))
        if node.dtype == "int64" and (wide or name in _GROWING):
            wide, dtype = True, np.dtype(np.int64)
        if name in _PROMOTING:
            arguments = _converted(arguments, dtype, (np.generic,))
    with jax.enable_x64(wide):
        result = jnp.reshape(operation(*arguments), node.shape)
        return result if name in REARRANGING else result.astype(dtype)


def _converted(arguments: Any, dtype: np.dtype, kinds: tuple[type, ...]) -> Any:
    def convert(x: Any) -> Any:
        chosen = isinstance(x, jax.Array) and any(jnp.issubdtype(x.dtype, k) for k in kinds)
        return x.astype(dtype) if chosen else x

    return jax.tree.map(convert, arguments)
