"""The few channels that carry an edit, and what the agent does without them."""

import bisect
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank
from gmjax.analysis.engine.rollouts import rollout
from gmjax.analysis.locating.records import Ablation
from gmjax.results import statistics
from gmjax.runtime import progress

ENOUGH = 0.9
_LONG_RUN = 32  # channels
_MOST_RANKINGS = 10  # each takes a pass over the bank for every channel of the site
_MOST_PRUNED = 512  # channels; pruning takes a pass for each
_RANDOM_SETS = 5

Channels = tuple[int, ...]


def fewest(
    ranking: Callable[[Channels], Sequence[int]], share: Callable[[Channels], float]
) -> Channels:
    """A small set whose joint `share` is enough; empty if even all channels fall short.

    `ranking` orders the channels by what each adds to the given ones.
    """
    chosen = _shortest_run(ranking(()), share)
    # Channels that each do well alone can overshoot together, and the run then grows to undo them.
    if len(chosen) > _LONG_RUN:
        grown = _grown(chosen[:1], len(chosen), ranking, share)
        chosen = min(chosen, _shortest_run(grown, share) or chosen, key=len)
    # Without the last, they are already known to fall short.
    for channel in chosen[-2::-1] if len(chosen) <= _MOST_PRUNED else ():
        if share(rest := tuple(c for c in chosen if c != channel)) >= ENOUGH:
            chosen = rest
    return chosen


def zeroing(
    agent: Agent, bank: Bank, site: str, carriers: Sequence[int], seed: int, max_steps: int | None
) -> Ablation:
    """Random sets are drawn from the other channels, and filled up from the carriers if need be."""
    generator, channels = np.random.default_rng(seed), np.arange(agent.sites[site][-1])
    others = np.setdiff1d(channels, carriers)
    drawn = [
        [*generator.permutation(others), *generator.permutation(carriers)][: len(carriers)]
        for _ in range(_RANDOM_SETS)
    ]
    reach, cut = [], []
    with progress.task(f"Ablating at {site}", 2 + _RANDOM_SETS) as advance:
        for zeroed in ([], carriers, *drawn):
            mask = jax.tree_util.Partial(jnp.multiply, ~np.isin(channels, zeroed))
            played = rollout(bank.env, agent.intervene(site, mask), bank, seed, max_steps=max_steps)
            reach.append(played.reach())
            cut.append(played.cut(bank.env, np.asarray(bank.states.steps)))
            advance(1)
    (intact, ablated, *each), levels = reach, bank.levels
    random = np.mean(each, axis=0)
    return Ablation(
        intact=statistics.rate(intact, levels),
        ablated=statistics.rate(ablated, levels),
        random=statistics.rate(random, levels),
        random_sets=[statistics.mean(one, levels)["value"] for one in each],
        excess_loss=statistics.gain(random, ablated, levels),
        cut=float(np.mean(cut)),
    )


def _shortest_run(ranked: Sequence[int], share: Callable[[Channels], float]) -> Channels:
    """From the top of `ranked`, by bisection."""

    @functools.cache
    def suffices(count: int) -> bool:
        return share(tuple(ranked[:count])) >= ENOUGH

    high = 1
    while not suffices(high):
        if high == len(ranked):
            return ()
        high = min(2 * high, len(ranked))
    return tuple(ranked[: bisect.bisect_left(range(high), True, high // 2, key=suffices)])


def _grown(
    chosen: Channels,
    most: int,
    ranking: Callable[[Channels], Sequence[int]],
    share: Callable[[Channels], float],
) -> Channels:
    """Each round adds the best 1, 2, 4, ... channels, whichever does most, but at most doubles."""
    for _ in range(_MOST_RANKINGS):
        if len(chosen) >= most or share(chosen) >= ENOUGH:
            break
        best = tuple(c for c in ranking(chosen) if c not in chosen)
        chosen = max((chosen + best[: 2**i] for i in range(len(chosen).bit_length())), key=share)
    return chosen
