import jax
import numpy as np
import pytest

from gmjax.training import experience
from tests.training.toys import Clock, Place, linear_agent

NEVER_STOP, ALWAYS_STOP = [50, 0], [0, 50]


@jax.jit(static_argnames=("envs", "length"))
def play(env, agent, pool, envs, length):
    first = jax.tree.map(lambda leaf: leaf[-envs:], pool)
    states = jax.vmap(env.start)(first, jax.random.split(jax.random.key(0), envs))
    return experience.collect(env, agent, states, pool, length, jax.random.key(1))[1]


def numbered_levels(count):
    return Place(np.arange(count, dtype="f4"), np.zeros(count, "f4"))


def random_rollout(seed, length=12, envs=5):
    random = np.random.default_rng(seed)
    ending = random.choice(4, (length, envs), p=[0.7, 0.12, 0.12, 0.06])
    played = np.ones((length, envs), bool)
    for t in range(1, length):
        played[t] = ending[t - 1] != 2
        ending[t] *= played[t]
    return experience.Rollout(*[None] * 12)._replace(
        value=random.normal(size=played.shape).astype("f4"),
        reward=random.normal(size=played.shape).astype("f4") * played,
        played=played,
        terminated=ending == 1,
        truncated=ending == 2,
        invalid=ending == 3,
    )


def test_every_episode_gets_a_new_level_and_a_clean_slate():
    agent = linear_agent(np.zeros((2, 3)), [*NEVER_STOP, 0])
    pool = jax.jit(experience.make_levels, static_argnums=(1, 2, 3))(
        Clock(2), "control", 64, 0, jax.random.key(0)
    )
    rollout = jax.device_get(play(Clock(2), agent, pool, envs=1, length=150))
    played = rollout.played[:, 0]
    level, time = rollout.observation[played, 0].T
    assert played.sum() == 100 and rollout.truncated.sum() == 50
    assert len(set(level)) == 50
    assert time.tolist() == [0, 1] * 50
    assert rollout.length[played, 0].tolist() == [1, 2] * 50


def test_reach_flags_clear_at_a_restart():
    pool = Place(np.zeros(64, "f4"), np.tile(np.float32([5, 0]), 32))  # only time 0 can reach
    agent = linear_agent(np.zeros((2, 3)), [*ALWAYS_STOP, 0])
    rollout = play(Clock(2), agent, pool, envs=1, length=150)
    assert rollout.played.all()
    assert rollout.reached_goal[:, 0].tolist() == [True, False] * 75


def test_slots_that_restart_together_take_different_levels():
    agent = linear_agent(np.zeros((2, 3)), [*ALWAYS_STOP, 0])
    rollout = play(Clock(2), agent, numbered_levels(12), envs=4, length=5)
    assert rollout.observation[1:, :, 0].ravel().tolist() == [*range(12), *range(4)]


def test_a_timeout_bootstraps_from_the_final_frame():
    # V = 1 + 9 * level + time: 1 at the start, 2 at the final frame, and 10 after the reset.
    agent = linear_agent([[0, 0, 9], [0, 0, 1]], [*NEVER_STOP, 1])
    rollout = play(Clock(1), agent, Place(np.float32([1, 0]), np.zeros(2, "f4")), envs=1, length=3)
    assert rollout.value[:, 0].tolist() == [1, 2, 10]
    assert rollout.played[:, 0].tolist() == [True, False, True]
    for later_reward in (0, 100):
        rollout = rollout._replace(reward=np.float32([[0], [0], [later_reward]]))
        advantage = jax.jit(experience.advantages)(rollout, np.float32([11]), 0.9, 0.95)
        assert advantage[0, 0] == pytest.approx(0.8)


@pytest.mark.parametrize("seed", range(5))
def test_advantages_and_masks_match_their_definitions(seed):
    rollout, last, discount, lam = random_rollout(seed), np.ones(5, "f4"), 0.9, 0.8
    got = np.asarray(jax.jit(experience.advantages)(rollout, last, discount, lam))
    usable = np.asarray(jax.jit(experience.usable_steps)(rollout))
    value = np.vstack([rollout.value, last]).astype("f8")
    for t, slot in np.ndindex(got.shape):
        end = next((k for k in range(t, 12) if rollout.done[k, slot]), 11)
        assert usable[t, slot] == (rollout.played[t, slot] and not rollout.invalid[end, slot])
        if usable[t, slot]:
            k = np.arange(t, end + 1)
            following = value[k + 1, slot] * ~rollout.terminated[k, slot]
            deltas = rollout.reward[k, slot] + discount * following - value[k, slot]
            expected = np.sum((discount * lam) ** (k - t) * deltas)
            assert got[t, slot] == pytest.approx(expected, abs=1e-5)


def test_rewards_are_divided_by_the_deviation_of_all_returns_so_far():
    scale, total, seen = experience.RewardScale.initial(5), np.zeros(5), []
    for rollout in map(random_rollout, range(3)):
        scale, rewards = jax.jit(experience.normalize_rewards)(scale, rollout, rollout.played, 0.9)
        for reward, done, played in zip(rollout.reward, rollout.done, rollout.played, strict=True):
            total = 0.9 * total + reward
            seen += list(total[played])
            total[done] = 0
        np.testing.assert_allclose(rewards, rollout.reward / np.std(seen), rtol=1e-4)


def test_a_fixed_set_of_levels_is_the_same_for_every_key():
    make = jax.jit(experience.make_levels, static_argnums=(1, 2, 3))
    first, second = (make(Clock(2), "gm", 200, 7, jax.random.key(k)).level for k in (0, 1))
    assert first.tolist() != second.tolist()
    assert len(set(first.tolist())) == 7 and set(first.tolist()) == set(second.tolist())
