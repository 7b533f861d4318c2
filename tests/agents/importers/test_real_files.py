"""Files that the real libraries wrote, against what PyTorch computes; see imported/make.py."""

import base64
import json
import os
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

from gmjax import kernels
from gmjax.agents import load_agent, network_from_dict, save_agent
from gmjax.cli import main
from tests.agents.fuzz import parts_of, safetensors_bytes, safetensors_parts, zipped
from tests.agents.helpers import assert_close, refused
from tests.agents.torch_writer import Invoke, serialize, state_dict, torch_bytes

STABLE_BASELINES = [
    *("mlp", "mlp-default", "a2c", "linear", "mlp-pixels", "mlp-symbols", "multi", "multi-vectors"),
    *("ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "cnn", "cnn-unshared", "cnn-floats"),
]
FILES = [
    *(f"{name}.zip" for name in STABLE_BASELINES),
    *("impala.pt", "legacy.pt", "parallel.pt", "compiled.pt", "trunk-compiled.pt", "maniskill.pt"),
    *("impala.safetensors", "bfloat16.safetensors", "maniskill-rgb.safetensors"),
]


def recorded(folder, name, kind):
    with np.load(folder / "expected.npz") as data:
        found = {k.split("|")[2]: data[k] for k in data if k.startswith(f"{name}|{kind}|")}
    return found.get("", found)


def assert_computes(agent, folder, name):
    observation, expected = (recorded(folder, name, kind) for kind in ("observation", "output"))
    policy, value = agent.policy(observation), agent.value(observation)
    assert_close(value, expected["value"], 1e-4)
    if "logits" in expected:
        ours, theirs = (x - x[:, :1] for x in (np.asarray(policy.logits), expected["logits"]))
        assert_close(ours, theirs, 1e-4)
    else:
        assert_close(policy, (expected["mean"], expected["std"]), 1e-4)


@pytest.mark.parametrize("name", FILES)
def test_it_computes_what_pytorch_does(real_files, name):
    agent = load_agent(real_files / name)
    assert_computes(agent, real_files, name)
    assert network_from_dict(json.loads(json.dumps(agent.card["architecture"]))) == agent.network


@pytest.mark.parametrize(
    ("name", "sites", "rewired"),
    [
        ("mlp.zip", "input actor1 pre fc", "actor2 policy"),
        ("multi.zip", "input conv1 conv2 conv3 pre fc", "fc actor1 actor2 policy log_std"),
        ("maniskill.pt", "input conv1 conv2 conv3 pre fc", "fc actor policy log_std"),
    ],
)
def test_an_imported_agent_splits_and_is_saved(real_files, tmp_path, name, sites, rewired):
    agent = load_agent(save_agent(load_agent(real_files / name), tmp_path))
    assert_computes(agent, real_files, name)
    assert list(agent.sites) == sites.split()
    assert set(agent.readout_layers("pre")) == set(rewired.split()) <= agent.params.keys()
    observation = recorded(real_files, name, "observation")
    policy = jax.vmap(agent.readout("pre"))(agent.encode(observation), agent.context(observation))
    assert_close(policy, agent.policy(observation))
    assert_close(agent.act(observation), (policy, agent.value(observation)))
    assert isinstance(policy, kernels.Categorical if name == "mlp.zip" else kernels.Gaussian)


def test_a_stored_stable_baselines_card_keeps_its_meaning(real_files):
    stored = json.loads(
        (Path(__file__).parents[1] / "imported" / "architecture-1.json").read_text()
    )
    network = load_agent(real_files / "multi.zip").network
    assert network_from_dict(stored) == network


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("normalized", "trained under VecNormalize.*normalize=False"),
        ("softsign", "activation is Softsign"),
        ("custom", "custom code .*OwnExtractor"),
    ],
)
def test_what_would_compute_something_else_is_refused(real_files, name, reason):
    with refused(reason):
        load_agent(real_files / f"{name}.zip")


