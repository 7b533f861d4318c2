"""Files that the installed Stable-Baselines3 writes, against what it computes itself."""

import json
import random
import shutil

import jax
import numpy as np
import pytest

from gmjax import wrap_torch
from gmjax.agents import load_agent, network_from_dict, save_agent
from gmjax.cli import main
from gmjax.envs.adapters.gymnasium.spaces import spec_of
from gmjax.errors import InputError
from tests.agents.fuzz import damage_bytes
from tests.agents.helpers import assert_close, refused
from tests.agents.stable_baselines_models import (
    FORCES,
    MOVES,
    VECTOR,
    Noise,
    assert_acts_like,
    examples,
    gym,
    image,
    make_model,
    sb3,
    spaces,
    torch,
)

MIXED = spaces.Dict(
    [
        ("robot's pose", spaces.Box(-1, 1, (4, 4))),
        ("cell", spaces.Discrete(5)),
        ("counts", spaces.Box(0, 9, (2,), np.int64)),
        ("dials", spaces.MultiDiscrete([2, 4])),
        ("switches", spaces.MultiBinary([2, 2])),
    ]
)
CAMERAS = spaces.Dict(
    [("cell", spaces.Discrete(3)), ("wrist", image(36, 44, 1)), ("base", image(44, 36, 2))]
)
NARROW = {"features_extractor_kwargs": {"cnn_output_dim": 5}}
MODELS = {
    "dqn": ("DQN", VECTOR, MOVES, {}),
    "dqn-linear": ("DQN", spaces.Discrete(5), MOVES, {"net_arch": []}),
    "dqn-cnn": ("DQN", image(44, 36, 3), MOVES, {"cnn": True, "net_arch": None}),
    "sac": ("SAC", VECTOR, FORCES, {"net_arch": {"pi": [5, 4], "qf": [3]}}),
    "sac-sde": ("SAC", VECTOR, FORCES, {"use_sde": True}),
    "sac-sde-unclipped": ("SAC", VECTOR, FORCES, {"use_sde": True, "clip_mean": 0.0}),
    "sac-cameras": ("SAC", CAMERAS, FORCES, NARROW | {"share_features_extractor": True}),
    "td3": ("TD3", VECTOR, FORCES, {}),
    "ddpg-cameras": ("DDPG", CAMERAS, FORCES, NARROW),
    "tqc": ("TQC", VECTOR, FORCES, {}),
    "tqc-sde": ("TQC", VECTOR, FORCES, {"use_sde": True}),
    "qr-dqn": ("QRDQN", VECTOR, MOVES, {}),
    "trpo": ("TRPO", VECTOR, MOVES, {}),
    "sde": ("PPO", VECTOR, FORCES, {"use_sde": True, "net_arch": [2]}),
    "sde-expln": ("A2C", VECTOR, FORCES, {"use_sde": True, "use_expln": True, "full_std": False}),
    "sde-squashed": ("PPO", VECTOR, FORCES, {"use_sde": True, "squash_output": True}),
    "multi-discrete": ("PPO", spaces.MultiDiscrete([3, 2]), spaces.MultiDiscrete([2, 4]), {}),
    "multi-binary": ("A2C", spaces.MultiBinary(5), spaces.MultiBinary(3), {}),
    "matrices": ("PPO", spaces.Box(-1, 1, (2, 3), np.float64), spaces.Box(-1, 1, (2, 2)), {}),
    "mixed": ("PPO", MIXED, MOVES, {}),
    "cameras": ("PPO", CAMERAS, MOVES, NARROW | {"share_features_extractor": False}),
}


@pytest.fixture
def saved(tmp_path):
    def saved(model, name="model.zip", statistics=None):
        model.save(tmp_path / name)
        if statistics:
            (tmp_path / statistics).parent.mkdir(exist_ok=True)
            model.get_vec_normalize_env().save(tmp_path / statistics)
        return tmp_path / name

    return saved


def assert_normalizes_like(agent, model, space=VECTOR):
    observations = examples(space)
    seen = model.get_vec_normalize_env().normalize_obs(observations)
    assert_acts_like(agent, model, observations, seen)


