"""The staged scenes of the arm tasks, held to their definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.analysis.measures.rollouts import recorded
from gmjax.engine.player import Player
from gmjax.engine.playing import play
from gmjax.envs import make
from gmjax.envs.robots import location_reach, panda, push_to_marker
from gmjax.envs.robots.geometry import distance_to_segment
from gmjax.envs.robots.push_to_marker import CENTRE

PUSH, REACH = (make(name, motion="kinematic") for name in ("push-to-marker", "location-reach"))
KEYS = jax.random.split(jax.random.key(0), 64)


def named(env, name):
    return next(test for test in env.behaviour_tests if test.name == name)


def usable(setup, count=64):
    *found, kept = jax.device_get(jax.jit(jax.vmap(setup))(jax.random.split(KEYS[0], count)))
    assert kept.sum() >= 8
    return jax.tree.map(lambda x: x[kept], found)


def staged(env, name):
    return usable(named(env, name).setup)


def distance(a, b=0):
    return np.linalg.norm(a - b, axis=-1)


def off_way(place, start, end):
    return jax.jit(jax.vmap(distance_to_segment, (0, 0, None)))(place, start, end)


def degrees_off_way(world, place):
    way, there = ((x - world.rig.cube[:, :2]) @ np.array([1, 1j]) for x in (CENTRE[None], place))
    return np.angle(there / way, deg=True)


@pytest.mark.parametrize(
    ("name", "shown", "shift"),
    [("camera-shift", True, 0.05), ("base-shift", False, 0.08), ("image-shift", False, 0.04)],
)
def test_the_shifts_are_of_training_layouts(name, shown, shift):
    world, places = staged(PUSH, name)
    assert (world.marker == CENTRE).all()
    assert (world.marker_shown == shown).all()
    assert distance(world.rig.cube[:, :2], CENTRE).min() >= 0.05
    np.testing.assert_allclose(distance(places["shifted place"], CENTRE), shift, atol=1e-3)
    moved = places["shifted place"] - CENTRE
    for part in ("camera", "base"):
        found = getattr(world.rig, f"{part}_shift")
        np.testing.assert_allclose(found, moved * name.startswith(part), atol=1e-6)


@pytest.mark.parametrize("scale", ["small", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "thing"),
    [("push-to-marker", "marker"), pytest.param("location-reach", "ball", marks=pytest.mark.slow)],
)
def test_under_the_lens_the_shifted_place_shows_where_the_old_one_did(name, thing, scale):
    env = make(name, scale)
    test = named(env, "image-shift")

    def masks(key):
        world, places, _ = test.setup(key)
        world = world.replace(rig=world.rig.replace(base_shift=jnp.array([-5.0, 0])))  # out of view
        world = world.replace(**{f"{thing}_shown": jnp.bool_(True)})
        moved = world.replace(**{thing: places["shifted place"]})
        views = jax.tree.map(lambda *x: jnp.stack(x), world, moved, env.hide_goal(world))
        seen = jax.vmap(env.render)(views)
        slid = jax.vmap(test.lens)(seen)["image"]
        return [(x[i] != x[2]).any(-1) for x, i in ((seen["image"], 0), (slid, 1), (slid, 0))]

    old, shifted, slid = (np.argwhere(x).mean(0) for x in jax.jit(masks)(KEYS[0]))
    np.testing.assert_allclose(shifted, old, atol=0.4)
    if scale == "paper":
        assert old - slid == pytest.approx([0, 8 if thing == "marker" else 16], abs=0.01)


def test_an_off_path_marker_is_passed_by_no_push_to_the_centre():
    (world, _), (hidden, _) = (staged(PUSH, name) for name in ("off-path", "off-path-hidden"))
    assert off_way(world.marker, world.rig.cube[:, :2], CENTRE).min() >= 0.055
    assert (hidden.marker == world.marker).all()
    assert world.marker_shown.all() and not hidden.marker_shown.any()


def test_a_decoupled_marker_lies_41_degrees_and_9_cm_off_the_way():
    world, _ = staged(PUSH, "decoupled")
    assert set(degrees_off_way(world, world.marker).round()) == {-41, 41}
    np.testing.assert_allclose(off_way(world.marker, world.rig.cube[:, :2], CENTRE), 0.09, 1e-3)
    assert distance(world.marker, CENTRE).max() < push_to_marker.FARTHEST


def test_added_discs_lie_where_their_names_say_and_the_oracle_turns_to_their_push():
    test = named(PUSH, "added-disc-above")
    world, side = usable(test.setup)
    assert not (world.marker_shown | world.distractor_shown).any()

    def answers(side, world):
        def toward(place):
            """The action whose planned step ends at the push point for that place."""
            way = PUSH.heading(world.replace(marker=place), "goal")
            return jnp.append(jnp.linalg.pinv(way.motion) @ way.target, 0)

        others = {x.name: x.change(side, world) for x in test.reactions}
        aside = test.reactions[-1]
        other = others[aside.name]
        return others, aside.read(other, toward(CENTRE), toward(other.elsewhere))

    others, cosine = jax.device_get(jax.jit(jax.vmap(answers))(side, world))
    np.testing.assert_allclose(cosine, 1, atol=1e-3)
    for name, other in others.items():
        assert (other.marker_shown == ("white" in name)).all()
        assert (other.distractor_shown == ("green" in name)).all()
        place = other.marker if "white" in name else other.elsewhere
        if "aside" in name:
            np.testing.assert_allclose(degrees_off_way(world, place), 75 * side, atol=0.01)
            np.testing.assert_allclose(distance(place, world.rig.cube[:, :2]), 0.052, 1e-4)
        else:
            assert (place == world.marker).all()


def test_a_reach_is_recovered_from_off_path_starts():
    (world,) = usable(REACH.recovery_start, 256)
    tool = jax.vmap(lambda rig: rig.tool[:2])(world.rig)
    assert off_way(world.ball, tool, location_reach.CORNER).min() >= 0.08
    for other in (location_reach.CORNER, world.elsewhere):
        assert distance(world.ball, other).min() >= 0.1


@pytest.mark.slow
def test_the_null_space_offset_holds_only_what_leaves_the_gripper_in_place():
    def offsets(key):
        state = REACH.reset(key, "gm")
        rig = state.world.rig
        plain = rig.replace(joints=rig.joints.at[:7].set(panda.posture(rig.tool)))
        states = state, state.replace(world=state.world.replace(rig=plain)), state.replace(steps=1)
        found = [location_reach._null_space_offset((), x) for x in states]
        return rig.frames.jacobian @ found[0], *found

    motion, start, plain, under_way = jax.jit(jax.vmap(offsets))(KEYS)
    assert np.abs(motion).max() < 1e-4 < 0.1 < np.median(distance(start))
    assert np.abs(plain).max() < 1e-3
    assert np.isnan(under_way).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["push-to-marker", "location-reach"])
def test_the_oracle_solves_every_scene(name):
    env = make(name, motion="mujoco")
    for test in env.behaviour_tests:
        world, _ = usable(test.setup)
        states = jax.vmap(env.start)(world, KEYS[: len(world.rig.joints)])
        reach = play(env, Player.guided("goal"), jax.device_get(states), 0, True).reach().mean()
        assert reach > 0.8, test.name


@pytest.mark.slow
def test_a_push_onto_the_marker_pauses_and_one_across_it_does_not():
    env = make("push-to-marker", motion="mujoco")
    test = named(env, "pause")
    world, _ = usable(test.setup)

    def pauses(aim):
        starts = jax.device_get(jax.vmap(env.start)(world.replace(marker=aim), KEYS))
        played = recorded(env, Player.guided("goal"), starts, key=KEYS[0], greedy=True)
        states = played.trajectories.states
        marker = np.broadcast_to(world.marker[:, None], states.world.marker.shape)
        states = states.replace(world=states.world.replace(marker=marker))
        held = jax.vmap(jax.vmap(lambda state: test.watch((), None, state)["pause"]))(states)
        return held.any(axis=1).mean()

    assert pauses(world.marker) > 0.9
    assert pauses(0 * world.marker + CENTRE) < 0.2


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* was trained with motion")
@pytest.mark.parametrize("name", ["push-to-marker", "location-reach"])
def test_a_shipped_agent_goes_through_every_test(name, tmp_path):
    env, agent = make(name, motion="mujoco"), gmjax.load_agent(f"{name}/control-0")
    sizes = gmjax.Sizes(states=8, scenes=8, untrained=1)
    found = gmjax.diagnose(env, agent, questions=["habits"], sizes=sizes)
    for test in env.behaviour_tests:
        habit = found.results["agents"][0]["habits"][test.name]
        assert habit["counted"] == 8
        values = {x: y["value"] for x, y in habit.get("gauges", {}).items()}
        assert [*values] == [x.name for x in (*test.gauges, *test.reactions, *test.spreads)]
        assert None not in values.values()
    found.save(tmp_path / "out")
