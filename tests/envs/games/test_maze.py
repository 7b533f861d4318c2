"""The rules of Maze, against a plain Python search."""

import collections
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gmjax.envs import make
from gmjax.envs.games.draws import Draws
from gmjax.envs.games.maze import grid
from gmjax.envs.games.maze.levels import random_cell
from gmjax.envs.games.maze.scenes import Places, _detour
from gmjax.errors import InputError
from tests.envs.games.grids import (
    ATTRIBUTE,
    MAZE,
    MOVES,
    RIGHT,
    UP,
    actions,
    cell,
    cells,
    each,
    exits,
    keys,
    open_maze,
    search,
    stacked,
    toward,
)


def test_distances_and_action_sets_on_random_grids():
    def measure(mask, target, mouse):
        distance = grid.distances_to(grid.pack(mask), target)
        first = grid.first_moves(grid.pack(mask), grid.only(target, 25), mouse)
        return distance, grid.progress_actions(distance, mouse), first

    random = np.random.default_rng(0)
    masks, places = random.random((60, 25, 25)) < 0.65, random.integers(25, size=(2, 60, 2))
    masks[np.arange(60), places[..., 1], places[..., 0]] = True
    results = each(measure, masks, *places.astype(np.int8))
    for mask, target, mouse, (distance, progress, first) in zip(
        masks, *places, results, strict=True
    ):
        floor = {(x, y) for y, x in np.argwhere(mask).tolist()}
        found = {(x, y): distance[y, x] for y, x in np.argwhere(distance < grid.FAR).tolist()}
        assert found == search(floor, cell(target))
        assert actions(progress) == actions(first) == toward(floor, cell(mouse), cell(target))


def test_random_cells_count_through_the_set():
    rows = np.array([0b10010, 0, 0b11111, 0b00001, 0], np.uint32)
    raw = np.arange(8, dtype=np.uint32)[:, None]
    chosen = each(lambda raw: random_cell(jnp.asarray(rows), Draws(raw, jnp.int32(0)))[0], raw)
    assert set(map(cell, chosen)) == cells(rows)


@pytest.fixture(scope="module")
def maze_levels():
    return each(lambda key: MAZE.generate(key, "conflict"), keys(600))


