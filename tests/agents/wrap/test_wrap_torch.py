import copy

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import kernels
from gmjax.agents.wrap.checking import check_conversion
from gmjax.agents.wrap.live import load_live
from tests.agents.helpers import assert_close, refused
from tests.toy import Corridor

torch = pytest.importorskip("torch")
nn, F, D = torch.nn, torch.nn.functional, torch.distributions

VECTOR = np.zeros(4)
BATCH = np.random.default_rng(1).normal(size=(3, 4)).astype(np.float32)
FRAMES = np.random.default_rng(2).integers(256, size=(3, 9, 8, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Body(nn.Module):
    """A module whose `forward` is `body(self, x)`."""

    def __init__(self, body, **layers):
        super().__init__()
        self.body = body
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.body(self, x)


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))


def numbers(tree):
    return jax.tree.map(lambda x: x.detach().numpy(), tree)


def pixels(frames):
    return torch.as_tensor(frames).permute(0, 3, 1, 2) / 255


def actor_critic(net, x):
    h = net.hidden(net.block(net.stem(x)).flatten(1)).relu_()
    return D.Categorical(logits=net.actor(h)), net.critic(h)


@pytest.fixture(scope="module")
def convolutional():
    torch.manual_seed(0)
    norm = nn.BatchNorm2d(4)
    norm.running_mean += 0.1
    norm.running_var *= 0.2
    net = Body(
        actor_critic,
        stem=nn.Sequential(
            nn.Conv2d(3, 4, 3, padding=1), norm, nn.ReLU(True), nn.MaxPool2d(3, 2, 1)
        ),
        block=Body(lambda block, x: x + block.inner(x.relu()), inner=nn.Conv2d(4, 4, 3, padding=1)),
        hidden=nn.Linear(80, 16),
        actor=nn.Linear(16, 3),
        critic=nn.Linear(16, 1),
    ).eval()
    return net, gmjax.wrap_torch(net, observation=FRAMES[0], call=lambda net, x: net(pixels(x)))


def test_a_convolutional_network_is_split_at_its_layers(convolutional):
    net, agent = convolutional
    assert list(agent.sites.items()) == [
        ("input", (9, 8, 3)),
        ("stem", (5, 4, 4)),
        ("block", (5, 4, 4)),
        ("pre", (80,)),
        ("fc", (16,)),
    ]
    policy, value = net(pixels(FRAMES))
    assert_close(agent.act(FRAMES), numbers((policy.logits, value[:, 0])))
    maps = numbers(net.stem(pixels(FRAMES)).permute(0, 2, 3, 1))
    assert_close(agent.encode_sites(FRAMES, ["input", "stem"]), {"input": FRAMES, "stem": maps})
    assert agent.params.keys() == net.state_dict().keys() - {"stem.1.num_batches_tracked"}
    assert_close(agent.network.state_dict(agent.params), numbers(dict(net.state_dict())), 0)
    assert not net.stem._forward_hooks


def test_an_intervention_on_a_channel_is_what_a_hook_does(convolutional):
    net, agent = convolutional
    with net.stem.register_forward_hook(lambda *call: call[2].index_fill(1, torch.tensor(2), 1)):
        policy, value = net(pixels(FRAMES))
    changed = agent.intervene("stem", lambda h: h.at[..., 2].set(1))
    assert_close(changed.act(FRAMES), numbers((policy.logits, value[:, 0])))


def test_the_fisher_at_the_pixels_is_that_of_autograd(convolutional):
    net, agent = convolutional
    exact, delta = copy.deepcopy(net).double(), np.random.default_rng(0).normal(size=FRAMES.shape)
    logits, change = numbers(
        torch.autograd.functional.jvp(
            lambda x: exact(pixels(x))[0].logits, torch.tensor(1.0 * FRAMES), torch.tensor(delta)
        )
    )
    q = np.sum(np.exp(logits) * change**2, axis=-1)
    found = kernels.fisher_q(agent.readout("input"), np.float32(FRAMES), np.float32(delta))
    assert_close(found, q, 1e-3)


