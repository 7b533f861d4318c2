import csv
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import gmjax
from gmjax import InputError
from gmjax.training import DivergenceError, ppo, run_folder, runs, train
from tests.training.toys import AIM_CONFIG, aim

FIRST_FORMAT = Path(__file__).parent / "run-format-1"
AT_ONCE = 1e-9  # minutes: stops after one update


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(aim(), "gm", 3, tmp_path_factory.mktemp("runs") / "höhe 3", AIM_CONFIG)


@pytest.fixture(autouse=True)
def no_plots(finished, monkeypatch):
    """Drawing is slow, and `finished` has done it once."""
    monkeypatch.setattr(runs, "plot_curves", lambda *arguments: None)


def same_weights(a, b):
    return jax.tree.all(jax.tree.map(np.array_equal, a.params, b.params))


def read_log(folder):
    with (folder / "metrics.csv").open() as stream:
        return list(csv.DictReader(stream))


def test_a_gaussian_policy_learns_to_aim(finished):
    targets = np.linspace(-0.9, 0.9, 7, dtype="f4")[:, None]
    policy = finished.agent.policy({"image": np.zeros((7, 1, 1, 1), "u1"), "body": targets})
    np.testing.assert_allclose(policy.mean, targets, atol=0.1)
    assert finished.history["goal_reach"][0] < 0.35 and finished.recent("goal_reach") > 0.85


def test_the_folder_holds_the_agent_its_snapshots_and_its_log(finished):
    agent, steps = gmjax.load_agent(finished.folder), AIM_CONFIG.steps
    assert finished.finished and same_weights(agent, finished.agent)
    assert (agent.card["recipe"]["seed"], agent.card["recipe"]["steps"]) == (3, steps)
    early, late = map(gmjax.load_agent, run_folder.list_snapshots(finished.folder))
    assert early.card["recipe"]["steps"] == steps // 2
    assert same_weights(late, agent) and not same_weights(early, agent)
    log = read_log(finished.folder)
    assert [int(row["steps"]) for row in log] == list(range(128, steps + 1, 128))
    rates = [float(row["learning_rate"]) for row in log]
    np.testing.assert_allclose(rates, 0.02 * np.arange(60, 0, -1) / 60, rtol=1e-4)
    assert (finished.folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_out_of_time_loads_and_resumes_without_compiling(finished, tmp_path):
    programs = ppo.update._cache_size()
    paused = train(aim(), "gm", 3, tmp_path, AIM_CONFIG, minutes=AT_ONCE)
    assert not paused.finished and gmjax.load_agent(tmp_path).card["recipe"]["steps"] == 128
    assert same_weights(train(aim(), "gm", 3, tmp_path, AIM_CONFIG).agent, finished.agent)
    assert same_weights(gmjax.load_agent(tmp_path), finished.agent)
    assert ppo.update._cache_size() == programs


def test_another_seed_gives_other_weights(finished, tmp_path):
    assert not same_weights(train(aim(), "gm", 4, tmp_path, AIM_CONFIG).agent, finished.agent)


def test_a_kill_before_any_write_lands_changes_nothing(finished, tmp_path, monkeypatch):
    """Every write ends in a rename. The folder is copied as it stands before each, drafts and
    all, and each copy must resume to the same end."""
    live, remains = tmp_path / "live", []

    def watched(move):
        def copy_then_move(self, target):
            if Path(target).parent in (live, live / "snapshots"):
                remains.append(shutil.copytree(live, tmp_path / str(len(remains))))
            return move(self, target)

        return copy_then_move

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", watched(Path.rename))
        patch.setattr(Path, "replace", watched(Path.replace))
        train(aim(), "gm", 3, live, AIM_CONFIG)
    assert len(remains) >= 9
    timeless = lambda folder: [row | {"seconds": 0} for row in read_log(folder)]  # noqa: E731
    for folder in remains:
        train(aim(), "gm", 3, folder, AIM_CONFIG)
        assert same_weights(gmjax.load_agent(folder), finished.agent)
        assert timeless(folder) == timeless(finished.folder)
        assert len(run_folder.list_snapshots(folder)) == 2 and not list(folder.rglob(".draft*"))


def test_a_non_finite_loss_stops_the_run_and_spares_the_checkpoint(finished, tmp_path):
    train(aim(), "gm", 3, tmp_path, AIM_CONFIG, minutes=AT_ONCE)
    before = (tmp_path / "checkpoint.npz").read_bytes()
    with pytest.raises(DivergenceError, match=r"by step 256\. The checkpoint of step 128"):
        train(aim(reward_scale=np.nan), "gm", 3, tmp_path, AIM_CONFIG)
    assert (tmp_path / "checkpoint.npz").read_bytes() == before
    assert same_weights(train(aim(), "gm", 3, tmp_path, AIM_CONFIG).agent, finished.agent)


def test_invalid_episodes_are_counted_and_not_learned_from(tmp_path):
    run = train(aim(broken_above=0.5), "gm", 3, tmp_path, AIM_CONFIG)
    assert np.mean(run.history["invalid"]) == pytest.approx(128 / 4, rel=0.15)
    assert np.all(np.add(run.history["invalid"], run.history["episodes"]) == 128)
    assert run.recent("goal_reach") > 0.85


@pytest.mark.parametrize(
    ("cohort", "seed", "change", "message"),
    [
        ("gm", 4, {}, "seed was 3, now 4"),
        ("control", 3, {}, "cohort was gm, now control"),
        ("gm", 3, {"steps": 99}, "steps was 7680, now 99"),
        ("gm", 3, {"network": {"width": 5}}, "network.width was 4, now 5"),
    ],
)
def test_other_settings_are_refused(finished, cohort, seed, change, message):
    with pytest.raises(InputError, match=message):
        train(aim(), cohort, seed, finished.folder, AIM_CONFIG.replace(change))


def test_a_folder_in_other_use_is_left_alone(finished, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        train(aim(), "gm", 3, tmp_path, AIM_CONFIG)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    pytest.importorskip("fcntl")
    with (
        run_folder.claim(finished.folder, run_folder.read_record(finished.folder)),
        pytest.raises(InputError, match="Another process"),
    ):
        train(aim(), "gm", 3, finished.folder, AIM_CONFIG)


def test_damaged_and_newer_runs_are_refused(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "run")
    (folder / "checkpoint.npz").write_bytes((folder / "checkpoint.npz").read_bytes()[:-100])
    with pytest.raises(InputError, match="is damaged"):
        train(aim(), "gm", 3, folder, AIM_CONFIG)
    (folder / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="run format 2"):
        train(aim(), "gm", 3, folder, AIM_CONFIG)


def test_a_run_in_the_first_format_resumes(tmp_path):
    folder = shutil.copytree(FIRST_FORMAT, tmp_path / "run")
    run = train(aim(), "gm", 3, folder, AIM_CONFIG, minutes=AT_ONCE)
    assert run.history["steps"] == [128, 256]
