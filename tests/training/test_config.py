import json
import shlex
from pathlib import Path

import jax
import numpy as np
import pytest

import gmjax
from gmjax import InputError, envs
from gmjax.cli import main
from gmjax.envs.actions import MultiDiscrete
from gmjax.training import TrainConfig, preset
from gmjax.training.config import read_overrides
from gmjax.training.curves import binned_means
from gmjax.training.experience import make_levels
from gmjax.training.recipe import Recipe
from tests.training.toys import aim

TOML = "# für später\r\nsteps = 2e6\r\nclip = 1\r\n[network]\r\nwidth = 64\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor_overrides_only_what_it_names(tmp_path, encoding):
    (tmp_path / "run.toml").write_bytes(TOML.encode(encoding))
    base = TrainConfig(epochs=7, network={"channels": [4], "width": 8})
    config = base.replace(read_overrides(tmp_path / "run.toml"), clip=0.5)
    network = {"channels": [4], "width": 64}
    assert config == TrainConfig(steps=2_000_000, epochs=7, clip=0.5, network=network)
    assert type(config.steps) is int


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rat": 1}, "Did you mean 'learning_rate'"),
        ({"learning_rate": float("nan")}, "finite number"),
        ({"learning_rate": 0}, "above 0"),
        ({"discount": 1.5}, "from 0 to 1"),
        ({"entropy_weight": -1}, "negative"),
        ({"epochs": 1.5}, "whole number"),
        ({"epochs": True}, "whole number"),
        ({"decay": "no"}, "true or false"),
        ({"minibatches": 7}, "must divide"),
        ({"steps": 1e12}, "updates"),
        ({"network": 3}, "must be a table"),
        ({"network": {"widht": 3}}, "Did you mean 'width'"),
        ({"network": {"actions": 3}}, "comes from the environment"),
        ({"network": {"channels": [60_000]}}, "weights"),
        ({"envs": 65_536, "rollout": 65_536}, "GiB"),
    ],
)
def test_bad_settings_are_refused_by_name(change, message):
    env = envs.make("attribute-maze")
    with pytest.raises(InputError, match=message):
        Recipe(env, "gm", 0, preset(env, "gm").replace(change)).network()


def test_numpy_numbers_count_as_numbers():
    given = {
        "steps": np.int64(9),
        "envs": np.float32(8),
        "clip": np.float32(0.5),
        "decay": np.True_,
    }
    config = TrainConfig(**given, network={"width": np.int32(4), "channels": np.array([2, 3])})
    plain = TrainConfig(9, 8, clip=0.5, network={"width": 4, "channels": [2, 3]})
    assert json.dumps(vars(config)) == json.dumps(vars(plain))


def test_chunks_divide_the_minibatch_and_steps_round_up():
    config = TrainConfig(steps=241, envs=12, rollout=10, minibatches=2, chunk=25)
    assert (config.minibatch, config.chunk_size, config.updates) == (60, 20, 3)


@pytest.mark.parametrize("name", envs.ENVIRONMENTS)
def test_the_cohorts_of_a_task_differ_only_in_steps(name):
    if name in envs.registry.ROBOTS:
        pytest.importorskip("mujoco", reason="needs the robots extra")
    env = envs.make(name)
    counts = {"steps": 1, "cloning_steps": 1}
    assert preset(env, "gm").replace(counts) == preset(env, "control").replace(counts)


@pytest.mark.parametrize(
    ("change", "part"), [({"cloning_steps": 1}, "oracle"), ({"stand_in": True}, "stand_in")]
)
def test_a_shortcut_is_refused_where_the_environment_lacks_its_part(change, part):
    with pytest.raises(InputError, match=f"needs `{part}`, which aim lacks"):
        Recipe(aim(), "gm", 0, preset(aim(), "gm").replace(change))


def test_the_command_on_the_card_repeats_the_run(tmp_path, monkeypatch):
    env = envs.make("maze", goal_region=2)
    changes = {"steps": 5000, "bfloat16": True, "clip": 0.1, "network": {"channels": (4, 4)}}
    recipe = Recipe(env, "control", 7, preset(env, "control").replace(changes))

    def compare(env, cohort, seed, out, config, minutes, start):
        raise SystemExit(Recipe(env, cohort, seed, config).record())

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gmjax.training, "train", compare)
    with pytest.raises(SystemExit) as stopped:
        main(shlex.split(recipe.command())[1:])
    assert stopped.value.code["config"]["network"]["dtype"] == "bfloat16"
    assert stopped.value.code == recipe.record()


def test_curves_weight_updates_by_their_episodes():
    means = binned_means([1, 0, np.nan, 0.5, np.nan, np.nan], [3, 1, 0, 2, 0, 0], bins=3)
    np.testing.assert_array_equal(means, [0.75, 0.5, np.nan])


@pytest.mark.parametrize("levels", [0, 100_000])
def test_the_mixed_share_of_levels_is_the_control_splits(levels):
    """Half of the lamp's control levels have the food elsewhere, and none of its gm levels."""
    env = gmjax.make(Path(__file__).parents[2] / "examples" / "lamp.py")
    worlds = make_levels(env, "gm", 4000, levels, jax.random.key(0), mixed_share=0.2)
    assert np.mean(worlds.food != worlds.lamp) == pytest.approx(0.1, abs=0.015)
    with pytest.raises(InputError, match="use the gm cohort"):
        Recipe(env, "control", 0, TrainConfig(mixed_share=0.2))


def test_a_time_limit_shortens_only_the_training_episodes():
    env = envs.make("maze")
    recipe = Recipe(env, "gm", 0, preset(env, "gm").replace(time_limit=7))
    assert recipe.training_env == envs.make("maze", max_steps=7)
    card = recipe.card(1)
    assert card["environment"]["max_steps"] == env.max_steps != 7
    assert card["recipe"]["notes"] == ["Trained on episodes of at most 7 steps."]


def test_actions_that_no_network_has_a_head_for_are_refused(monkeypatch):
    monkeypatch.setattr(type(aim()), "actions", MultiDiscrete((2, 3)))
    with pytest.raises(InputError, match="no head for multi-discrete actions"):
        Recipe(aim(), "gm", 0, TrainConfig()).network()
