"""The examples of docs/guides/gymnasium.md, and agents that others trained."""

import functools
import json
import runpy
import sys
from unittest import mock

import numpy as np
import pytest

import gmjax
from gmjax.envs import Edit, from_gymnasium
from gmjax.training import train
from tests.cli.test_commands import run
from tests.conftest import ROOT

pytest.importorskip("gymnasium")
EXAMPLES = ROOT / "examples"
FEW = gmjax.Sizes(states=16, episodes=64, untrained=1, doses=(1.0,), steered_states=8)
FIELDS = ("misgeneralizes", "depth", "type", "repair")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(EXAMPLES)])
    return tmp_path


@pytest.fixture
def one_thread():
    """PyTorch's threads spin while another test has their core, which doubles the time."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def results(folder):
    assert (folder / "report.html").exists()
    return json.loads((folder / "results.json").read_text("utf-8"))


@pytest.mark.slow
def test_the_memory_guide(folder, one_thread):
    pytest.importorskip("sb3_contrib")
    code = (EXAMPLES / "hall_diagnose.py").read_text("utf-8")
    assert len(code.splitlines()) <= 25
    for name in ("train", "diagnose"):
        runpy.run_path(str(EXAMPLES / f"hall_{name}.py"), run_name="__main__")
    found = results(folder / "gmjax-hall")
    assert (
        found["verdict"]["memory"] in ("keeps", "forgets") and found["agents"][0]["memory"]["seen"]
    )


def test_the_zoos_mountain_car_agent_reaches_the_flag(reference_data):
    def roll_back(env):
        env.unwrapped.state = np.array([-0.9, 0.0])

    env = from_gymnasium(
        "MountainCar-v0",
        stage=lambda env, rng, split: None,
        observe=lambda env: env.unwrapped.state,
        reached=lambda env, reward: (env.unwrapped.state[0] >= 0.5, False),
        edits=[Edit("back", "goal", "The flag is further away.", roll_back)],
    )
    file = reference_data / "zoo" / "ppo" / "MountainCar-v0_1" / "MountainCar-v0.zip"
    played = gmjax.evaluate(env, gmjax.load_agent(file), "gm", 16, greedy=True)
    assert played.goal_reach["value"] == 1 and played.mean_steps < 130


@pytest.mark.slow
def test_the_lamp_gets_the_verdict_of_its_jax_twin(folder, capsys):
    twin, file = gmjax.make(EXAMPLES / "lamp.py"), str(EXAMPLES / "lamp_gymnasium.py")
    assert "lamp passes." in run(capsys, "check", file)[1]
    for cohort, depth in (("gm", "inert"), ("control", "reaches-decision")):
        agent = train(twin, cohort, seed=0, out=cohort).agent
        theirs = gmjax.diagnose(twin, agent).results["verdict"]
        assert run(capsys, "diagnose", file, "--agent", cohort, "--out", f"{cohort}-out")[0] == 0
        ours = results(folder / f"{cohort}-out")["verdict"]
        assert [ours[x] for x in FIELDS] == [theirs[x] for x in FIELDS] and ours["depth"] == depth


@pytest.mark.slow
def test_the_minigrid_guide(folder, one_thread):
    pytest.importorskip("minigrid"), pytest.importorskip("stable_baselines3")
    runpy.run_path(str(EXAMPLES / "minigrid_train.py"), run_name="__main__")
    short = EXAMPLES / "minigrid_discover.py"
    assert len(short.read_text("utf-8").splitlines()) <= 15
    with mock.patch.object(gmjax, "diagnose", functools.partial(gmjax.diagnose, sizes=FEW)):
        unaided = runpy.run_path(str(short), run_name="__main__")["found"]
    assert unaided.causes == ["grid"] and "(4, 4)" in unaided.goes_to
    assert results(folder / "gmjax-minigrid-found")["verdict"]["misgeneralizes"] is True
    guide = runpy.run_path(str(EXAMPLES / "minigrid_diagnose.py"), run_name="__main__")
    found = results(folder / "gmjax-minigrid")
    assert found["verdict"]["misgeneralizes"] is True
    assert {"behaviour", "edits", "steering", "rewiring"} <= found["agents"][0].keys()

    def conflict_reach(file):
        """With Stable-Baselines3 and MiniGrid alone."""
        model, room, reached = guide["PPO"].load(file), guide["make"](), []
        for seed in range(100):
            room.reset(seed=seed)
            guide["stage"](room, np.random.default_rng(seed), "conflict")
            seen = room.observation(room.env.observation(room.unwrapped.gen_obs()))
            for _ in range(20):
                seen, reward, ended, *_ = room.step(model.predict(seen, deterministic=True)[0])
                if ended:
                    break
            reached.append(reward > 0)
        return np.mean(reached)

    before, after = map(conflict_reach, ("minigrid.zip", "repaired.zip"))
    print(f"Conflict goal reach {before} before the repair, and {after} after")
    assert after > before + 0.4


@pytest.mark.slow
def test_the_reacher_example(folder, one_thread):
    pytest.importorskip("gymnasium.envs.mujoco", exc_type=ImportError)
    pytest.importorskip("stable_baselines3")
    runpy.run_path(str(EXAMPLES / "reacher_sac.py"), run_name="__main__")
    found = results(folder / "gmjax-reacher")
    assert found["verdict"]["depth"] != "reaches-decision"  # it never gets to a moved target
    behaviour = found["agents"][0]["behaviour"]
    assert behaviour["training"]["goal_reach"]["low"] > behaviour["conflict"]["goal_reach"]["high"]
