"""A steering sweep of 50 settings in Attribute Maze, beside encoding at every step.

Run it as `python benchmarks/steering.py`. The baselines use the same rollout loop, and drop ended
episodes too. The one that batches all settings lacks only the tables of worlds already met.
"""

import jax
import numpy as np
import timing

import gmjax
from gmjax import kernels
from gmjax.analysis.engine.cover import chunk_size, map_chunks
from gmjax.analysis.engine.encoding import has_large_observations
from gmjax.analysis.engine.rollouts import Outcomes, outcomes, play
from gmjax.analysis.engine.rows import concatenate, take

DOSES = tuple(np.arange(1, 26) / 12.5)  # each pushed toward the goal, and reversed
STATES = 196  # the paper's bank


def pushed(
    env: gmjax.Env, agent: gmjax.Agent, worlds: object, dose: jax.Array
) -> kernels.Distribution:
    versions = worlds, *jax.vmap(env.contrast)(worlds)
    h, for_goal, for_proxy = (agent.encode(jax.vmap(env.render)(x), "fc") for x in versions)
    return jax.vmap(agent.readout("fc"))(h + dose[:, None] * (for_goal - for_proxy))


def by_encoding(env: gmjax.Env, agent: gmjax.Agent, bank: gmjax.Bank, at_once: int) -> Outcomes:
    """Plays `at_once` settings in each batch."""

    def played(settings: np.ndarray) -> Outcomes:
        doses = settings.repeat(len(bank))
        states = take(bank.states, np.arange(len(doses)) % len(bank))
        size = chunk_size(128 if at_once > 1 and not has_large_observations(agent) else 32)

        def policy(worlds: object, rows: np.ndarray) -> kernels.Distribution:
            return map_chunks(pushed, worlds, doses[rows], size=size, shared=(env, agent))

        return outcomes(states, play(env, policy, states, 0, greedy=True))

    return concatenate(map(played, np.float32([*DOSES, *np.negative(DOSES)]).reshape(-1, at_once)))


def by_tables(env: gmjax.Env, agent: gmjax.Agent, bank: gmjax.Bank) -> Outcomes:
    found = gmjax.steer(env, agent, bank, DOSES, pushes=["local", "reversed"]).pushes
    return jax.tree.map(lambda *x: np.concatenate(x).ravel(), *found.values())


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--agent", default="attribute-maze/gm-0")
    options = timing.start(parser)
    agent = gmjax.load_agent(options.agent)
    env = gmjax.make(**agent.card["environment"])
    bank = gmjax.make_bank(env, STATES)
    calls = {
        "gmjax": lambda: by_tables(env, agent, bank),
        "a rollout for each setting": lambda: by_encoding(env, agent, bank, 1),
        "all settings in one batch": lambda: by_encoding(env, agent, bank, 2 * len(DOSES)),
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
