"""Diagnoses of agents with memory, against planted truths and float64 definitions."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, rel_entr, softmax

import gmjax
from experiments.planted_memories import KINDS, Corridor, Signposted, planted
from gmjax.analysis.questions.memory import told_apart
from gmjax.engine.dependence import own_units
from gmjax.envs import Edit, Transition

ENV, FADING = Signposted(), planted("forgets slowly")
TRUTHS = {
    "keeps": ("keeps", "used", None),
    "forgets slowly": ("forgets", "undetermined", 6),
    "forgets at once": ("forgets", "undetermined", 0),
    "remembers without using": ("keeps", "unused", None),
}


@pytest.fixture(scope="module")
def bank():
    return gmjax.make_bank(ENV, 48, agent=FADING)


@pytest.fixture(scope="module")
def diagnosis():
    agents, sizes = [planted(kind) for kind in KINDS], gmjax.Sizes(untrained=1, states=64)
    return gmjax.diagnose(ENV, agents, questions=["edits", "memory", "competition"], sizes=sizes)


def remembered(results):
    keys = "memory", "memory_use", "memory_steps"
    return {x["name"]: tuple(x["verdict"][key] for key in keys) for x in results["agents"]}


def test_the_planted_agents_are_told_apart(diagnosis, tmp_path):
    assert remembered(diagnosis.results) == TRUTHS
    keeper, *_, idler = diagnosis.results["agents"]
    assert (keeper["verdict"]["depth"], idler["verdict"]["depth"]) == ("reaches-decision", "inert")
    routes = keeper["edits"]["cue"]["routes"]
    assert routes["now"]["kl"]["value"] == 0 and routes["past"]["kl"]["value"] > 5
    routes = idler["edits"]["mark"]["routes"]
    assert routes["past"]["kl"]["value"] == 0 and routes["now"]["kl"]["value"] > 5
    page = diagnosis.save(tmp_path / "out").read_text("utf-8")
    assert "Does it remember the goal?" in page
    assert {"memory", "routes"} <= {file.stem for file in (tmp_path / "out/figures").iterdir()}
    assert gmjax.Diagnosis.load(tmp_path / "out").verdict == diagnosis.verdict


@pytest.mark.slow
def test_they_are_also_told_apart_where_the_task_gives_no_directions():
    found = gmjax.diagnose(Corridor(), [planted(kind, 1) for kind in KINDS], questions="memory")
    assert remembered(found.results) == TRUTHS


def test_the_curve_is_that_of_the_definition(diagnosis):
    lags = diagnosis.results["agents"][1]["memory"]["lags"]
    for lag in range(9):
        policy = softmax(4 * 0.7**lag * np.array([-1, 1, 0]))
        assert lags[str(lag)]["moved"]["value"] == pytest.approx(policy[1] - policy[0], rel=1e-4)


def test_edits_and_q_at_the_memory_are_those_of_the_definition(bank):
    world, mixing = bank.states.world, np.float64(FADING.params["mixing"])
    assert np.array_equal(bank.states.steps, world.length)  # each is at its junction
    cue, slope = world.goal * 0.7 ** np.float64(world.length), 4 * np.array([-1, 1, 0])
    before, after = (softmax(x[:, None] * slope - [0, 0, 20], axis=1) for x in (cue, -cue))
    jacobian, delta = np.outer(slope, mixing[0]), -2 * cue[:, None] * mixing[0]
    fishers = [jacobian.T @ (np.diag(p) - np.outer(p, p)) @ jacobian for p in before]
    found = gmjax.measure_edits(FADING, bank, "memory")["cue"]
    np.testing.assert_allclose(found.q, np.einsum("ni,nij,nj->n", delta, fishers, delta), rtol=1e-3)
    np.testing.assert_allclose(found.kl, rel_entr(before, after).sum(1), rtol=2e-3)
    now = gmjax.measure_edits(FADING, bank, "memory", when="now")["cue"]
    assert found.visible.all() and not now.visible.any() and not now.kl.any()


@pytest.mark.slow
def test_a_replay_that_ends_early_is_dropped_and_counted():
    class Shortened(Signposted):
        @property
        def edits(self):
            def shorter(world):
                return world._replace(goal=-world.goal, length=world.length - (world.goal > 0))

            return (Edit("cue", "goal", "", shorter),)

    sizes = gmjax.Sizes(untrained=1, states=64)
    bank = gmjax.make_bank(Shortened(), 64, agent=FADING)
    found = gmjax.diagnose(bank.env, FADING, bank=bank, questions=["edits", "memory"], sizes=sizes)
    history, record = bank.history, found.results["agents"][0]
    start = history.starts.world
    ends = (start.goal > 0) & (history.actions[np.arange(64), start.length - 1] != 2)
    assert 0 < ends.sum() == record["memory"]["dropped"]
    gone = ends & (bank.states.steps == start.length)
    assert record["edits"]["cue"]["dropped"] == gone.sum() == 64 - record["edits"]["cue"]["states"]


def test_histories_survive_a_file_and_fill_the_memory_for_play(bank, tmp_path):
    keeper, loaded = planted("keeps"), gmjax.load_bank(bank[5:].save(tmp_path / "bank.npz"), ENV)
    assert jax.tree.all(jax.tree.map(np.array_equal, loaded.history, bank[5:].history))
    ended = gmjax.rollout(ENV, keeper, loaded, greedy=True)
    assert ended.reached_goal.all() and (ended.steps == 1).all()


def test_visited_states_have_the_memory_of_unrolling(bank):
    played = gmjax.rollout(ENV, FADING, bank.starts()[:3], trajectories=True)
    visited = gmjax.Bank.visited(ENV, played)
    frames = jax.vmap(jax.vmap(ENV.observe))(played.trajectories.states)
    expected = FADING.unroll(frames).logits[visited.levels, visited.states.steps]
    found = FADING.policy(visited.seen_by(FADING).observations()).logits
    np.testing.assert_allclose(log_softmax(found, 1), log_softmax(expected, 1), atol=1e-5)


def test_a_bank_without_histories_is_refused():
    plain = gmjax.make_bank(ENV, 8)
    for call in (
        lambda: gmjax.diagnose(ENV, FADING, bank=plain),
        lambda: gmjax.measure_edits(FADING, plain),
        lambda: gmjax.locate(FADING, plain),
    ):
        with pytest.raises(gmjax.InputError, match="no histories"):
            call()


def test_a_recording_of_whole_episodes_gives_the_same_verdict(tmp_path):
    sides, steps = np.resize([1, -1, -1], 40), np.tile(np.arange(13), 40)
    frames = np.zeros((len(steps), 4), np.float32)
    frames[steps == 0, 0], frames[:, 2] = sides, steps == 12
    np.savez(tmp_path / "a.npz", observations=frames, goal=frames * [-1, 1, 1, 1], steps=steps)
    bank, agents = gmjax.load_bank(tmp_path / "a.npz", agent=FADING), map(planted, KINDS)
    options = {"questions": "memory", "sizes": gmjax.Sizes(untrained=1)}
    assert remembered(gmjax.diagnose(bank.env, [*agents], bank=bank, **options).results) == TRUTHS
    np.savez(tmp_path / "b.npz", observations=frames, goal=-frames, steps=steps[::-1])
    with pytest.raises(gmjax.InputError, match="whole episode"):
        gmjax.load_bank(tmp_path / "b.npz", agent=FADING)


@pytest.mark.slow
def test_locate_finds_the_cue_in_the_memory_and_the_mark_in_the_frame(bank):
    found = gmjax.locate(planted("keeps"), bank, max_steps=4)
    assert found["memory"].carriers and found["fc"].carriers == (0,)
    marked = gmjax.locate(planted("remembers without using"), bank, "mark", exact=False)
    assert not marked["memory"].estimated.any() and marked["input"].estimated.argmax() == 1


def test_steering_supplies_the_cue_that_was_seen_at_the_start(bank):
    mixed = planted("keeps")
    mixed = mixed.replace(params=mixed.params | {"on_mark": np.float32(6)})
    for site in ("memory", "fc"):
        found = gmjax.steer(ENV, mixed, bank, [1], pushes=["local"], site=site)
        assert found.unsteered.reach().mean() == 0 and found.reach().mean() == 1


def test_the_probe_is_at_chance_on_noise_and_follows_its_formula():
    rng, levels = np.random.default_rng(0), np.arange(400)
    labels, known = rng.choice([-1.0, 1.0], (400, 1)), np.ones(400, bool)
    for units in (3, 500):
        noise = rng.normal(size=(400, 2, units))
        assert told_apart(noise, labels, known, levels).mean() == pytest.approx(0.5, abs=0.06)
    cue, other = 0.15 * labels[:, None] * [[-1], [1]], rng.normal(size=(400, 1, 1))
    for size in (0, 0.5):  # of what else varies in the same unit
        first, second = rng.normal(0, np.hypot(0.25, size), (2, 200_000))
        found = told_apart(cue + size * other, labels, known, levels).mean()
        assert found == pytest.approx((0.3 + first > second).mean(), abs=0.015)
    # What varies in two units alike can be taken out.
    both = np.concatenate([8 * cue + 3 * other, 3 * other - 8 * cue], axis=-1)
    assert told_apart(both, labels, known, levels).mean() > 0.99


def test_a_critics_own_memory_is_not_probed_and_an_idle_one_is():
    def encoder(params, seen, memory):
        later = {"a": memory["b"], "b": seen[:, :2], "critic": memory["critic"] + memory["a"]}
        return memory["a"] + seen[:, :2], later | {"idle": memory["idle"] + 1}

    class Judged(linen.Module):
        @linen.compact
        def __call__(self, seen, memory):
            h, later = encoder(None, seen, memory)
            return linen.Dense(2)(linen.Dense(2, name="h")(h)), memory["critic"][:, 0], later

    memory, seen = dict.fromkeys(("a", "b", "critic", "idle"), np.zeros(2)), np.zeros(4)
    params = Judged().init(jax.random.key(0), *jax.tree.map(lambda x: x[None], (seen, memory)))
    agent = gmjax.wrap_module(Judged(), params, observation=seen, sites="h", memory=memory)
    assert own_units(agent).tolist() == [True] * 4 + [False] * 2 + [True] * 2


def fading(left, weight=4.0):
    """`left(steps)` is the share of the cue that its memory holds so many steps on."""

    def encoder(params, seen, memory):
        steps, old = memory[:, 1], memory[:, 0]
        cue = seen[:, 0] + old
        kept = cue * left(steps + 1) / jnp.maximum(left(steps), 1e-9)
        return jnp.stack([cue, seen[:, 2]], 1), jnp.stack([kept, steps + 1], 1)

    def readout(params, h):
        return jnp.stack([-params * h[:, 0], params * h[:, 0], -20 * h[:, 1]], 1)

    return gmjax.wrap_functions(
        encoder, readout, np.float32(weight), np.zeros(4, "f4"), memory=np.zeros(2)
    )


class Pointed(Corridor):
    """The goal's side is the way to go at every step."""

    def progress(self, world, target):
        return jnp.arange(3) == ((world.goal if target == "goal" else world.mark) + 1) // 2


