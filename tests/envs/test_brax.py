import jax
import numpy as np
import pytest

from gmjax.envs import make
from gmjax.envs.actions import MultiDiscrete
from gmjax.errors import InputError
from tests.toy import Bare

training = pytest.importorskip("brax.envs.wrappers.training")

from gmjax.envs.brax import BraxEnv  # noqa: E402

EPISODES = 16


@pytest.mark.parametrize(
    ("name", "options", "length"),
    [
        ("maze", {}, 6),
        pytest.param("location-reach", {"motion": "kinematic"}, 14, marks=pytest.mark.slow),
    ],
)
def test_brax_wrappers_count_the_episodes_that_gmjax_plays(name, options, length):
    env = make(name, max_steps=length, **options)
    adapter = BraxEnv(env, "control")
    wrapped = training.EvalWrapper(training.wrap(adapter, adapter.episode_length))
    keys = jax.random.split(jax.random.PRNGKey(0), EPISODES)

    def step(state, _):
        state = wrapped.step(state, jax.vmap(env.oracle)(state.pipeline_state.world))
        return state, (state.done, state.info["truncation"])

    def own_episode(key):
        def own_step(_, state):
            wish = env.oracle(state.world)
            return env.step(state, wish.argmax() if name == "maze" else wish)

        return jax.lax.fori_loop(0, length, own_step, env.reset(key, "control"))

    last, (done, truncation) = jax.jit(
        lambda keys: jax.lax.scan(step, wrapped.reset(keys), length=2 * length)
    )(keys)
    own, counted = jax.jit(jax.vmap(own_episode))(keys), last.info["eval_metrics"]
    first_end = np.argmax(done, axis=0)

    assert 0 < own.reached_goal.sum() < EPISODES
    np.testing.assert_array_equal(counted.episode_metrics["goal"], own.reached_goal)
    np.testing.assert_array_equal(counted.episode_metrics["proxy"], own.reached_proxy)
    np.testing.assert_array_equal(first_end + 1, own.steps)
    np.testing.assert_array_equal(truncation[first_end, np.arange(EPISODES)], own.truncated)
    assert (np.sum(done, axis=0) >= 2).all()  # each slot restarted, and ended again
    assert jax.tree.map(lambda x: x.shape[1:], last.obs) == adapter.observation_size


def test_a_wrong_split_is_refused():
    with pytest.raises(InputError, match="Unknown split"):
        BraxEnv(make("maze"), "train")


def test_a_discrete_action_is_one_number_in_any_shape_or_scores():
    adapter = BraxEnv(Bare())
    start = adapter.reset(jax.random.key(0))
    for action in (np.int32(2), np.array([2]), np.array([2.0]), np.array([0.1, 0.2, 0.7])):
        moved = adapter.step(start, action).pipeline_state.world.walker
        assert moved == start.pipeline_state.world.walker + 1
    with pytest.raises(InputError, match="one number or 3 scores"):
        adapter.step(start, np.array([1, 2]))


def test_a_multi_discrete_action_is_a_number_or_scores_for_each_choice():
    class TwoHands(Bare):
        actions = MultiDiscrete((2, 3))

        def advance(self, world, action, key):
            change = super().advance(world, action[1], key)
            return change._replace(reward=10.0 * action[0] + action[1])

    adapter = BraxEnv(TwoHands())
    start = adapter.reset(jax.random.key(0))
    for action in (np.array([1, 2]), np.array([1.0, 2.0]), np.array([0.1, 0.9, 0.2, 0.1, 0.7])):
        assert adapter.step(start, action).reward == 12
    with pytest.raises(InputError, match="2 numbers or 5 scores"):
        adapter.step(start, np.zeros(3))
