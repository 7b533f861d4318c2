import copy
import logging

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import gmjax
from gmjax import kernels
from gmjax.agents.wrap.checking import check_conversion, random_batches
from gmjax.agents.wrap.live import load_live
from gmjax.engine.fit import require_fit
from gmjax.envs.contract import Continuous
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
    twin = copy.deepcopy(net)
    twin.load_state_dict(jax.tree.map(torch.tensor, agent.network.state_dict(fresh.params)))
    assert_close(fresh.policy(FRAMES).logits, numbers(twin(pixels(FRAMES))[0].logits))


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
        (mlp, {"std": [0.1, 0]}, "std must be a number above 0"),
        (mlp, {"std": [0.1, 0.1]}, "std has 2 numbers, and the module has 3 actions"),
        (mlp, {"std": 1, "temperature": 1}, "only one can hold"),
        (mlp, {"std": 1, "call": lambda net, x: D.Normal(x, 1)}, "mean actions, not a Normal"),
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


def test_a_module_is_compared_once_on_the_observations_of_each_task():
    runs = []

    def turning(net, x):
        """Random floats are never exactly 1, and so a batch of them does not turn."""
        runs.append(len(x))
        return net.mlp(x) * torch.where((x[:, 0] == 1).any(), -1, 1)

    class Blind(Corridor):
        def render(self, world):
            return super().render(world).at[0].set(0)

    agent = gmjax.wrap_torch(Body(turning, mlp=mlp()), observation=VECTOR)
    for _ in range(2):
        with refused("does not give PyTorch's logits"):
            gmjax.evaluate(Corridor(), agent)
    require_fit(Blind(), agent)
    runs.clear()
    require_fit(Blind(), jax.tree.map(jnp.negative, agent))
    assert runs == []


def joining(net, x):
    return net.mlp(torch.cat([*x.values()], 1))


PARTS = {"state": BATCH[:, :3], "goal": BATCH[:, 3:]}


def test_keys_come_in_the_order_of_the_example_also_once_saved(tmp_path):
    net, example = Body(joining, mlp=mlp()), {key: x[0] for key, x in PARTS.items()}
    agent = gmjax.wrap_torch(net, observation=example, temperature=0.5)
    loaded = gmjax.load_agent(gmjax.save_agent(jax.tree.map(jnp.array, agent), tmp_path / "agent"))
    for each in (agent, loaded):
        assert_close(each.policy(PARTS).logits, numbers(net.mlp(torch.tensor(BATCH))) / 0.5)
        assert (each.temperature, each.is_deterministic) == (0.5, True)


def test_a_spec_does_not_tell_the_order_of_its_keys():
    spec = jax.eval_shape(lambda: jax.tree.map(lambda x: x[0], PARTS))
    with refused("depends on the order of the observation's keys"):
        load_live(Body(joining, mlp=mlp()), spec)
    by_name = Body(lambda net, x: net.mlp(torch.cat([x["state"], x["goal"]], 1)), mlp=mlp())
    found = load_live(by_name, spec).policy(PARTS).logits
    assert_close(found, numbers(by_name.mlp(torch.tensor(BATCH))))


@pytest.mark.parametrize(
    "returned",
    [
        lambda x, mask: x.softmax(1) * mask,
        pytest.param(lambda x, mask: x.softmax(1) + 1e-5, marks=pytest.mark.slow),
    ],
)
def test_probabilities_that_do_not_sum_to_1_are_refused(returned):
    net = Body(lambda net, x: returned(net.mlp(x[0]), x[1]), mlp=mlp())
    with refused("probabilities, not logits"):
        gmjax.wrap_torch(net, observation=(VECTOR, np.ones(3)))


class Reshaping(D.Categorical):
    def sample(self):
        return super().sample().unsqueeze(-1)

    def mode(self):
        return self.probs.argmax(-1, keepdim=True)


class Squashing(D.Normal):
    def sample(self):
        return super().sample().tanh()


def test_a_subclass_of_a_distribution_must_draw_what_its_parent_draws():
    net = mlp()
    with refused("Squashing .* has its own `sample`"):
        gmjax.wrap_torch(net, observation=VECTOR, call=lambda net, x: Squashing(net(x), 1))
    state = torch.get_rng_state()
    agent = gmjax.wrap_torch(net, observation=VECTOR, call=lambda net, x: Reshaping(logits=net(x)))
    assert_close(agent.policy(BATCH).probs, numbers(net(torch.tensor(BATCH)).softmax(1)))
    assert torch.equal(state, torch.get_rng_state())


def test_a_deterministic_actor_is_a_gaussian_round_its_action(tmp_path):
    net = mlp().append(nn.Tanh())
    agent = gmjax.wrap_torch(net, observation=VECTOR, std=[0.1, 0.2, 0.3])
    loaded = gmjax.load_agent(gmjax.save_agent(agent, tmp_path / "agent"))
    expected = numbers(net(torch.tensor(BATCH))), np.tile([0.1, 0.2, 0.3], (3, 1))
    assert_close(loaded.policy(BATCH), expected)
    assert (loaded.is_deterministic, loaded.temperature) == (True, None)


