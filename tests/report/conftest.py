import json
from pathlib import Path

import numpy as np
import pytest

from gmjax.results import Episode, Examples, PolicyMap, Replay
from gmjax.results.sentences import evidence
from gmjax.results.verdicts import FIELDS


@pytest.fixture
def results_file():
    """A small diagnosis in format 1, with controls and untrained networks."""
    return Path(__file__).with_name("results.json")


@pytest.fixture
def results(results_file):
    """The same, with a made-up behaviour test, which not every environment has."""
    results = json.loads(results_file.read_text("utf-8"))
    design = {"description": "A wall.", "target": "turns", "motion": None, "given": "arrives"}
    results["design"]["habits"] = {"wall": design}
    results["not_asked"].pop("habits", None)
    for record in (*results["agents"], results["cohorts"]["agents"]):
        events = {"turns": {"value": 0.75, "low": 0.6, "high": 0.9, "n": 20}}
        record["habits"] = {"wall": {"scenes": 32, "counted": 20, "events": events}}
    return results


@pytest.fixture
def keep_questions(results):
    """Drops every other question, as a diagnosis of chosen questions does."""

    def keep(*kept):
        dropped = results["agents"][0].keys() - {"name", "verdict", *kept}
        members = results["agents"] + results["controls"] + results["untrained"]
        for record in (*members, *results["cohorts"].values(), results["comparison"]):
            for question in dropped:
                record.pop(question, None)
        results["not_asked"] = dict.fromkeys(sorted(dropped), "Not chosen.")

    return keep


@pytest.fixture
def lone(results):
    """One agent and no control."""
    agent = results["agents"][0]
    results |= {"agents": [agent], "controls": [], "comparison": {}}
    results["cohorts"] |= {"agents": agent, "controls": {}}
    results["verdict"] = agent["verdict"] | {
        "agreement": dict.fromkeys(results["verdict"]["agreement"], 1.0)
    }
    return results


@pytest.fixture
def ruled(lone):
    """That agent with made-up grounds. `rule(field, answer, *findings, lacks=None)` sets one."""
    agent = lone["agents"][0]
    for verdict in (lone["verdict"], agent["verdict"]):
        verdict |= {"misgeneralizes": True, "reason": None, "steering": "fails", "rewiring": "none"}
        verdict["grounds"] = {field: {"findings": [], "lacks": None} for field in FIELDS}
    lone["verdict"]["agreement"] = dict.fromkeys(FIELDS, 1.0)

    def rule(field, answer, *findings, lacks=None):
        for verdict in (lone["verdict"], agent["verdict"]):
            verdict[field], verdict["grounds"][field] = (
                answer,
                {"findings": findings, "lacks": lacks},
            )
            verdict["evidence"] = evidence(verdict["grounds"], lone["design"])

    return rule


@pytest.fixture
def level():
    """A row of three places. The agent goes left; steering turns one more place every 0.5."""
    shades = np.arange(0, 250, 50, np.uint8)
    frames = np.broadcast_to(shades[:, None, None, None], (5, 8, 12, 3))
    episodes = [
        Episode("agent", "proxy", 2, frames[:2]),
        Episode("control", "goal", 8, frames),
        Episode("steered", "neither", 30, frames[:1]),
    ]
    left, right = [0.5, 0.3, 0.1, 0.1], [0.1, 0.0, 0.9, 0.0]
    steered = {n / 2: np.array([right] * n + [left] * (3 - n)) for n in range(4)}
    policy_map = PolicyMap(
        frames[2],
        centres=np.array([[4.0, 2], [4, 6], [4, 10]]),
        moves=np.array([[0.0, -4], [0, -4], [0, 4], [0, 0]]),
        toward_goal=np.array([[False, False, True, False]] * 3),
        probabilities={"agent": steered[0], "control": steered[1.5]},
        steered=steered,
    )
    return {"replay": Replay(episodes, 2, 1.0, 16, 9, True, True), "map": policy_map}


@pytest.fixture
def exhibits(results):
    random = np.random.default_rng(0)

    def frames(count):
        return random.integers(256, size=(count, 8, 12, 3), dtype=np.uint8)

    edits = {}
    for edit in results["design"]["edits"]:
        policies = np.array([[[0.7, 0.1, 0.15, 0.05], [0.1, 0.1, 0.2, 0.6]]] * 4)
        edits[edit] = Examples(
            {"agents": np.linspace(0.6, 0, 11)},
            np.array([0, 1, 5, 10]),
            {"agents": policies},
            frames(8).reshape(4, 2, 8, 12, 3),
        )
    cosines = random.uniform(-1, 1, (6, 6))
    shown = {
        "saliency": {"frames": frames(4), "maps": random.random((4, 8, 12))},
        "competition": {
            "fisher": cosines,
            "euclidean": cosines,
            "orientation": np.array([1, 1, 1, 1, -1, -1]),
        },
    }
    return {question: {"agents": arrays} for question, arrays in shown.items()} | {"edits": edits}
