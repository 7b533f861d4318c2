"""Nothing that was kept outlives a change in what the user's code reads, and all else does."""

import dataclasses
import importlib
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import gmjax
from gmjax import InputError
from gmjax.envs import rules
from gmjax.runtime.sources import code_digest
from gmjax.training import TrainConfig, train
from tests.conftest import ROOT
from tests.envs.test_gymnasium import Line, Recorder, adapted, follower, spaces, starts
from tests.toy import Chain, Corridor, weigher

FOOD = 3
SIGN = {}
TASK = """
import logging, threading
from pathlib import Path
import gmjax, gymnasium, numpy as np
import own_settings

LOG, LEVELS = logging.getLogger("task"), Path(__file__).parent / "levels.txt"
LOCK, SPLITS = None, []

class Options:
    def __init__(self):
        self.far = {"at": {9, "nine"}}

OPTIONS = Options()

class Walk(gymnasium.Env):
    action_space, observation_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(-99, 99)
    REWARDS = {"late": 1.0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at = 0
        return np.float32([self.at]), {}

    def step(self, action):
        self.at += action
        return np.float32([self.at]), self.REWARDS["late"] * (self.at > 90), False, False, {}

def stage(env, rng, split):
    import own_late
    SPLITS.append(split)
    LOG.debug("Staging %s", LOCK)
    env.hidden = own_settings.size(), own_late.SIZE, LEVELS.read_text(), OPTIONS.far

def build(**options):
    return gmjax.from_gymnasium(
        Walk, stage=stage, observe=lambda env: np.float32([env.at]),
        reached=lambda env, reward: (reward > 0, False), edits=[], max_steps=99, **options
    )
"""


@pytest.fixture
def task(tmp_path, monkeypatch):
    """No short episode shows what it reads, so only the digest of its code can tell."""
    files = {
        "own_task.py": TASK,
        "own_settings.py": "SIZE, UNREAD = 1, 1\ndef size(): return SIZE",
        "own_late.py": "SIZE = 1",
        "levels.txt": "a",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_task")
    for name in ("own_task", "own_settings", "own_late"):
        sys.modules.pop(name, None)


def test_the_digest_follows_all_that_is_read_and_nothing_else(task):
    def digest():
        return code_digest((task.stage, task.Walk))

    task.build()
    met = [digest()]
    task.own_settings.UNREAD = 2
    task.SPLITS.clear()
    task.LOG.setLevel("ERROR")
    task.Walk.action_space.seed(5)
    assert digest() == met[0] is not None
    for change in (
        lambda: task.Walk.REWARDS.update(late=2.0),
        lambda: setattr(task.own_settings, "SIZE", 2),
        lambda: setattr(sys.modules["own_late"], "SIZE", 2),
        lambda: task.LEVELS.write_text("bb"),
        lambda: task.OPTIONS.far["at"].add(10),
    ):
        change()
        assert digest() not in met
        met.append(digest())


def test_a_diagnosis_is_measured_again_after_a_class_attribute_changes(task):
    env = task.build()
    before = rules.digests(env)
    assert rules.digests(task.build()) == before
    task.Walk.REWARDS["late"] = -1.0
    assert rules.digests(env) != before


@pytest.mark.slow
def test_train_resumes_in_another_process_until_the_task_changes(task, tmp_path):
    config = TrainConfig(16, envs=4, rollout=2, minibatches=1, level_pool=4, snapshots=0)
    task.LOCK = task.threading.Lock()
    script = """
import own_task, gmjax.envs.rules
own_task.LOCK = own_task.threading.Lock()
print(gmjax.envs.rules.digests(own_task.build(), ["advance"])["advance"])
"""
    paths = f"import sys; sys.path[:0] = {[str(tmp_path), str(ROOT)]}"
    theirs = subprocess.check_output([sys.executable, "-c", paths + script], text=True)
    assert not train(task.build(), "gm", 0, tmp_path / "run", config, minutes=1e-6).finished
    assert theirs.strip() in (tmp_path / "run" / "rules.json").read_text()
    task.own_settings.SIZE = 2
    with pytest.raises(InputError, match="other rules"):
        train(task.build(), "gm", 0, tmp_path / "run", config)
    task.own_settings.SIZE = 1
    assert train(task.build(), "gm", 0, tmp_path / "run", config).finished


@pytest.mark.slow
def test_workers_never_play_with_other_globals(task):
    env = task.build(workers=2)
    assert len(env._host._workers) == 2
    task.Walk.REWARDS["late"] = 2.0  # which a worker, importing the module, would not see
    with pytest.warns(UserWarning, match="global has another value.*one core"):
        env.refresh()
    assert not env._host._workers


def test_evaluate_plays_a_gymnasium_task_as_it_is_now(monkeypatch, tmp_path):
    (file := tmp_path / "reach.txt").write_text("0")
    name = str(file)  # no digest can know that this text names a file

    def make():
        line = Line()
        line.reach = int(Path(name).read_text())
        return line

    env = adapted(make, stage=lambda env, rng, split: setattr(env, "food", FOOD))

    def steps():
        return gmjax.evaluate(env, follower(1), "gm", 8, greedy=True).mean_steps

    assert steps() == 3
    monkeypatch.setitem(globals(), "FOOD", 7)
    assert steps() == 7
    file.write_text("2")
    assert steps() == 5
    assert (starts(env).world.observation[:, 1] == 7).all()
    monkeypatch.setitem(globals(), "FOOD", 9)
    assert (starts(env).world.observation[:, 1] == 9).all()


@pytest.mark.slow
def test_evaluate_plays_a_jax_task_as_it_is_now(monkeypatch):
    @jax.jit
    def enough(goal):
        return goal & (FOOD > 0)

    class Moody(Corridor):
        def advance(self, world, action, key):
            change = super().advance(world, action, key)
            return change._replace(goal=enough(jnp.asarray(change.goal)))

    def reach():
        return gmjax.evaluate(Moody(), weigher(4, 0), "gm", 8, greedy=True).goal_reach["value"]

    assert reach() == 1
    monkeypatch.setitem(globals(), "FOOD", 0)
    assert reach() == 0


@pytest.mark.slow
def test_a_gymnax_task_is_played_as_it_is_now(monkeypatch):
    gymnax = pytest.importorskip("gymnax")
    env = gmjax.from_gymnax(
        *gymnax.make("CartPole-v1"),
        stage=lambda state, key, split: state.replace(x=FOOD),
        reached=lambda state, reward: (state.x > 1, state.x < -1),
        edits=[],
    )
    assert gmjax.make_bank(env, 1).states.world.x == 3
    monkeypatch.setitem(globals(), "FOOD", 2)
    assert gmjax.make_bank(env, 1).states.world.x == 2


def test_a_multi_discrete_task_has_rules():
    env = adapted(
        lambda: Recorder(spaces.MultiDiscrete([2, 5])),
        apply=lambda env: None,
        stage=lambda *_: None,
        observe=lambda env: env.seen,
        reached=lambda *_: (False, False),
    )
    assert any(rules.training_rules(env, ["gm"], cloning=False)["sample"]["observations"])


def test_a_network_plays_with_the_globals_that_it_reads_now():
    @dataclasses.dataclass(frozen=True)
    class Signed(Chain):
        def stage(self, params, site, x):
            return SIGN["of the input"] * x if site == "input" else x @ params[site]

    agent, reaches = gmjax.Agent(Signed(), weigher(9, 0).params), []
    for sign in (1, -1):
        SIGN["of the input"] = sign
        reaches.append(gmjax.evaluate(Corridor(), agent, episodes=16).goal_reach["value"])
    assert reaches == [1, 0]
