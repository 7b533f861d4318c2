"""Calling the host from a compiled program, and getting its errors back as they were."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array, PyTree, Shaped

from gmjax.errors import InputError

_WRAPPED = re.compile(r"^(?:gmjax\.errors\.)?InputError: (.+)$", re.MULTILINE)


def on_host(
    function: Callable[[np.ndarray], PyTree],
    spec: PyTree[jax.ShapeDtypeStruct],
    row: Shaped[Array, " width"],
) -> PyTree:
    """The pure `function(row)`. Under `vmap` it is called once, with the rows on leading axes.

    `jax.pure_callback` first puts its arguments on a device. Past 100 kB that waits for a thread
    of XLA's, and for ever if all are in callbacks, as on one core.
    """
    leaves, structure = jax.tree.flatten(spec)
    forms = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
    return jax.tree.unflatten(structure, _on_host.bind(row, function=function, forms=forms))


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Raises the `InputError` of a call to the host, of which XLA keeps only the text."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if found := _WRAPPED.findall(str(error)):
            raise InputError(found[-1]) from None
        raise


def _eager(rows: Array, *, function: Any, forms: tuple) -> list[Array]:
    return [jnp.asarray(leaf) for leaf in jax.tree.leaves(function(np.asarray(rows)))]


def _shapes(rows: Any, *, function: Any, forms: tuple) -> list[Any]:
    return [jax.core.ShapedArray((*rows.shape[:-1], *shape), dtype) for shape, dtype in forms]


def _batched(arguments: Sequence[Array], axes: Sequence[int], **given: Any) -> tuple[Any, Any]:
    results = _on_host.bind(jnp.moveaxis(arguments[0], axes[0], 0), **given)
    return results, [0] * len(results)


def _lowered(context: Any, rows: Any, *, function: Any, forms: tuple) -> Any:
    def flat(rows: np.ndarray) -> list[np.ndarray]:
        return jax.tree.leaves(function(rows))

    types = context.avals_in, context.avals_out
    return mlir.emit_python_callback(
        context, flat, None, [rows], *types, has_side_effect=False, returns_token=False
    )[0]


def _is_unexpected(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], InputError))


_on_host = Primitive("on_host")
_on_host.multiple_results = True
_on_host.def_impl(_eager)
_on_host.def_abstract_eval(_shapes)
batching.primitive_batchers[_on_host] = _batched
mlir.register_lowering(_on_host, _lowered)
# `jax.pure_callback` logs a traceback before it raises.
logging.getLogger("jax._src.callback").addFilter(_is_unexpected)
