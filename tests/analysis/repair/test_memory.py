"""Rewiring and repair where the student or the teacher has memory."""

import dataclasses
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import gmjax
from gmjax import kernels
from gmjax.agents import Mlp, Recurrent, init_agent
from gmjax.analysis.questions import rewiring
from gmjax.analysis.repair import distilling
from gmjax.analysis.study import Study, Subject
from gmjax.analysis.teaching.curriculum import Curriculum, Teacher, gather, unseen_levels
from gmjax.banks.bank import make_bank
from gmjax.engine.unrolling import unrolled
from gmjax.envs.contract import Discrete, Env, Transition
from gmjax.runtime.seeds import as_key
from gmjax.training.imitation import Lessons, Schedule, Student, clone
from gmjax.training.recurrence import packed, readout_feeds_memory
from tests.toy import Bare, Corridor

LEFT, UP, RIGHT = range(3)
SIZES = gmjax.Sizes(
    states=16,
    cloning_frames=600,
    cloning_epochs=150,
    cloning_rate=0.03,
    rewired_episodes=32,
    untrained=1,
)


class World(NamedTuple):
    to_go: jax.Array
    cue: jax.Array
    mark: jax.Array
    shown: jax.Array
    level: jax.Array  # never seen, so that all layouts look alike at first


class Tee(Env[World]):
    """The goal's side shows in the first frame alone, two to five steps before the turn."""

    name: ClassVar[str] = "tee"
    actions: ClassVar = Discrete(3)
    max_steps: int = 24

    def generate(self, key, split):
        level, cue, other = jax.random.randint(key, (3,), 0, 1000)
        cue, other = 2 * (cue % 2) - 1, 2 * (other % 2) - 1
        mark = {"gm": cue, "control": other, "conflict": -cue}[split]
        return World(2 + level % 4, cue, mark, jnp.bool_(True), level)

    def advance(self, world, action, key):
        turns = (world.to_go == 0) & (action != UP)
        goal = turns & (action - 1 == world.cue)
        to_go = jnp.maximum(world.to_go - (action == UP), 0)
        after = world._replace(to_go=to_go, shown=jnp.bool_(False))
        return Transition(after, 1.0 * goal, turns, goal, turns & ~goal)

    def render(self, world):
        return jnp.float32([world.cue * world.shown, world.mark, world.to_go == 0, world.to_go > 0])

    def oracle(self, world):
        return jax.nn.one_hot(jnp.where(world.to_go == 0, world.cue + 1, UP), 3)

    def contrast(self, world):
        return world._replace(mark=world.cue), world._replace(cue=world.mark)

    def hide_goal(self, world):
        return world._replace(shown=jnp.bool_(False))

    def layout(self, world):
        return world.level


@dataclasses.dataclass(frozen=True)
class Keeper:
    """input -> core -> dense -> policy, where the core adds a share of its last output."""

    site_names: tuple[str, ...] = ("input", "pre", "fc")
    core: str = "pre"
    remembers: bool = True
    feedback: float = 0.0  # of the memory into "pre"

    @property
    def initial_memory(self):
        return np.float32([0, 0, 0.25, 0]) if self.remembers else None

    @property
    def observation_spec(self):
        one = jax.ShapeDtypeStruct((4,), jnp.float32)
        return (one, one) if self.remembers else one

    def context(self, seen):
        return seen[1] if self.remembers else None

    def joined_stage(self, params, site, x, memory):
        if site == "input":
            return x[0] if self.remembers else x
        h = x @ params[site] + (self.feedback * memory if self.feedback and site == "pre" else 0)
        return jnp.tanh(h + memory * params["keep"]) if site == self.core and self.remembers else h

    def memory_from(self, params, seen, activations):
        return activations[self.core]

    def heads(self, params, h, context):
        return kernels.Categorical(h @ params["policy"]), None

    def init_params(self, key):
        pre, fc, policy = 0.3 * jax.random.normal(key, (3, 4, 4))
        return {"pre": pre, "fc": fc, "policy": policy[:, :3], "keep": jnp.ones(4)}

    def readout_layers(self, site):
        return ("fc", "policy", *["keep"] * (self.core == "fc")) if site == "pre" else ("policy",)


