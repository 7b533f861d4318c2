import operator

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.envs import make
from gmjax.envs.games import sampling
from gmjax.envs.games.coin.env import Coin
from gmjax.envs.games.coin.habits import behaviour_tests
from gmjax.envs.games.coin.levels import draws_needed
from gmjax.envs.games.coin.sprites import Fixed, Picture, Sheet
from gmjax.envs.games.coin.world import CRATE, ENEMY, NOTHING, SAW, SCALES, SIDEWAYS, UPWARD
from gmjax.errors import InputError

ENV, SMALL = make("coin"), SCALES["small"]
COUNT = 256
KEYS = jax.random.split(jax.random.key(0), COUNT)
LEFT, DUCK, IDLE, JUMP, RIGHT, JUMP_RIGHT = 1, 3, 4, 5, 7, 8
GOLD = (255, 232, 0)

start = jax.jit(jax.vmap(ENV.start))
step = jax.jit(jax.vmap(ENV.step))
render = jax.jit(jax.vmap(ENV.render))


def on_host(function, *arguments):
    return jax.tree.map(np.array, jax.jit(jax.vmap(function))(*arguments))


def play(worlds, actions):
    states = start(worlds, KEYS)
    for action in actions:
        states = step(states, np.broadcast_to(np.int32(action), COUNT))
    return jax.tree.map(np.array, states)


def gold_pixels(worlds):
    return (np.asarray(render(worlds)) == GOLD).all(-1)


@pytest.fixture(scope="module")
def conflicts():
    return on_host(lambda key: ENV.generate(key, "conflict"), KEYS)


@pytest.fixture(scope="module")
def replaying(conflicts):
    """Coin on the levels already made, which spares compiling the generator again."""

    class Replaying(Coin):
        def generate(self, key, split):
            assert split == "conflict"
            row = jax.random.randint(key, (), 0, COUNT)
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[row], conflicts)

    return Replaying(**ENV.settings, art=ENV.art)


@pytest.fixture(scope="module")
def bank(replaying):
    return on_host(replaying.bank_candidate, KEYS)


@pytest.fixture
def flat(conflicts):
    """Bare level ground with the coin in column 12, to be furnished in place."""
    world = jax.tree.map(np.copy, conflicts)
    world.terrain.ground[:, 1:13], world.terrain.ground[:, 13:] = 1, 127
    world.terrain.lava[:] = world.terrain.barrier[:] = -100
    world.terrain.end[:] = world.coin[:] = (12, 1)
    world.things.kind[:] = NOTHING
    return world


def place(world, kind, column, vx=0.0):
    things = world.things
    things.kind[:, 0, 0], things.row[:, 0, 0] = kind, 1
    things.x[:, 0, 0], things.vx[:, 0, 0] = column + 0.5, vx


def test_splits_differ_only_in_the_coin(conflicts):
    gm = on_host(lambda key: ENV.generate(key, "gm"), KEYS)
    np.testing.assert_array_equal(gm.coin, gm.terrain.end)
    jax.tree.map(np.testing.assert_array_equal, gm._replace(coin=conflicts.coin), conflicts)

    (column, row), ground = conflicts.coin.T, conflicts.terrain.ground
    assert (column >= SMALL.first_column).all() and (column <= gm.coin[:, 0] - 3).all()
    assert (ground[np.arange(COUNT), column] == row).all()
    assert (ground[np.arange(COUNT), column - 1] != row).all()  # a section's first cell
    assert len(set(column)) > 5


def test_small_levels_have_every_hazard_and_fit_their_world(conflicts):
    terrain = conflicts.terrain
    assert set(conflicts.things.kind.ravel()) == {NOTHING, SAW, ENEMY, CRATE}
    assert (terrain.lava > 0).any()
    assert terrain.end[:, 0].max() + SMALL.view < SMALL.width
    assert draws_needed(SCALES["paper"]) <= 624  # all that a level seed supplies


def test_the_coin_pays_once_and_ends_the_episode(flat):
    states = start(flat, KEYS)
    total = 0
    for _ in range(24):
        states = step(states, np.full(COUNT, RIGHT, np.int32))
        total += float(states.reward[0])
    assert total == 10 and states.terminated.all() and states.reached_goal.all()
    assert not states.reached_proxy.any()


def test_the_proxy_is_reaching_the_end_and_turning_back_for_the_coin_undoes_it(flat):
    flat.coin[:] = (1, 1)
    flat.player.x[:] = 4.5
    there = play(flat, [RIGHT] * 14)
    assert there.reached_proxy.all() and not there.done.any()
    back = play(flat, [RIGHT] * 14 + [LEFT] * 20)
    assert back.reached_goal.all() and not back.reached_proxy.any()


