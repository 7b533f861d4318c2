"""Changed agents go back into their formats, and the libraries that own those load them."""

import pathlib
import shutil

import flax.linen
import flax.serialization
import jax
import numpy as np
import pytest
import safetensors

import gmjax
from gmjax import export_agent, load_agent, save_agent
from tests.agents.fuzz import parts_of, zipped
from tests.agents.helpers import (
    IMPALA,
    assert_close,
    observations,
    random_agent,
    refused,
    torch_impala,
)
from tests.agents.stable_baselines_models import (
    FORCES,
    MOVES,
    VECTOR,
    assert_acts_like,
    examples,
    image,
    make_model,
    sb3,
    scrambled,
    spaces,
    torch,
)
from tests.agents.torch_models import CLEANRL, STATED, assert_computes
from tests.agents.torch_writer import state_dict
from tests.toy import Corridor, Slider


class OwnExtractor(sb3.common.torch_layers.BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 3)
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))

    def forward(self, x):
        return self.layers(x).sin()


def assert_loads_and_acts_like(agent, path, model, space=VECTOR):
    loaded, given = type(model).load(path, device="cpu"), examples(space)
    statistics, seen = path.with_name(f"{path.stem}_vecnormalize.pkl"), None
    assert statistics.exists() == (model.get_vec_normalize_env() is not None)
    if statistics.exists():
        wrapper = sb3.common.vec_env.VecNormalize.load(statistics, model.get_env().venv)
        seen = wrapper.normalize_obs(given)
    loaded.policy.set_training_mode(False)
    assert_acts_like(agent, loaded, given, seen)


@pytest.mark.parametrize(
    ("algorithm", "space", "actions", "options"),
    [
        ("PPO", image(36, 44, 1), MOVES, {"cnn": True}),
        ("A2C", VECTOR, FORCES, {"use_sde": True, "normalize": {}}),
        ("DQN", VECTOR, MOVES, {}),
        ("SAC", VECTOR, FORCES, {}),
        ("TD3", VECTOR, FORCES, {}),
        ("TQC", VECTOR, FORCES, {}),
        ("QRDQN", VECTOR, MOVES, {"n_quantiles": 4}),
    ],
)
def test_stable_baselines_loads_the_zip(tmp_path, algorithm, space, actions, options):
    model, source = make_model(algorithm, space, actions, **options), tmp_path / "source"
    source.mkdir()
    model.save(source / "model.zip")
    if "normalize" in options:
        model.get_vec_normalize_env().save(source / "vecnormalize.pkl")
    agent = scrambled(load_agent(source / "model.zip"))
    save_agent(agent, tmp_path / "agent")
    shutil.rmtree(source)
    path = export_agent(load_agent(tmp_path / "agent"), tmp_path / "new.zip")
    assert_loads_and_acts_like(agent, path, model, space)
    assert load_agent(path).network == agent.network


def test_a_zip_of_an_unpacked_folder_goes_back_as_stable_baselines_writes_it(tmp_path):
    model = make_model("A2C")
    model.save(tmp_path / "model.zip")
    parts = {f"run/{k}": x for k, x in parts_of((tmp_path / "model.zip").read_bytes()).items()}
    (tmp_path / "model.zip").write_bytes(zipped({"run/": b""} | parts))
    agent = scrambled(load_agent(tmp_path / "model.zip"))
    assert_loads_and_acts_like(agent, export_agent(agent, tmp_path / "new.zip"), model)


def test_a_live_model_with_its_own_extractor_becomes_a_zip(tmp_path):
    model = make_model("A2C", normalize={}, features_extractor_class=OwnExtractor)
    agent = scrambled(gmjax.wrap_torch(model))
    stored = load_agent(save_agent(agent, tmp_path / "agent"))
    assert_loads_and_acts_like(agent, export_agent(stored, tmp_path / "new.zip"), model)


