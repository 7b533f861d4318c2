"""Teaching changes a Gaussian's mean and keeps its std, so that sampled actions work too."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.agents import init_agent
from gmjax.agents.networks.stable_baselines import StableBaselinesPolicy
from gmjax.envs.contract import Continuous
from tests.toy import Bare

SIZES = gmjax.Sizes(states=8, untrained=1, cloning_frames=4000, dagger_rounds=0)
RNG = np.random.default_rng(0)
SEEN = np.float32(np.c_[RNG.choice([-1, 1], (256, 2)), RNG.uniform(0.1, 0.8, (256, 2))])


class Delicate(Bare):
    """A push of about 0.4 moves the walker its way, and any other moves it back."""

    actions = Continuous(1)

    def generate(self, key, split):
        paint = jax.random.randint(jax.random.fold_in(key, 1), (), 0, 64)
        return super().generate(key, split)._replace(paint=paint)

    def render(self, world):
        return super().render(world._replace(paint=world.paint / 8))

    def move(self, action):
        way = jnp.sign(action[0]).astype(jnp.int32)
        return jnp.where(jnp.abs(jnp.abs(action[0]) - 0.4) < 0.25, way, -way)

    def oracle(self, world):
        return jnp.float32([0.4 * jnp.sign(world.goal - world.walker)])


def follower(agent, cue=1, std=0.04):
    """It follows the decoy, or with cue 0 the goal. Its std grows with its place, if it can."""
    first = np.c_[np.eye(4), -np.eye(4), RNG.normal(size=(4, 24))]
    mean, place = 0.42 * (np.eye(32)[cue] - np.eye(32)[4 + cue]), np.eye(32)[3]
    log_std = {
        "constant": np.log([std]),
        "layer": {"kernel": place[:, None], "bias": np.log([std])},
        "sde": np.log(std * (np.abs(mean) / 0.42 + 2 * place) + 1e-3)[:, None],
    }
    params = {
        "actor1": {"kernel": first, "bias": np.zeros(32)},
        "policy": {"kernel": mean[:, None], "bias": np.zeros(1)},
        "log_std": log_std[agent.network.deviation],
    }
    return agent.replace(params=jax.tree.map(np.float32, params))


def actor(deviation):
    network = StableBaselinesPolicy(
        actions=1, continuous=True, actor=(32,), critic=None, activation="ReLU",
        deviation=deviation, low=(-1.0,), high=(1.0,),
    )  # fmt: skip
    return init_agent(network, jax.random.key(0))


def assert_keeps(std, agent, tolerance=0.1):
    drift = np.abs(np.log(std / agent.policy(SEEN).std))
    assert np.quantile(drift, 0.9) <= tolerance


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("deviation", "method", "is_noisy"),
    [("layer", "readout", True), slow("sde", "all-layers", False)],
)
def test_a_repair_reports_what_evaluate_gives(deviation, method, is_noisy):
    env, agent = Delicate(), follower(actor(deviation), std=0.2 if is_noisy else 0.04)
    teacher = None if is_noisy else follower(agent, cue=0, std=0.02)
    options = {"methods": [method], "sizes": SIZES, "from_scratch": False}
    found = gmjax.repair(env, agent, teacher=teacher, **options)
    assert found.method == method and not found.results["greedy"]
    assert found.results["scored_on_all_levels"] == []
    assert_keeps(found.agent.policy(SEEN).std, agent)
    assert ("for greedy play" in " ".join(str(found).split())) == is_noisy
    for greedy, scores in enumerate((found.results, found.results["greedy_scores"])):
        reported = scores["after"]["conflict"]["goal_reach"]
        fresh = gmjax.evaluate(env, found.agent, episodes=4096, greedy=bool(greedy)).goal_reach
        assert reported["low"] <= fresh["value"] <= reported["high"]


@pytest.mark.slow
def test_a_rewired_agent_keeps_a_constant_std_exactly():
    agent = follower(actor("constant"))
    assert_keeps(gmjax.rewire(Delicate(), agent, sizes=SIZES).agent.policy(SEEN).std, agent, 0)


@pytest.mark.slow
def test_the_std_survives_export_to_stable_baselines(tmp_path):
    from tests.agents.stable_baselines_models import make_model, sb3, spaces, torch

    make_model("SAC", actions=spaces.Box(-1, 1, (1,)), net_arch=[32]).save(tmp_path / "old.zip")
    agent = follower(gmjax.load_agent(tmp_path / "old.zip"))
    found = gmjax.repair(Delicate(), agent, methods=["readout"], sizes=SIZES, from_scratch=False)
    model = sb3.SAC.load(gmjax.export_agent(found.agent, tmp_path / "new.zip"), device="cpu")
    _, log_std, _ = model.actor.get_action_dist_params(torch.from_numpy(SEEN))
    assert_keeps(log_std.exp().detach().numpy(), agent)
