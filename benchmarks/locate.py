"""Patching each channel of a paper-scale Maze agent: exactly, by gradients, and by PyTorch hooks.

Run it as `python benchmarks/locate.py [--agent FILE]`. Every method starts from the base and the
edited activations. The rank correlation says little of the default agent, which is untrained.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import timing
from impala import TorchImpala, random_agent, to_torch, torch
from scipy import stats

import gmjax
from gmjax.analysis.locate import patching, shares, slopes

HOOKED = ("block1.res1", "block2.res1", "block3.res1")
BATCH = 16


def hookable(net: TorchImpala) -> tuple[Callable[[Any], Any], dict[str, Any]]:
    """The network's log-probabilities, and a module to hook after each residual unit."""
    points = {f"block{b}.res{unit}": torch.nn.Identity() for b in (1, 2, 3) for unit in (1, 2)}

    def convolve(name: str, x: Any) -> Any:
        layer = net.params[name]
        return torch.nn.functional.conv2d(x, layer["kernel"], layer["bias"], padding=1)

    def forward(frames: Any) -> Any:
        x = frames.permute(0, 3, 1, 2) / 255
        for block in ("block1", "block2", "block3"):
            x = torch.nn.functional.max_pool2d(convolve(f"{block}_conv", x), 3, 2, 1)
            for unit in ("res1", "res2"):
                inner = convolve(f"{block}_{unit}_conv1", x.relu())
                x = points[f"{block}.{unit}"](x + convolve(f"{block}_{unit}_conv2", inner.relu_()))
        return net.dense("policy", net.fc(x.relu().permute(0, 2, 3, 1).flatten(1))).log_softmax(-1)

    return forward, points


def by_hooks(
    forward: Callable[[Any], Any], point: Any, frames: Any, edited: Any, target: Any
) -> np.ndarray:
    """As `patching.each_channel`. A hook cannot skip the layers before it."""

    def kl(rows: slice, channel: int) -> Any:
        def patch(module: Any, inputs: Any, h: Any) -> None:
            h[:, channel : channel + 1] = edited[rows, channel : channel + 1]

        with point.register_forward_hook(patch):
            return (target[rows].exp() * (target[rows] - forward(frames[rows]))).sum(-1)

    batches = [slice(start, start + BATCH) for start in range(0, len(frames), BATCH)]
    found = [torch.cat([kl(rows, c) for rows in batches]) for c in range(edited.shape[1] + 1)]
    return torch.stack(found, 1).double().cpu().numpy()


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--agent", help="a checkpoint of the paper's IMPALA")
    parser.add_argument("--mode", default="easy")
    parser.add_argument("--states", type=int, default=64)
    options = timing.start(parser)
    agent = gmjax.load_agent(options.agent) if options.agent else random_agent()
    env = gmjax.make("maze", scale="paper", mode=options.mode)
    bank = gmjax.make_bank(env, options.states)
    frames = bank.observations(), bank.edit(env.edits[0].name).observations()
    sites, clock = list(agent.sites), timing.CLOCKS[options.clock]
    base, edited = (patching.see(agent, x, sites) for x in frames)

    def timed(call: Callable[[], Any], warm: bool = False) -> tuple[Any, float]:
        if not warm:
            call()
        start = clock()
        return call(), clock() - start

    exact = {
        s: timed(functools.partial(patching.each_channel, agent, s, base, edited)) for s in sites
    }
    whole = sum(seconds for _, seconds in exact.values())
    rows: list[dict[str, Any]] = [
        {"work": "patching all sites", "method": "gmjax", "seconds": whole}
    ]
    for passes in (2, 1):
        found, seconds = timed(
            functools.partial(slopes.estimate_each_channel, agent, base, edited, passes)
        )
        pairs = {site: (shares(found[site]), shares(exact[site][0])) for site in sites}
        ranks = [stats.spearmanr(*pair).statistic for pair in pairs.values()]
        errors = [np.abs(a - b).max() for site, (a, b) in pairs.items() if site != "input"]
        rows.append(
            {
                "work": "patching all sites",
                "method": f"estimate, passes={passes}",
                "seconds": seconds,
                "share_of_exact": seconds / whole,
                "lowest_rank_correlation": float(min(ranks)),
                "median_rank_correlation": float(np.median(ranks)),
                "largest_hidden_error": float(max(errors)),
            }
        )
    if torch is not None:
        forward, points = hookable(TorchImpala(agent.params))
        target = forward(to_torch(frames[1]))
        for site in HOOKED:
            activations = to_torch(edited.sites[site]).permute(0, 3, 1, 2)
            inputs = forward, points[site], to_torch(frames[0]), activations, target
            found, seconds = timed(functools.partial(by_hooks, *inputs), warm=True)
            if not (error := np.abs(shares(found) - shares(exact[site][0])).max()) < 0.01:
                raise SystemExit(f"PyTorch's shares at {site} differ from gmjax's by {error:.2g}")
            rows.append({"work": f"patching {site}", "method": "gmjax", "seconds": exact[site][1]})
            rows.append(
                {"work": f"patching {site}", "method": "PyTorch hooks", "seconds": seconds}
                | {"gmjax_speedup": seconds / exact[site][1], "largest_hidden_error": float(error)}
            )
    timing.report([row | {"states": len(bank)} for row in rows], options)


if __name__ == "__main__":
    main()
