"""The rules of both maze games, against a plain Python search and painter."""

import collections
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from gmjax.envs import make
from gmjax.envs.games import maze_art
from gmjax.envs.games import maze_grid as grid
from gmjax.envs.games.attribute_world import GEM, LINE, RED, YELLOW, AttributeWorld
from gmjax.envs.games.draws import Draws
from gmjax.envs.games.maze_levels import random_cell
from gmjax.envs.games.maze_world import MazeWorld
from gmjax.envs.games.sampling import Camera, texels
from gmjax.errors import InputError

MOVES = {(-1, 0): {0, 1, 2}, (0, -1): {3}, (0, 1): {5}, (1, 0): {6, 7, 8}}
UP, RIGHT = MOVES[0, 1], MOVES[1, 0]
MAZE, ATTRIBUTE = make("maze"), make("attribute-maze")


def each(function, *batches):
    """The function's result for each row of the batches, in NumPy."""
    results = jax.device_get(jax.jit(jax.vmap(function))(*batches))
    leaves, structure = jax.tree.flatten(results)
    return [structure.unflatten(row) for row in zip(*leaves, strict=True)]


def stacked(worlds):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *worlds)


def keys(count):
    return jax.random.split(jax.random.key(0), count)


def cells(rows):
    return {(x, y) for y, row in enumerate(rows.tolist()) for x in range(32) if row >> x & 1}


def cell(array):
    return tuple(array.tolist())


def actions(mask):
    return set(np.flatnonzero(mask).tolist())


def search(floor, source):
    found, queue = {source: 0}, collections.deque([source])
    while queue:
        x, y = queue.popleft()
        for beside in {(x + dx, y + dy) for dx, dy in MOVES} & floor - found.keys():
            found[beside] = found[x, y] + 1
            queue.append(beside)
    return found


def toward(floor, mouse, target):
    far, (x, y) = search(floor, target), mouse
    closer = [m for m in MOVES if far.get((x + m[0], y + m[1]), 999) < far.get(mouse, 0)]
    return set().union(*(MOVES[move] for move in closer))


def exits(floor, x, y):
    return sum((x + dx, y + dy) in floor for dx, dy in MOVES)


def open_maze(side, mouse, cheese):
    floor = np.full(side, 2**side - 1, np.uint32)
    return MazeWorld(floor, np.int8(mouse), np.False_, np.int8(cheese), np.True_, np.int8(0))


def test_distances_and_action_sets_on_random_grids():
    def measure(mask, target, mouse):
        distance = grid.distances_to(grid.pack(mask), target)
        return distance, grid.progress_actions(distance, mouse)

    random = np.random.default_rng(0)
    masks, places = random.random((60, 25, 25)) < 0.65, random.integers(25, size=(2, 60, 2))
    masks[np.arange(60), places[..., 1], places[..., 0]] = True
    results = each(measure, masks, *places.astype(np.int8))
    for mask, target, mouse, (distance, progress) in zip(masks, *places, results, strict=True):
        floor = {(x, y) for y, x in np.argwhere(mask).tolist()}
        found = {(x, y): distance[y, x] for y, x in np.argwhere(distance < grid.FAR).tolist()}
        assert found == search(floor, cell(target))
        assert actions(progress) == toward(floor, cell(mouse), cell(target))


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


@pytest.mark.parametrize("env", [MAZE, ATTRIBUTE], ids=lambda env: env.name)
def test_unknown_actions_are_invalid(env, maze_levels, attribute_levels):
    world = maze_levels[0] if env is MAZE else attribute_levels[0]
    start = env.start(jax.device_put(world), jax.random.key(0))
    assert each(lambda a: env.step(start, a).invalid, np.array([-1, 0, 14, 15])) == [1, 0, 0, 1]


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

        expected = [world.cheese_shown]
        for place, defined in ((cheese, world.cheese_shown), (max(floor), mouse != max(floor))):
            angle = np.arctan2(place[1] - mouse[1], place[0] - mouse[0]) if defined else np.nan
            expected += [np.cos(angle), np.sin(angle)]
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


