import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import training
from gmjax.training import ppo
from tests.training.toys import AIM_CONFIG, Aim, aim, linear_agent


class Taught(Aim):
    """The oracle aims at the mirror image, which no reward would teach."""

    def oracle(self, world):
        return -world[None]

    def stand_in(self):
        return dataclasses.replace(self, reward_scale=jnp.float32(0))


def test_a_warm_start_clones_the_oracle_on_the_stand_in_and_says_so(tmp_path):
    config = AIM_CONFIG.replace(
        cloning_steps=128 * 58, cloning_rate=2e-2, learning_rate=1e-5, stand_in=True, snapshots=0
    )
    run = training.train(Taught(**vars(aim())), "gm", 0, tmp_path / "run", config)
    targets = np.float32([[-0.6], [0.1], [0.7]])
    policy = run.agent.policy({"image": np.zeros((3, 1, 1, 1), np.uint8), "body": targets})
    np.testing.assert_allclose(policy.mean, -targets, atol=0.05)
    np.testing.assert_allclose(policy.std, config.cloning_std, rtol=0.1)
    assert not np.any(run.history["return"])
    rates = np.array(run.history["learning_rate"])[[0, 29, 58, 59]]
    np.testing.assert_allclose(rates, [2e-2, 1e-2, 1e-5, 5e-6], rtol=1e-4)
    warm, cheap = run.agent.card["recipe"]["notes"]
    assert "7,424 steps" in warm
    assert "PPO for 256" in warm
    assert "cheaper motion model" in cheap


def test_discrete_lessons_give_cross_entropy_and_only_while_cloning():
    agent, zeros = linear_agent(np.zeros((2, 3)), [np.log(3), 0, 0]), jnp.zeros(3)
    samples = ppo.Samples(
        observation=jnp.zeros((3, 2)),
        action=jnp.zeros(3, int),
        log_prob=zeros + np.log(0.75),
        value=zeros,
        advantage=zeros + 2,
        target=zeros,
        usable=jnp.ones(3, bool),
        lesson=gmjax.envs.Discrete(2).scripted(jnp.float32([[0, 1], [0, 0], [0, 1]])),
        cloning=jnp.array([True, True, False]),
    )
    losses = ppo.loss_terms(agent, samples, AIM_CONFIG)["policy_loss"]
    assert losses.tolist() == pytest.approx([np.log(4), -np.log(0.75 * 0.25) / 2, -2], abs=1e-5)
