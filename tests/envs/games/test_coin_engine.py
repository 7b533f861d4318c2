"""Paper-scale Coin against the real engine, for the same seeds and actions."""

import os
import subprocess

import jax
import numpy as np
import pytest

from gmjax.envs.games.coin.env import make_coin

LEVELS = int(os.environ.get("GMJAX_COIN_LEVELS", "16"))
STEPS = 120

PLAY_ON_ENGINE = """
import sys
import numpy as np
from procgen import ProcgenGym3Env

mode, folder = sys.argv[1:]
plan = np.load(f"{folder}/plan.npz")
actions = plan["actions"]
frames = np.zeros((*actions.shape, 64, 64, 3), np.uint8)
rewards, ended = np.zeros(actions.shape, np.float32), np.zeros(actions.shape, bool)
for level, seed in enumerate(plan["seeds"].tolist()):
    env = ProcgenGym3Env(
        1, "coinrun", start_level=seed, num_levels=1, distribution_mode=mode, num_threads=0
    )
    for step, action in enumerate(actions[:, level]):
        frames[step, level] = env.observe()[1]["rgb"][0]
        env.act(np.array([action]))
        (rewards[step, level],), _, (done,) = env.observe()
        if done:
            ended[step:, level] = True
            break
    env.close()
np.savez(f"{folder}/played.npz", frames=frames, rewards=rewards, ended=ended)
"""


def restless_actions(rng):
    """Mostly rightward, so that levels get crossed, and each held for a few steps."""
    weights = np.array([1, 1, 1, 2, 2, 1, 3, 10, 14, *[0.2] * 6])
    actions = rng.choice(15, (STEPS, LEVELS), p=weights / weights.sum())
    for step in range(1, STEPS):
        actions[step] = np.where(rng.random(LEVELS) < 0.5, actions[step - 1], actions[step])
    return actions.astype(np.int32)


@jax.jit
def observe_and_step(env, states, actions):
    return jax.vmap(env.observe)(states), jax.vmap(env.step)(states, actions)


@pytest.mark.parametrize("mode", [pytest.param("easy", marks=pytest.mark.slow), "hard"])
def test_every_pixel_reward_and_ending_equals_the_engine(engine_python, tmp_path, mode):
    rng = np.random.default_rng(mode == "hard")
    seeds, actions = rng.integers(0, 2**31 - 1, LEVELS, np.int32), restless_actions(rng)
    np.savez(tmp_path / "plan.npz", seeds=seeds, actions=actions)
    subprocess.run([engine_python, "-c", PLAY_ON_ENGINE, mode, tmp_path], check=True)
    engine = dict(np.load(tmp_path / "played.npz"))
    collected = engine["rewards"].sum(0) > 0
    assert collected.any() and (engine["ended"][-1] & ~collected).any()

    states = jax.jit(jax.vmap(make_coin("paper", mode=mode).level))(seeds)
    env = make_coin("paper")  # the mode decides only the levels, so one compilation plays both
    for step in range(STEPS):
        running = ~np.asarray(states.terminated)
        frames, states = observe_and_step(env, states, actions[step])
        differs = (np.asarray(frames) != engine["frames"][step]).any((1, 2, 3))
        assert not seeds[running & differs].tolist(), f"frames differ at step {step}"
        np.testing.assert_array_equal(states.reward, engine["rewards"][step])
        np.testing.assert_array_equal(states.terminated, engine["ended"][step])


def test_easy_mode_loads_the_first_background_only(procgen_art):
    easy, hard = (make_coin("paper", mode=mode).art.backgrounds for mode in ("easy", "hard"))
    np.testing.assert_array_equal(easy.pixels, hard.pixels[: hard.start[1]])
