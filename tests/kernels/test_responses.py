import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from gmjax import kernels
from gmjax.kernels import Categorical, Gaussian

FAVOURED, COMPETITOR = np.arange(6) < 2, np.arange(6) == 2


def edit(sharpness, size):
    """Float32 logits with the last action masked, and their probabilities in float64."""
    rng = np.random.default_rng(0)
    base = np.float32(sharpness * rng.normal(size=(20, 6)))
    base[:, -1] = -np.inf
    edited = np.float32(base + size * rng.normal(size=(20, 6)))
    p, q = (special.softmax(np.float64(x), axis=1) for x in (base, edited))
    return Categorical(base), Categorical(edited), p, q


@pytest.mark.parametrize(("sharpness", "size"), [(1, 1e-5), (1, 1), (5, 1e-3), (8, 2), (3, 60)])
def test_measures_against_float64(sharpness, size):
    base, edited, p, q = edit(sharpness, size)
    change = np.abs(q - p)
    follow = kernels.signed_follow(base, edited, FAVOURED)
    assert_allclose(follow, (q - p) @ FAVOURED, rtol=1e-3, atol=1e-15)
    terms = [change @ FAVOURED, change.sum(1), p @ FAVOURED]
    assert_allclose(kernels.directed_share_terms(base, edited, FAVOURED), terms, rtol=1e-3)
    pooled = terms[0].sum() / terms[1].sum() / terms[2].mean()
    assert_allclose(kernels.directed_share(base, edited, FAVOURED), pooled, rtol=1e-4)
    neutral = ~(FAVOURED | COMPETITOR)
    support = [
        np.log(q @ m / (q @ neutral) / (p @ m) * (p @ neutral)) for m in (FAVOURED, COMPETITOR)
    ]
    assert_allclose(kernels.push_pull(base, edited, FAVOURED, COMPETITOR), support, rtol=1e-3)


def test_undefined_cases_are_nan_and_leave_gradients_finite():
    base, edited, _, _ = edit(1, 1)
    masked = np.arange(6) == 5
    assert np.isnan(kernels.directed_share(base, base, FAVOURED))
    assert np.isnan(kernels.directed_share(base, edited, masked))
    assert np.isnan(kernels.push_pull(base, edited, FAVOURED, ~FAVOURED)).all()
    result = kernels.push_pull(base, edited, FAVOURED, masked)
    assert np.isfinite(result.favoured).all()
    assert np.isnan(result.competitor).all()

    def total(p, q):
        sets = kernels.push_pull(p, q, FAVOURED, masked)
        return jnp.nansum(jnp.stack(sets)) + kernels.directed_share(p, q, FAVOURED)

    assert np.isfinite(jax.tree.leaves(jax.jit(jax.grad(total, (0, 1)))(base, edited))).all()


def test_an_edit_may_mask_or_unmask_the_likeliest_action():
    base, edited, p, _ = edit(1, 1)
    logits = np.where(p == p.max(1, keepdims=True), -np.inf, edited.logits)
    expected = (special.softmax(logits, axis=1) - p) @ FAVOURED
    assert_allclose(kernels.signed_follow(base, Categorical(logits), FAVOURED), expected, atol=1e-6)
    assert_allclose(
        kernels.signed_follow(Categorical(logits), base, FAVOURED), -expected, atol=1e-6
    )


def test_nan_logits_are_not_hidden():
    base, edited, _, _ = edit(1, 1)
    edited.logits[:, 4] = np.nan
    assert np.isnan(kernels.signed_follow(base, edited, FAVOURED)).all()
    assert np.isnan(kernels.push_pull(base, edited, FAVOURED, COMPETITOR)).all()


def test_continuous_signed_follow():
    rng = np.random.default_rng(0)
    mean, moved = rng.normal(size=(2, 5, 4))
    before, after = rng.normal(size=(2, 5, 2))
    motion, motion_edited = rng.normal(size=(2, 5, 2, 3))
    after[0], before[1] = 3 * before[0], 0
    with np.errstate(invalid="ignore"):
        turn = np.subtract(*(t / np.linalg.norm(t, axis=1, keepdims=True) for t in (after, before)))
        turn /= np.linalg.norm(turn, axis=1, keepdims=True)
    turn[0] = np.nan
    step = (motion_edited @ moved[:, :3, None] - motion @ mean[:, :3, None])[..., 0]
    arguments = Gaussian(mean, 0.1), Gaussian(moved, 0.1), before, after
    arm = kernels.continuous_signed_follow(*arguments, motion, motion_edited)
    assert_allclose(arm, (step * turn).sum(1), rtol=1e-4)
    walker = kernels.continuous_signed_follow(*arguments)
    assert_allclose(walker, ((moved - mean)[:, :2] * turn).sum(1), rtol=1e-4)


def test_no_states_and_mistakes():
    none, p = Categorical(np.zeros((0, 6))), Categorical(np.zeros(6))
    assert kernels.signed_follow(none, none, FAVOURED).shape == (0,)
    assert np.isnan(kernels.directed_share(none, none, FAVOURED))
    with pytest.raises(ValueError, match=r"actions_mask \(5,\)"):
        kernels.signed_follow(p, p, FAVOURED[:5])
    with pytest.raises(ValueError, match="continuous_signed_follow"):
        kernels.signed_follow(Gaussian(p.logits, 1), Gaussian(p.logits, 1), FAVOURED)


def test_a_squashed_policy_follows_by_its_step_in_the_box():
    p, q = (kernels.SquashedGaussian(jnp.array([x, 0.0]), 1.0, -10.0, 10.0) for x in (1.0, -1.0))
    follow = kernels.continuous_signed_follow(p, q, [5.0, 0.0], [-3.0, 0.0])
    assert follow == pytest.approx(20 * np.tanh(1), rel=1e-6)
