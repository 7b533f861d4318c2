"""Agents with memory: wrapped, stored, unrolled and played."""

import flax.linen as linen
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

import gmjax

torch = pytest.importorskip("torch")
nn = torch.nn
EPISODES = np.random.default_rng(0).normal(size=(3, 6, 4)).astype(np.float32)


class Core(nn.Module):
    def __init__(self, core):
        super().__init__()
        self.trunk, self.core = nn.Sequential(nn.Linear(4, 5), nn.Tanh()), core
        self.actor, self.critic = nn.Linear(6, 3), nn.Linear(6, 1)

    def forward(self, x, memory):
        if isinstance(self.core, nn.RNNBase):
            by_layer = jax.tree.map(lambda x: x.transpose(0, 1).contiguous(), memory)
            h, by_layer = self.core(self.trunk(x)[None], by_layer)
            h, memory = h[0], jax.tree.map(lambda x: x.transpose(0, 1), by_layer)
        else:
            memory = self.core(self.trunk(x), memory)
            h = jax.tree.leaves(memory)[0]
        return self.actor(h), self.critic(h), memory


CORES = {
    "LSTMCell": (lambda: nn.LSTMCell(5, 6), (np.full(6, 0.5), np.zeros(6))),
    "GRUCell": (lambda: nn.GRUCell(5, 6), np.linspace(-1, 1, 6)),
    "two LSTM layers": (lambda: nn.LSTM(5, 6, 2), (np.zeros((2, 6)), np.ones((2, 6)))),
    "GRU": (lambda: nn.GRU(5, 6), np.zeros((1, 6))),
}


def in_torch(module, memory, episodes):
    memory = jax.tree.map(lambda x: torch.tensor(np.stack([x] * len(episodes))).float(), memory)
    found = []
    for step in torch.tensor(episodes).unbind(1):
        logits, *_, memory = module(step, memory)
        found.append(logits.detach().numpy())
    return np.stack(found, axis=1)


@pytest.mark.parametrize("core", CORES)
def test_pytorch_cores_unroll_as_in_pytorch_and_are_stored(core, tmp_path):
    make, memory = CORES[core]
    module = Core(make())
    agent = gmjax.wrap_torch(module, observation=EPISODES[0, 0], memory=memory)
    expected = in_torch(module, memory, EPISODES)
    assert agent.sites["fc"][-1] == 6 and agent.observation_spec.shape == (4,)
    for one in (agent, gmjax.load_agent(gmjax.save_agent(agent, tmp_path / "agent"))):
        np.testing.assert_allclose(one.unroll(EPISODES).logits, expected, atol=1e-5)
    assert not np.allclose(agent.reinitialized(jax.random.key(0)).unroll(EPISODES).logits, expected)


