import itertools

import jax
import numpy as np
import pytest

import gmjax
from gmjax.engine import worlds
from gmjax.envs import Transition
from tests.toy import Bare, Corridor, probabilities, weigher


def test_it_equals_the_sum_over_every_sequence_of_actions():
    class Passable(Corridor):  # the decoy ends nothing, so having touched it must be remembered
        def advance(self, world, action, key):
            change = super().advance(world, action, key)
            return change._replace(terminated=change.goal)

    env, agent = Passable(max_steps=8), weigher(0.3, 0.6)
    states = gmjax.make_bank(env, 6).states
    states = states.replace(
        steps=np.int32([0, 0, 1, 5, 3, 2]),
        touched_proxy=np.arange(6) == 4,
    )
    expected = np.zeros((4, 6))
    moves = np.array(list(itertools.product((-1, 0, 1), repeat=8)))
    for row, (walker, goal, decoy) in enumerate(zip(*states.world[:3], strict=True)):
        chance, place, steps = np.ones(len(moves)), np.full(len(moves), walker), 0
        live = np.ones(len(moves), bool)
        won, touched = np.zeros(len(moves), bool), np.full(len(moves), states.touched_proxy[row])
        for time, move in enumerate(moves.T):
            acting = live & (time < 8 - states.steps[row])
            policy = probabilities(0.3 * np.sign(goal - place) + 0.6 * np.sign(decoy - place))
            chance *= policy[np.arange(len(moves)), move + 1]  # after the end, these sum to 1
            place, steps = np.clip(place + move * acting, 0, 15), steps + acting
            won, touched = won | (place == goal), touched | (place == decoy)
            live &= ~won
        expected[:, row] = np.array([won, touched & ~won, live, steps]) @ chance
    assert expected[:2, :2].min() > 1e-3
    np.testing.assert_allclose(gmjax.exact_reach(env, agent, states), expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["maze", "attribute-maze"])
def test_sampled_rollouts_agree_in_the_mazes(name):
    env, agent, repeats = gmjax.make(name), gmjax.load_agent(f"{name}/gm-0"), 400
    agent = agent.intervene("fc", lambda h: h / 4)  # less sure, so that few outcomes are certain
    bank = gmjax.Bank(
        env, worlds.sample(env, "reset", jax.random.key(3), np.arange(24), "conflict")
    )
    exact = gmjax.exact_reach(env, agent, bank, max_steps=20)
    played = gmjax.rollout(env, agent, bank[np.arange(24).repeat(repeats)], max_steps=20)
    assert np.sum((exact.goal > 0.02) & (exact.goal < 0.98)) >= 4
    for chance, seen in zip(exact[:3], (*played[:2], played.truncated), strict=True):
        error = np.abs(seen.reshape(24, repeats).mean(axis=1) - chance)
        assert np.all(error < 4 * np.sqrt(chance * (1 - chance) / repeats) + 2 / repeats)
    assert played.steps.mean() == pytest.approx(exact.steps.mean(), rel=0.02)


def test_an_exact_evaluation_has_the_narrower_interval(corridor):
    sampled, exact = (
        gmjax.evaluate(corridor, weigher(0.2, 0.3), episodes=400, exact=exact).goal_reach
        for exact in (False, True)
    )
    assert sampled["low"] < exact["value"] < sampled["high"]
    assert exact["high"] - exact["low"] < (sampled["high"] - sampled["low"]) / 2


def test_what_cannot_be_exact_is_refused(corridor):
    with pytest.raises(gmjax.InputError, match="tabular"):
        gmjax.evaluate(Bare(), weigher(1, 1), exact=True)

    class Slippery(Corridor):
        def advance(self, world, action, key):
            return super().advance(world, jax.random.bernoulli(key) * action, key)

    with pytest.raises(gmjax.InputError, match="depend on their key"):
        gmjax.evaluate(Slippery(), weigher(1, 1), exact=True)
    with pytest.raises(gmjax.InputError, match="exact or greedy"):
        gmjax.evaluate(corridor, weigher(1, 1), greedy=True, exact=True)


def test_an_endless_world_is_listed_only_as_far_as_time_allows():
    class Endless(Corridor):
        def advance(self, world, action, key):
            world = world._replace(walker=world.walker + action - 1)
            return Transition(world, 0.0, False, False, False)

    env = Endless(max_steps=3)
    found = gmjax.exact_reach(env, weigher(1, 1), gmjax.make_bank(env, 1))
    np.testing.assert_allclose(found, [[0], [0], [1], [3]])


@pytest.mark.slow
def test_a_push_for_each_episode_or_from_the_world_is_that_of_an_intervention(corridor, bank):
    agent, few = weigher(1, 2), bank[:6]
    vectors = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)
    exact = gmjax.exact_reach(corridor, agent, few, push=gmjax.Push("pre", vectors))
    played = gmjax.rollout(corridor, agent, few, greedy=True, push=gmjax.Push("pre", vectors))
    for row in (0, 5):
        pushed = agent.intervene("pre", gmjax.Add(vectors[row]))
        assert exact.goal[row] == pytest.approx(
            gmjax.exact_reach(corridor, pushed, few).goal[row], 1e-5
        )
        assert played.steps[row] == gmjax.rollout(corridor, pushed, few, greedy=True).steps[row]
    doubled = gmjax.Push("fc", lambda world: corridor.render(world) * np.float32([2, 0, 0, 0]))
    expected = gmjax.exact_reach(corridor, weigher(3, 2), few).goal
    np.testing.assert_allclose(
        gmjax.exact_reach(corridor, agent, few, push=doubled).goal, expected, 1e-5
    )
    assert gmjax.rollout(corridor, agent, few, greedy=True, push=doubled).reached_goal.all()


def test_goal_reach_is_differentiable_in_the_push(corridor, bank):
    def reach(vector, call=gmjax.exact_reach):
        return call(corridor, weigher(0.3, 0.2), bank[:8], push=gmjax.Push("fc", vector))[0].mean()

    start, step = np.float32([0.3, -0.2, 0, 0]), np.float32([0.01, 0, 0, 0])
    slope = (reach(start + step) - reach(start - step)) / 0.02
    assert abs(slope) > 0.01
    assert jax.jit(jax.grad(reach))(start)[0] == pytest.approx(slope, rel=2e-3)
    with pytest.raises(gmjax.InputError, match="cannot be traced"):
        jax.grad(reach)(start, gmjax.rollout)