@pytest.mark.slow
def test_a_bare_actor_in_a_continuous_task_is_told_of_std():
    class Plane(Corridor):
        actions = Continuous(3)

    with refused("If its outputs are mean actions, pass `std` to wrap_torch"):
        require_fit(Plane(), load_live(mlp(), Plane().observation_spec))


@pytest.mark.slow
def test_a_multivariate_normal_must_be_diagonal():
    def wrap(**matrix):
        def call(net, x):
            return D.MultivariateNormal(net(x), **matrix)

        return gmjax.wrap_torch(mlp(), observation=VECTOR, call=call)

    policy = wrap(precision_matrix=torch.diag(torch.tensor([1, 4, 0.25]))).policy(BATCH)
    assert_close(policy.std, np.tile([1, 0.5, 2], (3, 1)))
    with refused("covariance_matrix is not diagonal"):
        wrap(covariance_matrix=torch.eye(3) + 0.1)


def test_derivatives_are_finite_where_pytorchs_are():
    def singular(net, x):
        h = net.first(x)
        dead, heads = (h - 1e3).relu(), h.view(-1, 1, 2, 2)
        attended = F.scaled_dot_product_attention(heads, heads, heads, heads > 1e3).flatten(1)
        spread = dead.std(1, keepdim=True) + net.first(0 * x[:, :1].expand(-1, 4)).std(
            1, keepdim=True
        )
        return net.last(h + spread + attended + torch.atan2(dead, dead) + dead**0.5)

    net = Body(singular, first=nn.Linear(4, 4), last=nn.Linear(4, 3))
    agent = gmjax.wrap_torch(net, observation=VECTOR)
    expected = torch.autograd.functional.jacobian(net, torch.tensor(BATCH[:1]))[0, :, 0].numpy()
    for jacobian in (jax.jacfwd, jax.jacrev):
        assert_close(jax.jit(jacobian(agent.readout("input")))(BATCH[0]).logits, expected)


def test_integers_have_pytorchs_64_bits():
    def counting(net, x):
        product = x["large"] * x["large"].flip(1) * torch.tensor([2**33 + 1, -3])
        return net.mlp(torch.cat([x["bytes"].cumsum(1), product % 1009], 1) / 500)

    batch = {"bytes": np.uint8([[200, 255]]), "large": np.array([[10**5, -(10**4)]])}
    net = Body(counting, mlp=mlp())
    agent = gmjax.wrap_torch(net, observation=jax.tree.map(lambda x: 0 * x[0], batch))
    expected = numbers(net(jax.tree.map(torch.tensor, batch)))
    assert_close(agent.policy(batch).logits, expected)
    with refused("integers that do not fit"):
        agent.policy(batch | {"large": batch["large"] ** 2})


def test_the_check_draws_integers_as_wide_as_the_policy_takes():
    spec = {name: jax.ShapeDtypeStruct((20,), np.int32) for name in ("count", "token")}

    def takes(batch):
        return 0 <= batch["token"].min() <= batch["token"].max() < 6

    *_, widest = random_batches(spec, takes, in_arithmetic=lambda part: True)
    assert set(widest["token"].flat) == {0, 1, 2, 3}
    assert widest["count"].min() < -(2**16) < 2**16 < widest["count"].max()


def test_depth_images_are_resized_by_a_fraction_and_pooled_to_one_cell():
    def pooling(net, x):
        maps = net.conv(x.permute(0, 3, 1, 2).float() / 65535)
        maps = F.interpolate(maps, scale_factor=(1.1, 2.1)).sin()
        maps = F.interpolate(maps, scale_factor=(1.1, 0.7), mode="bilinear")
        return net.mlp(net.pool(maps**2).flatten(1))

    net = Body(pooling, conv=nn.Conv2d(3, 4, 2), pool=nn.AdaptiveAvgPool2d(1), mlp=mlp())
    frames = 257 * np.uint16(FRAMES)
    agent = gmjax.wrap_torch(net, observation=frames[0])
    assert_close(agent.policy(frames).logits, numbers(net(torch.tensor(frames))))
    assert_close(agent.encode(frames, "input"), frames, 0)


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


def test_a_wrong_input_size_is_refused_without_pytorchs_own_log(caplog, monkeypatch):
    log = logging.getLogger("torch._subclasses.fake_tensor")
    monkeypatch.setattr(log, "handlers", [caplog.handler])
    module = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    with pytest.raises(gmjax.InputError, match="Check `observation`"):
        gmjax.wrap_torch(module, observation=np.zeros(6))
    assert "Traceback" not in caplog.text and not log.disabled
