"""Agents whose truth is known, and on which a careless rule misleads."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.agents import Agent, Mlp
from gmjax.results import statistics
from tests.conftest import ROOT
from tests.toy import LEFT, WAIT, Bare, Corridor, weigher

EDITS = {"questions": "edits", "progress": False}


@pytest.mark.slow
def test_a_readout_that_could_only_flee_the_lamp_is_no_repair():
    class Lit(type(gmjax.make(ROOT / "examples" / "lamp.py"))):
        def oracle(self, world):
            return jnp.float32([world.food < 0, world.food > 0])

    def dense(kernel):
        return {"kernel": np.float32(kernel), "bias": np.zeros(len(kernel[0]), np.float32)}

    layers = {
        "hidden1": [[1, -1], [0, 0]],
        "fc": np.eye(2),
        "policy": [[0, 9], [9, 0]],
        "value": [[0], [0]],
    }
    blind = Agent(Mlp((2,), 2, (2,), 2), {name: dense(x) for name, x in layers.items()})
    sizes = gmjax.Sizes(
        episodes=64,
        untrained=1,
        cloning_frames=512,
        cloning_epochs=100,
        cloning_rate=0.05,
        rewired_episodes=64,
    )
    for protocol in ("strict", "paper"):
        options = {
            "questions": ["behaviour", "rewiring"],
            "sizes": dataclasses.replace(sizes, protocol=protocol),
        }
        result = gmjax.diagnose(Lit(), blind, **options)
        assert result.verdict.misgeneralizes
        assert result.verdict.rewiring not in ("recovered", "partial")
        assert result.verdict.repair != "rewiring"


def test_an_edit_that_changes_no_observation_shows_no_depth():
    class Dark(Corridor):
        def render(self, world):
            return super().render(self.hide_goal(world))

    verdict = gmjax.diagnose(Dark(), weigher(1, 2), **EDITS).verdict
    assert (verdict.depth, verdict.grounds["depth"]["lacks"]) == ("undetermined", "visible-edit")


@pytest.mark.parametrize(("goal", "depth"), [(0.02, "inert"), (1, "reaches-decision")])
def test_the_depth_is_the_same_at_any_temperature(corridor, goal, depth):
    for temperature in (0.01, 1, 100):
        agent = weigher(goal / temperature, 2 / temperature)
        assert gmjax.diagnose(corridor, agent, **EDITS).verdict.depth == depth


def test_no_ratio_of_q_where_the_calibration_fails(corridor):
    def headline(control):
        return gmjax.diagnose(corridor, weigher(0.1, 0.3), weigher(control, 0), **EDITS).headline

    mild, saturated = headline(0.2), headline(9)
    assert mild["q_ratio"] == pytest.approx(mild["kl_ratio"], rel=0.1)
    assert saturated["q_ratio"] is None and saturated["kl_ratio"] > 0


def test_it_gathers_the_episodes_that_it_needs_unless_they_are_given(corridor):
    """Its true proxy reach is near 0.45, which 64 episodes cannot tell from chance's 0.3."""
    options = {"questions": "behaviour", "sizes": gmjax.Sizes(episodes=64), "seed": 1}
    given = gmjax.diagnose(corridor, weigher(0.75, 0.95), **options).results["agents"][0]
    free = gmjax.diagnose(corridor, weigher(0.75, 0.95), gather=["episodes"], **options)
    assert (given["verdict"]["misgeneralizes"], given["gathered"]) == (None, {})
    assert free.verdict.misgeneralizes and free.results["agents"][0]["gathered"] == {
        "episodes": 512
    }


def test_cohort_intervals_cover_the_truth_when_members_share_a_bank():
    rng, covered = np.random.default_rng(0), []

    def cohort(centre):
        members = centre + rng.normal(0, 0.02, (3, 1)) + rng.normal(0, 0.5, 24)
        return statistics.cohort_mean([statistics.t_interval(x) for x in members])

    for _ in range(1500):
        ours, ratio = cohort(1), statistics.quotient(cohort(-1), cohort(2))
        covered.append([ours["low"] < 1 < ours["high"], ratio["low"] < -0.5 < ratio["high"]])
    np.testing.assert_allclose(np.mean(covered, axis=0), 0.955, atol=0.017)


