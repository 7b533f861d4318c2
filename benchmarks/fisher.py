"""Fisher throughput on the paper's networks, beside the other ways to get the same numbers.

Run it as `python benchmarks/fisher.py`. Every baseline is first checked against the kernel.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import timing
from impala import random_agent, require_close, to_torch, torch

from gmjax import kernels

# A baseline handles a bank one batch at a time, so one batch gives its rate.
JACOBIAN_BATCH = 128
DENSE_BATCH = 4


class Case(NamedTuple):
    policy: str
    site: str
    measure: str
    states: tuple[int, ...]
    baselines: tuple[str, ...] = ("jacobian", "torch")


CASES = [
    Case(
        "categorical", "pre", "q", (1024, 10240), ("products", "jacobian", "torch", "jvp", "dense")
    ),
    Case("categorical", "pre", "trace", (1024, 10240)),
    Case("categorical", "fc", "q", (10240,), ("jacobian", "torch", "jvp")),
    Case("categorical", "block2", "q", (128,), ("jacobian",)),
    Case("gaussian", "pre", "q", (1024,), ("products", "jacobian", "torch", "jvp")),
    Case("categorical", "pre", "all-pairs", (1024,), ()),
]
MORE_CASES = [
    Case("categorical", "pre", "all-pairs", (4096,), ()),
    Case("categorical", "fc", "trace", (10240,)),
    Case("categorical", "input", "q", (64,), ()),
    Case("categorical", "input", "saliency", (16,), ()),
    Case("gaussian", "pre", "trace", (1024,)),
    Case("gaussian", "fc", "q", (10240,)),
]
KERNELS = {
    "q": kernels.fisher_q,
    "trace": lambda readout, h, _, context: kernels.fisher_trace(readout, h, context),
    "saliency": lambda readout, h, _, context: kernels.saliency(readout, h, context),
    "all-pairs": lambda readout, h, d, context: kernels.pairwise_fisher_cosine(
        readout, h, d, context=context
    ),
}
LABELS = {
    "products": "two matrix products",
    "jacobian": "batched Jacobian, JAX",
    "torch": "batched Jacobian, PyTorch",
    "jvp": "torch.func.jvp",
    "dense": "dense matrix, JAX",
}


def by_jacobian(measure: str, dense: bool, readout: Any, *bank: Any) -> jax.Array:
    """Reverse mode for every action, then the action covariance: the paper's methods."""

    def one(h: jax.Array, delta: jax.Array, context: Any) -> jax.Array:
        def outputs(h: jax.Array) -> tuple[jax.Array, jax.Array]:
            policy = readout(h, context)
            if isinstance(policy, kernels.Gaussian):
                return policy.mean, jnp.diag(policy.std**-2)
            p = jax.nn.softmax(policy.logits)
            return policy.logits, jnp.diag(p) - jnp.outer(p, p)

        jacobian, metric = jax.jacrev(outputs, has_aux=True)(h)
        jacobian, delta = jacobian.reshape(len(metric), -1), delta.ravel()
        if measure == "trace":
            return jnp.sum(metric * (jacobian @ jacobian.T))
        if dense:
            return delta @ (jacobian.T @ metric @ jacobian) @ delta
        return (jacobian @ delta) @ metric @ (jacobian @ delta)

    with jax.default_matmul_precision("highest"):
        return jax.vmap(one)(*bank)


def by_torch(case: Case, forward: bool, *bank: Any) -> Callable[[], np.ndarray]:
    """The batched Jacobian in PyTorch or, `forward`, its best way to Q: one derivative a state."""
    params, (h, delta, body) = jax.tree.map(to_torch, (random_agent(case.policy).params, bank))

    def layer(name: str, x: Any) -> Any:
        return x @ params[name]["kernel"] + params[name]["bias"]

    def outputs(h: Any, body: Any) -> tuple[Any, Any]:
        h = layer("fc", h).relu() if case.site == "pre" else h
        if body is not None:
            h = layer("actor", torch.cat([h, layer("body", body)], -1)).relu()
        scores = layer("policy", h)
        return scores, scores

    jacobians = torch.vmap(
        torch.func.jacrev(outputs, has_aux=True), (0, None if body is None else 0)
    )

    def by_jvp() -> np.ndarray:
        scores, moved = torch.func.jvp(lambda h: outputs(h, body)[0], (h,), (delta,))
        if case.policy == "gaussian":
            return (moved * (-params["log_std"]).exp()).square().sum(1).cpu().numpy()
        p = scores.softmax(-1)
        return (p * (moved - (p * moved).sum(1, keepdim=True)).square()).sum(1).cpu().numpy()

    def run() -> np.ndarray:
        jacobian, scores = jacobians(h, body)
        if case.policy == "gaussian":
            metric = torch.diag((-2 * params["log_std"]).exp())
        else:
            p = scores.softmax(-1)
            metric = torch.diag_embed(p) - p[:, :, None] * p[:, None]
        moved = jacobian if case.measure == "trace" else jacobian @ delta[:, :, None]
        return (metric * (moved @ moved.mT)).sum((1, 2)).cpu().numpy()

    return by_jvp if forward else run


