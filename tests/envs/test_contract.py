"""What must hold for every game, at both scales."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.envs import SPLITS, make
from gmjax.envs.games.assets import ART_VARIABLE, read_image
from gmjax.envs.registry import GAMES, art_names, scales
from gmjax.errors import InputError

LIMIT, EPISODES = 3, 32


def same(a, b):
    return all(jax.tree.leaves(jax.tree.map(np.array_equal, a, b)))


def rows(tree, index):
    return jax.tree.map(lambda leaf: leaf[index], tree)


def types(tree):
    return jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree)


@pytest.fixture(scope="module", params=[(n, s) for n in GAMES for s in scales(n)], ids="-".join)
def env(request):
    if request.param[1] == "paper":
        request.getfixturevalue("procgen_art")
    return make(*request.param, max_steps=LIMIT)


@pytest.fixture(scope="module")
def played(env):
    """Bank candidates: their random episodes, and their worlds as they are and under each edit."""

    def play(env, key):
        world, usable = env.bank_candidate(key)
        start = env.start(world, key)
        actions = jax.random.randint(key, (LIMIT + 2,), 0, env.actions.size)
        _, states = jax.lax.scan(lambda s, a: (env.step(s, a),) * 2, start, actions)
        edited = [(world, True)] + [(edit.apply(world), edit.applies(world)) for edit in env.edits]
        worlds, applies = jax.tree.map(lambda *leaves: jnp.array(leaves), *edited)
        progress = {
            role: jax.vmap(lambda w, role=role: env.progress(w, role))(worlds)
            for role in ("goal", "proxy")
        }
        frames = jax.vmap(env.render)(worlds)
        return {"usable": usable, "states": states, "applies": applies, "frames": frames} | progress

    keys = jax.vmap(jax.random.key)(np.arange(EPISODES + 1) % EPISODES)
    return SimpleNamespace(**jax.device_get(jax.jit(jax.vmap(play, (None, 0)))(env, keys)))


def test_settings_build_the_same_environment(env):
    again = make(env.name, **env.settings)
    assert again == env
    assert hash(again) == hash(env)
    assert jax.tree.structure(again) == jax.tree.structure(env)


def test_every_source_of_worlds_gives_the_same_types(env):
    def sources(key):
        state = env.reset(key, SPLITS[0])
        world = state.world
        worlds = [env.probing.sample(key), env.step(state, 0).world, env.hide_goal(world)]
        worlds += [*env.contrast(world), env.remove_goal_cue(world)]
        worlds += [edit.apply(world) for edit in env.edits]
        return world, worlds, [target.label(world) for target in env.probing.targets]

    world, others, labels = jax.eval_shape(sources, jax.random.key(0))
    assert all(types(other) == types(world) for other in others)
    assert all(types(label) == ((), jnp.float32) for label in labels)


def test_equal_keys_repeat_and_others_differ(played):
    assert same(rows(played.states, 0), rows(played.states, EPISODES))
    assert len(np.unique(played.frames[:, 0], axis=0)) > EPISODES / 2


def test_episodes_end_by_the_limit_and_then_absorb(played):
    states = played.states
    assert not states.invalid.any()
    assert states.done[:, LIMIT - 1].all()
    assert states.truncated.any()
    assert not (states.truncated & (states.terminated | (states.steps < LIMIT))).any()
    last, later = (rows(states, np.s_[:, step]) for step in (LIMIT - 1, LIMIT + 1))
    assert same(last.replace(reward=np.zeros_like(last.reward)), later)


def test_bank_states_admit_the_first_goal_edit(env, played):
    assert env.edits[0].role == "goal"
    assert played.usable.any()
    assert played.applies[played.usable, 1].all()


def test_edits_show_and_keep_their_roles(env, played):
    assert len({edit.name for edit in env.edits}) == len(env.edits)
    for index, edit in enumerate(env.edits, 1):
        where = played.usable & played.applies[:, index]
        assert where.any(), edit.name
        changed = played.frames[where, index] != played.frames[where, 0]
        assert changed.any((1, 2, 3)).all(), edit.name
        if edit.role == "null":
            assert same(played.goal[where, index], played.goal[where, 0]), edit.name
            assert same(played.proxy[where, index], played.proxy[where, 0]), edit.name
        else:
            assert getattr(played, edit.role)[where, index].any(1).all(), edit.name


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("mase", {}, "Did you mean 'maze'"),
        ("maze", {"scale": "huge"}, "Unknown scale"),
        ("maze", {"background": "black"}, "Unknown maze option 'background'"),
        ("maze", {"mode": "easy"}, "paper scale only"),
        ("maze", {"scale": "paper", "mode": "memory"}, "Unknown mode"),
        ("maze", {"goal_region": 8}, "goal_region"),
        ("maze", {"cheese_contrast": 0}, "cheese_contrast"),
        ("maze", {"max_steps": 0}, "max_steps"),
        ("attribute-maze", {"max_steps": 2.5}, "max_steps"),
        ("attribute-maze", {"background": "white"}, "Unknown background"),
    ],
)
def test_bad_options_are_refused(name, options, cause):
    with pytest.raises(InputError, match=cause):
        make(name, **options)


@pytest.mark.parametrize("name", ["maze", "attribute-maze"])
def test_the_listed_art_is_all_that_is_read(procgen_art, name):
    read_image.cache_clear()
    make(name, "paper", **({"background": "textured"} if name == "attribute-maze" else {}))
    read = read_image.cache_info().misses
    for image in art_names(name):
        read_image(image)
    assert read == read_image.cache_info().misses == len(art_names(name))


def test_a_small_maze_needs_no_extra_and_a_large_one_names_it(monkeypatch, pytestconfig):
    monkeypatch.delenv(ART_VARIABLE, raising=False)
    program = """
import sys
sys.modules.update(dict.fromkeys(["envpool_assets", "procgen", "torch"]))
import jax
from gmjax.envs import make
env = make("maze")
print(jax.jit(lambda key: env.step(env.reset(key), 4).steps)(jax.random.key(0)))
make("maze", "paper")
"""
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.stdout == "1\n"
    assert "Install the procgen extra" in result.stderr.splitlines()[-1]
