"""Programs whose derivative is that of the function they compute.

A network may bend its gradients for training, with `stop_gradient` or a rule of its own. The
Fisher is a property of the policy alone, so those are taken out. No value changes.
"""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun, primitives
from jaxtyping import Array

from gmjax.runtime.programs import equations

_JAX, _GMJAX = Path(jax.__file__).parent, Path(__file__).parents[1]
_RULES = {"custom_jvp_call": "jvp_jaxpr_fun", "custom_vjp_call": "bwd"}  # where each is kept
_BODIES = ("jaxpr", "call_jaxpr", "branches", "body_jaxpr")  # of calls, branches and loops
# Their slope is not finite at a point that networks do reach, such as the root of a zero variance.
_STEEP = ("log", "sqrt", "cbrt", "pow", "atan2", "acos", "asin", "acosh")


def plain_derivatives(program: ClosedJaxpr, moving: Sequence[bool] | None = None) -> ClosedJaxpr:
    """The same program, with the derivative of the function that it computes.

    Also inside calls, loops and branches: `stop_gradient` becomes a copy; a custom rule that is
    neither JAX's nor gmjax's is dropped, if its body can be differentiated; and `log`, roots and
    angles get a zero derivative where they have no finite one, so that a masked probability or
    the deviation of a dead channel gives no NaN.

    Args:
        program: What `jax.make_jaxpr` returns.
        moving: A flag for each input. Only what depends on the flagged ones is rewritten. By
            default all are flagged.

    Returns:
        A program with the same variables, in which each operation keeps its place.

    >>> from gmjax.kernels.derivatives import plain_derivatives
    >>> program = jax.make_jaxpr(lambda x: jax.lax.stop_gradient(3 * x))(1.0)
    >>> plain = jax.extend.core.jaxpr_as_fun(plain_derivatives(program))
    >>> print(jax.grad(lambda x: plain(x)[0])(1.0))
    3.0
    """
    return _rewritten(program, [True] * len(program.in_avals) if moving is None else moving)[0]


def bends_derivatives(program: ClosedJaxpr) -> bool:
    """Whether the program holds any operation that `plain_derivatives` looks for."""
    return any(
        step.primitive.name in ("stop_gradient", *_STEEP) or _has_foreign_rule(step)
        for step in equations(program)
    )


def _rewritten(program: Any, moving: Sequence[bool]) -> tuple[Any, list[bool]]:
    """The program, open or closed, and which of its outputs move."""
    jaxpr = getattr(program, "jaxpr", program)
    moved = {var for var, flag in zip(jaxpr.invars, moving, strict=True) if flag}

    def flags(values: Sequence[Any]) -> list[bool]:
        return [isinstance(value, Var) and value in moved for value in values]

    steps = []
    for step in jaxpr.eqns:
        if any(inputs := flags(step.invars)):
            step, outputs = _rewritten_step(step, inputs)
            pairs = zip(step.outvars, outputs, strict=True)
            moved.update(var for var, flag in pairs if flag and _is_continuous(var))
        steps.append(step)
    if any(new is not old for new, old in zip(steps, jaxpr.eqns, strict=True)):
        changed = jaxpr.replace(eqns=steps)
        program = changed if jaxpr is program else ClosedJaxpr(changed, program.consts)
    return program, flags(jaxpr.outvars)


def _rewritten_step(step: Any, moving: list[bool]) -> tuple[Any, list[bool]]:
    name, everything = step.primitive.name, [True] * len(step.outvars)
    if name == "stop_gradient":
        return step.replace(primitive=primitives.copy_p), everything
    if name in _STEEP:
        guarded = _with_finite_slopes(functools.partial(step.primitive.bind, **step.params))
        return _in_place_of(step, lambda *inputs: [guarded(*inputs)]), everything
    if name in ("reduce_max", "reduce_min") and _is_continuous(step.outvars[0]):
        extreme = _with_finite_shares(step)
        return _in_place_of(step, lambda x: [extreme(x)]), everything
    if _has_foreign_rule(step):
        body, outputs = _rewritten(step.params["call_jaxpr"], moving)
        if _is_differentiable(body, moving):
            return _in_place_of(step, jaxpr_as_fun(body)), outputs
    key = next((key for key in _BODIES if step.params.get(key) is not None), None)
    if name in _RULES or key is None:
        return step, everything
    old = step.params[key] if key == "branches" else (step.params[key],)
    new, reached = zip(*(_rewritten_body(step, body, moving) for body in old), strict=True)
    if any(a is not b for a, b in zip(new, old, strict=True)):
        step = step.replace(params={**step.params, key: new if key == "branches" else new[0]})
    return step, list(map(any, zip(*reached, strict=True)))


