"""The Fisher factor L at one state, where F = L'L. Every Fisher measure is built on this."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Array, Float

from gmjax.errors import InputError
from gmjax.kernels.arrays import as_float
from gmjax.kernels.derivatives import bends_derivatives, plain_derivatives
from gmjax.kernels.distributions import Distribution
from gmjax.kernels.readouts import AffineReadout, Readout, apply
from gmjax.runtime.programs import equations

# A prime batch size, by which a trace's per-state arrays are told from its weights.
_PROBE = 7919
_BLOCK = 64  # rows or columns of L that are computed together
_NARROW = 1024  # entries of a site up to which L may be held whole, however many its rows


class Site:
    """What tracing a readout tells about it, and what all states of a bank share.

    `rows` counts the rows of L, `size` the site's entries, and `width` the entries of the largest
    array that the readout holds for one state. L is computed `block` rows at a time, or with many
    actions and a narrow site `by_columns`, so that memory is linear in the actions.
    """

    def __init__(self, readout: Readout, h: Array, context: Any) -> None:
        def probe(x: Array) -> jax.ShapeDtypeStruct:
            return jax.ShapeDtypeStruct((_PROBE, *x.shape[1:]), x.dtype)

        self.readout = readout
        self.size = math.prod(h.shape[1:])
        states = jax.eval_shape(as_float, probe(h)), jax.tree.map(probe, context)
        try:
            program, policy = jax.make_jaxpr(jax.vmap(self.policy), return_shape=True)(*states)
        except TypeError as error:
            cause = str(error).strip().partition("\n")[0]
            given = "without a context" if context is None else "with its context"
            raise InputError(
                f"the readout cannot take one activation of shape {h.shape[1:]} {given}: {cause}"
            ) from error
        if bends_derivatives(program):
            self._straighten(*states)
            program = jax.make_jaxpr(jax.vmap(self.policy))(*states)
        steps = list(equations(program))
        sizes = [math.prod(getattr(v.aval, "shape", ())) for step in steps for v in step.outvars]
        self.width = max([self.size, *(size // _PROBE for size in sizes if size % _PROBE == 0)])
        self.reverse_only = any("custom_vjp" in step.primitive.name for step in steps)
        self.actions = policy.size
        self.parameters = self._varying_blocks(*states) if len(jax.tree.leaves(policy)) > 1 else [0]
        self.rows = self.actions * len(self.parameters)
        self.block = min(self.rows, _BLOCK)
        self.by_columns = self.rows > _BLOCK and self.size < min(self.rows, _NARROW)

        # A narrowing first layer: L = L_rest W', so sums over the site need only W'W.
        self.affine: AffineReadout | None = None
        if type(readout) is AffineReadout and h.ndim == 2 and readout.weight.shape[1] < self.size:
            self.affine = readout
            weight = readout.weight.astype(jnp.result_type(readout.weight, states[0].dtype))
            self.gram = weight.T @ weight
            self.after = Site(
                readout.rest, jax.eval_shape(jax.vmap(readout.affine), states[0]), context
            )

    def policy(self, h: Array, context: Any) -> Distribution:
        """The readout's distribution, checked and canonical."""
        policy = apply(self.readout, h, context)
        if not isinstance(policy, Distribution):
            raise InputError(
                "the readout must return a distribution of gmjax.kernels, such as a Gaussian; "
                "wrap logits as kernels.Categorical(logits)"
            )
        if len(policy.shape) != 1 or policy.shape == (0,):
            raise InputError(
                f"the readout must map one activation of shape {h.shape} to one distribution "
                f"of shape (actions,), got {policy.shape}"
            )
        return policy.canonical()

    def _straighten(self, *states: Any) -> None:
        """Replaces the readout by one with `plain_derivatives` on all that depends on h."""
        h, context = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), states)
        program, policy = jax.make_jaxpr(self.policy, return_shape=True)(h, context)
        run = jaxpr_as_fun(plain_derivatives(program, [True] + [False] * len(program.in_avals[1:])))
        structure, dtype = jax.tree.structure(policy), h.dtype

        def readout(h: Array, context: Any = None) -> Distribution:
            return jax.tree.unflatten(structure, run(h.astype(dtype), *jax.tree.leaves(context)))

        self.readout = readout

    def _varying_blocks(self, h: Any, context: Any) -> list[int]:
        """The whitening's first block, and the others whose parameter depends on the activation."""
        found = {0}

        @functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
        def watch(blocks: int, leaves: list[Array]) -> list[Array]:
            return leaves

        def record(blocks: int, primals: Any, tangents: Any) -> Any:
            found.update(i for i in range(blocks) if not isinstance(tangents[0][i], SymbolicZero))
            return primals[0], primals[0]

        watch.defjvp(record, symbolic_zeros=True)

        def watched(h: Array, context: Any) -> list[Array]:
            policy = self.policy(h, context)
            return watch(len(policy.whitening().apply(policy)), jax.tree.leaves(policy))

        def differentiate(h: Array, context: Any) -> None:
            jax.jvp(lambda x: watched(x, context), (h,), (h,))

        jax.eval_shape(jax.vmap(differentiate), h, context)
        return sorted(found)


