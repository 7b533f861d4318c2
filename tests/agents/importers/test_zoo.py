"""Agents that others trained, against what Stable-Baselines3 computes from them."""

import numpy as np
import pytest

from gmjax.agents import load_agent

OUTPUTS = {
    "log_probs": lambda agent, x: agent.policy(x).log_probs,
    "q_values": lambda agent, x: agent.policy(x).logits * agent.card["temperature"],
    "mean": lambda agent, x: agent.policy(x).mean,
    "std": lambda agent, x: agent.policy(x).std,
    "action": lambda agent, x: agent.policy(x).mode(),
    "value": lambda agent, x: agent.value(x),
}


@pytest.mark.parametrize(
    ("algorithm", "task", "outputs"),
    [
        ("ppo", "MountainCar-v0", "log_probs value"),
        ("ppo", "Pendulum-v1", "mean std value"),
        ("a2c", "LunarLanderContinuous-v2", "mean std value"),
        ("dqn", "CartPole-v1", "q_values"),
        ("sac", "Pendulum-v1", "mean std action"),
    ],
)
def test_the_zoos_agents_give_their_recorded_values(reference_data, algorithm, task, outputs):
    folder = reference_data / "zoo" / algorithm / f"{task}_1"
    if not folder.is_dir():
        pytest.skip("the RL Zoo's agents are not here")
    agent, recorded = load_agent(folder / f"{task}.zip"), np.load(folder / f"{task}-expected.npz")
    for name in outputs.split():
        ours = OUTPUTS[name](agent, recorded["obs"])
        np.testing.assert_allclose(ours, recorded[name].reshape(ours.shape), rtol=0, atol=1e-4)


def test_the_normalized_mountain_car_agent_reaches_the_flag(reference_data):
    gymnasium = pytest.importorskip("gymnasium")
    path = reference_data / "zoo/ppo/MountainCar-v0_1/MountainCar-v0.zip"
    if not path.is_file():
        pytest.skip("the RL Zoo's agents are not here")
    agent, env = load_agent(path), gymnasium.make("MountainCar-v0")
    observation, reached, cut = env.reset(seed=0)[0], False, False
    while not (reached or cut):
        action = np.argmax(np.asarray(agent.policy(observation[None]).logits))
        observation, _, reached, cut, _ = env.step(int(action))
    assert reached
