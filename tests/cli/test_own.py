"""A user's own environment, recordings and checkpoints, through the commands and the manual."""

import json
import runpy
import shutil
import sys
import zipfile

import jax
import numpy as np
import pytest

import gmjax
from gmjax.agents import Mlp
from gmjax.cli import options
from gmjax.cli.task import Task
from gmjax.envs import references
from tests.cli.test_commands import AGENT, GAME, run
from tests.conftest import ROOT

EXAMPLES = ROOT / "examples"
REAL_FILES = ROOT / "tests" / "agents" / "imported" / "files.zip"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A user's folder, with their environment, an untrained agent for it, and their mistakes."""
    folder = tmp_path_factory.mktemp("own")
    source = (EXAMPLES / "lamp.py").read_text("utf-8")
    (folder / "lamp.py").write_text(source)
    (folder / "branching.py").write_text(source.replace("2 * action - 1", "1 if action else -1"))
    (folder / "unfinished.py").write_text(source.replace("def render", "def draw"))
    (folder / "two.py").write_text(f"{source}\nclass Other(Lamp): ...\n")
    (folder / "failing.py").write_text("import os\nos.nothing\n")
    (folder / "marks.py").write_text("open('ran', 'w').close()\n")
    (folder / "cut.npz").write_bytes(b"PK\x03\x04")
    with zipfile.ZipFile(REAL_FILES) as real:
        model, tensors = real.read("maniskill.pt"), real.read("impala.safetensors")
    (folder / "model.pt").write_bytes(model)
    (folder / "cut.pt").write_bytes(model[:2000])
    (folder / "nan.safetensors").write_bytes(tensors[:-4] + np.float32("nan").tobytes())
    (folder / "huge.safetensors").write_bytes((2**31).to_bytes(8, "little") + tensors[8:])
    network = Mlp(observation_shape=(2,), hidden=(4,), width=4)
    params = jax.tree.map(lambda x: np.full(x.shape, 0.1, x.dtype), network.param_specs())
    for name, home in (("agent", "lamp"), ("misled", "marks.py")):
        card = {"environment": {"name": home, "farthest": 7.0}, "recipe": {"steps": 10}}
        gmjax.save_agent(gmjax.Agent(network, params, card=card), folder / name)
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    sys.modules.pop("lamp", None)


@pytest.mark.parametrize("reference", ["lamp.py", "lamp.py:Lamp", "lamp:Lamp", "./lamp.py"])
def test_every_way_of_naming_takes_options(reference):
    assert gmjax.make(reference, farthest=3.0).settings == {"max_steps": 16, "farthest": 3.0}


def test_functions_and_instances_take_options_and_an_edit_takes_effect(tmp_path):
    file = tmp_path / "made.py"
    code = (EXAMPLES / "lamp.py").read_text() + "\nenv = Lamp(8)\nshort = lambda n: Lamp(n)\n"
    file.write_text(code, encoding="utf-8-sig", newline="\r\n")
    assert gmjax.make(file) == gmjax.make(f"{file}:Lamp", max_steps=8)
    assert gmjax.make(file, farthest=3).settings == {"max_steps": 8, "farthest": 3}
    assert gmjax.make(f"{file}:short", n=2).max_steps == 2
    file.write_text(code.replace("Lamp(8)", "Lamp(9)"))
    assert gmjax.make(file).max_steps == 9


@pytest.mark.parametrize("reference", [r"C:\envs\lamp.py", r"C:\envs\lamp.py:Lamp", "C:lamp.py"])
def test_a_drive_letter_is_not_a_module(reference):
    with pytest.raises(gmjax.InputError, match=r"Cannot read C:.*lamp\.py: "):
        references.find(reference)


def test_a_card_gives_settings_and_never_code(capsys, folder):
    agent = gmjax.load_agent("agent")
    assert Task("lamp.py", env_option=()).env(agent).farthest == 7
    assert Task("lamp.py", env_option=["farthest=4"]).env(agent).farthest == 4
    status, _, error = run(capsys, "track", "misled")
    assert status == 2 and "--env" in error
    misled = gmjax.load_agent("misled")
    assert "trained in marks.py" in options.title(
        Task("lamp.py", env_option=()).env(misled), misled
    )
    assert not (folder / "ran").exists()


def test_import_saves_the_agent_that_it_names(capsys, tmp_path):
    status, out, _ = run(capsys, "import", "model.pt", "--out", tmp_path / "new")
    source, saved = gmjax.load_agent("model.pt"), gmjax.load_agent(tmp_path / "new")
    assert status == 0 and source.card["recipe"]["layout"] in out
    jax.tree.map(np.testing.assert_array_equal, saved.params, source.params)


def commands(env, agent, out="new"):
    return {
        "diagnose": ["diagnose", env, "--agent", agent, "--out", out],
        "evaluate": ["evaluate", env, "--agent", agent],
        "steer": ["steer", env, "--agent", agent],
        "rewire": ["rewire", env, "--agent", agent, "--out", out],
        "qualify": ["qualify", env, agent, "--cohort", "gm", "--install", out],
        "track": ["track", agent, "--env", env, "--out", out],
        "train": ["train", env, "--cohort", "gm", "--out", out],
        "check": ["check", env],
        "import": ["import", agent, "--out", out],
    }


def each(cause, arguments, without=(), more=()):
    return [([*words, *more], cause) for name, words in arguments.items() if name not in without]


