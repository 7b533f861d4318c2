import jax
import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose

from gmjax import kernels

SIGNS = np.array([1, -1, 1, 1, -1, 1])


def test_fisher_projection_splits_q(softmax):
    x = softmax
    coefficient, along, residual = map(
        np.asarray, kernels.fisher_projection(x.readout, x.h, x.a, x.b)
    )
    assert_allclose(coefficient, x.form(x.a, x.b) / x.form(x.b, x.b), rtol=1e-4)
    assert_allclose(along + residual, x.a, atol=1e-5)
    assert_allclose(x.form(along, along) + x.form(residual, residual), x.form(x.a, x.a), rtol=1e-4)
    push = kernels.fisher_push(x.readout, x.h, x.a, x.b, dose=0.5)
    assert_allclose(push, 0.5 * coefficient[:, None] * x.b, rtol=1e-4)


@pytest.mark.parametrize("size", [1, 1e-30, 1e30])
def test_euclidean_measures_at_any_size(softmax, size):
    a, b = softmax.a, softmax.b.copy()
    b[0] = 0
    with np.errstate(invalid="ignore"):
        axis = b / norm(b, axis=1, keepdims=True)
    coefficient = (a * axis).sum(1)
    assert_allclose(
        kernels.euclidean_cosine(a * size, b * size), coefficient / norm(a, axis=1), rtol=1e-4
    )
    projection = kernels.euclidean_projection(a, b * size)
    assert_allclose(projection.coefficient, coefficient, rtol=1e-4)
    assert_allclose(projection.residual, a - coefficient[:, None] * axis, atol=1e-5)


def test_pushes(softmax):
    d, axis = softmax.a, softmax.b[0]
    unsigned = 0.25 * np.outer(norm(d, axis=1), axis / norm(axis))
    assert_allclose(kernels.local_push(d, -SIGNS), -SIGNS[:, None] * d)
    assert_allclose(kernels.unsigned_push(d, axis, 0.25), unsigned, rtol=1e-5)
    assert_allclose(kernels.shared_push(d, axis, SIGNS, 0.25), SIGNS[:, None] * unsigned, rtol=1e-5)
    random = kernels.random_push(jax.random.key(0), d, 2.0)
    assert_allclose(norm(random, axis=1), 2 * norm(d, axis=1), rtol=1e-5)
    assert np.linalg.matrix_rank(np.concatenate([d, random]), tol=1e-3) == 12
    with pytest.raises(ValueError, match="signs must have a row"):
        kernels.shared_push(d, axis, SIGNS[:2])


def test_shared_axis(softmax):
    d = softmax.a
    contrast = d[SIGNS > 0].mean(0) - d[SIGNS < 0].mean(0)
    assert_allclose(kernels.shared_axis(d, SIGNS), contrast / norm(contrast), atol=1e-6)
    mean = SIGNS @ (d / norm(d, axis=1, keepdims=True))
    assert_allclose(kernels.shared_axis(d, SIGNS, "unit-mean"), mean / norm(mean), atol=1e-6)
    assert np.isnan(kernels.shared_axis(d, abs(SIGNS))).all()


def test_euclidean_twins_are_the_fisher_kernels_of_a_unit_gaussian(softmax):
    d, axis = softmax.a.copy(), softmax.b[0]
    d[2] = 0

    def flat(h):
        return kernels.Gaussian(h, 1.0)

    assert_allclose(kernels.euclidean_q(d), kernels.fisher_q(flat, d, d), rtol=1e-5)
    assert_allclose(
        kernels.euclidean_push(d, axis, 2), kernels.fisher_push(flat, d, d, axis, 2), atol=1e-5
    )
    pairs = kernels.pairwise_euclidean_cosine(d * 1e30)
    assert_allclose(pairs, kernels.pairwise_fisher_cosine(flat, d, d), atol=1e-5)
    assert np.isnan(pairs).sum() == 11


def test_random_push_takes_any_kind_of_key(softmax):
    keys = jax.random.key(3), jax.random.PRNGKey(3), 3, jax.random.key(3, impl="rbg")
    typed, raw, number, other = (kernels.random_push(key, softmax.a) for key in keys)
    assert_allclose([raw, number], [typed, typed])
    assert_allclose(norm(other, axis=1), norm(softmax.a, axis=1), rtol=1e-5)
