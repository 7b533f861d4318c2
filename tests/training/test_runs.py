import csv
import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import gmjax
from gmjax import InputError
from gmjax.training import DivergenceError, TrainConfig, ppo, run_folder, runs, train
from tests.failing_writes import failing_write
from tests.training.toys import AIM_CONFIG, aim

FIRST_FORMAT = Path(__file__).parent / "run-format-1"
LAMP = Path(__file__).parents[2] / "examples" / "lamp.py"
AT_ONCE = 1e-9  # minutes: stops after one update


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(aim(), "gm", 3, tmp_path_factory.mktemp("runs") / "höhe 3", AIM_CONFIG)


@pytest.fixture(autouse=True)
def no_plots(finished, monkeypatch):
    """Drawing is slow, and `finished` has done it once."""
    monkeypatch.setattr(
        runs, "plot_curves", lambda history, title, path: path.write_text(f"{len(history['kl'])}")
    )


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


def test_a_non_finite_loss_stops_the_run_and_spares_the_checkpoint(finished, tmp_path, monkeypatch):
    train(aim(), "gm", 3, tmp_path, AIM_CONFIG, minutes=AT_ONCE)
    before = (tmp_path / "checkpoint.npz").read_bytes()
    with monkeypatch.context() as patch:
        update = ppo.update
        patch.setattr(ppo, "update", lambda env, *rest: update(aim(reward_scale=np.nan), *rest))
        with pytest.raises(DivergenceError, match=r"by step 256\. The checkpoint of step 128"):
            train(aim(), "gm", 3, tmp_path, AIM_CONFIG)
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
    (folder / "card.json").unlink()  # a finished agent needs no checkpoint
    with pytest.raises(InputError, match="is damaged"):
        train(aim(), "gm", 3, folder, AIM_CONFIG)
    (folder / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="run format 2"):
        train(aim(), "gm", 3, folder, AIM_CONFIG)


def test_a_run_in_the_first_format_resumes(tmp_path):
    folder = shutil.copytree(FIRST_FORMAT, tmp_path / "run")
    run = train(aim(), "gm", 3, folder, AIM_CONFIG, minutes=AT_ONCE)
    assert run.history["steps"] == [128, 256]
    with pytest.raises(InputError, match=r"an array has changed; .* other rewards"):
        train(aim(reward_scale=2.0), "gm", 3, folder, AIM_CONFIG)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("minutes", [AT_ONCE, None], ids=["unfinished", "finished"])
def test_changed_rules_are_refused_by_name(tmp_path, minutes):
    def run(name, old, new):
        (file := tmp_path / f"{name}.py").write_text(LAMP.read_text().replace(old, new))
        config = TrainConfig(16, envs=4, rollout=2, minibatches=1, level_pool=4, snapshots=0)
        return train(gmjax.make(file), "gm", 0, tmp_path / "run", config, minutes=minutes)

    assert run("first", "", "").finished == (minutes is None)
    before = contents(tmp_path / "run")
    with pytest.raises(InputError, match=r"\(advance has changed; it gives other rewards\)"):
        run("negated", "reward=1.0 * fed", "reward=-1.0 * fed")
    assert contents(tmp_path / "run") == before
    if minutes is None:
        assert run("reworded", "food-to-lamp", "moved").finished


def test_under_other_versions_the_sample_of_play_decides(finished, tmp_path):
    folder = shutil.copytree(finished.folder, tmp_path / "run")
    rules = json.loads((folder / "rules.json").read_text())
    older = rules | {"versions": {}, "digests": dict.fromkeys(rules["digests"], "another text")}
    (folder / "rules.json").write_text(json.dumps(older))
    with pytest.raises(InputError, match=r"\(it gives other rewards\)"):
        train(aim(reward_scale=-1.0), "gm", 3, folder, AIM_CONFIG)
    assert train(aim(), "gm", 3, folder, AIM_CONFIG).finished
    assert json.loads((folder / "rules.json").read_text()) == rules


def test_another_version_of_the_environment_is_refused(finished, monkeypatch):
    assert finished.agent.card["environment_version"] == 1
    monkeypatch.setattr(type(aim()), "version", 2)
    with pytest.raises(InputError, match="environment_version was 1, now 2"):
        train(aim(), "gm", 3, finished.folder, AIM_CONFIG)


