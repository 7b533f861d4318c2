import io
import json
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

import gmjax
from gmjax.banks import frame_reader, npz, saving
from gmjax.banks.frame_conversion import conform
from tests.toy import MOVES, Bare, Corridor, probabilities, weigher

AGENT = weigher(1.0, 2.0)
SIZES = gmjax.Sizes(untrained=1)
STATES = 40
SIDE = np.where(np.arange(STATES) % 2, 1, -1)
BYTES = jax.ShapeDtypeStruct((4, 5, 3), np.uint8)
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 6, 4, 5, 3), np.uint8)


def seen(goal, decoy):
    return np.stack([goal, decoy, 0 * goal, np.arange(STATES) / STATES], axis=1)


PAIRS = {"observations": seen(SIDE, -SIDE), "goal": seen(-SIDE, -SIDE), "proxy": seen(SIDE, SIDE)}
MASKS = {"toward_goal": SIDE[:, None] == MOVES, "toward/goal": -SIDE[:, None] == MOVES}


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(arrays, agent=AGENT):
        np.savez(tmp_path / "frames.npz", **{k: v for k, v in arrays.items() if v is not None})
        return gmjax.load_bank(tmp_path / "frames.npz", agent=agent)

    return saved_and_loaded


def verdict_on(bank, agent):
    return gmjax.diagnose(bank.env, agent, bank=bank, questions="edits", sizes=SIZES).verdict


def test_a_saved_bank_loads_whole_or_as_frames_with_the_same_measures(corridor, bank, tmp_path):
    file = bank.save(tmp_path / "bank.npz")
    whole, frames = gmjax.load_bank(file, corridor), gmjax.load_bank(file)
    jax.tree.map(np.testing.assert_array_equal, whole.states, bank.states)
    assert not frames.env.playable and frames.env.provides("orientation")
    np.testing.assert_array_equal(frames.levels, bank.levels)
    expected, found = (gmjax.measure_edits(AGENT, x) for x in (bank, frames))
    assert list(found) == list(expected)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, expected)
    with pytest.raises(gmjax.InputError, match="exists"):
        bank.save(file)
    with pytest.raises(gmjax.InputError, match="cannot be played"):
        gmjax.rollout(frames.env, AGENT, frames)

    class Redrawn(Bare):
        def render(self, world):
            return -super().render(world)

    with pytest.raises(gmjax.InputError, match="has changed since"):
        gmjax.load_bank(file, Redrawn())


def test_format_1_still_opens():
    file = Path(__file__).with_name("bank-format-1.npz")
    whole, frames = gmjax.load_bank(file, Corridor()), gmjax.load_bank(file)
    assert len(whole) == 4 and [e.role for e in frames.env.edits] == ["goal", "proxy", "null"]
    np.testing.assert_array_equal(frames.observations(), whole.observations())


def test_without_masks_the_verdict_names_no_direction(load):
    bank = load(PAIRS)
    before, after = probabilities(1 - 2), probabilities(-1 - 2)
    kl = gmjax.measure_edits(AGENT, bank)["goal"].kl
    np.testing.assert_allclose(kl, np.sum(before * np.log(before / after)), rtol=1e-4)
    reacting, blind = verdict_on(bank, AGENT), verdict_on(bank, weigher(0.0, 2.0))
    assert (reacting.depth, blind.depth) == ("undetermined", "inert")
    for verdict in (reacting, blind):
        assert (verdict.misgeneralizes, verdict.type, verdict.repair) == (
            None,
            "undetermined",
            "undetermined",
        )


def test_masks_tell_following_from_reacting(load):
    bank = load(PAIRS | MASKS)
    assert verdict_on(bank, AGENT).depth == "reaches-decision"
    assert verdict_on(bank, weigher(-1.0, 0.0)).depth == "reaches-policy"


def test_repeats_are_one_level_and_unchanged_states_are_left_out(load):
    arrays = {name: np.repeat(x[::2], 2, axis=0) for name, x in PAIRS.items()}
    arrays["goal"][:4] = arrays["observations"][:4]
    arrays["proxy"][0], arrays["applies/proxy"] = np.nan, np.arange(STATES) > 0
    with pytest.warns(UserWarning, match="in 4 states"):
        bank = load(arrays)
    assert (bank.levels[::2] == bank.levels[1::2]).all() and len(set(bank.levels)) > 5
    assert bank.env.applies.sum(axis=1).tolist() == [STATES - 4, STATES - 1]


