import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.agents.interventions import Ablate, Add, Clamp, restore, to_json
from tests.agents.helpers import IMPALA, assert_close, observations, random_agent, refused

AGENT, FRAMES = random_agent(IMPALA), observations(IMPALA, 4)
CHANGED = (
    AGENT.intervene("block2", Ablate(0))
    .intervene("block2", Clamp([-1], 0.7))
    .intervene("block2", Add([0.1, 0.2, 0.3]))
)


def test_interventions_apply_in_order():
    expected = np.array(AGENT.encode(FRAMES, "block2"))
    expected[..., 0], expected[..., 2] = 0, 0.7
    assert_close(CHANGED.encode(FRAMES, "block2"), expected + np.float32([0.1, 0.2, 0.3]))


def test_a_sweep_shares_a_program_and_kinds_do_not():
    steps = Ablate(0), Ablate(1), Add(np.zeros(1))
    first, second, other = (jax.tree.structure(AGENT.intervene("fc", step)) for step in steps)
    assert first == second != other


def test_the_value_is_differentiable_in_an_added_vector():
    gradient = jax.grad(lambda v: AGENT.intervene("fc", Add(v)).value(FRAMES).mean())(jnp.zeros(6))
    assert_close(gradient, AGENT.params["value"]["kernel"][:, 0])


def test_interventions_survive_as_json():
    restored = restore(AGENT, json.loads(json.dumps(to_json(CHANGED.interventions))))
    assert_close(restored.encode(FRAMES, "block2"), CHANGED.encode(FRAMES, "block2"), 0)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda: AGENT.intervene("fc", Ablate([1, 6])), "There are 6 channels"),
        (lambda: AGENT.intervene("fc", Add(np.ones(5))), r"one activation of shape \(6,\)"),
        (lambda: Ablate([True, False]), "whole number"),
        (lambda: Clamp(0, np.nan), "finite numbers"),
        (lambda: Add([[1], [1, 2]]), "must be an array"),
        (lambda: to_json(AGENT.intervene("fc", jnp.abs).interventions), "is code"),
        (lambda: restore(AGENT, {"fc": [{"kind": "eval"}]}), "damaged"),
        (lambda: restore(AGENT, {"nowhere": [{"kind": "add", "vector": 1}]}), "Unknown site"),
    ],
)
def test_a_mistake_is_named(call, reason):
    with refused(reason):
        call()
