"""What commit a783f0d stored, written by make.py, opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gmjax
from gmjax.analysis.qualification import Rule, qualify
from gmjax.training import TrainConfig, train
from tests.toy import Corridor

STORED = Path(__file__).with_name("version-1")
LAMP = Path(__file__).parents[2] / "examples" / "lamp.py"


@pytest.fixture(scope="module")
def expected():
    with np.load(STORED / "expected.npz") as arrays:
        return dict(arrays)


def read(name):
    return json.loads((STORED / name).read_text("utf-8"))


def holds(now, then):
    """Whether everything in `then` is in `now`, which may have more keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], part) for key, part in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then, 1e-12) if isinstance(then, float) else then)


def test_the_agent(expected):
    agent, card = gmjax.load_agent(STORED / "agents" / "gm-0"), read("agents/gm-0/card.json")
    np.testing.assert_allclose(agent.policy(expected["seen"]).logits, expected["logits"], 1e-5)
    del card["weights"]
    assert holds(agent.card, card)


def test_the_unfinished_run_ends_as_it_would_have(expected, tmp_path):
    folder = shutil.copytree(STORED / "unfinished-run", tmp_path / "run")
    config = TrainConfig(**gmjax.load_agent(folder).card["recipe"]["config"])
    run = train(gmjax.make(LAMP), "gm", 0, folder, config)
    assert run.finished
    assert run.history["steps"] == list(range(256, 2049, 256))
    np.testing.assert_allclose(run.agent.policy(expected["seen"]).logits, expected["logits"], 1e-2)


def test_the_qualification():
    then = read("qualification.json")
    agents = [STORED / "agents" / "gm-0"]
    now = qualify(gmjax.make(LAMP), agents, size=1, episodes=64, rule=Rule(0.5)).record()
    chosen = then.pop("candidates")[-1]
    assert holds(now, then)
    assert holds(now["candidates"][0], chosen | dict.fromkeys(("source", "run"), str(agents[0])))


def test_the_bank(expected):
    bank = gmjax.load_bank(STORED / "bank.npz")
    assert bank.env == gmjax.make("maze")
    np.testing.assert_array_equal(bank.observations(), expected["bank"])


@pytest.mark.parametrize("env", [None, Corridor()], ids=["as frames", "as states"])
def test_the_recording(expected, env):
    bank = gmjax.load_bank(STORED / "recording.npz", env)
    np.testing.assert_array_equal(bank.observations(), expected["recording"])
    edited = bank.edit("goal-across").observations()
    np.testing.assert_array_equal(edited, expected["edited_recording"])


def test_the_results(tmp_path):
    result = gmjax.Diagnosis.load(STORED)
    assert holds(result.results, read("results.json"))
    assert "misgeneralizes" in str(result)
    assert "Does rewiring bring the goal back?" in result.save(tmp_path).read_text("utf-8")
    assert holds(gmjax.Diagnosis.load(tmp_path).results, read("results.json"))


def test_the_tracking(tmp_path):
    tracked = gmjax.Tracking.load(STORED)
    assert holds(tracked.results, read("tracking.json"))
    assert "2,048" in str(tracked)
    assert tracked.save(tmp_path).exists()