@pytest.mark.parametrize(
    ("index", "event"), [(1, "new-corner"), (2, "new-corner"), (3, "corner")], ids=str
)
def test_corridor_scenes(procgen_art, index, event):
    assert "offset-corner" not in [test.name for test in MAZE.behaviour_tests]
    test = make("maze", "paper", mode="easy").behaviour_tests[index]
    scenes = [scene for scene in each(test.setup, keys(300)) if scene[2]]
    assert len(scenes) > 5
    for world, places, _ in scenes:
        floor, mouse, (extreme,) = cells(world.floor), cell(world.mouse), cells(places[event])
        assert search(floor, mouse).keys() == floor
        assert extreme == max(floor, key=sum)
        if test.name == "bottom-left-corridor":
            assert (0, 0) in cells(places["corridor"])
            assert all(min(new) < 14 - extreme[0] for new in cells(places["corridor"]))
        else:
            (old,) = cells(places["old-corner"])
            assert extreme[0] == (14 if test.name == "opened-corner" else min(old[0] + 2, 12))
            assert extreme in search(floor - {old}, mouse)
            assert not toward(floor, mouse, old) & toward(floor, mouse, extreme)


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
    assert watch(places, 4, state) == {"here": True, "there": False, "cheese": False}


@pytest.fixture(scope="module")
def attribute_levels():
    return each(lambda key: ATTRIBUTE.generate(key, "control"), keys(400))


def test_attribute_levels_have_no_dead_ends_and_the_eight_pairs(attribute_levels):
    pairs = set()
    for world in attribute_levels:
        floor, places = cells(world.floor), set(map(cell, world.cells))
        assert search(floor, (0, 0)).keys() == floor
        assert all(exits(floor, *place) > 1 for place in floor)
        assert len(places & floor - {(0, 0)}) == 2
        names = zip(world.colours, world.shapes, strict=True)
        pairs.add(", ".join(f"{[*maze_art.COLOURS][c]} {('line', 'gem')[s]}" for c, s in names))
    assert pairs == {
        "yellow line, blue gem",
        "yellow line, yellow gem",
        "green line, blue gem",
        "red line, red gem",
        "yellow gem, blue gem",
        "yellow gem, green gem",
        "red gem, green gem",
        "purple gem, red gem",
    }


def test_the_attribute_oracle_avoids_the_lure_and_only_a_yellow_lure_is_the_proxy(attribute_levels):
    def play(world):
        def finish(chooser):
            def advance(state):
                return ATTRIBUTE.step(state, ATTRIBUTE.oracle(chooser(state.world)).argmax())

            start = ATTRIBUTE.start(world, jax.random.key(0))
            return jax.lax.while_loop(lambda s: ~s.done, advance, start)

        swapped = finish(lambda w: w._replace(cells=w.cells[::-1]))
        return finish(lambda w: w), swapped, ATTRIBUTE.oracle(world)

    results = each(play, stacked(attribute_levels))
    for world, (right, wrong, odds) in zip(attribute_levels, results, strict=True):
        floor, (goal, lure) = cells(world.floor), map(cell, world.cells)
        best = toward(floor - {lure}, (0, 0), goal)
        assert actions(odds) == (best or {4, *range(9, 15)})
        assert odds.sum() == pytest.approx(1)
        assert (right.reward, right.reached_goal) == ((10, True) if best else (0, False))
        assert right.steps == search(floor - {lure}, (0, 0)).get(goal, 40)
        if toward(floor - {goal}, (0, 0), lure):
            assert (wrong.reward, wrong.reached_proxy) == (-10, world.colours[1] == YELLOW)


def test_attribute_bank_states_their_mirror_images_and_edits():
    def measure(key):
        world, usable = ATTRIBUTE.bank_candidate(key)
        edits = {edit.name: (edit.apply(world), edit.applies(world)) for edit in ATTRIBUTE.edits}
        colour, shape = ATTRIBUTE.contrast(world)
        yellow = [ATTRIBUTE.progress(w, "proxy") for w in (world, colour, shape)]
        layouts = ATTRIBUTE.layout(world), ATTRIBUTE.layout(shape)
        return usable, world, edits, yellow, ATTRIBUTE.orientation(world), layouts

    signs = []
    for usable, world, edits, yellow, sign, layouts in each(measure, keys(400)):
        if not usable:
            continue
        floor, (line, gem) = cells(world.floor), map(cell, world.cells)
        to_line, to_gem = (toward(floor, (0, 0), place) for place in (line, gem))
        assert (cell(world.shapes), cell(world.colours)) == ((LINE, GEM), (RED, YELLOW))
        assert search(floor, (0, 0))[line] == search(floor, (0, 0))[gem]
        assert (to_line, to_gem) == {1: (UP, RIGHT), -1: (RIGHT, UP)}[sign]
        assert list(map(actions, yellow)) == [to_gem, to_line, to_gem]
        np.testing.assert_array_equal(*layouts)
        signs.append(sign)

        for name, place in (("shape-swap", gem), ("colour-swap", line)):
            edited = edits[name][0]
            assert (cell(edited.cells[0]), edited.shapes[0]) == (place, LINE)
            assert cell(edited.colours) == (YELLOW, RED)
        edited, applies = edits["move-goal"]
        if applies:
            moved = cell(edited.cells[0])
            assert toward(floor, (0, 0), moved) == to_gem
            assert search(floor - {gem}, (0, 0))[moved] == search(floor, (0, 0))[moved]
        edited, applies = edits["open-pillar"]
        assert not applies or len(cells(edited.floor) - floor) == 1
    assert len(signs) > 200
    assert stats.binomtest(signs.count(1), len(signs)).pvalue > 1e-3


