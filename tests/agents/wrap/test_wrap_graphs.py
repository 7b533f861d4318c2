"""A stored PyTorch graph, which needs no PyTorch."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import gmjax
from gmjax.agents import network_from_dict
from tests.agents.helpers import assert_close, refused

FOLDER = Path(__file__).parent / "torch-graph-1"


def test_a_stored_graph_gives_what_pytorch_gave():
    agent, image = gmjax.load_agent(FOLDER), 3 * np.sin(np.linspace(-1, 1, 50)).reshape(1, 2, 5, 5)
    assert agent.sites == {"input": (5, 5, 2), "3": (2, 2, 3), "pre": (12,), "fc": (4,)}
    assert_close(agent.policy(image).logits, np.array([[0.76482648, 0.33854058, 0.56272608]]))


def test_a_stored_graph_of_a_dictionary_gives_what_pytorch_gave():
    agent = gmjax.load_agent(FOLDER.with_name("torch-graph-1-dictionary"))
    batch = {"place": np.array([[2, 1]]), "state": np.float32([[0.5, -1, 2]])}
    assert_close(agent.policy(batch).logits, np.array([[-0.3503184, 0.1624229]]))
    assert not agent.is_deterministic


def test_a_q_network_with_its_temperature_on_the_card_only_stays_one(tmp_path):
    agent = gmjax.load_agent(FOLDER.with_name("torch-graph-1-q"))
    mapped = jax.tree.map(lambda x: x, agent)
    again = gmjax.load_agent(gmjax.save_agent(mapped, tmp_path / "again"))
    assert agent.temperature == mapped.temperature == again.temperature == 0.25
    q = np.array([[-0.070856, -0.0598516]])
    assert_close(again.policy(np.float32([[0.5, -1, 2]])).logits, q / 0.25)


@pytest.mark.slow
def test_it_loads_without_pytorch():
    program = "import sys, gmjax; gmjax.load_agent(sys.argv[1]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, FOLDER], check=True)


def changed(graph, operation, **fields):
    node = next(node for node in graph["nodes"] if node[0] == operation)
    for name, value in fields.items():
        node[["name", "arguments", "shape", "dtype"].index(name)] = value


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda graph: graph.update(version=2), "version 1 only"),
        (lambda graph: graph.pop("sites"), "damaged"),
        (lambda graph: graph.update(temperature=-1.0), "bad temperature"),
        (lambda graph: graph.update(policy=[10**6]), "bad policy"),
        (lambda graph: graph.update(nodes=graph["nodes"] + graph["nodes"][-1:] * 10**4), "10,000"),
        (lambda graph: changed(graph, "relu", name="system"), "aten.system, which gmjax cannot"),
        (lambda graph: changed(graph, "relu", arguments=[{"result": 10**3}]), "bad node"),
        (lambda graph: changed(graph, "relu", arguments=["text"]), "aten.relu in a way"),
        (
            lambda graph: changed(graph, "relu", name="mul", arguments=["text", 10**12]),
            "aten.mul in",
        ),
        (lambda graph: changed(graph, "relu", shape=[10**5, 10**5]), "numbers in one array"),
        (lambda graph: changed(graph, "relu", dtype="object"), "needs float32"),
        (lambda graph: changed(graph, "relu", name="constant", arguments=["AAAA"]), "bad constant"),
    ],
)
def test_a_damaged_graph_is_refused(damage, reason):
    graph = json.loads((FOLDER / "card.json").read_text("utf-8"))["architecture"]
    damage(graph)
    with refused(reason):
        network_from_dict(graph)