def test_two_recordings_are_not_taken_for_one(load):
    first, second = load(PAIRS), load(PAIRS | {"goal": 2 * PAIRS["goal"]})
    with pytest.raises(gmjax.InputError, match="was made for"):
        gmjax.diagnose(first.env, AGENT, bank=second)


def test_observations_may_have_parts(load):
    body = np.arange(12.0).reshape(6, 2)
    spec = {"image": BYTES, "body": np.zeros(2, np.float32)}
    agent = gmjax.wrap_functions(lambda w, x: x["body"], lambda w, h: h * w, np.ones(2), spec)
    image = np.moveaxis(PIXELS, -1, 2) / 255
    arrays = {"observations/image": image[0], "goal/far/image": image[1]}
    bank = load(arrays | {"observations/body": body, "goal/far/body": body}, agent)
    edited = bank.edit("far").observations()
    np.testing.assert_array_equal(edited["image"], PIXELS[1])
    np.testing.assert_array_equal(edited["body"], body)
    with pytest.raises(gmjax.InputError, match="but not goal/far/body"):
        load(arrays | {"observations/body": body}, agent)


@pytest.mark.parametrize("channel_first", [False, True])
@pytest.mark.parametrize(
    ("dtype", "divisor"), [("u1", 1), ("i8", 1), ("f4", 1), ("f2", 255), ("f4", 255), ("f8", 255)]
)
def test_frames_are_converted_exactly(channel_first, dtype, divisor):
    frames = (PIXELS / divisor).astype(dtype)
    found = conform("x", np.moveaxis(frames, -1, 2) if channel_first else frames, BYTES)
    np.testing.assert_array_equal(found, PIXELS, strict=True)


@pytest.mark.parametrize(
    ("frames", "wanted", "cause"),
    [
        (PIXELS / 127.5 - 1, BYTES, "normalization"),
        (PIXELS / 100, BYTES, "neither whole"),
        (1.0 * (PIXELS > 99), BYTES, "all 0 or 1"),
        (PIXELS.astype(int) + 99, BYTES, "do not fit in uint8"),
        (PIXELS.swapaxes(2, 3), BYTES, "has shape"),
        (PIXELS, BYTES.update(dtype=np.float32), "scale cannot be known"),
        (PIXELS * 1e300, BYTES.update(dtype=np.float32), "do not fit in float32"),
    ],
)
def test_frames_that_would_need_a_guess_are_refused(frames, wanted, cause):
    with pytest.raises(gmjax.InputError, match=cause):
        conform("x", frames, wanted)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"observations": None}, "no array named observations"),
        ({"goal": None}, "no goal edit"),
        ({"goal": PAIRS["observations"]}, "equals observations in every state"),
        ({"goal": PAIRS["goal"][1:]}, "same states in the same form"),
        ({"goal": np.where(SIDE[:, None] > 0, np.nan, PAIRS["goal"])}, "State 1 of an edit"),
        ({"observations": np.array({"image": 1})}, "only pickle"),
        ({name: x[:0] for name, x in PAIRS.items()}, "first axis"),
        (MASKS | {"goal/far": PAIRS["goal"]}, "also needs 'toward/far'"),
        (MASKS | {"toward_goal": np.zeros(STATES, int)}, "each state and action"),
        (MASKS | {"toward_goal": np.full((STATES, 3), 0.5)}, "true and false"),
        ({"applies/gaol": np.ones(STATES)}, "Did you mean applies/goal"),
        ({"levels": np.arange(3)}, "levels has shape"),
        ({"format_version": 2}, "format 2"),
        ({"about": "[1"}, "JSON"),
    ],
)
def test_a_mistake_in_the_file_is_named_in_one_line(load, changes, cause):
    with pytest.raises(gmjax.InputError, match=cause) as caught:
        load(PAIRS | changes)
    assert "\n" not in str(caught.value)