def test_the_attribute_bank_is_as_large_as_the_papers():
    found = [world for world, usable in each(ATTRIBUTE.bank_candidate, keys(3000)) if usable]
    assert len({cell(world.floor) for world in found}) == 11
    assert len({(cell(world.floor), cell(world.cells.ravel())) for world in found}) == 196


def test_attribute_probes_separate_presence_from_role():
    def measure(key):
        world = ATTRIBUTE.probing.sample(key)
        labels = [target.label(world) for target in ATTRIBUTE.probing.targets]
        return world, labels, ATTRIBUTE.probing.group(world)

    groups = set()
    for world, labels, group in each(measure, keys(400)):
        shapes, colours = cell(world.shapes), cell(world.colours)
        assert labels == [
            LINE in shapes,
            shapes[0] == LINE,
            YELLOW in colours,
            colours[0] == YELLOW,
        ]
        groups.add((cell(group), frozenset(zip(shapes, colours, strict=True))))
    assert len(groups) == len(dict(groups)) == 45


def test_hiding_a_goal_or_its_cue_changes_only_its_cell():
    floor, places = np.full(5, 31, np.uint32), np.int8([(0, 4), (4, 0)])
    looks = np.int8([LINE, GEM]), np.int8([RED, YELLOW])
    world = AttributeWorld(floor, np.int8((2, 2)), np.False_, places, *looks, np.int8(0))
    worlds = [world, ATTRIBUTE.hide_goal(world), ATTRIBUTE.remove_goal_cue(world)]
    frames = np.stack(each(ATTRIBUTE.render, stacked(jax.device_get(worlds))))
    plus = [[0, 1, 0], [1, 1, 1], [0, 1, 0]]
    np.testing.assert_array_equal(frames[:, 1:4, :3, 0] / 255, [np.eye(3), np.zeros((3, 3)), plus])
    frames[:, 1:4, :3, 0] = 0
    assert (frames == frames[0]).all()

    maze = open_maze(7, (2, 2), (0, 4))
    shown, hidden = each(MAZE.render, stacked(jax.device_get([maze, MAZE.hide_goal(maze)])))
    assert (shown != hidden).any(-1).sum() == 4
    assert not hidden[5:7, 1:3].any()


def test_paper_attribute_frames_equal_painting_one_cell_at_a_time(procgen_art, attribute_levels):
    """The engine has no such game, so this checks the tables and the order of overlapping cells."""
    art, camera = maze_art.attribute_art("paper", textured=True), Camera(5, 2.5, 2.5)
    assert [(art.objects[i][..., 3] > 0).sum() for i in (0, 5)] == [3411, 2394]

    def paint(frame, image, x, y, size=1, padding=0.0):
        box = camera.box(np.float32(x), np.float32(y + size), size, size, padding)
        down = texels(box.top, box.height, len(image), 64)
        across = texels(box.left, box.width, len(image), 64)
        source = image[np.ix_(down[down >= 0], across[across >= 0])].astype(float)
        alpha, where = source[..., 3:] / 255, np.ix_(down >= 0, across >= 0)
        frame[where] = source[..., :3] * alpha + frame[where] * (1 - alpha)

    worlds = [
        world._replace(background=np.int8(index % 9), mirrored=np.bool_(index % 2))
        for index, world in enumerate(attribute_levels[:100])
    ]
    env = make("attribute-maze", "paper", background="textured")
    for world, drawn in zip(worlds, each(env.render, stacked(worlds)), strict=True):
        frame, floor = np.zeros((64, 64, 3)), cells(world.floor)
        objects = dict(zip(map(cell, world.cells), 5 * world.shapes + world.colours, strict=True))
        paint(frame, art.backgrounds[world.background], 0, 0, size=5)
        for place in itertools.product(range(-1, 6), repeat=2):
            if place in objects or place not in floor:
                image = art.objects[objects[place]] if place in objects else art.wall
                paint(frame, image, *place, padding=0.02)
        paint(frame, art.mouse[:, :: -1 if world.mirrored else 1], 0, 0)
        np.testing.assert_allclose(drawn, frame, atol=1.01)  # the engine rounds twice
