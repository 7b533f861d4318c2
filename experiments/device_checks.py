"""Checks that the default device computes what float64 and the CPU do. Exits with 1 if not.

Reduced matmul precision on a GPU, such as TF32, is a fault that no CPU test can see.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from scipy.special import log_softmax

import gmjax
from gmjax import kernels, training
from gmjax.agents import init_agent
from gmjax.envs.registry import ROBOTS
from gmjax.runtime import files
from gmjax.training.recipe import Recipe

Check = tuple[str, float, float]  # what was compared, the error, and the error allowed


def relative_error(got: Any, expected: Any) -> float:
    got, expected = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(np.float64)
        for tree in (got, expected)
    )
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def on_both(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The results on the default device and on the CPU."""
    jitted, devices = jax.jit(function), (jax.devices()[0], jax.devices("cpu")[0])
    return tuple(jax.device_get(jitted(*jax.device_put(arguments, d))) for d in devices)


def kernel_checks() -> Iterator[Check]:
    random = np.random.default_rng(0)
    weight = (random.normal(size=(1000, 100)) / 30).astype(np.float32)
    h, delta = random.normal(size=(2, 64, 1000)).astype(np.float32)

    def readout(h: jax.Array) -> kernels.Categorical:
        return kernels.Categorical(h @ weight)

    exact = weight.astype(np.float64)
    p, change = np.exp(log_softmax(h @ exact, axis=1)), delta @ exact
    q = (p * change**2).sum(1) - (p * change).sum(1) ** 2
    trace = p @ (exact**2).sum(0) - ((p @ exact.T) ** 2).sum(1)
    factor = np.asarray(kernels.fisher_factor(readout, h), np.float64)
    factor_q = (np.einsum("nad,nd->na", factor, delta) ** 2).sum(1)
    yield "Q against float64", relative_error(kernels.fisher_q(readout, h, delta), q), 2e-5
    yield "trace against float64", relative_error(kernels.fisher_trace(readout, h), trace), 2e-5
    yield "Jacobian factor against float64", relative_error(factor_q, q), 2e-5

    logits = np.float32([[1, 2, 3], [1, 2, 3 + 2**-13]])
    before, after = log_softmax(logits.astype(np.float64), axis=1)
    kl = kernels.kl(*map(kernels.Categorical, logits))
    yield "tiny KL against float64", relative_error(kl, np.exp(before) @ (before - after)), 1e-2


def game_checks(env: gmjax.Env) -> Iterator[Check]:
    def play(env: gmjax.Env, key: jax.Array, actions: jax.Array) -> jax.Array:
        def step(state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
            return env.step(state, action), env.observe(state)

        return jax.lax.scan(step, env.reset(key), actions)[1]

    actions = np.random.default_rng(0).integers(15, size=(16, 16))
    keys = jax.random.split(jax.random.key(0), len(actions))
    here, there = on_both(jax.vmap(play, (None, 0, 0)), env, keys, actions)
    yield f"{env.name}: share of pixels unlike the CPU's", float(np.mean(here != there)), 1e-3
    yield from network_checks(env, there[:, -1])


def robot_checks(env: gmjax.Env) -> Iterator[Check]:
    """Contacts amplify rounding, so the bounds are loose and the episodes short."""

    def play(env: gmjax.Env, key: jax.Array) -> Any:
        def step(_: int, state: Any) -> Any:
            return env.step(state, env.oracle(state.world))

        return env.observe(jax.lax.fori_loop(0, 8, step, env.reset(key)))

    here, there = on_both(jax.vmap(play, (None, 0)), env, jax.random.split(jax.random.key(0), 16))
    unlike = float(np.mean(np.abs(here["image"] - there["image"].astype(int)) > 3))
    yield f"{env.name}: share of pixels unlike the CPU's", unlike, 1e-2
    yield (
        f"{env.name}: body state against the CPU's",
        relative_error(here["body"], there["body"]),
        0.02,
    )
    yield from network_checks(env, there)


def network_checks(env: gmjax.Env, frames: Any) -> Iterator[Check]:
    network = Recipe(env, "gm", 0, training.preset(env, "gm")).network()
    agent = init_agent(network, jax.random.key(0))
    here, there = on_both(lambda agent, frames: agent.encode(frames, "fc"), agent, frames)
    yield f"{env.name}: activations against the CPU's", relative_error(here, there), 2e-5

    def gradient(agent: gmjax.Agent, method: Callable[[gmjax.Agent], jax.Array]) -> Any:
        return jax.jit(jax.grad(lambda agent: method(agent).sum()))(agent).params

    # Flat backgrounds put ReLUs and pools exactly on their kinks, where rounding picks the slope.
    random = np.random.default_rng(0)
    noise = jax.tree.map(
        lambda x: random.integers(256, size=x.shape, dtype=np.uint8) if x.ndim == 4 else x, frames
    )
    precise = gradient(agent, lambda agent: agent.value(noise))
    for dtype, allowed in (("float32", 0.05), ("bfloat16", 0.2)):
        fast = agent.replace(network=network.clone(dtype=dtype))
        error = relative_error(gradient(fast, lambda agent: agent.act(noise)[1]), precise)
        yield f"{env.name}: {dtype} training gradient against full precision", error, allowed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--games", nargs="*", default=["attribute-maze"], metavar="ENV")
    parser.add_argument("--scale", default="paper")
    parser.add_argument("--json", type=Path, metavar="FILE", help="written only if all pass")
    options = parser.parse_args()

    checks = list(kernel_checks())
    for game in options.games:
        env = gmjax.make(game, scale=options.scale)
        checks += robot_checks(env) if game in ROBOTS else game_checks(env)
    for name, error, allowed in checks:
        print(f"{'ok  ' if error <= allowed else 'FAIL'} {name}: {error:.2g} (at most {allowed:g})")
    if not all(error <= allowed for _, error, allowed in checks):
        raise SystemExit(1)
    if options.json:
        rows = [dict(zip(("check", "error", "allowed"), row, strict=True)) for row in checks]
        machine = {"device": jax.devices()[0].device_kind, "jax": jax.__version__}
        files.write_json(options.json, {"machine": machine, "checks": rows})


if __name__ == "__main__":
    main()
