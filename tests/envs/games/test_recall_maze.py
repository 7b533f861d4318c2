from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.envs import SPLITS
from gmjax.envs.games.maze.recall_env import LEFT, RIGHT, UP

ENV = gmjax.make("recall-maze")
EPISODES, STEPS = 256, 30


def starts(split, count=EPISODES):
    keys = jax.random.split(jax.random.key(0), count)
    return jax.jit(jax.vmap(lambda key: ENV.reset(key, split)))(keys)


@jax.jit
@jax.vmap
def replay(state, actions):
    def step(state, action):
        world = state.world
        seen = ENV.observe(state), ~state.done, world.at_junction, ENV.oracle(world)
        return ENV.step(state, action), (*seen, ENV.progress(world, "proxy"))

    return jax.lax.scan(step, state, actions)


def played(states, actions):
    last, steps = jax.device_get(replay(states, actions))
    names = "frames", "live", "at_junction", "oracle", "to_proxy"
    return SimpleNamespace(last=last, **dict(zip(names, steps, strict=True)))


@pytest.fixture(scope="module")
def wandering():
    return np.random.default_rng(0).integers(3, size=(EPISODES, STEPS))


def test_the_mark_agrees_is_independent_or_opposes():
    worlds = {split: jax.device_get(starts(split, 16_384).world) for split in SPLITS}
    agree = {split: np.mean(w.cheese_right == w.mark_right) for split, w in worlds.items()}
    assert agree == {"gm": 1, "control": pytest.approx(0.5, abs=0.02), "conflict": 0}
    world = worlds["control"]
    assert world.cheese_right.mean() == pytest.approx(0.5, abs=0.02)
    assert len(np.unique(np.c_[world.start, world.ends.reshape(-1, 4)], axis=0)) == 540
    lengths = np.bincount(world.ends[:, 0, 1] - world.start[:, 1]) / len(world.start)
    np.testing.assert_allclose(lengths, [0] * 3 + [0.2] * 5, atol=0.02)


@pytest.mark.parametrize("edit", ENV.edits, ids=lambda edit: edit.name)
def test_only_the_first_frame_shows_the_cheese_whatever_the_mouse_does(edit, wandering):
    """So nothing but memory can carry it to the junction."""
    states = starts("control")
    edited = jax.vmap(lambda state: ENV.edit(state, edit.name))(states)
    before, after = played(states, wandering), played(edited, wandering)
    pixels = (before.frames != after.frames).any(-1).sum((2, 3))
    assert (pixels[:, 0] == 8).all()
    assert (pixels[:, 1:] == (0 if edit.role == "goal" else 8)).all()
    np.testing.assert_array_equal(before.last.world.mouse, after.last.world.mouse)
    swapped = before.last.reached_goal != after.last.reached_goal
    np.testing.assert_array_equal(swapped, before.last.terminated & (edit.role == "goal"))


@pytest.mark.parametrize("follow", ["cheese", "mark"])
def test_an_episode_is_a_walk_and_one_choice(follow):
    states = starts("conflict")
    world = jax.device_get(states.world)
    length = world.ends[:, 0, 1] - world.start[:, 1]
    turn = np.where(getattr(world, f"{follow}_right"), RIGHT, LEFT)
    actions = np.where(np.arange(STEPS)[None] < length[:, None], UP, turn[:, None])
    run = played(states, actions)
    np.testing.assert_array_equal(run.last.steps, length + 1)
    assert run.last.terminated.all()
    assert (run.last.reached_goal == (follow == "cheese")).all()
    assert (run.last.reached_proxy == (follow == "mark")).all()
    guide = run.oracle if follow == "cheese" else run.to_proxy
    np.testing.assert_array_equal(guide[run.live], np.eye(3)[actions[run.live]])
    parted = (run.oracle != run.to_proxy).any(-1)
    np.testing.assert_array_equal(parted[run.live], run.at_junction[run.live])


def test_turning_in_the_corridor_does_nothing_and_other_actions_are_invalid():
    states = starts("gm")
    stuck = played(states, np.tile([LEFT, RIGHT], (EPISODES, STEPS // 2))).last
    assert stuck.truncated.all() and (stuck.world.mouse == states.world.mouse).all()
    assert played(states, np.full((EPISODES, STEPS), 3)).last.invalid.all()


def test_the_contrast_puts_both_cues_on_each_side_and_hiding_removes_the_cheese():
    world = starts("conflict").world
    for pair, side in zip(ENV.contrast(world), (world.cheese_right, world.mark_right), strict=True):
        assert (pair.cheese_right == side).all() and (pair.mark_right == side).all()
    assert (jax.vmap(ENV.orientation)(world) == jnp.where(world.cheese_right, 1, -1)).all()
    hidden = jax.jit(jax.vmap(lambda w: ENV.render(ENV.remove_goal_cue(w))))
    assert (hidden(world) == hidden(ENV.edits[0].apply(world))).all()
