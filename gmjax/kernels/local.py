"""The Fisher factor L at one state, where F = L'L. Every Fisher measure is built on this."""

import functools
import math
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


class Site:
    """What tracing a readout tells about it, and what all states of a bank share.

    `rows` counts the rows of L, `size` the site's entries, and `width` the entries of the largest
    array that the readout holds for one state.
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
        self.blocks = self._varying_blocks(*states) if len(jax.tree.leaves(policy)) > 1 else [0]
        self.rows = self.actions * len(self.blocks)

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
            return structure.unflatten(run(h.astype(dtype), *jax.tree.leaves(context)))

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
        return jnp.concatenate([blocks[index] for index in self.site.blocks])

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
        pullback = jax.vjp(self.read, self.h)[1]
        whitened, unwhiten = jax.vjp(self.whiten, jax.tree.map(jnp.zeros_like, self.policy))
        basis = jnp.eye(self.site.rows, dtype=whitened.dtype)
        return jax.vmap(lambda row: pullback(*unwhiten(row))[0])(basis)

    def after_affine(self) -> "Local":
        """The same state, at the output of the readout's affine layer."""
        assert self.site.affine is not None
        return Local(self.site.after, self.site.affine.affine(self.h), self.context)

    def trace(self) -> Float[Array, ""]:
        """The sum of L's squared entries."""
        if self.site.affine is None:
            return jnp.sum(self.factor() ** 2)
        narrow = self.after_affine().factor()
        return jnp.maximum(jnp.sum((narrow @ self.site.gram) * narrow), 0)
