"""The paper's IMPALA, forward and with PPO's gradient, beside plain Flax and PyTorch.

Run it as `python benchmarks/networks.py`. Each baseline is timed at several batch sizes and keeps
its best. The gradients are of PPO's loss, and are first checked against each other.
All methods compute in full float32, although on a GPU training itself uses TF32.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timing
from impala import (
    FlaxImpala,
    TorchImpala,
    random_agent,
    require_close,
    rows_a_call,
    to_torch,
    torch,
)

from gmjax.agents import Agent
from gmjax.engine.chunks import map_chunks
from gmjax.runtime import backend
from gmjax.training import TrainConfig, ppo

CONFIG = TrainConfig(clip_value=False)
Calls = dict[tuple[str, int], Callable[[], Any]]


def loss(lib: Any, log_probs: Any, value: Any, samples: ppo.Samples) -> Any:
    """The sum of PPO's loss. `lib` is jax.numpy or torch."""
    ratio = lib.exp(log_probs[lib.arange(len(value)), samples.action] - samples.log_prob)
    clipped = lib.clip(ratio, 1 - CONFIG.clip, 1 + CONFIG.clip)
    gain = lib.minimum(ratio * samples.advantage, clipped * samples.advantage)
    entropy = -(lib.exp(log_probs) * log_probs).sum(1)
    error = 0.5 * (value - samples.target) ** 2
    return (CONFIG.value_weight * error - gain - CONFIG.entropy_weight * entropy).sum()


def parts(tree: Any, size: int) -> list[Any]:
    starts = range(0, len(jax.tree.leaves(tree)[0]), size)
    return [jax.tree.map(lambda x, start=start: x[start : start + size], tree) for start in starts]


def logits(agent: Agent, frames: jax.Array) -> jax.Array:
    return agent.policy(frames).logits


def forward_calls(agent: Agent, frames: np.ndarray, sizes: tuple[int, ...]) -> Calls:
    flax = jax.jit(lambda params, x: FlaxImpala().apply({"params": params}, x)[0])
    size = min(rows_a_call(agent), len(frames))
    calls: Calls = {("gmjax", size): lambda: map_chunks(logits, frames, size=size, shared=(agent,))}
    for n in sizes:
        batches = parts(frames, n)
        calls["Flax", n] = lambda xs=batches: np.concatenate([flax(agent.params, x) for x in xs])
        if torch is not None:
            net = TorchImpala(agent.params)
            calls["PyTorch", n] = lambda net=net, xs=batches: np.concatenate(
                [net.dense("policy", net.fc(net.pre(to_torch(x)))).cpu() for x in xs]
            )
    return calls


def gradient_calls(agent: Agent, samples: ppo.Samples, sizes: tuple[int, ...]) -> Calls:
    """Each returns the gradient of the first bias, which depends on every layer."""
    count = len(samples.action)
    config = CONFIG.replace(envs=count, rollout=CONFIG.minibatches, steps=1)
    ours = jax.jit(functools.partial(ppo.minibatch_gradient, config=config))

    @jax.jit
    @jax.grad
    def flax(params: Any, samples: ppo.Samples) -> jax.Array:
        scores, value = FlaxImpala().apply({"params": params}, samples.observation)
        return loss(jnp, jax.nn.log_softmax(scores), value, samples) / count

    def by_flax(batches: list[ppo.Samples]) -> Any:
        return sum(flax(agent.params, batch)["block1_conv"]["bias"] for batch in batches)

    def by_torch(net: TorchImpala, batches: list[ppo.Samples]) -> Any:
        for weight in jax.tree.leaves(net.params):
            weight.grad = None
        for batch in batches:
            h = net.fc(net.pre(batch.observation))
            outputs = net.dense("policy", h).log_softmax(1), net.dense("value", h)[:, 0]
            (loss(torch, *outputs, batch) / count).backward()
        return net.params["block1_conv"]["bias"].grad.cpu().numpy()

    placed, index = jax.device_put((samples, np.arange(count)))
    size = ppo.chunk_size(agent, config)
    calls: Calls = {("gmjax", size): lambda: ours(agent, placed, index)[0]["block1_conv"]["bias"]}
    for n in sizes:
        calls["Flax", n] = functools.partial(by_flax, parts(placed, n))
        if torch is not None:
            batches = parts(jax.tree.map(to_torch, samples), n)
            calls["PyTorch", n] = functools.partial(
                by_torch, TorchImpala(agent.params, True), batches
            )
    return calls


def main() -> None:
    count, sizes = (256, (16, 64)) if backend.on_cpu() else (8192, (2048, 8192))
    parser = timing.parser(__doc__)
    parser.add_argument("--frames", type=int, default=count)
    parser.add_argument("--batches", type=int, nargs="+", default=sizes, help="the baselines'")
    options = timing.start(parser)
    jax.config.update("jax_default_matmul_precision", "highest")
    agent, rng = random_agent(), np.random.default_rng(0)
    count, sizes = options.frames, options.batches
    frames = rng.integers(0, 256, (count, 64, 64, 3), np.uint8)
    noise = rng.standard_normal((3, count), np.float32)
    log_prob = np.full(count, -np.log(15), np.float32)
    samples = ppo.Samples(
        frames, rng.integers(15, size=count), log_prob, *noise, np.ones(count, bool)
    )

    rows = []
    for work, calls in (
        ("forward", forward_calls(agent, frames, sizes)),
        ("PPO gradient", gradient_calls(agent, samples, sizes)),
    ):
        first = {key: timing.first_call(call) for key, call in calls.items()}
        ours = next(iter(calls))
        for (method, _), (result, _) in first.items():
            require_close(method, result, first[ours][0], 1e-2)
        seconds = timing.median_seconds(calls, options.seconds, options.clock, warm=True)
        for method in dict.fromkeys(method for method, _ in calls):
            best = min((key for key in calls if key[0] == method), key=seconds.get)
            rows.append(
                {
                    "work": work,
                    "method": method,
                    "batch": best[1],
                    "frames/s": count / seconds[best],
                    "gmjax_speedup": None if best == ours else seconds[best] / seconds[ours],
                    "compile_s": first[best][1],
                }
            )
    timing.report(rows, options)


if __name__ == "__main__":
    main()