def _rewritten_body(step: Any, body: Any, moving: list[bool]) -> tuple[Any, list[bool]]:
    jaxpr = getattr(body, "jaxpr", body)
    first = len(step.invars) - len(jaxpr.invars)  # a body takes the last of the inputs
    if first < 0 or len(jaxpr.outvars) != len(step.outvars):
        return body, [True] * len(step.outvars)
    moving, carried = moving[first:], []
    if step.primitive.name in ("scan", "while"):
        # A loop feeds its first outputs back to its last inputs, those that it slices aside.
        count = len(_unsliced(step.outvars, jaxpr.outvars))
        carried = _unsliced(step.invars[first:], jaxpr.invars)[-count:] if count else []
    while True:
        rewritten, outputs = _rewritten(body, moving)
        fed = {place for place, flag in zip(carried, outputs, strict=False) if flag}
        if all(moving[place] for place in fed):
            # A loop of no steps returns what it was given.
            return rewritten, [
                flag or (index < len(carried) and moving[carried[index]])
                for index, flag in enumerate(outputs)
            ]
        moving = [flag or place in fed for place, flag in enumerate(moving)]


def _unsliced(outer: Sequence[Any], inner: Sequence[Any]) -> list[int]:
    ranks = [[len(getattr(value.aval, "shape", ())) for value in side] for side in (outer, inner)]
    return [place for place, (a, b) in enumerate(zip(*ranks, strict=True)) if a == b]


def _has_foreign_rule(step: Any) -> bool:
    if step.primitive.name not in _RULES:
        return False
    body = step.params["call_jaxpr"].jaxpr.debug_info
    rule = step.params[_RULES[step.primitive.name]].debug_info
    sources = [Path(part.func_filename or "") for part in (body, rule)]
    if sources[1].name == "custom_derivatives.py":
        # `defjvps` and `custom_gradient` hide the rule's author behind JAX's own wrappers.
        known = (getattr(module, body.func_name, None) for module in (jax.nn, jax.scipy.special))
        if not any(isinstance(function, jax.custom_jvp) for function in known):
            return True
    return not all(path.is_relative_to(_JAX) or path.is_relative_to(_GMJAX) for path in sources)


def _is_differentiable(body: ClosedJaxpr, moving: list[bool]) -> bool:
    def pull_back(*inputs: Array) -> Any:
        def run(*moved: Array) -> list[Array]:
            return jaxpr_as_fun(body)(
                *(m if f else x for m, x, f in zip(moved, inputs, moving, strict=True))
            )

        outputs, pullback = jax.vjp(run, *inputs)
        return pullback([jax.custom_derivatives.zero_from_primal(y) for y in outputs])

    try:
        jax.eval_shape(pull_back, *map(_spec, body.in_avals))
    except (ValueError, TypeError, NotImplementedError):  # a callback, or a loop of unknown length
        return False
    return True


def _in_place_of(step: Any, function: Callable[..., list[Array]]) -> Any:
    """One operation that runs `function` between the variables of `step`."""

    def plain(*inputs: Array) -> list[Array]:
        # Without the copy, JAX would leave out an output that is one of the inputs.
        return [primitives.copy_p.bind(output) for output in function(*inputs)]

    (call,) = jax.make_jaxpr(jax.jit(plain))(*(_spec(value.aval) for value in step.invars)).eqns
    return call.replace(invars=step.invars, outvars=step.outvars, source_info=step.source_info)


def _spec(aval: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)


def _is_continuous(var: Var) -> bool:
    return hasattr(var.aval, "dtype") and jnp.issubdtype(var.aval.dtype, jnp.inexact)


def _with_finite_slopes(elementwise: Callable[..., Array]) -> Callable[..., Array]:
    @jax.custom_jvp
    def guarded(*inputs: Array) -> Array:
        return elementwise(*inputs)

    def change_from(inputs: tuple[Array, ...], place: int, change: Array) -> Array:
        def along(x: Array) -> Array:
            return elementwise(*inputs[:place], x, *inputs[place + 1 :])

        _, slope = jax.jvp(along, (inputs[place],), (jnp.ones_like(inputs[place]),))
        finite = jnp.isfinite(slope)
        return jnp.where(finite, slope, 0) * jnp.where(finite, change, 0)

    @guarded.defjvp
    def rule(inputs: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Array, Array]:
        floats = (i for i, x in enumerate(inputs) if jnp.issubdtype(x.dtype, jnp.inexact))
        terms = (change_from(inputs, place, changes[place]) for place in floats)
        return guarded(*inputs), functools.reduce(jnp.add, terms)

    return guarded


def _with_finite_shares(step: Any) -> Callable[[Array], Array]:
    """JAX divides by how many entries equal the extreme, such as the one that a softmax subtracts.

    That can be none, since XLA may compute the entries twice and round them differently.
    """
    axes = step.params["axes"]
    extreme = jax.custom_jvp(lambda x: step.primitive.bind(x, **step.params))

    @extreme.defjvp
    def rule(inputs: tuple[Array], changes: tuple[Array]) -> tuple[Array, Array]:
        result = extreme(*inputs)
        found = (inputs[0] == jnp.expand_dims(result, axes)).astype(result.dtype)
        return result, (found * changes[0]).sum(axes) / jnp.maximum(found.sum(axes), 1)

    return extreme
