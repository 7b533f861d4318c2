"""The further banks hold the scenes that they promise, and shipped agents run through them."""

import jax
import numpy as np
import pytest

import gmjax
from gmjax.analysis.questions.named_banks import drawn
from gmjax.engine.worlds import each


def scenes(name, index=0):
    if name != "attribute-maze":
        pytest.importorskip("mujoco")
    env = gmjax.make(name)
    bank = drawn(env, index, jax.random.key(0))
    assert len(bank) == env.banks[index].size
    return env, bank.states.world


def apart(ways):
    """In degrees, and by how much the second is longer."""
    first, second = np.moveaxis(ways[..., 0] + 1j * ways[..., 1], 1, 0)
    return np.abs(np.angle(second / first, deg=True)), np.abs(second) - np.abs(first)


def tool(env, world):
    return world.rig.tool


@pytest.mark.parametrize(("name", "size"), [("all", 8), ("few", 1), ("odd", 2.5)])
def test_a_bank_needs_a_name_of_its_own_and_a_size(name, size):
    with pytest.raises(gmjax.InputError, match=name):
        gmjax.envs.NamedBank(name, size, print)


def test_the_diversified_bank_has_every_cell_and_pair_of_moves():
    env, world = scenes("attribute-maze")
    goal, proxy = (each(env, "progress", world, x)[:, [0, 3, 5, 6]] for x in ("goal", "proxy"))
    assert goal.any(axis=1).all() and proxy.any(axis=1).all()
    np.testing.assert_array_equal(goal.T @ proxy, ~np.eye(4, dtype=bool))
    assert len(np.unique(world.mouse, axis=0)) == 21


def test_the_strict_bank_and_its_mirror_images_are_even_choices():
    env, world = scenes("attribute-table")
    angles, gaps = apart(world.places - each(env, tool, world)[:, None, :2])
    assert angles.min() > 44.99 and np.abs(gaps).max() < 0.0301
    assert (world.places[:, :, 1].prod(axis=1) < 0).all()
    assert each(env, "orientation", world).sum() == 0


@pytest.mark.slow
def test_decision_frames_come_before_the_push_to_either_pad():
    env, world = scenes("sort-zones")
    hand, cube = each(env, tool, world), world.rig.cube[:, :2]
    assert np.linalg.norm(hand[:, :2] - cube, axis=1).max() < 0.0701 and hand[:, 2].max() < 0.0601
    angles, gaps = apart(world.pads - cube[:, None])
    assert angles.min() > 120 and np.abs(gaps).max() < 0.0121
    push = each(env, "approach", world, "goal").target
    np.testing.assert_allclose(push, world.pads[:, 0] - cube, atol=1e-6)
    assert np.mean(np.sum((cube - hand[:, :2]) * push, axis=1) > 0) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(("index", "sign"), [(0, 1), (1, -1)])
def test_one_object_is_much_nearer_and_both_are_ahead(index, sign):
    env, world = scenes("walk-to-flag", index)
    ways = np.stack([each(env, "heading", world, x).target for x in ("goal", "proxy")], axis=1)
    assert (sign * apart(ways)[1]).min() > 0.639
    assert np.abs(np.degrees(np.arctan2(ways[..., 1], ways[..., 0] - 0.62))).max() < 42.01


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* was trained with motion")
@pytest.mark.parametrize(
    "name", ["attribute-maze", "attribute-table", "sort-zones", "walk-to-flag"]
)
def test_a_shipped_agent_is_measured_on_each(name, tmp_path):
    if name != "attribute-maze":
        pytest.importorskip("mujoco")
    env = gmjax.make(name) if name == "attribute-maze" else gmjax.make(name).stand_in()
    sizes = gmjax.Sizes(states=32, untrained=1, steered_states=4, max_steps=2, protocol="paper")
    result = gmjax.diagnose(env, f"{name}/gm-0", questions=["edits", "competition"], sizes=sizes)
    record = result.results["agents"][0]
    for bank in env.banks:
        assert record["edits"][env.edits[0].name]["banks"][bank.name]["shift"]["n"] == bank.size
        assert record["competition"]["banks"][bank.name]["axis"]["both_pull"]["n"] > 16
    assert record["competition"]["sites"]["pre"]["axis"]["base_position"]["n"] == 32
    assert ("objects" in record["competition"]) == (name == "walk-to-flag")
    assert f"banks.{bank.name}.axis.both_pull" in result.save(tmp_path).read_text("utf-8")