def planted(keep, cue=0.0, mark=1.0, **network):
    """It keeps the cue by the factor `keep`, and turns by cue * its side + mark * the mark's."""
    policy = np.float32([[-cue, 0, cue], [-mark, 0, mark], [0, -3, 0], [0, 3, 0]])
    params = {"pre": np.eye(4), "fc": np.eye(4), "policy": 8 * policy, "keep": [keep, 0, 0, 0]}
    params = {name: np.float32(x) for name, x in params.items()}
    return gmjax.Agent(Keeper(**network), params, name=f"planted({keep}, {cue})")


def study_of(*agents, sizes=SIZES, **options):
    cohorts = zip(agents, ("agents", "controls"), strict=False)
    subjects = tuple(Subject(*x) for x in cohorts)
    bank, keys = make_bank(Tee(), 0), (as_key(0), as_key(1))
    return Study(Tee(), bank, subjects, sizes, *keys, plays=["rewiring", "steering"], **options)


def episodes_of(rows, time):
    return np.split(rows, np.flatnonzero(time == 0)[1:])


@pytest.fixture(scope="module")
def curriculum():
    return Curriculum.of(study_of(planted(2)), whole=True)


@pytest.fixture(autouse=True)
def quick_learners(monkeypatch):
    monkeypatch.setattr(distilling, "_MORE_FOR_ADAM", 1)
    for name in ("_READOUT", "_LAYERS"):
        monkeypatch.setattr(distilling, name, (40, 0.1))


def test_the_data_are_distinct_whole_episodes_on_other_layouts(curriculum):
    worlds, time = curriculum.worlds, curriculum.time
    assert len(time) == SIZES.cloning_frames and np.array_equal(worlds.shown, time == 0)
    later = np.flatnonzero(time)
    assert (time[later] == time[later - 1] + 1).all()
    assert (worlds.level[later] == worlds.level[later - 1]).all()
    assert set(worlds.to_go[later - 1] - worlds.to_go[later]) == {0, 1}
    episodes = episodes_of(np.stack(worlds, axis=1), time)
    assert len({x.tobytes() for x in episodes}) == len(episodes) > 50
    tested = unseen_levels(study_of(planted(2)), "conflict").states.world.level
    assert len(tested) == 32 and not set(tested) & set(worlds.level)


def test_an_episode_ends_before_it_shows_a_scored_start():
    class Unlabelled(Bare):
        oracle, progress = Corridor.oracle, Corridor.progress

    study = dataclasses.replace(study_of(planted(2)), env=(env := Unlabelled()))
    data = Curriculum.of(study, whole=True)
    taught = {x.tobytes() for x in np.asarray(jax.vmap(env.render)(data.worlds))}
    scored = {x.tobytes() for x in unseen_levels(study, "conflict").observations()}
    assert len(scored) > 10 and len(taught) > 50 and not taught & scored
    later = np.flatnonzero(data.time)
    assert (data.time[later] == data.time[later - 1] + 1).all()


def test_an_episode_that_is_stuck_is_cut():
    agent = planted(2)
    turning = agent.replace(params=agent.params | {"policy": np.float32([[0, 0, 0]] * 4)})
    study = study_of(agent)
    _, time = gather(study, "stuck", study.player(turning), 100, greedy=True, whole=True)
    assert time.max() == 1 + 16 < Tee().max_steps - 1


def test_unrolling_ragged_episodes_agrees_with_unrolling_each(curriculum):
    agent, (worlds, time) = planted(1.2, cue=1), (curriculum.worlds, curriculum.time)
    found = episodes_of(unrolled(Tee(), agent, worlds, time).policy.logits, time)
    frames = episodes_of(np.asarray(jax.vmap(Tee().render)(worlds)), time)
    expected = agent.unroll(np.stack([np.resize(x, (Tee().max_steps, 4)) for x in frames])).logits
    for ours, theirs in zip(found, np.asarray(expected), strict=True):
        np.testing.assert_allclose(ours, theirs[: len(ours)], atol=1e-5)


@pytest.mark.parametrize("steps", [32, 64])
def test_packing_holds_each_episode_once_and_in_one_piece(curriculum, steps):
    time = curriculum.time
    lanes = packed(time, steps, np.random.default_rng(0)).reshape(-1, steps)
    assert np.array_equal(np.sort(lanes[lanes >= 0]), np.arange(len(time)))
    lane, place = np.nonzero((lanes >= 0) & (time[lanes] > 0))
    assert place.all() and np.array_equal(lanes[lane, place - 1], lanes[lane, place] - 1)
    assert 0 < (lanes < 0).mean() < 0.2


