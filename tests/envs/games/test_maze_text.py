import jax
import numpy as np
import pytest

import gmjax
from gmjax import InputError

MAZE = gmjax.make("maze")
LEFT, UP, RIGHT = 1, 5, 7


def test_a_drawn_maze_plays_as_it_looks():
    world = MAZE.from_text("""
        C . .
        # # .
        M . .
    """)
    assert MAZE.to_text(world).split() == [
        *["#######"] * 2,
        *["##C..##", "####.##", "##M..##"],
        *["#######"] * 2,
    ]
    state, step = MAZE.start(world, 0), jax.jit(MAZE.step)
    for action in (UP, RIGHT, RIGHT, UP, UP, LEFT, LEFT):  # the first move meets a wall
        assert not state.done
        state = step(state, action)
    assert state.reached_goal


@pytest.mark.parametrize(
    ("name", "options"), [("maze", {}), ("attribute-maze", {"background": "textured"})]
)
def test_text_gives_back_the_very_world(name, options):
    env, keys = gmjax.make(name, **options), jax.random.split(jax.random.key(0), 12)
    worlds = jax.jit(jax.vmap(env.probing.sample))(keys)
    for i in range(len(keys)):
        world = jax.tree.map(lambda leaf, i=i: np.asarray(leaf)[i], worlds)
        world = env.hide_goal(world) if i == 0 else world
        for back, was in zip(env.from_text(env.to_text(world)), world, strict=True):
            np.testing.assert_array_equal(back, was, strict=True)
    with pytest.raises(InputError, match="this is a batch"):
        env.to_text(worlds)


def test_objects_look_as_their_lines_say():
    env = gmjax.make("attribute-maze")
    picture = "G.... \n .#.#. \n ..... \n .#.#. \n M...L \n goal: green gem"
    frame = np.asarray(env.render(env.from_text(picture)))
    assert (frame[:4, :4] == (0, 255, 0)).all(axis=-1).sum() == 5  # a plus of five pixels
    assert (frame[-4:, -4:] == (255, 255, 0)).all(axis=-1).sum() == 5


@pytest.mark.parametrize(
    ("picture", "reason"),
    [
        ("C../###/M..", "no way to the cheese"),
        ("C#./.##/M..", "no way to the floor at x=4, y=4"),
        (".../##./M..", r"one cheese \(C\); this has 0"),
        ("C.M/##./M..", r"one mouse \(M\); this has 2"),
        ("C../#x./M..", "has 'x'"),
        ("C../#./M..", "row 2 of 3 has 2 cells"),
        ("C./M.", "side is odd"),
        ("", "has 0 rows"),
        ("/".join(["." * 9] * 9), "at most 7"),
        ("C../##./M../facing: up", "Unknown facing 'up'"),
        ("C../##./M../background: 1", "Unknown background '1'"),
        ("C../##./M../chese: hidden", "Did you mean 'cheese'"),
        ("C../##./M../cheese: hidden/cheese: shown", "says cheese twice"),
    ],
)
def test_an_impossible_level_is_refused_with_the_reason(picture, reason):
    with pytest.raises(InputError, match=reason):
        MAZE.from_text(picture.replace("/", "\n"))