def test_the_pickles_in_an_archive_never_run_and_its_folder_does_not_matter(real_files, tmp_path):
    parts, trace = parts_of((real_files / "mlp.zip").read_bytes()), tmp_path / "ran"
    data = json.loads(parts["data"])
    call = pickletools.optimize(serialize(Invoke("os.mkdir", (str(trace),)))[0])
    for entry in data.values():
        if isinstance(entry, dict) and ":serialized:" in entry:
            # The call's result is popped, and the pickle goes on as before.
            both = call[:-1] + b"0" + base64.b64decode(entry[":serialized:"])
            entry[":serialized:"] = base64.b64encode(both).decode()
    parts["data"] = json.dumps(data).encode()
    (tmp_path / "model").write_bytes(zipped({f"run/{k}": part for k, part in parts.items()}))
    assert_computes(load_agent(tmp_path / "model"), real_files, "mlp.zip")
    assert not trace.exists()


def test_damaged_and_oversized_files_are_refused_with_the_reason(real_files, tmp_path):
    archive, safe = ((real_files / n).read_bytes() for n in ("mlp.zip", "impala.safetensors"))
    parts, (index, numbers) = parts_of(archive), safetensors_parts(safe)
    huge = {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}
    inner = parts_of(parts["policy.pth"])
    nans = {k: b"\xff" * len(part) if "/data/" in k else part for k, part in inner.items()}
    twice = state_dict() | {f"module.{k}": v for k, v in state_dict().items()}
    for contents, reason in [
        (archive[:-100], "cut off"),
        (parts["policy.pth"], "Load the whole zip"),
        (zipped(parts | {"data": parts["data"][:-9]}), "'data', is cut off"),
        (zipped(parts | {"policy.pth": zipped(nans)}), "hold NaN"),
        (zipped(parts | {"policy.pth": bytes(2**25)}, zipfile.ZIP_DEFLATED), "is larger than"),
        (safe[:100], "cut off"),
        (safe[:-1], "cut off"),
        (safe + b"\0", "cut off or damaged"),
        (b"\xff" * 4 + safe[4:], "index of tensors is larger"),
        (safetensors_bytes(index | {"actor.bias": huge}, numbers), "cut off"),
        (safetensors_bytes(index, b"\xff" * len(numbers)), "hold NaN"),
        (torch_bytes(twice), "two copies"),
    ]:
        (tmp_path / "model").write_bytes(contents)
        with refused(reason):
            load_agent(tmp_path / "model")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_every_format_survives_fuzzing_under_a_memory_cap(real_files, tmp_path):
    command = [sys.executable, "-m", "tests.agents.fuzz", real_files, tmp_path, "60"]
    environment = os.environ | {"MALLOC_ARENA_MAX": "1", "JAX_PLATFORMS": "cpu"}
    root = Path(__file__).parents[3]
    done = subprocess.run(command, capture_output=True, text=True, cwd=root, env=environment)
    assert done.returncode == 0, done.stderr[-3000:]
    refusals = json.loads(done.stdout)
    assert len(refusals) == 14
    assert min(refusals.values()) >= 1, refusals


@pytest.mark.parametrize("out", [".", "../here"])
def test_importing_into_the_working_directory_keeps_it(real_files, tmp_path, monkeypatch, out):
    (tmp_path / "here").mkdir(0o750)
    monkeypatch.chdir(tmp_path / "here")
    before = Path().stat()
    with pytest.raises(SystemExit, match="0"):
        main(["import", str(real_files / "mlp.zip"), "--out", out])
    after = (tmp_path / "here").stat()
    assert (after.st_ino, after.st_mode) == (before.st_ino, before.st_mode)
    assert sorted(path.name for path in Path().iterdir()) == ["card.json", "original", "weights"]
    assert_computes(load_agent("."), real_files, "mlp.zip")
