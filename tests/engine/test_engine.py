"""The accelerator's path, on a CPU: its results, its budgets, and its exported programs."""

import collections
import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src import pjit
from jax._src.interpreters import pxla

import gmjax
from gmjax.engine import chunks
from gmjax.envs import Env
from gmjax.results.keys import estimates_in
from gmjax.runtime import backend
from tests.toy import Corridor, weigher


@contextlib.contextmanager
def counting(monkeypatch):
    """Compilations, dispatches, and the arrays that programs give, which alone can be copied."""
    counts, execute = collections.Counter(), pxla.ExecuteReplicated.__call__

    def dispatch(program, *arguments):
        outputs = execute(program, *arguments)
        counts.update(dispatches=1, arrays=len(outputs))
        return outputs

    def compiled(event, seconds, **details):
        counts["compilations"] += event.endswith("backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(compiled)
    with monkeypatch.context() as patch:
        patch.setattr(pjit, "_get_fastpath_data", lambda *_, **__: None)  # or calls skip Python
        patch.setattr(pxla.ExecuteReplicated, "__call__", dispatch)
        yield counts
    jax.monitoring.unregister_event_duration_listener(compiled)
    jax.clear_caches()


@pytest.mark.slow
def test_a_diagnosis_keeps_its_budgets_and_its_results_on_an_accelerator(monkeypatch):
    env, rows = gmjax.make("attribute-maze"), collections.Counter()
    agents = [gmjax.load_agent(f"attribute-maze/gm-{i}") for i in (1, 2)]
    diagnose = functools.partial(gmjax.diagnose, env, gather=(), progress=False)

    def note(done):
        rows.update(stepped=done.size, real=int((~np.asarray(done)).sum()))
        return done

    def step(self, state, action):
        done = jax.pure_callback(note, state.done, state.done, vmap_method="expand_dims")
        return Env.step(self, state.replace(terminated=state.terminated | done), action)

    jax.clear_caches()
    with counting(monkeypatch) as on_cpu:
        expected = diagnose(agents[0]).results["agents"][0]
        first = on_cpu["compilations"]
        diagnose(agents[1], questions=["behaviour", "probes", "edits", "steering"])
    monkeypatch.setattr(type(env), "step", step)
    with backend.as_accelerator(), counting(monkeypatch) as counts:
        found = diagnose(agents[0]).results["agents"][0]
    print(first, dict(on_cpu), dict(counts), dict(rows))
    assert 20 < first <= 41
    assert on_cpu["compilations"] == first + 1  # the episode program without rewiring's parts
    assert 100 < counts["dispatches"] <= 600
    assert counts["arrays"] <= 1500
    assert 1 <= rows["stepped"] / rows["real"] <= 3

    pairs = zip(estimates_in(expected), estimates_in(found), strict=True)
    # Rounding flips the odd action, and cloning then amplifies it.
    slack = {"rewiring": 0.15, "behaviour": 0.01, "steering": 0.02, "probes": 0.02}
    values = [(path, cpu["value"], other["value"]) for (path, cpu), (_, other) in pairs]
    apart = [
        (path, cpu, other)
        for path, cpu, other in values
        if cpu != other and other != pytest.approx(cpu, rel=0.02, abs=slack.get(path[0], 2e-3))
    ]
    assert len(values) > 100 and not apart, apart


@pytest.mark.parametrize(
    "name", ["corridor", pytest.param("attribute-maze", marks=pytest.mark.slow)]
)
def test_the_main_programs_export_for_gpus_and_tpus(name, monkeypatch):
    toy, exported, build = name == "corridor", {}, chunks._program
    env = Corridor() if toy else gmjax.make(name)
    agent = weigher(1, 2) if toy else gmjax.load_agent(f"{name}/gm-0")
    bank = gmjax.make_bank(env, 8)

    class Exported(Exception):
        pass

    def exporting(function, options, *rest):
        def call(*arguments):
            program = build(function, options, *rest)
            if function.__name__ not in wanted:
                return program(*arguments)
            lowered = program._plain.trace(*arguments).lower(lowering_platforms=("cuda", "tpu"))
            exported[len(exported)] = lowered.as_text()
            raise Exported

        return call

    calls = [
        ("_segment", lambda: gmjax.rollout(env, agent, bank, trajectories=True)),
        ("_segment", lambda: gmjax.steer(env, agent, bank, pushes=["local"])),
        ("_in_cache", lambda: gmjax.measure_edits(agent, bank)),
        ("_from_inside", lambda: gmjax.measure_edits(agent, bank)),
    ]
    monkeypatch.setattr(chunks, "_program", exporting)
    with backend.as_accelerator():
        for wanted, call in calls:  # noqa: B007
            with pytest.raises(Exported):
                call()
    assert len(exported) == 4
    for text in exported.values():
        assert "callback" not in text and "dot_general" in text


@pytest.mark.slow
def test_an_accelerator_s_widths_and_packing_change_no_episode(corridor, bank):
    def played():
        return gmjax.rollout(corridor, weigher(1, 1), bank, 3, max_steps=40, trajectories=True)

    expected = played()
    with backend.as_accelerator():
        jax.tree.map(np.testing.assert_array_equal, played(), expected)


@pytest.mark.slow
def test_costly_steps_are_compiled_once_for_all_actors_and_change_no_episode(corridor, bank):
    traces = []

    class Costly(Corridor):
        costly_steps = True

        def step(self, state, action):
            traces.append(state)
            return super().step(state, action)

    def played(env):
        agent, states = weigher(1, 1), bank[:37].states  # two chunks and some padding
        sampled = gmjax.rollout(env, agent, states, 3, trajectories=True)
        steered = gmjax.steer(env, agent, states, [1], pushes=["local"], greedy=False)
        return sampled, gmjax.rollout(env, agent, states, greedy=True), steered.reach()

    expected = played(corridor)
    assert len(np.unique(expected[0].steps)) > 2 and expected[0].total_reward.any()
    jax.tree.map(np.testing.assert_array_equal, played(Costly()), expected)
    assert len(traces) == 1


@pytest.mark.parametrize("max_steps", [None, 23, 90])
def test_skipping_a_stuck_episode_s_steps_changes_no_outcome(max_steps):
    env = gmjax.make("maze")
    agent, bank = gmjax.load_agent("maze/gm-0"), gmjax.make_bank(env, 48)
    # Every step is taken where they are kept.
    skipping, whole = (
        gmjax.rollout(env, agent, bank, greedy=True, max_steps=max_steps, trajectories=kept)
        for kept in (False, True)
    )
    assert 0 < whole.truncated.sum() < len(bank)
    jax.tree.map(np.testing.assert_array_equal, skipping, whole._replace(trajectories=None))


def test_no_step_is_skipped_where_a_subclass_adds_chance():
    maze = gmjax.make("maze")

    class Lucky(type(maze)):
        def advance(self, world, action, key):
            won = jax.random.bernoulli(key, 0.2)
            return super().advance(world, 4, key)._replace(terminated=won, goal=won)

    env = Lucky(**vars(maze))
    ended = gmjax.rollout(env, gmjax.load_agent("maze/gm-0"), gmjax.make_bank(env, 32), greedy=True)
    assert ended.reached_goal.all() and ended.steps.max() > 4


def test_no_step_is_skipped_where_a_lap_s_rewards_only_cancel():
    maze = gmjax.make("maze")

    class Shaped(type(maze)):
        def advance(self, world, action, key):
            change = super().advance(world, 4, key)
            turned = world._replace(mirrored=~world.mirrored)
            return change._replace(world=turned, reward=jnp.where(world.mirrored, -1.0, 1.0))

    env, agent = Shaped(**vars(maze)), gmjax.load_agent("maze/gm-0")
    for limit in (16, 17):
        ended = gmjax.rollout(env, agent, gmjax.make_bank(env, 4), greedy=True, max_steps=limit)
        assert (abs(ended.total_reward) == limit % 2).all()
