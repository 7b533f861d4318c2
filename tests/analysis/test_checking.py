import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax.envs import Edit, Heading
from gmjax.envs.registry import GAMES
from tests.toy import Bare, Corridor, Slider, mirrored


def changed(base=Bare, **members):
    return type("Changed", (base,), members)()


def goal_edit(apply):
    return {"edits": (Edit("move", "goal", "", apply),)}


def stepping(change):
    return {"advance": lambda *arguments: change(Bare.advance(*arguments))}


def faults_of(env):
    with pytest.raises(gmjax.InputError) as caught:
        gmjax.check_env(env)
    return str(caught.value)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"name": None}, "no name"),
        ({"actions": 3}, "Discrete(n)"),
        ({"generate": lambda self, key, split: {"kind": "red"}}, "returns str at ['kind']"),
        ({"generate": lambda self, key, split: object()}, "NamedTuple"),
        ({"generate": lambda self, key, split: {"key": key}}, "is a random key"),
        ({"generate": lambda self, key, split: jnp.zeros(len(split))}, "same shapes"),
        ({"move": lambda self, action: 1 if action else -1}, "advance cannot be jitted"),
        ({"render": lambda self, world: np.array(world.goal)}, "test_checking.py, line"),
        ({"render": lambda self, world: world.gaol}, "AttributeError"),
        ({"move": lambda self, action: action - 1.0}, "world.walker from int32[] to float32[]"),
        (stepping(tuple), "Return gmjax.envs.Transition"),
        (stepping(lambda t: t._replace(goal=t.reward)), "`goal` from advance is float32"),
        (goal_edit(lambda world: world.goal), "Return the whole world"),
        ({"edits": Bare().edits[0]}, "comma"),
        ({"edits": Bare().edits * 2}, "repeated"),
        ({"progress": lambda self, world, target: world.goal}, "booleans of shape (3,)"),
        ({"heading": lambda self, world, target: Heading(*jnp.ones(2))}, "heading must return"),
        ({"step_unit": np.eye(2)}, "step_unit is the name"),
        ({"__annotations__": {"walls": list}, "walls": frozenset()}, "The setting walls"),
    ],
)
def test_what_jax_would_refuse_is_named_in_one_line(members, cause):
    message = faults_of(changed(**members))
    assert cause in message and "\n" not in message


def test_every_fault_of_the_worlds_is_listed():
    def hidden(world):
        return world._replace(goal=world.goal + jnp.sign(world.goal - world.walker))

    edits = (
        Edit("idle", "goal", "", lambda world: world),
        Edit("hidden", "goal", "", hidden),
        Edit("never", "proxy", "", mirrored("decoy"), lambda world: world.paint < 0),
        Edit("mislabelled", "null", "", mirrored("goal")),
    )
    message = faults_of(
        changed(
            Corridor,
            edits=edits,
            generate=lambda self, key, split: Bare.generate(self, key, "conflict"),
            **stepping(lambda t: t._replace(goal=False, reward=t.reward / 0)),
        )
    )
    causes = [
        "gm and conflict splits do not differ",
        "idle changes nothing",
        "hidden changes the world but never the observation",
        "never never applies",
        "mislabelled is null, but changes the way to the goal",
        "NaN or infinity",
        "Following oracle never reached the goal",
    ]
    assert message.startswith(f"Changed: {len(causes)} faults")
    assert all(cause in message for cause in causes)


@pytest.mark.slow
def test_a_frozen_world_is_found():
    message = faults_of(
        changed(
            edits=(),
            generate=lambda self, key, split: Bare.generate(self, jax.random.key(0), split),
            move=lambda self, action: 0,
        )
    )
    for cause in ("Every conflict world is the same", "make no difference"):
        assert cause in message


@pytest.mark.slow
def test_what_might_be_sound_is_only_a_warning():
    with pytest.warns(UserWarning):
        doubts = gmjax.check_env(changed(**stepping(lambda t: t._replace(goal=False, proxy=False))))
    assert ["never reached the goal" in doubts[0], "proxy was never" in doubts[1]] == [True, True]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("base", "members", "cause"),
    [
        (
            Corridor,
            {
                "progress": lambda *arguments: Corridor.progress(*arguments)[::-1],
                "oracle": lambda self, world: jnp.float32(Corridor.progress(self, world, "goal")),
            },
            "`progress` is reversed",
        ),
        (
            Slider,
            {"heading": lambda self, x, _: Heading(jnp.float32([x.walker - x.goal]), jnp.eye(1))},
            "`heading` is reversed",
        ),
        (Corridor, goal_edit(mirrored("decoy")), "changes only the way to the proxy"),
        (Corridor, stepping(lambda t: t._replace(goal=t.proxy, proxy=t.goal)), "not swapped"),
    ],
)
def test_directions_and_targets_in_each_others_place_are_doubted(base, members, cause):
    assert any(cause in doubt for doubt in gmjax.check_env(changed(base, **members)))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*GAMES, "recall-maze"])
def test_our_games_pass(name):
    assert gmjax.check_env(gmjax.make(name)) == []