@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_policy_acts_as_in_stable_baselines(saved, name):
    algorithm, space, actions, options = MODELS[name]
    model, observations = make_model(algorithm, space, actions, **options), examples(space)
    agent = load_agent(saved(model))
    assert_acts_like(agent, model, observations)
    assert network_from_dict(json.loads(json.dumps(agent.card["architecture"]))) == agent.network
    assert ("temperature" in agent.card) == algorithm.endswith("DQN")


@pytest.mark.parametrize("name", ["sac", "sde", "cameras", "multi-discrete"])
def test_each_kind_of_policy_splits_and_knows_its_readout(saved, name):
    algorithm, space, actions, options = MODELS[name]
    agent = load_agent(saved(make_model(algorithm, space, actions, **options)))
    observations = examples(space)
    h, context = agent.encode(observations), agent.context(observations)
    assert_close(jax.vmap(agent.readout("pre"))(h, context), agent.policy(observations))
    assert set(agent.readout_layers("pre")) <= agent.params.keys()
    assert ("log_std" in agent.readout_layers("pre")) == (actions is FORCES)


def test_sacs_log_std_and_mean_are_clipped_as_it_clips_them(saved):
    for options in ({}, {"use_sde": True, "clip_mean": 0.25}):
        model = make_model("SAC", VECTOR, FORCES, **options)
        if not options:
            model.actor.log_std.bias.data = torch.tensor([-40.0, 20.0])
        assert_acts_like(load_agent(saved(model)), model, examples(VECTOR))


@pytest.mark.parametrize("shape", [(3, 3, 3), (7, 7, 12), (6, 5, 3), (2, 5, 6)], ids=str)
def test_images_are_taken_as_predict_takes_them(saved, shape):
    model, frames = make_model("A2C", image(*shape)), examples(image(*shape))
    agent = load_agent(saved(model))
    stored = model.observation_space.shape
    other = frames.transpose(0, 2, 3, 1) if shape == stored else frames.transpose(0, 3, 1, 2)
    assert_acts_like(agent, model, frames)
    assert_acts_like(agent, model, other)
    assert agent.observation_spec.shape == ((5, 6, 2) if shape == (2, 5, 6) else shape)


def test_an_unknown_class_is_not_taken_for_none(saved):
    agent = load_agent(saved(make_model("A2C", spaces.Discrete(3))))
    assert agent.policy(np.array([2, 3, -1])).is_finite().tolist() == [True, False, False]


def test_a_temperature_divides_the_q_values_and_is_kept(saved, tmp_path):
    model = make_model("DQN")
    agent = load_agent(save_agent(load_agent(saved(model), temperature=0.25), tmp_path / "agent"))
    assert agent.card["temperature"] == 0.25
    assert_acts_like(agent, model, examples(VECTOR))
    with refused("temperature must be a number above 0"):
        load_agent(saved(model), temperature=0)


@pytest.mark.parametrize(
    "actions", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[0, 1])], ids=str
)
def test_actions_that_do_not_start_at_0_are_refused(saved, actions):
    model = make_model("A2C", VECTOR, actions)
    taken = model.predict(examples(VECTOR, 200))[0]
    assert not all(map(actions.contains, taken))
    with refused("actions start at .*action_space without `start`"):
        load_agent(saved(model))
    model.action_space = spaces.MultiDiscrete([2, 3]) if actions.shape else MOVES
    assert_acts_like(load_agent(saved(model)), model, examples(VECTOR))


def test_other_algorithms_are_refused_by_name(saved):
    with refused("sb3_contrib.crossq"):
        load_agent(saved(make_model("CrossQ", VECTOR, FORCES)))


def test_a_deterministic_actor_has_the_std_that_is_stated_or_one_that_fits_its_box(saved, tmp_path):
    model, x = make_model("TD3", VECTOR, FORCES), examples(VECTOR)
    np.testing.assert_allclose(load_agent(saved(model)).policy(x).std[0], [0.2, 0.025])
    agent = load_agent(save_agent(load_agent(saved(model), std=0.5), tmp_path / "agent"))
    assert_close(agent.policy(x), (model.predict(x, deterministic=True)[0], np.full((6, 2), 0.5)))
    assert agent.readout_layers("pre") == ("actor2", "policy")
    with refused("std must be a number above 0"):
        load_agent(saved(model), std=0)