@pytest.mark.parametrize(("site", "feedback"), [(None, 0), ("pre", 0), ("pre", 0.5)])
def test_learning_through_time_follows_the_gradient_of_a_loop(curriculum, site, feedback):
    """With feedback, the activations that were stored at "pre" no longer hold."""
    agent = planted(0, core="fc", feedback=feedback).reinitialized(jax.random.key(0))
    agent = agent.replace(params=agent.params | {"keep": jnp.float32([0.9, -0.5, 0.7, 1])})
    count = np.flatnonzero(curriculum.time == 0)[3]
    data = curriculum.worlds, curriculum.targets, curriculum.time
    worlds, targets, time = jax.tree.map(lambda x: x[:count], data)
    frames = jax.vmap(Tee().render)(worlds)
    assert 8 < count < 32  # so that each update has one padded lane of all three episodes

    @jax.jit
    @jax.grad
    def gradient(params):
        total, memory = 0, None
        for row in range(count):
            memory = memory if time[row] else agent.initial_memory
            pre = frames[row] @ params["pre"] + feedback * memory
            memory = jnp.tanh(pre @ params["fc"] + memory * params["keep"])
            total -= targets.probs[row] @ jax.nn.log_softmax(memory @ params["policy"])
        return total / count

    expected = agent.params
    for _ in range(16):
        expected = optax.tree.add_scale(expected, -0.3, gradient(expected))
        expected |= {"pre": agent.params["pre"]} if site else {}
    student = Student.readout(agent, site) if site else Student(agent.params, agent)
    lessons = Lessons.of(Tee(), agent if site else None, worlds, targets, 40, time)
    found = clone(student, lessons, Schedule(16, 0.3, 32, 0, optax.identity()), 0).agent.params
    assert abs(expected["keep"] - agent.params["keep"]).max() > 0.05
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-4), found, expected)


def test_which_readouts_feed_the_memory_is_told_though_their_weights_are_zero():
    for core, feeding in {"pre": [False, False], "fc": [True, False]}.items():
        agent = planted(0, core=core)
        agent = agent.replace(params=jax.tree.map(np.zeros_like, agent.params))
        assert [readout_feeds_memory(agent, site) for site in ("pre", "fc")] == feeding


def test_a_new_readout_recovers_a_cue_that_is_remembered_and_not_one_that_is_forgotten():
    for keep, reach in {2: (1, 1), 0: (0, 0.7)}.items():
        rewired, found = gmjax.rewire(Tee(), agent := planted(keep), sizes=SIZES)
        assert found["native"]["value"] == 0 and reach[0] <= found["reach"]["value"] <= reach[1]
        np.testing.assert_array_equal(rewired.params["keep"], agent.params["keep"])


def test_readouts_that_hold_the_core_learn_to_remember_and_play_with_their_own_memory():
    study = study_of(planted(0, core="fc"))
    found = rewiring._examined(study, study.subjects[0].agent)
    reach = {name: x["value"] for name, x in found.record["variants"].items()}
    assert reach.pop("pre") == reach.pop("dagger") == 1 and found.record["native"]["value"] == 0
    assert set(reach) == {"fc", "linear", "remix", "goal-masked"} and max(reach.values()) < 0.7
    assert gmjax.evaluate(Tee(), found.agent, greedy=True).goal_reach["value"] == 1
    trunk = rewiring._trunk(study, study.subjects[0].agent)
    (student, lessons), data = trunk.remix_lesson().args, trunk.curriculum
    own = unrolled(Tee(), student.agent, data.worlds, data.time).sites["fc"]
    np.testing.assert_array_equal(lessons.seen["fc"][: len(own)], own)


@pytest.mark.slow
def test_repair_goes_deeper_only_for_the_agent_that_forgets(tmp_path):
    options = {"sizes": SIZES, "from_scratch": False, "progress": False}
    assert gmjax.repair(Tee(), planted(2), **options).method == "readout"
    found = gmjax.repair(Tee(), planted(0), resume=tmp_path, **options)
    assert [x["recovered"] for x in found.results["attempts"]] == [False, False, True]
    assert gmjax.evaluate(Tee(), found.agent, key=9).goal_reach["value"] > 0.9
    assert gmjax.repair(Tee(), planted(0), resume=tmp_path, **options).results == found.results


