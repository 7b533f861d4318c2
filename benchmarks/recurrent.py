"""Every edit measure over whole episodes of an LSTM agent, beside PyTorch stepped in batches.

Run it as `python benchmarks/recurrent.py`. gmjax starts from the actions, so it also steps and
draws each episode and its three twins. PyTorch gets the frames ready made. In one task frames
repeat, as they do in gridworlds, and in the other no two are alike.
"""

import functools
import sys
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timing

import gmjax
from gmjax.analysis.measures.edits import measure_sites
from gmjax.banks.bank import at_decisions
from gmjax.engine.histories import History

sys.path.append(str(Path(__file__).resolve().parent.parent))

from experiments.planted_memories import ON, Hall, Signposted

try:
    import torch
    from torch import nn
except ImportError:
    print("This benchmark's agent is written in PyTorch, which is not installed.")
    sys.exit()

SIDE, UNITS, BATCHES = 16, 128, (256, 1024, 4096)


class Pictured(Signposted):
    """The corridor as a picture, whose floor scrolls."""

    repeats: bool = True

    def render(self, world: Hall) -> Any:
        cue, mark, junction, shade = super().render(world)
        shade = jnp.round(shade * 7) / 7 if self.repeats else shade
        place = world.place % 4 if self.repeats else world.place
        floor = 0.5 + shade * jnp.sin(0.7 * (jnp.arange(SIDE) + place)) / 2
        picture = jnp.broadcast_to(floor[:, None], (3, SIDE, SIDE))
        return picture.at[:, :4, :4].set(jnp.array([cue, mark, junction])[:, None, None])


class Recalling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers = nn.Conv2d(3, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU()
        self.trunk = nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, UNITS), nn.ReLU())
        self.core = nn.LSTMCell(UNITS, UNITS)
        self.actor = nn.Sequential(nn.Linear(UNITS, 64), nn.Tanh(), nn.Linear(64, 3))
        self.core.bias_hh.data[UNITS : 2 * UNITS] += 2  # so that there is something to compare

    def forward(self, frames: Any, memory: Any) -> Any:
        memory = self.core(self.trunk(frames), memory)
        return self.actor(memory[0]), memory


def by_gmjax(agent: gmjax.Agent, bank: gmjax.Bank) -> tuple[np.ndarray, np.ndarray]:
    """The total variation at every step, and Q at the memory in the last."""
    moments, trace = bank.replayed(agent)
    found = measure_sites(agent, bank.recalled(moments), ("memory", "pre", "fc")).sites["memory"]
    return trace.moved, np.stack([x.q for x in found.values()], axis=1)


@torch.no_grad()
def by_torch(net: Recalling, bank: gmjax.Bank, size: int, steps: int) -> tuple[Any, float]:
    """The same, with the KL, G and D_F, but not our other measures. Also gives its own seconds."""
    env, starts = bank.env, bank.starts()
    versions = [x.states.world for x in (starts, *(starts.edit(e.name) for e in env.edits))]
    world = jax.tree.map(lambda *x: np.concatenate(x), *versions)
    memory, moved, seconds = torch.zeros(2, len(world.place), UNITS), [], 0.0
    for step in range(steps):
        frames = torch.from_numpy(np.array(_drawn(env, world._replace(place=world.place + step))))
        start, before = time.perf_counter(), memory
        parts = zip(frames.split(size), memory.split(size, 1), strict=True)
        logits, after = zip(*(net(x, tuple(m)) for x, m in parts), strict=True)
        memory = torch.cat([torch.stack(x) for x in after], 1)
        p = torch.cat(logits).softmax(-1).reshape(len(versions), len(bank), -1)
        moved.append((p[1:] - p[0]).abs().sum(-1).T / 2)
        seconds += time.perf_counter() - start
    start, before = time.perf_counter(), before.reshape(2, len(versions), len(bank), -1)
    features = net.trunk(frames[: len(bank)])
    pre = memory[0].reshape(len(versions), len(bank), -1)
    sites = {  # each with its readout
        "pre": (pre, lambda h, x: net.actor(h)),
        "fc": (net.actor[:2](pre), lambda h, x: net.actor[2](h)),
        "memory": (before.permute(1, 2, 0, 3).flatten(2), functools.partial(_from_memory, net)),
    }
    measures = [(p[0] * (p[0].log() - p[1:].log())).sum(-1)]
    metric = torch.diag_embed(p[0]) - p[0][:, :, None] * p[0][:, None]
    for h, readout in sites.values():
        jacobian = torch.vmap(torch.func.jacrev(readout))(h[0], features)
        delta = (h[1:] - h[0]).permute(1, 2, 0)
        trace, slope = (metric * (jacobian @ jacobian.mT)).sum((1, 2)), jacobian @ delta
        displacement = delta.square().sum(1) * trace[:, None] / h.shape[-1]
        q = (slope * (metric @ slope)).sum(1)
        measures += [trace, displacement, q / displacement, q]
    found = torch.stack(moved, 1).numpy(), measures[-1].numpy()
    return found, seconds + time.perf_counter() - start


