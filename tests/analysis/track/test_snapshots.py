"""Which files make up a run, and at which steps."""

import shutil

import numpy as np
import pytest

from gmjax import load_agent, save_agent
from gmjax.analysis.track.snapshots import load_runs
from tests.agents.helpers import refused
from tests.agents.stable_baselines_models import make_model, sb3
from tests.agents.torch_writer import state_dict, torch_bytes
from tests.conftest import ROOT


def steps_of(folder):
    return {run.name: list(run.agents) for run in load_runs(folder)}


def write(folder, *names):
    for name in names:
        (folder / name).write_bytes(torch_bytes(state_dict()))
    return folder


@pytest.mark.parametrize(
    ("steps", "runs"),
    [
        ({0: 500, 1: 500, 2: 500}, {"0": [500], "1": [500], "2": [500]}),
        ({42: 500, 123: 800}, {"42": [500], "123": [800]}),
        ({100: 100, 200: 200}, {"seeds": [100, 200]}),
    ],
)
def test_numbered_folders_are_one_run_only_if_their_cards_agree(tmp_path, steps, runs):
    agent = load_agent(ROOT / "tests" / "agents" / "format-1")
    for name, count in steps.items():
        save_agent(agent.replace(card={"recipe": {"steps": count}}), tmp_path / f"seeds/{name}")
    assert steps_of(tmp_path / "seeds") == runs


def test_seeds_of_stable_baselines_are_never_one_run(tmp_path):
    for name in ("42", "123"):
        make_model("PPO").learn(8).save(tmp_path / f"model_{name}.zip")
        save_agent(load_agent(tmp_path / f"model_{name}.zip"), tmp_path / "seeds" / name)
    assert steps_of(tmp_path / "seeds") == {"42": [8], "123": [8]}
    with refused("not from one run"):
        load_runs(tmp_path)


def test_the_steps_of_a_zip_are_those_that_it_records(tmp_path):
    model = make_model("PPO")
    model.learn(16, sb3.common.callbacks.CheckpointCallback(8, str(tmp_path)))
    model.save(tmp_path / "Task-v1.zip")
    model.learn(8, reset_num_timesteps=False).save(tmp_path / "model_1.5M.zip")
    model.learn(8, reset_num_timesteps=False).save(tmp_path / "final.zip")
    shutil.copy(tmp_path / "final.zip", tmp_path / "best_model.zip")
    (run,) = load_runs(tmp_path)
    assert list(run.agents) == [8, 16, 24, 32]
    assert run.agents[16].name == "Task-v1"
    np.testing.assert_array_equal(
        run.agents[32].params["policy"]["bias"], model.policy.action_net.bias.detach()
    )


def test_names_count_where_each_call_of_learn_counted_anew(tmp_path):
    model = make_model("PPO")
    for steps in (8, 16):
        model.learn(8).save(tmp_path / f"model_{steps}.zip")
    assert steps_of(tmp_path) == {tmp_path.name: [8, 16]}


@pytest.mark.parametrize(
    ("names", "reason"),
    [
        ("model_500k model_1.5M", "does not end in its training step"),
        ("model_0.5 model_1.75", "does not end in its training step"),
        ("model_1e6 model_2e8", "does not end in its training step"),
        ("rl_model_1024_steps Task-v1", "does not end in its training step"),
        ("seed_42 seed_123", "does not end in its training step"),
        ("ppo_1000 a2c_2000", "differ in more than their step"),
        ("model_0 model_1 model_2", "one by one"),
    ],
)
def test_a_number_that_may_be_no_step_is_refused(tmp_path, names, reason):
    with refused(reason):
        load_runs(write(tmp_path, *(f"{name}.pth" for name in names.split())))


def test_a_state_dict_has_the_step_that_ends_its_name(tmp_path):
    write(tmp_path, "run3_0_steps.pth", "run3_10000_steps.pth", "run3_900_steps.pth", "last.pth")
    with pytest.warns(UserWarning, match="last.pth is left out"):
        assert steps_of(tmp_path) == {tmp_path.name: [0, 900, 10000]}
