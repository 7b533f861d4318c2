import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from gmjax.agents import (
    Ablate,
    Add,
    Impala,
    Mlp,
    checkpoints,
    list_agents,
    load_agent,
    loading,
    network_to_dict,
    save_agent,
)
from gmjax.agents.origin import Origin
from gmjax.errors import InputError
from gmjax.runtime import files
from tests.agents.helpers import IMPALA, NATURE, assert_close, observations, random_agent, refused

FIXTURE = Path(__file__).parent / "format-1"
STORED = json.loads((FIXTURE / "card.json").read_text())["weights"]
AGENT = random_agent(IMPALA)


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(FIXTURE, tmp_path / "agent"))


def with_bias(value):
    head = {**AGENT.params["policy"], "bias": np.asarray(value, np.float32)}
    return AGENT.replace(params={**AGENT.params, "policy": head})


def test_format_1_still_loads():
    agent = load_agent(FIXTURE)
    assert agent.network == Impala((2, 2, 1), 2, (1,), width=2, residual_units=0)
    assert agent.card["environment"] == {"name": "maze", "scale": "small"}
    assert agent.card["cohort"] == "gm"
    for leaf in jax.tree.leaves(agent.params):
        np.testing.assert_array_equal(leaf, np.arange(leaf.size).reshape(leaf.shape) / 4)


@pytest.mark.parametrize(("network", "dtype"), [(IMPALA, None), (NATURE, "float16")])
def test_round_trip_through_a_relative_path(tmp_path, monkeypatch, network, dtype):
    monkeypatch.chdir(tmp_path)
    agent = random_agent(network).replace(card={"cohort": "gm", "scores": {"reach": 0.5}})
    save_agent(agent, "runs/one", dtype)
    loaded = load_agent("runs/one")
    assert jax.tree.structure(loaded) == jax.tree.structure(agent)
    assert_close(loaded, jax.tree.map(lambda x: x.astype(dtype or "float32"), agent), 0)
    assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(loaded))
    assert loaded.name == "one"
    assert loaded.card == {
        "format_version": 1,
        "architecture": network_to_dict(network),
        **dict.fromkeys(["environment", "scale", "recipe"]),
        **agent.card,
    }
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(written) < 20
    assert not any(bytes(tmp_path) in path.read_bytes() for path in written)


def test_weights_sharded_over_two_devices_load_on_one(tmp_path):
    script = """
import sys, jax, numpy as np
from gmjax.agents import Agent, Impala, save_agent
network = Impala((2, 2, 1), 2, (1,), width=8, residual_units=0)
params = jax.tree.map(lambda spec: np.zeros(spec.shape, spec.dtype), network.param_specs())
sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices("cpu"), "x"), jax.P("x"))
params["fc"]["bias"] = jax.device_put(np.arange(8, dtype="float32"), sharding)
assert len(params["fc"]["bias"].devices()) == 2
save_agent(Agent(network, params), sys.argv[1])
"""
    two_devices = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu", "XLA_FLAGS": ""}
    command = [sys.executable, "-c", script, tmp_path / "agent"]
    subprocess.run(command, env=two_devices, cwd=FIXTURE.parents[2], check=True)
    bias = load_agent(tmp_path / "agent").params["fc"]["bias"]
    assert (bias.tolist(), bias.dtype, len(bias.devices())) == (list(range(8)), np.float32, 1)


@pytest.mark.parametrize("name", ["sweep[1]/run", "a*b?/ü %20#\\ x.__lock", "gs:/bucket"])
def test_any_legal_folder_name_works(tmp_path, name):
    assert_close(load_agent(save_agent(AGENT, tmp_path / name)), AGENT, 0)


def test_what_version_0_1_saved_under_brackets_is_recovered():
    """Orbax found none of its own files there, and so wrote no index."""
    folder = FIXTURE.with_name("format-1-unindexed")
    assert not (folder / "weights/manifest.ocdbt").exists()
    assert_close(load_agent(folder), random_agent(Mlp((2,), 2, (), 2)), 0)


def test_a_save_that_does_not_read_back_does_not_count(tmp_path, monkeypatch):
    write = checkpoints.write
    garbled = lambda folder, weights: write(folder, {k: -x for k, x in weights.items()})  # noqa: E731
    monkeypatch.setattr(checkpoints, "write", garbled)
    with refused("Cannot write to .*once written its weights are damaged"):
        save_agent(AGENT, tmp_path / "agent")
    assert not list(tmp_path.iterdir())


def test_a_failing_write_of_the_weights_is_one_line(tmp_path, caplog):
    resource = pytest.importorskip("resource")
    agent, limits = random_agent(Mlp(width=2000)), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        with refused("Cannot write to .*: File too large"):
            save_agent(agent, tmp_path / "agent")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
    assert "Traceback" not in caplog.text


def test_interventions_that_are_data_are_stored_in_format_2(tmp_path):
    x = observations(IMPALA, 3)
    agent = AGENT.intervene("block1", Ablate(1)).intervene("fc", Add(np.arange(6)))
    loaded = load_agent(save_agent(agent, tmp_path / "changed"))
    assert_close(loaded.policy(x), agent.policy(x), 0)
    intact = load_agent(save_agent(loaded.replace(interventions={}), tmp_path / "intact"))
    assert (loaded.card["format_version"], intact.card["format_version"]) == (2, 1)
    assert not intact.interventions


