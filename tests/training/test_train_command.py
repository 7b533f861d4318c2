import pytest

import gmjax
from gmjax.cli import main
from gmjax.cli.train import parse_seeds
from gmjax.training import runs
from tests.training.toys import AIM_CONFIG, aim


def run(capsys, *words):
    with pytest.raises(SystemExit) as stopped:
        main(["train", *map(str, words)])
    return stopped.value.code, *capsys.readouterr()


@pytest.fixture
def toy(monkeypatch):
    """The command on the toy task, whose programs the other tests compile too."""
    monkeypatch.setattr(gmjax.envs, "make", lambda name, reward_scale=1.0, **_: aim(reward_scale))
    monkeypatch.setattr(gmjax.training, "preset", lambda env, cohort: AIM_CONFIG)
    monkeypatch.setattr(runs, "plot_curves", lambda *arguments: None)
    return "maze", "--cohort", "gm"  # any name that the command knows


def test_several_seeds_share_one_budget_and_resume(toy, tmp_path, capsys):
    words = (*toy, "--seed", "1-2", "--out", tmp_path)
    status, out, _ = run(capsys, *words, "--minutes", 1e-9)
    assert status == 0 and out.count("out of time") == 2
    assert [path.name for path in tmp_path.iterdir()] == ["seed-1"]
    status, out, err = run(capsys, *words)
    assert status == 0 and out.count("7,680 steps") == 2 and "Resuming seed-1 from step 128" in err
    assert gmjax.load_agent(tmp_path / "seed-2").card["recipe"]["seed"] == 2


def test_from_begins_with_an_agents_weights(toy, tmp_path, capsys):
    run(capsys, *toy, "--out", tmp_path / "first", "--minutes", 1e-9)
    words = (*toy, "--from", tmp_path / "first", "--out", tmp_path / "second", "--minutes", 1e-9)
    assert run(capsys, *words)[0] == 0
    assert "first" in gmjax.load_agent(tmp_path / "second").card["recipe"]["start"]["name"]


def test_divergence_is_one_line_and_status_1(toy, tmp_path, capsys):
    status, out, err = run(capsys, *toy, "--env-option", "reward_scale=NaN", "--out", tmp_path)
    assert (status, out, err.count("\n")) == (1, "", 1) and "stopped being finite" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--cohort", "conflict"], "Unknown cohort"),
        (["--seed", "3-1"], "range such as 0-7"),
        (["--seed", "0-99999"], "at most"),
        (["--seed", "9999999999"], "seed must be"),
        (["--steps", "0"], "steps must be"),
        (["--minutes", "nan"], "time budget"),
        (["--set", "epochs"], "NAME=VALUE"),
        (["--set", "network.widht=3"], "Did you mean 'width'"),
        (["--config", "absent.toml"], "Cannot read absent.toml"),
        (["--config", "bad.toml"], "not valid TOML"),
        (["--config", "latin.toml"], "save it as UTF-8"),
        (["--out", "bad.toml"], "is a file"),
    ],
)
def test_mistakes_are_one_line_and_write_nothing(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.toml").write_text("epochs: 2")
    (tmp_path / "latin.toml").write_bytes("# für".encode("cp1252"))
    status, _, err = run(capsys, "attribute-maze", "--cohort", "gm", "--out", "run", *words)
    assert (status, err.count("\n")) == (2, 1) and message in err
    assert not (tmp_path / "run").exists()


def test_seed_lists():
    assert parse_seeds(["3"]) == ([3], False)
    assert parse_seeds(["3-3"]) == ([3], True)
    assert parse_seeds(["0-2,7", "1", "9"]) == ([0, 1, 2, 7, 9], True)
