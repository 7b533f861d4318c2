"""A traced program as a graph: what each value depends on, and any part of it as a function."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, Var, jaxpr_as_fun
from jaxtyping import Array

Value = Any  # a variable of the program, or a literal


class Dataflow:
    """The operations of one program, in the order that they run."""

    def __init__(self, program: ClosedJaxpr) -> None:
        self.program = program
        self.inputs: list[Var] = list(program.jaxpr.invars)
        self.outputs: list[Value] = list(program.jaxpr.outvars)
        operations = program.jaxpr.eqns
        self._steps = {var: step for step, op in enumerate(operations) for var in op.outvars}

    def step(self, value: Var) -> int:
        """When `value` is computed; inputs come before everything."""
        return self._steps.get(value, -1)

    def operations(self, wanted: Iterable[Value], given: Collection[Var] = ()) -> list[Any]:
        """What must run to get `wanted` once `given` is known."""
        return self._walk(wanted, given)[0]

    def sources(self, wanted: Iterable[Value], given: Collection[Var] = ()) -> set[Var]:
        """The inputs, and those of `given`, that `wanted` depends on."""
        return self._walk(wanted, given)[1] & {*self.inputs, *given}

    def downstream(self, sources: Iterable[Var]) -> set[Var]:
        """`sources`, and every value that depends on them."""
        found = set(sources)
        for operation in self.program.jaxpr.eqns:
            if found.intersection(variables(operation.invars)):
                found.update(operation.outvars)
        return found

    def run(self, wanted: Sequence[Value], known: dict[Var, Array]) -> list[Array]:
        """`wanted` from `known`, which need hold only its sources."""
        operations, needed = self._walk(wanted, known)
        inputs = [var for var in known if var in needed]
        whole = self.program.jaxpr
        part = whole.replace(
            invars=inputs,
            outvars=list(wanted),
            eqns=operations,
            debug_info=whole.debug_info.with_unknown_names(),
        )
        arguments = (jnp.asarray(known[v], spec(v).dtype).reshape(spec(v).shape) for v in inputs)
        return jaxpr_as_fun(ClosedJaxpr(part, self.program.consts))(*arguments)

    def _walk(self, wanted: Iterable[Value], given: Collection[Var]) -> tuple[list[Any], set[Var]]:
        needed, operations = set(variables(wanted)), []
        for operation in reversed(self.program.jaxpr.eqns):
            if any(var in needed and var not in given for var in operation.outvars):
                operations.append(operation)
                needed.update(variables(operation.invars))
        return operations[::-1], needed


def variables(values: Iterable[Value]) -> list[Var]:
    """Without the literals, which depend on nothing and cannot be hashed."""
    return [value for value in values if isinstance(value, Var)]


def is_float(array: Any) -> bool:
    return jnp.issubdtype(array.dtype, jnp.floating)


def spec(value: Value) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(value.aval.shape, value.aval.dtype)
