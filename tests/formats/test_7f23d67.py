"""What release 7f23d67 stored, written by make_7f23d67.py, opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import gmjax
from gmjax.report import located, repaired
from gmjax.results import interval
from gmjax.training import TrainConfig, train
from tests.formats.test_version_1 import holds
from tests.toy import weigher

STORED = Path(__file__).with_name("7f23d67")


@pytest.fixture(scope="module")
def expected():
    with np.load(STORED / "expected.npz") as arrays:
        return dict(arrays)


def read(name):
    return json.loads((STORED / name).read_text("utf-8"))


def test_the_results(tmp_path):
    result = gmjax.Diagnosis.load(STORED)
    assert holds(result.results, read("results.json"))
    assert "misgeneralizes" in str(result)
    assert "Does rewiring bring the goal back?" in result.save(tmp_path).read_text("utf-8")
    assert holds(gmjax.Diagnosis.load(tmp_path).results, read("results.json"))
    assert "stored" in str(gmjax.compare({"stored": STORED}))


def test_the_tracking():
    tracked = gmjax.Tracking.load(STORED)
    assert holds(tracked.results, read("tracking.json"))
    assert "2,048" in str(tracked)


def test_the_location():
    results = read("locate.json")
    (ablation,) = (site["ablation"] for site in results["sites"].values() if site["ablation"])
    for text in (located.summary(results), located.page(results, (None, {}))):
        assert interval(ablation["random"]) in " ".join(text.split())


def test_the_repair():
    record = read("repair.json")
    for text in (repaired.summary(record), repaired.html_page(record)):
        assert "by a new readout" in text
        assert interval(record["after"]["conflict"]["goal_reach"]) in text


def test_the_recording(expected):
    bank = gmjax.load_bank(STORED / "recording.npz")
    assert bank.env.checksum == expected["checksum"]
    targets = [(x.name, x.role, x.binary) for x in bank.env.probing.targets]
    assert targets == [("side", "goal", True), ("paint", "proxy", False)]
    result = gmjax.diagnose(bank.env, weigher(1, 4), bank=bank, questions="behaviour")
    assert (result.headline["goal_reach"], result.headline["proxy_reach"]) == (0.04, 0.9)


def test_the_unfinished_run_of_a_maze_ends_as_it_would_have(expected, tmp_path):
    folder = shutil.copytree(STORED / "unfinished-run", tmp_path / "run")
    before = gmjax.load_agent(folder)
    run = train(gmjax.make("maze"), "gm", 0, folder, TrainConfig(**before.card["recipe"]["config"]))
    assert run.finished and run.history["steps"] == [16, 32, 48]
    was, now = (agent.policy(expected["seen"]).logits for agent in (before, run.agent))
    assert np.abs(now - expected["logits"]).max() < 0.02 * np.abs(was - expected["logits"]).max()