@pytest.mark.parametrize("loss", ["deleted", "older"])
def test_a_lost_checkpoint_never_costs_an_agent(finished, tmp_path, loss):
    early = train(aim(), "gm", 3, tmp_path / "early", AIM_CONFIG, minutes=AT_ONCE).folder
    first = (early / "checkpoint.npz").read_bytes()
    train(aim(), "gm", 3, early, AIM_CONFIG, minutes=AT_ONCE)
    done = shutil.copytree(finished.folder, tmp_path / "done")
    for checkpoint in tmp_path.glob("*/checkpoint.npz"):
        checkpoint.unlink() if loss == "deleted" else checkpoint.write_bytes(first)
    before = contents(tmp_path)
    run = train(aim(), "gm", 3, done, AIM_CONFIG, minutes=AT_ONCE)
    assert run.finished and same_weights(run.agent, finished.agent)
    assert run.recent("goal_reach") == pytest.approx(finished.recent("goal_reach"), rel=1e-5)
    with pytest.raises(InputError, match=r"checkpoint\.npz is (missing|older)"):
        train(aim(), "gm", 3, early, AIM_CONFIG)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("stage", ["new", "paused"])
@pytest.mark.parametrize("count", [3, pytest.param(None, marks=pytest.mark.slow)])
def test_after_any_failed_write_the_folder_is_whole_and_resumes(finished, tmp_path, stage, count):
    """A new run fails on its way to its first update, and a paused one on its way to the end."""
    (template := tmp_path / "template").mkdir()
    minutes = AT_ONCE if stage == "new" else None
    if stage == "paused":
        train(aim(), "gm", 3, template, AIM_CONFIG, minutes=AT_ONCE)
    with failing_write(folder := shutil.copytree(template, tmp_path / "sound")) as sound:
        expected = train(aim(), "gm", 3, folder, AIM_CONFIG, minutes=minutes)
    assert len(sound.writes) >= 20
    for number in np.random.default_rng(0).permutation(len(sound.writes))[:count]:
        folder = shutil.copytree(template, tmp_path / str(number))
        with failing_write(folder, number) as seen, pytest.raises(InputError, match="No space"):
            train(aim(), "gm", 3, folder, AIM_CONFIG, minutes=minutes)
        assert seen.failed and not list(folder.rglob(".draft*"))
        published = [(folder / name).exists() for name in ("card.json", "weights", "curves.png")]
        assert published == [stage == "paused"] * 3
        if stage == "paused":
            assert gmjax.load_agent(folder).card["recipe"]["steps"] == 128
            assert (folder / "curves.png").read_text() == "1"
        run = train(aim(), "gm", 3, folder, AIM_CONFIG, minutes=minutes)
        assert run.history["loss"][: len(expected.history["loss"])] == expected.history["loss"]
        assert same_weights(gmjax.load_agent(folder), run.agent)


def test_a_key_of_any_kind_is_a_seed_and_numpy_minutes_are_minutes(finished, tmp_path):
    seeds = [np.int64(3), jax.random.key(3), jax.random.PRNGKey(3), jax.random.key(3, impl="rbg")]
    first_losses = [
        train(aim(), "gm", seed, tmp_path / str(i), AIM_CONFIG, minutes=np.float32(AT_ONCE))
        for i, seed in enumerate(seeds)
    ]
    same = [run.history["loss"] == finished.history["loss"][:1] for run in first_losses]
    assert same == [True, True, True, False]


def test_training_from_an_agent_keeps_its_skill_and_says_so(finished, tmp_path):
    run = train(aim(), "gm", 4, tmp_path, AIM_CONFIG, minutes=AT_ONCE, start=finished.agent)
    assert run.history["goal_reach"][0] > 0.85
    recipe = gmjax.load_agent(tmp_path).card["recipe"]
    assert (recipe["start"]["name"], recipe["start"]["recipe"]["seed"]) == ("höhe 3", 3)
    assert recipe["notes"] == ["Training began from the weights of höhe 3."]
    for other in (None, run.agent):
        with pytest.raises(InputError, match=f"start was {recipe['start']['weights']}"):
            train(aim(), "gm", 4, tmp_path, AIM_CONFIG, start=other)


def test_an_agent_that_cannot_be_continued_is_refused(finished, tmp_path):
    wider = AIM_CONFIG.replace(network={"width": 5})
    with pytest.raises(InputError, match=r"network\.width cannot be set; it comes from höhe 3"):
        train(aim(), "gm", 4, tmp_path, wider, start=finished.agent)
    with pytest.raises(InputError, match="has actions 1, but lamp needs 2"):
        train(gmjax.make(LAMP), "gm", 4, tmp_path, start=finished.agent)
    with pytest.raises(InputError, match="without interventions"):
        train(aim(), "gm", 4, tmp_path, start=finished.agent.intervene("fc", abs))
    assert not list(tmp_path.iterdir())