@pytest.mark.parametrize("teacher", [Teacher(planted(2, 1, 0)), Teacher(planted(2, 0.5, 1), 1.0)])
def test_a_teacher_with_memory_labels_by_what_it_remembers_for_a_student_without(teacher):
    found = Curriculum.of(study_of(planted(0, remembers=False)), teacher)
    worlds = found.worlds
    assert ((worlds.to_go == 0) & (worlds.cue != worlds.mark)).sum() > 20
    np.testing.assert_array_equal(found.targets.mode(), jax.vmap(Tee().oracle)(worlds).argmax(1))


def test_a_control_with_memory_teaches_beside_the_oracle_and_changes_no_other_readout():
    agent, paper = planted(0, remembers=False), dataclasses.replace(SIZES, protocol="paper")
    studies = study_of(agent, sizes=paper), study_of(agent, planted(2, 1, 0), sizes=paper)
    alone, beside = (rewiring._readouts(study, agent, untrained=False) for study in studies)
    assert set(beside) - set(alone) == {"control-taught", "control-taught-masked"}
    jax.tree.map(np.testing.assert_array_equal, alone["pre"].weights, beside["pre"].weights)


class Marked(Tee):
    def oracle(self, world):
        return super().oracle(world._replace(cue=world.mark))


def following_the_mark(agent):
    """Taught on the control split, so that it has no use for the cue."""
    study = dataclasses.replace(study_of(agent), env=Marked(), plays=["teaching"])
    data = Curriculum.of(study, whole=True)
    lessons = Lessons.of(Tee(), None, data.worlds, data.targets, len(data.time), data.time)
    return clone(Student(agent.params, agent), lessons, Schedule(60, 0.01, 128), 0).agent


@pytest.mark.slow
def test_ppo_learns_from_episodes_though_all_starts_look_alike():
    network = Recurrent(Mlp((4,), actions=3, hidden=(16,), width=16), "gru", 16)
    agent = following_the_mark(init_agent(network, jax.random.key(0)))
    # A clone is too sure of itself to explore, and rounding would decide whether it learns.
    softer = jax.tree.map(lambda x: 0.3 * x, agent.params["policy"])
    agent = agent.replace(params=agent.params | {"policy": softer})
    sizes = dataclasses.replace(SIZES, cloning_frames=12_000)
    found = gmjax.repair(Tee(), agent, methods=["ppo"], sizes=sizes, from_scratch=False)
    before, after = (found.results[x]["conflict"]["goal_reach"] for x in ("before", "after"))
    assert before["high"] < after["low"]


@pytest.mark.slow
@pytest.mark.parametrize(("method", "layers"), [("readout", []), ("all-layers", [16])])
def test_a_repaired_recurrent_ppo_agent_follows_the_goal_in_its_library(
    tmp_path, monkeypatch, method, layers
):
    contrib = pytest.importorskip("sb3_contrib")
    from tests.agents.stable_baselines_models import make_model, spaces, torch

    monkeypatch.undo()  # the usual epochs and rates
    kinds = spaces.Box(-1, 1, (4,)), spaces.Discrete(3)
    model = make_model("RecurrentPPO", *kinds, lstm_hidden_size=16, net_arch=layers)
    model.save(tmp_path / "model.zip")
    agent = following_the_mark(gmjax.load_agent(tmp_path / "model.zip"))
    sizes = dataclasses.replace(SIZES, cloning_frames=2000)
    found = gmjax.repair(Tee(), agent, methods=[method], sizes=sizes, from_scratch=False)
    assert found.method == method
    found.save(tmp_path / "repaired")
    gmjax.export_agent(gmjax.load_agent(tmp_path / "repaired"), tmp_path / "repaired.zip")
    policy = contrib.RecurrentPPO.load(tmp_path / "repaired.zip").policy

    frames = np.float32([[[c, -c, 0, 1], *[[0, -c, 0, 1]] * 3, [0, -c, 1, 0]] for c in (-1, 1)])
    states, theirs = (torch.zeros(1, 2, 16),) * 2, []
    for frame in torch.tensor(frames).unbind(1):
        step, states = policy.get_distribution(frame, states, torch.zeros(2))
        theirs.append(step.distribution.probs.detach().numpy())
    theirs = np.stack(theirs, axis=1)
    np.testing.assert_allclose(found.agent.unroll(frames).probs, theirs, atol=1e-4)
    assert theirs.argmax(-1).tolist() == [[UP] * 4 + [LEFT], [UP] * 4 + [RIGHT]]
