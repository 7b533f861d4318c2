"""Makes files.zip: checkpoints that the real libraries wrote, and what PyTorch computes from them.

It needs torch, stable-baselines3 and safetensors. The IMPALA and ManiSkill networks are defined
here from those projects' layouts, since neither ships its network as a library.
"""

import importlib.metadata
import json
import tempfile
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import safetensors.torch
import stable_baselines3 as sb3
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

IMAGE = spaces.Box(0, 255, (44, 52, 3), np.uint8)
VECTOR = spaces.Box(-1, 1, (4,), np.float32)
UNEVEN = spaces.Box(np.float32([-1, -2]), np.float32([1, 2]))
MOVES, FORCES = spaces.Discrete(3), spaces.Box(-1, 1, (2,), np.float32)
NARROW = {"features_extractor_kwargs": {"features_dim": 8}}


class Noise(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        observations.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(np.sum(action)), False, False, {}


class OwnExtractor(NatureCNN):
    pass


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv0, self.conv1 = (nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))

    def forward(self, x):
        return x + self.conv1(self.conv0(x.relu()).relu())


class Block(nn.Module):
    def __init__(self, inputs, channels):
        super().__init__()
        self.conv, self.res_block0 = nn.Conv2d(inputs, channels, 3, padding=1), Residual(channels)

    def forward(self, x):
        return self.res_block0(nn.functional.max_pool2d(self.conv(x), 3, 2, 1))


class Impala(nn.Module):
    def __init__(self):
        super().__init__()
        trunk = Block(3, 2), Block(2, 3), nn.Flatten(), nn.ReLU(), nn.Linear(12, 6), nn.ReLU()
        self.network, self.actor, self.critic = (
            nn.Sequential(*trunk),
            nn.Linear(6, 5),
            nn.Linear(6, 1),
        )

    def forward(self, frames):
        h = self.network(frames.permute(0, 3, 1, 2) / 255)
        return {"logits": self.actor(h), "value": self.critic(h)[:, 0]}


class ManiSkill(nn.Module):
    def __init__(self, body):
        super().__init__()
        maps = []
        for shape in ((3, 4, 8, 4), (4, 5, 4, 2), (5, 6, 3, 1)):
            maps += [nn.Conv2d(*shape), nn.ReLU()]
        dense = nn.Sequential(nn.Linear(6 * 4 * 4, 8), nn.ReLU())
        extractors = {"rgb": nn.Sequential(nn.Sequential(*maps, nn.Flatten()), dense)}
        extractors |= {"state": nn.Linear(body, 8)} if body else {}
        self.feature_net = nn.ModuleDict({"extractors": nn.ModuleDict(extractors)})
        self.critic, self.actor_mean = (
            nn.Sequential(nn.Linear(8 * len(extractors), 7), nn.ReLU(), nn.Linear(7, outputs))
            for outputs in (1, 2)
        )
        self.actor_logstd = nn.Parameter(torch.zeros(1, 2))

    def forward(self, observation):
        parts = observation if isinstance(observation, dict) else {"image": observation}
        extractors = self.feature_net["extractors"]
        h = extractors["rgb"](parts["image"].permute(0, 3, 1, 2) / 255)
        if "body" in parts:
            h = torch.cat([h, extractors["state"](parts["body"])], dim=1)
        mean = self.actor_mean(h)
        std = self.actor_logstd.exp().expand_as(mean)
        return {"mean": mean, "std": std, "value": self.critic(h)[:, 0]}


def coarse(module):
    """Weights of two values each, which compress well and are exact in half precision."""
    for weight in module.parameters():
        scale = 2.0 ** round(np.log2(1.5 / np.sqrt(weight[0].numel()))) if weight.ndim > 1 else 0.25
        weight.data = scale * (2.0 * torch.randint(2, weight.shape) - 1)
    return module


def each(function, tree):
    return {k: function(v) for k, v in tree.items()} if isinstance(tree, dict) else function(tree)