class Local:
    """One state. Its methods return L over exp(`log_scale`).

    A sharp softmax shrinks all of L together, until float32 rounds it to zero. Keeping that common
    scale apart preserves cosines, gains and projections, which do not depend on it.
    """

    def __init__(self, site: Site, h: Array, context: Any) -> None:
        self.site, self.h, self.context = site, as_float(h), context
        # The compiler merges this forward pass with the one inside each derivative.
        self.policy = self.read(self.h)
        self.log_scale, self._whitened = self.policy.whitening()
        self.scale = jnp.exp(self.log_scale)

    def read(self, h: Array) -> Distribution:
        return self.site.policy(h, self.context)

    def whiten(self, change: Any) -> Float[Array, " rows"]:
        """A first-order change of the distribution, in coordinates where the Fisher is I."""
        blocks = self._whitened(change)
        return jnp.concatenate([blocks[index] for index in self.site.parameters])

    def times(self, direction: Array) -> Float[Array, " rows"]:
        """L times a direction, by one Jacobian-vector product."""
        direction = as_float(direction).astype(self.h.dtype)
        if self.site.reverse_only:
            # A custom VJP has no forward mode, but the transpose of its pullback is the same map.
            pullback = jax.vjp(self.read, self.h)[1]
            (change,) = jax.vjp(pullback, self.policy)[1]((direction,))
        else:
            change = jax.jvp(self.read, (self.h,), (direction,))[1]
        return self.whiten(change)

    def factor(self) -> Float[Array, "rows *site"]:
        site, shape = self.site, self.h.shape
        if site.by_columns:
            column = lambda direction: self.times(direction.reshape(shape))  # noqa: E731
            return _on_basis(column, site.size, self.h.dtype).T.reshape(site.rows, *shape)
        return _on_basis(self._transposed(), site.rows, self.scale.dtype)

    def summed(self, term: Callable[[Float[Array, "some *site"]], Array]) -> Array:
        """`term(factor())` for a `term` that is a sum over rows, without holding all of them."""
        rows = self.site.rows
        if rows <= _BLOCK or self.site.by_columns:
            return term(self.factor())
        transposed = jax.vmap(self._transposed())

        def part(start: Any) -> Array:  # rows past the end are zero
            return term(
                transposed(jax.nn.one_hot(start + jnp.arange(_BLOCK), rows, dtype=self.scale.dtype))
            )

        def add(total: Array, start: Array) -> tuple[Array, None]:
            return total + part(start), None

        zero = jnp.zeros_like(jax.eval_shape(part, 0))
        return jax.lax.scan(add, zero, jnp.arange(0, rows, _BLOCK))[0]

    def _transposed(self) -> Callable[[Float[Array, " rows"]], Array]:
        pullback = jax.vjp(self.read, self.h)[1]
        unwhiten = jax.vjp(self.whiten, jax.tree.map(jnp.zeros_like, self.policy))[1]
        return lambda row: pullback(*unwhiten(row))[0]

    def after_affine(self) -> "Local":
        """The same state, at the output of the readout's affine layer."""
        assert self.site.affine is not None
        return Local(self.site.after, self.site.affine.affine(self.h), self.context)

    def trace(self) -> Float[Array, ""]:
        """The sum of L's squared entries."""
        if self.site.affine is None:
            return self.summed(lambda rows: jnp.sum(rows**2))
        total = self.after_affine().summed(lambda rows: jnp.sum((rows @ self.site.gram) * rows))
        return jnp.maximum(total, 0)


def _on_basis(linear: Callable[[Array], Array], size: int, dtype: Any) -> Array:
    """`linear` of each unit vector, along a new first axis."""
    if size <= _BLOCK:
        return jax.vmap(linear)(jnp.eye(size, dtype=dtype))
    return jax.lax.map(
        lambda index: linear(jax.nn.one_hot(index, size, dtype=dtype)),
        jnp.arange(size),
        batch_size=_BLOCK,
    )