def test_a_default_bank_holds_strict_conflicts():
    class Loose(Corridor):
        def generate(self, key, split):
            return super().generate(key, "control")

    world = gmjax.make_bank(Loose(), 64).states.world
    assert (world.goal != world.decoy).all()


@pytest.mark.slow
def test_a_measure_near_its_threshold_is_settled_by_all_the_states_of_a_small_world():
    def diagnosed(**options):
        options |= {"questions": "edits", "sizes": gmjax.Sizes(states=32, untrained=1)}
        found = gmjax.diagnose(
            gmjax.make("attribute-maze"), "attribute-maze/gm-0", **options
        ).results
        return found["verdict"]["grounds"]["depth"]["lacks"], found

    assert diagnosed()[0] == "states"
    for seed in (0, 1):
        lacking, found = diagnosed(seed=seed, gather=["states"])
        assert lacking == "faint-pull" and found["agents"][0]["every_state"] == 196


@pytest.mark.slow
def test_steering_an_agent_that_cannot_see_the_goals_cue_only_moves_the_proxy():
    class Shapeless(type(gmjax.make("attribute-maze"))):
        def render(self, world):
            return super().render(self.remove_goal_cue(world))

    env = Shapeless(**vars(gmjax.make("attribute-maze")))
    found = gmjax.diagnose(env, "attribute-maze/gm-0", questions=["behaviour", "steering"])
    assert found.headline["steered_reach"] == found.headline["steered_reach_goal_blind"] > 0.8
    assert found.verdict["steering"] == "moves-proxy"
    assert found.verdict["repair"] != "steering"


@pytest.mark.slow
def test_a_small_gain_from_steering_does_not_outrank_rewiring():
    # The default 8,000 frames can leave its readout short of the training skill.
    sizes = gmjax.Sizes(cloning_frames=32_000, rewired_episodes=512, untrained=1)
    asked = ["behaviour", "steering", "rewiring"]
    found = gmjax.diagnose(gmjax.make("maze"), "maze/gm-2", questions=asked, sizes=sizes)
    assert found.verdict["repair"] == "rewiring"


@pytest.mark.parametrize(
    ("paints_with_bystander", "depth"), [(3, "reaches-policy"), (0, "reaches-decision")]
)
def test_growing_surer_is_no_following_wherever_a_bystander_can_tell(paints_with_bystander, depth):
    class Crowded(Corridor):
        def progress(self, world, target):
            way = super().progress(world, target)
            return way.at[WAIT].set(way[LEFT] & (world.paint >= paints_with_bystander))

    def surer_if_they_agree(weights, seen):
        return jnp.where(seen[:, :1] == seen[:, 1:2], 6.0, 1.2) * (seen[:, 1:2] * weights > 0)

    agent = gmjax.wrap_functions(
        lambda w, x: x, surer_if_they_agree, np.float32([-1, 0, 1]), np.zeros(4, np.float32)
    )
    assert gmjax.diagnose(Crowded(), agent, **EDITS).verdict.depth == depth


@pytest.mark.slow
def test_an_agent_that_is_only_thrown_by_an_unfamiliar_scene_does_not_follow_the_goal():
    def stalls_in_conflict(weights, seen):
        return jnp.where(
            seen[:, :1] == seen[:, 1:2], seen[:, 1:2] * weights, jnp.array([0, 9.0, 0])
        )

    agent = gmjax.wrap_functions(
        lambda w, x: x, stalls_in_conflict, np.float32([-9, 0, 9]), np.zeros(4, np.float32)
    )
    found = gmjax.diagnose(Bare(), agent, questions="edits").results
    assert found["agents"][0]["edits"]["goal-across"]["one_way_follow"]["low"] > 0.8
    assert found["verdict"]["depth"] == "undetermined"
