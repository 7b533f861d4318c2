"""RecurrentPPO and CleanRL's LSTM agent, against their own libraries and back into them."""

import jax
import numpy as np
import pytest

import gmjax
from gmjax import export_agent, load_agent, save_agent
from tests.agents.fuzz import parts_of, zipped
from tests.agents.helpers import assert_close, refused
from tests.agents.stable_baselines_models import (
    FORCES,
    MOVES,
    VECTOR,
    assert_predicts,
    assert_same_distribution,
    examples,
    image,
    make_model,
    sb3,
    scrambled,
    spaces,
    torch,
)
from tests.agents.torch_models import Atari

contrib = pytest.importorskip("sb3_contrib")
nn, slow = torch.nn, pytest.mark.slow

# For each step, which of two environments begin an episode.
STARTS = np.array([[1, 1], [0, 0], [0, 0], [0, 1], [1, 0], [0, 0]], bool)
NO_CRITIC_LSTM = {"enable_critic_lstm": False}
SHARED_LSTM = {"shared_lstm": True} | NO_CRITIC_LSTM
APART = {"share_features_extractor": False}
PARTS = spaces.Dict({"at": spaces.Discrete(3), "eye": image(36, 40, 1), "speed": VECTOR})
SMALL_CNNS = {"features_extractor_kwargs": {"cnn_output_dim": 3}}
LAYOUTS = {
    "default": (VECTOR, MOVES, {}),
    "stacked": (VECTOR, FORCES, {"n_lstm_layers": 2, "lstm_kwargs": {"dropout": 0.5}}),
    "shared": (VECTOR, spaces.MultiDiscrete([2, 3]), SHARED_LSTM | {"net_arch": []}),
    "no bias": (
        spaces.Dict({"at": spaces.Discrete(3), "speed": VECTOR}),
        spaces.MultiBinary(2),
        NO_CRITIC_LSTM
        | {"lstm_kwargs": {"bias": False}, "activation_fn": nn.ELU}
        | {"net_arch": {"pi": [3], "vf": [4, 2]}},
    ),
    "images apart": (PARTS, MOVES, APART | SMALL_CNNS | {"net_arch": [3, 4, 5]}),
    "cnn": (image(36, 44, 3), MOVES, {"cnn": True, "net_arch": [], "n_lstm_layers": 2}),
    "cnn apart": (image(1, 36, 36), MOVES, APART | NO_CRITIC_LSTM | {"cnn": True}),
    "flat image": (image(5, 4, 3), MOVES, APART),
    "squashed sde": (VECTOR, FORCES, {"use_sde": True, "squash_output": True}),
    "normalized": (VECTOR, FORCES, {"normalize": {"clip_obs": 1.0}}),
}


def layouts(*quick):
    return [name if name in quick else pytest.param(name, marks=slow) for name in LAYOUTS]


def recurrent(space=VECTOR, actions=MOVES, **options):
    return make_model("RecurrentPPO", space, actions, lstm_hidden_size=7, **options)


def saved(model, folder):
    model.save(folder / "model.zip")
    if statistics := model.get_vec_normalize_env():
        statistics.save(folder / "model_vecnormalize.pkl")
    return folder / "model.zip"


def episodes_in(space):
    drawn = examples(space, STARTS.size)
    return jax.tree.map(lambda x: x.reshape(*STARTS.T.shape, *x.shape[1:]), drawn)


def begun(memory, initial, starts):
    return jax.tree.map(lambda x, first: np.where(starts[:, None, None], first, x), memory, initial)


