"""The few channels that carry an edit, and what the agent does without them."""

import bisect
import functools
from collections.abc import Callable, Collection, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from gmjax.agents import Agent
from gmjax.agents.memory import repeated
from gmjax.analysis.locate.records import Ablation, Compared
from gmjax.analysis.measures.rollouts import rollout
from gmjax.banks.bank import Bank
from gmjax.engine.player import Player
from gmjax.engine.playing import Outcomes, play
from gmjax.results import statistics
from gmjax.runtime import progress

ENOUGH = 0.9
_LONG_RUN = 32  # channels
_MOST_RANKINGS = 10  # each takes a pass over the bank for every channel of the site
_MOST_PRUNED = 512  # channels; pruning takes a pass for each
_RANDOM_SETS = 20  # a few would often miss the rare set that matters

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

    def zeroed(chosen: Collection[int]) -> Agent:
        mask = jax.tree_util.Partial(jnp.multiply, ~np.isin(channels, list(chosen)))
        return agent.intervene(site, mask)

    @functools.cache  # a narrow site has few sets to draw
    def without(chosen: frozenset[int]) -> Outcomes:
        return rollout(bank.env, zeroed(chosen), bank, seed, max_steps=max_steps)

    sets = progress.each(f"Ablating at {site}", [[], carriers, *drawn])
    played = [without(frozenset(x)) for x in sets]
    cut = np.mean([x.cut(bank.env, np.asarray(bank.states.steps)) for x in played])
    # An agent that is broken wanders, and may meet the goal more often than it did before.
    wanderer, blank = Player(zeroed(())).playing(noise=1.0), agent.initial_memory
    chance = play(
        bank.env, wanderer, bank.states, seed, False, max_steps, memory=repeated(blank, len(bank))
    )
    intact, ablated, *random = (x.reach() for x in played)
    sample = statistics.Sample(bank.levels)
    return Ablation(
        **compared(intact, ablated, np.array(random), bank.levels),
        chance=sample.rate(chance.reach()),
        proxy_reach={
            name: sample.rate(x.endings()["proxy"])
            for name, x in zip(("intact", "ablated"), played, strict=False)
        },
        cut=float(cut),
    )


def compared(
    intact: Float[np.ndarray, " states"],
    ablated: Float[np.ndarray, " states"],
    random: Float[np.ndarray, "sets states"],
    levels: Int[np.ndarray, " states"],
) -> Compared:
    """Both the layouts and the random sets are samples, so each widens what rests on the sets."""
    by_state, by_set = (np.ma.masked_invalid(random).mean(x).filled(np.nan) for x in (0, 1))
    over_sets = statistics.Sample(np.arange(len(by_set))).rate(by_set)
    sample = statistics.Sample(levels)
    reach, excess = sample.rate(by_state), sample.gain(by_state, ablated)
    return Compared(
        intact=sample.rate(intact),
        ablated=sample.rate(ablated),
        random=statistics.within(statistics.widened_by(reach, over_sets), (0, 1)),
        random_sets=list(map(statistics.number, by_set)),
        excess_loss=statistics.within(statistics.widened_by(excess, over_sets), (-1, 1)),
        change=sample.gain(ablated, intact),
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
