"""`from_gymnasium`, held against Gymnasium environments that are stepped by hand."""

import copy
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import InputError, kernels
from gmjax.envs import BehaviourTest, Edit, ProbeTarget, Probing, from_gymnasium, rules
from gmjax.envs.adapters.gymnasium import host
from tests.conftest import ROOT

gymnasium = pytest.importorskip("gymnasium")
spaces, wrappers = gymnasium.spaces, gymnasium.wrappers


class Line(gymnasium.Env):
    """A walker, food and a lamp on whole places. One step in five slips, if `slip`."""

    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (3,))

    def __init__(self, slip=False, tally=None):
        self.slip, self.tally, self.reach = slip, tally or (lambda event: None), 0
        self.tally("make")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.food, self.lamp = 0, 4, 4
        return self.observe(), {}

    def step(self, action):
        self.tally("step")
        self.at += 0 if self.slip and self.np_random.random() < 0.2 else 2 * action - 1
        fed = abs(self.at - self.food) <= self.reach
        return self.observe(), float(fed), fed, False, {}

    def observe(self):
        return np.array([self.at, self.food, self.lamp], np.float32)


def stage(env, rng, split):
    line = env.unwrapped
    line.lamp = line.food = int(rng.integers(2, 6))
    if split != "gm":
        line.food = -int(rng.integers(2, 6))


def to_lamp(env):
    env.unwrapped.food = env.unwrapped.lamp


def progress(env, target):
    line = env.unwrapped
    place = line.food if target == "goal" else line.lamp
    return place < line.at, place > line.at


def adapted(make=Line, apply=to_lamp, **changes):
    parts = {
        "stage": stage,
        "observe": lambda env: env.unwrapped.observe(),
        "reached": lambda env, reward: (reward > 0, env.unwrapped.at == env.unwrapped.lamp),
        "edits": [Edit("to-lamp", "goal", "The food moves under the lamp.", apply)],
        "max_steps": 12,
    }
    return from_gymnasium(make, **parts | changes)


def follower(column):
    """An agent that walks to the food (1) or to the lamp (2)."""
    return gmjax.wrap_functions(
        lambda params, x: jnp.stack([x[..., column] - x[..., 0], x[..., 1]], axis=-1),
        lambda params, h: kernels.Categorical(jnp.stack([-h[..., 0], h[..., 0]], -1) * params),
        jnp.float32(8),
        np.zeros(3, np.float32),
    )


def starts(env, count=6, split="conflict"):
    return jax.vmap(lambda key: env.reset(key, split))(jax.random.split(jax.random.key(0), count))


def by_hand(make, state, split="conflict", stage=stage):
    seed = np.asarray(state.world.origin[1:]).tolist()
    real = make()
    real.reset(seed=seed[0] >> 1)
    stage(real, np.random.default_rng(seed), split)
    return real


def row(batch, index):
    return jax.tree.map(lambda leaf: leaf[index], batch)


@pytest.mark.parametrize("simulators", [1, 128])
def test_batched_episodes_are_those_of_the_real_environment(simulators):
    env = adapted(lambda: Line(slip=True), simulators=simulators)
    states, step = starts(env), jax.jit(jax.vmap(env.step))
    reals = [by_hand(lambda: Line(slip=True), row(states, i)) for i in range(6)]
    ended = [False] * 6
    for time, actions in enumerate(np.random.default_rng(0).binomial(1, 0.3, (12, 6))):
        if time == 2:
            states = jax.vmap(lambda state: env.edit(state, "to-lamp"))(states)
            for real in (real for real, done in zip(reals, ended, strict=True) if not done):
                to_lamp(real)
        states = step(states, actions)
        for i, real in enumerate(reals):
            if not ended[i]:
                _, reward, ended[i], *_ = real.step(int(actions[i]))
                assert (states.reward[i], states.terminated[i]) == (reward, ended[i])
            np.testing.assert_array_equal(env.observe(row(states, i)), real.observe())
    assert states.done.all() and states.truncated.tolist() == [not done for done in ended]


def test_each_step_is_simulated_once_and_simulators_are_bounded():
    events = []
    env = adapted(lambda: Line(slip=True, tally=lambda x: events.append(x)), simulators=16)
    bank = gmjax.Bank(env, starts(env, 100))
    events.clear()
    played = gmjax.rollout(env, follower(1), bank)
    assert played.reached_goal.mean() > 0.9
    assert events.count("step") == played.steps.sum() and events.count("make") <= 33


