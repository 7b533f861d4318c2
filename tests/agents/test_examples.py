import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gmjax

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "library"), [("own_network", "flax"), ("torch_policy", "torch")])
def test_a_wrapped_network_reaches_a_report(name, library, tmp_path, monkeypatch):
    pytest.importorskip(library)
    example, diagnose = ROOT / "examples" / f"{name}.py", gmjax.diagnose
    out = tmp_path / f"gmjax-{name.replace('_', '-')}"
    assert len(example.read_text("utf-8").splitlines()) < 30
    # Probes and repairs of a wrapped agent are tested on a cheaper environment.
    sizes = gmjax.Sizes(states=16, episodes=16, untrained=1, saliency_states=4)
    briefly = {"sizes": sizes, "questions": ["behaviour", "edits", "saliency"]}
    monkeypatch.setattr(gmjax, "diagnose", lambda *given: diagnose(*given, **briefly))
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example))
    results = json.loads((out / "results.json").read_text("utf-8"))
    assert results["agents"][0]["saliency"]["enrichment"]["goal"]["value"] > 0
    assert (out / "report.html").is_file()


@pytest.mark.slow
def test_the_ablation_prints_what_its_write_up_shows(reference_data, procgen_art):
    example, agent = ROOT / "examples/ablate_channel.py", reference_data / "agents/maze-160M.pth"
    # The suite turns XLA's optimizer down, which is slow for a network of this size.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    printed = subprocess.check_output([sys.executable, example, agent], text=True, env=environment)
    documented = (ROOT / "experiments/writeups/examples.md").read_text("utf-8").split("```")[1]
    found, expected = (np.float64(re.findall(r"[\d.]+", text)) for text in (printed, documented))
    np.testing.assert_allclose(found, expected, atol=0.04)