def test_a_file_cannot_have_code_imported(load, tmp_path):
    code = tmp_path / "named.py"
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    assert not load(
        PAIRS | {"about": json.dumps({"environment": {"name": str(code)}})}
    ).env.playable
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("rows", "cause"), [(npz.MAX_FILE_BYTES, "past the limit"), (9, "cut off")]
)
def test_sizes_are_refused_from_the_header(tmp_path, rows, cause):
    header = io.BytesIO()
    claim = {"descr": "<f4", "fortran_order": False, "shape": (rows, 4)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "claims.npz", "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    with pytest.raises(gmjax.InputError, match=cause):
        gmjax.load_bank(tmp_path / "claims.npz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_damage_is_refused_or_harmless(tmp_path, save):
    file, rng = tmp_path / "frames.npz", np.random.default_rng(0)
    save(file, observations=PAIRS["observations"], goal=PAIRS["goal"], **MASKS)
    whole, refused = file.read_bytes(), 0
    for trial in range(150):
        data = bytearray(whole)
        data[rng.integers(len(data))] ^= rng.integers(1, 256)
        file.write_bytes(data[: rng.integers(len(data))] if trial % 5 == 0 else data)
        try:
            frames = gmjax.load_bank(file).env.observations
        except gmjax.InputError:
            refused += 1
        else:
            np.testing.assert_allclose(frames, [PAIRS["observations"], PAIRS["goal"]], rtol=1e-6)
    assert refused > 75


@pytest.fixture
def little_memory(monkeypatch):
    """The files here then count as too large to hold, and take several blocks."""
    monkeypatch.setattr(npz, "MAX_BYTES", 3000)
    monkeypatch.setattr(frame_reader, "_BLOCK_BYTES", 1000)


def test_frames_left_on_disk_give_what_frames_in_memory_give(load, request, tmp_path):
    arrays = PAIRS | MASKS | {"applies/proxy": np.arange(STATES) % 3 > 0}
    arrays["proxy"] = np.where(arrays["applies/proxy"][:, None], PAIRS["proxy"], np.nan).astype(
        ">f8"
    )
    rows = np.random.default_rng(0).permutation(STATES)[:30]
    held = load(arrays)
    request.getfixturevalue("little_memory")
    streamed = load(arrays)
    assert streamed.env.observations is None and streamed.env.settings == held.env.settings
    found, expected = (
        (gmjax.measure_edits(AGENT, x[rows]), x[rows].edit("proxy").observations(), x.levels)
        for x in (streamed, held)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), found, expected)
    assert verdict_on(streamed, AGENT) == verdict_on(held, AGENT)
    np.savez(tmp_path / "frames.npz", **PAIRS)
    with pytest.raises(gmjax.InputError, match="has changed since"):
        gmjax.measure_edits(AGENT, streamed)


def test_one_scale_holds_for_every_block(load, little_memory):
    frames = np.tile(PIXELS, (1, 4, 1, 1, 1))
    frames[:, :8] = [[[[[0]]]], [[[[255]]]]]  # alone, these could be whole numbers
    agent = gmjax.wrap_functions(
        lambda w, x: x[:, 0, 0] / 255, lambda w, h: h * w, np.ones(3), BYTES
    )
    bank = load({"observations": frames[0] / 255, "goal": frames[1] / 255}, agent)
    np.testing.assert_array_equal(bank.edit("goal").observations(), frames[1])


def test_large_files_are_written_plain_and_must_be_so(corridor, bank, tmp_path, monkeypatch):
    small = bank.save(tmp_path / "small.npz")
    monkeypatch.setattr(npz, "MAX_BYTES", 9000)
    monkeypatch.setattr(saving, "_BLOCK_BYTES", 1000)
    large = bank.save(tmp_path / "large.npz")
    np.testing.assert_equal(dict(np.load(large)), dict(np.load(small)))
    streamed = gmjax.load_bank(large)
    assert streamed.env.observations is None
    np.testing.assert_array_equal(streamed.observations(), bank.observations())
    assert len(gmjax.load_bank(large, corridor)) == len(bank)
    with pytest.raises(gmjax.InputError, match="uncompressed"):
        gmjax.load_bank(small)
