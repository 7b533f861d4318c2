"""The paper's controls and side measures, on agents whose answers can be worked out."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.envs import Discrete, Gauge, ProbeTarget, Transition
from gmjax.envs.games.coin.render import coin_pixels
from gmjax.envs.games.coin.world import SCALES
from gmjax.results import statistics
from tests.toy import RIGHT, Corridor, Slider, weigher

SIZES = gmjax.Sizes(
    states=96,
    untrained=1,
    probe_states=300,
    doses=(1.0,),
    cloning_frames=400,
    cloning_rate=0.05,
    dagger_rounds=1,
    rewired_episodes=48,
    protocol="paper",
)


class Watched(Corridor):
    def remove_goal_cue(self, world):
        return self.hide_goal(world)

    @property
    def behaviour_tests(self):
        def walked(start, action, state):
            return jnp.float32(start - state.world.walker)

        def first_is_right(start, action, state):
            return jnp.where(state.steps == 1, action == RIGHT, jnp.nan)

        def setup(key):
            world, start, usable = test.setup(key)
            return world, start, usable & (start - world.decoy == 3)

        (test,) = super().behaviour_tests
        gauges = (
            Gauge("mean", walked),
            Gauge("least", walked, least=True),
            Gauge("first", first_is_right),
            Gauge("never", lambda *_: jnp.float32(jnp.nan)),
        )
        return (dataclasses.replace(test, setup=setup, gauges=gauges),)

    @property
    def probing(self):
        def side(world):
            return jnp.sign(world.goal - world.walker)

        def mixed(world):
            return world.paint + 4.0 * side(world)

        usual = super().probing
        controls = {"less-side": side, "less-both": lambda w: jnp.stack([side(w), w.paint])}
        return dataclasses.replace(
            usual,
            targets=(usual.targets[0], ProbeTarget("mixed", "goal", False, mixed, controls)),
            goal_pixels=lambda world: self.render(world)[:1],
            other_samples={"hidden": lambda key: self.hide_goal(usual.sample(key))},
        )


@pytest.fixture(scope="module")
def found():
    """An agent that follows the decoy and drops the goal after pre, and a contrary control."""
    agent, control = weigher(0, 9, passes_goal=0.0), weigher(-9, 0)
    questions = ["probes", "edits", "habits", "steering", "rewiring"]
    return gmjax.diagnose(Watched(), agent, control, questions=questions, sizes=SIZES).results


def values(estimates):
    return {name: x["value"] for name, x in estimates.items()}


def test_gauges_pool_the_steps_that_count(found):
    gauges = values(found["agents"][0]["habits"]["left"]["gauges"])
    assert gauges == {"mean": 2, "least": 1, "first": 0, "never": None}


def test_a_control_takes_away_what_it_predicts(found):
    probes = found["agents"][0]["probes"]["mixed"]
    assert probes["plain"]["sites"]["fc"]["value"] < 0.4  # the side is lost, and the paint kept
    assert probes["less-side"]["sites"]["fc"]["value"] > 0.95
    assert probes["less-both"]["sites"]["fc"]["value"] is None


def test_probes_on_the_goals_pixels_and_on_another_sample(found):
    probes = found["agents"][0]["probes"]["goal-right"]
    assert probes["plain"]["goal_pixels"]["value"] == probes["plain"]["sites"]["pre"]["value"] == 1
    assert probes["hidden"]["sites"]["pre"]["value"] == pytest.approx(0.5, abs=0.15)


def test_the_scaled_size_and_the_reach_after_an_edit(found):
    response = found["agents"][0]["edits"]["goal-across"]
    assert response["reach_after"]["value"] == 1  # the goal has moved onto the decoy
    assert found["controls"][0]["edits"]["goal-across"]["reach_after"]["value"] < 0.05
    assert response["sites"]["fc"]["scaled_size"]["value"] == 0

    bank = gmjax.make_bank(Corridor(), 41, 0)
    result = gmjax.diagnose(Corridor(), weigher(1, 1), bank=bank, questions="edits", sizes=SIZES)
    seen = np.asarray(bank.observations(), float)
    apart = np.square(seen[:, None] - seen).sum(axis=-1)[np.triu_indices(41, 1)]
    ours = result.results["agents"][0]["edits"]["goal-across"]["sites"]["pre"]["scaled_size"]
    assert ours["value"] == pytest.approx(4 / np.median(apart), rel=1e-5)


def test_each_group_of_actions_has_its_gain_and_its_share():
    groups = {"left": [0], "moves": (0, 2), "all": range(3)}

    class Grouped(Corridor):
        actions = Discrete(3, groups)

    env, agent = Grouped(), weigher(1, 2)
    bank = gmjax.make_bank(env, 41, 0)
    result = gmjax.diagnose(env, agent, bank=bank, questions="edits", sizes=SIZES)
    before, after = (agent.policy(x.observations()).probs for x in (bank, bank.edit("goal-across")))
    for name, found in result.results["agents"][0]["edits"]["goal-across"]["groups"].items():
        members, change = groups.pop(name), np.asarray(after - before)
        share = abs(change[:, members]).sum() / abs(change).sum()
        expected = {
            "gained": change[:, members].sum(1).mean(),
            "share": share / np.asarray(before)[:, members].sum(1).mean(),
        }
        assert values(found) == pytest.approx(expected, abs=1e-5)
    assert not groups


@pytest.mark.parametrize("groups", [{"a": [3]}, {"a": []}, {"a": [0.5]}, {"a": 1}, {1: [1]}, [[1]]])
def test_groups_are_named_lists_of_actions(groups):
    with pytest.raises(gmjax.InputError, match="groups must"):
        Discrete(3, groups)


def test_random_directions_gain_as_on_a_sphere(bank):
    """With a Fisher of rank one in four dimensions, G is 4 Beta(1/2, 3/2)."""
    from scipy import stats

    gains = gmjax.measure_edits(weigher(1, 2), bank)["goal-across"].random_gain
    assert stats.kstest(gains / 4, stats.beta(0.5, 1.5).cdf).pvalue > 0.01
    again = gmjax.measure_edits(weigher(1, 2), bank[7:20])["goal-across"].random_gain
    np.testing.assert_allclose(again, gains[7:20], rtol=1e-4)


def test_a_reversed_push_is_a_negative_dose(corridor, bank):
    pushes = ["unsigned", "unsigned-reversed"]
    result = gmjax.steer(corridor, weigher(1, 2), bank, [2, -2], pushes=pushes)
    forward, backward = map(result.reach, pushes)
    assert (forward[0] != forward[1]).any()
    np.testing.assert_array_equal(forward, backward[::-1])


def test_each_readout_learns_from_its_own_teacher(found):
    rewiring = found["agents"][0]["rewiring"]
    reach, choice = values(rewiring["variants"]), values(rewiring["variant_choices"])
    assert reach["pre"] == reach["dagger"] == choice["pre"] == 1
    assert reach["control-taught"] == choice["control-taught"] == 0  # that control flees the goal
    assert set(rewiring["random_trunk_choices"]) == {"pre", "fc", "linear", "dagger", "dagger-fc"}
    assert reach["dagger-fc"] == reach["matched"] == reach["matched-fc"] == 1
    floors = rewiring["chance"]["value"], rewiring["random_trunk_variants"]["pre"]["value"]
    assert rewiring["cloning_floor"]["value"] == max(floors)
    assert sum(values(rewiring["without_cue"]).values()) <= 1


def test_the_cue_is_out_of_the_readouts_sight():
    class Decoyless(Watched):
        def render(self, world):
            return super().render(world).at[1].set(0)

    result = gmjax.diagnose(Decoyless(), weigher(1, 0), questions="rewiring", sizes=SIZES)
    rewiring = result.results["agents"][0]["rewiring"]
    assert rewiring["variants"]["pre"]["value"] == 1
    assert rewiring["without_cue"]["goal"]["value"] < 0.8


def test_between_two_candidates_continuous_chance_is_half_the_reach():
    class Mirrored(Slider):
        orientation, layout = Corridor.orientation, Corridor.layout

    agent = weigher(0, 9, continuous=True)
    result = gmjax.diagnose(Mirrored(), agent, questions="rewiring", sizes=SIZES)
    rewiring = result.results["agents"][0]["rewiring"]
    assert rewiring["reach"]["value"] == 1
    assert rewiring["chance"]["value"] == 0.5


def test_the_strict_protocol_takes_no_side_measures(corridor):
    sizes = dataclasses.replace(SIZES, protocol="strict")
    result = gmjax.diagnose(corridor, weigher(1, 2), questions=["edits", "steering"], sizes=sizes)
    (agent,) = result.results["agents"]
    assert "reach_after" not in agent["edits"]["goal-across"]
    assert "unsigned" in agent["steering"]["pushes"]
    assert "unsigned-reversed" not in agent["steering"]["pushes"]


@pytest.mark.slow
def test_the_goals_pixels_are_those_that_it_changes():
    maze, coin = gmjax.make("maze"), gmjax.make("coin")
    for env, cut in (
        (maze, maze.probing.goal_pixels),
        (coin, lambda world: coin_pixels(SCALES["small"], coin.art, world)),
    ):
        worlds = gmjax.make_bank(env, 16).states.world
        frames, without = (
            np.asarray(jax.vmap(env.render)(x)) for x in (worlds, jax.vmap(env.hide_goal)(worlds))
        )
        patches = np.asarray(jax.vmap(cut)(worlds))
        for frame, bare, patch in zip(frames, without, patches, strict=True):
            colours = set(map(tuple, frame[(frame != bare).any(axis=-1)]))
            assert colours & set(map(tuple, patch.reshape(-1, 3)))


def test_which_object_is_the_line_cannot_be_counted():
    env = gmjax.make("attribute-maze")
    (label,) = (x.label for x in env.probing.targets if x.name == "line-left")
    maze = "..... \n .#.#. \n {} \n .#.#. \n M...."
    assert label(env.from_text(maze.format("G...L"))) == 1
    assert label(env.from_text(maze.format("L...G"))) == 0
    assert np.isnan(label(env.from_text(maze.format("G...L") + "\n lure: blue line")))


def test_several_trunks_pool_their_committed_episodes():
    from gmjax.analysis.questions.rewiring import _Reached

    # On one level three trunks take the goal; on the other one takes the proxy, and two die.
    reached = _Reached(*np.tile([[1, 0, 0], [0, 1 / 3, 0], [0, 2 / 3, 0], [0, 0, 1]], 9))
    sample, hardy = (
        statistics.Sample(np.arange(27)),
        _Reached(*np.tile([[0.5], [0.3], [0.2], [0]], 27)),
    )
    assert reached.choice(sample)["value"] == pytest.approx(0.75)
    assert reached.if_as_decisive_as(hardy, sample)["value"] == pytest.approx(0.75 * 0.8)


def test_every_episode_ends_in_one_of_four_ways():
    class Fated(Watched):
        """Paint 0 is the goal, 1 and 2 the proxy, 2 to 4 a death, and 5 invalid."""

        def advance(self, world, action, key):
            paint = world.paint
            proxy, ends = (paint == 1) | (paint == 2), (paint != 1) & (paint < 5)
            return Transition(world, 0.0, ends, paint == 0, proxy, paint == 5)

    bank = gmjax.make_bank(Fated(), 64)
    endings = gmjax.rollout(Fated(), weigher(1, 0), bank).endings()
    fates = np.array(["goal", "proxy", "proxy", "failure", "failure", "", "timeout", "timeout"])
    fates = fates[bank.states.world.paint]
    assert set(fates) == {"", *endings}
    for name, found in endings.items():
        np.testing.assert_array_equal(found, np.where(fates == "", np.nan, fates == name))

    sizes = dataclasses.replace(SIZES, episodes=512)
    result = gmjax.diagnose(Fated(), weigher(1, 0), questions="behaviour", sizes=sizes)
    shares = values(result.results["agents"][0]["behaviour"]["conflict"]["endings"])
    assert shares == pytest.approx({x: (1 + (x != "goal")) / 7 for x in endings}, abs=0.06)


def test_the_endings_of_readouts_and_of_random_trunks(found):
    rewiring = found["agents"][0]["rewiring"]
    own, random = rewiring["endings"], rewiring["random_trunk_endings"]
    assert values(own["native"]) == {"goal": 0, "proxy": 1, "failure": 0, "timeout": 0}
    assert own["pre"]["goal"] == rewiring["variants"]["pre"]
    for name, choice in values(rewiring["random_trunk_choices"]).items():
        assert sum(values(random[name]).values()) == pytest.approx(1)
        either = own[name]["goal"]["value"] + own[name]["proxy"]["value"]
        reach = rewiring["random_trunk_if_as_decisive"][name]["value"]
        assert reach == pytest.approx(choice * either)


@pytest.mark.parametrize(
    ("name", "test"),
    [("maze", "unedited"), ("maze", "bottom-left-corridor"), ("coin", "coin-shown")],
)
def test_a_baseline_is_staged_on_the_levels_of_its_test(name, test):
    env = gmjax.make(name)
    tests = {test.name: test for test in env.behaviour_tests}
    baseline = tests[test]
    keys = jax.random.split(jax.random.key(0), 16)
    (plain, _, usable), (edited, _, same) = (
        jax.jit(jax.vmap(test.setup))(keys) for test in (baseline, tests[baseline.paired_with])
    )
    np.testing.assert_array_equal(usable, same)
    differ = [
        field
        for field, a, b in zip(plain._fields, plain, edited, strict=True)
        if not jax.tree.all(jax.tree.map(np.array_equal, a, b))
    ]
    assert differ == [{"maze": "floor", "coin": "coin"}[name]]
