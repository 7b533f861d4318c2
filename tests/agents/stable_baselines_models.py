"""Tiny models of the real Stable-Baselines3, and a comparison with what they compute."""

import jax
import numpy as np
import pytest

from tests.agents.helpers import assert_close

sb3 = pytest.importorskip("stable_baselines3")
torch = pytest.importorskip("torch")
gym = pytest.importorskip("gymnasium")
spaces = gym.spaces

VECTOR = spaces.Box(-5, 5, (4,), np.float32)
MOVES = spaces.Discrete(3)
FORCES = spaces.Box(np.float32([-1, 0]), np.float32([3, 0.5]))


def image(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        self.sample = observations.sample
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.sample(), {}

    def step(self, action):
        return self.sample(), 1.0, False, False, {}


def examples(space, n=6):
    space.seed(1)
    drawn = [space.sample() for _ in range(n)]
    if isinstance(space, spaces.Dict):
        return {key: np.stack([parts[key] for parts in drawn]) for key in space}
    return np.stack(drawn)


def make_model(algorithm, observations=VECTOR, actions=MOVES, cnn=False, normalize=None, **options):
    """With `normalize`, the options of VecNormalize or False, it has also taken some steps."""
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    env = DummyVecEnv([lambda: Noise(observations, actions)])
    env = VecNormalize(env, **normalize) if isinstance(normalize, dict) else env
    policy = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"
    settings = {"PPO": {"n_steps": 8, "batch_size": 8, "n_epochs": 1}, "A2C": {}, "TRPO": {}}
    settings["RecurrentPPO"] = settings["PPO"]
    settings = settings.get(algorithm, {"buffer_size": 16})
    settings |= {"use_sde": True} if options.pop("use_sde", False) else {}
    options = {"net_arch": [5, 4]} | options
    options |= {"ortho_init": False} if algorithm in ("PPO", "RecurrentPPO", "A2C") else {}
    options |= {"features_extractor_kwargs": {"features_dim": 6}} if cnn else {}
    library = sb3 if hasattr(sb3, algorithm) else pytest.importorskip("sb3_contrib")
    policy = "CnnPolicy" if cnn else policy
    policy = policy.replace("Policy", "LstmPolicy") if algorithm == "RecurrentPPO" else policy
    model = getattr(library, algorithm)(
        policy, env, policy_kwargs=options, seed=0, device="cpu", **settings
    )
    if normalize is not None:
        model.learn(8)
    for weight in model.policy.parameters():  # so that no bias or log-std is zero or uniform
        fan_in = weight[0].numel() if weight.ndim > 1 else 4
        weight.data.normal_(0, 1.4 / fan_in**0.5)
    return model


@torch.no_grad()
def assert_acts_like(agent, model, observations, seen=None):
    """`seen` is what the model gets, if a wrapper changes the observations."""
    seen = observations if seen is None else seen
    policy, given = agent.policy(observations), model.policy.obs_to_tensor(seen)[0]
    if isinstance(model, sb3.TD3):
        assert agent.is_deterministic and not agent.has_value
    elif isinstance(model, sb3.DQN) or hasattr(model, "quantile_net"):
        q = model.q_net(given) if isinstance(model, sb3.DQN) else model.quantile_net(given).mean(1)
        q = q.numpy()
        assert_close(policy.logits * agent.card["temperature"], q, 1e-4)
        assert_close(agent.value(observations), q.max(1), 1e-4)
    else:
        if hasattr(model, "actor"):
            model.actor(given)
            theirs = model.actor.action_dist.distribution
            assert not agent.has_value
        else:
            theirs = model.policy.get_distribution(given).distribution
            value = model.policy.predict_values(given)[:, 0].numpy()
            assert_close(agent.value(observations), value, 1e-4)
        assert_same_distribution(policy, theirs)
    assert_predicts(policy, model, model.predict(seen, deterministic=True)[0])


def assert_same_distribution(policy, theirs):
    if isinstance(theirs, torch.distributions.Normal):
        assert_close(policy.mean, theirs.loc.numpy(), 1e-4)
        np.testing.assert_allclose(policy.std, theirs.scale.numpy(), rtol=1e-4)
    elif isinstance(theirs, torch.distributions.Bernoulli):
        assert_close(policy.probs[:, 1::2], theirs.probs.numpy(), 1e-4)
    else:
        choices = theirs if isinstance(theirs, list) else [theirs]
        assert_close(policy.log_probs, np.hstack([x.logits.numpy() for x in choices]), 1e-4)


def assert_predicts(policy, model, predicted):
    action, space = np.asarray(policy.mode()), model.action_space
    if isinstance(space, spaces.Box) and not model.policy.squash_output:
        action = np.clip(action, space.low.ravel(), space.high.ravel())
    np.testing.assert_allclose(action, predicted.reshape(action.shape), atol=1e-4)


def scrambled(agent):
    """As a repair leaves it: other weights in the same network."""
    rng = np.random.default_rng(0)
    change = lambda x: np.asarray(x) * rng.uniform(0.5, 1.5, x.shape).astype(x.dtype)  # noqa: E731
    return agent.replace(params=jax.tree.map(change, agent.params))