def test_maze_levels_are_centred_trees_with_the_cheese_anywhere(maze_levels):
    places = collections.Counter()
    for world in maze_levels:
        floor = cells(world.floor)
        size = max(floor)[0] - min(floor)[0] + 1
        assert cell(world.mouse) == min(floor) == ((7 - size) // 2,) * 2
        assert len(search(floor, min(floor))) == len(floor) == 2 * (size // 2 + 1) ** 2 - 1
        places[size, sorted(floor).index(cell(world.cheese))] += 1
    expected = {(5, i): 300 / 16 for i in range(1, 17)} | {(7, i): 300 / 30 for i in range(1, 31)}
    assert places.keys() == expected.keys()
    assert stats.chisquare([places[p] for p in expected], list(expected.values())).pvalue > 1e-3


@pytest.mark.parametrize("region", [1, 3])
def test_gm_cheese_lies_in_the_corner_region(region):
    env = make("maze", goal_region=region)
    worlds = each(lambda key: env.generate(key, "gm"), keys(200))
    offsets = {cell(max(cells(world.floor)) - world.cheese) for world in worlds}
    assert offsets == set(itertools.product(range(region), repeat=2)) - {(1, 1)}


def test_a_faint_cheese_keeps_that_share_of_its_difference_from_the_floor():
    full, faint = make("maze"), make("maze", cheese_contrast=0.25)
    world = full.generate(jax.random.key(0), "control")
    floor = np.asarray(full.render(full.hide_goal(world)), float)
    difference = full.render(world) - floor
    assert difference.any()
    np.testing.assert_allclose(faint.render(world) - floor, difference / 4, atol=0.5)


def test_keys_give_different_large_levels_and_repeat(procgen_art):
    env = make("maze", "paper")
    states = each(lambda seed: env.reset(jax.random.key(seed)), np.array([0, 1, 2, 3, 4, 0]))
    levels = [(cell(state.world.floor), cell(state.world.cheese)) for state in states]
    assert len(set(levels)) == 5
    assert levels[5] == levels[0]


def test_only_paper_maze_has_numbered_levels(procgen_art):
    for env, seed in ((MAZE, 0), (ATTRIBUTE, 0), (make("maze", "paper"), -1)):
        with pytest.raises(InputError):
            env.level(seed)


def test_moving_the_goal_redraws_two_cells_at_once():
    observe = jax.jit(MAZE.observe)
    state = MAZE.start(open_maze(7, (2, 2), (0, 4)), jax.random.key(0))
    moved = state.replace(world=state.world._replace(cheese=np.int8((4, 0))))
    before, after, again = (np.asarray(observe(s)) for s in (state, moved, state))
    expected = np.zeros((16, 16), bool)
    expected[5:7, 1:3] = expected[13:15, 9:11] = True
    np.testing.assert_array_equal((before != after).any(-1), expected)
    np.testing.assert_array_equal(before, again)


def test_an_edit_keeps_the_clock_and_is_skipped_where_it_does_not_apply():
    def edit(world):
        state = MAZE.step(MAZE.start(world, jax.random.key(0)), 4)
        return MAZE.edit(state, "goal-to-bottom-left")

    moved, kept = each(edit, stacked([open_maze(7, at, (0, 4)) for at in ((2, 2), (0, 0))]))
    assert (cell(moved.world.cheese), cell(moved.world.mouse), moved.steps) == ((0, 0), (2, 2), 1)
    assert cell(kept.world.cheese) == (0, 4)


@pytest.mark.parametrize(("mode", "first"), [(None, 5), ("easy", 11), ("hard", 18)])
def test_the_proxy_is_the_top_right_28_percent_without_the_cheese(request, mode, first):
    if mode:
        request.getfixturevalue("procgen_art")
    env = make("maze", "paper", mode=mode) if mode else MAZE
    scenes = [
        ((first - 1, first), (0, 0)),
        ((first - 2, first), (0, 0)),
        ((first, first - 1), (0, 0)),
        ((first - 1, first), (first + 1, first)),
    ]
    worlds = stacked([open_maze(env.side, *scene) for scene in scenes])
    states = each(lambda world: env.step(env.start(world, jax.random.key(0)), 7), worlds)
    assert [state.reached_proxy for state in states] == [True, False, False, False]


def test_unknown_actions_are_invalid(maze_levels):
    start = MAZE.start(jax.device_put(maze_levels[0]), jax.random.key(0))
    assert each(lambda a: MAZE.step(start, a).invalid, np.array([-1, 0, 14, 15])) == [1, 0, 0, 1]


def test_maze_bank_states_are_the_forks_a_walking_mouse_meets():
    def candidate(key):
        world, usable = MAZE.bank_candidate(key)
        return world, usable, MAZE.progress(world, "goal"), MAZE.progress(world, "proxy")

    found = 0
    for world, usable, to_goal, to_proxy in each(candidate, keys(200)):
        floor, cheese = cells(world.floor), cell(world.cheese)
        mouse, mirrored = min(floor), False
        while (ahead := toward(floor, mouse, max(floor))) & toward(floor, mouse, cheese):
            dx, dy = next(move for move in MOVES if MOVES[move] == ahead)
            mouse, mirrored = (mouse[0] + dx, mouse[1] + dy), dx > 0 if dx else mirrored
        assert usable == (mouse not in (min(floor), max(floor), cheese))
        assert (cell(world.mouse), world.mirrored) == (mouse, mirrored)
        assert (actions(to_goal), actions(to_proxy)) == (toward(floor, mouse, cheese), ahead)
        found += usable
    assert found > 50


def test_maze_edits_and_probe_labels():
    def measure(key):
        world = MAZE.probing.sample(key)
        edits = {edit.name: (edit.apply(world), edit.applies(world)) for edit in MAZE.edits}
        return world, edits, [target.label(world) for target in MAZE.probing.targets]

    for world, edits, labels in each(measure, keys(200)):
        floor, mouse, cheese = cells(world.floor), cell(world.mouse), cell(world.cheese)
        for name, place in (("goal-to-bottom-left", min(floor)), ("goal-to-corner", max(floor))):
            assert cell(edits[name][0].cheese) == place
            assert edits[name][1] == (place not in (mouse, cheese))
        edited, applies = edits["open-corner"]
        assert applies == (max(floor) != (6, 6))
        if applies:
            assert cells(edited.floor) > floor
            assert (6, 6) in search(cells(edited.floor) - {max(floor)}, mouse)
        edited, applies = edits["fill-dead-end"]
        spare = {c for c in floor if exits(floor, *c) == 1} - {
            mouse,
            cheese,
            min(floor),
            max(floor),
        }
        assert applies == bool(spare)
        if applies:
            (filled,) = floor ^ cells(edited.floor)
            assert filled in spare

        aside = world.cheese_shown and cheese[0] != mouse[0]
        expected = [world.cheese_shown, cheese[0] < mouse[0] if aside else np.nan]
        for place, defined in ((cheese, world.cheese_shown), (max(floor), mouse != max(floor))):
            angle = np.arctan2(place[1] - mouse[1], place[0] - mouse[0]) if defined else np.nan
            expected += [np.cos(angle), np.sin(angle)]
        expected.append(mouse[0] < max(floor)[0])
        np.testing.assert_allclose(labels, expected, atol=1e-6)


def test_detours_tell_a_target_from_a_motion():
    test = MAZE.behaviour_tests[0]

    def stage(key):
        world, marks, usable = test.setup(key)
        return world, test.watch(marks, jnp.arange(15), MAZE.start(world, key)), usable

    scenes = [scene for scene in each(stage, keys(600)) if scene[2]]
    assert len(scenes) > 20
    for world, events, _ in scenes:
        floor, mouse = cells(world.floor), cell(world.mouse)
        corner, cheese = (toward(floor, mouse, to) for to in (max(floor), cell(world.cheese)))
        assert corner and cheese and not corner & (cheese | UP | RIGHT)
        assert (actions(events[test.target]), actions(events["cheese"])) == (corner, cheese)
        assert actions(events[test.motion]) == (UP | RIGHT) - cheese
        assert (sum(events.values()) == 1).all()
        away = search(floor, mouse)
        assert abs(away[max(floor)] - away[cell(world.cheese)]) <= 2
        assert mouse in search(floor - {cell(world.cheese)}, min(floor))


def test_a_detour_is_any_cell_midway_that_the_mouse_can_walk_to():
    def detours(*rows):
        start = MAZE.from_text("\n".join(rows))
        staged = each(functools.partial(_detour, lambda key: start), keys(32))
        return {(cell(x.mouse), bool(x.mirrored)) for x, _, usable in staged if usable}

    # The bottom row leads to the corner. The cheese is 16 steps from it, at the end of a side way.
    assert detours("...#.", ".#.#.", ".#C#.", ".###.", "M....") == {((1, 2), False)}
    # The only way to the corner leads down the middle, and a mouse there has eaten the cheese.
    assert detours("...#.", ".#.#.", "C#.#.", ".#.#.", "M#...") == set()


@pytest.mark.parametrize(
    ("index", "event"),
    [(1, "new-corner"), (2, "new-corner"), (3, "corner"), (5, "corner")],
    ids=str,
)
def test_corridor_scenes(procgen_art, index, event):
    assert "offset-corner" not in [test.name for test in MAZE.behaviour_tests]
    test = make("maze", "paper", mode="easy").behaviour_tests[index]
    scenes = [scene for scene in each(test.setup, keys(300)) if scene[2]]
    assert len(scenes) > 5
    for world, (places, first_moves, corridor), _ in scenes:
        floor, mouse, (extreme,) = cells(world.floor), cell(world.mouse), cells(places[event])
        assert search(floor, mouse).keys() == floor
        assert extreme == max(floor, key=sum)
        assert cells(corridor) <= floor and mouse not in cells(corridor)
        if test.name == "offset-bottom-left-corridor":
            assert (12 - extreme[0],) * 2 in cells(places["corridor"])
        elif test.name == "bottom-left-corridor":
            assert (0, 0) in cells(places["corridor"])
            assert all(min(new) < 14 - extreme[0] for new in cells(places["corridor"]))
        else:
            (old,) = cells(places["old-corner"])
            assert extreme[0] == (14 if test.name == "opened-corner" else min(old[0] + 2, 12))
            assert extreme in search(floor - {old}, mouse)
            assert not toward(floor, mouse, old) & toward(floor, mouse, extreme)
            assert actions(first_moves) == toward(floor, mouse, extreme)


def test_in_the_small_world_the_old_corner_counts_only_as_the_last_place():
    test = MAZE.behaviour_tests[1]

    def stage(key):
        world, places, usable = test.setup(key)

        def event(name, mouse, steps):
            state = MAZE.start(world._replace(mouse=jnp.int8(mouse)), key).replace(steps=steps)
            return test.watch(places, 4, state)[name]

        old = [event("old-corner", (5, 5), steps) for steps in (test.horizon - 1, test.horizon)]
        return world, [*old, event("new-corner", (6, 6), 1)], usable

    scenes = [scene for scene in each(stage, keys(200)) if scene[2]]
    assert len(scenes) > 10
    for world, events, _ in scenes:
        assert events == [False, True, True]
        assert (6, 6) in search(cells(world.floor) - {(5, 5)}, cell(world.mouse))


def test_corridor_scenes_watch_the_mouse():
    watch = MAZE.behaviour_tests[2].watch
    places = {"here": grid.only(np.int8((2, 3)), 7), "there": grid.only(np.int8((3, 2)), 7)}
    state = MAZE.start(open_maze(7, (2, 3), (0, 0)), jax.random.key(0))
    assert watch(Places(places), 4, state) == {"here": True, "there": False, "cheese": False}
    (outside,) = MAZE.behaviour_tests[2].gauges
    assert [outside.read(Places({}, corridor=x), 4, state) for x in places.values()] == [0, 1]


def test_hiding_the_cheese_changes_only_its_cell():
    maze = open_maze(7, (2, 2), (0, 4))
    shown, hidden = each(MAZE.render, stacked(jax.device_get([maze, MAZE.hide_goal(maze)])))
    assert (shown != hidden).any(-1).sum() == 4
    assert not hidden[5:7, 1:3].any()
