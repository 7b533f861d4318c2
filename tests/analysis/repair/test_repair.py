import json

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.analysis.repair import distilling
from gmjax.training import ppo
from tests.toy import Bare, Corridor, weigher

SIZES = gmjax.Sizes(states=40, cloning_frames=2000, rewired_episodes=32, untrained=1)


@pytest.fixture(autouse=True)
def quick_learners(monkeypatch):
    """The toy's few weights are large, and its world gives few frames."""
    for name in ("_READOUT", "_LAYERS"):
        monkeypatch.setattr(distilling, name, (60, 0.1))


def blind():
    """The goal is lost in its first layer, so no readout can have it back."""
    agent = weigher(1, 4)
    return agent.replace(params=agent.params | {"pre": np.diag(np.float32([0, 1, 1, 1]))})


def test_it_stops_at_a_readout_where_that_is_enough(corridor, tmp_path):
    agent = weigher(0, 4, passes_goal=0)
    found = gmjax.repair(corridor, agent, sizes=SIZES, resume=tmp_path)
    assert found.method == "readout" and len(found.results["attempts"]) == 1
    np.testing.assert_array_equal(found.agent.params["pre"], agent.params["pre"])
    for split in ("gm", "conflict"):
        assert gmjax.evaluate(corridor, found.agent, split, key=9).goal_reach["value"] > 0.9
    assert (found.results["depth_before"], found.results["depth_after"]) == (
        "inert",
        "reaches-decision",
    )
    assert found.results["after"]["conflict"]["goal_reach"]["n"] == 48
    assert "any level in training and conflict" in " ".join(str(found).split())
    again = gmjax.repair(corridor, agent, sizes=SIZES, resume=tmp_path)
    assert again.results == found.results  # the seconds too, so nothing was done twice
    jax.tree.map(np.testing.assert_array_equal, again.agent.params, found.agent.params)


@pytest.mark.slow
def test_it_goes_deeper_where_it_must_and_says_when_nothing_works(corridor, tmp_path):
    assert gmjax.repair(corridor, blind(), sizes=SIZES).method == "all-layers"
    failed = gmjax.repair(corridor, blind(), methods=["readout"], sizes=SIZES)
    assert failed.method is None and "Nothing repaired" in str(failed)
    failed.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"repair.json", "report.html"}
    assert json.loads((tmp_path / "repair.json").read_bytes()) == failed.results


@pytest.mark.slow
def test_without_a_teacher_the_steered_agent_teaches_itself():
    class Untaught(Bare):
        contrast, layout = Corridor.contrast, Corridor.layout

    found = gmjax.repair(Untaught(), weigher(1, 4), methods=["readout"], sizes=SIZES)
    assert found.method == "readout"
    assert "taught by weigher(1, 4)'s own steered policy." in " ".join(repr(found).split())


def test_an_agent_with_no_skill_is_refused(corridor):
    with pytest.raises(gmjax.InputError, match="no skill to keep"):
        gmjax.repair(corridor, weigher(-2, -2), sizes=SIZES)


class Cramped(Corridor):
    """Sixteen starts a split, of which a few are held out."""

    def generate(self, key, split):
        world = super().generate(key, split)
        goal, decoy = (8 + 2 * jnp.sign(x - world.walker) for x in world[1:3])
        return world._replace(walker=jnp.int32(8), goal=goal, decoy=decoy)

    def layout(self, world):
        return world.goal, world.paint


def test_skill_in_a_small_world_is_judged_on_all_of_it():
    """The agent goes the wrong way from 3 of the 16 starts, whichever are held out."""
    agent = weigher(0, 100, paint=-170)
    for seed in range(8):
        with pytest.raises(gmjax.InputError, match="No repair can be tried"):  # the next check
            gmjax.repair(Cramped(), agent, methods=[], sizes=SIZES, seed=seed)


@pytest.mark.slow
def test_ppo_leaves_a_wrapped_networks_statistics_alone(corridor):
    class Normed(nn.Module):
        @nn.compact
        def __call__(self, x):
            h = nn.BatchNorm(use_running_average=True, name="pre")(nn.Dense(8)(x))
            h = nn.Dense(8, name="fc")(h)
            return nn.Dense(3)(h), nn.Dense(1)(h)[:, 0]

    sample = np.zeros((1, 4), np.float32)
    variables = Normed().init(jax.random.key(0), sample)
    agent = gmjax.wrap_module(Normed(), variables, observation=sample[0], sites=["pre", "fc"])
    config = gmjax.training.preset(corridor, "gm").replace(envs=16, rollout=4, optimizer="adam")
    learner = ppo.start(corridor, agent, jax.random.key(0), "gm", config)
    after = ppo.update(corridor, learner, "gm", config)[0].agent.params
    moved = {name for name, x in agent.params.items() if (x != after[name]).any()}
    assert moved == {name for name in agent.params if name.startswith("params/")} != set(after)
