"""That the benchmarks still run. The rehearsal of the GPU command runs those beside PyTorch."""

import json
import subprocess
import sys

import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


def rows(folder, name, *words):
    script, out = ROOT / "benchmarks" / f"{name}.py", folder / "out.json"
    subprocess.run([sys.executable, script, *words, "--json", out], check=True)
    return json.loads(out.read_bytes())["rows"]


def test_the_steering_baselines_end_as_the_engine_does(tmp_path):
    found = rows(tmp_path, "steering", "--states=2", "--doses=2", "--seconds=0")
    assert [row["episodes"] for row in found] == [8] * 3


def test_a_diagnosis_is_timed_without_and_with_its_compilations(tmp_path):
    found = rows(tmp_path, "diagnose", "--envs=maze", "--question=behaviour", "--size=episodes=8")
    assert [row["work"].partition(", ")[2] for row in found] == ["compiling", "compilations kept"]
    assert all(50 < row["peak_MiB"] < 50_000 for row in found)


def test_discover_is_timed_by_the_number_of_fields(tmp_path):
    found = rows(tmp_path, "discover", "--games", "--libraries", "jax", "--fields", "2")
    assert [(row["idle_fields"], row["cause"]) for row in found] == [(2, "food")]


def test_replays_agree_with_pytorch_before_they_are_timed(tmp_path):
    pytest.importorskip("torch")
    found = rows(tmp_path, "recurrent", "--episodes=8", "--steps=6")
    assert [row["method"] for row in found] == ["gmjax", "PyTorch"] * 2