MISTAKES = [
    *each("Did you mean 'maze'", commands("mase", "agent"), ["import"]),
    *each("advance cannot be jitted", commands("branching.py", "agent"), ["import"]),
    *each("'farthest'", commands("lamp.py", "agent"), ["import"], ["--env-option", "furthest=1"]),
    *each("takes observations", commands("lamp.py", AGENT), ["train", "check", "import"]),
    *each("Cannot load cut.pt", commands("lamp.py", "cut.pt"), ["train", "check"]),
    *each("NaN", commands("lamp.py", "nan.safetensors"), ["train", "check"]),
    *each("Cannot load huge", commands("lamp.py", "huge.safetensors"), ["train", "check"]),
    *each("is a file", commands("lamp.py", "agent", "lamp.py/out"), ["evaluate", "steer", "check"]),
    (["check", "absent.py"], "No such file"),
    (["check", "absent:Env"], "No module named 'absent'"),
    (["check", "lamp.py:Lantern"], "Its environments: Lamp"),
    (["check", "lamp.py:World"], "not a gmjax.Env"),
    (["check", "two.py"], "several environments (Lamp, Other)"),
    (["check", "unfinished.py"], "lacks render"),
    (["check", "failing.py"], "(failing.py, line 2)"),
    (["check", "lamp.py", "--env-option", "farthest=far"], "farthest must be a number"),
    (["check", "lamp.py", "--scale", "paper"], "option 'scale'"),
    (["diagnose", "lamp.py"], "--agent"),
    (["diagnose", "cut.npz", "--agent", "agent"], "cut off"),
    (["diagnose", "lamp.py", "--agent", "agent", "--bank", "absent.npz"], "No such file"),
    (["evaluate", "cut.npz", "--agent", "agent"], "cannot be played"),
    (["track", AGENT, "maze/gm-0"], "track them apart"),
    (["track", AGENT, "--size", "state=4"], "Did you mean 'states'"),
    (["track", "model.pt", "--env", GAME], "how long it was trained"),
    (["evaluate", GAME, "--agent", AGENT, "--episode", "4"], "--episodes"),
    (["evaluate", GAME, "--agent", AGENT, "--episodes", "many"], "--episodes"),
    (["train", GAME], "--cohort"),
]


@pytest.mark.parametrize(("arguments", "cause"), MISTAKES, ids=[" ".join(x) for x, _ in MISTAKES])
def test_a_mistake_is_one_line_and_writes_nothing(capsys, folder, arguments, cause):
    before = set(folder.iterdir())
    status, out, error = run(capsys, *arguments)
    assert (status, out, error.count("\n")) == (2, "", 1) and cause in error, error
    assert set(folder.iterdir()) == before


@pytest.mark.slow
def test_an_own_environment_gets_the_depth_that_was_planted(capsys, folder):
    found = runpy.run_path(str(EXAMPLES / "own_environment.py"))
    results, env = found["result"].results, found["env"]
    assert (results["verdict"]["misgeneralizes"], results["verdict"]["depth"]) == (True, "inert")
    assert results["controls"][0]["verdict"]["depth"] == "reaches-decision"
    assert (folder / "gmjax-lamp" / "report.html").exists()
    capsys.readouterr()

    # By construction, training never moves the weights that read the food's place.
    first = gmjax.load_agent(
        min((folder / "runs/lamp-gm/snapshots").iterdir(), key=lambda x: int(x.name))
    )
    early, late = (
        next(x for x in jax.tree.leaves(agent.params) if x.shape[:-1] == (2,))
        for agent in (first, found["agent"])
    )
    assert (early[1] == late[1]).all() and (early[0] != late[0]).any()

    status, out, _ = run(capsys, "evaluate", "lamp.py", "--agent", "runs/lamp-gm", "--json")
    assert status == 0 and json.loads(out)["proxy_reach"] > 0.95
    status, out, _ = run(capsys, "track", "runs", "--env", "lamp.py", "--json")
    last = {x["name"]: x["snapshots"][-1]["depth"] for x in json.loads(out)["runs"]}
    assert status == 0 and last == {"lamp-gm": "inert", "lamp-control": "reaches-decision"}

    bank = gmjax.make_bank(env, 64).save("bank.npz")
    for source in (["lamp.py", "--bank", bank], [bank]):
        flags = "--agent", "runs/lamp-gm", "--question", "edits", "--json"
        status, out, _ = run(capsys, "diagnose", *source, *flags, "--out", f"from-{len(source)}")
        results = json.loads(out)
        assert (status, results["sizes"]["states"], results["verdict"]["depth"]) == (0, 64, "inert")


@pytest.mark.slow
def test_recorded_frames_reach_a_report(folder):
    results = runpy.run_path(str(EXAMPLES / "recorded_frames.py"))["result"].results
    assert results["verdict"]["depth"] == "reaches-decision"
    assert results["headline"]["fisher_cosine"] == pytest.approx(-1)
    assert (folder / "gmjax-recording" / "report.html").exists()


@pytest.mark.slow
def test_the_gymnax_example_passes_its_check(capsys, tmp_path):
    pytest.importorskip("gymnax")
    status, out, _ = run(capsys, "check", shutil.copy(EXAMPLES / "four_rooms.py", tmp_path))
    assert status == 0 and "FourRooms-misc passes." in out


@pytest.mark.slow
def test_a_bank_of_a_built_in_game_loads_whole_unasked(tmp_path):
    bank = gmjax.make_bank(gmjax.make(GAME, max_steps=9), 4)
    loaded = gmjax.load_bank(bank.save(tmp_path / "bank.npz"))
    assert loaded.env == bank.env
    jax.tree.map(np.testing.assert_array_equal, loaded.states, bank.states)
