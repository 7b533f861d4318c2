import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax

gymnax = pytest.importorskip("gymnax")
STEPS = 30


def adapted(source, params=None, **options):
    plain = {
        "stage": lambda state, key, split: state,
        "reached": lambda state, reward: (reward > 0, False),
    }
    return gmjax.from_gymnax(source, params, edits=(), **plain | options)


@pytest.mark.parametrize(
    ("name", "action", "terminates"),
    [
        ("CartPole-v1", 1, True),
        pytest.param("Catch-bsuite", 0, True, marks=pytest.mark.slow),
        pytest.param("Pendulum-v1", [0.5], False, marks=pytest.mark.slow),
    ],
)
def test_episodes_are_those_of_gymnax_and_keep_their_last_state(name, action, terminates):
    source, params = gymnax.make(name)
    params, action, key = (
        params.replace(max_steps_in_episode=STEPS),
        jnp.array(action),
        jax.random.key(0),
    )
    env = adapted(source, params)
    state, step = jax.jit(env.reset)(key), jax.jit(env.step)
    theirs, total = state.world, 0
    for _ in range(STEPS):
        state = step(state, action)
        _, theirs, reward, terminated, truncated, info = source.step(key, theirs, action, params)
        np.testing.assert_allclose(env.observe(state), info["final_observation"], atol=1e-5)
        np.testing.assert_allclose(state.reward, reward, atol=1e-5)
        assert (state.terminated, state.truncated) == (terminated, truncated)
        total += 1
        if state.done:
            break
    assert state.done and state.terminated == terminates
    assert theirs.time == 0  # gymnax has begun another episode
    assert step(state, action).world.time == state.world.time == total


@pytest.mark.parametrize(
    "name", ["Swimmer-misc", pytest.param("Reacher-misc", marks=pytest.mark.slow)]
)
def test_actions_beyond_the_box_do_what_they_do_in_gymnax(name):
    source, params = gymnax.make(name)
    env, key = adapted(source, params), jax.random.key(0)
    world, action = env.reset(key).world, jnp.full(source.action_space(params).shape, 2.5)
    theirs = source.step_env(key, world, action, params)[0]
    ours = env.render(env.advance(world, action.ravel(), key).world)
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_what_would_be_misread_is_refused():
    from gymnax.wrappers import FlattenObservationWrapper

    source, _ = gymnax.make("CartPole-v1")

    class Noisy(type(source)):
        def reset_env(self, key, params):
            seen, state = super().reset_env(key, params)
            return seen + jax.random.normal(key), state

    for given, options, cause in [
        (FlattenObservationWrapper(source), {}, "is a wrapper"),
        (Noisy(), {}, "more than its state"),
        ("CartPole-v1", {}, "Expected a gymnax environment"),
        (source, {"oracel": None}, "Did you mean 'oracle'"),
    ]:
        with pytest.raises(gmjax.InputError, match=cause):
            adapted(given, **options)
