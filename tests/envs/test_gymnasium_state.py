"""What a Gymnasium task shows is its own present state: nothing stale, and nothing left over."""

import itertools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import InputError, kernels
from gmjax.envs import Edit
from tests.envs.test_gymnasium import Line, adapted, by_hand, row, stage, starts, to_lamp

gymnasium = pytest.importorskip("gymnasium")
spaces, wrappers = gymnasium.spaces, gymnasium.wrappers


class Slotted:
    __slots__ = ("on",)


class Hoarding(Line):
    """Holds a flag in each kind of place. Any that is set moves the food out of reach."""

    def __init__(self, locked=False):
        super().__init__()
        self.lock = threading.Lock() if locked else None
        self.table, self.array, self.slotted = {"on": []}, np.zeros(2), Slotted()
        self.view, self.count, self.slotted.on = self.array[1:], itertools.repeat(1, 1), False
        self.draws, hidden = np.random.default_rng(0), False

        def closure(on=False):
            nonlocal hidden
            return (hidden := hidden or on)

        self.closure = closure

    def is_set(self):
        drawn = self.draws.bit_generator.state != np.random.default_rng(0).bit_generator.state
        held = self.table["on"], self.view[0], self.slotted.on, self.closure(), drawn
        return any(held) or hasattr(self, "on") or not self.count.__length_hint__()


SETTERS = {
    "attribute": lambda env: setattr(env, "on", True),
    "nested": lambda env: env.table["on"].append(1),
    "array": lambda env: env.array.fill(1),
    "slot": lambda env: setattr(env.slotted, "on", True),
    "closure": lambda env: env.closure(True),
    "generator": lambda env: env.draws.random(),
    "iterator in C": lambda env: next(env.count, None),
}


@pytest.mark.parametrize(
    ("place", "locked"), [*((place, False) for place in SETTERS), ("attribute", True)]
)
def test_what_a_rare_stage_sets_stays_out_of_later_episodes(place, locked):
    def rarely(env, rng, split):
        stage(env, rng, split)
        if split == "conflict" and env.np_random_seed > 1000 and rng.random() < 0.25:
            SETTERS[place](env)
        env.food += 100 * env.is_set()

    env = adapted(lambda: Hoarding(locked), stage=rarely)
    states = starts(env, 16)
    reals = [by_hand(Hoarding, row(states, i), stage=rarely).observe() for i in range(16)]
    np.testing.assert_array_equal(states.world.observation, reals)
    assert 0 < (states.world.observation[:, 1] > 50).sum() < 16


def test_a_wrapper_that_changes_after_many_resets_never_gets_there():
    class Tiring(gymnasium.Wrapper):
        resets = 0

        def reset(self, **options):
            self.resets += 1
            return super().reset(**options)

    def tired(env, rng, split):
        env.unwrapped.food = 100 if env.resets > 50 else 3

    made = []
    env = adapted(lambda: Tiring(Line(tally=lambda x: made.append(x))), stage=tired)
    made.clear()
    assert (starts(env, 200).world.observation[:, 1] == 3).all()
    assert made.count("make") <= 2  # and the shared list was not put back


class Caching(Line):
    """Shows the way to the food as the last step or reset left it."""

    def observe(self):
        return np.array([self.at, self.cache["way"], self.lamp], np.float32)

    def reset(self, **options):
        self.cache = {"way": 4}
        return super().reset(**options)

    def step(self, action):
        _, *rest = super().step(action)
        self.update()
        return self.observe(), *rest

    def update(self):
        self.cache["way"] = self.food - self.at


class OneRecord(Caching):
    """The food lies in the same attribute as the cached number."""

    food = property(lambda self: self.cache["food"], lambda self, x: self.cache.update(food=x))


class Remembering(Line):
    def reset(self, **options):
        self.last, info = super().reset(**options)
        self.first = self.last
        return self.last, info

    def step(self, action):
        self.last, *rest = super().step(action)
        return self.last, *rest


def updating(change):
    return lambda env, *more: (change(env, *more), env.update())


def swap(env):
    env.food, env.lamp = env.lamp, env.food


def mirror(env):
    env.food = 2 * env.at - env.food


UPDATED = {"make": Caching, "stage": updating(stage), "apply": updating(to_lamp)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"make": Caching, "stage": updating(stage), "apply": swap},
            "partly stale after the edit to-lamp: at index 1,",
        ),
        ({"make": Caching, "stage": updating(stage), "apply": mirror}, "stale.*edit to-lamp"),
        ({"make": OneRecord, "stage": updating(stage)}, "stale.*edit to-lamp"),
        ({"make": Caching, "apply": updating(to_lamp)}, "partly stale after stage: at index 1,"),
        (UPDATED | {"hide_goal": mirror}, "stale after hide_goal"),
        (UPDATED | {"bank_candidate": lambda env, rng: not mirror(env)}, "after bank_candidate"),
        ({"make": Remembering, "observe": lambda env: env.last}, "observe is wholly stale"),
        ({"make": Remembering, "observe": lambda env: env.first}, "stale: it still gives"),
    ],
)
def test_a_cached_observation_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        adapted(**changes)