def two_products(readout: kernels.AffineReadout, h: Any, delta: Any, _: Any) -> Any:
    """The least that Q can cost: the first layer, on the activations and on the edits."""
    return [jnp.matmul(x, readout.weight, precision="highest") for x in (h, delta)]


def run_case(case: Case, seconds: float, clock: str) -> list[dict[str, Any]]:
    agent, rng = random_agent(case.policy), np.random.default_rng(1)
    readout, shape, most = agent.readout(case.site), agent.sites[case.site], max(case.states)
    h, delta = rng.standard_normal((2, most, *shape), np.float32)
    body_size = getattr(agent.network, "body_size", 0)
    context = rng.standard_normal((most, body_size), np.float32) if body_size else None
    calls, rows = {}, {}

    def first(n: int) -> Any:
        return jax.tree.map(lambda x: jax.device_put(x[:n]), (h, delta, context))

    def add(name: str, method: str, n: int, fn: Callable[..., Any]) -> None:
        bank = first(n)
        program = timing.compile_program(fn, readout, *bank, clock=clock)
        calls[name] = functools.partial(program.run, readout, *bank)
        rows[name] = method, n, program.working_mib, program.seconds

    for n in case.states:
        add(f"kernel {n}", "gmjax", n, KERNELS[case.measure])
    expected = np.asarray(calls[f"kernel {most}"]())
    batch = JACOBIAN_BATCH if len(shape) == 1 else 16
    for name in case.baselines:
        if name == "products":
            add(name, LABELS[name], most, two_products)
            continue
        if name not in ("torch", "jvp"):
            method = functools.partial(by_jacobian, case.measure, name == "dense")
            add(name, LABELS[name], DENSE_BATCH if name == "dense" else batch, method)
        elif torch is not None:
            count = min(case.states) if name == "jvp" else batch
            calls[name] = by_torch(case, name == "jvp", *first(count))
            rows[name] = LABELS[name], count, None, None
        else:
            continue
        actual = np.asarray(calls[name]())
        require_close(LABELS[name], actual, expected[: len(actual)])

    times = timing.median_seconds(calls, seconds, clock)
    rates = {name: rows[name][1] / times[name] for name in calls}
    return [
        {
            "work": f"{case.policy} {case.measure} at {case.site}",
            "method": method,
            "states": n,
            "states_per_second": rates[name],
            "gmjax_speedup": rates[f"kernel {most}"] / rates[name] if name in LABELS else None,
            "working_MiB": working_mib,
            "compile_s": compile_seconds,
        }
        for name, (method, n, working_mib, compile_seconds) in rows.items()
    ]


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--all", action="store_true", help="add the slower cases")
    parser.add_argument(
        "--only", default="", help="cases whose POLICY/SITE/MEASURE holds this text"
    )
    options = timing.start(parser)
    cases = CASES + MORE_CASES if options.all or options.only else CASES
    cases = [case for case in cases if options.only in "/".join(case[:3])]
    if not cases:
        parser.error(f"no case matches {options.only!r}; one is categorical/pre/q")

    rows = []
    for number, case in enumerate(cases, 1):
        print(f"{number}/{len(cases)} {'/'.join(case[:3])}", file=sys.stderr)
        rows += run_case(case, options.seconds, options.clock)
        timing.keep(rows, options)
    timing.report(rows, options)


if __name__ == "__main__":
    main()