def test_untrained_copies_start_as_pytorchs_do(convolutional):
    net, agent = convolutional
    assert agent.can_rewire
    assert set(agent.readout_layers("fc")) == {"actor.weight", "actor.bias"}
    assert "stem.1.running_mean" not in agent.readout_layers("input")
    fresh = agent.reinitialized(jax.random.key(0))
    assert fresh.params["stem.1.running_var"].tolist() == [1] * 4
    assert fresh.params["hidden.weight"].std() == pytest.approx(net.hidden.weight.std().item(), 0.1)
    check_conversion(fresh, FRAMES)


def test_named_sites_are_seen_before_an_operation_in_place():
    net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(inplace=True), nn.Linear(6, 3))
    agent = gmjax.wrap_torch(net, observation=torch.zeros(4), sites={"a": "0", "b": "2:in"})
    before = numbers(net[0](torch.tensor(BATCH)))
    with torch.no_grad():
        net[0].weight += 1  # training goes on, and the agent has its own copy
    assert_close(agent.encode(BATCH, "a"), before)
    assert_close(agent.encode(BATCH, "b"), np.maximum(before, 0))
    assert (before < 0).any()
    assert not agent.has_value


def on_maps(net, x):
    return [
        *(layer(x) for layer in net.layers),
        *(
            F.pad(x, (1, 2, 0, 1), mode)
            for mode in ("constant", "reflect", "replicate", "circular")
        ),
        F.max_pool2d(x, 2, ceil_mode=True),
        F.max_pool2d(x, (3, 2), (2, 1), (1, 0), (1, 2)),
        F.max_pool1d(x.flatten(2), 3),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        F.avg_pool2d(x, 2, divisor_override=3),
        F.adaptive_avg_pool2d(x, (3, 4)),
        F.adaptive_avg_pool2d(x, 1),
        F.adaptive_max_pool2d(x, (3, 2)),
        F.interpolate(x, scale_factor=1.5),
        F.interpolate(x, (4, 9), mode="bilinear"),
        F.interpolate(x, (9, 4), mode="bilinear", align_corners=True),
        net.line(x.flatten(2)),
    ]


