"""The rules of Attribute Maze, against a plain Python search and painter."""

import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from gmjax.envs import make
from gmjax.envs.games.maze.art import COLOURS, medium_attribute_art, procgen_attribute_art
from gmjax.envs.games.maze.attribute_world import GEM, LINE, RED, YELLOW, AttributeWorld
from gmjax.envs.games.sampling import Camera, texels
from tests.envs.games.grids import (
    ATTRIBUTE,
    RIGHT,
    UP,
    actions,
    cell,
    cells,
    each,
    exits,
    keys,
    search,
    stacked,
    toward,
)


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
        pairs.add(", ".join(f"{[*COLOURS][c]} {('line', 'gem')[s]}" for c, s in names))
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
        labels = [x.label(world) for x in ATTRIBUTE.probing.targets if "left" not in x.name]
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


def test_unknown_actions_are_invalid(attribute_levels):
    start = ATTRIBUTE.start(jax.device_put(attribute_levels[0]), jax.random.key(0))
    assert each(lambda a: ATTRIBUTE.step(start, a).invalid, np.array([-1, 0, 14, 15])) == [
        1,
        0,
        0,
        1,
    ]


def test_paper_attribute_frames_equal_painting_one_cell_at_a_time(procgen_art, attribute_levels):
    """The engine has no such game, so this checks the tables and the order of overlapping cells."""
    art, camera = procgen_attribute_art(textured=True), Camera(5, 2.5, 2.5)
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


def test_medium_objects_cover_about_as_much_of_a_cell_as_the_papers(procgen_art):
    scales = medium_attribute_art(False), procgen_attribute_art(False)
    medium, paper = ([(x[..., 3] > 0).mean() for x in (*own.objects, own.mouse)] for own in scales)
    np.testing.assert_allclose(medium, paper, atol=0.05)