@torch.no_grad()
def assert_steps_like(agent, model, space, statistics=None):
    """Each side carries its own memory. The library resets it, from `STARTS`."""
    policy, episodes, memory = model.policy, episodes_in(space), agent.initial_memory
    states, predicted = None, None
    policy.set_training_mode(False)
    for step, starts in enumerate(STARTS):
        raw = jax.tree.map(lambda x, step=step: x[:, step], episodes)
        ours, value, memory = agent.step(raw, begun(memory, agent.initial_memory, starts))
        seen = statistics.normalize_obs(raw) if statistics else raw
        given, flags = policy.obs_to_tensor(seen)[0], torch.tensor(starts).float()
        if states is None:
            ones = (torch.ones(policy.lstm_hidden_state_shape).repeat(1, 2, 1),) * 2
            states = contrib.common.recurrent.type_aliases.RNNStates(ones, ones)
        theirs = policy.get_distribution(given, states.pi, flags)[0].distribution
        assert_same_distribution(ours, theirs)
        _, their_value, _, states = policy(given, states, flags)
        np.testing.assert_allclose(value, their_value[:, 0], atol=1e-4)
        assert_close(memory["actor"], [x.numpy().swapaxes(0, 1) for x in states.pi], 1e-4)
        action, predicted = model.predict(seen, predicted, starts, deterministic=True)
        assert_predicts(ours, model, action)


@pytest.mark.parametrize("layout", layouts("stacked", "shared", "no bias", "images apart"))
def test_a_file_acts_as_in_its_library_across_episode_ends(tmp_path, layout):
    space, actions, options = LAYOUTS[layout]
    model = recurrent(space, actions, **options)
    agent = load_agent(saved(model, tmp_path))
    assert_steps_like(agent, model, space, model.get_vec_normalize_env())


@pytest.mark.parametrize("layout", layouts("default"))
def test_a_live_model_acts_as_in_its_library_and_goes_back(tmp_path, layout):
    space, actions, options = LAYOUTS[layout]
    model = recurrent(space, actions, **options)
    agent, statistics = gmjax.wrap_torch(model), model.get_vec_normalize_env()
    assert_steps_like(agent, model, space, statistics)
    read = load_agent(saved(model, tmp_path)).sites
    ending = ("features", "lstm", "actor1", "pre", "fc")
    assert [agent.sites.get(site) for site in ending] == [read.get(site) for site in ending]
    changed = scrambled(agent)
    back = contrib.RecurrentPPO.load(export_agent(changed, tmp_path / "new.zip"), device="cpu")
    assert_steps_like(changed, back, space, statistics)


@pytest.mark.parametrize("layout", layouts("normalized"))
def test_a_changed_agent_is_stored_and_goes_back_into_its_library(tmp_path, layout):
    space, actions, options = LAYOUTS[layout]
    model = recurrent(space, actions, **options)
    agent = scrambled(load_agent(saved(model, tmp_path)))
    stored = load_agent(save_agent(agent, tmp_path / "agent"))
    assert stored.network == agent.network
    back = contrib.RecurrentPPO.load(export_agent(stored, tmp_path / "new.zip"), device="cpu")
    if statistics := model.get_vec_normalize_env():
        file = tmp_path / "new_vecnormalize.pkl"
        statistics = sb3.common.vec_env.VecNormalize.load(file, statistics.venv)
    assert_steps_like(agent, back, space, statistics)


@pytest.mark.parametrize(
    ("net_arch", "sites", "retrained"),
    [
        ([], {"pre": 4, "fc": 7}, ("actor_lstm1_input", "actor_lstm1_hidden")),
        ([3], {"features": 4, "pre": 7, "fc": 3}, ("actor1",)),
        ([3, 5, 2], {"features": 4, "lstm": 7, "actor1": 3, "pre": 5, "fc": 2}, ("actor3",)),
    ],
)
def test_the_sites_and_the_layers_after_them(tmp_path, net_arch, sites, retrained):
    agent = load_agent(saved(recurrent(actions=FORCES, net_arch=net_arch), tmp_path))
    assert agent.network.site_names == ("input", *sites)
    assert {site: agent.sites[site][0] for site in sites} == sites
    assert agent.readout_layers("fc") == ("policy", "log_std")
    assert agent.readout_layers("pre") == (*retrained, "policy", "log_std")
    assert set(retrained) < agent.params.keys()


