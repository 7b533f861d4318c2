"""A steering sweep of 50 settings in Attribute Maze, beside encoding at every step.

Run it as `python benchmarks/steering.py`. The baselines use the same compiled loop, and drop ended
episodes too. The one that batches all settings lacks only the table of worlds already met.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import timing

import gmjax
from gmjax import kernels
from gmjax.analysis.engine.actors import AtSite, stacked
from gmjax.analysis.engine.playing import Outcomes, play
from gmjax.analysis.engine.rows import concatenate, take

DOSES = 25  # up to 2, each pushed toward the goal and reversed
STATES = 196  # the paper's bank


class Encoding(AtSite):
    """The local push at each episode's own dose, with every world encoded afresh."""

    remembers = False

    def views(self, env: gmjax.Env, world: Any, own: jax.Array) -> tuple[Any, jax.Array]:
        return stacked(world, *env.contrast(world)), jnp.ones(3, bool)

    def act(self, env: gmjax.Env, seen: Any, world: Any, own: jax.Array) -> kernels.Distribution:
        h, for_goal, for_proxy = seen[0]
        return self.read(h + own * (for_goal - for_proxy), seen)


def by_encoding(
    env: gmjax.Env, agent: gmjax.Agent, bank: gmjax.Bank, sweep: np.ndarray, at_once: int
) -> Outcomes:
    """Plays `at_once` settings in each batch."""

    def played(settings: np.ndarray) -> Outcomes:
        doses = settings.repeat(len(bank))
        states = take(bank.states, np.arange(len(doses)) % len(bank))
        return play(env, Encoding(agent, "fc"), states, 0, True, own=doses)

    return concatenate(map(played, np.float32([*sweep, *-sweep]).reshape(-1, at_once)))


def by_tables(env: gmjax.Env, agent: gmjax.Agent, bank: gmjax.Bank, sweep: np.ndarray) -> Outcomes:
    found = gmjax.steer(env, agent, bank, sweep, pushes=["local", "reversed"]).pushes
    return jax.tree.map(lambda *x: np.concatenate(x).ravel(), *found.values())


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--agent", default="attribute-maze/gm-0")
    parser.add_argument("--states", type=int, default=STATES)
    parser.add_argument("--doses", type=int, default=DOSES)
    options = timing.start(parser)
    agent = gmjax.load_agent(options.agent)
    env = gmjax.make(**agent.card["environment"])
    bank = gmjax.make_bank(env, options.states)
    sweep = 2 * np.arange(1, options.doses + 1) / options.doses
    calls = {
        "gmjax": lambda: by_tables(env, agent, bank, sweep),
        "a rollout for each setting": lambda: by_encoding(env, agent, bank, sweep, 1),
        "all settings in one batch": lambda: by_encoding(env, agent, bank, sweep, 2 * len(sweep)),
    }
    first = {name: timing.first_call(call) for name, call in calls.items()}
    ours = jax.tree.leaves(first["gmjax"][0])
    for name, (theirs, _) in first.items():
        differ = np.any(
            [a != b for a, b in zip(ours, jax.tree.leaves(theirs), strict=True)], axis=0
        )
        if differ.any():
            raise SystemExit(f"{name}: {differ.sum()} of {differ.size} episodes end otherwise.")
    seconds = timing.median_seconds(calls, options.seconds, options.clock, warm=True)
    rows = timing.compared("steering sweep", seconds, first, episodes=differ.size)
    timing.report(rows, options)


if __name__ == "__main__":
    main()
