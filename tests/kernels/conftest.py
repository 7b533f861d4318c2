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


def two_choices_head(weight, z):
    return kernels.MultiCategorical(jnp.tanh(z) @ weight[:, :5], (2, 3))


def squashed_head(weight, z):
    return kernels.SquashedGaussian(*jax.tree.leaves(varying_std_head(weight, z)), -1.0, 3.0)


HEADS = {
    "categorical": categorical_head,
    "fixed-std": fixed_std_head,
    "varying-std": varying_std_head,
    "two-choices": two_choices_head,
    "squashed": squashed_head,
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
    if kind in ("categorical", "two-choices"):
        fisher = 0
        for part in [slice(4)] if kind == "categorical" else [slice(2), slice(2, 5)]:
            p = np.exp(out[:, part]) / np.exp(out[:, part]).sum(-1, keepdims=True)
            score = jacobian[:, part] - np.einsum("na,nad->nd", p, jacobian[:, part])[:, None]
            fisher += np.einsum("na,nad,nae->nde", p, score, score)
    else:
        std = np.exp(second[:1, ACTIONS:] if kind == "fixed-std" else out[:, ACTIONS:])
        fisher = np.einsum("nad,nae->nde", head / std[..., None] ** 2, head)
        if kind != "fixed-std":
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
