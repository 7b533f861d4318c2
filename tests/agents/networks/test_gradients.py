"""The routes that are fast on a CPU, against XLA's own operations."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.agents import Impala
from gmjax.agents.networks import cpu_maps, cpu_training, layers, winograd
from tests.agents.helpers import (
    IMPALA,
    NATURE,
    assert_close,
    conv2d,
    observations,
    random_agent,
)


def outputs_and_gradient(forward, agent):
    def loss(agent):
        outputs = forward(agent)
        return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(outputs)), outputs

    return jax.jit(jax.grad(loss, has_aux=True))(agent)


@pytest.mark.parametrize(
    "network",
    [
        Impala((13, 6, 3), 5, (5, 3), width=6, residual_units=1),
        Impala((64, 64, 3), 5, (16,), width=6, residual_units=1),
        NATURE,
    ],
    ids=["impala", "large impala", "nature"],
)
def test_act_has_the_stock_outputs_and_gradient(network, monkeypatch):
    agent, observation = random_agent(network), observations(network, 3)
    frames = observation["image"] if network is NATURE else observation
    frames[0, 3:] = 90  # a flat background, as in the games, ties whole pooling windows
    fast = outputs_and_gradient(lambda agent: agent.act(observation), agent)
    measured = outputs_and_gradient(lambda a: (a.policy(observation), a.value(observation)), agent)
    monkeypatch.setattr(layers, "convolve", lambda x, k, s, p: cpu_maps.stock(x, k, s, (p, p)))
    monkeypatch.setattr(layers, "max_pool", layers._pool_stock)
    stock = outputs_and_gradient(lambda a: network.apply({"params": a.params}, observation), agent)
    assert_close(fast, stock, 1e-4)
    assert_close(measured, stock, 1e-4)


@pytest.mark.parametrize("size", [(1, 2), (3, 4), (12, 32)])
def test_winograd_matches_float64_for_every_tile_size(size):
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, 4, *size)), rng.normal(size=(3, 4, 3, 3))
    planes = np.float32(x.transpose(2, 3, 1, 0).reshape(*size, -1))
    actual = jax.jit(winograd.convolve)(planes, np.float32(kernel.transpose(2, 3, 1, 0)))
    expected = conv2d(x, kernel, np.zeros(3)).transpose(2, 3, 1, 0).reshape(*size, -1)
    assert_close(actual, expected, 5e-5)


def test_convolving_by_rows_matches_float64():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(2, 16, 20, 7)), rng.normal(size=(5, 16, 3, 3))
    maps, taps = np.float32(x.transpose(0, 2, 3, 1)), np.float32(kernel.transpose(2, 3, 1, 0))
    assert cpu_maps.suits_rows(maps)
    expected = conv2d(x, kernel, np.zeros(5)).transpose(0, 2, 3, 1)
    assert_close(jax.jit(layers.convolve, static_argnums=(2, 3))(maps, taps, 1, 1), expected, 5e-5)


@pytest.mark.parametrize(
    ("pool", "height"),
    [
        (cpu_training.max_pool, 5),
        (lambda x: cpu_maps.max_pool(x[None])[0], 6),
        (lambda x: layers.max_pool(x[None])[0], 6),
    ],
)
def test_pooling_breaks_ties_as_the_stock_gradient_does(pool, height):
    rng = np.random.default_rng(0)
    x = np.float32(rng.integers(-3, 0, (height, 6, 16)))
    g = np.float32(rng.integers(1, 9, (3, 3, 16)))

    def both_ways(pool):
        pooled, backward = jax.vjp(pool, x)
        return pooled, backward(g)

    stock = jax.jit(lambda: both_ways(lambda x: layers._pool_stock(x[None])[0]))()
    assert_close(jax.jit(lambda: both_ways(pool))(), stock, 0)


def test_forward_mode_matches_finite_differences_in_float64():
    with jax.enable_x64():
        agent = jax.tree.map(np.float64, random_agent(IMPALA))
        h, delta = np.random.default_rng(0).uniform(size=(2, 8, 8, 3))
        readout = agent.readout("input")
        slope = jax.jvp(readout, (h,), (delta,))[1].logits
        above, below = (np.asarray(readout(h + step * delta).logits) for step in (1e-6, -1e-6))
        assert slope.dtype == np.float64
        assert_close(slope, (above - below) / 2e-6, 1e-6)


def test_bfloat16_changes_only_what_act_computes_in():
    exact, frames = random_agent(IMPALA), observations(IMPALA, 4)
    agent = exact.replace(network=dataclasses.replace(IMPALA, dtype="bfloat16"))
    outputs = agent.act(frames)
    gradient = jax.eval_shape(jax.grad(lambda agent: agent.act(frames)[1].sum()), agent)
    assert {leaf.dtype.name for leaf in jax.tree.leaves((gradient, outputs))} == {"float32"}
    error = np.abs(np.asarray(outputs[0].logits) - np.asarray(exact.policy(frames).logits)).max()
    assert 1e-4 < error < 0.1
    assert_close(agent.policy(frames), exact.policy(frames), 0)
