"""Several devices, and several processes, against one device."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest

import gmjax
from gmjax.agents import Mlp, init_agent
from gmjax.cli import main
from tests.conftest import ROOT
from tests.runtime import verbs_on_devices
from tests.runtime.on_devices import work


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    return work(tmp_path_factory.mktemp("alone"))


@pytest.fixture
def address():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return f"127.0.0.1:{free.getsockname()[1]}"


def together(commands, devices=1):
    """Runs Python once for each list of arguments, all at once, and returns what each printed."""
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "JAX_PLATFORMS": "cpu"}
    options = {"cwd": ROOT, "env": variables, "stdout": subprocess.PIPE, "text": True}
    running = [subprocess.Popen([sys.executable, *map(str, x)], **options) for x in commands]
    try:
        printed = [process.communicate(timeout=300)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert [process.returncode for process in running] == [0] * len(commands)
    return printed


def assert_same(file, expected, devices):
    found = dict(np.load(file))
    assert found.pop("devices").tolist() == [devices] and found.keys() == expected.keys()
    for name, values in expected.items():
        if name.startswith(("['edits']", "['rollout']")):
            np.testing.assert_array_equal(found[name], values, name)
        else:  # gradients are summed in another order
            np.testing.assert_allclose(found[name], values, 1e-4, 1e-6, err_msg=name)


@pytest.mark.slow
def test_four_devices_give_the_results_of_one(alone, tmp_path):
    together([["-m", "tests.runtime.on_devices", tmp_path]], devices=4)
    assert_same(tmp_path / "0.npz", alone, 4)


@pytest.mark.slow
def test_every_question_locate_and_repair_run_on_three_devices_as_on_one():
    (printed,) = together([["-m", "tests.runtime.verbs_on_devices"]], devices=3)
    found, expected = json.loads(printed), verbs_on_devices.work()
    # Two programs at once can wait for each other's threads for ever.
    assert (found["devices"], found["overlaps"]) == (3, False)
    for part in ("probes", "competition", "steering", "rewiring", "located", "repaired"):
        assert any(part in path for path in expected), part
    assert found["values"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_two_processes_give_the_results_of_one(alone, tmp_path, address):
    together([["-m", "tests.runtime.on_devices", tmp_path, address, number] for number in range(2)])
    for number in range(2):
        assert_same(tmp_path / f"{number}.npz", alone, 2)


@pytest.mark.slow
def test_two_processes_diagnose_from_the_command(tmp_path, address, capsys):
    env, agent = "tests.toy:Corridor", tmp_path / "agent"
    gmjax.save_agent(init_agent(Mlp(actions=3), jax.random.key(0)), agent)
    words = ["diagnose", env, "--agent", str(agent), "--json", "--size", "untrained=1"]
    words += ["--question", "behaviour", "--question", "steering", "--out"]
    capsys.readouterr()
    with pytest.raises(SystemExit):
        main([*words, str(tmp_path / "alone")])
    joining = ["-m", "gmjax", "--coordinator", address, "--processes", 2, "--process-id"]
    first, second = together([[*joining, n, *words, tmp_path / "both"] for n in range(2)])
    expected, found = (
        json.loads(text) | {"timings": 0} for text in (capsys.readouterr().out, first)
    )
    assert found == expected and second == ""
    assert {x.name for x in (tmp_path / "both").iterdir()} == {
        x.name for x in (tmp_path / "alone").iterdir()
    }


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--processes 2", "all of"),
        ("list --processes 2", "before the command"),
        ("--coordinator localhost --processes 2 --process-id 0", "HOST:PORT"),
        ("--coordinator localhost:1 --processes 2 --process-id 2", "--process-id"),
    ],
)
def test_a_job_that_is_named_wrongly_is_refused(words, cause, capsys):
    with pytest.raises(SystemExit) as ended:
        main([*words.split(), "list"])
    assert ended.value.code == 2 and cause in capsys.readouterr().err
