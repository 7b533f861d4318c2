"""A steering sweep of 50 settings in Attribute Maze, beside encoding at every step.

Run it as `python benchmarks/steering.py`. The baselines use the same compiled loop, and drop ended
episodes too. The one that batches all settings lacks only the table of worlds already met.
"""

from typing import Any
from unittest import mock

import jax
import numpy as np
import timing

import gmjax
from gmjax.engine import playing
from gmjax.engine.player import COMPILED_IN, Player
from gmjax.engine.playing import Outcomes, play
from gmjax.engine.rows import concatenate, take
from gmjax.runtime.pytrees import register_record

DOSES = 25  # up to 2, each pushed toward the goal and reversed
STATES = 196  # the paper's bank


class Encoding(Player):
    """A class of its own, so that the program without a table is kept apart."""


register_record(Encoding, lambda field: field.name not in COMPILED_IN)


def afresh(table: Any, see: Any, views: Any, *unused: Any) -> tuple[Any, Any]:
    return table, see(table.inner, views)[1]


def by_encoding(
    env: gmjax.Env, agent: gmjax.Agent, bank: gmjax.Bank, sweep: np.ndarray, at_once: int
) -> Outcomes:
    """Plays `at_once` settings in each batch."""

    def played(settings: np.ndarray) -> Outcomes:
        doses = settings.repeat(len(bank))
        states = take(bank.states, np.arange(len(doses)) % len(bank))
        with mock.patch.object(playing, "looked_up", afresh):
            return play(env, Encoding(agent, "fc", True).playing(dose=doses), states, 0, True)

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