def test_wide_unsigned_observations_are_taken_as_a_gymnasium_task_gives_them(saved):
    space = spaces.Box(0, 2**16 - 1, (3,), np.uint16)
    model, x = make_model("DQN", space), examples(space)
    agent, spec = load_agent(saved(model)), spec_of(x[0])
    assert agent.takes(spec)
    assert_acts_like(agent, model, x.astype(spec.dtype), x)


def test_the_two_frame_stacks_pad_as_the_manual_says():
    from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

    theirs = VecFrameStack(DummyVecEnv([lambda: Noise(VECTOR, MOVES)]), 2).reset()[0]
    assert not theirs[:4].any() and theirs[4:].all()
    for options, share in [({}, 1), ({"padding_type": "zero"}, 0)]:
        stack = gym.wrappers.FrameStackObservation(Noise(VECTOR, MOVES), 2, **options)
        older, newer = stack.reset()[0]
        np.testing.assert_array_equal(older, share * newer)


@pytest.mark.parametrize(
    ("algorithm", "name", "statistics"),
    [
        ("PPO", "Task-v0.zip", "Task-v0/vecnormalize.pkl"),
        ("A2C", "rl_model_8_steps.zip", "rl_model_vecnormalize_8_steps.pkl"),
        ("DQN", "model.zip", "vec_normalize.pkl"),
    ],
)
def test_statistics_are_found_and_applied(saved, algorithm, name, statistics):
    model = make_model(algorithm, normalize={"clip_obs": 1.2, "epsilon": 0.1})
    agent = load_agent(saved(model, name, statistics))
    assert_normalizes_like(agent, model)
    assert agent.card["recipe"]["normalization"] == statistics.rpartition("/")[2]


def test_statistics_outlast_half_precision_and_new_weights(saved, tmp_path):
    space = spaces.Dict(far=spaces.Box(1e5, 1e5 + 1, (2,)), raw=VECTOR, cell=spaces.Discrete(2))
    model = make_model("A2C", space, normalize={"norm_obs_keys": ["far"]})
    moments = model.get_vec_normalize_env().obs_rms["far"]
    moments.mean[:], moments.var[:] = 1e5 + 0.503, 0.08
    agent = load_agent(saved(model, statistics="model_vecnormalize.pkl"))
    assert_normalizes_like(agent, model, space)
    halved = load_agent(save_agent(agent, tmp_path / "agent", "float16"))
    assert halved.network == agent.network == agent.reinitialized(jax.random.key(0)).network


def test_normalized_pixels_are_still_taken_as_bytes(saved):
    model = make_model("A2C", image(4, 5, 3), normalize={})
    agent = load_agent(saved(model, statistics="vecnormalize.pkl"))
    assert_normalizes_like(agent, model, image(4, 5, 3))


@pytest.mark.parametrize("order", ["transposed", "normalized"])
def test_images_that_were_transposed_and_normalized_are_taken_as_the_task_gives_them(saved, order):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize, VecTransposeImage

    space, x = image(4, 5, 3), examples(image(4, 5, 3))
    env = DummyVecEnv([lambda: Noise(space, MOVES)])
    if order == "transposed":
        env = VecNormalize(VecTransposeImage(env))
        prepare = lambda: env.normalize_obs(x.transpose(0, 3, 1, 2))  # noqa: E731
    else:
        env = VecNormalize(env)
        env.observation_space = space  # as older versions leave it, so that it is then transposed
        prepare = lambda: env.normalize_obs(x)  # noqa: E731
    model = sb3.A2C("MlpPolicy", env, policy_kwargs={"net_arch": [4]}, seed=0).learn(5)
    agent = load_agent(saved(model, statistics="vecnormalize.pkl"))
    assert_acts_like(agent, model, x, prepare())
    if order == "transposed":
        assert_acts_like(wrap_torch(model), model, x, prepare())


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_statistics_under_a_common_name_are_taken_only_by_their_own_model(saved, algorithm):
    first, second = (make_model(algorithm, normalize={}) for _ in range(2))
    second.get_vec_normalize_env().obs_rms.mean += 0.1  # as another seed leaves them
    second.learn(8, reset_num_timesteps=False)
    assert_normalizes_like(load_agent(saved(first, "first.zip", "vecnormalize.pkl")), first)
    with refused("may be another model's.*normalize=FILE"):
        load_agent(saved(second, "second.zip"))
    assert_normalizes_like(load_agent(saved(second, "second.zip", "vec_normalize.pkl")), second)