def examples(space):
    """Three observations. Images are blocky, to compress."""
    if isinstance(space, spaces.Dict):
        return each(examples, space.spaces)
    space.seed(1)
    batch = np.stack([space.sample() for _ in range(3)])
    if batch.ndim < 4:
        return batch
    rows, columns = (np.arange(n) // 3 for n in batch.shape[1:3])
    return batch[:, rows][:, :, columns]


def record(name, observation, outputs):
    parts = observation if isinstance(observation, dict) else {"": observation}
    EXPECTED.update({f"{name}|observation|{key}": part for key, part in parts.items()})
    EXPECTED.update({f"{name}|output|{key}": x.detach().numpy() for key, x in outputs.items()})


def archive(name, policy, observations, actions, algorithm=sb3.PPO, trained=False, **options):
    env = DummyVecEnv([lambda: Noise(observations, actions)])
    env = VecNormalize(env) if name == "normalized" else env
    steps = {"n_steps": 64} if algorithm in (sb3.PPO, sb3.A2C) else {}
    sde = {"use_sde": True} if name == "sde" else {}
    model = algorithm(policy, env, policy_kwargs=options, seed=0, **steps, **sde)
    model.learn(128) if trained else coarse(model.policy)
    model.save(FOLDER / f"{name}.zip")
    return model


def supported(name, policy, observations, *arguments, **options):
    network = archive(name, policy, observations, *arguments, **options).policy
    observation = examples(observations)
    given = network.obs_to_tensor(observation)[0]
    found = network.get_distribution(given).distribution
    outputs = {"value": network.predict_values(given)[:, 0]}
    gaussian = isinstance(found, torch.distributions.Normal)
    outputs |= {"mean": found.loc, "std": found.scale} if gaussian else {"logits": found.logits}
    if name == "cnn-floats":
        observation = observation.transpose(0, 2, 3, 1)
    record(f"{name}.zip", observation, outputs)


def stable_baselines():
    small = {"net_arch": [5, 4]}
    supported("mlp", "MlpPolicy", VECTOR, MOVES, trained=True, **small)
    supported("mlp-default", "MlpPolicy", VECTOR, FORCES)
    supported("a2c", "MlpPolicy", VECTOR, FORCES, sb3.A2C, True, net_arch={"pi": [5], "vf": [3, 4]})
    supported("linear", "MlpPolicy", spaces.Box(-1, 1, (2, 3)), MOVES, net_arch=[])
    supported("mlp-pixels", "MlpPolicy", spaces.Box(0, 255, (6, 5, 3), np.uint8), MOVES, **small)
    supported("mlp-symbols", "MlpPolicy", spaces.Box(0, 3, (6, 5, 3), np.uint8), MOVES, **small)
    for activation in (nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU):
        supported(
            activation.__name__, "MlpPolicy", VECTOR, MOVES, activation_fn=activation, **small
        )
    supported("cnn", "CnnPolicy", IMAGE, MOVES, **NARROW)
    unshared = {"share_features_extractor": False, "activation_fn": nn.ReLU}
    supported("cnn-unshared", "CnnPolicy", IMAGE, FORCES, **NARROW, **unshared, **small)
    floats = spaces.Box(0, 1, (1, 36, 44), np.float32)
    supported(
        "cnn-floats",
        "CnnPolicy",
        floats,
        MOVES,
        normalize_images=False,
        features_extractor_kwargs={"features_dim": 8},
    )
    parts = spaces.Dict([("speed", VECTOR), ("image", IMAGE), ("body", UNEVEN)])
    narrow = {"features_extractor_kwargs": {"cnn_output_dim": 8}}
    supported("multi", "MultiInputPolicy", parts, FORCES, **narrow, **small)
    vectors = spaces.Dict([("speed", VECTOR), ("body", UNEVEN)])
    supported("multi-vectors", "MultiInputPolicy", vectors, MOVES, **small)

    archive("normalized", "MlpPolicy", VECTOR, MOVES, trained=True, **small)
    archive("dqn", "MlpPolicy", VECTOR, MOVES, sb3.DQN, **small)
    archive("sde", "MlpPolicy", VECTOR, FORCES, **small)
    archive("heads", "MlpPolicy", VECTOR, spaces.MultiDiscrete([2, 3]), **small)
    archive("cells", "MlpPolicy", spaces.Discrete(4), MOVES, **small)
    archive("softsign", "MlpPolicy", VECTOR, MOVES, activation_fn=nn.Softsign, **small)
    archive("custom", "CnnPolicy", IMAGE, MOVES, features_extractor_class=OwnExtractor, **NARROW)


def state_dicts():
    def saved(name, module, observation, save=torch.save, state=None):
        save(state or module.state_dict(), FOLDER / name)
        record(name, observation, module(each(torch.tensor, observation)))

    def legacy(state, path):
        torch.save(state, path, _use_new_zipfile_serialization=False)

    impala, frames = coarse(Impala()), examples(spaces.Box(0, 255, (8, 8, 3), np.uint8))
    optimizer = torch.optim.Adam(impala.parameters(), lr=0)
    impala(torch.tensor(frames))["value"].sum().backward()
    optimizer.step()
    both = {"model_state_dict": impala.state_dict(), "optimizer_state_dict": optimizer.state_dict()}
    compiled, parallel = torch.compile(impala), nn.DataParallel(impala)
    halves = {key: tensor.bfloat16() for key, tensor in impala.state_dict().items()}
    safe = safetensors.torch.save_file
    saved("impala.pt", impala, frames, state=both)
    saved("legacy.pt", impala, frames, legacy, both)
    saved("parallel.pt", impala, frames, state=parallel.state_dict())
    saved("compiled.pt", impala, frames, state=compiled.state_dict())
    saved("impala.safetensors", impala, frames, lambda s, path: safe(s, path, {"format": "pt"}))
    saved("bfloat16.safetensors", impala, frames, safe, halves)
    impala.network = torch.compile(impala.network)
    torch.save(impala.state_dict(), FOLDER / "trunk-compiled.pt")
    impala.network = impala.network._orig_mod
    record("trunk-compiled.pt", frames, impala(torch.tensor(frames)))

    image = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    saved("maniskill.pt", coarse(ManiSkill(4)), examples(spaces.Dict(image=image, body=VECTOR)))
    saved("maniskill-rgb.safetensors", coarse(ManiSkill(0)), examples(image), safe)


if __name__ == "__main__":
    torch.manual_seed(0)
    EXPECTED = {}
    with tempfile.TemporaryDirectory() as folder:
        FOLDER = Path(folder)
        stable_baselines()
        state_dicts()
        np.savez(FOLDER / "expected.npz", **EXPECTED)
        libraries = ("torch", "stable-baselines3", "safetensors", "gymnasium")
        versions = {name: importlib.metadata.version(name) for name in libraries}
        (FOLDER / "versions.json").write_text(json.dumps(versions))
        with zipfile.ZipFile(Path(__file__).with_name("files.zip"), "w", zipfile.ZIP_LZMA) as files:
            for path in sorted(FOLDER.iterdir()):
                files.write(path, path.name)
