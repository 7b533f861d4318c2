import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from gmjax.training import TrainConfig, ppo
from gmjax.training.optimizers import make_optimizer
from tests.training.toys import linear_agent

CONFIG = TrainConfig(24, envs=24, rollout=1, minibatches=1, epochs=6, chunk=7, entropy_weight=0.3)


@pytest.fixture(scope="module")
def problem():
    random = np.random.default_rng(0)
    normal = lambda *shape: random.normal(size=shape).astype("f4")  # noqa: E731
    samples = ppo.Samples(
        observation=normal(24, 2),
        action=random.integers(2, size=24),
        log_prob=np.log(random.uniform(0.2, 0.8, 24)).astype("f4"),
        value=normal(24),
        advantage=normal(24),
        target=normal(24),
        usable=random.random(24) < 0.8,
    )
    return normal(3, 3), samples


def loss_by_definition(weights, s, config):
    outputs = s.observation.astype("f8") @ weights[:2] + weights[2]
    log_p, value = log_softmax(outputs[:, :2], axis=1), outputs[:, 2]
    ratio = np.exp(log_p[np.arange(24), s.action] - s.log_prob)
    gain = np.where(s.advantage > 0, np.minimum(ratio, 1.2), np.maximum(ratio, 0.8)) * s.advantage
    error = (value - s.target) ** 2
    if config.clip_value:
        error = np.maximum(error, (np.clip(value, s.value - 0.2, s.value + 0.2) - s.target) ** 2)
    entropy = -(np.exp(log_p) * log_p).sum(1)
    return np.mean((-gain + 0.25 * error - 0.3 * entropy)[s.usable])


@pytest.mark.parametrize("config", [CONFIG, CONFIG.replace(chunk=24, clip_value=False)])
def test_the_chunked_gradient_matches_finite_differences_in_float64(problem, config):
    weights, samples = problem
    gradient, terms = jax.jit(ppo.minibatch_gradient, static_argnums=3)(
        linear_agent(weights[:2], weights[2]), samples, np.arange(24), config
    )
    loss = lambda nudge: loss_by_definition(weights + nudge, samples, config)  # noqa: E731
    expected = [(loss(e) - loss(-e)) / 2e-6 for e in 1e-6 * np.eye(9).reshape(9, 3, 3)]
    assert terms["loss"] == pytest.approx(loss(np.zeros(3)), rel=1e-5)
    assert 0 < terms["clip_fraction"] < 1
    got = np.vstack([gradient["weight"], gradient["bias"]]).ravel()
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_a_minibatch_can_normalize_the_advantages_of_its_own_usable_samples(problem):
    weights, samples = problem
    agent, index = linear_agent(weights[:2], weights[2]), np.arange(3, 24, 2)
    own = samples.advantage[index][samples.usable[index]]
    by_hand = samples._replace(advantage=(samples.advantage - own.mean()) / own.std())

    def gradient(samples, config):
        found, _ = jax.jit(ppo.minibatch_gradient, static_argnums=3)(agent, samples, index, config)
        return found["weight"]

    found = gradient(samples, CONFIG.replace(normalize_advantages="minibatch"))
    np.testing.assert_allclose(found, gradient(by_hand, CONFIG), atol=1e-6)
    assert not np.allclose(found, gradient(samples, CONFIG), atol=1e-3)


def test_the_kl_stop_ends_the_epochs_without_taking_the_step_that_found_it(problem):
    weights, samples = problem
    agent, config = linear_agent(weights[:2], weights[2]), CONFIG.replace(kl_stop=0.01)
    log_prob = agent.act(samples.observation)[0].log_prob(samples.action)
    samples, optimizer = (
        samples._replace(log_prob=log_prob),
        ppo.make_optimizer(config).init(agent.params),
    )
    optimize = jax.jit(ppo.optimize, static_argnums=5)

    _, _, gentle = optimize(agent, optimizer, samples, 1e-4, jax.random.key(0), config)
    moved, _, bold = optimize(agent, optimizer, samples, 0.5, jax.random.key(0), config)
    assert (gentle["minibatches"], bold["minibatches"]) == (6, 2)
    # Adam's first step moves every weight by the learning rate.
    np.testing.assert_allclose(abs(moved.params["bias"] - agent.params["bias"]), 0.5, rtol=1e-2)


@pytest.mark.parametrize("shape", [(16, 256), (256, 16), (3, 3, 2, 64)])
def test_muon_steps_about_a_quarter_in_every_weight_whatever_the_shape(shape):
    """Newton-Schulz leaves singular values from about 0.7 to 1.2, in place of 1."""
    gradient = {"fc": {"kernel": np.random.default_rng(0).normal(size=shape).astype("f4")}}
    optimizer = make_optimizer(TrainConfig(optimizer="muon"))
    step = jax.jit(optimizer.update)(gradient, optimizer.init(gradient))[0]["fc"]["kernel"]
    matrix = np.asarray(step, "f8").reshape(-1, shape[-1])
    sizes = np.linalg.svd(matrix, compute_uv=False) / np.sqrt(max(matrix.shape))
    assert sizes.min() > 0.65 * 0.25 and sizes.max() < 1.25 * 0.25