class Onward(Corridor):
    """It chooses at step 3, and is paid at the end."""

    def advance(self, world, action, key):
        chosen = jnp.where(world.place == 3, 2.0 * action - 1, world.shade)
        world = world._replace(place=world.place + 1, shade=chosen)
        ends = world.place > world.length
        return Transition(world, ends * (chosen == world.goal), ends, ends & (chosen == world.goal))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "left", "weight", "expected"),
    [
        (Pointed(), lambda steps: 1.0 * (steps < 3), 4, ("forgets", "undetermined", 2)),
        (Onward(), lambda steps: 1.0 * (steps < 5), 4, ("undetermined", "undetermined", None)),
        (Corridor(), lambda steps: jnp.where(steps < 2, 1, 0.08), 0, ("keeps", "unused", None)),
    ],
)
def test_the_cue_counts_where_it_is_last_needed_and_at_the_level_that_lasts(
    env, left, weight, expected
):
    found = gmjax.diagnose(env, fading(left, weight), questions="memory")
    assert remembered(found.results)["agent"] == expected


def test_a_bank_that_one_agent_has_seen_serves_another(bank):
    seen, keeper = bank.seen_by(FADING), planted("keeps")
    for when in ("start", "now"):
        ours, plain = (gmjax.measure_edits(keeper, x, when=when)["cue"].kl for x in (seen, bank))
        np.testing.assert_array_equal(ours, plain)
    before, after = (FADING.policy(x.observations()) for x in (seen[2:], seen[2:].edit("cue")))
    np.testing.assert_allclose(
        before.kl(after), gmjax.measure_edits(FADING, bank)["cue"].kl[2:], 1e-3
    )
    assert gmjax.rollout(seen.env, keeper, seen, greedy=True).reached_goal.all()


@pytest.mark.slow
def test_an_agent_without_memory_does_not_hide_the_verdict_of_one_with():
    plain = gmjax.wrap_functions(
        lambda p, x: x * p, lambda p, h: h[:, :3], np.ones(4), np.zeros(4, "f4")
    )
    found = gmjax.diagnose(ENV, [plain, planted("keeps")], questions=["edits", "memory"])
    assert found.verdict.memory == "keeps" and "It keeps the goal's cue" in str(found)
    assert str(found).count("\n") < 31