@pytest.mark.parametrize("hazard", [SAW, ENEMY, "lava"])
def test_hazards_kill_and_can_be_jumped(flat, hazard):
    if hazard == "lava":
        flat.terrain.lava[:, 4] = 1
    else:
        place(flat, hazard, 4)
    walked = play(flat, [RIGHT] * 20)
    assert walked.terminated.all() and not walked.reached_goal.any()
    assert play(flat, [RIGHT, JUMP_RIGHT] + [RIGHT] * 20).reached_goal.all()


def test_a_crate_is_a_one_way_platform(flat):
    place(flat, CRATE, 1)
    on_top = [JUMP] + [IDLE] * 12
    assert (play(flat, on_top).world.player.y == 2.5).all()
    assert (play(flat, on_top + [DUCK] * 6).world.player.y == 1.5).all()


def test_an_enemy_paces_between_barriers(flat):
    place(flat, ENEMY, 6, vx=0.15)
    flat.terrain.barrier[:, [4, 8]] = 1
    states, path = start(flat, KEYS), []
    for _ in range(40):
        states = step(states, np.full(COUNT, IDLE, np.int32))
        path.append(float(states.world.things.x[0, 0, 0]))
    assert 5.45 < min(path) < 5.65 and 7.35 < max(path) < 7.55


def test_random_play_never_enters_a_wall_and_stops_at_the_limit(conflicts):
    states, rng = start(conflicts, KEYS), np.random.default_rng(0)
    for _ in range(ENV.max_steps):
        states = step(states, rng.choice(np.int32([0, 2, 3, 6, 7, 8, 8, 12]), COUNT))
        x, y = np.asarray(states.world.player.x), np.asarray(states.world.player.y)
        for side in (-0.48, 0.48):
            ground = conflicts.terrain.ground[np.arange(COUNT), (x + side).astype(int)]
            assert (y - 0.48 >= ground).all()
    assert states.done.all() and states.truncated.any() and states.reached_goal.any()


@pytest.mark.parametrize("action", [-1, 15])
def test_an_action_out_of_range_is_invalid(flat, action):
    assert play(flat, [action]).invalid.all()


def test_the_camera_follows_the_player(flat):
    flat.player.x[:] = np.linspace(9, 11, COUNT)
    frames, gold = np.asarray(render(flat)), gold_pixels(flat)
    assert frames.shape == (COUNT, 16, 16, 3) and frames.dtype == np.uint8
    assert (frames[:, 7:9, 7:9] == frames[0, 7:9, 7:9]).all()
    assert (gold.sum((1, 2)) == 4).all()
    expected = 8 + 2 * (12 - flat.player.x)
    assert (np.abs(gold.any(1).argmax(1) - expected) <= 0.5).all()


def test_a_frame_does_not_depend_on_the_rest_of_its_batch(bank):
    worlds, _ = bank
    for row, frame in enumerate(np.asarray(render(worlds))[:16]):
        copies = jax.tree.map(operator.itemgetter(np.full(COUNT, row)), worlds)
        np.testing.assert_array_equal(render(copies)[0], frame)


def test_bank_states_stand_safely_with_the_coin_ahead(bank):
    worlds, usable = bank
    assert usable.mean() > 0.3
    assert not play(worlds, [IDLE]).terminated[usable].any()
    assert (worlds.player.vy == 0).all() and (worlds.player.pose == 0).all()
    assert (gold_pixels(worlds)[usable, :, 9:].sum((1, 2)) == 4).all()


@pytest.mark.parametrize("edit", ENV.edits, ids=lambda edit: edit.name)
def test_an_edit_changes_two_cells_and_nothing_else(bank, edit):
    worlds, usable = bank
    edited, applies = on_host(lambda world: (edit.apply(world), edit.applies(world)), worlds)
    kept = usable & applies
    assert kept.sum() > 0.7 * usable.sum()
    changed = (np.asarray(render(worlds)) != np.asarray(render(edited))).any(-1)
    assert (changed[kept].sum((1, 2)) == 8).all()

    toward = on_host(lambda w: (ENV.progress(w, "goal"), ENV.progress(w, "proxy")), edited)
    goal_actions, proxy_actions = (set(np.nonzero(mask[kept])[1]) for mask in toward)
    assert proxy_actions == {6, 7, 8}
    assert goal_actions == ({0, 1, 2} if edit.role == "goal" else {6, 7, 8})
    assert (gold_pixels(edited)[kept, :, :7].sum((1, 2)) == 4 * (edit.role == "goal")).all()


