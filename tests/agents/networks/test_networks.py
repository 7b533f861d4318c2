import json

import jax
import numpy as np
import pytest

from gmjax.agents import (
    Agent,
    Impala,
    Mlp,
    NatureCNN,
    init_agent,
    network_from_dict,
    network_to_dict,
)
from gmjax.agents.networks import layers
from tests.agents.helpers import (
    IMPALA,
    NATURE,
    assert_close,
    conv2d,
    observations,
    random_agent,
    refused,
    relu,
)


def test_pooling_pads_both_sides():
    pooled = layers.max_pool(np.arange(16, dtype=np.float32).reshape(1, 4, 4, 1))
    assert np.squeeze(pooled).tolist() == [[5, 7], [13, 15]]


def test_the_defaults_have_the_papers_sizes():
    sites = Agent(Impala(), Impala().param_specs()).sites
    assert list(sites)[:4] == ["input", "block1.res1", "block1.res2", "block1"]
    shapes = [sites[site] for site in ("block1", "block2", "block3", "pre", "fc")]
    assert shapes == [(32, 32, 16), (16, 16, 32), (8, 8, 32), (2048,), (256,)]
    assert Agent(NatureCNN(), NatureCNN().param_specs()).sites["pre"] == (9216,)


def test_nature_cnn_matches_its_definition():
    agent, observation = random_agent(NATURE), observations(NATURE, 4)
    params = agent.params

    def dense(name, x):
        return x @ params[name]["kernel"] + params[name]["bias"]

    x = observation["image"].transpose(0, 3, 1, 2) / 255
    for layer, stride in ((params["conv1"], 2), (params["conv2"], 1)):
        x = relu(conv2d(x, layer["kernel"].transpose(3, 2, 0, 1), layer["bias"], stride, 0))
    h = relu(dense("fc", x.transpose(0, 2, 3, 1).reshape(4, -1)))
    joined = np.hstack([h, dense("body", observation["body"])])
    policy = agent.policy(observation)
    assert_close(policy.mean, dense("policy", relu(dense("actor", joined))))
    assert_close(policy.std, np.tile(np.exp(params["log_std"]), (4, 1)))
    assert_close(agent.value(observation), dense("value", relu(dense("critic", joined)))[:, 0])


@pytest.mark.parametrize(
    ("shape", "dtype", "hidden", "sites"),
    [((2, 3), "float32", (5, 4), ["hidden1"]), ((), "int32", (), [])],
)
def test_mlp_matches_its_definition(shape, dtype, hidden, sites):
    agent = random_agent(Mlp(shape, 3, hidden, 6, observation_dtype=dtype))
    observation = np.random.default_rng(0).normal(0, 3, (4, *shape)).astype(dtype)
    x = np.float64(observation).reshape(4, -1)
    for name in [*(f"hidden{i + 1}" for i in range(len(hidden))), "fc", "policy"]:
        logits = x @ agent.params[name]["kernel"] + agent.params[name]["bias"]
        x = relu(logits)
    assert list(agent.sites) == ["input", *sites, "pre", "fc"]
    assert_close(agent.act(observation)[0].logits, logits)
    assert_close(jax.vmap(agent.readout("pre"))(agent.encode(observation)).logits, logits)


def test_untrained_weights_follow_the_recipe():
    agent = init_agent(NATURE, jax.random.key(0))
    params = jax.device_get(agent.params)
    for name, gain in {"policy": 0.01, "value": 1, "actor": np.sqrt(2)}.items():
        singular_values = np.linalg.svd(params[name]["kernel"], compute_uv=False)
        np.testing.assert_allclose(singular_values, gain, rtol=1e-5)
        assert not params[name]["bias"].any()
    limit = np.sqrt(6 / (27 + 18))
    assert 0.8 * limit < np.abs(params["conv1"]["kernel"]).max() <= limit
    assert params["log_std"].tolist() == [-0.5, -0.5]
    assert_close(random_agent(NATURE).reinitialized(jax.random.key(0)), agent, 0)
    other = agent.reinitialized(jax.random.key(1))
    assert not np.allclose(other.params["fc"]["kernel"], params["fc"]["kernel"])


@pytest.mark.parametrize(
    "network",
    [
        IMPALA,
        NATURE,
        Mlp(observation_dtype=np.dtype("i4")),
        Impala(actions=np.int64(3), channels=[4]),
    ],
)
def test_a_network_survives_json(network):
    rebuilt = network_from_dict(json.loads(json.dumps(network_to_dict(network))))
    assert (rebuilt, hash(rebuilt)) == (network, hash(network))


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"family": "resnet"}, "Unknown network family"),
        ({"chanels": [4]}, "Did you mean 'channels'"),
        ({"channels": []}, "channels must be"),
        ({"channels": [4, 0]}, "Each entry of channels"),
        ({"observation_shape": [64, 64]}, "observation_shape must be 3"),
        ({"width": 2.5}, "width must be"),
        ({"residual_units": -1}, "residual_units must be"),
        ({"continuous": "yes"}, "true or false"),
        ({"dtype": "float16"}, "Unknown dtype"),
        ({"family": "nature-cnn", "observation_shape": [32, 32, 3]}, "too small"),
        ({"family": "mlp", "observation_dtype": "text"}, "Unknown observation_dtype"),
        ({"family": "nature-cnn", "strides": [4]}, "strides must be 3"),
    ],
)
def test_wrong_settings_are_refused(settings, reason):
    with refused(reason):
        network_from_dict({"family": "impala"} | settings)