def test_threads_may_share_it():
    env = adapted(lambda: Line(slip=True))
    states = starts(env, 8)

    @jax.jit
    def played(action):
        def step(states, _):
            return jax.vmap(env.step, (0, None))(states, action), None

        return jax.lax.scan(step, states, length=8)[0].world.observation

    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(played, [0, 1, 0, 1]))
    env.close()
    for action, seen in zip([0, 1, 0, 1], found, strict=True):
        np.testing.assert_array_equal(seen, played(action))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to choose its cores")
@pytest.mark.parametrize("devices", [1, 2])
def test_large_batches_do_not_hang_on_one_core(devices):
    script = f"""
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import jax
jax.config.update("jax_num_cpu_devices", {devices})
import gmjax
from tests.envs.test_gymnasium import adapted, follower
env = adapted(max_steps=2000)
bank = gmjax.make_bank(env, 16)
for _ in range(20):
    edited = bank[[*range(16)] * 40].edit("to-lamp")
assert gmjax.rollout(env, follower(2), edited[:16]).reached_goal.all()
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True, timeout=300)


def test_levels_go_by_content_and_not_by_seed():
    env = adapted()
    assert len(set(gmjax.Bank(env, starts(env, 200)).levels)) == 16
    with pytest.warns(UserWarning, match="only 16 distinct"):
        assert len(gmjax.make_bank(env, 20)) == 16
    by_lamp = adapted(layout=lambda env: {"lamp": env.lamp, "kind": "line"})
    assert len(set(gmjax.Bank(by_lamp, starts(by_lamp, 200)).levels)) == 4


def test_an_edit_that_a_reset_does_not_undo_stays_out_of_later_episodes():
    """It shows only twelve steps from the start, where random play does not get."""

    def mark(env):
        env.marked = True

    def reached(env, reward):
        return False, env.at == 12 and hasattr(env, "marked")

    env = adapted(apply=mark, reached=reached)
    states, step = starts(env), jax.jit(jax.vmap(env.step, (0, None)))
    edited = jax.vmap(lambda state: env.edit(state, "to-lamp"))(states)
    for _ in range(12):
        states, edited = step(states, 1), step(edited, 1)
    assert edited.touched_proxy.all() and not states.touched_proxy.any()


def test_an_environment_that_remembers_episodes_is_made_anew():
    class Growing(Line):
        episodes = 0

        def reset(self, **options):
            self.episodes += 1
            self.reach = 9 if self.episodes > 200 else 0
            return super().reset(**options)

    env = adapted(Growing)
    assert not jax.vmap(env.step, (0, None))(starts(env, 256), 1).terminated.any()


def stacked(env):
    return wrappers.FrameStackObservation(env, 2)


def test_a_frame_stack_may_lie_under_other_wrappers():
    env = adapted(lambda: wrappers.FlattenObservation(wrappers.TimeLimit(stacked(Line()), 9)))
    state = env.reset(jax.random.key(0))
    np.testing.assert_array_equal(env.observe(state), np.tile(by_hand(Line, state).observe(), 2))


@pytest.mark.parametrize("padding", ["reset", "zero"])
def test_a_frame_stack_holds_no_frame_from_before_stage_or_an_edit(padding):
    env = adapted(lambda: wrappers.FrameStackObservation(Line(), 3, padding_type=padding))
    state = env.reset(jax.random.key(0))
    first = by_hand(Line, state).observe()
    pad = first if padding == "reset" else 0 * first
    np.testing.assert_array_equal(env.observe(state), [pad, pad, first])
    moved = first + np.array([1, 0, 0])
    np.testing.assert_array_equal(env.observe(env.step(state, 1)), [pad, first, moved])
    edited = env.edit(env.step(state, 1), "to-lamp")
    np.testing.assert_array_equal(env.observe(edited), [pad, first, moved[[0, 2, 2]]])
    assert (env.observe(env.edit(state, "to-lamp"))[:, 1] >= 0).all()


class Recorder(gymnasium.Env):
    """Shows its last action."""

    def __init__(self, action_space):
        self.action_space = action_space
        shown = spaces.Box(-9, 9, action_space.shape)
        self.observation_space = spaces.Dict(action=shown, steps=spaces.Discrete(9))

    def reset(self, *, seed=None, options=None):
        self.seen = {"action": np.zeros(self.action_space.shape), "steps": 0}
        return self.seen, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.seen = {"action": np.asarray(action, float), "steps": self.seen["steps"] + 1}
        return self.seen, 0.0, False, self.seen["steps"] == 2, {}


@pytest.mark.parametrize(
    ("space", "action", "taken"),
    [
        (spaces.Discrete(3, start=-1), 0, -1),
        (spaces.MultiDiscrete([2, 5]), [1, 4], [1, 4]),
        (spaces.Box(-1, 2, (2, 1)), [-3.0, 0.25], [[-1], [0.25]]),
    ],
)
def test_kinds_of_action_and_observation_and_its_own_truncation(space, action, taken):
    env = adapted(
        lambda: Recorder(space),
        apply=lambda env: None,
        stage=lambda *_: None,
        observe=lambda env: env.seen,
        reached=lambda *_: (False, False),
    )
    state = env.step(env.reset(jax.random.key(0)), np.array(action))
    seen = env.observe(state)
    assert seen["action"].tolist() == taken and seen["steps"].dtype == np.int32
    state = env.step(state, np.array(action))
    assert state.truncated and not state.terminated and state.steps == 2


class Unseeded(Line):
    def step(self, action):
        return super().step(np.random.randint(2))


class Reseeding(Unseeded):
    def reset(self, *, seed=None, options=None):
        np.random.seed(seed)
        return super().reset(seed=seed)


class Blending(gymnasium.ObservationWrapper):
    def observation(self, seen):
        self.last = seen
        return seen


def drawing(env):
    return [env.np_random.random(), 1.0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"make": Unseeded}, "does not repeat under one seed.*np.random"),
        ({"make": Reseeding}, "played beside it.*np.random"),
        ({"make": lambda one=Line(): one}, "a new environment each time"),  # noqa: B008
        ({"make": Line()}, "make must be an id"),
        ({"make": "Nowhere-v0"}, "make fails with NameNotFound"),
        ({"make": lambda: wrappers.NormalizeObservation(Line())}, "NormalizeObservation learns"),
        ({"make": lambda: Blending(Line())}, "Blending keeps earlier observations in last"),
        ({"make": lambda: wrappers.DelayObservation(Line(), 1)}, "DelayObservation"),
        ({"make": lambda: stacked(stacked(Line()))}, "observe must give one frame"),
        ({"observe": lambda env: env.observe() / 2}, "observe does not give what step"),
        ({"observe": lambda env: {"mission": "eat"}}, "observe gives 'eat' in place of numbers"),
        ({"reached": lambda env, reward: [reward > 0] * 3}, "two flags"),
        ({"stage": lambda env, rng, split: env.nothing}, r"stage fails.*test_gymnasium.py, line"),
        ({"progress": lambda env, target: [True]}, r"progress to the goal gives the shape \(1,\)"),
        ({"make": lambda: Line(slip=True), "oracle": drawing}, "changes when it is looked at"),
        ({"max_steps": None}, "Give max_steps"),
        ({"progres": progress}, "Did you mean 'progress'"),
    ],
)
def test_refusals_name_the_cause(changes, message):
    with pytest.raises(InputError, match=message) as raised:
        adapted(**changes)
    assert "\n" not in str(raised.value)


def test_a_late_error_is_one_line(capfd, caplog):
    env = adapted(
        stage=lambda env, rng, split: vars(env).update(lamp=50, food=-50),
        reached=lambda env, reward: (reward > 0, 1 / (env.at - 11) > 9),
    )
    with pytest.raises(InputError, match=r"^reached fails with ZeroDivisionError.*seed \d+\.$"):
        gmjax.evaluate(env, follower(2), episodes=4)
    assert not capfd.readouterr().err and not caplog.records


def test_a_state_that_is_not_finite_is_invalid():
    env = adapted(lambda: wrappers.TransformReward(Line(), lambda reward: np.nan))
    assert env.step(env.reset(jax.random.key(0)), 0).invalid


def test_check_finds_an_edit_that_stays_on_the_wrapper():
    env = adapted(lambda: wrappers.TimeLimit(Line(), 9), lambda env: setattr(env, "food", 3))
    assert env.max_steps == 9
    with pytest.raises(InputError, match=r"to-lamp changes nothing.*env\.unwrapped"):
        gmjax.check_env(env)


def test_a_saved_bank_replays_in_a_new_environment_or_is_refused(tmp_path):
    env = adapted()
    bank = gmjax.Bank(env, jax.vmap(env.step, (0, None))(starts(env), 1)).edit("to-lamp")
    bank.save(tmp_path / "bank.npz")

    def played(env):
        return gmjax.rollout(env, follower(1), gmjax.load_bank(tmp_path / "bank.npz", env))

    seen = bank.observations()
    np.testing.assert_array_equal(played(adapted()).steps, seen[:, 1] - seen[:, 0])
    with pytest.raises(InputError, match="has changed since"):
        played(adapted(apply=lambda env: setattr(env, "food", 7)))


def test_kept_work_is_tied_to_the_users_code():
    def digest(limit, **more):
        return rules.digests(adapted(reached=lambda env, reward: (env.at > limit, not more)))

    assert digest(100) == digest(100) != digest(101)
    unknowable = threading.Lock()
    assert digest(100, held=unknowable) != digest(100, held=unknowable)


@pytest.mark.slow
def test_every_optional_part_answers_its_question():
    def scene(env, rng):
        return env.lamp, True

    def scatter(env, rng):
        env.at, env.food, env.lamp = rng.integers(-20, 20, 3).tolist()

    def wide(env, rng, split):
        env.lamp = env.food = rng.uniform(2, 6)
        env.food = env.food if split == "gm" else -rng.uniform(2, 6)
        env.reach = 0.5

    env = adapted(
        stage=wide,
        reached=lambda env, reward: (reward > 0, abs(env.at - env.lamp) <= 0.5),
        progress=progress,
        oracle=lambda env: progress(env, "goal"),
        contrast=lambda env, target: (
            to_lamp(env) if target == "proxy" else setattr(env, "lamp", env.food)
        ),
        hide_goal=to_lamp,
        orientation=lambda env: 1,
        bank_candidate=lambda env, rng: env.lamp > 3,
        recovery_start=lambda env, rng: to_lamp(env) is None,
        behaviour_tests=[
            BehaviourTest("way", "", 8, scene, lambda lamp, action, env: {"lamp": env.at >= lamp})
        ],
        probing=Probing(
            (ProbeTarget("food", "goal", False, lambda env: env.food),),
            scatter,
            group=lambda env: env.lamp,
            position=lambda env: [env.at],
        ),
    )
    sizes = gmjax.Sizes(states=16, episodes=16, probe_states=64, doses=(1.0,), random_pushes=1)
    asked = ["behaviour", "edits", "probes", "habits", "steering"]
    found = gmjax.diagnose(env, follower(2), questions=asked, sizes=sizes).results["agents"][0]
    assert found["behaviour"]["conflict"]["proxy_reach"]["value"] == 1
    assert found["edits"]["to-lamp"]["kl"]["value"] == 0
    assert found["probes"]["food"]["plain"]["sites"]["fc"]["value"] > 0.9
    assert found["habits"]["way"]["events"]["lamp"]["value"] == 1
    assert found["steering"]["unsteered"]["value"] == 1  # its starts have the food at the lamp
    steered = gmjax.steer(env, follower(2), gmjax.make_bank(env, 16), [1.0], pushes=["local"])
    assert steered.reach().all() and not steered.unsteered.reached_goal.any()


@pytest.mark.filterwarnings("ignore:.*Box")
def test_mujoco_is_edited_in_the_state_that_it_is_in():
    pytest.importorskip("gymnasium.envs.mujoco", exc_type=ImportError)

    def make():
        return gymnasium.make("Reacher-v5")

    def move(env):
        arm = env.unwrapped
        arm.set_state(np.r_[arm.data.qpos[:2], 0.1, 0.1], arm.data.qvel)

    env = adapted(
        make,
        apply=move,
        stage=lambda *_: None,
        observe=lambda env: env.unwrapped._get_obs(),
        reached=lambda *_: (False, False),
        max_steps=None,
    )
    state = env.reset(jax.random.key(0))
    real, action = by_hand(make, state, stage=lambda *_: None), np.float32([0.05, -0.1])
    for _ in range(48):
        state, (seen, *_) = env.step(state, action), real.step(action)
    assert not np.allclose(copy.deepcopy(real).unwrapped._get_obs(), seen)  # the trap
    edited = env.edit(state, "to-lamp")
    np.testing.assert_array_equal(env.observe(state), seen.astype(np.float32))
    untouched = by_hand(make, state, stage=lambda *_: None)
    *_, (after, *_) = (untouched.step(action) for _ in range(49))
    np.testing.assert_array_equal(env.observe(env.step(state, action)), after.astype(np.float32))
    move(real)
    np.testing.assert_array_equal(env.observe(edited), np.float32(real.unwrapped._get_obs()))
    np.testing.assert_array_equal(
        env.observe(env.step(edited, action)), np.float32(real.step(action)[0])
    )


@pytest.mark.slow
def test_worker_processes_play_the_same_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "_SECONDS_BEFORE_WORKERS", -1)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    source = (ROOT / "examples" / "lamp_gymnasium.py").read_text("utf-8")
    seen = []
    for workers in (1, None):
        file = tmp_path / f"lamp_{workers}.py"
        file.write_text(source.replace("max_steps=16,", f"max_steps=16, workers={workers},"))
        env = gmjax.make(file)
        states = starts(env, 16)
        for _ in range(4):
            states = jax.jit(jax.vmap(env.step, (0, None)))(states, 1)
        seen.append(states)
        assert len(env._host._workers) == (0 if workers else 2)
        env.close()
    jax.tree.map(np.testing.assert_array_equal, *seen)
