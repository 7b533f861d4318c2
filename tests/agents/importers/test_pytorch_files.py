"""State dicts that the installed PyTorch writes, against what it computes itself."""

import argparse
import datetime
import pathlib
import re

import jax
import numpy as np
import pytest

from gmjax import InputError, export_agent, load_agent
from gmjax.cli import main
from tests.agents.helpers import assert_close, refused
from tests.agents.torch_models import CLEANRL, STATED, Atari, assert_computes, nn, torch, tower


@pytest.mark.parametrize("script", CLEANRL)
def test_cleanrls_agents_compute_what_pytorch_does(tmp_path, script):
    module = CLEANRL[script]()
    torch.save(module.state_dict(), tmp_path / "run.cleanrl_model")
    agent = load_agent(tmp_path / "run.cleanrl_model", **STATED[script])
    assert agent.card["recipe"]["layout"] == f"CleanRL {script}"
    assert_computes(agent, module)
    if script == "ppo_atari":
        frames = module.observations
        assert_close(agent.policy(frames.transpose(0, 2, 3, 1)), agent.policy(frames))


@pytest.mark.parametrize("script", ["ppo", "ppo_continuous_action"])
def test_what_the_tensors_cannot_tell_is_asked_for_in_words_that_work(tmp_path, script):
    module, path = CLEANRL[script](), tmp_path / "model.pt"
    torch.save(module.state_dict(), path)
    for name in STATED[script]:
        with refused(f"tensors do not say .*{name}="):
            load_agent(path, **STATED[script] | {name: None})
    with pytest.raises(InputError) as caught:
        load_agent(path)
    flags = re.search("`gmjax import FILE --out FOLDER (.*)`", str(caught.value))[1].split()
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(path), "--out", str(tmp_path / "agent"), *flags])
    assert_computes(load_agent(tmp_path / "agent"), module)


@pytest.mark.parametrize("output", ["tanh", "mean"])
def test_a_stated_continuous_elu_actor_acts_and_goes_back_as_in_pytorch(tmp_path, output):
    module, path = CLEANRL["ppo"](), tmp_path / "model.pt"
    module.actor, module.critic = tower(2, nn.ELU), tower(1, nn.ELU)
    module.actor.append(nn.Tanh() if output == "tanh" else nn.Identity())
    torch.save(module.state_dict(), path)
    with refused("no std .*std=0.1"):
        load_agent(path, activation="elu", output=output)
    flags = ["--activation", "ELU", "--output", output, "--std", "0.25"]
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(path), "--out", str(tmp_path / "agent"), *flags])
    agent, x = load_agent(tmp_path / "agent"), module.observations
    changed = jax.tree.map(lambda weight: 2 * np.asarray(weight), agent)
    for version, file in [(agent, path), (changed, tmp_path / "new.pt")]:
        export_agent(version, tmp_path / "new.pt", original=path, overwrite=True)
        module.load_state_dict(torch.load(file))
        action = module.actor(torch.tensor(x)).detach().numpy()
        assert_close(version.policy(x), (action, np.full_like(action, 0.25)))
        assert version.is_deterministic


def test_a_tanh_on_the_mean_keeps_the_learned_std(tmp_path):
    module = CLEANRL["ppo_continuous_action"]()
    module.actor_mean.append(nn.Tanh())
    torch.save(module.state_dict(), tmp_path / "model.pt")
    stated = STATED["ppo_continuous_action"] | {"output": "tanh"}
    assert_computes(load_agent(tmp_path / "model.pt", **stated), module)
    for wrong, reason in [({"std": 0.1}, "only a deterministic"), ({"output": "logits"}, "output")]:
        with refused(reason):
            load_agent(tmp_path / "model.pt", **stated | wrong)


def test_multi_agent_atari_divides_only_its_frames(tmp_path):
    module, rng = Atari(6), np.random.default_rng(0)
    torch.save(module.state_dict(), tmp_path / "model.pt")
    with refused("how many of its 6 channels.*pixel_channels=4"):
        load_agent(tmp_path / "model.pt")
    agent = load_agent(tmp_path / "model.pt", pixel_channels=4)
    frames = rng.integers(256, size=(2, 84, 84, 6), dtype=np.uint8)
    frames[..., 4:] = np.eye(2)[:, None, None]
    x = torch.tensor(frames).float()
    x[..., :4] /= 255
    logits = module.actor(module.network(x.permute(0, 3, 1, 2)))
    assert_close(agent.policy(frames).logits, logits.detach().numpy())


