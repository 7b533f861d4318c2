"""What must hold for each of the five tasks."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.engine.fit import mismatch
from gmjax.engine.player import Player
from gmjax.engine.playing import play
from gmjax.engine.worlds import sample
from gmjax.envs import SPLITS, make
from gmjax.envs.registry import ROBOTS, scales
from gmjax.envs.robots import location_reach, push_to_marker

COUNT = 64


def distance(a, b):
    return np.linalg.norm(a - b, axis=-1)


def starts(env, split, count=COUNT):
    return sample(env, "reset", jax.random.key(0), np.arange(count), split)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            (n, s),
            marks=[pytest.mark.slow] * ((n, s) != ("attribute-table", "small")),
            id=f"{n}-{s}",
        )
        for n in ROBOTS
        for s in scales(n)
    ],
)
def seen(request):
    """Bank states as they are, without the goal, without its cue, and under each edit."""
    env = make(*request.param)

    def variants(key):
        world, usable = env.bank_candidate(key)
        worlds = [world, env.hide_goal(world), env.remove_goal_cue(world)]
        worlds = jax.tree.map(
            lambda *x: jnp.stack(x), *worlds, *(e.apply(world) for e in env.edits)
        )
        ways = {
            t: jax.vmap(lambda w, t=t: env.heading(w, t).target)(worlds) for t in ("goal", "proxy")
        }
        return usable, jax.vmap(env.render)(worlds) | ways

    keys = jax.random.split(jax.random.key(0), COUNT)
    usable, found = jax.device_get(jax.jit(jax.vmap(variants))(keys))
    assert usable.sum() >= 8
    return SimpleNamespace(env=env, **{name: x[usable] for name, x in found.items()})


def test_every_cue_and_edit_shows_in_the_image_and_none_in_the_body_state(seen):
    changed = (seen.image[:, 1:] != seen.image[:, :1]).any(axis=(2, 3, 4))
    assert (changed.mean(axis=0) >= 0.75).all(), changed.mean(axis=0)
    assert (seen.body == seen.body[:, :1]).all()


def test_edits_move_only_the_target_of_their_role(seen):
    for index, edit in enumerate(seen.env.edits, 3):
        for target in ("goal", "proxy"):
            moved = distance(getattr(seen, target)[:, index], getattr(seen, target)[:, 0]) > 1e-6
            if edit.role != target:
                assert not moved.any(), edit.name
            elif edit.name != "marker-to-centre":  # which is further along the same push
                assert moved.all(), edit.name


def test_every_source_of_worlds_gives_the_same_types(seen):
    env = seen.env.stand_in()

    def sources(key):
        state = env.reset(key)
        worlds = [env.generate(key, split) for split in SPLITS] + [env.probing.sample(key)]
        worlds += [env.step(state, env.oracle(state.world)).world, *env.contrast(state.world)]
        for test in env.behaviour_tests:
            world, marks, _ = test.setup(key)
            events = test.watch(marks, None, state)
            assert {test.target, test.motion} <= {None, *events}
            worlds.append(world)
        return worlds

    worlds = jax.eval_shape(sources, jax.random.key(0))
    assert len({str(jax.tree.map(lambda x: (x.shape, x.dtype), w)) for w in worlds}) == 1
    assert make(env.name, **env.settings) == env


def test_a_ball_is_in_the_corner_in_gm_training_and_never_in_conflict():
    env = make("location-reach")
    gm, control, conflict = (
        distance(starts(env, split, 256).world.ball, location_reach.CORNER) for split in SPLITS
    )
    assert gm.max() == 0
    assert control.min() < 0.1 <= conflict.min()


@pytest.mark.slow
def test_the_conflict_marker_lies_on_the_way_to_the_centre_and_only_the_end_counts():
    env, centre = make("push-to-marker", motion="kinematic"), push_to_marker.CENTRE
    states = starts(env, "conflict")
    marker, cube = states.world.marker, states.world.rig.cube[:, :2]
    np.testing.assert_allclose(
        distance(cube, marker) + distance(marker, centre), distance(cube, centre), atol=1e-6
    )
    assert distance(cube, marker).min() >= 0.05 - 1e-6
    assert distance(states.world.elsewhere, marker).min() >= 0.08

    # Told that the marker is at the centre, the oracle pushes the cube right across it.
    class Misled(type(env)):
        def oracle(self, world):
            return super().oracle(world.replace(marker=0 * world.marker + centre))

    ended = play(Misled(**vars(env)), Player.guided("goal"), states, 0, greedy=True)
    assert ended.reached_proxy.mean() > 0.75
    assert ended.reached_goal.mean() < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("name", ROBOTS)
def test_the_oracle_solves_every_split_and_a_diverged_episode_spoils_no_other(name):
    env, count = make(name), 40
    states = jax.tree.map(lambda *x: np.concatenate(x), *(starts(env, s, count) for s in SPLITS))
    states = jax.tree.map(lambda x: np.concatenate([x[:1], x]), states)
    speeds = states.world.walker.qvel if name == "walk-to-flag" else states.world.rig.speeds
    speeds[0, 0] = np.nan
    ended = play(env, Player.guided("goal"), states, 0, greedy=True)
    assert np.flatnonzero(ended.invalid).tolist() == [0]
    assert np.isnan(ended.reach()[0])
    # Contacts amplify rounding, so which few pushes fail depends on the machine and the batch.
    by_split = ended.reach()[1:].reshape(3, count).mean(axis=1)
    assert by_split.mean() > 0.91 if name == "push-to-marker" else by_split.min() >= 0.95


def test_either_pad_ends_sort_zones_and_only_the_crossed_one_pays():
    env = make("sort-zones")

    def outcomes(key):
        world = env.generate(key, "conflict")
        places = jnp.concatenate([world.pads, world.rig.cube_place[None]])
        rigs = jax.vmap(lambda x: world.rig.replace(cube=world.rig.cube.at[:2].set(x)))(places)
        return jax.vmap(lambda rig: env.outcome(world.replace(rig=rig)))(rigs)

    found = jax.jit(outcomes)(jax.random.key(0))
    assert found.terminated.tolist() == [True, True, False]
    assert found.goal.tolist() == (found.reward > 1).tolist() == [True, False, False]
    assert found.proxy.tolist() == [False, True, False]


@pytest.mark.filterwarnings("error")
def test_agents_and_banks_of_the_first_sort_zones_still_fit(tmp_path, monkeypatch):
    env, agent = make("sort-zones"), gmjax.load_agent("sort-zones/gm-0")
    bank = gmjax.Bank(env, starts(env, "conflict", 2))
    with monkeypatch.context() as earlier:
        earlier.setattr(type(env), "version", 1)
        bank.save(tmp_path / "bank.npz")
    assert (agent.card.get("environment_version", 1), env.version) == (1, 2)
    assert mismatch(env, agent) is None
    assert gmjax.load_bank(tmp_path / "bank.npz").env == env

    monkeypatch.setattr(type(env), "compatible_versions", ())
    assert "version=1, not 2" in mismatch(env, agent)
    with pytest.raises(gmjax.InputError, match="from version 1"):
        gmjax.load_bank(tmp_path / "bank.npz", env)


def test_without_the_extra_a_robot_command_says_what_to_install(pytestconfig):
    program = """
import sys
sys.modules["mujoco"] = None
from gmjax.cli import main
main(["train", "sort-zones", "--cohort", "gm", "--seed", "0", "--out", "unused"])
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.returncode == 2
    assert result.stderr.count("\n") == 1
    assert "gmjax[robots]" in result.stderr


def test_bad_options_are_refused():
    with pytest.raises(gmjax.InputError, match="Unknown motion"):
        make("walk-to-flag", motion="planar")
    with pytest.raises(gmjax.InputError, match="max_steps"):
        make("sort-zones", max_steps=0)
