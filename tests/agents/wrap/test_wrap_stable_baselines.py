import operator
import pickle

import jax
import numpy as np
import pytest

import gmjax
from tests.agents.helpers import assert_close, refused

sb3 = pytest.importorskip("stable_baselines3")
gymnasium, torch = pytest.importorskip("gymnasium"), pytest.importorskip("torch")
spaces, vec_env, slow = gymnasium.spaces, sb3.common.vec_env, pytest.mark.slow

VECTOR = spaces.Box(-5, 5, (4,))
IMAGE = spaces.Box(0, 255, (7, 6, 3), np.uint8)
BOX = spaces.Box(np.float32([-2, 0]), np.float32([2, 1]))
THREE = spaces.Discrete(3)
PARTS = {
    "place": spaces.Discrete(5),
    "it's": spaces.MultiDiscrete([2, 3]),
    "flags": spaces.MultiBinary(2),
    "matrix": spaces.Box(-1, 1, (4, 4), np.float64),
}


class Noise(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Extractor(sb3.common.torch_layers.BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)
        self.cnn = torch.nn.Sequential(
            torch.nn.Conv2d(3, 4, 2), torch.nn.ReLU(), torch.nn.Flatten()
        )
        self.linear = torch.nn.Sequential(torch.nn.Linear(120, 8), torch.nn.ReLU())

    def forward(self, x):
        return self.linear(self.cnn(x))


def model_of(algorithm, env, sde=False, **policy):
    options = {} if algorithm in ("PPO", "A2C") else {"buffer_size": 10}
    kind = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    options |= {
        "policy_kwargs": {"net_arch": [6, 5]} | policy,
        **({"use_sde": True} if sde else {}),
    }
    library = sb3 if hasattr(sb3, algorithm) else pytest.importorskip("sb3_contrib")
    model = getattr(library, algorithm)(kind, env, seed=0, device="cpu", **options)
    for parameter in model.policy.parameters():
        torch.nn.init.normal_(parameter, 0, 0.3)
    return model


def batch_from(space):
    return jax.tree.map(lambda *rows: np.stack(rows), *(space.sample() for _ in range(6)))


@pytest.mark.parametrize(
    ("algorithm", "observations", "actions", "options"),
    [
        ("A2C", spaces.Dict(PARTS), spaces.MultiDiscrete([2, 3]), {}),
        ("DQN", VECTOR, THREE, {}),
        ("SAC", VECTOR, BOX, {}),
        pytest.param("SAC", VECTOR, BOX, {"sde": True}, marks=slow),
        pytest.param("PPO", VECTOR, BOX, {"sde": True, "squash_output": True}, marks=slow),
        pytest.param("PPO", VECTOR, BOX, {"sde": True, "use_expln": True}, marks=slow),
        pytest.param("PPO", VECTOR, BOX, {"share_features_extractor": False}, marks=slow),
        pytest.param("PPO", spaces.Discrete(5), spaces.MultiBinary(2), {}, marks=slow),
    ],
)
def test_a_live_model_acts_as_it_predicts(algorithm, observations, actions, options):
    model = model_of(algorithm, Noise(observations, actions), **options)
    agent, batch = gmjax.wrap_torch(model), batch_from(observations)
    policy, predicted = agent.policy(batch), model.predict(batch, deterministic=True)[0]
    mode = np.clip(policy.mode(), BOX.low, BOX.high) if actions is BOX else policy.mode()
    assert_close(mode, predicted)
    assert [agent.sites[site] for site in ("pre", "fc")] == [(6,), (5,)]
    assert agent.temperature == (1 if algorithm == "DQN" else None)
    tensors = model.policy.obs_to_tensor(batch)[0]
    with torch.no_grad():
        if algorithm == "DQN":
            assert_close(policy.logits, model.q_net(tensors).numpy())
        elif algorithm == "SAC":
            action, log_prob = model.actor.action_log_prob(tensors)
            stretch = np.log((BOX.high - BOX.low) / 2).sum()
            found = policy.log_prob(model.policy.unscale_action(action.numpy()))
            assert_close(found + stretch, log_prob.numpy(), 2e-3)
        else:
            assert_close(agent.value(batch), model.policy.predict_values(tensors)[:, 0].numpy())


def test_a_custom_extractor_takes_images_in_either_layout():
    model = model_of("PPO", Noise(IMAGE, THREE), features_extractor_class=Extractor, net_arch=[])
    agent, frames = gmjax.wrap_torch(model), batch_from(IMAGE)
    sites = {"input": (7, 6, 3), "features_extractor.cnn.1": (6, 5, 4), "pre": (120,), "fc": (8,)}
    assert agent.sites == sites
    policy = model.policy.get_distribution(model.policy.obs_to_tensor(frames)[0]).distribution
    for batch in (frames, frames.transpose(0, 3, 1, 2)):
        assert_close(agent.policy(batch).probs, policy.probs.detach().numpy())
        assert_close(agent.encode(batch, "input"), frames, 0)
    # The critic shares the extractor, so it feels an intervention too.
    silenced = agent.intervene("fc", lambda h: 0 * h).value(frames)
    assert_close(silenced, np.full(6, model.policy.value_net.bias.item()))


def test_vec_normalize_is_part_of_the_agent(tmp_path):
    env = vec_env.VecNormalize(vec_env.DummyVecEnv([lambda: Noise(VECTOR, BOX)]), clip_obs=1.2)
    model = model_of("A2C", env).learn(10)
    agent, batch = gmjax.wrap_torch(model), batch_from(VECTOR)
    seen = model.policy.obs_to_tensor(env.normalize_obs(batch))[0]
    assert_close(
        agent.policy(batch).mean, model.policy.get_distribution(seen).mode().detach().numpy()
    )
    model.save(tmp_path / "model")
    with refused("trained under VecNormalize"):
        gmjax.wrap_torch(sb3.A2C.load(tmp_path / "model"))
    unpickled = pickle.loads(pickle.dumps(env))
    again = gmjax.wrap_torch(sb3.A2C.load(tmp_path / "model"), normalize=unpickled)
    assert_close(again.policy(batch).mean, agent.policy(batch).mean)


def test_another_policy_is_refused_by_its_full_name():
    contrib = pytest.importorskip("sb3_contrib")
    with refused(r"sb3_contrib\.common\.maskable\.policies\.MaskableActorCriticPolicy"):
        gmjax.wrap_torch(contrib.MaskablePPO("MlpPolicy", Noise(VECTOR, THREE)))


@pytest.mark.parametrize("algorithm", ["TD3", pytest.param("DDPG", marks=slow)])
def test_a_deterministic_actor_gets_a_std_from_its_box(algorithm):
    model, batch = model_of(algorithm, Noise(VECTOR, BOX)), batch_from(VECTOR)
    agent = gmjax.wrap_torch(model)
    assert_close(agent.policy(batch), (model.predict(batch)[0], np.tile([0.2, 0.05], (6, 1))))
    assert agent.is_deterministic
    assert [agent.sites[site] for site in ("pre", "fc")] == [(6,), (5,)]


@pytest.mark.parametrize(
    ("algorithm", "actions"), [("QRDQN", THREE), pytest.param("TQC", BOX, marks=slow)]
)
def test_a_model_of_quantiles_acts_as_it_predicts(algorithm, actions):
    model, batch = model_of(algorithm, Noise(VECTOR, actions), n_quantiles=4), batch_from(VECTOR)
    agent = gmjax.wrap_torch(model)
    assert_close(agent.policy(batch).mode(), model.predict(batch, deterministic=True)[0])
    assert agent.is_deterministic == (algorithm == "QRDQN")
    if algorithm == "QRDQN":
        q = model.quantile_net(torch.tensor(batch)).mean(1).detach().numpy()
        assert_close(agent.policy(batch).logits, q)


@pytest.mark.parametrize(
    "actions", [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 3], start=[0, 1])]
)
def test_actions_that_do_not_start_at_0_are_refused(actions):
    with refused("actions start at .*1.*which Stable-Baselines3 ignores"):
        gmjax.wrap_torch(model_of("A2C", Noise(VECTOR, actions)))


