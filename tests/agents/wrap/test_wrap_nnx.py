import jax
import numpy as np
import pytest

from gmjax.agents import wrap_module
from tests.agents.helpers import assert_close, refused

# Flax 0.12.12 cannot import NNX under JAX 0.12.2.
nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)

VECTOR = np.zeros(4)
BATCH = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)


class Stack(nnx.Module):
    def __init__(self, rngs):
        self.trunk = nnx.Sequential(nnx.Linear(4, 6, rngs=rngs), nnx.relu)
        self.norm, self.drop = nnx.BatchNorm(6, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.actor, self.critic = nnx.Linear(6, 3, rngs=rngs), nnx.Linear(6, 1, rngs=rngs)

    def __call__(self, x):
        h = self.drop(self.norm(self.trunk(x)))
        return self.actor(h), self.critic(h)


def test_an_nnx_module_is_split_and_left_as_it_was():
    module = Stack(nnx.Rngs(0))
    with refused("BatchNorm 'norm' is in training mode.*eval"):
        wrap_module(module, observation=VECTOR, sites="trunk")
    module.norm.use_running_average = True
    with refused("random numbers"):
        wrap_module(module, observation=VECTOR, sites="trunk")
    module.eval()
    agent = wrap_module(module, observation=VECTOR, sites=["trunk.layers.0", "actor:in"])
    logits, value = module(BATCH)
    assert_close(agent.act(BATCH), (logits, value[:, 0]))
    assert_close(agent.encode(BATCH, "trunk.layers.0"), module.trunk.layers[0](BATCH))
    assert type(module.actor) is nnx.Linear
    layers = {"norm/scale", "norm/bias", "actor/kernel", "actor/bias"}
    assert set(agent.readout_layers("trunk.layers.0")) == layers
    fresh = agent.reinitialized(jax.random.key(0)).params
    assert jax.tree.map(np.shape, fresh) == jax.tree.map(np.shape, agent.params)
    assert np.std(fresh["trunk/layers/0/kernel"]) == pytest.approx(0.5, abs=0.2)
    assert fresh["norm/var"].tolist() == [1] * 6
    with refused("Choose from: trunk/layers/0, trunk, norm, drop, actor, critic"):
        wrap_module(module, observation=VECTOR, sites="head")


def test_recurrence_is_judged_by_classes():
    grumpy = type("NoLSTM", (nnx.Sequential,), {})(nnx.Linear(4, 3, rngs=nnx.Rngs(0)))
    assert wrap_module(grumpy, observation=VECTOR, sites="layers.0").sites["pre"] == (3,)
    with refused("recurrent .*layers/0 is a SimpleCell"):
        cell = nnx.SimpleCell(4, 4, rngs=nnx.Rngs(0))
        wrap_module(nnx.Sequential(cell), observation=VECTOR, sites="layers.0")
