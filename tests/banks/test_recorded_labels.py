import numpy as np
import pytest

import gmjax
from tests.toy import weigher

STATES = 120
RNG = np.random.default_rng(0)
SIDE = RNG.choice([-1, 1], STATES)
SEEN = np.stack([SIDE, -SIDE, 0 * SIDE, np.arange(STATES) / STATES], axis=1)
PAIRS = {"observations": SEEN, "goal": SEEN * [-1, 1, 1, 1], "levels": np.arange(STATES)}
AGENT = weigher(1.0, 2.0).replace(name="mine")
OUTCOMES = {
    "outcomes/mine/training": ["goal"] * 50,
    "outcomes/mine/conflict": ["proxy"] * 30 + ["goal"] * 4 + ["neither"] * 6,
}


def diagnosed(folder, arrays, question, agent=AGENT):
    np.savez(folder / "frames.npz", **PAIRS, **arrays)
    bank = gmjax.load_bank(folder / "frames.npz", agent=agent)
    sizes = gmjax.Sizes(untrained=1)
    return gmjax.diagnose(bank.env, agent, bank=bank, questions=question, sizes=sizes)


def test_labels_add_probes(tmp_path):
    noise = np.where(np.arange(STATES) < 20, np.nan, RNG.normal(size=STATES))
    labels = {"probe/goal/side": SIDE > 0, "probe/proxy/noise": noise}
    probes = diagnosed(tmp_path, labels, "probes").results["agents"][0]["probes"]
    side, noise = (probes[name]["plain"] for name in ("side", "noise"))
    assert (side["states"], noise["states"]) == (120, 100)
    assert side["sites"]["fc"]["value"] == 1 and noise["sites"]["fc"]["value"] < 0.1


def test_outcomes_add_behaviour_for_their_own_agent_only(tmp_path):
    result = diagnosed(tmp_path, OUTCOMES, "behaviour")
    conflict = result.results["agents"][0]["behaviour"]["conflict"]
    assert [conflict[f"{x}_reach"]["value"] for x in ("goal", "proxy")] == [0.1, 0.75]
    assert result.verdict.misgeneralizes is True
    result.save(tmp_path / "report")
    other = diagnosed(tmp_path, OUTCOMES, "behaviour", AGENT.replace(name="other"))
    assert (
        other.verdict.misgeneralizes is None
        and "outcomes/other" in other.results["not_asked"]["behaviour"]
    )


def test_a_recorded_all_clear_needs_the_outcomes_of_random_actions(tmp_path):
    sound = OUTCOMES | {"outcomes/mine/conflict": ["goal"] * 50}
    assert "outcomes/random/conflict" in str(diagnosed(tmp_path, sound, "behaviour"))
    sound["outcomes/random/conflict"] = ["goal", "proxy", "neither"] * 20
    assert diagnosed(tmp_path, sound, "behaviour").verdict.misgeneralizes is False


@pytest.mark.parametrize("cohorts", [([AGENT, weigher(2, 1, name="MINE")], []), (AGENT, AGENT)])
def test_two_agents_cannot_share_recorded_outcomes(tmp_path, cohorts):
    np.savez(tmp_path / "frames.npz", **PAIRS, **OUTCOMES)
    bank = gmjax.load_bank(tmp_path / "frames.npz", agent=AGENT)
    with pytest.raises(gmjax.InputError, match="Several agents are named 'mine'"):
        gmjax.diagnose(bank.env, *cohorts, bank, questions="behaviour")


@pytest.mark.parametrize("has_levels", [True, False])
def test_a_saved_recording_keeps_what_it_held_and_gains_no_levels(tmp_path, has_levels):
    rows = np.arange(STATES)[::-3]
    labels = {
        "probe/goal/side": SIDE > 0,
        "probe/proxy/a/b": np.where(SIDE > 0, np.nan, SEEN[:, 3]),
    }
    labels |= {"position": SEEN[:, 2:]}
    pairs = {name: x for name, x in PAIRS.items() if has_levels or name != "levels"}
    np.savez(tmp_path / "frames.npz", **pairs, **labels, **OUTCOMES)
    bank = gmjax.load_bank(tmp_path / "frames.npz", agent=AGENT)
    with np.load(bank[rows].save(tmp_path / "again.npz")) as saved:
        assert ("levels" in saved) == has_levels
        for name, array in labels.items():
            np.testing.assert_array_equal(saved[name], np.float32(array[rows]))
        for name, ends in OUTCOMES.items():
            assert sorted(saved[name]) == sorted(ends)
    again = gmjax.load_bank(tmp_path / "again.npz").env
    assert (again.targets, again.outcomes) == (bank.env.targets, bank.env.outcomes)
    assert any("no `levels`" in caveat for caveat in again.caveats) != has_levels
    with np.load(bank.edit("goal").save(tmp_path / "edited.npz")) as saved:
        assert np.isnan(saved["probe/goal/side"]).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"probe/side": SIDE}, "must be named probe/goal/NAME"),
        ({"probe/goal/side": SIDE[:5]}, "one number for each of the 120"),
        ({"probe/goal/side": SIDE * np.inf}, "infinity"),
        ({"probe/goal/side": SIDE, "position": SEEN * np.nan}, "position holds NaN"),
        ({"outcomes/conflict": ["goal"]}, "after the agent"),
        ({"outcomes/mine/conflict": ["goal"]}, "also needs 'outcomes/mine/training'"),
        (OUTCOMES | {"outcomes/mine/training": [1, 0]}, '"goal", "proxy" or "neither"'),
    ],
)
def test_bad_labels_are_refused(tmp_path, arrays, message):
    with pytest.raises(gmjax.InputError, match=message):
        diagnosed(tmp_path, arrays, "probes")
