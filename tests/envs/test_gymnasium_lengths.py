"""Long episodes of a Gymnasium task: what they cost, and that their states can be stored."""

import collections
import shutil

import jax
import numpy as np
import pytest

import gmjax
from gmjax import InputError
from gmjax.envs.adapters.gymnasium import history
from gmjax.runtime.backend import size_in_bytes
from gmjax.training import TrainConfig, train
from tests.conftest import ROOT
from tests.envs.test_gymnasium import (
    Line,
    Recorder,
    adapted,
    by_hand,
    follower,
    row,
    spaces,
    starts,
    to_lamp,
)

RELEASE = ROOT / "tests" / "formats" / "7f23d67"


def test_a_state_is_as_small_whatever_the_time_limit():
    def size(max_steps):
        env = adapted(
            lambda: Recorder(spaces.Box(-1, 1, (17,))),
            apply=lambda env: None,
            stage=lambda *_: None,
            observe=lambda env: env.seen,
            reached=lambda *_: (False, False),
            max_steps=max_steps,
        )
        return size_in_bytes(jax.eval_shape(env.reset, jax.random.key(0)))

    assert size(10) == size(1000) == size(1_000_000) < 512


def test_a_long_episode_is_played_read_and_edited_in_linear_time():
    counts = collections.Counter()
    env = adapted(
        lambda: Line(slip=True, tally=lambda event: counts.update([event])),
        stage=lambda env, rng, split: vars(env).update(food=-1000, lamp=1000),
        layout=lambda env: env.at,
        max_steps=400,
    )
    bank = gmjax.Bank(env, starts(env, 1))
    counts.clear()
    played = gmjax.rollout(env, follower(2), bank, trajectories=True)
    assert counts["step"] == played.steps[0] == 400
    visited = gmjax.Bank.visited(env, played)  # which reads each state's layout
    assert counts["step"] < 2 * 400 + 32 * 32
    counts.clear()
    edited = visited[100:].edit("to-lamp").observations()
    np.testing.assert_array_equal(edited, visited[100:].observations()[:, [0, 2, 2]])
    assert counts["step"] <= 400 or env._host.pool.shortcuts.copy_from > 100


def walked(env, states, actions):
    def step(states, action):
        return jax.vmap(env.step, (0, None))(states, action), None

    return jax.lax.scan(step, states, np.array(actions))[0]


@pytest.mark.parametrize("workers", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_states_of_long_episodes_are_replayed_saved_and_loaded(tmp_path, workers):
    def far(env, rng, split):
        env.food, env.lamp = -500, int(rng.integers(400, 500))

    env, actions = adapted(lambda: Line(slip=True), stage=far, max_steps=99), [1] * 63
    first = starts(env, 3)
    bank = gmjax.Bank(env, walked(env, first, actions)).edit("to-lamp")  # the 64th move
    bank.save(tmp_path / "bank.npz")
    history._database.cache_clear()  # as in another process
    other = adapted(lambda: Line(slip=True), stage=far, max_steps=200, workers=workers)
    with pytest.raises(InputError, match=r"another process.*Bank\.save"):
        other.step(row(bank.states, 0), 1)
    last = walked(other, gmjax.load_bank(tmp_path / "bank.npz", other).states, [0] * 40)
    assert len(other._host._workers) == (workers if workers > 1 else 0)
    other.close()
    for i in range(3):
        real = by_hand(lambda: Line(slip=True), row(first, i), stage=far)
        for time, action in enumerate([*actions, *[0] * 40]):
            if time == len(actions):
                to_lamp(real)
            real.step(action)
        np.testing.assert_array_equal(last.world.observation[i], real.observe())


def test_a_bank_of_release_7f23d67_opens_whole():
    env = adapted(max_steps=80)
    bank = gmjax.load_bank(RELEASE / "gymnasium-bank.npz", env)
    assert bank.states.world.length.tolist() == [41] * 3
    after = jax.vmap(env.step, (0, None))(bank.states, 1)
    lamps = [by_hand(Line, row(bank.states, i)).lamp for i in range(3)]
    np.testing.assert_array_equal(after.world.observation, [[1, lamp, lamp] for lamp in lamps])


@pytest.mark.slow
def test_a_run_that_release_7f23d67_began_resumes_in_the_middle_of_its_episodes(tmp_path):
    env = adapted(lambda: Line(slip=True), max_steps=200, stage=lambda env, rng, split: None)
    config = TrainConfig(480, envs=4, rollout=40, minibatches=1, level_pool=4, snapshots=0)
    config = config.replace(optimizer="adam", network={"hidden": [2], "width": 2})
    folder = shutil.copytree(RELEASE / "gymnasium-run", tmp_path / "run")
    assert not train(env, "gm", 0, folder, config, minutes=1e-6).finished
    assert np.load(folder / "checkpoint.npz")["learner/states/world/length"].max() > 64
    history._database.cache_clear()  # as in another process
    logits = train(env, "gm", 0, folder, config).agent.policy(np.eye(3, dtype=np.float32)).logits
    np.testing.assert_allclose(logits, np.load(RELEASE / "gymnasium-run-logits.npy"), atol=1e-5)


@pytest.mark.slow
def test_visited_states_are_diagnosed_however_late_in_their_episodes():
    def far(env, rng, split):
        env.lamp = int(rng.integers(30, 34))
        env.food = env.lamp if split == "gm" else -env.lamp

    env = adapted(stage=far, max_steps=24)
    played = gmjax.rollout(env, follower(2), gmjax.make_bank(env, 4), trajectories=True)
    bank, sizes = gmjax.Bank.visited(env, played), gmjax.Sizes(untrained=1)
    assert bank.states.steps.max() == 23
    found = gmjax.diagnose(env, follower(2), bank=bank, questions=["edits"], sizes=sizes)
    assert found.results["agents"][0]["edits"]["to-lamp"]["kl"]["value"] == 0