def test_the_memory_joins_at_the_lstm_and_an_intervention_there_leaves_it(tmp_path):
    agent, x = load_agent(saved(recurrent(), tmp_path)), examples(VECTOR, 2)
    blank = begun(agent.initial_memory, agent.initial_memory, STARTS[0])
    seen = x, agent.step(x, blank)[2]
    before, after = (agent.encode_sites(one, ("features", "lstm")) for one in ((x, blank), seen))
    assert np.array_equal(before["features"], after["features"])
    assert not np.allclose(before["lstm"], after["lstm"], atol=0.01)
    read = jax.vmap(agent.readout("features"))(after["features"], agent.context(seen))
    assert_close(read.logits, agent.policy(seen).logits)
    policy, _, memory = agent.intervene("lstm", lambda h: 0 * h).step(*seen)
    assert_close(policy.logits[0], policy.logits[1])
    assert_close(memory, agent.step(*seen)[2])
    h = agent.reinitialized(jax.random.key(0)).step(*seen)[2]["actor"][0]
    assert np.isfinite(h).all() and not np.allclose(h, memory["actor"][0], atol=0.01)


@pytest.mark.parametrize("option", [{"bidirectional": True}, {"proj_size": 3}], ids=str)
def test_an_lstm_that_the_library_cannot_run_is_refused(tmp_path, option):
    with refused(f"LSTM was made with {next(iter(option))}"):
        load_agent(saved(recurrent(lstm_kwargs=option), tmp_path))


def test_refusals_name_the_cause(tmp_path):
    model = recurrent()
    parts, state = parts_of(saved(model, tmp_path).read_bytes()), model.policy.state_dict()
    torch.save(state, bare := tmp_path / "policy.pth")
    with refused("Load the whole zip"):
        load_agent(bare)
    for name in ("lstm_actor.weight_hh_l0", "lstm_critic.bias_ih_l0"):
        torch.save({key: x for key, x in state.items() if key != name}, bare)
        (tmp_path / "model.zip").write_bytes(zipped(parts | {"policy.pth": bare.read_bytes()}))
        with refused(f"lacks the tensor '{name}'"):
            load_agent(tmp_path / "model.zip")
    model.policy._predict = lambda *arguments, **options: None
    with refused("own `_predict`.*observations, memory"):
        gmjax.wrap_torch(model)


class AtariLstm(Atari):
    """The layers and names of `ppo_atari_lstm.py`."""

    def __init__(self):
        super().__init__(channels=1)
        self.lstm, self.actor, self.critic = nn.LSTM(8, 6), nn.Linear(6, 3), nn.Linear(6, 1)

    @torch.no_grad()
    def forward(self, episodes):
        frames = torch.tensor(episodes).transpose(0, 1)
        h, _ = self.lstm(torch.stack([self.network(x / 255.0) for x in frames]))
        return self.actor(h).transpose(0, 1).numpy(), self.critic(h[0])[:, 0].numpy()


def test_cleanrls_lstm_agent_loads_and_goes_back(tmp_path):
    module, episodes = AtariLstm(), episodes_in(image(1, 84, 84))
    # A saved state has the size of the memory, and is no normalizer for that.
    torch.save({"agent": module.state_dict(), "h": torch.ones(1, 1, 6)}, tmp_path / "model.pt")
    agent, (logits, first_value) = load_agent(tmp_path / "model.pt"), module(episodes)
    assert agent.card["recipe"]["layout"] == "CleanRL ppo_atari_lstm"
    assert_close(agent.unroll(episodes).logits, logits)
    blank = begun(agent.initial_memory, agent.initial_memory, STARTS[0])
    assert_close(agent.value((episodes[:, 0], blank)), first_value)
    changed = scrambled(agent)
    module.load_state_dict(torch.load(export_agent(changed, tmp_path / "new.pt"))["agent"])
    assert_close(changed.unroll(episodes).logits, module(episodes)[0])


def test_another_recurrent_state_dict_is_sent_to_wrap_torch(tmp_path):
    module = Atari()
    module.gru = nn.GRU(8, 8)
    torch.save(module.state_dict(), tmp_path / "model.pt")
    with refused(r"recurrent agent \('gru.*wrap_torch\(.*memory="):
        load_agent(tmp_path / "model.pt")
