import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from gmjax.agents import Impala, load_agent
from gmjax.errors import InputError
from tests.agents.helpers import IMPALA, assert_close, observations, refused, torch_impala
from tests.agents.torch_writer import (
    LAYOUTS,
    Invoke,
    View,
    serialize,
    state_dict,
    torch_bytes,
    zip_bytes,
)

FRAMES = observations(IMPALA, 4)
HEAD = "fc_policy.weight"
FLAT = np.arange(40, dtype=np.float32)


@pytest.fixture
def load(tmp_path):
    def load(contents, **options):
        path = tmp_path / "model.pth"
        path.write_bytes(contents if isinstance(contents, bytes) else torch_bytes(contents))
        return load_agent(path, **options)

    return load


def assert_plays_like(agent, tensors, frames=FRAMES):
    assert_close((agent.policy(frames).logits, agent.value(frames)), torch_impala(tensors, frames))


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_computes_what_pytorch_defines(load, layout, legacy):
    tensors = state_dict(layout)
    agent = load(torch_bytes(tensors, legacy))
    assert (agent.name, agent.network, agent.card["recipe"]["layout"]) == ("model", IMPALA, layout)
    assert_plays_like(agent, tensors)


def test_width_and_depth_come_from_the_shapes(load):
    tensors = state_dict("CleanRL", side=16, channels=(2, 4, 5), units=2, width=7)
    agent = load(tensors)
    assert agent.network == Impala((16, 16, 3), 5, (2, 4, 5), width=7, residual_units=2)
    assert_plays_like(agent, tensors, observations(agent.network, 2))


def test_the_dense_layer_reads_the_map_in_pytorchs_order(load):
    tensors = state_dict(side=4, channels=(2,), width=1)
    tensors["embedder.fc.weight"] = np.eye(8, dtype=np.float32)[1:2]
    tensors["embedder.fc.bias"] = np.zeros(1, np.float32)
    pre = np.arange(8.0).reshape(2, 2, 2).transpose(1, 2, 0).ravel()
    assert pre @ np.asarray(load(tensors).readout("pre").weight) == [1]


@pytest.mark.parametrize("wrapper", ["state_dict", "model_state_dict"])
@pytest.mark.parametrize("legacy", [False, True])
def test_wrappers_prefixes_and_optimizer_state_are_ignored(load, wrapper, legacy):
    tensors = state_dict()
    optimizer = {"state": {0: {"step": np.array(3), "exp_avg": np.full(4, np.nan)}}, "lr": [0.1]}
    contents = {
        "optimizer_state_dict": optimizer,
        "score": np.float64(3),
        wrapper: {f"module.{name}": tensor for name, tensor in tensors.items()},
    }
    assert_plays_like(load(torch_bytes(contents, legacy)), tensors)


@pytest.mark.parametrize("keys", [["policy"], ["model_state"], ["run", 3, "learner"]])
def test_the_one_state_dict_is_found_under_any_keys(load, keys):
    contents = state_dict() | {"step": 7}
    for key in reversed(keys):
        contents = {key: contents, "returns": FLAT}
    assert_plays_like(load(contents), state_dict())


