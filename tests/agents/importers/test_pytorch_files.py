"""State dicts that the installed PyTorch writes, against what it computes itself."""

import argparse
import datetime
import pathlib
import re

import numpy as np
import pytest

from gmjax.agents import load_agent
from tests.agents.helpers import assert_close, refused
from tests.agents.torch_models import CLEANRL, assert_computes, nn, torch


@pytest.mark.parametrize("script", CLEANRL)
def test_cleanrls_agents_compute_what_pytorch_does(tmp_path, script):
    module = CLEANRL[script]()
    torch.save(module.state_dict(), tmp_path / "run.cleanrl_model")
    agent = load_agent(tmp_path / "run.cleanrl_model")
    assert agent.card["recipe"]["layout"] == f"CleanRL {script}"
    assert_computes(agent, module)
    if script == "ppo_atari":
        frames = module.observations
        assert_close(agent.policy(frames.transpose(0, 2, 3, 1)), agent.policy(frames))
    said = any("normalize" in note for note in agent.card["recipe"].get("notes", ()))
    assert said == (script == "ppo_continuous_action")


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_whatever_lies_beside_the_weights_is_skipped(tmp_path, zipped, protocol):
    module = CLEANRL["ppo"]()
    beside = {
        "args": argparse.Namespace(out=pathlib.Path("runs"), dtype=torch.float16, device="cpu"),
        "saved": datetime.datetime(2024, 5, 6, tzinfo=datetime.UTC),
        "rng": (np.random.default_rng(0), torch.get_rng_state(), 2**3000, {(1, 2): 3j}),
        "others": [re.compile("a"), range(3), frozenset("a"), nn.ReLU, np.arange(3), bytearray(2)],
        "optimizer": {"state": {0: {"step": torch.tensor(1), "exp_avg": torch.ones(3)}}},
    }
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(beside | {"policy": module.state_dict()}, tmp_path / "model.pt", **options)
    assert_computes(load_agent(tmp_path / "model.pt"), module)


def test_a_file_without_checksums_loads(tmp_path):
    module = CLEANRL["ppo"]()
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(module.state_dict(), tmp_path / "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_computes(load_agent(tmp_path / "model.pt"), module)


def test_negative_views_parameters_and_attributes_are_honoured(tmp_path):
    module = CLEANRL["ppo"]()
    state = module.state_dict()
    state["actor.0.weight"] = torch._neg_view(-state["actor.0.weight"])
    state["actor.2.weight"].note = "tuned"
    state["actor.4.weight"] = module.actor[4].weight
    assert state["actor.0.weight"].is_neg()
    torch.save(state, tmp_path / "model.pt")
    assert_computes(load_agent(tmp_path / "model.pt"), module)


def test_whole_models_and_recurrent_ones_are_refused(tmp_path):
    for contents, reason in [
        (CLEANRL["ppo"](), "whole .*state_dict.*wrap_torch"),
        (nn.ModuleDict({"core": nn.GRU(2, 2), "head": nn.Linear(2, 2)}).state_dict(), "recurrent"),
    ]:
        torch.save(contents, tmp_path / "model.pt")
        with refused(reason):
            load_agent(tmp_path / "model.pt")
