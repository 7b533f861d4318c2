"""Checks that the default device computes what float64 and the CPU do. Exits with 1 if not.

Reduced matmul precision on a GPU, such as TF32, is a fault that no CPU test can see.
"""

import argparse
import math
import traceback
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
from gmjax.training.config import read_overrides
from gmjax.training.recipe import Recipe

Check = tuple[str, float, float]  # what was compared, the error, and the error allowed


def relative_error(got: Any, expected: Any) -> float:
    got, expected = (
        np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]).astype(np.float64)
        for tree in (got, expected)
    )
    return float(np.linalg.norm(got - expected) / np.linalg.norm(expected))


def on_both(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Any]:
    """The results on the default device and on the CPU, each by the routes that it takes."""

    def on(device: jax.Device) -> Any:
        with jax.default_device(device):
            return jax.device_get(function(*jax.device_put(arguments, device)))

    return on(jax.devices()[0]), on(jax.devices("cpu")[0])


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


def engine_checks() -> Iterator[Check]:
    """With a trained agent, whose choices are seldom close enough for rounding to tip them."""

    def measured() -> tuple[Any, Any]:
        env, agent = gmjax.make("attribute-maze"), gmjax.load_agent("attribute-maze/gm-0")
        bank = gmjax.make_bank(env, 128)
        played = gmjax.rollout(env, agent, bank, greedy=True)
        kl = [np.nan_to_num(x.kl) for x in gmjax.measure_edits(agent, bank).values()]
        return kl, np.stack([played.reached_goal, played.reached_proxy, played.steps])

    (kl, ends), (cpu_kl, cpu_ends) = on_both(measured)
    yield "KL of the edits against the CPU's", relative_error(kl, cpu_kl), 1e-4
    yield "share of episodes unlike the CPU's", float((ends != cpu_ends).any(axis=0).mean()), 0.02


def game_checks(env: gmjax.Env, changes: dict[str, Any]) -> Iterator[Check]:
    def play(env: gmjax.Env, key: jax.Array, actions: jax.Array) -> jax.Array:
        def step(state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
            return env.step(state, action), env.observe(state)

        return jax.lax.scan(step, env.reset(key), actions)[1]

    actions = np.random.default_rng(0).integers(15, size=(16, 16))
    keys = jax.random.split(jax.random.key(0), len(actions))
    here, there = on_both(jax.jit(jax.vmap(play, (None, 0, 0))), env, keys, actions)
    yield f"{env.name}: share of pixels unlike the CPU's", float(np.mean(here != there)), 1e-3
    yield from network_checks(env, there[:, -1], changes)


def robot_checks(env: gmjax.Env, changes: dict[str, Any]) -> Iterator[Check]:
    """Contacts amplify rounding, so the bounds are loose and the episodes short."""

    def play(env: gmjax.Env, key: jax.Array) -> Any:
        def step(_: int, state: Any) -> Any:
            return env.step(state, env.oracle(state.world))

        return env.observe(jax.lax.fori_loop(0, 8, step, env.reset(key)))

    keys = jax.random.split(jax.random.key(0), 16)
    here, there = on_both(jax.jit(jax.vmap(play, (None, 0))), env, keys)
    unlike = float(np.mean(np.abs(here["image"] - there["image"].astype(int)) > 3))
    yield f"{env.name}: share of pixels unlike the CPU's", unlike, 1e-2
    yield (
        f"{env.name}: body state against the CPU's",
        relative_error(here["body"], there["body"]),
        0.02,
    )
    yield from network_checks(env, there, changes)


def network_checks(env: gmjax.Env, frames: Any, changes: dict[str, Any]) -> Iterator[Check]:
    network = Recipe(env, "gm", 0, training.preset(env, "gm").replace(changes)).network()
    agent = init_agent(network, jax.random.key(0))
    here, there = on_both(jax.jit(lambda agent, frames: agent.encode(frames, "fc")), agent, frames)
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
    parser.add_argument("--config", type=Path, help="training settings, for another network")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options = parser.parse_args()
    changes = read_overrides(options.config) if options.config else {}

    def in_env(name: str) -> Iterator[Check]:
        env = gmjax.make(name, scale=options.scale)
        yield from (robot_checks if name in ROBOTS else game_checks)(env, changes)

    groups = {"kernels": kernel_checks(), "engine": engine_checks()}
    groups |= {name: in_env(name) for name in options.games}
    machine, rows = {"device": jax.devices()[0].device_kind, "jax": jax.__version__}, []
    for group, checks in groups.items():
        for name, error, allowed in _to_the_end(group, checks):
            passed, known = error <= allowed, error if math.isfinite(error) else None
            print(f"{'ok  ' if passed else 'FAIL'} {name}: {error:.2g} (at most {allowed:g})")
            rows.append({"check": name, "error": known, "allowed": allowed, "passed": passed})
            if options.json:
                files.write_json(options.json, {"machine": machine, "checks": rows})
    raise SystemExit(int(not all(row["passed"] for row in rows)))


def _to_the_end(group: str, checks: Iterator[Check]) -> Iterator[Check]:
    """A group that breaks counts as one failed check, so that the others still run."""
    try:
        yield from checks
    except Exception as error:
        traceback.print_exc()
        yield f"{group}: stopped by {type(error).__name__}", math.nan, 0


if __name__ == "__main__":
    main()