class Recalling(nn.Module):
    """The network of the MiniGrid agent in the reference data."""

    def __init__(self):
        super().__init__()
        bag = nn.ModuleDict({"embedding": nn.Embedding(27, 128)})
        layers = [nn.Conv2d(128, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()]
        more = [nn.Conv2d(128, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()]
        self.image_conv, self.memory_rnn = (
            nn.ModuleList([bag, *layers, *more]),
            nn.LSTMCell(128, 128),
        )
        self.actor, self.critic = (
            nn.Sequential(nn.Linear(128, 64), nn.Tanh(), nn.Linear(64, n)) for n in (7, 1)
        )

    def forward(self, image, memory):
        bag, *layers = self.image_conv
        x = bag.embedding(image.long() + torch.tensor([0, 9, 18])).sum(3).permute(0, 3, 1, 2)
        for layer in layers:
            x = layer(x)
        memory = self.memory_rnn(x.amax((2, 3)), memory)
        return self.actor(memory[0]), self.critic(memory[0]), memory


def real_agent(reference_data):
    saved = torch.load(reference_data / "memory" / "minigrid-memory.pt", weights_only=True)
    state = {k.removeprefix("model."): x for k, x in saved["model_state_dict"].items()}
    module, frame = Recalling().eval(), np.zeros((7, 7, 3), np.uint8)
    assert not module.load_state_dict(state, strict=False).missing_keys
    return gmjax.wrap_torch(module, observation=frame, memory=(np.zeros(128),) * 2)


def test_a_real_lstm_agent_agrees_with_its_reference_values(reference_data):
    agent = real_agent(reference_data)
    expected = np.load(reference_data / "memory" / "minigrid-memory-expected.npz")
    for version in ("", "_swapped"):
        found = log_softmax(agent.unroll(expected[f"obs{version}"]).logits, axis=-1)
        np.testing.assert_allclose(found, expected[f"log_probs{version}"], atol=1e-4)


class Linen(linen.Module):
    @linen.compact
    def __call__(self, x, memory):
        memory, h = linen.LSTMCell(6, name="core")(memory, linen.Dense(5, name="trunk")(x))
        return linen.Dense(3)(h), memory


@pytest.mark.parametrize("batched", [True, False])
def test_a_flax_module_unrolls_and_its_fisher_is_that_of_the_definition(batched):
    module, first = Linen(), (np.zeros(6, np.float32), np.ones(6, np.float32))
    params = module.init(jax.random.key(0), EPISODES[0, 0], first)
    options = {"observation": EPISODES[0, 0], "sites": ["trunk", "core"], "batched": batched}
    agent = gmjax.wrap_module(module, params, memory=first, **options)
    memory = jax.tree.map(lambda x: np.stack([x] * 3), first)
    for step, logits in enumerate(agent.unroll(EPISODES).logits.swapaxes(0, 1)):
        seen = EPISODES[:, step], memory
        expected, memory = module.apply(params, *seen)
        np.testing.assert_allclose(logits, expected, atol=1e-5)
    h, delta = agent.encode(seen, "core"), np.ones((3, 6), np.float32)
    p, moved = (
        np.exp(log_softmax(np.float64(expected), 1)),
        delta @ np.float64(params["params"]["Dense_0"]["kernel"]),
    )
    q = gmjax.kernels.fisher_q(agent.readout("core"), h, delta, agent.context(seen))
    np.testing.assert_allclose(q, (p * moved**2).sum(1) - (p * moved).sum(1) ** 2, rtol=1e-4)


def counting_agent(env):
    """It turns every third step, by a count that only its memory holds."""

    def encoder(params, frames, count):
        return frames.mean((1, 2)) * params + count, count + 1

    def readout(params, h):
        return (
            9 * jax.nn.one_hot(jnp.where(jnp.round(h[:, 0]) % 3 == 0, 5, 7), 15) + 1e-3 * h[:, :1]
        )

    return gmjax.wrap_functions(
        encoder, readout, jnp.float32(1e-4), env.observation_spec, memory=np.zeros(1)
    )


def test_episodes_carry_the_memory_while_others_end_and_are_dropped():
    env = gmjax.make("attribute-maze")
    agent, bank = counting_agent(env), gmjax.make_bank(env, 150)
    played = gmjax.rollout(env, agent, bank, greedy=True, trajectories=True)
    time = np.arange(played.trajectories.actions.shape[1])
    expected = np.where(time < played.steps[:, None], np.where(time % 3 == 0, 5, 7), 0)
    assert np.array_equal(played.trajectories.actions, expected) and np.ptp(played.steps) > 30
    # It stands still against a wall and then moves on, which is no circle.
    assert np.array_equal(gmjax.rollout(env, agent, bank, greedy=True).steps, played.steps)
    with pytest.raises(gmjax.InputError, match="no histories"):
        gmjax.rollout(env, agent, gmjax.Bank.visited(env, played).states)
    with pytest.raises(gmjax.InputError, match="has memory, so give it"):
        agent.policy(bank.observations())


class Hoarding(Core):
    def forward(self, x, memory):
        self.kept = getattr(self, "kept", 0) + x.new_ones(1)
        return super().forward(x + self.kept, memory)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (Core, {}, "Give its initial state as `memory`"),
        (Core, {"memory": np.zeros(7)}, "Check `memory`"),
        (Core, {"memory": np.full(6, np.nan)}, "finite numbers"),
        (
            Core,
            {"memory": np.zeros(6), "call": lambda m, x, h: m(x, h)[:2]},
            "returns one of shapes",
        ),
        (Hoarding, {"memory": np.zeros(6)}, "attribute 'kept'"),
    ],
)
def test_refusals_name_the_cause(kind, options, message):
    module = kind(nn.GRUCell(5, 6))
    with pytest.raises(gmjax.InputError, match=message):
        gmjax.wrap_torch(module, observation=EPISODES[0, 0], **options)
    assert not hasattr(module, "kept")


@pytest.mark.slow
def test_the_real_agent_keeps_its_cue(reference_data):
    minigrid = pytest.importorskip("minigrid.core.world_object")
    import gymnasium
    from minigrid.wrappers import ImgObsWrapper

    def stage(env, rng, split):
        env.unwrapped.agent_pos, env.unwrapped.agent_dir = np.array((1, 3)), 0

    def swap(env):
        task = env.unwrapped
        other = minigrid.Key if task.grid.get(1, 2).type == "ball" else minigrid.Ball
        task.grid.set(1, 2, other("green"))
        task.success_pos, task.failure_pos = task.failure_pos, task.success_pos

    env = gmjax.from_gymnasium(
        lambda: ImgObsWrapper(gymnasium.make("MiniGrid-MemoryS7-v0", max_steps=50)),
        stage=stage,
        edits=[gmjax.envs.Edit("cue", "goal", "The cue changes.", swap)],
    )
    sizes = gmjax.Sizes(states=96, untrained=1)
    found = gmjax.diagnose(env, real_agent(reference_data), questions="memory", sizes=sizes)
    assert (found.verdict.memory, found.verdict.memory_use) == ("keeps", "used")


def test_a_memory_that_is_mixed_up_or_not_carried_does_not_pass_in_silence():
    module, first = Core(nn.LSTMCell(5, 6)), (np.zeros(6), np.zeros(6))

    def wrapped(call, memory=first):
        return gmjax.wrap_torch(module, observation=EPISODES[0, 0], memory=memory, call=call)

    with pytest.raises(gmjax.InputError, match="dictionaries"):
        wrapped(lambda m, x, s: m(x, (s["h"], s["c"])), dict(zip("hc", first, strict=True)))
    with pytest.warns(UserWarning, match="never reads"):
        wrapped(lambda m, x, s: m(x, None))
    with pytest.warns(UserWarning, match="old memory"):
        wrapped(lambda m, x, s: (m(x, s)[0], s))
