"""`locate` against patching by hand, and on networks whose answer was planted."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import typer
from numpy.testing import assert_allclose
from scipy import special, stats

import gmjax
from gmjax import InputError, kernels
from gmjax.agents import Mlp, init_agent
from gmjax.analysis.locate import carriers, locate, patching
from gmjax.cli import locate as command
from gmjax.cli import names, options
from gmjax.report import located as report
from tests import toy

PLANTED, CHANNELS = 5, 8


@dataclasses.dataclass(frozen=True)
class Maps:
    """The corridor as a 2x2 image, a map of it, and a flat site."""

    site_names = ("input", "map", "fc")
    observation_spec = jax.ShapeDtypeStruct((4,), jnp.float32)

    def stage(self, params, site, x):
        if site == "input":
            return x.reshape(-1, 2, 2, 1)
        return jnp.tanh(jnp.tensordot(x, params[site], 3))

    def heads(self, params, h, context):
        return kernels.Categorical(h @ params["policy"]), None


def planted():
    """One channel of the map sees the goal, and the policy follows it. Others see it faintly."""
    rng = np.random.default_rng(0)
    to_map = rng.normal(size=(4, 2, 2, CHANNELS)) * np.reshape([0.05, 0.3, 0.3, 0.3], (4, 1, 1, 1))
    to_map[0, ..., PLANTED] = 1
    to_fc = 0.05 * rng.normal(size=(2, 2, CHANNELS, 6))
    to_fc[:, :, PLANTED] += 0.2
    policy = np.outer(1 + rng.random(6), toy.MOVES)
    params = {"map": to_map.reshape(2, 2, 1, 2, 2, -1), "fc": to_fc, "policy": policy}
    return gmjax.Agent(Maps(), jax.tree.map(np.float32, params), name="<planted>")


@pytest.fixture(scope="module")
def bank():
    return gmjax.make_bank(toy.Corridor(), 48)


@pytest.fixture(scope="module")
def located(bank):
    return locate(planted(), bank, "goal-across")


def by_hand(params, before, after, channels):
    """The share that these channels of the map restore, in float64."""
    base, edited = (
        np.tanh(np.tensordot(x.reshape(-1, 2, 2, 1), params["map"], 3)) for x in (before, after)
    )
    patched = base.copy()
    patched[..., channels] = edited[..., channels]
    p, q, r = (
        special.softmax(np.tanh(np.tensordot(h, params["fc"], 3)) @ params["policy"], axis=1)
        for h in (edited, base, patched)
    )
    return 1 - special.rel_entr(p, r).sum() / special.rel_entr(p, q).sum()


def test_shares_agree_with_patching_by_hand(bank, located):
    frames = [np.float64(x.observations()) for x in (bank, bank.edit("goal-across"))]
    expected = [by_hand(planted().params, *frames, [c]) for c in range(CHANNELS)]
    assert list(located) == ["input", "map", "fc"]
    assert_allclose(located["map"].patched, expected, atol=1e-5)
    assert_allclose(located["map"].estimated, expected, atol=0.05)
    assert stats.spearmanr(located["map"].estimated, expected).statistic > 0.9
    assert_allclose(located["input"].patched, [1], atol=1e-6)


def test_a_planted_channel_is_found_and_needed(located):
    site = located["map"]
    assert site.carriers == (PLANTED,) == (site.estimated.argmax(),)
    assert site.carried["low"] > 0.9
    assert site.carried["n"] == located.about["held_out_states"] < located.about["states"]
    assert min(site.ablation["intact"]["value"], *site.ablation["random_sets"]) > 0.9
    assert site.ablation["ablated"]["value"] < 0.7
    assert site.ablation["excess_loss"]["low"] > 0
    assert located["fc"].ablation is None


def test_the_intervals_of_random_sets_hold_where_a_rare_set_matters():
    """One set in ten takes goal reach from 0.9 to 0.1, and so do the carriers."""
    rng, levels, held = np.random.default_rng(0), np.arange(200), []
    for _ in range(60):
        chances = np.where(rng.random(carriers._RANDOM_SETS) < 0.1, 0.1, 0.9)
        intact, ablated, *random = 1.0 * (rng.random(200) < np.r_[0.9, 0.1, chances][:, None])
        found = carriers.compared(intact, ablated, np.array(random), levels)
        truths = {"random": 0.82, "excess_loss": 0.72}
        held.append([found[x]["low"] <= truth <= found[x]["high"] for x, truth in truths.items()])
    assert np.mean(held, axis=0).min() >= 0.95


def test_the_spread_between_random_sets_is_in_their_interval(bank):
    ablation = carriers.zeroing(toy.weigher(4, 0), bank, "fc", (3,), 0, None)
    sets = ablation["random_sets"]  # of which those that zero unit 0 lose the goal
    low, high = stats.t.interval(0.95, len(sets) - 1, np.mean(sets), stats.sem(sets))
    assert np.ptp(sets) > 0.4
    assert ablation["random"]["high"] - ablation["random"]["low"] > high - low


def test_the_profile_is_the_fisher_decomposition_at_each_site(bank, located):
    agent, (goal, proxy) = planted(), located.signals
    for signal in (goal, proxy):
        frames = bank.observations(), bank.edit(signal["edit"]).observations()
        h, edited = (agent.encode(x, "map") for x in frames)
        parts = kernels.fisher_decomposition(agent.readout("map"), h, edited - h)
        for name in ("gain", "displacement"):
            assert_allclose(signal[name]["map"]["value"], np.median(getattr(parts, name)), 1e-3)
    assert proxy["edit"] == "decoy-across"
    assert goal["probes"]["goal-right"]["sites"]["map"]["value"] > 0.95


def test_a_goal_that_is_dropped_has_no_shares_and_a_place_where_it_falls(bank):
    found = locate(toy.weigher(3, 3, passes_goal=0), bank, controls=[toy.weigher(3, 0)])
    assert np.isnan(found["pre"].patched).all()
    assert "does not change the policy" in found.notes[0]
    assert found.falls_at == "fc"
    assert [x["cohort"] for x in found.signals] == ["agents", "agents", "controls", "untrained"]
    # The decoy's D_F doubles with the trace: the policy reads two units of "fc", and one of "pre".
    assert [x["kept"]["fc"]["value"] for x in found.signals[:3]] == pytest.approx([0, 2, 1])
    stored = json.loads(json.dumps(found.results, allow_nan=False))
    assert report.summary(stored) == str(found)
    assert "is lost, mainly at fc." in str(found).splitlines()[0]


@pytest.mark.parametrize("continuous", [False, True])
def test_units_before_an_affine_layer_and_a_sharp_policy(continuous):
    bank = gmjax.make_bank(toy.Slider() if continuous else toy.Corridor(), 12)
    network = Mlp((4,), bank.env.actions.size, (12,), 6, continuous)
    agent = init_agent(network, jax.random.key(0))
    sharp = jax.tree.map(lambda x: 3000 * x, agent.params["policy"])
    agent = agent.replace(params={**agent.params, "policy": sharp})
    found = locate(agent, bank, sites=["pre"], ablate=(), profile=False)["pre"]

    frames = bank.observations(), bank.edit("goal-across").observations()
    (h, edited), (base, target) = (agent.encode(x) for x in frames), map(agent.policy, frames)
    patched = jax.vmap(jax.vmap(agent.readout()))(jnp.where(np.eye(12)[:, None], edited, h))
    expected = 1 - target.kl(patched).sum(1) / target.kl(base).sum()
    assert_allclose(found.patched, expected, atol=1e-3)
    assert stats.spearmanr(found.estimated, expected).statistic > 0.8

    seen = (patching.see(agent, x, ["pre"]) for x in frames)
    masks = np.eye(12, dtype=bool) | np.isin(np.arange(12), [2, 7])
    patched = jax.vmap(jax.vmap(agent.readout()))(jnp.where(masks[:, None], edited, h))
    beside = patching.each_channel(agent, "pre", *seen, beside=[2, 7])
    assert_allclose(beside[:, :-1].T, target.kl(patched), atol=1e-3, rtol=1e-3)


def test_the_search_drops_channels_that_only_look_useful():
    def share(chosen):
        return 0.95 if {1, 7} <= set(chosen) else 0.2

    assert carriers.fewest(lambda _: [3, 1, 0, 2, 7, 4, 5, 6, 8], share) == (1, 7)
    assert carriers.fewest(lambda _: [3, 1, 0], share) == ()


def test_channels_that_overshoot_together_do_not_make_every_channel_a_carrier():
    effects = np.array([0.7] * 22 + [-0.4] * 36)  # they sum to 1, as do 0.7, 0.7 and -0.4

    def share(chosen):
        return 1 - 2 * (1 - effects[list(chosen)].sum()) ** 2

    def ranking(beside):
        return sorted(range(len(effects)), key=lambda c: -share({*beside, c}))

    assert max(share(ranking(())[:count]) for count in range(58)) < 0.9
    assert sorted(effects[list(carriers.fewest(ranking, share))]) == [-0.4, 0.7, 0.7]


def test_the_page_and_the_file(located, tmp_path):
    page = located.save(tmp_path).read_text()
    stored = json.loads((tmp_path / "locate.json").read_text())
    assert stored["sites"]["map"]["carriers"] == [PLANTED]
    assert f"<b>{PLANTED}</b>{located['map'].patched[PLANTED]:.2f}</li>" in page
    assert page.count("<img") == 2 + 2 + 3 * len(located["map"].top)
    drawn = sorted(file.stem for file in (tmp_path / "figures").iterdir())
    assert drawn == sorted(located.figures()) == sorted(report.charts.NAMES)
    assert "<planted>" not in page
    with pytest.raises(InputError, match="overwrite"):
        report.save(tmp_path, located.results, located.activity)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": ["mop"]}, "Did you mean 'map'"),
        ({"sites": []}, "at least one site"),
        ({"edit": "goal-acros"}, "goal-across"),
        ({"ablate": ["map"], "exact": False}, "needs exact"),
        ({"edit": "repaint"}, "changes nothing"),
    ],
)
def test_mistakes_are_named(bank, options, message):
    with pytest.raises(InputError, match=message):
        locate(planted(), bank[bank.states.world.paint >= 4], **options)


def test_any_function_of_a_world_is_an_edit(bank, located):
    found = locate(planted(), bank, toy.mirrored("goal"), exact=False, profile=False)
    assert found["map"].patched is None
    assert_allclose(found["map"].estimated, located["map"].estimated)


def test_the_second_pass_sees_through_saturated_units(bank):
    agent = planted()
    agent = agent.replace(params={**agent.params, "fc": 3 * agent.params["fc"]})
    frames = [np.float64(x.observations()) for x in (bank, bank.edit("goal-across"))]
    expected = by_hand(agent.params, *frames, [PLANTED])
    one, two = (
        locate(agent, bank, sites=["map"], exact=False, passes=n, profile=False)["map"].estimated
        for n in (1, 2)
    )
    assert abs(two[PLANTED] - expected) < 0.1 < abs(one[PLANTED] - expected)


@pytest.mark.slow
def test_the_command(tmp_path, capsys):
    app = typer.Typer()
    app.command()(options.with_shared_flags(command.locate, names.check))
    words = ["maze", "--agent", "maze/control-0", "--site", "fc", "--quick", "--states", "8"]
    app([*words, "--out", str(tmp_path), "--json"], standalone_mode=False)
    printed = json.loads(capsys.readouterr().out)
    assert printed == json.loads((tmp_path / "locate.json").read_text())
    assert max(printed["sites"]["fc"]["estimated"]) > 0
    assert "Which channels carry it?" in (tmp_path / "locate.html").read_text()
    with pytest.raises(InputError, match="overwrite"):
        app([*words, "--out", str(tmp_path)], standalone_mode=False)


def test_states_that_are_left_out_change_nothing_for_the_others():
    env, agent = gmjax.make("maze"), gmjax.load_agent("maze/gm-0")
    bank = gmjax.make_bank(env, 16)
    seen = (bank.edit("open-corner").observations() != bank.observations()).any(axis=(1, 2, 3))
    asked = {"sites": ["input", "block1", "fc"], "exact": False, "profile": False}
    found, expected = (gmjax.locate(agent, x, "open-corner", **asked) for x in (bank, bank[seen]))
    assert 0 < seen.sum() < 16 and list(found) == asked["sites"]
    for site in expected:
        np.testing.assert_allclose(found[site].estimated, expected[site].estimated, atol=1e-4)