def _from_memory(net: Recalling, memory: Any, features: Any) -> Any:
    """The LSTM's own call cannot be batched by `torch.vmap`."""
    core, (h, c) = net.core, memory.chunk(2)
    gates = core.weight_ih @ features + core.bias_ih + core.weight_hh @ h + core.bias_hh
    enter, keep, new, show = gates.chunk(4)
    return net.actor(show.sigmoid() * (keep.sigmoid() * c + enter.sigmoid() * new.tanh()).tanh())


@jax.jit
def _drawn(env: Pictured, world: Hall) -> Any:
    return jax.vmap(env.render)(world)


def walks(env: Pictured, agent: gmjax.Agent, episodes: int) -> gmjax.Bank:
    """Straight to the junction, which is then the bank's state."""
    starts = jax.device_get(jax.vmap(env.reset)(jax.random.split(jax.random.key(0), episodes)))
    starts = starts.replace(world=starts.world._replace(length=np.full(episodes, env.steps, "i4")))
    actions = np.full((episodes, env.steps + 1), ON, np.int32)
    lengths = np.full(episodes, env.steps + 1)
    return at_decisions(env, agent, History(starts, actions, lengths, np.arange(episodes)))


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--episodes", type=int, default=1024)
    parser.add_argument("--steps", type=int, nargs="+", default=[50, 500])
    options, rows = timing.start(parser), []
    torch.manual_seed(0)
    net, memory = Recalling().eval(), (np.zeros(UNITS),) * 2
    agent = gmjax.wrap_torch(net, observation=Pictured().observation_spec, memory=memory)
    for repeats in (True, False):
        for steps in options.steps:
            env = Pictured(steps=steps - 1, repeats=repeats)
            bank = walks(env, agent, options.episodes)
            size = min(BATCHES, key=lambda size: by_torch(net, bank, size, min(steps, 8))[1])
            work = functools.partial(by_gmjax, agent, bank)
            (moved, q), compiling = timing.first_call(work)
            ours, theirs = [], []
            for _ in range(3):
                start = time.perf_counter()
                work()
                ours.append(time.perf_counter() - start)
                expected, seconds = by_torch(net, bank, size, steps)
                theirs.append(seconds)
            np.testing.assert_allclose(moved[:, :steps], expected[0], atol=1e-5)
            np.testing.assert_allclose(q, expected[1], rtol=0.02, atol=1e-3 * q.max())
            times = {"gmjax": float(np.median(ours)), "PyTorch": float(np.median(theirs))}
            name = f"{steps} steps, frames {'that' if repeats else 'never'} repeat"
            first = {"gmjax": (None, compiling), "PyTorch": (None, 0.0)}
            rows += timing.compared(name, times, first, episodes=len(bank))
    timing.report(rows, options)


if __name__ == "__main__":
    main()
