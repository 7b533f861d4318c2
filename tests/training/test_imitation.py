import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from gmjax import kernels
from gmjax.agents import Mlp, init_agent
from gmjax.training import TrainConfig
from gmjax.training.imitation import Lessons, Schedule, Student, clone
from gmjax.training.optimizers import make_optimizer

AGENT = init_agent(Mlp((9,), actions=3, hidden=(), width=5, continuous=True), jax.random.key(0))


def lessons_of(truth):
    h = np.random.default_rng(0).normal(size=(64, 5)).astype(np.float32)
    return Lessons({"fc": h}, None, kernels.Gaussian(h @ truth, np.ones((64, 3), np.float32)))


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_a_linear_student_finds_its_teachers_weights(optimizer):
    truth = np.random.default_rng(1).normal(size=(5, 3)).astype(np.float32)
    direction = make_optimizer(TrainConfig(optimizer=optimizer))
    schedule = Schedule(300, 0.03, 16, 1.0, direction)  # more updates than one call takes
    found = clone(Student.readout(AGENT, "fc"), lessons_of(truth), schedule, 0).agent.params
    np.testing.assert_allclose(found["policy"]["kernel"], truth, atol=0.01)
    np.testing.assert_array_equal(found["fc"]["kernel"], AGENT.params["fc"]["kernel"])


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_updates_equal_a_plain_loop_over_untransposed_weights(optimizer):
    h = np.random.default_rng(0).normal(size=(8, 9)).astype(np.float32)
    targets = kernels.Gaussian(h[:, :3], np.ones((8, 3), np.float32))
    direction = make_optimizer(TrainConfig(optimizer=optimizer))
    student, schedule = Student.readout(AGENT, "pre"), Schedule(20, 0.01, 8, 0, direction)
    found = clone(student, Lessons({"pre": h}, None, targets), schedule, 0).agent.params

    @jax.jit
    def step(params, state):
        def loss(params):
            return jnp.mean(jnp.square(AGENT.replace(params=params).policy(h).mean - h[:, :3]))

        change, state = direction.update(jax.grad(loss)(params), state)
        return optax.tree.add_scale(params, -0.01, change), state

    carried = AGENT.params, direction.init(AGENT.params)
    for _ in range(20):
        carried = step(*carried)
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), found, carried[0])


@pytest.mark.parametrize("decay", [0.0, 0.2, 1.0])
def test_the_rate_falls_over_the_last_share_of_the_updates(decay):
    unit_steps = optax.stateless(lambda g, _: jax.tree.map(lambda x: -jnp.ones_like(x), g))
    schedule = Schedule(2000, 1 / 2000, 64, decay, unit_steps)
    found = clone(Student.readout(AGENT, "fc"), lessons_of(np.eye(5, 3)), schedule, 0)
    # The distance is the area under the schedule: a rectangle, less a triangle.
    np.testing.assert_allclose(found.weights["policy"]["bias"], 1 - decay / 2, atol=1e-3)
