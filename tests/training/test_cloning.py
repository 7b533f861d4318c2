import jax.numpy as jnp
import numpy as np
import optax
import pytest

from gmjax import kernels
from gmjax.training import TrainConfig
from gmjax.training.cloning import Student, clone
from gmjax.training.optimizers import make_optimizer


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_linear_student_finds_its_teachers_weights(optimizer):
    def apply(weights, frozen, h, context):
        return kernels.Gaussian(h @ weights["hidden"], jnp.ones(3))

    generator = np.random.default_rng(0)
    h, truth = (generator.normal(size=x).astype(np.float32) for x in ((64, 5), (5, 3)))
    data = h, None, kernels.Gaussian(h @ truth, np.ones((64, 3), np.float32))
    direction = make_optimizer(TrainConfig(optimizer=optimizer))
    student = Student({"hidden": np.zeros((5, 3), np.float32)}, None, apply)
    # More updates than one call takes.
    found = clone(student, data, 64, 0, 300, 0.03, batch=16, decay=1.0, direction=direction)
    np.testing.assert_allclose(found.weights["hidden"], truth, atol=0.01)


@pytest.mark.parametrize("decay", [0.0, 0.2, 1.0])
def test_the_rate_falls_over_the_last_share_of_the_updates(decay):
    def apply(weights, frozen, h, context):
        return kernels.Gaussian(weights, jnp.ones(1))

    rows = np.ones((1, 1), np.float32)
    data = rows, None, kernels.Gaussian(rows, rows)
    unit_steps = optax.stateless(lambda gradient, _: -jnp.ones_like(gradient))
    student = Student(np.zeros(1, np.float32), None, apply)
    found = clone(student, data, 1, 0, 2000, 1 / 2000, batch=1, decay=decay, direction=unit_steps)
    # The distance is the area under the schedule: a rectangle, less a triangle.
    np.testing.assert_allclose(found.weights, 1 - decay / 2, atol=1e-3)
