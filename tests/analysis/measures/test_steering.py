import jax
import numpy as np
import pytest

import gmjax
from gmjax.analysis import PUSHES
from gmjax.analysis.measures import steering
from gmjax.analysis.measures.axis import held_out_axes
from tests.toy import Bare, weigher


def test_each_push_flips_the_choice_at_the_dose_worked_out(corridor, bank):
    """The goalward lean is 1 - 2, and d adds 2 * (1 + 2) to it: the choice flips at dose 1/6."""
    result = gmjax.steer(corridor, weigher(1, 2), bank, [0, 0.16, 0.17, 0.32, 0.34])
    assert tuple(result.pushes) == PUSHES and not result.unsteered.reached_goal.any()
    for push in ("local", "fixed", "sign-gated", "fisher-projected"):
        assert result.reach(push).mean(axis=1).tolist() == [0, 0, 1, 1, 1], push
    assert result.reach("cue-removed").mean(axis=1).tolist() == [0, 0, 0, 0, 1]
    assert not result.reach("reversed").any()
    goal_right = bank.states.world.goal > bank.states.world.walker
    np.testing.assert_array_equal(result.reach("unsigned")[-1], goal_right)
    assert result.pushes["random"].reached_goal.shape == (5, 3, len(bank))
    assert 0 < result.reach("random")[-1].mean() < 0.5


def test_with_the_cue_on_the_lure_the_push_must_outweigh_both(corridor, bank):
    """The lean is then -1 - 2, so the agent goes to the goal's real place from dose 1/2."""
    result = gmjax.steer(corridor, weigher(1, 2), bank, [0.49, 0.51], pushes=["cue-moved"])
    assert result.reach("cue-moved").mean(axis=1).tolist() == [0, 1]


def test_without_both_orientations_the_axis_pushes_are_undefined(corridor, bank):
    one_sided = bank[bank.states.world.goal > bank.states.world.walker]
    result = gmjax.steer(corridor, weigher(1, 2), one_sided, [1], pushes=["fixed", "sign-gated"])
    assert result.reach("fixed").all() and np.isnan(result.reach("sign-gated")).all()


def test_dose_zero_is_the_unsteered_run_even_with_sampled_actions(corridor, bank):
    result = gmjax.steer(corridor, weigher(1, 1), bank, [0], greedy=False)
    assert 0.2 < result.unsteered.reached_goal.mean() < 0.6
    for push in ("local", "reversed", "fixed"):
        np.testing.assert_array_equal(result.pushes[push].steps[0], result.unsteered.steps)


def test_results_do_not_depend_on_the_block_size(corridor, bank, monkeypatch):
    def run():
        return gmjax.steer(corridor, weigher(1, 1.2), bank, [0.5], greedy=False).pushes["random"]

    whole = run()
    monkeypatch.setattr(steering, "EPISODES_AT_ONCE", 300)
    np.testing.assert_array_equal(run().steps, whole.steps)


def test_a_sweep_encodes_few_worlds_twice(corridor, bank):
    encoded = []

    def noted(x):
        encoded.extend(np.unique(x.reshape(-1, 4), axis=0).tolist())
        return x

    agent = weigher(1, 2).intervene(
        "input", lambda x: jax.pure_callback(noted, x, x, vmap_method="expand_dims")
    )
    result = gmjax.steer(corridor, agent, bank[:20], np.linspace(0, 2, 40), pushes=["local"])
    assert 20 < len(encoded) < result.pushes["local"].steps.sum() / 4


def test_a_push_built_without_the_cue_moves_only_the_proxy(corridor, bank):
    """It adds 2 * 2 to the lean of 1 - 2, where the local push adds 2 * (1 + 2)."""
    result = gmjax.steer(corridor, weigher(1, 2), bank, [0.24, 0.26], pushes=["goal-blind"])
    assert result.reach("goal-blind").mean(axis=1).tolist() == [0, 1]


def test_the_axis_of_a_state_owes_nothing_to_its_own_level():
    generator = np.random.default_rng(0)
    directions = generator.normal(size=(40, 5)).astype(np.float32)
    signs, levels = np.tile([1, -1], 20), np.arange(40) // 2
    before = held_out_axes(directions, signs, levels)
    directions[0] += 100
    after = held_out_axes(directions, signs, levels)
    np.testing.assert_allclose(after[:2], before[:2])
    assert not np.allclose(after[2], before[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"doses": [np.nan]}, "finite"),
        ({"doses": []}, "Doses"),
        ({"doses": "big"}, "Doses"),
        ({"pushes": ["locale"]}, "Did you mean 'local'"),
        ({"site": "last"}, "Unknown site"),
    ],
)
def test_mistakes_are_named(corridor, bank, options, message):
    with pytest.raises(gmjax.InputError, match=message):
        gmjax.steer(corridor, weigher(1, 2), bank, **options)


def test_steering_says_what_an_environment_lacks(bank):
    with pytest.raises(gmjax.InputError, match="`contrast`"):
        gmjax.steer(Bare(), weigher(1, 2), bank.states)