class Joining(sb3.common.torch_layers.BaseFeaturesExtractor):
    def __init__(self, space):
        super().__init__(space, 8)

    def forward(self, x):
        return torch.cat([*x.values()], 1)


@slow
def test_an_extractor_gets_the_keys_in_the_order_of_the_space():
    space = spaces.Dict([("state", VECTOR), ("goal", VECTOR)])
    model = model_of("SAC", Noise(space, BOX), features_extractor_class=Joining)
    batch = {key: batch_from(VECTOR) for key in ("state", "goal")}
    found = gmjax.wrap_torch(model).policy(batch).mode()
    assert_close(found, model.predict(batch, deterministic=True)[0])


def subclassed(owner, **methods):
    owner.__class__ = type("Own", (type(owner),), methods)


def masking_rarely(policy, obs, deterministic=False):
    """On observations that no test draws."""
    chosen = policy.get_distribution(obs)
    logits = chosen.distribution.logits - 1e8 * (obs[:, :3] == 1.25)
    actions = chosen.proba_distribution(logits).get_actions(deterministic)
    return actions, policy.predict_values(obs), chosen.log_prob(actions)


@pytest.mark.parametrize(
    ("algorithm", "owner", "method", "own"),
    [
        ("PPO", "policy", "forward", masking_rarely),
        ("PPO", "policy", "_predict", lambda p, x, deterministic: p(x, deterministic=True)[0]),
        ("DQN", "policy.q_net", "_predict", lambda q, x, deterministic: q(x).argmin(1)),
        ("DQN", "policy", "predict", lambda *given: (0, None)),
        ("PPO", "policy.action_dist", "sample", lambda chosen: chosen.mode()),
    ],
)
def test_a_subclass_that_chooses_its_own_actions_is_refused(algorithm, owner, method, own):
    model = model_of(algorithm, Noise(VECTOR, THREE))
    subclassed(operator.attrgetter(owner)(model), **{method: own})
    with refused(f"other actions in its own `{method}` of Own; pass call="):
        gmjax.wrap_torch(model)


@pytest.mark.parametrize(
    ("algorithm", "actions"),
    [("PPO", THREE), pytest.param("A2C", BOX, marks=slow), pytest.param("SAC", BOX, marks=slow)],
)
def test_a_subclass_that_only_passes_the_call_on_is_taken(algorithm, actions):
    model, batch = model_of(algorithm, Noise(VECTOR, actions)), batch_from(VECTOR)
    parent = type(model.policy)
    subclassed(model.policy, forward=lambda *given, **more: parent.forward(*given, **more))
    mode = gmjax.wrap_torch(model.policy).policy(batch).mode()
    mode = np.clip(mode, BOX.low, BOX.high) if actions is BOX else mode
    assert_close(mode, model.predict(batch, deterministic=True)[0])


@slow
def test_an_actor_critic_with_a_squashing_distribution_acts_through_its_tanh():
    model, batch = model_of("PPO", Noise(VECTOR, spaces.Box(-1, 1, (2,)))), batch_from(VECTOR)
    model.policy.action_dist = sb3.common.distributions.SquashedDiagGaussianDistribution(2)
    found = gmjax.wrap_torch(model).policy(batch).mode()
    assert_close(found, model.predict(batch, deterministic=True)[0])