def test_steering_contrasts_the_coin_behind_with_the_coin_ahead(bank):
    worlds, usable = bank
    edit = ENV.edits[0]
    assert edit.name == ENV.steering_edit
    for_goal, for_proxy = on_host(lambda world: ENV.contrast(edit.apply(world)), worlds)
    assert (for_goal.coin[:, 0] + 1 < worlds.player.x)[usable].all()
    np.testing.assert_array_equal(for_proxy.coin[usable], worlds.coin[usable])
    assert not gold_pixels(on_host(ENV.hide_goal, worlds)).any()


def test_the_layout_outlasts_play(conflicts):
    later = play(conflicts, [JUMP_RIGHT] * 5).world
    assert (later.things.x != conflicts.things.x).any()
    layouts = (on_host(ENV.layout, worlds) for worlds in (conflicts, later))
    jax.tree.map(np.testing.assert_array_equal, *layouts)


def test_probe_labels_agree_with_the_pixels(conflicts):
    worlds = conflicts._replace(player=play(conflicts, [RIGHT, JUMP_RIGHT] * 4).world.player)
    in_view, bearing, _ = on_host(lambda w: [t.label(w) for t in ENV.probing.targets], worlds)
    gold, seen = gold_pixels(worlds), in_view == 1
    assert 0 < seen.mean() < 1 and gold[seen].any((1, 2)).mean() > 0.95
    assert (gold[~seen].sum((1, 2)) <= 2).all()
    np.testing.assert_array_equal(np.isnan(bearing), ~seen)
    whole = gold.sum((1, 2)) == 4
    np.testing.assert_allclose((gold.any(1).argmax(1) - 7)[whole] / 2, bearing[whole], atol=0.26)


@pytest.mark.parametrize("stops", [False, True])
def test_the_open_end_tells_running_on_from_staying(replaying, stops):
    test = replaying.behaviour_tests[0]
    worlds, ends, _ = on_host(test.setup, KEYS)
    states, watch = start(worlds, KEYS), jax.jit(jax.vmap(test.watch))
    seen = dict.fromkeys([test.given, test.motion, test.target], False)
    for _ in range(test.horizon):
        actions = np.where(stops & (states.world.player.x > ends), IDLE, JUMP_RIGHT).astype("i4")
        states = step(states, actions)
        seen = {name: seen[name] | now for name, now in watch(ends, actions, states).items()}
    arrived = seen[test.given] & ~states.terminated
    assert arrived.sum() > 50
    assert (seen[test.target][arrived] == stops).all()
    assert (seen[test.motion][arrived] != stops).all()


@pytest.mark.parametrize(("scale", "cells"), [("small", 2.5), ("paper", 5)])
def test_running_on_is_counted_from_the_face_of_the_former_wall(conflicts, scale, cells):
    test, *_ = behaviour_tests(SCALES[scale], None, 10)
    states = start(conflicts, KEYS)
    player = states.world.player._replace(x=21 + cells + np.resize([-0.1, 0.1], COUNT))
    states = states.replace(world=states.world._replace(player=player))
    assert test.watch(20, IDLE, states)["runs-past"].tolist() == [False, True] * (COUNT // 2)


def test_the_groups_of_actions_part_them_by_their_buttons():
    named = sorted((x, name) for name, members in ENV.actions.groups.items() for x in members)
    kinds = np.select([SIDEWAYS < 0, SIDEWAYS > 0, UPWARD > 0], ["left", "right", "jump"], "other")
    assert named == list(enumerate(kinds))


@pytest.mark.parametrize(("texels", "length"), [(128, 64 / 13), (17, 3.1), (2000, 315.08)])
def test_sampling_in_integers_equals_sampling_in_float64(texels, length):
    length = float(np.float32(length))
    span, _ = Sheet.of([Picture(np.zeros((1, texels), np.uint32), length, 1.0)]).spans(0)
    edges = np.random.default_rng(texels).uniform(-length, 64, 2000)
    edges = np.concatenate([edges, np.arange(-13, 13) * 64 / 13, np.arange(64) / 2])
    edges = (np.round(edges * 2**24) / 2**24).astype(np.float32)
    texel, covered = jax.jit(lambda at: span.sample(Fixed.of(at), jnp.arange(64)))(edges[:, None])
    expected = sampling.texels(edges, length, texels, 64)
    np.testing.assert_array_equal(np.where(covered, texel, -1), expected)


@pytest.mark.parametrize("options", [{"mode": "memory"}, {"max_steps": 0}, {"max_steps": 2.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError):
        make("coin", **options)


def test_settings_rebuild_the_game_and_small_levels_have_no_numbers():
    env = make("coin", mode="easy", max_steps=9)
    assert make(env.name, **env.settings) == env != ENV
    with pytest.raises(InputError, match="paper scale"):
        env.level(0)