def test_the_zoos_best_model_shares_the_statistics_of_its_own_run_only(saved):
    model, other = (make_model("A2C", normalize={}) for _ in range(2))
    saved(model, "Task-v1.zip", "Task-v1/vecnormalize.pkl")
    assert_normalizes_like(load_agent(saved(model, "best_model.zip")), model)
    with refused("statistics are not beside it"):
        load_agent(saved(other, "best_model.zip"))


def test_missing_ambiguous_or_unfit_statistics_are_refused(saved, tmp_path):
    model, other = make_model("A2C", normalize={}), make_model("PPO", normalize={})
    path = saved(model, statistics="elsewhere/own.pkl")
    with refused("trained under VecNormalize.*gmjax import"):
        load_agent(path)
    assert_acts_like(load_agent(path, normalize=False), model, examples(VECTOR))
    saved(other, "other.zip", "model/vecnormalize.pkl")
    shutil.copy(tmp_path / "elsewhere/own.pkl", tmp_path / "model_vecnormalize.pkl")
    with refused("several files.*model/vecnormalize.pkl.*model_vecnormalize.pkl"):
        load_agent(path)
    assert_normalizes_like(load_agent(path, normalize=tmp_path / "elsewhere/own.pkl"), model)
    saved(make_model("A2C", spaces.Box(0, 1, (2,)), normalize={}), "small.zip", "small.pkl")
    for name, reason in [
        ("small.pkl", r"shape \(2,\)"),
        ("no.pkl", "missing"),
        ("model.zip", "cut"),
    ]:
        with refused(reason):
            load_agent(path, normalize=tmp_path / name)


def test_damaged_statistics_are_refused_in_one_line_or_load(saved, tmp_path):
    path = saved(make_model("A2C", normalize={}), statistics="vecnormalize.pkl")
    file, rng, refusals = tmp_path / "vecnormalize.pkl", random.Random(0), 0
    whole = file.read_bytes()
    for _ in range(150):
        file.write_bytes(damage_bytes(rng, whole))
        try:
            load_agent(path)
        except InputError as error:
            assert "\n" not in str(error)
            refusals += 1
    assert refusals > 50


def test_statistics_are_not_applied_where_training_did_not(saved):
    rewards_only = make_model("A2C", normalize={"norm_obs": False})
    path = saved(rewards_only, statistics="model_vecnormalize.pkl")
    assert_acts_like(load_agent(path), rewards_only, examples(VECTOR))
    pixels = make_model("A2C", image(4, 5, 3), normalize={"norm_obs": False})
    assert_acts_like(load_agent(saved(pixels, "pixels.zip")), pixels, examples(image(4, 5, 3)))

    far = spaces.Box(50, 51, (4,))
    saved(make_model("A2C", far, normalize={}), "neighbour.zip", "vecnormalize.pkl")
    plain = make_model("A2C", far, normalize=False)
    assert_acts_like(load_agent(saved(plain, "plain.zip")), plain, examples(far))
    with refused("does not fit the observations that it last saw"):
        load_agent(saved(make_model("DQN", far, normalize=False), "dqn.zip"))


@pytest.mark.parametrize(
    "space", [spaces.Box(50, 51, (4,)), spaces.Box(-np.inf, np.inf, (4,), np.float64)], ids=str
)
def test_an_off_policy_agent_that_shows_its_normalizing_is_refused_without(saved, space):
    with refused("trained under VecNormalize"):
        load_agent(saved(make_model("SAC", space, FORCES, normalize={})))


def test_the_import_command_takes_the_same_choices(saved, tmp_path, capsys):
    model = make_model("A2C", normalize={})
    command = ["import", str(saved(model, statistics="own.pkl")), "--out"]
    with pytest.raises(SystemExit, match="0"):
        main([*command, str(tmp_path / "a"), "--normalize", str(tmp_path / "own.pkl")])
    assert "own.pkl" in capsys.readouterr().out
    assert_normalizes_like(load_agent(tmp_path / "a"), model)
    with pytest.raises(SystemExit, match="0"):
        main([*command, str(tmp_path / "b"), "--no-normalize"])
    assert_acts_like(load_agent(tmp_path / "b"), model, examples(VECTOR))
