"""The Fisher is that of the function which the policy computes, whatever it tells `grad`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import jaxpr_as_fun
from numpy.testing import assert_allclose

from gmjax import kernels
from gmjax.kernels import Categorical
from gmjax.kernels.derivatives import plain_derivatives
from gmjax.runtime.programs import equations

H, DELTA = np.float32(np.random.default_rng(0).normal(size=(2, 3, 4)))

scaled_vjp = jax.custom_vjp(lambda x: x)
scaled_vjp.defvjp(lambda x: (x, None), lambda _, g: (0.1 * g,))
scaled_jvp = jax.custom_jvp(jnp.positive)
scaled_jvp.defjvps(lambda t, *_: 0.1 * t)
surrogate = jax.custom_jvp(lambda x: x)
surrogate.defjvp(functools.partial(jax.jvp, jnp.tanh))
scaled_gradient = jax.custom_gradient(lambda x: (x, lambda g: -g))


def late_in_a_loop(x):
    """The stopped value depends on x only from the second step on."""
    step = lambda pair, _: ((pair[1] * 0 + x, lax.stop_gradient(pair[0])), None)  # noqa: E731
    return lax.scan(step, (jnp.zeros(4), jnp.zeros(4)), np.arange(2))[0][1]


IDENTITIES = {
    "stop_gradient": lax.stop_gradient,
    "custom_vjp": scaled_vjp,
    "custom_jvp": scaled_jvp,
    "surrogate": surrogate,
    "custom_gradient": scaled_gradient,
    "jit-remat": jax.jit(jax.checkpoint(lambda x: scaled_vjp(lax.stop_gradient(x)))),
    "cond": lambda x: lax.cond(x[0] > 0, lax.stop_gradient, scaled_vjp, x),
    "scan": late_in_a_loop,
}


def plain_q(h, delta):
    p = np.exp(h) / np.exp(h).sum(-1, keepdims=True)
    return (p * delta**2).sum(-1) - (p * delta).sum(-1) ** 2


@pytest.mark.parametrize("identity", IDENTITIES.values(), ids=IDENTITIES)
def test_bent_gradients_do_not_change_the_fisher(identity):
    found = kernels.fisher_decomposition(lambda h: Categorical(identity(h)), H, DELTA)
    assert_allclose(found.q, plain_q(H, DELTA), rtol=1e-5)
    assert_allclose(found.trace, sum(plain_q(H, row) for row in np.eye(4)), rtol=1e-5)


def test_masked_probabilities_give_the_value_of_the_unmasked_actions():
    def readout(h, mask):
        return Categorical(jnp.log(jax.nn.softmax(h) * mask))

    found = kernels.fisher_decomposition(readout, H, DELTA, np.float32([[1, 1, 1, 0]] * 3))
    assert_allclose(found.q, plain_q(H[:, :3], DELTA[:, :3]), rtol=1e-4)
    assert_allclose(found.trace, sum(plain_q(H[:, :3], row) for row in np.eye(3)), rtol=1e-4)


def test_rules_of_jax_stay_and_so_do_those_that_cannot_be_spared():
    @jax.custom_jvp
    def on_host(x):
        return jax.pure_callback(np.sin, x, x, vmap_method="expand_dims")

    on_host.defjvp(lambda x, t: (on_host(*x), jnp.cos(*x) * t[0]))

    def f(x):
        return jax.nn.relu(x) + 10 * jnp.logaddexp(x, 0.0) + 100 * on_host(x)

    program = jax.make_jaxpr(jax.vmap(f))(np.zeros(1, "f4"))
    assert plain_derivatives(program) is program
    rewritten = plain_derivatives(jax.make_jaxpr(lambda x: f(lax.stop_gradient(x)))(0.0))
    assert jax.grad(lambda x: jaxpr_as_fun(rewritten)(x)[0])(0.0) == pytest.approx(105)


def test_the_rewrite_keeps_the_variables_and_is_done_once():
    program = jax.make_jaxpr(lambda x: jnp.log(scaled_vjp(lax.stop_gradient(x))))(H)
    plain = plain_derivatives(program)
    assert [step.outvars for step in plain.eqns] == [step.outvars for step in program.eqns]
    assert not {"stop_gradient", "custom_vjp_call"} & {s.primitive.name for s in equations(plain)}
    assert plain_derivatives(plain) is plain


def test_a_stop_gradient_on_weights_holds_when_q_is_a_penalty():
    def penalty(frozen, free):
        @jax.jit
        def head(frozen, h):
            return lax.stop_gradient(h) * lax.stop_gradient(frozen) * free

        return kernels.fisher_q(lambda h: Categorical(head(frozen, h)), H, DELTA).sum()

    by_frozen, by_free = jax.grad(penalty, (0, 1))(1.0, 1.0)
    above, below = (plain_q(np.float64(H) * s, np.float64(DELTA) * s).sum() for s in (1.001, 0.999))
    assert by_frozen == 0
    assert_allclose(by_free, (above - below) / 0.002, rtol=1e-3)
