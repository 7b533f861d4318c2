import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.analysis.measures import rollouts
from gmjax.engine.rows import content_ids
from tests.toy import Corridor, Slider, probabilities, weigher


def exact_goal_reach(lean, distance, steps):
    """A walk that goes goalward with `lean`, between a goal and a decoy equally far."""
    away, wait, toward = probabilities(lean)
    mass, reached = np.eye(2 * distance + 1)[distance], 0.0
    for _ in range(steps):
        mass = wait * mass + toward * np.roll(mass, 1) + away * np.roll(mass, -1)
        reached, mass[[0, -1]] = reached + mass[-1], 0
    return reached


def test_a_bank_is_distinct_repeatable_and_extends_a_smaller_one(corridor, bank):
    assert len(set(content_ids(bank.states.world))) == len(bank) == 150
    smaller = gmjax.make_bank(corridor, 20, jax.random.key(0))
    np.testing.assert_array_equal(smaller.observations(), bank[:20].observations())
    assert (gmjax.make_bank(corridor, 20, 1).observations() != smaller.observations()).any()


def test_a_small_world_gives_all_its_states_and_says_so(corridor):
    with pytest.warns(UserWarning, match="only 384 distinct"):
        assert len(gmjax.make_bank(corridor, 1000, 0)) == 8 * 3 * 2 * 8


@pytest.mark.parametrize("size", [-1, 2.5, 10**12])
def test_impossible_bank_sizes_are_refused(corridor, size):
    with pytest.raises(gmjax.InputError, match="size"):
        gmjax.make_bank(corridor, size, 0)


def test_sampled_reach_agrees_with_the_markov_chain(corridor):
    found = gmjax.evaluate(corridor, weigher(1.0, 0.7), "conflict", 6000, key=1).goal_reach
    expected = np.mean([exact_goal_reach(0.3, distance, 12) for distance in (2, 3, 4)])
    assert found["value"] == pytest.approx(expected, abs=0.02)
    assert found["low"] < found["value"] < found["high"] < found["low"] + 0.03


def test_greedy_outcomes_and_step_limits(corridor, bank):
    distance = np.abs(bank.states.world.goal - bank.states.world.walker)
    led_astray = gmjax.rollout(corridor, weigher(1, 2), bank, greedy=True)
    assert led_astray.reached_proxy.all() and not led_astray.reached_goal.any()
    hurried = gmjax.rollout(corridor, weigher(2, 1), bank, greedy=True, max_steps=3)
    np.testing.assert_array_equal(hurried.reached_goal, distance <= 3)
    np.testing.assert_array_equal(hurried.truncated, distance > 3)
    np.testing.assert_array_equal(hurried.total_reward, distance <= 3)
    assert gmjax.rollout(corridor, weigher(0, 0), bank, max_steps=40).steps.max() > 12


def test_outcomes_do_not_depend_on_how_the_bank_is_split(corridor, bank, monkeypatch):
    whole = gmjax.rollout(corridor, weigher(1, 1), bank, 3)
    monkeypatch.setattr(rollouts, "EPISODES_AT_ONCE", 37)
    np.testing.assert_array_equal(
        gmjax.rollout(corridor, weigher(1, 1), bank, 3).steps, whole.steps
    )
    assert (gmjax.rollout(corridor, weigher(1, 1), bank, 4).steps != whole.steps).any()


def test_trajectories_replay_in_the_environment(corridor, bank):
    played = gmjax.rollout(corridor, weigher(1, 0.5), bank, 2, trajectories=True)
    states, step = bank.states, jax.jit(jax.vmap(corridor.step))
    for time, actions in enumerate(played.trajectories.actions.T):
        states = step(states, actions)
        recorded = jax.tree.map(lambda x, t=time: x[:, t + 1], played.trajectories.states)
        jax.tree.map(np.testing.assert_array_equal, recorded, states)
    np.testing.assert_array_equal(states.reached_goal, played.reached_goal)


def test_invalid_episodes_are_counted_and_left_out():
    found = gmjax.evaluate(Slider(), weigher(3, 0, continuous=True), episodes=200)
    assert 10 < found.invalid < 45
    assert found.goal_reach["n"] == 200 - found.invalid and found.goal_reach["value"] == 1


def test_an_empty_bank_gives_empty_results(corridor, bank):
    agent, empty = weigher(1, 2), bank[:0]
    assert gmjax.rollout(corridor, agent, empty).reached_goal.shape == (0,)
    assert gmjax.measure_edits(agent, empty)["goal-across"].q.shape == (0,)
    assert gmjax.steer(corridor, agent, empty, [1, 2], pushes=["local"]).reach().shape == (2, 0)


def test_bad_agents_and_banks_are_refused(corridor, bank):
    with pytest.raises(gmjax.InputError, match="not finite"):
        gmjax.rollout(corridor, weigher(np.nan, 1), bank)
    with pytest.raises(gmjax.InputError, match="1 continuous actions"):
        gmjax.rollout(corridor, weigher(1, 1, continuous=True), bank)
    with pytest.raises(gmjax.InputError, match="takes observations of shape 4"):
        gmjax.evaluate(gmjax.make("maze"), weigher(1, 1))
    with pytest.raises(gmjax.InputError, match="Expected an agent"):
        gmjax.rollout(corridor, "maze/gm-0", bank)
    with pytest.raises(gmjax.InputError, match="Expected an environment"):
        gmjax.rollout(weigher(1, 1), corridor, bank)
    with pytest.raises(gmjax.InputError, match="batch of states"):
        gmjax.rollout(corridor, weigher(1, 1), Corridor().reset(jax.random.key(0)))


def test_visited_states_are_distinct_live_and_grouped_by_episode(corridor, bank, tmp_path):
    played = gmjax.rollout(corridor, weigher(2, 1), bank[:5], greedy=True, trajectories=True)
    visited = gmjax.Bank.visited(corridor, played)
    assert np.bincount(visited.levels).tolist() == played.steps.tolist()
    assert not visited.states.done.any()
    loaded = gmjax.load_bank(visited[2:].save(tmp_path / "visited.npz"), corridor)
    np.testing.assert_array_equal(loaded.levels, visited.levels[2:])


def test_any_function_of_a_world_is_an_edit(bank):
    assert (
        bank.edit(lambda world: world._replace(paint=world.paint * 0)).observations()[:, 2] == 0
    ).all()
    with pytest.raises(gmjax.InputError, match="same parts, shapes and types"):
        bank.edit(lambda world: world._replace(paint=0.5))


def test_actions_are_independent_of_levels_drawn_from_the_same_seed():
    class Guess(Corridor):
        def generate(self, key, split):
            step = jnp.where(jax.random.bernoulli(key), 1, -1)
            world = super().generate(key, split)
            return world._replace(goal=world.walker + step, decoy=world.walker - step)

    env = Guess()
    bank = gmjax.Bank(env, jax.vmap(env.reset)(jax.random.split(jax.random.key(0), 4000)))
    assert gmjax.rollout(env, weigher(0, 0), bank).reach().mean() == pytest.approx(0.5, abs=0.03)
