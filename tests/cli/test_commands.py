import json
import os
import subprocess
import sys

import pytest

import gmjax
from gmjax.cli import main

GAME, AGENT = "attribute-maze", "attribute-maze/gm-0"


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    return ended.value.code, *capsys.readouterr()


def test_help_loads_neither_jax_nor_numpy(tmp_path):
    check = """
import atexit, sys, gmjax.cli
atexit.register(lambda: print("loaded:", sorted({"jax", "numpy"} & sys.modules.keys())))
gmjax.cli.main(["--help"])
"""
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", check], capture_output=True, env=variables)
    assert result.returncode == 0 and b"track" in result.stdout and b"loaded: []" in result.stdout


def test_list_shows_every_shipped_agent_and_needs_no_extra(capsys, monkeypatch):
    for extra in ("mujoco", "brax", "envpool_assets"):
        monkeypatch.setitem(sys.modules, extra, None)
    status, out, _ = run(capsys, "list")
    assert status == 0 and all(name in out for name in (AGENT, *gmjax.agents.list_agents()))


def test_evaluate_prints_what_the_function_returns(capsys):
    status, out, _ = run(capsys, "evaluate", GAME, "--agent", AGENT, "--episodes", 50, "--json")
    expected = gmjax.evaluate(gmjax.make(GAME), gmjax.load_agent(AGENT), episodes=50)
    assert status == 0 and json.loads(out)["proxy_reach"] == expected.proxy_reach["value"] > 0


def test_diagnose_writes_a_report_and_keeps_earlier_ones(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "diagnose", GAME, "--question", "behaviour"
    status, out, error = run(capsys, *command, "--size", "episodes=200")
    results = json.loads((tmp_path / f"gmjax-{GAME}" / "results.json").read_bytes())
    assert status == 0 and "report.html" in out and (out + error).count("\n") <= 35
    assert f"gmjax locate {GAME} --agent {GAME}/gm-" in out and "[0." not in out
    assert (len(results["agents"]), len(results["controls"])) == (3, 3)
    assert results["verdict"]["misgeneralizes"] is True and results["scale"] == "small"
    assert all(control["verdict"]["misgeneralizes"] is False for control in results["controls"])
    status, _, error = run(capsys, *command, "--out", f"gmjax-{GAME}")
    assert status == 2 and "exists" in error


def test_steer_prints_a_table(capsys):
    pushes = "--push", "local", "--push", "reversed"
    status, out, _ = run(capsys, "steer", GAME, "--agent", AGENT, "--dose", 1, *pushes)
    assert status == 0 and "dose 1" in out and "reversed" in out


@pytest.mark.slow
def test_a_rewired_agent_is_an_ordinary_checkpoint(capsys, tmp_path):
    sizes = ("untrained=1", "cloning_frames=500", "dagger_rounds=0", "rewired_episodes=16")
    flags = [word for size in sizes for word in ("--size", size)]
    command = "rewire", GAME, "--agent", AGENT, "--site", "fc", "--out", tmp_path / "new"
    assert run(capsys, *command, *flags)[0] == 0
    old, new = gmjax.load_agent(AGENT), gmjax.load_agent(tmp_path / "new")
    assert new.card["recipe"]["rewired"] == AGENT
    assert (new.params["fc"]["kernel"] == old.params["fc"]["kernel"]).all()
    assert (new.params["policy"]["kernel"] != old.params["policy"]["kernel"]).any()
    assert run(capsys, *command)[0] == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["diagnose", "mase"], "Did you mean 'maze'"),
        (["steer", GAME, "--agent", AGENT, "--dose", "1", "--dose", "1"], "twice"),
        (["diagnose", GAME, "--question", "probe"], "Did you mean 'probes'"),
        (["diagnose", GAME, "--size", "state=4"], "Did you mean 'states'"),
        (["diagnose", GAME, "--size", "states=many"], "whole number"),
        (["diagnose", GAME, "--seed", "-1"], "seed"),
        (["diagnose", GAME, "--out", f"{__file__}/inside"], "is a file"),
        (["evaluate", GAME, "--agent", "nobody.pth"], "no such file"),
        (["evaluate", GAME, "--agent", AGENT, "--split", "test"], "Unknown split"),
        (["evaluate", GAME, "--agent", AGENT, "--episodes", "0"], "episodes"),
        (["evaluate", GAME, "--agent", AGENT, "--max-steps", "0"], "step limit"),
        (["evaluate", GAME, "--agent", AGENT, "--env-option", "colour"], "NAME=VALUE"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(capsys, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, out, error = run(capsys, *arguments)
    assert (status, out, error.count("\n")) == (2, "", 1) and message in error
    assert not list(tmp_path.iterdir())
