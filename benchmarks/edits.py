"""Every edit measure of a paper-scale Maze bank, beside its bare forward passes and PyTorch.

Run it as `python benchmarks/edits.py`. gmjax starts from worlds, so it also edits and draws them.
The baselines get the frames ready made. The methods take turns on each part of the bank.
"""

import functools
import sys
from typing import Any

import jax
import numpy as np
import timing
from impala import TorchImpala, random_agent, require_close, rows_a_call, to_torch, torch

import gmjax
from gmjax.agents import Agent
from gmjax.analysis.measures.edits import measure_sites
from gmjax.engine.chunks import map_chunks
from gmjax.engine.rows import blocks
from gmjax.runtime import backend

SITES = ("pre", "fc")
# The states in one turn of the methods, in one batch of Jacobians, and PyTorch's batch sizes.
PART, JACOBIANS, BATCHES = (
    (512, 128, (8, 16, 32, 64)) if backend.on_cpu() else (4096, 2048, (2048, 4096))
)


def forward(agent: Agent, frames: jax.Array) -> Any:
    return agent.encode_sites(frames, SITES)


def by_torch(net: TorchImpala, versions: list[np.ndarray], size: int) -> np.ndarray:
    """The paper's best method: batched Jacobians of the dense layers, once a state and site.

    It gives the KL, Q, G, D_F and the trace, and leaves out our other measures. Returns Q at "pre".
    """
    readouts = {
        "fc": lambda h: net.dense("policy", h),
        "pre": lambda h: net.dense("policy", net.fc(h)),
    }
    found = []
    for block in blocks(len(versions[0]), JACOBIANS):
        frames = to_torch(np.concatenate([x[block] for x in versions]))
        pre = torch.cat([net.pre(x) for x in frames.split(size)])
        sites = {"pre": pre.reshape(len(versions), -1, pre.shape[-1])}
        sites["fc"] = net.fc(sites["pre"])
        log_p = readouts["fc"](sites["fc"]).log_softmax(-1)
        p = log_p[0].exp()
        measures = [(p * (log_p[0] - log_p[1:])).sum(-1)]
        metric = torch.diag_embed(p) - p[:, :, None] * p[:, None]
        for site, readout in readouts.items():
            h, delta = sites[site][0], (sites[site][1:] - sites[site][0]).permute(1, 2, 0)
            jacobian = torch.vmap(torch.func.jacrev(readout))(h)
            trace, moved = (metric * (jacobian @ jacobian.mT)).sum((1, 2)), jacobian @ delta
            displacement = delta.square().sum(1) * trace[:, None] / h.shape[1]
            q = (moved * (metric @ moved)).sum(1)
            measures += [trace, displacement, q / displacement, q]
        found.append([x.cpu().numpy() for x in measures][-1])
    return np.concatenate(found)


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--states", type=int, default=4096)
    parser.add_argument("--batches", type=int, nargs="+", default=BATCHES, help="PyTorch's")
    options = timing.start(parser)
    env, agent = gmjax.make("maze", scale="paper"), random_agent()
    bank = gmjax.make_bank(env, options.states)
    net = None if torch is None else TorchImpala(agent.params)

    if net is not None:  # PyTorch gets the batch size that suits it best
        sample = [bank[: max(options.batches)].observations()] * 2
        trials = {n: functools.partial(by_torch, net, sample, n) for n in options.batches}
        times = timing.median_seconds(trials, options.seconds, options.clock)
        size = min(times, key=times.get)

    def methods(part: gmjax.Bank) -> dict[str, Any]:
        versions = [x.observations() for x in (part, *(part.edit(e.name) for e in env.edits))]
        frames = np.concatenate(versions)
        chunk = min(rows_a_call(agent), len(frames))
        calls = {
            "gmjax": lambda: measure_sites(agent, part, SITES).sites["pre"],
            "bare forward passes": lambda: map_chunks(forward, frames, size=chunk, shared=(agent,)),
        }
        return calls | ({} if net is None else {"PyTorch": lambda: by_torch(net, versions, size)})

    # On an accelerator a chunk's size follows the bank's, so a whole part must warm it up.
    first = {name: timing.first_call(call) for name, call in methods(bank[:PART]).items()}
    if net is not None:
        q = np.stack([measures.q for measures in first["gmjax"][0].values()], axis=1)
        require_close("PyTorch", first["PyTorch"][0], q, 1e-2)  # Q is of a small difference
    seconds, clock = dict.fromkeys(first, 0.0), timing.CLOCKS[options.clock]
    for block in blocks(len(bank), PART):
        print(f"{block.start}/{len(bank)} states", file=sys.stderr)
        for name, call in methods(bank[block]).items():
            start = clock()
            call()
            seconds[name] += clock() - start
    frames = len(bank) * (1 + len(env.edits))
    rows = timing.compared("all edit measures", seconds, first, states=len(bank), frames=frames)
    timing.report(rows, options)


if __name__ == "__main__":
    main()