def test_of_several_state_dicts_a_key_picks_one(load):
    averaged = {name: tensor / 2 for name, tensor in state_dict().items()}
    contents = {"model": state_dict(), "ema": {"policy": averaged}}
    with refused("several state dicts: 'model', 'ema/policy'.*key="):
        load(contents)
    with refused("no state dict under 'ema'; it has 'model', 'ema/policy'"):
        load(contents, key="ema")
    assert_plays_like(load(contents, key="ema/policy"), averaged)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"normalize": True}, "normalize must be"),
        ({"normalize": "statistics.pkl"}, "takes no statistics"),
        ({"temperature": 2}, "only a Q-network"),
        ({"std": 0.1}, "only a deterministic actor"),
        ({"activation": "elu"}, "takes no activation"),
        ({"key": 0}, "key must be text"),
        ({"key": "model"}, "needs no key"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(load, options, reason):
    with refused(reason):
        load(state_dict(), **options)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_float_types_become_float32(load, dtype):
    tensors = {name: tensor.astype(dtype) for name, tensor in state_dict().items()}
    assert_plays_like(load(tensors), tensors)


def test_strides_and_offsets_are_honoured(load):
    agent = load(state_dict() | {HEAD: View(FLAT, 10, (5, 6), (1, 5))})
    np.testing.assert_array_equal(agent.params["policy"]["kernel"], FLAT[10:].reshape(6, 5))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"gru.gru.weight_ih_l0": FLAT}, "recurrent"),
        ({"memory.weight_hh": FLAT}, "recurrent"),
        ({"congruence.weight": FLAT}, "'congruence.weight', which is no part"),
        ({"embedder.norm.weight": FLAT}, "'embedder.norm.weight', which is no part"),
        ({"fc_value.bias": None}, "lacks the tensor 'fc_value.bias'"),
        ({"embedder.block1.conv.weight": None}, "unknown layout"),
        ({"embedder.fc.weight": np.ones((6, 15), np.float32)}, "no square map"),
        ({HEAD: np.ones((5, 7), np.float32)}, r"has shape \(5, 7\).*need \(5, 6\)"),
        ({HEAD: np.full((5, 6), np.nan, np.float32)}, "NaN"),
        ({HEAD: np.full((5, 6), 1e300)}, "infinity"),
        ({HEAD: np.ones((5, 6), np.int64)}, "not floating point"),
        ({HEAD: "text"}, "not a tensor"),
        ({HEAD: View(FLAT, 11, (5, 6), (6, 1))}, "does not lie within"),
        ({HEAD: View(FLAT, -1, (5, 6), (6, 1))}, "does not lie within"),
        ({HEAD: View(FLAT, 30, (5, 6), (-6, 1))}, "does not lie within"),
        ({HEAD: View(FLAT, 0, (5, 6), (10**9, 1))}, "does not lie within"),
        ({HEAD: View(FLAT, 0, (60_000, 6), (0, 0))}, "does not lie within"),
        ({HEAD: View(FLAT, 0, (5, 6), (6, 1), length=10**8)}, "wrong length"),
        ({HEAD: View(FLAT, 0, (5, 6), (6, 1), length=10**12)}, "more than 2 GiB"),
    ],
)
def test_a_wrong_tensor_is_refused_with_the_reason(load, change, reason):
    tensors = {name: t for name, t in (state_dict() | change).items() if t is not None}
    with refused(reason):
        load(tensors)


@pytest.mark.parametrize(
    ("contents", "reason"),
    [
        (b"", "empty"),
        (b"some text", "not a PyTorch file"),
        (pickle.dumps({"a": 1}), "not a PyTorch file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"PK\x05\x06" + bytes(18), "other zip archive"),
        (torch_bytes(state_dict())[:-200], "cut off"),
        (torch_bytes(state_dict(), legacy=True)[:-1], "cut off"),
        (torch_bytes([1, 2]), "no state dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused_with_the_reason(load, contents, reason):
    with refused(f"Cannot load .*model.pth: .*{reason}"):
        load(contents)


@pytest.mark.parametrize("legacy", [False, True])
def test_code_in_the_file_is_skipped_and_never_runs(load, tmp_path, legacy):
    trace = tmp_path / "ran"
    call = Invoke("os.mkdir", (str(trace),))
    agent = load(torch_bytes({"state_dict": state_dict(), "extra": call}, legacy))
    assert_plays_like(agent, state_dict())
    with refused("whole 'os.mkdir', whose code would have to run"):
        load(torch_bytes(call, legacy))
    assert not trace.exists()
    pickle.loads(serialize(call)[0])
    assert trace.exists()  # so an ordinary loader would have run it


@pytest.mark.parametrize(
    "index",
    [b"\x80\x02}r\xff\xff\xff\x7f.", b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"), bytes(2**23)],
    ids=["far memo index", "long string", "inflating index"],
)
def test_a_small_file_cannot_ask_for_much_memory(load, index):
    contents = zip_bytes(index, [], zipfile.ZIP_DEFLATED)
    tracemalloc.start()
    try:
        with refused("Cannot load"):
            load(contents)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("part", ["zip", "legacy", "index"])
def test_random_damage_is_refused_in_one_line_or_loads(load, part):
    tensors, rng = state_dict(), np.random.default_rng(1)
    index, storages = serialize(tensors)
    original = index if part == "index" else torch_bytes(tensors, part == "legacy")
    refusals = 0
    for _ in range(200):
        data = bytearray(original)
        for place in rng.integers(len(data), size=rng.integers(1, 4)):
            data[place] = rng.integers(256)
        try:
            agent = load(zip_bytes(bytes(data), storages) if part == "index" else bytes(data))
        except InputError as error:
            assert "\n" not in str(error)
            refusals += 1
        else:
            assert agent.network == IMPALA
            if part == "zip":  # its checksums leave only harmless damage
                assert_plays_like(agent, tensors)
    assert refusals > 100