def test_format_2_still_loads():
    agent = load_agent(FIXTURE.with_name("format-2"))
    assert agent.encode(np.ones((1, 3)), "fc")[0, :2].tolist() == [0, 7]
    assert agent.network.inputs[0].mean == (1, 2, 3)
    assert agent.origin == Origin(b"a file", "model", b"its statistics")


def test_a_card_may_hold_numpy_numbers(tmp_path):
    agent = AGENT.replace(card={"scores": {"steps": np.int64(3), "reach": np.float32(0.5)}})
    assert load_agent(save_agent(agent, tmp_path)).card["scores"] == {"steps": 3, "reach": 0.5}


def test_nothing_is_overwritten(folder, tmp_path):
    for beside_files in (False, True):
        with refused("already holds an agent"):
            save_agent(AGENT, folder, beside_files=beside_files)
    with refused("not empty"):
        save_agent(AGENT, tmp_path)
    with refused("is a file"):
        save_agent(AGENT, folder / "card.json")
    (tmp_path / "weights").mkdir()
    with refused("in the way"):
        save_agent(AGENT, tmp_path, beside_files=True)
    assert load_agent(folder).card["cohort"] == "gm"


def test_an_interrupted_save_leaves_no_agent_and_can_be_repeated(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    (tmp_path / "log.txt").write_text("kept")
    with monkeypatch.context() as patch:
        patch.setattr(files, "write_json", full_disk)
        with refused("No space left"):
            save_agent(AGENT, tmp_path / "new")
        with refused("No space left"):
            save_agent(with_bias([1] * 5), tmp_path, beside_files=True)
        assert [path.name for path in tmp_path.iterdir()] == ["log.txt"]
    with refused("no card.json"):
        load_agent(tmp_path)
    save_agent(AGENT, tmp_path, beside_files=True)
    assert_close(load_agent(tmp_path), AGENT, 0)
    assert (tmp_path / "log.txt").read_text() == "kept"


@pytest.mark.parametrize(
    ("make", "dtype", "reason"),
    [
        (lambda: with_bias([np.nan] * 5), None, "policy.bias hold NaN"),
        (lambda: with_bias([0] * 4), None, r"needs \(5,\) but has \(4,\)"),
        (lambda: with_bias([1e6] * 5), np.float16, "too large for float16"),
        (lambda: AGENT, "int8", "Unknown storage dtype"),
        (lambda: AGENT.intervene("fc", abs), None, "intervention"),
        (lambda: AGENT.replace(card={"scores": np.nan}), None, "strict JSON"),
        (lambda: AGENT.replace(card={"environment": "maze"}), None, "environment must be"),
    ],
)
def test_what_could_not_be_loaded_again_is_not_saved(tmp_path, make, dtype, reason):
    with refused(reason):
        save_agent(make(), tmp_path / "agent", dtype)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"format_version": 3}, "format 3.*Upgrade gmjax"),
        ({"format_version": "1"}, "no valid format_version"),
        ({"architecture": None}, "architecture is a dictionary"),
        ({"architecture": network_to_dict(IMPALA)}, "do not fit the architecture"),
        ({"architecture": {"family": "impala", "channels": [60_000]}}, "the limit is"),
        ({"weights": {"sha256": "0"}}, "checksum"),
        ({"weights": STORED | {"sha256": "0"}}, "checksum"),
        ({"weights": STORED | {"files_sha256": None}}, "checksum"),
        ({"weights": None}, "does not describe the weights"),
        ({"environment": {"scale": "small"}}, "must have a name"),
    ],
)
def test_a_wrong_card_is_refused(folder, change, reason):
    card = folder / "card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | change))
    with refused(reason):
        load_agent(folder)


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_any_cut_or_missing_file_is_refused_or_harmless(folder):
    expected, refusals = load_agent(folder), 0
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        whole = path.read_bytes()
        for damaged in (whole[: len(whole) // 2], None):
            path.unlink() if damaged is None else path.write_bytes(damaged)
            try:
                assert_close(load_agent(folder), expected, 0)
            except InputError as error:
                assert "\n" not in str(error)
                refusals += 1
        path.write_bytes(whole)
    assert refusals >= 8


def test_a_flipped_bit_is_found(tmp_path):
    folder = save_agent(load_agent(FIXTURE), tmp_path / "agent")
    path = max(folder.glob("weights/**/d/*"), key=lambda path: path.stat().st_size)
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])
    with refused("do not match the card's checksum"):
        load_agent(folder)


def test_shipped_agents_are_found_by_name(tmp_path, monkeypatch):
    roots = tmp_path / "wheel", tmp_path / "checkout"
    for path in (roots[0] / "maze/gm-0", roots[1] / "coin/gm-1", roots[1] / "coin/.draft-gm-2"):
        shutil.copytree(FIXTURE, path)
    monkeypatch.setattr(loading, "SHIPPED_FOLDERS", roots)
    assert list_agents() == ["coin/gm-1", "maze/gm-0"]
    assert [load_agent(name).name for name in list_agents()] == list_agents()
    with refused("Save it first"):
        load_agent("policy.py:agent")
    with refused("Did you mean 'maze/gm-0'"):
        load_agent("maze/gm0")


@pytest.mark.parametrize(
    "source",
    ["", None, 3, "no/such/agent", "~nobody-here/a", "a" * 5000, "\0"],
    ids=lambda source: repr(source)[:20],
)
def test_a_wrong_source_is_refused(source):
    with refused("Cannot load|named by a path"):
        load_agent(source)