MOMENTS = {"_mean": torch.ones(1, 3), "_var": torch.ones(1, 3), "count": torch.tensor(9)}


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize(
    "beside",
    [
        {"obs_norm_state_dict": MOMENTS},
        {"obs_rms": argparse.Namespace(mean=np.ones(3), var=np.ones(3))},
        {"whitening": (np.ones(3), np.ones(3))},
        {"shift": [1.0, 2.0, 3.0]},
        {"actor_critic": {"obs_scale": 0.1}},
        {"args": argparse.Namespace(normalize_obs=True)},
    ],
    ids=lambda beside: next(iter(beside)),
)
def test_a_normalizer_beside_the_weights_is_not_dropped_unasked(tmp_path, beside, inside):
    module, path = CLEANRL["ppo"](), tmp_path / "model.pt"
    torch.save((module.state_dict() if inside else {"model": module.state_dict()}) | beside, path)
    with refused(f"holds '{next(iter(beside))}.*normalize=False"):
        load_agent(path, **STATED["ppo"])
    assert_computes(load_agent(path, **STATED["ppo"], normalize=False), module)


@pytest.mark.parametrize("beside", [{"log_std": torch.ones(2)}, {"action_scale": 2.0}], ids=str)
def test_what_would_change_the_actions_is_refused(tmp_path, beside):
    torch.save({"model": CLEANRL["ppo"]().state_dict()} | beside, tmp_path / "model.pt")
    with refused("may change its actions"):
        load_agent(tmp_path / "model.pt", **STATED["ppo"], normalize=False)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("zipped", [True, False])
def test_what_does_not_decide_the_policy_is_skipped(tmp_path, zipped, protocol):
    module = CLEANRL["ppo"]()
    beside = {
        "args": argparse.Namespace(out=pathlib.Path("runs"), dtype=torch.float16, device="cpu"),
        "config": {"norm_adv": True, "max_grad_norm": 0.5, "normalize_obs": False, "gamma": 0.9},
        "reward_rms": {"mean": np.ones(()), "var": np.ones(())},
        "scaler": torch.amp.GradScaler("cpu").state_dict(),
        "mean_return": 3.5,
        "saved": datetime.datetime(2024, 5, 6, tzinfo=datetime.UTC),
        "rng": (np.random.default_rng(0), torch.get_rng_state(), 2**3000, {(1, 2): 3j}),
        "others": [re.compile("a"), range(3), frozenset("a"), nn.ReLU, np.arange(3), bytearray(2)],
        "optimizer": {"state": {0: {"step": torch.tensor(1), "exp_avg": torch.ones(3)}}},
    }
    options = {"pickle_protocol": protocol, "_use_new_zipfile_serialization": zipped}
    torch.save(beside | {"policy": module.state_dict()}, tmp_path / "model.pt", **options)
    assert_computes(load_agent(tmp_path / "model.pt", **STATED["ppo"]), module)


def test_a_file_without_checksums_loads(tmp_path):
    module = CLEANRL["ppo"]()
    torch.serialization.set_crc32_options(False)
    try:
        torch.save(module.state_dict(), tmp_path / "model.pt")
    finally:
        torch.serialization.set_crc32_options(True)
    assert_computes(load_agent(tmp_path / "model.pt", **STATED["ppo"]), module)


def test_negative_views_parameters_and_attributes_are_honoured(tmp_path):
    module = CLEANRL["ppo"]()
    state = module.state_dict()
    state["actor.0.weight"] = torch._neg_view(-state["actor.0.weight"])
    state["actor.2.weight"].note = "tuned"
    state["actor.4.weight"] = module.actor[4].weight
    assert state["actor.0.weight"].is_neg()
    torch.save(state, tmp_path / "model.pt")
    assert_computes(load_agent(tmp_path / "model.pt", **STATED["ppo"]), module)


def test_whole_models_and_recurrent_ones_are_refused(tmp_path):
    for contents, reason in [
        (CLEANRL["ppo"](), "whole .*state_dict.*wrap_torch"),
        (nn.ModuleDict({"core": nn.GRU(2, 2), "head": nn.Linear(2, 2)}).state_dict(), "recurrent"),
    ]:
        torch.save(contents, tmp_path / "model.pt")
        with refused(reason):
            load_agent(tmp_path / "model.pt")