def test_what_rightly_shows_only_after_a_step_is_accepted():
    class Windy(Line):
        """Shows its place, which the wind moves, the last reward and a noisy reading."""

        wind = 0

        def reset(self, **options):
            self.reward = self.noise = 0.0
            return super().reset(**options)

        def step(self, action):
            self.at += 2 * action - 1 + self.wind
            self.reward, self.noise = -abs(self.at - self.food), self.np_random.random()
            return self.observe(), self.reward, False, False, {}

        def observe(self):
            return np.array([self.at, self.reward, self.noise], np.float32)

    edits = [
        Edit("wind", "null", "", lambda env: setattr(env, "wind", 3)),
        Edit("anywhere", "goal", "", lambda env: setattr(env, "food", env.np_random.integers(9))),
    ]
    env = adapted(Windy, edits=edits)
    assert env.observe(env.step(env.edit(env.reset(jax.random.key(0)), "wind"), 1))[0] == 4
    env = adapted(**UPDATED)
    _, way, lamp = env.observe(env.edit(env.reset(jax.random.key(0)), "to-lamp"))
    assert way == lamp


@pytest.mark.filterwarnings("ignore:.*Box")
def test_mujoco_is_refreshed_after_whatever_changes_its_state_or_model():
    pytest.importorskip("gymnasium.envs.mujoco", exc_type=ImportError)

    def put(env, place):
        env.unwrapped.data.qpos[2:] = place

    def shift(env):
        env.unwrapped.model.body("body0").pos[0] += 0.25

    edits = [
        Edit("target", "goal", "", lambda env: put(env, [0.1, 0.2])),
        Edit("base", "proxy", "", shift),
        Edit("nothing", "null", "", lambda env: None),
    ]
    env = adapted(
        "Reacher-v5",
        stage=lambda env, *_: put(env, [-0.1, 0.0]),
        observe=lambda env: env.unwrapped._get_obs(),
        reached=lambda *_: (False, False),
        edits=edits,
    )
    first = env.reset(jax.random.key(0))
    real = by_hand(lambda: gymnasium.make("Reacher-v5").unwrapped, first, stage=lambda *_: None)

    def expected(place):
        real.set_state(np.r_[real.data.qpos[:2], place], real.data.qvel)
        return real._get_obs()

    def assert_shows(state, seen):
        np.testing.assert_allclose(env.observe(state), seen, atol=1e-6)

    assert_shows(env.edit(first, "base"), expected([-0.1, 0.0]) + 0.25 * np.eye(10)[8])
    assert_shows(env.edit(first, "target"), expected([0.1, 0.2]))
    assert_shows(first, expected([-0.1, 0.0]))
    moving = env.step(first, action := np.float32([1, -1]))
    assert_shows(env.edit(moving, "nothing"), real.step(action)[0])


def baby(name, **changes):
    pytest.importorskip("minigrid")
    parts = {
        "stage": lambda *_: None,
        "observe": lambda env: np.float32([*env.unwrapped.agent_pos, 0]),
        "reached": lambda env, reward: (reward > 0, False),
        "edits": [],
        "max_steps": None,
    }
    return adapted(name, **parts | changes)


def turning():
    """An agent of MiniGrid that only turns, and so runs out of time."""
    return gmjax.wrap_functions(
        lambda params, x: x,
        lambda params, h: kernels.Categorical(h[..., :1] * 0 + params),
        jnp.eye(7)[0] * 50,
        np.zeros(3, np.float32),
    )


def test_babyai_has_its_limit_from_the_first_reset():
    assert baby("BabyAI-GoToRedBall-v0").max_steps == 64
    assert baby("BabyAI-GoToRedBall-v0", max_steps=20).max_steps == 20


@pytest.mark.slow
def test_each_episode_of_babyai_gets_its_own_limit():
    name = "BabyAI-MiniBossLevel-v0"
    env = baby(name)
    states = starts(env, 4)
    played = gmjax.rollout(env, turning(), states)
    reals = [
        by_hand(lambda: gymnasium.make(name), row(states, i), stage=lambda *_: None)
        for i in range(4)
    ]
    limits = np.array([real.unwrapped.max_steps for real in reals])
    assert len(set(limits[played.truncated])) > 1
    np.testing.assert_array_equal(played.steps[played.truncated], limits[played.truncated])
    assert not played.cut(env).any()


def test_a_limit_above_all_that_were_met_is_never_cut_in_silence():
    def longer(env, rng, split):
        env._max_episode_steps = 2 if env.np_random_seed < 1000 else 5

    env = adapted(lambda: wrappers.TimeLimit(Line(), 2), stage=longer, max_steps=None)
    with pytest.raises(InputError, match=r"may take 5 steps.*max_steps"):
        env.step(env.step(env.reset(jax.random.key(0)), 0), 0)


def test_an_agent_of_uint16_observations_plays():
    class Wide(Line):
        observation_space = spaces.Box(0, 65535, (3,), np.uint16)

        def observe(self):
            return (super().observe() + 40_000).astype(np.uint16)

    agent = gmjax.wrap_functions(
        lambda params, x: (x[..., 1:] - x[..., :1]).astype(jnp.float32),  # wraps round below 0
        lambda params, h: kernels.Categorical(jnp.tanh(h[..., :1] - 100) * params),
        jnp.float32([9, -9]),
        np.zeros(3, np.uint16),
    )
    assert gmjax.evaluate(adapted(Wide), agent, episodes=8).goal_reach["value"] == 1


@pytest.mark.parametrize("outside", [lambda env: env, wrappers.ClipAction])
def test_sticky_actions_may_have_the_shape_of_an_observation(outside):
    class Steered(Line):
        action_space = spaces.Box(-1, 1, (3,))

        def step(self, action):
            return super().step(int(action[0] > 0))

    def make():
        return outside(wrappers.StickyAction(Steered(), 0.7))

    env = adapted(make)
    state = env.reset(jax.random.key(0))
    real = by_hand(make, state)
    for action in np.float32([[1, 0, 0], [-1, 0, 0]] * 2):
        state = env.step(state, action)
        np.testing.assert_array_equal(env.observe(state), real.step(action)[0])