def on_vectors(net, x):
    a, b = x.flatten(2).chunk(2, 1)
    changed, index = a.clone(), a.argmax(-1)
    changed[:, 0], changed[..., 1:3] = b[:, 1], 2
    changed[b > 0] = 0
    names = "elu selu celu gelu silu mish softplus softsign leaky_relu relu6 hardswish hardsigmoid"
    return [
        *(getattr(F, name)(a) for name in f"{names} logsigmoid glu normalize".split()),
        *(getattr(a, name)(-1) for name in ("sum", "mean", "amax", "var", "std", "logsumexp")),
        *(
            a.softmax(-1),
            a.log_softmax(1),
            a.cumsum(1),
            a.max(1).values,
            a.min(-1)[0],
            a.norm(dim=1),
        ),
        *(F.gelu(a, approximate="tanh"), a.clamp(-1, 1), a.abs().log1p(), a**3, 2 - a, a // 2),
        *(
            torch.where(a > b, a, b),
            a.masked_fill(b < 0, 1),
            torch.minimum(a, b),
            a.flip(1),
            changed,
        ),
        *(a.gather(2, index[..., None]), a[:, [1, 0]], a.repeat(1, 2, 1), torch.stack([a, b], 1)),
        *(F.one_hot(index, 42).float(), net.table(index), torch.einsum("nik,njk->nij", a, b)),
        *(net.norm(a), net.encoder(x.flatten(2).mT + torch.arange(4)), net.slope(a)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("operations", [on_maps, on_vectors])
def test_operations_and_their_derivatives_agree_with_pytorch(operations):
    def each(net, x):
        return [result.flatten(1) for result in operations(net, net.first(x))]

    layers = [
        nn.Conv2d(4, 2, 3, stride=2),
        nn.Conv2d(4, 2, (2, 3), padding=(1, 0), dilation=2, groups=2, bias=False),
        nn.Conv2d(4, 2, 3, padding="same"),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2d(4, affine=True),
        nn.LayerNorm([7, 6]),
    ]
    net = Body(
        lambda net, x: torch.cat(each(net, x), 1),
        first=nn.Identity(),
        layers=nn.ModuleList(layers),
        line=nn.Conv1d(4, 2, 3),
        table=nn.Embedding(42, 2),
        norm=nn.RMSNorm(42),
        slope=nn.PReLU(2),
        encoder=nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ).eval()
    for parameter in net.parameters():
        nn.init.normal_(parameter, 0, 0.5)
    x, delta = torch.randn(2, 2, 4, 7, 6)
    agent = gmjax.wrap_torch(net, observation=x[0], sites="first")
    found = jax.jit(lambda *given: jax.jvp(agent.policy, *given))(*numbers(((x,), (delta,))))
    net, x, delta = net.double(), x.double(), delta.double()
    sides = [numbers(each(net, x + step * delta)) for step in (0, 1e-7, -1e-7)]
    ends = np.cumsum([part.shape[1] for part in sides[0]])[:-1]
    values, slopes = (np.split(np.asarray(p.logits), ends, axis=1) for p in found)
    for index, (middle, above, below) in enumerate(zip(*sides, strict=True)):
        close = {"rtol": 1e-4, "atol": 1e-4, "err_msg": f"operation {index}"}
        np.testing.assert_allclose(values[index], middle, **close)
        np.testing.assert_allclose(slopes[index], (above - below) / 2e-7, **close)


def test_a_dictionary_with_a_mask_and_masked_probabilities():
    def masked(net, x):
        return D.Categorical(probs=net.mlp(x["state"]).softmax(-1) * x["mask"])

    net, batch = Body(masked, mlp=mlp()), {"state": BATCH, "mask": np.eye(3) == 0}
    agent = gmjax.wrap_torch(net, observation=jax.tree.map(lambda x: x[0], batch))
    assert agent.sites == {"input": (4,), "pre": (6,), "fc": (5,)}
    assert_close(agent.policy(batch).probs, numbers(net(jax.tree.map(torch.tensor, batch)).probs))
    h = agent.encode(batch)
    assert (kernels.fisher_q(agent.readout(), h, h, agent.context(batch)) > 0).all()


def squashed(x):
    return D.TransformedDistribution(D.Independent(D.Normal(x, x.exp()), 1), D.TanhTransform())


@pytest.mark.parametrize(
    ("make", "action"),
    [(squashed, [0.3, -0.2, 0.5]), (lambda x: D.Independent(D.Bernoulli(logits=x), 1), [1, 0, 1])],
)
def test_pytorchs_distributions(make, action):
    net, actions = mlp(), np.array([action] * 3)
    agent = gmjax.wrap_torch(net, observation=VECTOR, call=lambda net, x: make(net(x)))
    expected = make(net(torch.tensor(BATCH))).log_prob(torch.tensor(actions).float())
    assert_close(agent.policy(BATCH).log_prob(actions), numbers(expected))


def counting(net, x):
    net.norm.running_mean += x.mean(0)
    return net.norm(x)


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lambda: nn.Linear, {}, "not the class Linear"),
        (mlp, {"observation": np.zeros(7)}, r"for shape \(1, 7\) failed"),
        (mlp, {"observation": None}, "observation must be one observation"),
        (mlp, {"temperature": 0}, "above 0"),
        (mlp, {"call": lambda net, x: D.Beta(x, x)}, r"Beta \(torch.distributions.beta.Beta\)"),
        (lambda: mlp().double(), {}, "call module.float"),
        (lambda: nn.Sequential(nn.GRUCell(4, 3)), {}, r"recurrent \(0 is a GRUCell\)"),
        (lambda: mlp().append(nn.BatchNorm1d(3)), {}, "BatchNorm '5' is in training mode"),
        (lambda: mlp().append(Body(lambda _, x: x.lgamma())), {}, "layer '5' .* aten.lgamma"),
    ],
)
def test_a_mistake_is_named(make, options, reason):
    with refused(reason):
        gmjax.wrap_torch(make(), **{"observation": VECTOR} | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (mlp, {"call": lambda net, x: net(x if x.max() > 1 else -x)}, "branches on a tensor"),
        (mlp, {"sites": "7"}, "Unknown layer '7'.*0, 1, 2, 3, 4"),
        (mlp, {"call": lambda net, x: net(x - x.mean(0))}, "does not give PyTorch's logits"),
        (lambda: mlp().append(nn.Dropout()), {}, "layer '5' .* draws random numbers"),
        (lambda: mlp().append(nn.Softmax(-1)), {}, "probabilities, not logits"),
        (lambda: Body(counting, norm=nn.BatchNorm1d(4).eval()), {}, "buffer 'norm.running_mean'"),
        (lambda: Body(lambda n, x: n.a(n.a(x)), a=nn.Linear(4, 4)), {"sites": "a"}, "runs 2 times"),
        (lambda: Body(lambda n, x: x + n.a(x), a=nn.Linear(4, 4)), {"sites": "a"}, "skip conn"),
    ],
)
def test_what_cannot_be_converted_is_refused(make, options, reason):
    with refused(reason):
        gmjax.wrap_torch(make(), observation=VECTOR, **options)


