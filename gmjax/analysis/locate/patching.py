"""Exact patching: the policy when some channels of a site come from the edited state."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from gmjax.agents import Agent
from gmjax.engine.rows import take
from gmjax.kernels import AffineReadout, Distribution
from gmjax.kernels.chunking import one_direction, over_bank
from gmjax.kernels.local import Local, Site


class Seen(NamedTuple):
    """What an agent makes of a batch of observations, on the device."""

    sites: dict[str, Float[Array, "n *site"]]
    context: PyTree
    policy: Distribution

    def of(self, rows: Bool[np.ndarray, " n"]) -> "Seen":
        """The sites keep the network's order, which JAX would make alphabetical."""
        found = jax.device_put(take(jax.device_get(self), rows))
        return found._replace(sites={site: found.sites[site] for site in self.sites})

    def without(self, sites: Collection[str]) -> "Seen":
        return self._replace(sites={x: h for x, h in self.sites.items() if x not in sites})


def see(agent: Agent, observations: PyTree, sites: Sequence[str]) -> Seen:
    activations, policy, _ = agent.look(observations, sites)
    return Seen(activations, agent.context(observations), policy)


def second_names(agent: Agent, seen: Seen) -> dict[str, str]:
    """The first name of each site whose stage hands on the site before it, untouched.

    Equal activations are not enough: the stage must also pass other values on, with no weights.
    """
    found: dict[str, str] = {}
    for before, site in itertools.pairwise(agent.network.site_names):
        if {before, site} <= seen.sites.keys():
            h = np.asarray(seen.sites[before])
            if np.array_equal(h, seen.sites[site]) and _hands_on(agent, site, -1 - h, seen.context):
                found[site] = found.get(before, before)
    return found


def _hands_on(agent: Agent, site: str, h: Any, context: PyTree) -> bool:
    blank = agent.replace(params=jax.tree.map(np.zeros_like, agent.params))
    return np.array_equal(h, blank.advance(h, site, context))


def each_channel(
    agent: Agent, site: str, base: Seen, edited: Seen, beside: Sequence[int] = ()
) -> Float[np.ndarray, "n channels_and_none"]:
    """KL(edited, patched) with each channel patched `beside` these, and last with no more."""
    readout, h = agent.readout(site), base.sites[site]
    chosen = np.isin(np.arange(h.shape[-1]), beside)
    if isinstance(readout, AffineReadout) and readout.weight.shape[1] < h.shape[1]:
        per_state = edited.sites[site], edited.policy
        start = np.where(chosen, edited.sites[site], h) if beside else h
        return np.asarray(
            over_bank(_units, _all_units, readout, start, base.context, per_state), float
        )
    return _patched(agent, site, base, edited, chosen, h.shape[-1] + 1)


def together(
    agent: Agent, site: str, base: Seen, edited: Seen, channels: Sequence[int]
) -> Float[np.ndarray, " n"]:
    """KL(edited, patched) with all these channels patched."""
    chosen = np.isin(np.arange(base.sites[site].shape[-1]), channels)
    return _patched(agent, site, base, edited, chosen, 1)[:, -1]


def _patched(
    agent: Agent, site: str, base: Seen, edited: Seen, chosen: np.ndarray, count: int
) -> np.ndarray:
    states = base.sites[site], base.context, (edited.sites[site], edited.policy)
    found = over_bank(_channels, one_direction, agent.readout(site), *states, (chosen, count))
    return np.asarray(found, float)


def _channels(
    state: Local,
    edited: Array,
    target: Distribution,
    chosen: Bool[Array, " channels"],
    count: Int[Array, ""],
) -> Float[Array, " channels_and_none"]:
    """Entry c patches `chosen` and channel c. Only the last `count` entries are computed.

    So one program serves single channels and sets, and a channel that the edit leaves alone gives
    exactly the KL of patching none.
    """
    size = len(chosen)

    def patch(channel: Array, found: Array) -> Array:
        h = jnp.where(chosen | (jnp.arange(size) == channel), edited, state.h)
        return found.at[channel].set(target.kl(state.read(h)).astype(found.dtype))

    return jax.lax.fori_loop(size + 1 - count, size + 1, patch, jnp.zeros(size + 1, state.h.dtype))


def _units(state: Local, edited: Array, target: Distribution) -> Float[Array, " units_and_none"]:
    """Before an affine layer, patching a unit adds one row of its weights."""
    assert state.site.affine is not None
    after = state.after_affine()
    changes = jnp.pad((edited - state.h)[:, None] * state.site.affine.weight, ((0, 1), (0, 0)))
    return target.kl(jax.vmap(after.read)(after.h + changes))


def _all_units(site: Site) -> int:
    return site.size * site.after.width
