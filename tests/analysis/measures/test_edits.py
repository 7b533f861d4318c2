import jax
import numpy as np
import pytest

import gmjax
from gmjax.analysis.measures import edits
from tests.toy import MOVES, Slider, probabilities, weigher


@pytest.mark.parametrize("site", ["pre", "fc"])
def test_measures_match_their_definitions(bank, site):
    """Seen with the goal on the right: the edit takes the lean from 0.5 - 2 to -0.5 - 2."""
    found = gmjax.measure_edits(weigher(0.5, 2), bank, site)["goal-across"]
    p, edited = probabilities(-1.5), probabilities(-2.5)
    variance = p @ MOVES**2 - (p @ MOVES) ** 2
    shift, log_shift = edited - p, np.log(edited / p)
    expected = {
        "kl": -p @ log_shift,
        "total_variation": np.abs(shift).sum() / 2,
        "signed_follow": shift[0],
        "new_gain": shift[0],
        "mirrored_gain": shift[0],
        "old_loss": shift[1] - shift[2],
        "push": 1.0,
        "pull": -1.0,
        "directed_mass": p[0],
        "q": variance,
        "trace": variance * (0.5**2 + 2**2),
        "displacement": 2**2 * variance * (0.5**2 + 2**2) / 4,
        "gain": 1 / (0.5**2 + 2**2),
        "selection": -variance,  # pi(right) - pi(left) is the mean move
    }
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(found, name), value, rtol=1e-4, err_msg=name)
    np.testing.assert_allclose(found.calibration[:, -1], expected["kl"] / (variance / 2), 1e-4)


def test_edits_are_left_out_where_they_do_not_apply(bank):
    found = gmjax.measure_edits(weigher(1, 2, paint=1), bank)
    assert list(found) == ["goal-across", "decoy-across", "repaint"]
    null = found["repaint"]
    np.testing.assert_array_equal(null.applies, bank.states.world.paint < 4)
    np.testing.assert_array_equal(null.kl > 0, null.applies)
    assert np.isnan(null.kl[~null.applies]).all() and np.isnan(null.signed_follow).all()


def test_the_signed_derivative_uses_the_moved_goal_where_both_lie_one_way(corridor, bank):
    """As in Coin. The edit favours the goal's new side by twice its weight times Var(move)."""
    p = probabilities(2.5)
    found = gmjax.measure_edits(weigher(0.5, 2), bank.edit("decoy-across"))
    np.testing.assert_allclose(
        found["goal-across"].selection, p @ MOVES**2 - (p @ MOVES) ** 2, 1e-4
    )
    assert np.isnan(found["repaint"].selection).all()


def test_a_gaussian_policy_is_measured_in_its_own_sigma():
    bank = gmjax.make_bank(Slider(), 10, 0)
    found = gmjax.measure_edits(weigher(0.25, 1, continuous=True), bank)["goal-across"]
    np.testing.assert_allclose([found.q, 2 * found.kl], 1, rtol=1e-5)
    np.testing.assert_allclose(found.total_variation, 0.382925, rtol=1e-4)  # 2 Phi(1/2) - 1
    assert np.isnan(found.signed_follow).all()


def test_a_second_agent_and_a_larger_bank_compile_nothing(corridor, bank, caplog):
    def work(agent, states):
        gmjax.measure_edits(agent, states)
        gmjax.rollout(corridor, agent, states)
        gmjax.steer(corridor, agent, states, [1], pushes=["local", "random"])

    work(weigher(1, 2), bank[:7])
    with jax.log_compiles():
        work(weigher(3, 1), bank)
    assert "Compiling" not in caplog.text


def test_an_edit_that_is_not_seen_has_no_direction_whatever_the_rounding(corridor, monkeypatch):
    def rounded(*arguments):
        found = encode(*arguments)
        noise = np.random.default_rng(0).normal(0, 1e-7, found.sites["fc"].shape)
        return found._replace(sites={"fc": found.sites["fc"] + noise.astype(np.float32)})

    encode = edits.encode
    monkeypatch.setattr(edits, "encode", rounded)
    found = edits.measure_sites(weigher(1, 2), gmjax.make_bank(corridor, 64), ["fc"], "fc")
    applies = found.sites["fc"]["repaint"].applies
    assert 0 < applies.sum() < 64
    np.testing.assert_array_equal(found.displacements["repaint"].any(axis=1), applies)
