"""A mistyped name is refused before JAX is imported."""

import json
import os
import subprocess
import sys

import pytest

import gmjax
from gmjax.agents.networks.records import network_from_dict
from gmjax.analysis import PUSHES
from gmjax.analysis.questions import QUESTIONS
from gmjax.cli import main, names
from gmjax.training.presets import TRAINING_COHORTS
from tests.conftest import ROOT

TASK = "maze --agent maze/gm-0"
MISTAKES = {
    "diagnos maze": "No such command",
    "diagnose maze --ful": "--full",
    "diagnose mase": "'maze'?",
    "diagnose maze --agent maze/gm0": "'maze/gm-0'?",
    "diagnose maze --control maze/contro-0": "'maze/control-0'?",
    "diagnose maze --question probe": "'probes'?",
    "diagnose maze --size state=4": "'states'?",
    "diagnose maze --scale smal": "'small'?",
    f"locate {TASK} --site block3": "Unknown site",
    f"locate {TASK} --ablate pree": "'pre'?",
    f"repair {TASK} --out new --size doses=1": "Unknown size",
    f"repair {TASK} --out new --method redout": "'readout'?",
    f"evaluate {TASK} --split conflit": "'conflict'?",
    "evaluate maze --agent absent.pth": "no such file",
    f"steer {TASK} --push locl": "'local'?",
    f"steer {TASK} --site fcc": "'fc'?",
    f"rewire {TASK} --out new --site block1": "Choose from: pre, fc",
    f"rewire {TASK} --out new --teacher maze/control0": "'maze/control-0'?",
    "train maze --cohort mg --out new": "Unknown cohort",
    "train maze --cohort gm --out new --from maze/gm0": "'maze/gm-0'?",
    "qualify mase maze": "'maze'?",
    "track maze --env mase": "'maze'?",
    "track maze --size doses=1": "Unknown size",
    "check coins": "'coin'?",
    "import absent.zip --out new": "no such file",
    "compare absent --cohort agent": "'agents'?",
}
EACH = """
import contextlib, sys, gmjax.cli
for words in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        gmjax.cli.main(words.split())
    print("jax" in sys.modules)
"""


def test_no_command_imports_jax_to_refuse_a_name(tmp_path):
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-c", EACH, *MISTAKES]
    ended = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=tmp_path)
    said = zip(MISTAKES.items(), ended.stderr.splitlines(), ended.stdout.split(), strict=True)
    for (words, hint), line, imported in said:
        assert hint in line and imported == "False", (words, line)


def test_the_lists_are_those_of_the_modules_that_own_them():
    assert names.ENVIRONMENTS == gmjax.envs.ENVIRONMENTS
    assert names.PAPER_ENVIRONMENTS == gmjax.envs.registry.GAMES + gmjax.envs.registry.ROBOTS
    assert (names.SCALES, names.SPLITS) == (gmjax.envs.SCALES, gmjax.envs.SPLITS)
    assert (names.COHORTS, names.PUSHES) == (TRAINING_COHORTS, PUSHES)
    assert (tuple(QUESTIONS), tuple(vars(gmjax.Sizes()))) == (names.QUESTIONS, names.SIZES)
    assert sorted(names.shipped_cards()) == gmjax.agents.list_agents()
    for name, card in names.shipped_cards().items():
        network = network_from_dict(json.loads(card.read_bytes())["architecture"])
        assert names.shipped_sites(name) == gmjax.Agent(network, None).site_names


def test_a_folder_wins_over_a_shipped_name(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "maze" / "gm-0").mkdir(parents=True)
    with pytest.raises(SystemExit):
        main(f"steer {TASK} --site hidden1".split())
    assert "Cannot load maze/gm-0" in capsys.readouterr().err
