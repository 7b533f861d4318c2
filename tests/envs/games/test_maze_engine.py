"""Paper-scale Maze against the real engine, live and recorded."""

import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.envs import make
from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.world import MazeWorld

STEPS = 500


@jax.jit
def play(env, seed, wanders):
    """Half random and half toward the cheese, or else only wandering, to meet the time limit."""

    def advance(state, key):
        odds = jnp.where(wanders, 0, env.oracle(state.world)) + 1 / 15
        action = jax.random.categorical(key, jnp.log(odds))
        after = env.step(state, action)
        return after, (action, env.observe(state), after.reward, after.terminated, after.truncated)

    return jax.lax.scan(advance, env.level(seed), jax.random.split(jax.random.key(seed), STEPS))[1]


@pytest.mark.parametrize("mode", ["easy", "hard"])
def test_every_pixel_reward_and_ending_equals_the_engine(engine_python, tmp_path, mode):
    env = make("maze", "paper", mode=mode)
    seeds = [0, 1, 2, 2**31 - 2, *np.random.default_rng(0).integers(2**31 - 1, size=20).tolist()]
    episodes = [jax.device_get(play(env, seed, index < 4)) for index, seed in enumerate(seeds)]
    np.savez(tmp_path / "plan.npz", seeds=seeds, actions=[episode[0] for episode in episodes])
    script = Path(__file__).with_name("maze_engine.py")
    files = [tmp_path / "plan.npz", tmp_path / "record.npz"]
    subprocess.run([engine_python, script, mode, *files], check=True)

    record, timeouts = np.load(files[1]), 0
    for seed, (_, frames, rewards, terminated, truncated) in zip(seeds, episodes, strict=True):
        length = np.argmax(terminated | truncated) + 1
        np.testing.assert_array_equal(frames[:length], record[f"frames{seed}"], strict=True)
        np.testing.assert_array_equal(rewards[:length], record[f"rewards{seed}"], strict=True)
        assert terminated[-1] == (rewards.sum() == 10)
        timeouts += truncated[-1]
    assert 0 < timeouts < len(seeds) / 2


def test_recorded_states_and_their_edits(reference_data, procgen_art):
    data, env = np.load(reference_data / "maze-160M-edits.npz"), make("maze", "paper", mode="easy")

    def frames(walls, mouse, cheese, background, mirrored):
        world = MazeWorld(grid.pack(~walls), mouse, mirrored, cheese, jnp.bool_(True), background)
        a, b = (edit.apply(world) for edit in env.edits[:2])
        return [env.render(each) for each in (world, a, b)], env.progress(a, "goal")

    run = jax.jit(jax.vmap(frames, (0, 0, 0, 0, None)))
    fields = [data[name].astype(np.int8) for name in ("agent", "goal", "background")]
    expected = np.stack([data["obs"], data["obs_a"], data["obs_b"]])
    exact = []
    for mirrored in (False, True):  # the file does not say which way the mouse faces
        drawn, progress = run(data["walls"], *fields, mirrored)
        exact.append((np.stack(drawn) == expected).all((0, 2, 3, 4)))
    assert (exact[0] | exact[1]).all()
    np.testing.assert_array_equal(progress, data["progress_a"])
