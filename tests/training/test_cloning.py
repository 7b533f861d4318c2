import jax.numpy as jnp
import numpy as np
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
    found = clone(student, data, 64, 0, 300, 0.03, batch=16, decay=True, direction=direction)
    np.testing.assert_allclose(found.weights["hidden"], truth, atol=0.01)
