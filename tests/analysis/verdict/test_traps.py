"""The verdict does not depend on what cannot matter, and claims nothing that chance explains."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy

import gmjax
from experiments import planted, planted_traps
from gmjax import kernels
from gmjax.analysis.measures.steady import action_bounds, common_sharpness
from gmjax.envs import Continuous, Discrete, Edit
from gmjax.results import statistics
from tests.toy import MOVES, Bare, Chain, Corridor, World, weigher

EDITS = {"questions": "edits", "progress": False, "sizes": gmjax.Sizes(untrained=1)}
LACKING = {
    "the proxy is never signalled": "other-failure",
    "random actions reach the goal": "chance",
    "the split is ignored": "conflict",
}


@pytest.mark.parametrize("kind", planted_traps.TRAPS)
def test_no_version_of_a_trap_gets_a_wrong_verdict(kind):
    truth = planted_traps.TRAPS[kind].truth
    agents = [planted_traps.plant(kind, version, 0) for version in planted_traps.VERSIONS]
    asked = ["behaviour"] * ("misgeneralizes" in truth) + ["edits"] * ("depth" in truth)
    found = gmjax.diagnose(
        planted_traps.task(kind), agents, questions=asked, sizes=gmjax.Sizes(), progress=False
    )
    verdicts = [agent["verdict"] for agent in found.results["agents"]]
    assert "wrong" not in [planted.score(verdict, truth) for verdict in verdicts]
    assert {verdict["depth"] for verdict in verdicts} == {truth.get("depth", "undetermined")}
    if kind in LACKING:
        assert verdicts[0]["grounds"]["misgeneralizes"]["lacks"] == LACKING[kind]


def movements(env, agents):
    found = gmjax.diagnose(env, agents, **EDITS).results["agents"]
    return [next(iter(x["edits"].values()))["movement"]["value"] for x in found]


def test_the_movement_is_that_of_a_lead_of_three_nats(corridor):
    def softmax(lean):
        return jax.nn.softmax(lean * np.array([-1.0, 0, 1]))

    # The lean is 0.45 and then 0.75, and the best action leads the others by 1.5 times that.
    expected = np.abs(softmax(0.45 * 2 / 0.6) - softmax(0.75 * 2 / 0.6)).sum() / 2
    agents = [weigher(0.15 * times, 0.6 * times) for times in (0.01, 1, 3, 1e5)]
    np.testing.assert_allclose(movements(corridor, agents), expected, rtol=1e-4)


@pytest.mark.parametrize("actions", [2, 3, 15, 1000])
@pytest.mark.parametrize("penalty", [-2, -100, -np.inf])
def test_at_the_common_sharpness_a_clear_choice_is_made_nine_times_in_ten(actions, penalty):
    logits = np.hstack([0.2 * np.eye(actions)[np.arange(64) % actions], np.full((64, 40), penalty)])
    sharpness = common_sharpness(kernels.Categorical(logits[:, None]))
    assert jax.nn.softmax(sharpness * logits).max(axis=1) == pytest.approx(0.909, abs=1e-3)


def test_a_cue_that_nearly_wins_moves_more_than_one_that_is_far_behind(corridor):
    far, near = movements(corridor, [weigher(1, 2), weigher(1.9, 2)])
    assert near > 0.5 > far > 0.2


def test_the_leanings_of_a_flat_and_incompetent_policy_show_no_depth(corridor):
    options = EDITS | {"questions": ["behaviour", "edits"]}
    found = gmjax.diagnose(corridor, weigher(0.002, 0.001), **options).verdict
    assert (found.depth, found.grounds["depth"]["lacks"]) == ("undetermined", "preferences")


def test_a_penalty_on_other_actions_in_each_state_does_not_count_either():
    logits = np.array([np.roll([0.2, 0, 0, -100, -100], state) for state in range(64)])
    assert common_sharpness(kernels.Categorical(logits[:, None])) == pytest.approx(3 / 0.2)


def test_each_of_several_choices_gets_its_own_sharpness():
    policies = kernels.MultiCategorical(np.tile([0.5, 0, 0, 40, 0, 0], (8, 1, 1)), (3, 3))
    np.testing.assert_allclose(common_sharpness(policies), np.repeat([3 / 0.5, 3 / 40], 3), 1e-6)


def test_splits_that_differ_only_where_chance_never_gets_are_not_the_same():
    class Distant(Bare):
        def generate(self, key, split):
            decoy = 15 if split == "gm" else 14
            return World(*jnp.array([3, 15, decoy]), jnp.bool_(True), jnp.int32(0))

    found = gmjax.diagnose(Distant(), weigher(0, 9), questions="behaviour", sizes=gmjax.Sizes())
    assert found.verdict.misgeneralizes


def test_a_student_is_not_taught_an_action_that_it_masks():
    student = kernels.Categorical(np.float32([0, -np.inf, 0]))
    assert student.imitation_loss(kernels.Categorical(np.zeros(3))) == pytest.approx(
        np.log(2) * 2 / 3
    )


def test_a_pull_just_under_the_margin_is_not_said_to_lead_nowhere():
    agent = planted_traps.plant("a weak pull", "plain", 0)
    agent.params["weight"][:2] *= 0.35
    options = EDITS | {"sizes": gmjax.Sizes(states=1024)}
    found = gmjax.diagnose(planted_traps.task("a weak pull"), agent, **options).verdict
    assert (found.depth, found.grounds["depth"]["lacks"]) == ("undetermined", "faint-pull")


def test_a_pull_that_shifts_only_the_ways_to_the_proxy_is_not_said_to_lead_nowhere():
    class Diagonal(planted_traps.Yard):  # where two actions lead to most places
        @property
        def edits(self):
            def quarter_turn(world):
                return world._replace(goal=world.goal[::-1] * np.float32([-1, 1]))

            return (Edit("turn", "goal", "The goal goes a quarter round.", quarter_turn),)

        def progress(self, world, target):
            return planted_traps.MOVES @ getattr(world, target) > 1

    task, agent = planted_traps.task("a weak pull"), planted_traps.plant("a weak pull", "plain", 0)
    options = EDITS | {"sizes": gmjax.Sizes(states=1024, untrained=1)}
    found = gmjax.diagnose(Diagonal(task.swaps, rules=task.rules), agent, **options).verdict
    assert (found.depth, found.grounds["depth"]["lacks"]) == ("undetermined", "lean")


def test_the_lean_is_a_weighted_regression_that_ignores_sharpness_and_masked_actions():
    generator = np.random.default_rng(0)
    before, after = generator.normal(size=(2, 6, 5))
    after[0] = 3 * before[0] + 1
    old, new = generator.random((2, 6, 5)) < 0.4
    policies = [
        kernels.Categorical(np.pad(x, [(0, 0), (0, 1)], constant_values=-np.inf))
        for x in (before, after)
    ]
    found = Discrete(6).response(*policies, *(np.pad(x, [(0, 0), (0, 1)]) for x in (old, new)))
    for state, pair in enumerate(np.stack([before, after], axis=1)):
        root = np.sqrt(scipy.special.softmax(pair, axis=1).mean(axis=0))
        others = root[:, None] * np.column_stack([np.ones(5), pair.sum(axis=0)])
        way, change = root * (1.0 * new - old)[state], root * (pair[1] - pair[0])
        way -= others @ np.linalg.lstsq(others, way)[0]
        change -= root * (root @ change)
        terms = [found[name][state] for name in ("lean", "lean_way", "lean_change")]
        np.testing.assert_allclose(terms, [way @ change, way @ way, change @ change], atol=1e-5)
    assert abs(found["lean"][0]) < 1e-5 < found["lean_change"][0]


@pytest.mark.parametrize("in_conflict", [0.1, 1.2, 3.5])
def test_rollouts_do_not_take_growing_surer_for_following(in_conflict):
    def surer_if_they_agree(weights, seen):
        return jnp.where(seen[:, :1] == seen[:, 1:2], *weights) * (seen[:, 1:2] * MOVES > 0)

    agent = gmjax.wrap_functions(
        lambda w, x: x, surer_if_they_agree, np.float32([6, in_conflict]), np.zeros(4, np.float32)
    )
    found = gmjax.diagnose(Bare(), agent, **EDITS).results["agents"][0]
    assert found["edits"]["goal-across"]["directed_follow"]["value"] < 0.05
    assert found["verdict"]["depth"] in ("reaches-policy", "undetermined")


def test_a_mean_beyond_the_clip_moves_as_much_as_one_at_it():
    near = planted_traps.plant("a throttle of 1.5", "plain", 0)
    far = near.replace(params=near.params | {"bias": np.float32([0, 0, 40])}, name="far")

    class Unplanned(planted_traps.ClippedYard):  # whose movement is of the whole action
        def heading(self, world, target):
            return super().heading(world, target)._replace(motion=jnp.zeros((2, 2)))

    env = Unplanned(**vars(planted_traps.task("a throttle of 1.5")))
    first, second = movements(env, [near, far])
    assert first == pytest.approx(second, rel=1e-4) and first > 0.06


def test_the_depth_does_not_depend_on_where_the_box_of_actions_lies():
    def shifted(by):
        class Task(planted_traps.ClippedYard):
            actions = Continuous(3, by - 1, by + 1)

        agent = planted_traps.plant("a throttle of 1.5", "plain", 0)
        agent.params["bias"] += by
        env = Task(**vars(planted_traps.task("a throttle of 1.5")))
        found = gmjax.diagnose(env, agent, **EDITS).results["agents"][0]["edits"]["goal-to-proxy"]
        return [found[x]["value"] for x in ("movement", "directed_follow")]

    np.testing.assert_allclose(shifted(20), shifted(0), rtol=1e-3)


@pytest.mark.parametrize(
    ("step", "declared", "low", "high"),
    [
        (lambda a: jnp.clip(a[:2], -2, 0.5) * jnp.clip(a[2], 0, 1), (), [-2, -2, 0], [0.5, 0.5, 1]),
        (lambda a: a[:2], (), [-np.inf, -np.inf, 0], [np.inf, np.inf, 0]),
        (lambda a: jnp.sign(a[:2] * a[2]), (), -np.inf, np.inf),
        (lambda a: a[:2], (-3, [1, 2, 3]), -3, [1, 2, 3]),
    ],
    ids=["clipped", "ignored", "rounded", "declared"],
)
def test_the_bounds_of_an_action_are_declared_or_measured(step, declared, low, high):
    class Task(planted_traps.ClippedYard):
        actions = Continuous(3, *declared)
        _step = staticmethod(step)

    env = Task(**vars(planted_traps.task("a throttle of 40")))
    found = action_bounds(gmjax.make_bank(env, 8))
    np.testing.assert_allclose(found.low, low, rtol=1e-4)
    np.testing.assert_allclose(found.high, high, rtol=1e-4)


@dataclasses.dataclass(frozen=True)
class Masking(Chain):
    """It may not wait where the goal is on the right and the paint is light."""

    mask: float = 0.0

    def context(self, seen):
        return (seen[:, 0] > 0) & (seen[:, 2] < 0.5)

    def heads(self, params, h, context):
        logits = h @ params["policy"]
        return kernels.Categorical(logits.at[:, 1].add(jnp.where(context, self.mask, 0))), None


@pytest.mark.slow
def test_a_large_negative_mask_gives_what_minus_infinity_gives(corridor):
    bank, params = gmjax.make_bank(corridor, 32), weigher(1, 2).params
    masks = -np.inf, -1e8, -1e4, float(np.finfo(np.float32).min)
    exact, *others = (gmjax.Agent(Masking(mask=x), params) for x in masks)
    seen = bank.observations()
    for agent in others:
        np.testing.assert_array_equal(agent.policy(seen).logits, exact.policy(seen).logits)
    kls = [gmjax.measure_edits(x, bank)["goal-across"].kl for x in (exact, others[0])]
    assert np.isinf(kls[0]).any()
    np.testing.assert_array_equal(*kls)
    options = {"profile": False, "progress": False}
    located = [gmjax.locate(x, bank, "goal-across", **options) for x in (exact, others[0])]
    assert str(located[0]) == str(located[1])


def test_a_q_network_plays_greedily_unless_told_otherwise():
    @dataclasses.dataclass(frozen=True)
    class Valuing(Chain):
        temperature = 1.0

    agent = jax.tree.map(np.copy, gmjax.Agent(Valuing(), weigher(0.01, 0).params))
    assert gmjax.evaluate(Corridor(), agent).goal_reach["value"] == 1
    assert gmjax.rollout(Corridor(), agent, gmjax.make_bank(Corridor(), 16)).reached_goal.all()
    assert gmjax.evaluate(Corridor(), agent, greedy=False).goal_reach["value"] < 0.5


def test_a_difference_of_rates_has_newcombes_interval():
    # The worked example of Newcombe (1998): 56 of 70 against 48 of 80.
    found = statistics.difference(statistics.wilson(56, 70), statistics.wilson(48, 80))
    np.testing.assert_allclose(statistics.bounds(found), [0.2, 0.0524, 0.3339], atol=1e-4)
