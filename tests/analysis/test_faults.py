"""Inputs that once gave a wrong number in silence, and the right answer to each."""

import dataclasses
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.agents import Mlp, init_agent
from gmjax.analysis.teaching import readouts
from gmjax.analysis.teaching.curriculum import unseen_levels
from gmjax.cli import main
from gmjax.envs import ENVIRONMENTS, ProbeTarget, Transition
from tests.conftest import ROOT
from tests.toy import Bare, Corridor, weigher

TINY = gmjax.Sizes(
    states=40, episodes=48, untrained=1, probe_states=96, steered_states=8, doses=(1.0,),
    random_pushes=1, cloning_frames=96, cloning_epochs=8, dagger_rounds=0, rewired_episodes=24,
)  # fmt: skip


def diagnosed(env, agents, *questions, sizes=TINY, **options):
    return gmjax.diagnose(env, agents, questions=questions, sizes=sizes, **options)


def command(capsys, *words):
    with pytest.raises(SystemExit) as stop:
        main([str(word) for word in words])
    return stop.value.code, *capsys.readouterr()


def test_environments_with_equal_settings_keep_their_own_rules():
    def ending_after(count):
        class Timed(Bare):
            def advance(self, world, action, key):
                return Transition(world, count, True, False, False)

        return Timed()

    reward = jax.jit(lambda env: jnp.asarray(env.advance(None, 0, None).reward))
    envs = [ending_after(count) for count in range(40)]
    assert [int(reward(env)) for env in envs] == list(range(40))
    assert jax.tree.structure(envs[0]) != jax.tree.structure(envs[1])


@pytest.mark.slow
def test_no_two_built_in_environments_have_one_structure():
    pytest.importorskip("mujoco")
    structures = [jax.tree.structure(gmjax.make(name)) for name in ENVIRONMENTS]
    assert all(structures.count(structure) == 1 for structure in structures)


@pytest.mark.slow
def test_kept_answers_are_not_used_once_a_function_given_to_gymnax_changes(tmp_path):
    pytest.importorskip("gymnax")
    file = shutil.copy(ROOT / "examples" / "four_rooms.py", tmp_path / "rooms.py")
    agent = init_agent(Mlp((4,), 4), jax.random.key(0))

    def proxy_reach(**options):
        result = diagnosed(gmjax.make(file), agent, "behaviour", **options)
        return result.headline["proxy_reach"]

    before = proxy_reach(resume=tmp_path / "kept")
    file.write_text(file.read_text().replace("(state.pos == CORNER).all()", "state.pos[0] > 3"))
    assert proxy_reach(resume=tmp_path / "kept") == proxy_reach() > before + 0.2


def test_a_file_that_does_not_say_its_mode_needs_one(capsys, reference_data, procgen_art, tmp_path):
    agent = reference_data / "agents" / "maze-160M.pth"
    status, _, error = command(capsys, "diagnose", "maze", "--agent", agent, "--out", tmp_path)
    assert status == 2
    assert "--mode easy" in error


def test_every_card_is_compared_and_the_summary_names_the_settings(tmp_path):
    def trained(name, /, **environment):
        return weigher(1, 4, name=name).replace(card={"environment": environment})

    agents = [
        trained("home", name="corridor", max_steps=12),
        trained("away", name="maze"),
        trained("hasty", name="corridor", max_steps=5),
    ]
    with pytest.warns(UserWarning, match="was trained"):
        result = diagnosed(Corridor(), agents, "behaviour")
    sentences = [
        "away was trained in maze, not corridor.",
        "hasty was trained with max_steps=5, not 12.",
    ]
    assert result.results["warnings"] == sentences
    first_screen = result.save(tmp_path).read_text("utf-8").partition("<details")[0]
    for text in (*sentences, "corridor (max_steps 12)"):
        assert text in str(result)
        assert text in first_screen


@pytest.mark.slow
def test_no_result_depends_on_the_order_or_on_the_other_agents():
    wide, narrow = (
        init_agent(Mlp((4,), 3, (width,), width), jax.random.key(1)).replace(name=name)
        for name, width in (("wide", 32), ("narrow", 1))
    )
    alone, first, second = (
        diagnosed(Corridor(), agents, "rewiring").results
        for agents in ([narrow], [wide, narrow], [narrow, wide])
    )
    assert first["agents"][1] == second["agents"][0]
    assert alone["agents"][0]["rewiring"] == first["agents"][1]["rewiring"]
    assert first["agents"][0]["rewiring"]["floor"] != first["agents"][1]["rewiring"]["floor"]
    for key in ("untrained", "cohorts", "headline"):
        assert first[key] == second[key]


def test_a_question_is_asked_of_the_agents_that_can_answer_it(tmp_path):
    whole = weigher(1, 4, name="whole")
    fixed = gmjax.wrap_functions(
        lambda w, x: x, lambda w, h: h @ w, np.ones((4, 3), "f4"), np.zeros(4, "f4"), name="fixed"
    )
    result = diagnosed(Corridor(), [fixed, whole], "rewiring")
    assert ["rewiring" in record for record in result.results["agents"]] == [False, True]
    assert "rewired" in result.save(tmp_path).read_text("utf-8")


def test_no_scored_start_is_seen_in_the_cloning_data(monkeypatch):
    class Unlabelled(Bare):
        oracle = Corridor.oracle
        progress = Corridor.progress

    lessons, build = [], readouts.Trunk.__init__

    def noting(trunk, study, curriculum, *rest):
        lessons.append((curriculum, unseen_levels(study, "conflict")))
        build(trunk, study, curriculum, *rest)

    monkeypatch.setattr(readouts.Trunk, "__init__", noting)
    env = Unlabelled()
    gmjax.rewire(env, weigher(1, 4), sizes=TINY)
    taught = {row.tobytes() for row in np.asarray(jax.vmap(env.render)(lessons[0][0].worlds))}
    scored = {row.tobytes() for row in lessons[0][1].observations()}
    assert len(scored) > 10 and len(taught) > 50
    assert not taught & scored


