"""What gradients tell of all sites at once: each channel's likely share, and G and D_F.

A zero is added at every site, and the policy is read as a function of all those zeros. One
backward pass then gives the gradient at each site.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, PyTree

from gmjax.agents import Agent
from gmjax.analysis.locate.patching import Seen
from gmjax.kernels import Distribution
from gmjax.kernels.arrays import ratio
from gmjax.kernels.chunking import over_bank, some_rows
from gmjax.kernels.local import Local, Site

_SECOND_SLOPE = 1 / 3  # of the way along the edit; the first is taken at the base


def estimate_each_channel(
    agent: Agent, base: Seen, edited: Seen, passes: int
) -> dict[str, Float[np.ndarray, "n channels_and_none"]]:
    """What `patching.each_channel` gives, at every site, from one or two gradient passes."""
    per_state = list(base.sites.values()), list(edited.sites.values()), base.policy, edited.policy
    steps = np.array([0, _SECOND_SLOPE])[:passes]
    found = _over_sites(_estimates, _one_pass, agent, base, per_state, (steps,))
    return {site: np.asarray(kl, float) for site, kl in zip(base.sites, found, strict=True)}


def gain_and_displacement(
    agent: Agent, base: Seen, edited: Sequence[Seen]
) -> Float[np.ndarray, "2 edits sites n"]:
    """G and D_F as `kernels.fisher_decomposition` has them, from one pass for each action."""
    per_state = list(base.sites.values()), [list(seen.sites.values()) for seen in edited]
    found = _over_sites(_geometry, some_rows, agent, base, per_state)
    return np.moveaxis(np.asarray(found, float), 0, -1)


def _one_pass(site: Site) -> int:
    return 4 * site.width  # a backward pass holds what every layer before it has left


def _over_sites(
    measure: Any, footprint: Any, agent: Agent, base: Seen, per_state: Any, shared: Any = ()
) -> Any:
    shapes = [h.shape[1:] for h in base.sites.values()]
    readout = Partial(_nudged, agent, list(base.sites), shapes)
    zeros = np.zeros((1, sum(map(math.prod, shapes))), per_state[0][0].dtype)
    return over_bank(
        measure, footprint, readout, zeros, (per_state[0][0], base.context), per_state, shared
    )


def _nudged(
    agent: Agent, sites: list[str], shapes: list[tuple[int, ...]], nudges: Array, context: PyTree
) -> Distribution:
    """The policy from the first site on, with a part of `nudges` added at each site."""
    (h, context), (first, *later) = context, _split(nudges, shapes)
    added = {
        site: (*agent.interventions.get(site, ()), Partial(jnp.add, nudge))
        for site, nudge in zip(sites[1:], later, strict=True)
    }
    readout = agent.replace(interventions=agent.interventions | added).readout(sites[0])
    return readout(h + first, context)


def _split(joined: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    parts = jnp.split(joined, np.cumsum([math.prod(shape) for shape in shapes])[:-1], axis=-1)
    return [x.reshape(*x.shape[:-1], *shape) for x, shape in zip(parts, shapes, strict=True)]


def _estimates(
    state: Local,
    before: list[Array],
    after: list[Array],
    base: Distribution,
    target: Distribution,
    steps: Array,
) -> list[Array]:
    """A channel is taken to move the policy's parameters some fraction of the way to `target`.

    Only that fraction comes from gradients. The KL at it is exact, so a saturated softmax, whose
    probabilities have no slope, does no harm.
    """
    base, target = base.canonical(), target.canonical()
    whole = jax.tree.map(lambda a, b: jnp.where(jnp.isfinite(b - a), b - a, 0), base, target)
    downhill = jax.grad(lambda policy: -target.kl(policy))(base)
    descent = sum(jax.tree.leaves(jax.tree.map(jnp.vdot, downhill, whole)))
    deltas = [edited - h for h, edited in zip(before, after, strict=True)]

    def fractions(t: Array) -> list[Array]:
        context = before[0] + t * deltas[0], state.context[1]
        pullback = jax.vjp(lambda nudges: state.site.policy(nudges, context), state.h)[1]
        slopes = _split(pullback(downhill)[0], [delta.shape for delta in deltas])
        moved = (slope * delta for slope, delta in zip(slopes, deltas, strict=True))
        return [
            x.reshape(-1, x.shape[-1]).sum(axis=0) / jnp.where(descent == 0, 1, descent)
            for x in moved
        ]

    def kl(first: Array, second: Array) -> Array:
        # A channel that makes the fraction f of the way has, on average, the slope at f / 2.
        halfway = jnp.maximum(jnp.abs(first), jnp.abs(second)) / 2
        fraction = first + jnp.minimum(halfway / _SECOND_SLOPE, 1) * (second - first)
        fraction = jnp.append(fraction, 0)
        found = target.kl(jax.tree.map(lambda x, dx: x + fraction[:, None] * dx, base, whole))
        # Off either end of the way, a std may reach zero.
        return jnp.where(jnp.isnan(found), (1 - fraction) ** 2 * found[-1], found)

    return [kl(x[0], x[-1]) for x in jax.lax.map(fractions, steps.astype(state.h.dtype))]


def _geometry(
    state: Local, before: list[Array], edits: list[list[Array]]
) -> Float[Array, "2 edits sites"]:
    deltas = [
        jnp.stack([(after[place] - h).ravel() for after in edits]) for place, h in enumerate(before)
    ]

    def squares(rows: Array) -> Float[Array, "edits_and_trace sites"]:
        """Q of each edit, and then the trace."""
        parts = zip(_split(rows, [(h.size,) for h in before]), deltas, strict=True)
        each = [jnp.append(jnp.sum((x @ d.T) ** 2, axis=0), jnp.sum(x**2)) for x, d in parts]
        return jnp.stack(each, axis=1)

    found = state.summed(squares)
    displacement = jnp.stack([jnp.mean(d**2, axis=1) for d in deltas], axis=1) * found[-1]
    return jnp.stack([ratio(found[:-1], displacement), displacement * state.scale * state.scale])