def test_real_observations_show_what_random_ones_do_not():
    net = Body(lambda net, x: net.mlp(x) * torch.where(x.max() > 1000, 2, 1), mlp=mlp())
    agent = load_live(lambda: net, jax.ShapeDtypeStruct((4,), jnp.float32), "mine")
    check_conversion(agent.intervene("fc", jnp.zeros_like), BATCH)
    with refused("agent 'mine' does not give PyTorch's logits"):
        check_conversion(agent, np.vstack([BATCH, np.full((1, 4), 2000, np.float32)]))
    assert load_live(agent, None) is agent
    with refused("gives a dict"):
        load_live({}, None)


def test_a_saved_agent_loads_as_the_same_program(convolutional, tmp_path):
    net, agent = convolutional
    loaded = gmjax.load_agent(gmjax.save_agent(agent, tmp_path / "agent"))
    assert loaded.network == agent.network
    assert_close(loaded.network.state_dict(loaded.params), numbers(dict(net.state_dict())), 0)


@pytest.mark.slow
def test_tokens_with_a_padding_mask():
    def attending(net, tokens):
        return net.head(net.encoder(net.table(tokens), src_key_padding_mask=tokens == 7).mean(1))

    encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    net = Body(attending, table=nn.Embedding(8, 4), encoder=encoder, head=nn.Linear(4, 3)).eval()
    tokens = np.array([[1, 5, 7], [6, 2, 3], [4, 7, 7]])
    agent = gmjax.wrap_torch(net, observation=tokens[0])
    assert_close(agent.policy(tokens).logits, numbers(net(torch.tensor(tokens))))


@pytest.mark.slow
def test_a_planted_module_is_diagnosed_and_rewired():
    """It follows the decoy alone, though its first layer keeps the goal."""
    net, env = mlp(), Corridor()
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.zero_()
        net[0].weight[:2, :2] = net[2].weight[:2, :2] = 2 * torch.eye(2)
        net[4].weight[:, 1] = torch.tensor([-6, 0, 6])
    agent = gmjax.wrap_torch(net, observation=env.observation_spec)
    sizes = gmjax.Sizes(untrained=1, cloning_frames=1000, cloning_rate=0.02, dagger_rounds=0)
    result = gmjax.diagnose(env, agent, sizes=sizes, progress=False)
    assert result.verdict.misgeneralizes
    assert result.headline["rewired_reach"] > 0.9
