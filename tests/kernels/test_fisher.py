"""Each Fisher measure against its definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from gmjax import kernels
from gmjax.kernels import Categorical


def close(actual, expected):
    assert_allclose(actual, expected, rtol=2e-4, atol=2e-6 * np.abs(expected).max())


def test_decomposition(problem):
    q, trace = problem.form(problem.a, problem.a), np.trace(problem.fisher, axis1=1, axis2=2)
    displacement = (problem.a**2).mean(-1) * trace
    result = kernels.fisher_decomposition(problem.readout, problem.h, problem.a)
    for actual, expected in zip(result, [q, q / displacement, displacement, trace], strict=True):
        close(actual, expected)


def test_factor(problem):
    factor = np.asarray(kernels.fisher_factor(problem.readout, problem.h))
    rows = {"varying-std": 8, "squashed": 8, "two-choices": 5}.get(problem.kind, 4)
    assert factor.shape == (6, rows, 12)
    close(factor.swapaxes(1, 2) @ factor, problem.fisher)


def test_matrix_is_the_second_moment_of_sampled_scores(problem):
    @jax.jit
    def sampled(readout, h):
        actions = jax.vmap(readout(h).sample)(jax.random.split(jax.random.key(0), 40_000))
        scores = jax.jacfwd(lambda h: readout(h).log_prob(actions))(h)
        return scores.T @ scores / len(scores)

    matrix = np.asarray(kernels.fisher_matrix(problem.readout, problem.h))
    close(matrix, problem.fisher)
    with jax.enable_x64():  # in float32, squashed samples pile up on the faces of the box
        error = np.asarray(sampled(problem.readout, problem.h[0])) - matrix[0]
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(matrix[0])


@pytest.mark.parametrize("seed", range(4))
def test_q_cosine_trace_and_spectrum(problems, seed):
    x = problems("categorical", seed)
    close(kernels.fisher_q(x.readout, x.h, x.a), x.form(x.a, x.a))
    cosine = x.form(x.a, x.b) / np.sqrt(x.form(x.a, x.a) * x.form(x.b, x.b))
    close(kernels.fisher_cosine(x.readout, x.h, x.a, x.b), cosine)
    close(kernels.fisher_trace(x.readout, x.h), np.trace(x.fisher, axis1=1, axis2=2))
    close(kernels.fisher_spectrum(x.readout, x.h), np.linalg.eigvalsh(x.fisher)[:, :-5:-1])


def test_rescaling_the_site_changes_neither_q_nor_its_parts(softmax):
    x = softmax
    scaled = kernels.AffineReadout(x.readout.weight / 50, x.readout.bias, x.readout.rest)
    before = kernels.fisher_decomposition(x.readout, x.h, x.a)
    after = kernels.fisher_decomposition(scaled, x.h * 50, x.a * 50)
    assert_allclose(after[:3], before[:3], rtol=1e-4)


def test_calibration_approaches_the_quadratic(problem):
    x, fractions = problem, np.array([0, 1e-3, 1])
    result = kernels.calibration(x.readout, x.h, x.a, fractions)
    exact = np.asarray(result.kl)
    close(result.quadratic, np.outer(x.form(x.a, x.a), fractions**2 / 2))
    assert (exact[:, 0] == 0).all()
    assert_allclose(exact[:, 1], x.form(x.a, x.a) * 1e-6 / 2, rtol=0.02)
    read = jax.jit(jax.vmap(x.readout.__call__))
    close(exact[:, 2], kernels.kl(read(x.h), read(x.h + x.a)))


def test_selection_derivative_against_finite_differences(softmax):
    x = softmax
    goal, proxy = np.random.default_rng(0).random((2, 6, 4)) < 0.5

    def contrast(h):
        hidden = np.tanh(h @ x.readout.weight + x.readout.bias)
        p = special.softmax(hidden @ x.readout.rest.args[0][:, :4], axis=1)
        return (p * goal - p * proxy).sum(-1)

    expected = (contrast(x.h + 1e-5 * x.a) - contrast(x.h - 1e-5 * x.a)) / 2e-5
    close(kernels.selection_derivative(x.readout, x.h, x.a, goal, proxy), expected)
    per_unit = kernels.selection_derivative(x.readout, x.h, x.a, goal, proxy, normalize=True)
    close(per_unit, expected / np.linalg.norm(x.a, axis=1))


@pytest.mark.parametrize("metric", ["pooled", "averaged"])
@pytest.mark.parametrize("kind", ["categorical", "varying-std"])
def test_pairwise_cosines(problems, kind, metric):
    x = problems(kind)
    x.a[2] = 0

    def cosine(f, a, b):
        with np.errstate(invalid="ignore"):
            return a @ f @ b / np.sqrt((a @ f @ a) * (b @ f @ b))

    def pair(i, j):
        metrics = [x.fisher[i] + x.fisher[j]] if metric == "pooled" else x.fisher[[i, j]]
        return np.mean([cosine(f, x.a[i], x.a[j]) for f in metrics])

    readout = x.readout if kind == "categorical" else x.readout.__call__
    expected = [[pair(i, j) for j in range(6)] for i in range(6)]
    actual = kernels.pairwise_fisher_cosine(readout, x.h, x.a, metric)
    assert_allclose(actual, expected, atol=1e-5)


def test_maps_are_the_diagonal_of_the_matrix(softmax):
    x = softmax
    h, a = x.h.reshape(6, 2, 3, 2), x.a.reshape(6, 2, 3, 2)
    diagonal = np.einsum("ndd->nd", x.fisher).reshape(h.shape)

    def readout(h):
        return x.readout(h.ravel())

    saliency = diagonal.sum(-1)
    close(kernels.saliency(readout, h), saliency)
    close(
        kernels.saliency(readout, h, normalize=True), saliency / saliency.sum((1, 2), keepdims=True)
    )
    close(kernels.channel_sensitivity(readout, h), diagonal.sum((1, 2)))
    kept = [(a * channel).reshape(6, 12) for channel in np.eye(2)]
    close(kernels.channel_sensitivity(readout, h, a), np.transpose([x.form(v, v) for v in kept]))


def test_enrichment():
    saliency = np.float32([[[3, 1], [0, 0]]] * 4) * np.float32([1, 1e-30, 0, 1])[:, None, None]
    region = np.array([[[True, False], [False, False]]] * 3 + [[[False] * 2] * 2])
    assert_allclose(kernels.enrichment(saliency, region), [3, 3, np.nan, np.nan], rtol=1e-6)


GAPS = np.float32([1, 20, 60, 120, 400, 1e4])
SHARP = np.float32([[gap, 0, 0, -np.inf] for gap in GAPS])
A, B = (np.tile(np.float32(v), (6, 1)) for v in ([500, 501, 500, 9], [0, 1, 1, -7]))


def test_near_deterministic_policies():
    """With p = (1 - 2e, e, e, 0): Q(A) = e (1 - e), Q(B) = 2e (1 - 2e), A'FB = e (1 - 2e)."""
    e = np.exp(-np.float64(GAPS)) / (1 + 2 * np.exp(-np.float64(GAPS)))
    result = kernels.fisher_decomposition(Categorical, SHARP, A)
    assert_allclose(result.q, e * (1 - e), rtol=1e-4, atol=1e-37)
    assert_allclose(result.trace, e * (4 - 6 * e), rtol=1e-4, atol=1e-37)
    assert_allclose(result.gain, (1 - e) / (4 - 6 * e) / (A**2).mean(-1), rtol=1e-4)
    for size in np.float32([1, 2.0**-100, 2.0**100]):
        cosine = kernels.fisher_cosine(Categorical, SHARP, A * size, B * size)
        assert_allclose(cosine, np.sqrt((1 - 2 * e) / (2 - 2 * e)), rtol=1e-5)
    projection = kernels.fisher_projection(Categorical, SHARP, A, B[0])
    assert_allclose(projection.coefficient, 0.5, rtol=1e-5)