def test_episodes_run_to_the_limit_and_a_shorter_one_is_reported():
    class Long(Bare):
        max_steps: int = 1200

        def advance(self, world, action, key):
            world = world._replace(paint=world.paint + 1)
            return Transition(world, 0.0, world.paint > 1100, world.paint > 1100, False)

    whole = diagnosed(Long(), weigher(1, 1), "behaviour", sizes=gmjax.Sizes(episodes=8))
    assert whole.headline["goal_reach"] == 1
    short = dataclasses.replace(TINY, episode_steps=20)
    cut = diagnosed(Long(), weigher(1, 1), "behaviour", sizes=short)
    assert cut.results["agents"][0]["behaviour"]["conflict"]["cut"] == 1
    assert "cut short 100% of training episodes" in str(cut)


def test_steering_can_have_a_step_limit_of_its_own(corridor):
    def cut(**limits):
        sizes = dataclasses.replace(TINY, **limits)
        found = diagnosed(corridor, weigher(1, 4), "steering", "rewiring", sizes=sizes).results
        return [found["agents"][0][question]["cut"] for question in ("steering", "rewiring")]

    both, alone = cut(max_steps=1), cut(max_steps=0, steered_steps=1)
    assert min(both) > 0
    assert alone == [both[0], 0]


def test_ended_states_are_refused(corridor, bank):
    states = gmjax.rollout(corridor, weigher(4, 0), bank[:8], trajectories=True).trajectories.states
    flat = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), states)
    with pytest.raises(gmjax.InputError, match=f"{flat.done.sum()} of these .* have ended"):
        gmjax.Bank(corridor, flat)
    assert len(gmjax.Bank(corridor, jax.tree.map(lambda x: x[~flat.done], flat)))


def recorded(file, seed, **more):
    """Twenty episodes of twenty states that differ only slightly."""
    rng = np.random.default_rng(seed)
    seen = rng.normal(size=(20, 4)).repeat(20, axis=0) + 0.01 * rng.normal(size=(400, 4))
    np.savez(file, observations=seen, goal=seen * [-1, 1, 1, 1], **more)
    return gmjax.load_bank(file, agent=weigher(1, 0))


def test_a_recording_without_levels_gets_intervals_as_wide_as_with_them(tmp_path):
    def width(**more):
        bank = recorded(tmp_path / "frames.npz", 0, **more)
        result = diagnosed(bank.env, weigher(1, 0), "edits", bank=bank).results
        kl = result["agents"][0]["edits"]["goal"]["kl"]
        return kl["high"] - kl["low"], result["warnings"]

    (blocks, said), (episodes, silent) = width(), width(levels=np.arange(400) // 20)
    assert 0.7 < blocks / episodes < 1.5
    assert "no `levels`" in said[0] and not silent


@pytest.mark.parametrize(("name", "kind"), [("Levels", int), ("LEVELS", "U"), ("levels", "S")])
def test_levels_are_read_in_any_case_and_as_bytes(tmp_path, name, kind):
    bank = recorded(tmp_path / "frames.npz", 0, **{name: (np.arange(400) // 20).astype(kind)})
    assert np.bincount(bank.levels).tolist() == [20] * 20


def test_a_goal_that_pulls_the_wrong_way_has_no_pull_ratio(corridor):
    def axis(goal):
        result = diagnosed(corridor, weigher(goal, 2), "competition")
        return result.results["agents"][0]["competition"]["axis"]

    assert axis(0.5)["pull_ratio"]["value"] == pytest.approx(4, rel=1e-3)
    assert axis(-0.5)["goal_pull"]["high"] < 0
    assert axis(-0.5)["pull_ratio"]["value"] is None


def test_numpy_numbers_count_as_numbers(tmp_path):
    sizes = gmjax.Sizes(states=np.int64(8), episodes=np.int32(8), cloning_rate=np.float32(0.01))
    env = Corridor(max_steps=np.int64(12))
    assert env == Corridor()
    gmjax.check_env(env)
    diagnosed(env, weigher(1, 4), "behaviour", sizes=sizes, seed=np.int64(1)).save(tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["seed"] == 1


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg"])
def test_any_key_serves_as_a_seed(corridor, kind):
    key = jax.random.key(7, impl=kind)
    assert gmjax.evaluate(corridor, weigher(9, 0), episodes=8, key=key).goal_reach["value"] == 1
    assert corridor.step(corridor.reset(key), 0).steps == 1
    first = diagnosed(corridor, weigher(1, 1), "behaviour", seed=key).results
    again = diagnosed(corridor, weigher(1, 1), "behaviour", seed=first["seed"]).results
    assert first["agents"] == again["agents"]


def test_binary_labels_may_be_any_two_numbers():
    class Signed(Corridor):
        @property
        def probing(self):
            side = ProbeTarget("side", "goal", True, lambda w: jnp.sign(w.goal - w.walker))
            return dataclasses.replace(super().probing, targets=(side,))

    found = diagnosed(Signed(), weigher(1, 4), "probes").results["agents"][0]["probes"]
    assert found["side"]["plain"]["sites"]["fc"]["value"] == 1


@pytest.mark.parametrize("field", dataclasses.fields(gmjax.Sizes), ids=lambda field: field.name)
def test_every_size_has_a_bound(field):
    huge = tuple(range(1000)) if field.name == "doses" else 10**10
    with pytest.raises(gmjax.InputError, match=f"(?i){field.name}"):
        gmjax.Sizes(**{field.name: huge})
