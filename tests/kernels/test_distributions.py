from decimal import Decimal, localcontext

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from gmjax import InputError
from gmjax.kernels import Categorical, Gaussian, MultiCategorical, SquashedGaussian, kl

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
    with pytest.raises(InputError, match="same actions"):
        kl(three, Categorical(np.zeros(1)))
    with pytest.raises(InputError, match="Categorical and Gaussian"):
        kl(three, Gaussian(np.zeros(3), 1.0))


def normal_variation(shift, ratio):
    """Of N(0, 1) and N(shift, ratio^2), from the two points where their densities cross."""
    crossings = np.roots([ratio**2 - 1, 2 * shift, -(shift**2) - 2 * ratio**2 * np.log(ratio)])
    return abs(np.diff(stats.norm.cdf(crossings) - stats.norm(shift, ratio).cdf(crossings))[0])


def test_gaussian_total_variation_in_one_dimension():
    grid = np.meshgrid([0, 1e-4, 0.1, 1, 4, 50], [1e-6, 0.1, 0.9, 1.0001, 1.01, 2, 1e3])
    shift, ratio = np.float32(grid).reshape(2, -1, 1)
    expected = [normal_variation(*map(float, pair)) for pair in np.hstack([shift, ratio])]
    p = Gaussian(np.zeros(1), 1.0)
    assert_allclose(p.total_variation(Gaussian(shift, ratio)), expected, rtol=1e-3, atol=1e-6)
    equal = 2 * stats.norm.cdf(np.float64(shift[:, 0]) / 2) - 1
    assert_allclose(p.total_variation(Gaussian(shift, 1.0)), equal, rtol=1e-5)


def test_gaussian_total_variation_against_monte_carlo():
    rng = np.random.default_rng(0)
    size = np.array([0, 1e-3, 0.1, 0.5, 1])[:, None]
    mean, std = rng.normal(size=6), np.exp(rng.normal(size=6))
    mean2, std2 = mean + size * rng.normal(size=(5, 6)), std * np.exp(size * rng.normal(size=6))
    x = mean + std * rng.normal(size=(50_000, 1, 6))
    log_ratio = (stats.norm(mean2, std2).logpdf(x) - stats.norm(mean, std).logpdf(x)).sum(-1)
    sampled = np.maximum(-np.expm1(log_ratio), 0).mean(0)
    assert_allclose(Gaussian(mean, std).total_variation(Gaussian(mean2, std2)), sampled, rtol=0.02)


@pytest.mark.parametrize("sizes", [(2, 1, 4), (7, 9, 10)], ids=["enumerated", "quadrature"])
def test_independent_choices_against_their_joint_distribution(sizes):
    rng = np.random.default_rng(0)
    p = np.float32(3 * rng.normal(size=(7, sum(sizes))))
    size = np.array([0, 1e-3, 0.1, 1, 10, 1, 0])[:, None]
    q = np.float32(p + size * rng.normal(size=p.shape))
    p[5, -1], q[6, 0] = -INF, q[6, 0] + 0.3

    def joint(logits):
        parts = np.split(np.float64(logits), np.cumsum(sizes)[:-1], axis=1)
        return np.einsum("na,nb,nc->nabc", *(special.softmax(x, 1) for x in parts)).reshape(7, -1)

    @jax.jit
    def run(p, q):
        greedy = p.log_prob(p.mode())
        return p.total_variation(q), kl(p, q), p.entropy(), p.imitation_loss(p), greedy

    a, b = joint(p), joint(q)
    entropy = stats.entropy(a.T)
    expected = abs(a - b).sum(1) / 2, stats.entropy(a.T, b.T), entropy, entropy, np.log(a.max(1))
    actual = run(MultiCategorical(p, sizes), MultiCategorical(q, list(sizes)))
    assert_allclose(actual, expected, rtol=1e-3, atol=1e-6)
    assert actual[0][0] == 0
    assert_allclose(
        Categorical(np.log(b)).total_variation(Categorical(b * 0)),
        abs(b - 1 / b.shape[1]).sum(1) / 2,
        rtol=1e-5,
    )


def test_a_squashed_gaussian_acts_in_its_box():
    p = SquashedGaussian(np.float32([0.3]), 0.5, -1.0, 3.0)
    edges = np.linspace(-1, 3, 41)
    expected = np.diff(stats.norm(0.3, 0.5).cdf(np.arctanh(np.clip(edges - 1, -1.999, 1.999) / 2)))
    actions = jax.vmap(p.sample)(jax.random.split(jax.random.key(0), 20_000))
    assert_allclose(np.histogram(actions, edges)[0] / 20_000, expected, atol=0.01)
    assert_allclose(np.exp(p.log_prob(edges[:-1, None] + 0.05)) * 0.1, expected, atol=1e-3)
    assert_allclose(p.mode(), 1 + 2 * np.tanh([0.3]), rtol=1e-6)
    assert p.log_prob(np.float32([4])) == -INF


def test_indexing_keeps_the_actions_and_broadcasts_the_std():
    mean = np.arange(24.0).reshape(2, 3, 4)
    picked = Gaussian(mean, np.arange(1.0, 5))[..., [2, 0]]
    assert_array_equal(picked.mean, mean[:, [2, 0]])
    assert picked.std.shape == picked.shape == (2, 2, 4)
    assert isinstance(picked.mean, np.ndarray)
    assert MultiCategorical(mean, (1, 3))[1, 2].rank == 2
    with pytest.raises(TypeError, match="not iterable"):
        list(picked)


def test_which_states_are_finite():
    logits = np.float32([[0, -INF, 0], [np.nan, 0, 0], [INF, 0, 0], [-INF] * 3, [0, 0, -INF]])
    assert_array_equal(Categorical(logits).is_finite(), [1, 0, 0, 0, 1])
    assert_array_equal(MultiCategorical(logits, (2, 1)).is_finite(), [1, 0, 0, 0, 0])
    p = Gaussian(np.float32([[0], [INF], [0]]), np.float32([[1], [1], [0]]))
    assert_array_equal(p.is_finite(), [1, 0, 0])


def test_imitation_losses():
    teacher, logits = Categorical(np.float32([0, 1, -INF])), np.float32([2, 0, -INF])
    loss, slope = jax.value_and_grad(lambda x: Categorical(x).imitation_loss(teacher))(logits)
    target = special.softmax(teacher.logits)
    assert_allclose(loss, -target[:2] @ special.log_softmax(logits[:2]), rtol=1e-6)
    assert_allclose(slope, special.softmax(logits) - target, atol=1e-6)
    assert Gaussian(np.float32([1, 3]), 9.0).imitation_loss(Gaussian(np.zeros(2), 0.5)) == 20


def test_one_std_for_all_stays_with_its_state_under_vmap():
    stds = np.float32([1, 2, 4])
    p, q = (jax.vmap(Gaussian)(np.full((3, 3), mean, "f4"), stds) for mean in (0, 1))
    assert_allclose(kl(p, q), 1.5 / stds**2)


def test_a_squashed_policy_imitates_a_plain_one_in_its_box():
    squashed, plain = SquashedGaussian(np.zeros(1), 0.5, 0.0, 8.0), Gaussian(np.ones(1), 1.0)
    assert squashed.imitation_loss(plain) == 3**2
    assert plain.imitation_loss(squashed) == (3 / 2) ** 2
