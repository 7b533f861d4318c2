from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from gmjax.kernels import Categorical, Gaussian, kl

INF = np.inf


def exact_kl(p, q):
    with localcontext(prec=120):
        p, q = ([Decimal(float(x)).exp() for x in logits] for logits in (p, q))
        pairs = [(a / sum(p), b / sum(q)) for a, b in zip(p, q, strict=True) if a]
        return float(sum(a * (a / b).ln() for a, b in pairs))


def test_kl_is_zero_for_equal_logits_and_right_for_a_tiny_edit():
    p = Categorical(np.float32([1, 2, 3]))
    assert kl(p, p) == 0
    assert_allclose(kl(p, Categorical(np.float32([1, 2, 3 + 2**-13]))), 1.659e-9, rtol=1e-3)


def test_kl_keeps_its_digits_at_every_sharpness_and_edit_size():
    rng = np.random.default_rng(0)
    sharpness, size = np.meshgrid([0.1, 1, 5, 15], [1e-5, 1e-3, 0.1, 1, 10, 200] * 4)
    p = np.float32(rng.normal(size=(96, 5)) * sharpness.reshape(-1, 1))
    q = np.float32(p + rng.normal(size=(96, 5)) * size.reshape(-1, 1))
    expected = [exact_kl(*pair) for pair in zip(p, q, strict=True)]
    assert_allclose(kl(Categorical(p), Categorical(q)), expected, rtol=1e-4, atol=1e-36)


def test_kl_with_masked_actions():
    lowest = np.finfo(np.float32).min
    p = np.float32([[1, 2, -INF], [1, 2, -INF], [1, 2, -1e9], [1, 2, lowest], [0, -INF, -INF]])
    q = np.float32([[2, 1, -INF], [2, 1, 0], [2, 1, -1e9], [2, 1, 0], [3, -INF, -INF]])
    reference = [
        exact_kl(np.where(a < -1e8, -INF, a), np.where(b < -1e8, -INF, b))
        for a, b in zip(p, q, strict=True)
    ]
    assert_allclose(kl(Categorical(p), Categorical(q)), reference, rtol=1e-5)
    gradient = jax.jit(jax.grad(lambda p, q: kl(p, q).sum(), (0, 1)))(
        Categorical(p), Categorical(q)
    )
    assert np.isfinite(gradient[0].logits).all()
    assert_allclose(gradient[1].logits, special.softmax(q, 1) - special.softmax(p, 1), atol=1e-6)
    assert kl(Categorical(q), Categorical(p))[1] == INF


@pytest.mark.parametrize("broken", [[1, np.nan, 3], [-INF, -INF, -INF], [1, INF, 3]])
def test_kl_from_broken_logits_is_nan_and_to_them_not_finite(broken):
    good, bad = Categorical(np.float32([1, 2, 3])), Categorical(np.float32(broken))
    assert np.isnan(kl(bad, good))
    assert not np.isfinite(kl(good, bad))


def test_gaussian_kl_against_float64_down_to_tiny_edits():
    rng = np.random.default_rng(1)
    size = np.array([0, 1e-5, 1e-3, 0.3, 3])[:, None]
    mean, std = np.float32(rng.normal(size=(5, 3))), np.float32([0.01, 1, 7])
    mean2 = np.float32(mean + size * std * rng.normal(size=(5, 3)))
    std2 = np.float32(std * np.exp(size * rng.normal(size=(5, 3))))
    r = np.float64(std) / std2
    expected = ((((np.float64(mean) - mean2) / std2) ** 2 + r**2 - 1) / 2 - np.log(r)).sum(-1)
    assert_allclose(kl(Gaussian(mean, std), Gaussian(mean2, std2)), expected, rtol=1e-4)
    assert np.isnan(kl(Gaussian(mean, -std), Gaussian(mean2, -std2))).all()


def test_categorical_methods():
    logits = np.float32([[0, 1, -INF], [30, 0, 0]])

    @jax.jit
    def run(p):
        samples = jax.vmap(p.sample)(jax.random.split(jax.random.key(0), 4000))
        gradient = jax.grad(lambda p: p.entropy().sum())(p).logits
        return p.log_prob(jnp.array([[0, 0], [2, 3]])), p.entropy(), p.mode(), samples, gradient

    log_prob, entropy, mode, samples, gradient = map(np.asarray, run(Categorical(logits)))
    p, rest = special.softmax(logits[0]), 2 * np.exp(-30)
    assert_allclose(log_prob, [[np.log(p[0]), -rest], [-INF, -INF]], rtol=1e-5)
    assert_allclose(entropy, [stats.entropy(p), 31 * rest], rtol=1e-5)
    assert_array_equal(mode, [1, 0])
    assert_allclose(np.bincount(samples[:, 0], minlength=3) / 4000, p, rtol=0.1)
    assert np.isfinite(gradient).all()


def test_gaussian_methods():
    mean, std = np.tile(np.float32([1, -2]), (4000, 1)), np.float32([0.5, 3])
    run = jax.jit(
        lambda p: (p.log_prob(mean * 0), p.entropy(), p.mode(), p.sample(jax.random.key(0)))
    )
    log_prob, entropy, mode, samples = map(np.asarray, run(Gaussian(mean, std)))
    assert_allclose(log_prob, stats.norm(mean, std).logpdf(0).sum(-1), rtol=1e-5)
    assert_allclose(entropy, stats.norm(mean, std).entropy().sum(-1), rtol=1e-5)
    assert_array_equal(mode, mean)
    assert_allclose([samples.mean(0), samples.std(0)], [mean[0], std], rtol=0.1)


def test_kl_of_no_states_and_of_mismatches():
    empty, three = Categorical(np.zeros((0, 3))), Categorical(np.zeros(3))
    assert kl(empty, empty).shape == (0,)
    with pytest.raises(ValueError, match="same actions"):
        kl(three, Categorical(np.zeros(1)))
    with pytest.raises(ValueError, match="Categorical and Gaussian"):
        kl(three, Gaussian(np.zeros(3), 1.0))
