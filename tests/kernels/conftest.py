from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax import kernels

STATES, SIZE, HIDDEN, ACTIONS = 6, 12, 7, 4


def categorical_head(weight, z):
    return kernels.Categorical(jnp.tanh(z) @ weight[:, :ACTIONS])


def fixed_std_head(weight, z):
    return kernels.Gaussian(jnp.tanh(z) @ weight[:, :ACTIONS], jnp.exp(weight[0, ACTIONS:]))


def varying_std_head(weight, z):
    out = jnp.tanh(z) @ weight
    return kernels.Gaussian(out[:ACTIONS], jnp.exp(out[ACTIONS:]))


HEADS = {
    "categorical": categorical_head,
    "fixed-std": fixed_std_head,
    "varying-std": varying_std_head,
}


def make_problem(kind, seed=0, states=STATES):
    """A two-layer policy, and its Fisher matrices from the definition, in float64 NumPy."""
    rng = np.random.default_rng(seed)

    def normal(*shape, scale=1.0):
        return (scale * rng.normal(size=shape)).astype(np.float32).astype(np.float64)

    first, bias = normal(SIZE, HIDDEN, scale=0.3), normal(HIDDEN)
    second = normal(HIDDEN, 2 * ACTIONS, scale=0.5)
    h, a, b = normal(3, states, SIZE)
    hidden = np.tanh(h @ first + bias)
    out = hidden @ second
    jacobian = np.einsum("dk,nk,ka->nad", first, 1 - hidden**2, second)
    head, log_std = jacobian[:, :ACTIONS], jacobian[:, ACTIONS:]
    if kind == "categorical":
        p = np.exp(out[:, :ACTIONS]) / np.exp(out[:, :ACTIONS]).sum(-1, keepdims=True)
        score = head - np.einsum("na,nad->nd", p, head)[:, None]
        fisher = np.einsum("na,nad,nae->nde", p, score, score)
    else:
        std = np.exp(out[:, ACTIONS:] if kind == "varying-std" else second[:1, ACTIONS:])
        fisher = np.einsum("nad,nae->nde", head / std[..., None] ** 2, head)
        if kind == "varying-std":
            fisher += 2 * np.einsum("nad,nae->nde", log_std, log_std)
    readout = kernels.AffineReadout(first, bias, jax.tree_util.Partial(HEADS[kind], second))
    return SimpleNamespace(
        kind=kind,
        readout=readout,
        h=h,
        a=a,
        b=b,
        fisher=fisher,
        form=lambda x, y: np.einsum("nd,nde,ne->n", x, fisher, y),
    )


@pytest.fixture(scope="session")
def problems():
    return make_problem


@pytest.fixture(scope="session", params=list(HEADS))
def problem(request):
    return make_problem(request.param)


@pytest.fixture(scope="session")
def softmax():
    return make_problem("categorical")
