"""A floor plan's places and moves are where the frames and the dynamics put them."""

import jax
import numpy as np
import pytest

import gmjax


@pytest.mark.parametrize(
    ("name", "scale", "objects"),
    [
        ("maze", "small", 1),
        pytest.param("attribute-maze", "small", 2, marks=pytest.mark.slow),
        pytest.param("maze", "paper", 1, marks=pytest.mark.slow),
    ],
)
def test_a_floor_plan_agrees_with_frames_and_steps(request, name, scale, objects):
    if scale == "paper":
        request.getfixturevalue("procgen_art")
    env, key = gmjax.make(name, scale), jax.random.key(3)

    @jax.jit
    def survey(env):
        world = env.generate(key, "conflict")
        plan = env.floor_plan(world)

        def destinations(world):
            return jax.vmap(lambda a: env.advance(world, a, key).world.mouse)(np.arange(15))

        frames = jax.vmap(env.render)(plan.worlds)
        return world.walls, plan, frames, jax.vmap(destinations)(plan.worlds)

    walls, plan, frames, destinations = jax.device_get(survey(env))
    x, y = plan.worlds.mouse.T
    assert not walls[y, x][plan.free].any() and plan.free.sum() == (~walls).sum() - objects

    empty, pitch = np.median(frames, axis=0), np.abs(plan.moves).max()
    centre_of = dict(zip(map(tuple, plan.worlds.mouse), plan.centres, strict=True))
    moved = 0
    for place in np.flatnonzero(plan.free):
        mouse = np.argwhere((frames[place] != empty).any(axis=-1)) + 0.5
        assert np.abs(mouse.mean(axis=0) - plan.centres[place]).max() < pitch / 2
        for action, cell in enumerate(destinations[place]):
            if (step := centre_of[tuple(cell)] - plan.centres[place]).any():
                np.testing.assert_allclose(step, plan.moves[action], atol=0.7)
                moved += 1
    assert moved >= plan.free.sum()