def test_pooled_cosines_follow_the_softer_state():
    directions = np.concatenate([A[:3], B[:3]])
    cosines = np.asarray(kernels.pairwise_fisher_cosine(Categorical, SHARP, directions))
    assert_allclose(cosines[1:3, 3:], np.sqrt(0.5), rtol=1e-5)
    assert_allclose(cosines[3:, 3:], 1, rtol=1e-5)


def test_unread_directions_give_zero_q_and_no_cosine():
    h = np.float32([[1, 2, 3, -np.inf]] * 3 + [[0, -np.inf, -np.inf, -np.inf]] * 3)
    unread = np.float32([[0, 0, 0, 0], [5, 5, 5, 5], [0, 0, 0, 1], [1, 2, 3, 4]])[
        [0, 1, 2, 3, 3, 3]
    ]
    result = kernels.fisher_decomposition(Categorical, h, unread)
    assert_allclose(result.q, 0)
    assert_allclose(result.gain, [np.nan, 0, 0, np.nan, np.nan, np.nan])
    assert np.isnan(kernels.fisher_cosine(Categorical, h, unread, B)).all()
    assert np.isnan(kernels.fisher_projection(Categorical, h, B, np.ones(4, "f4")).residual).all()


def test_gradients_are_finite_at_masks_zero_edits_and_sharp_policies():
    def total(h, a):
        values = [
            kernels.fisher_cosine(Categorical, h, a, B),
            *kernels.fisher_decomposition(Categorical, h, a),
            kernels.pairwise_fisher_cosine(Categorical, h, a),
        ]
        return sum(jnp.nansum(value) for value in values)

    h, a = SHARP.copy(), A - 500
    h[1, 1:], a[2] = -np.inf, 0
    assert np.isfinite(jax.jit(jax.grad(total, (0, 1)))(h, a)).all()


def test_a_nan_activation_spoils_its_own_state_only(softmax):
    h = softmax.h.copy()
    h[1, 0] = np.nan
    for readout in (Categorical, lambda h: kernels.Gaussian(h, 1.0)):
        assert np.isnan(kernels.fisher_q(readout, h, softmax.a)).tolist() == [
            i == 1 for i in range(6)
        ]
