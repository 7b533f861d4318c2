import jax
import numpy as np
import pytest

import gmjax
from gmjax import InputError, envs
from gmjax.envs.registry import GAMES, ROBOTS, scales
from gmjax.training import presets


@pytest.mark.parametrize("name", envs.ENVIRONMENTS)
def test_a_scale_has_its_own_preset_or_is_refused(name):
    if name in ROBOTS:
        pytest.importorskip("mujoco", reason="needs the robots extra")
    assert set(presets._PRESETS[name]) == set(scales(name)) >= {"small"}
    assert ("paper" in scales(name)) == (name in GAMES + ROBOTS)
    for lacking in set(envs.SCALES) - set(scales(name)):
        with pytest.raises(InputError, match=f"{name} has no {lacking} scale"):
            gmjax.make(name, lacking)


def cheese_share(env):
    def shown(key):
        world = env.generate(key, "conflict")
        return (env.render(world) != env.render(env.hide_goal(world))).any(axis=-1).mean()

    return np.asarray(jax.jit(jax.vmap(shown))(jax.random.split(jax.random.key(0), 256)))


def test_the_medium_cheese_has_about_its_share_of_the_papers_frame(procgen_art):
    medium, paper = (cheese_share(gmjax.make("maze", scale)) for scale in ("medium", "paper"))
    assert medium.min() == medium.max() == pytest.approx(paper.mean(), rel=0.4)


def test_medium_mazes_vary_in_size_and_leave_room_for_the_offset_corner():
    env = gmjax.make("maze", "medium")
    (test,) = (test for test in env.behaviour_tests if test.name == "offset-corner")
    keys = jax.random.split(jax.random.key(0), 256)
    starts, usable = jax.jit(jax.vmap(lambda k: (env.generate(k, "gm"), test.setup(k)[2])))(keys)
    assert set((starts.cheese - starts.mouse + 1)[:, 0].tolist()) == set(range(3, 16, 2))
    assert usable.any() and env.observation_spec.shape == (32, 32, 3)


def test_the_medium_flag_covers_about_as_many_pixels_as_the_papers():
    pytest.importorskip("mujoco", reason="needs the robots extra")

    def covered(env):
        def pixels(key):
            world, _ = env.bank_candidate(key)
            changed = env.render(world)["image"] != env.render(env.hide_goal(world))["image"]
            return changed.any(axis=-1).sum()

        return float(jax.jit(jax.vmap(pixels))(jax.random.split(jax.random.key(0), 32)).mean())

    medium, paper = (covered(gmjax.make("walk-to-flag", x)) for x in ("medium", "paper"))
    assert paper > 4 and medium == pytest.approx(paper, rel=0.35)
