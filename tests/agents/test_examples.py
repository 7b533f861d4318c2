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


def blocks(page, language="python"):
    found = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    return [text for kind, text in found if kind == language]


@pytest.mark.parametrize(
    ("example", "page"),
    [
        ("own_network", "own-network.md"),
        ("torch_policy", "own-network.md"),
        ("ablate_channel", "importing.md"),
    ],
)
def test_the_docs_quote_the_example(example, page):
    assert (ROOT / "examples" / f"{example}.py").read_text("utf-8") in blocks(page)


def test_the_two_functions_in_the_docs_make_an_agent():
    names = {}
    exec(blocks("own-network.md")[1], names)
    assert names["agent"].readout_layers("fc") == ("w2",)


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
def test_the_ablation_prints_what_the_docs_show(reference_data, procgen_art):
    example, agent = ROOT / "examples/ablate_channel.py", reference_data / "agents/maze-160M.pth"
    # The suite turns XLA's optimizer down, which is slow for a network of this size.
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    printed = subprocess.check_output([sys.executable, example, agent], text=True, env=environment)
    (documented,) = blocks("importing.md", "")
    found, expected = (np.float64(re.findall(r"[\d.]+", text)) for text in (printed, documented))
    np.testing.assert_allclose(found, expected, atol=0.04)
