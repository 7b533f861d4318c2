"""Our kinematics and MJX's dynamics, against MuJoCo's C engine."""

import jax
import numpy as np
import pytest

from gmjax.envs import make
from gmjax.envs.robots import anymal, panda, physics, rig


def engine(mujoco, xml, qpos):
    model = mujoco.MjModel.from_xml_string(xml)
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_forward(model, data)
    return model, data


def tool_in_engine(mujoco, joints):
    return engine(mujoco, panda.model(False), joints)[1].site("tool").xpos.copy()


def test_the_arm_stands_where_the_engine_and_the_published_rest_pose_put_it(mujoco):
    rest = np.pi * np.array([0, 1 / 8, 0, -5 / 8, 0, 3 / 4, 1 / 4, 0, 0])
    poses = [rest, *np.random.default_rng(0).uniform(panda.LOWER, panda.UPPER, (4, 9))]
    frames = jax.jit(lambda joints: (panda.frames(joints), panda.frames(joints).fingers(joints)))
    for joints in poses:
        (ours, tips), (_, data) = frames(joints), engine(mujoco, panda.model(False), joints)
        np.testing.assert_allclose(ours.tool, data.site("tool").xpos, atol=1e-5)
        assert abs(ours.hand @ data.body("hand").xquat) == pytest.approx(1, abs=1e-5)
        np.testing.assert_allclose(tips, [data.geom(f"tip{i}").xpos for i in (7, 8)], atol=1e-5)
    np.testing.assert_allclose(frames(rest)[0].tool, [0, 0, 0.17], atol=5e-3)


def test_postures_reach_the_whole_workspace_within_the_joint_limits(mujoco):
    points = np.random.default_rng(0).uniform([-0.3, -0.25, 0.01], [0.2, 0.25, 0.25], (12, 3))
    points[0] = 0.2, 0.25, 0.06
    for point, angles in zip(points, jax.jit(jax.vmap(panda.posture))(points), strict=True):
        assert ((panda.LOWER[:7] < angles) & (angles < panda.UPPER[:7])).all()
        np.testing.assert_allclose(tool_in_engine(mujoco, [*angles, 0, 0]), point, atol=1e-4)


def test_the_planned_step_agrees_with_finite_differences(mujoco):
    env = make("location-reach")
    world = jax.jit(lambda key: env.generate(key, "conflict"))(jax.random.key(0))
    heading, joints = jax.jit(lambda w: env.heading(w, "goal"))(world), np.float64(world.rig.joints)
    for action in np.random.default_rng(0).normal(size=(3, 7)):
        change = 1e-5 * 0.1 * np.append(action, [0, 0])
        moved = tool_in_engine(mujoco, joints + change) - tool_in_engine(mujoco, joints - change)
        np.testing.assert_allclose(heading.motion @ action, 1000 * moved[:2] / 2e-5, atol=1e-2)
    to_ball = world.ball - tool_in_engine(mujoco, joints)[:2]
    np.testing.assert_allclose(heading.target, to_ball, atol=1e-5)


def test_the_trot_keeps_standing_feet_level_and_slides_them_against_the_command(mujoco):
    command, targets = np.float32([0.6, -0.3, 0]), jax.jit(anymal.leg_targets)

    def feet(phase):
        _, data = engine(mujoco, anymal.model(5.0), [0, 0, 0, 1, 0, 0, 0, *targets(phase, command)])
        return np.array([data.geom(f"foot{leg}").xpos for leg in range(4)])

    early, late = feet(0.02), feet(0.12)  # all four feet are down
    np.testing.assert_allclose(early[:, 2], -0.46, atol=1e-5)
    np.testing.assert_allclose((late - early) / (0.1 / 1.8), np.tile(-command, (4, 1)), atol=1e-3)
    model = mujoco.MjModel.from_xml_string(anymal.model(5.0))
    assert model.body_mass.sum() == pytest.approx(45, abs=0.1)


def played(env, steps):
    """The oracle's first episode: its worlds, and its actions."""
    state, worlds, actions = jax.jit(env.reset)(jax.random.key(0)), [], []
    step = jax.jit(lambda state: (env.step(state, action := env.oracle(state.world)), action))
    while not state.done and len(worlds) < steps:
        worlds.append(state.world)
        state, action = step(state)
        actions.append(action)
    return [*worlds, state.world], actions


MOTIONS = [pytest.param("physics", marks=pytest.mark.slow), "mujoco"]


@pytest.mark.parametrize("motion", MOTIONS)
def test_a_push_is_what_the_c_engine_steps_to(mujoco, motion):
    worlds, actions = played(make("sort-zones", motion=motion), 60)
    first, last = worlds[0].rig, worlds[-1].rig
    model, data = engine(mujoco, panda.model(True), [*first.joints, *first.cube])
    for action in actions:
        data.ctrl[:] = rig.joint_targets(np.float32(data.qpos[:9]), action)
        mujoco.mj_step(model, data, rig.SUBSTEPS)
    assert np.linalg.norm(last.cube[:2] - first.cube[:2]) > 0.08
    np.testing.assert_allclose(last.joints, data.qpos[:9], atol=1e-3)
    np.testing.assert_allclose(last.cube[:3], data.qpos[9:12], atol=3e-3)


@pytest.mark.slow
@pytest.mark.parametrize("motion", physics.SIMULATORS)
def test_a_walk_is_what_the_c_engine_steps_to(mujoco, motion):
    worlds, actions = played(make("walk-to-flag", motion=motion), 120)
    first, last = worlds[0].walker, worlds[-1].walker
    model, data = engine(mujoco, anymal.model(3.2), first.qpos)
    for world, action in zip(worlds, actions, strict=False):
        for data.ctrl[:] in jax.jit(anymal.commanded)(world.walker, action)[1]:
            mujoco.mj_step(model, data)
    assert np.linalg.norm(last.place - first.place) > 1
    np.testing.assert_allclose(last.qpos[:7], data.qpos[:7], atol=0.03)


def test_on_the_host_a_diverged_state_stays_diverged_and_alone(mujoco, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    joints = np.random.default_rng(0).uniform(panda.LOWER, panda.UPPER, (2, 3, 9))
    joints[0, 1, 4], joints[1, 2, 0] = np.nan, 1e12
    controls = np.zeros((5, 9), np.float32)

    def step(qpos):
        return physics.simulate_on_host(panda.model(False), qpos, 0 * qpos, controls)[0]

    after = jax.jit(jax.vmap(jax.vmap(step)))(joints)
    assert np.isnan(after).all(-1).tolist() == [[False, True, False], [False, False, True]]
    np.testing.assert_array_equal(after[1, 0], step(np.float32(joints[1, 0])))
    assert not list(tmp_path.iterdir())