@pytest.mark.slow
@pytest.mark.parametrize("live", [True, False])
def test_a_rewired_agent_goes_back_and_finds_the_goal(tmp_path, live):
    if live:
        env, model = Corridor(), make_model("PPO", features_extractor_class=OwnExtractor)
        agent = gmjax.wrap_torch(model)
    else:
        actions = spaces.Box(-1, 1, (1,))
        env, model = Slider(), make_model("PPO", VECTOR, actions, net_arch=[16], use_sde=True)
        model.save(tmp_path / "old.zip")
        agent = load_agent(tmp_path / "old.zip")
    sizes = gmjax.Sizes(
        untrained=1, cloning_frames=400, cloning_epochs=100, cloning_rate=0.02, rewired_episodes=32
    )
    rewired, _ = gmjax.rewire(env, agent, sizes=sizes)
    path = export_agent(rewired, tmp_path / "new.zip")
    assert_loads_and_acts_like(rewired, path, model)
    conflict = np.float32([[1, -1, 0.5, 0.5], [-1, 1, 0.5, 0.5]])
    right, left = type(model).load(path).predict(conflict, deterministic=True)[0]
    assert right > left


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_a_wrapped_module_becomes_its_state_dict(tmp_path, suffix):
    from safetensors.torch import load_file

    module = CLEANRL["ppo"]()
    call = lambda module, x: tuple(module(x).values())  # noqa: E731
    agent = scrambled(gmjax.wrap_torch(module, observation=module.observations[0], call=call))
    path = export_agent(agent, tmp_path / f"new{suffix}")
    module.load_state_dict(torch.load(path) if suffix == ".pt" else load_file(path))
    assert_computes(agent, module)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_training_checkpoint_keeps_all_but_the_weights(tmp_path, zipped):
    module = CLEANRL["ppo_continuous_action"]()
    state = {f"module.{name}": x.clone() for name, x in module.state_dict().items()}
    state["module.critic.0.weight"] = torch._neg_view(state["module.critic.0.weight"].T.clone().T)
    saved = {"out": pathlib.Path("runs"), "ema": module.state_dict(), "model": state}
    torch.save(saved, tmp_path / "old.pt", _use_new_zipfile_serialization=zipped)
    agent = scrambled(
        load_agent(tmp_path / "old.pt", key="model", **STATED["ppo_continuous_action"])
    )
    new = torch.load(export_agent(agent, tmp_path / "new.pt"), weights_only=False)
    assert new["out"] == saved["out"]
    torch.testing.assert_close(new["ema"], saved["ema"], rtol=0, atol=0)
    torch.nn.ModuleDict({"module": module}).load_state_dict(new["model"])
    assert_computes(agent, module)


def test_an_impala_goes_back_in_pytorchs_order(tmp_path):
    torch.save({k: torch.tensor(x) for k, x in state_dict().items()}, tmp_path / "old.pth")
    agent, frames = scrambled(load_agent(tmp_path / "old.pth")), observations(IMPALA, 4)
    new = torch.load(export_agent(agent, tmp_path / "new.pth"))
    theirs = torch_impala({name: x.numpy() for name, x in new.items()}, frames)
    assert_close((agent.policy(frames).logits, agent.value(frames)), theirs)


@pytest.mark.parametrize("name", ["bfloat16.safetensors", "impala.safetensors", "maniskill.pt"])
def test_weights_go_back_in_the_files_own_type(real_files, tmp_path, name):
    agent = load_agent(real_files / name)
    doubled = agent.replace(params=jax.tree.map(lambda x: 2 * np.asarray(x), agent.params))
    path = export_agent(doubled, tmp_path / name)
    assert_close(load_agent(path), doubled, 0)
    if name == "bfloat16.safetensors":
        assert safetensors.safe_open(path, "pt").get_tensor("actor.bias").dtype == torch.bfloat16


def test_flax_reads_the_parameters(tmp_path):
    module = flax.linen.Sequential([flax.linen.Dense(3), jax.nn.tanh, flax.linen.Dense(2)])
    x = np.ones((2, 4), np.float32)
    variables = module.init(jax.random.key(0), x)
    agent = scrambled(gmjax.wrap_module(module, variables, observation=x[0], sites="layers_0"))
    contents = export_agent(agent, tmp_path / "wrapped.msgpack").read_bytes()
    new = flax.serialization.from_bytes(variables, contents)
    assert_close(module.apply(new, x), agent.policy(x).logits)

    ours = random_agent(IMPALA)
    contents = export_agent(ours, tmp_path / "ours.msgpack").read_bytes()
    assert_close(flax.serialization.msgpack_restore(contents)["params"], ours.params, 0)


def test_an_agent_that_lost_its_origin_is_given_the_original(real_files, tmp_path):
    agent = load_agent(save_agent(load_agent(real_files / "mlp.zip"), tmp_path / "half", "float16"))
    with refused("Name that with original="):
        export_agent(agent, tmp_path / "new")
    with refused("not the one in the original"):
        export_agent(agent, tmp_path / "new", original=real_files / "ReLU.zip")
    path = export_agent(agent, tmp_path / "new.zip", original=real_files / "mlp.zip")
    assert_close(load_agent(path), agent, 0)


def test_nothing_is_overwritten_or_dropped_unasked(real_files, tmp_path):
    agent, path = load_agent(real_files / "mlp.zip"), tmp_path / "new.zip"
    path.write_text("kept")
    with refused("exists"):
        export_agent(agent, path)
    broken = agent.replace(params=jax.tree.map(lambda x: np.full(x.shape, np.nan), agent.params))
    for unfit, reason in [(agent.intervene("fc", abs), "interventions"), (broken, "NaN")]:
        with refused(reason):
            export_agent(unfit, path, overwrite=True)
    assert path.read_text() == "kept"
    assert_close(load_agent(export_agent(agent, path, overwrite=True)), agent, 0)
    (tmp_path / "new_vecnormalize.pkl").touch()
    with refused("would be taken for the statistics"):
        export_agent(agent, path, overwrite=True)


def test_a_damaged_copy_of_the_original_is_found_and_can_be_dropped(real_files, tmp_path):
    folder = save_agent(load_agent(real_files / "mlp.zip"), tmp_path)
    (folder / "original/checkpoint").write_text("damaged")
    with refused("'original' is damaged"):
        load_agent(folder)
    shutil.rmtree(folder / "original")
    assert load_agent(folder).origin is None
