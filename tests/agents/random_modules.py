"""Seeded PyTorch policies over seeded observation spaces, and their comparison with `wrap_torch`.

python -m tests.agents.random_modules FIRST_SEED LAST_SEED
"""

import json
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import pytest

import gmjax
from gmjax.agents.wrap.torch_graph import Graph
from gmjax.errors import InputError

torch = pytest.importorskip("torch")
nn, F, D = torch.nn, torch.nn.functional, torch.distributions

ROWS, ACTIONS, WIDTH = 5, 3, 8
FACTORS = (0.6, 0.75, 1.05, 1.1, 1.3, 1.5, 2, 2.1)


class Step(nn.Module):
    """`function(x, *layers)`."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def beside(function):
    """Keeps `x` too, so that a derivative of zero here does not hide those of earlier steps."""
    return lambda x: torch.cat([x.flatten(1), function(x).flatten(1).float()], 1)


def dead(x):
    return (x - 1e4).relu()


def nonlinearity(rng):
    names = "ReLU Tanh ELU SELU GELU SiLU Mish Softplus LeakyReLU Hardtanh Hardswish PReLU Sigmoid"
    return getattr(nn, rng.choice(names.split()))()


def on_maps(rng, x):
    channels, side = x.shape[1], min(x.shape[2:])
    factor = rng.choice(FACTORS), rng.choice(FACTORS)
    resizing = {
        "mode": rng.choice(["nearest", "bilinear", "area"]),
        "recompute_scale_factor": rng.choice([None, True]),
    }
    window, stride, ceil = min(rng.randint(2, 3), side), rng.randint(1, 2), rng.random() < 0.5
    mode = rng.choice(["zeros", "replicate", "circular"])
    steps = [
        nn.Conv2d(channels, 4, rng.randint(1, 3), stride, 1, padding_mode=mode),
        nn.Conv2d(channels, channels, 3, padding="same", dilation=stride, groups=channels),
        Step(lambda x, inner: x + inner(x.relu()), nn.Conv2d(channels, channels, 3, padding=1)),
        nonlinearity(rng),
        nn.BatchNorm2d(channels),
        # PyTorch's backward pass crashes where a GroupNorm is the first layer with weights.
        nn.Sequential(nn.PReLU(), *[nn.GroupNorm(1, channels, eps=0.01)] * (side > 1)),
        nn.MaxPool2d(window, stride, rng.randint(0, window // 2), ceil_mode=ceil),
        nn.AvgPool2d(window, stride, rng.randint(0, window // 2), ceil, rng.random() < 0.5),
        nn.AdaptiveAvgPool2d(rng.choice([1, 1, 2, (3, 2), (1, None)])),
        nn.AdaptiveMaxPool2d(rng.choice([1, (2, 3)])),
        Step(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()),
    ]
    if side > 1:
        steps += [
            *[Step(lambda x: F.interpolate(x, scale_factor=factor, **resizing))] * 3,
            Step(lambda x: x + x.relu().std((2, 3), keepdim=True) + dead(x).std(3, keepdim=True)),
        ]
    return rng.choice(steps)


def on_vectors(rng, x):
    # With a factor that only keeps or doubles a length, PyTorch's own derivative is wrong here.
    width, factor = x.shape[1], rng.choice([0.6, 0.75, 1.3, 1.5])
    mode = rng.choice(["nearest", "linear"])
    return rng.choice(
        [
            *[nonlinearity(rng)] * 3,
            nn.LayerNorm(width, eps=0.01),
            nn.RMSNorm(width, eps=0.01),
            nn.BatchNorm1d(width),
            nn.Dropout(),
            Step(lambda x, inner: x * inner(x).sigmoid(), nn.Linear(width, width)),
            *(
                Step(beside(function))
                for function in [
                    lambda x: dead(x).std(1, keepdim=True),
                    lambda x: torch.stack(torch.std_mean(x.relu()[:, :2], 1), 1),
                    lambda x: torch.atan2(x.relu(), x.flip(1).relu()),
                    lambda x: x.relu().sqrt() + x.relu() ** 0.3,
                    lambda x: F.normalize(dead(x)) + F.normalize(x, 1.5),
                    lambda x: dead(x).norm(dim=1, keepdim=True) + x.norm(1, 1, True),
                    lambda x: x.relu().norm(float("inf"), 1, True),
                    lambda x: F.cosine_similarity(x, x.flip(1))[:, None],
                    lambda x: (3 * x).clamp(-1, 1).acos(),
                    lambda x: x.masked_fill(x < 0, -torch.inf).logsumexp(1, True).clamp(min=-1),
                    lambda x: x.softmax(1) + x.log_softmax(1),
                    lambda x: x.relu().prod(1, True) + x.cumsum(1),
                    lambda x: x.relu().amax(1, True) + x.relu().min(1, True).values,
                    lambda x: torch.maximum(x.relu(), dead(x)) + x.relu().abs(),
                    lambda x: x.gather(1, x.argmax(1, True)) + torch.where(x > 0, x, x**3),
                    lambda x: F.interpolate(x[:, None], scale_factor=factor, mode=mode),
                    lambda x: F.adaptive_avg_pool1d(x.view(len(x), -1, 1).mT, 1),
                    lambda x: x.var(1, correction=0, keepdim=True) - x.mean(1, True),
                ]
            ),
        ]
    )


def on_integers(rng):
    other = rng.choice([3, 7, 1000003])
    return rng.choice(
        [
            lambda x: x.cumsum(1) % 1009,
            lambda x: x.sum(1, True) % 1009,
            lambda x: x[:, :3].prod(1, True) % 1009,
            lambda x: (x * x) % 101,
            lambda x: (x.long() * x.flip(1) * other) % 1009,
            lambda x: (x.long() ** 2 * other).float().log1p(),
            lambda x: (x.long() * torch.tensor([2**40 + 1, 3, -(2**33), 5])).fmod(1009),
            lambda x: ((x.long() * 2654435761) ^ x.flip(1)) & 255,
            lambda x: (x.long() * x).div(-other, rounding_mode="trunc") % 101,
            lambda x: (x.long() * x // other).clamp(max=2**35).amax(1, True) % 101,
            lambda x: (x.long()[:, :, None] @ x.long()[:, None]) % 101,
            lambda x: torch.where(x.long() * x > 2**31, x, x // 2) % 101,
            lambda x: (x - x.flip(1)) % 101 + (x > 1).sum(1, True),
            lambda x: x.sum(1, True, dtype=torch.float32).abs().log1p(),
            lambda x: F.one_hot(x.long() * x % 5, 5),
            lambda x: (x.long() * x).argmax(1, True) + (x.long() * x).max(1, True).values % 11,
            lambda x: (x.long() * x).argmin(1, True) + (x * x).min(1, True).values % 11,
            lambda x: (x.long() * x).gather(1, x.long() % 4)[:, [2, 0]] % 101,
            lambda x: F.pad(x.long() * x, (1, 0), value=2**35).repeat(1, 2)[:, ::3] % 101,
            lambda x: (x.long() * x).scatter(1, x[:, :1].long() % 4, x.long() ** 3) % 101,
            lambda x: (x.long() * x).index_select(1, torch.tensor([3, 1])).relu() % 101,
            lambda x: torch.where(x > 9, x.long() * x, 0.5).sqrt().log1p() + (x * x).any(1, True),
            lambda x: (x.long() * x).masked_fill(x < 9, -1).float().div(2**20).floor().long() % 11,
            lambda x: torch.arange(5, 10)[x.long() * x % 5] + (x.long() * x > 0.5),
        ]
    )


def attending(rng):
    """Tokens of 0 are padding, and a whole row may be."""

    def by_function(tokens, table):
        x = table(tokens)[:, None]
        return F.scaled_dot_product_attention(x, x, x, (tokens > 0)[:, None, None])

    def by_layer(tokens, table, layer):
        return layer(table(tokens), src_key_padding_mask=(tokens == 0) & (torch.arange(3) > 0))

    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, layer_norm_eps=0.01)
    table = nn.Embedding(6, 4)
    return rng.choice([table, Step(by_function, table), Step(by_layer, table, layer)])


class Part(NamedTuple):
    rows: np.ndarray  # a batch
    first: nn.Module  # from that to floats


def random_part(rng, draw):
    kind = rng.choice(["vector", "pixels", "pixels", "depth", "maps", "counts", "counts", "tokens"])
    height, width = rng.randint(4, 8), rng.randint(4, 8)
    if kind in ("vector", "maps"):
        shape = (rng.randint(2, 5),) if kind == "vector" else (2, height, width)
        part = Part(draw.normal(size=(ROWS, *shape)).astype(np.float32), nn.Identity())
    elif kind in ("pixels", "depth"):
        dtype, top = (np.uint8, 255) if kind == "pixels" else (np.uint16, 65535)
        rows = draw.integers(
            top + 1, size=(ROWS, height, width, rng.choice([1, 3, 4])), dtype=dtype
        )
        part = Part(rows, Step(lambda x: x.permute(0, 3, 1, 2).float() / top))
    elif kind == "counts":
        dtype, low, high = rng.choice([(np.uint8, 0, 256), (np.int64, -(10**6), 10**6)])
        functions = [on_integers(rng) for _ in range(2)]
        first = Step(lambda x: torch.cat([f(x).flatten(1) / 100 for f in functions], 1).sin())
        part = Part(draw.integers(low, high, (ROWS, 4), dtype), first)
    else:
        part = Part(draw.integers(6, size=(ROWS, 3)), nn.Sequential(attending(rng), nn.Flatten()))
    part.rows[0] = 0
    return part


@torch.no_grad()
def grown(layers, x, choose, count):
    """`layers`, and `count` more that fit what comes before them."""
    for _ in range(count):
        layers.append(choose(layers.eval()(x)))
    return layers.eval()


def tower(rng, part):
    x, layers = torch.tensor(part.rows), nn.Sequential(part.first).eval()
    if layers(x).ndim == 4:
        grown(layers, x, lambda maps: on_maps(rng, maps), 3).append(nn.Flatten())
    return grown(layers, x, lambda h: nn.Linear(h.shape[1], 4), 1)


class Squashing(D.Normal):
    def sample(self, sample_shape=()):
        return super().sample(sample_shape).tanh()


class Head(NamedTuple):
    returned: Callable  # from the scores, a std and a mask
    meaning: Callable | None  # the arrays of the policy; None if it must be refused
    options: dict = {}  # noqa: RUF012


def logits(scores, std, mask):
    return [scores]


def masked(scores, std, mask):
    return [scores.masked_fill(~mask, -torch.inf).log_softmax(1)]


def gaussian(scores, std, mask):
    return [scores, std]


HEADS = [
    *[Head(lambda x, std, mask: x, logits)] * 3,
    Head(lambda x, std, mask: D.Categorical(logits=x.masked_fill(~mask, -torch.inf)), masked),
    Head(lambda x, std, mask: D.Categorical(x.softmax(1) * mask), masked),
    Head(lambda x, std, mask: x, lambda x, std, mask: [x / 0.5], {"temperature": 0.5}),
    Head(lambda x, std, mask: x.tanh(), lambda x, *_: [x.tanh(), 0 * x + 0.1], {"std": 0.1}),
    Head(lambda x, std, mask: D.Independent(D.Normal(x, std), 1), gaussian),
    Head(lambda x, std, mask: D.MultivariateNormal(x, torch.diag_embed(std**2)), gaussian),
    Head(lambda x, std, mask: D.MultivariateNormal(x, scale_tril=torch.diag_embed(std)), gaussian),
    Head(lambda x, std, mask: x.softmax(1) * mask + 1e-5, None),
    Head(lambda x, std, mask: x.sort(1).values, None),
    Head(lambda x, std, mask: Squashing(x, std), None),
]


def parts_of(observation):
    """In the order in which they are given."""
    if isinstance(observation, dict | tuple):
        inner = observation.values() if isinstance(observation, dict) else observation
        return [part for each in inner for part in parts_of(each)]
    return [observation]


def mapped(function, observation):
    if isinstance(observation, dict):
        return {key: mapped(function, part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(mapped(function, part) for part in observation)
    return function(observation)


class RandomPolicy(nn.Module):
    def __init__(self, seed):
        super().__init__()
        rng, draw = random.Random(seed), np.random.default_rng(seed)
        torch.manual_seed(seed)
        parts = [random_part(rng, draw) for _ in range(rng.randint(1, 3))]
        self.towers = nn.ModuleList(tower(rng, part) for part in parts)
        x, self.trunk = (
            torch.randn(2, 4 * len(parts)),
            nn.Sequential(nn.Linear(4 * len(parts), WIDTH)),
        )
        grown(self.trunk, x, lambda h: on_vectors(rng, h), 3)
        grown(self.trunk, x, lambda h: nn.Linear(h.shape[1], 2 * ACTIONS), 1)
        self.head = rng.choice(HEADS)
        for name, tensor in self.state_dict().items():
            if "running" in name:
                tensor.uniform_(0.5, 1.5)
        mask = (draw.random((ROWS, ACTIONS)) < 0.5) | (np.arange(ACTIONS) == 1)
        first, *others = rows = [*(part.rows for part in parts), mask]
        keys = rng.sample("abcde", 5)
        self.batch = rng.choice(
            [
                tuple(rows),
                dict(zip(keys, rows, strict=False)),
                {"z": first, "inner": dict(zip(keys, others, strict=False))},
            ]
        )
        self.eval()

    def scores(self, observation):
        *parts, mask = parts_of(observation)
        h = torch.cat([tower(x) for tower, x in zip(self.towers, parts, strict=True)], 1)
        scores, spread = self.trunk(h).chunk(2, 1)
        return scores, 0.5 + spread.sigmoid(), mask

    def forward(self, observation):
        return self.head.returned(*self.scores(observation))


def outcome(seed):
    """The refusal, or "equal" once the values and derivatives are seen to be PyTorch's."""
    net = RandomPolicy(seed)
    example = mapped(lambda x: x[1], net.batch)
    try:
        agent = gmjax.wrap_torch(net, observation=example, **net.head.options)
    except InputError as refusal:
        return str(refusal)
    assert net.head.meaning is not None, "This policy has no right conversion."
    graph = agent.network.graph
    assert Graph.from_dict(json.loads(json.dumps(graph.to_dict()))) == graph

    draw = np.random.default_rng(seed)
    given = mapped(lambda x: torch.tensor(x, requires_grad=x.dtype == np.float32), net.batch)
    expected = torch.cat(net.head.meaning(*net.scores(given)), 1)
    mix = np.float32(draw.normal(size=expected.shape) * expected.isfinite().numpy())
    (expected.nan_to_num(neginf=0) * torch.tensor(mix)).sum().backward()
    parts, structure = jax.tree.flatten(net.batch)
    floats = {i: x for i, x in enumerate(jax.tree.leaves(given)) if x.requires_grad}
    tensors = {name: x for name, x in net.named_parameters() if x.grad is not None}, floats
    at, slopes = (jax.tree.map(lambda x, f=f: f(x).numpy(), tensors) for f in (_value, _slope))

    def total(weights, floats):
        batch = structure.unflatten([floats.get(i, x) for i, x in enumerate(parts)])
        policy = agent.replace(params=agent.params | weights).policy(batch)
        found = jax.numpy.concatenate(jax.tree.leaves(policy), 1)
        return (jax.numpy.where(mix == 0, 0, found) * mix).sum(), found

    @jax.jit
    def both_ways(at, direction):
        _, forward, values = jax.jvp(total, at, direction, has_aux=True)
        return values, forward, jax.grad(total, (0, 1), has_aux=True)(*at)[0]

    # Where PyTorch has no finite derivative, there is none to match.
    direction = jax.tree.map(
        lambda x: np.float32(draw.normal(size=x.shape) * np.isfinite(x)), slopes
    )
    values, forward, backward = both_ways(at, direction)
    np.testing.assert_allclose(values, expected.detach(), rtol=1e-3, atol=1e-4, equal_nan=False)
    found, wanted, moved = (_flat(tree) for tree in (backward, slopes, direction))
    found, wanted, moved = (x[np.isfinite(wanted)] for x in (found, wanted, moved))
    close = {"rtol": 1e-2, "equal_nan": False}
    np.testing.assert_allclose(found, wanted, atol=1e-3 * np.abs(wanted).max(), **close)
    np.testing.assert_allclose(forward, wanted @ moved, atol=1e-3 * np.linalg.norm(wanted), **close)
    return "equal"


def _value(tensor):
    return tensor.detach()


def _slope(tensor):
    return torch.zeros_like(tensor) if tensor.grad is None else tensor.grad


def _flat(tree):
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(tree)])


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        try:
            found = outcome(seed)
        except AssertionError as error:
            found = f"DIFFERS {' '.join(str(error).split())[:300]}"
        expected = RandomPolicy(seed).head.meaning is None and not found.startswith("DIFFERS")
        print(seed, "refused, as it must be" if expected else found, flush=True)
