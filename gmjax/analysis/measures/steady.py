"""A policy without what cannot matter to the depth: its sharpness, and what the task clips off."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from gmjax.banks.bank import Bank
from gmjax.engine import worlds
from gmjax.engine.rows import take
from gmjax.envs.actions import WIDEST_BOX
from gmjax.envs.contract import Env, State
from gmjax.kernels import Distribution, Gaussian

# The nats by which the best of three actions leads the others at the common sharpness. It is then
# taken nine times in ten, and among more actions the lead grows so that this stays true.
_LEAD = 3.0
_ROUNDING = 1e-5  # of the logits' size: a smaller lead is not magnified in full
# Actions this far behind, and this many times further than any other in the bank, are forbidden.
_FAR_BEHIND, _APART = 50.0, 5.0
_PROBED_STATES = 32
_SMALLEST, _LARGEST = -10.0, 14.0  # powers of two between which an action's bounds are sought
_HALVINGS = 22


class Bounds(NamedTuple):
    """Where the task clips each number of a continuous action."""

    low: Float[np.ndarray, " actions"]
    high: Float[np.ndarray, " actions"]

    @property
    def middle(self) -> Float[np.ndarray, " actions"]:
        """0 where there is none."""
        return np.where(np.abs(self).max(axis=0) < WIDEST_BOX, self, 0).mean(axis=0)


def common_sharpness(policies: Any) -> float | Float[np.ndarray, " options"]:
    """The factor on the logits at which a typical state's choice is clear but not certain.

    `policies` are [states, versions], before and after an edit. Before it alone, two cues that
    nearly cancel would be magnified until one always won. Independent choices each get a factor.
    """
    factors = [_sharpness(logits) for logits in _by_choice(policies)]
    return np.repeat(factors, policies.sizes) if len(factors) > 1 else factors[0]


def greedy_changes(policies: Any) -> Bool[np.ndarray, "states edits"]:
    """Where an edit changes the likeliest action, which no sharpness has a say in."""
    best = np.array([logits.argmax(axis=-1) for logits in _by_choice(policies)])
    return (best[..., 1:] != best[..., :1]).any(axis=0)


def _by_choice(policies: Any) -> list[np.ndarray]:
    ends = np.cumsum(getattr(policies, "sizes", ()), dtype=int)[:-1]
    return np.split(np.asarray(policies.logits, np.float64), ends, axis=-1)


def _sharpness(logits: Float[np.ndarray, "states versions actions"]) -> float:
    behind = (logits.max(axis=-1, keepdims=True) - logits).reshape(-1, logits.shape[-1])
    allowed = behind < _forbidden_from(behind)
    allowed &= _in_the_running(np.where(allowed, behind, np.nan))
    allowed, behind = allowed.reshape(logits.shape), behind.reshape(logits.shape)
    others = allowed.sum(axis=-1) - 1
    totals = np.sum(behind, axis=(1, 2), where=allowed)
    if not totals.any():
        return 1.0
    leads = totals[totals > 0] / others.sum(axis=1)[totals > 0]
    lead = max(np.median(leads), _ROUNDING * np.median(np.abs(logits[allowed])))
    return float((_LEAD + np.log(others[others > 0] / 2).mean()) / lead)


def _forbidden_from(behind: Float[np.ndarray, "states actions"]) -> float:
    """A penalty such as -100 on forbidden actions says nothing of how sharp the choice is."""
    gaps = np.sort(behind[(behind > 0) & np.isfinite(behind)])[len(behind) // 4 :]
    return gaps[1:][gaps[1:] > np.maximum(_APART * gaps[:-1], _FAR_BEHIND)].min(initial=np.inf)


def _in_the_running(behind: Float[np.ndarray, "states actions"]) -> Bool[np.ndarray, " actions"]:
    """Nor do actions that at their best are much further behind than the others at their worst."""
    best, worst = np.fmin.reduce(behind, initial=np.inf), np.fmax.reduce(behind, initial=0)
    order = np.argsort(best)
    so_far, following = np.maximum.accumulate(worst[order])[:-1], best[order][1:]
    return best < following[(so_far > 0) & (following > _APART * so_far)].min(initial=np.inf)


def as_taken(policies: Any, bounds: Bounds) -> Distribution:
    """Continuous policies, around the greedy action that the task really takes.

    Where the bounds leave out 0, that cannot be the action of rest, and their middle stands in.
    """
    acted, rest = policies.as_acted(), bounds.middle * ((bounds.low > 0) | (bounds.high < 0))
    return Gaussian(np.clip(acted.mean, *bounds) - rest, acted.std + 0 * acted.mean)


def lengths(policies: Any, bounds: Bounds) -> Float[np.ndarray, "states versions"]:
    """Of the actions taken, from the middle of the bounds, so that no offset dilutes a change."""
    return np.linalg.norm(np.clip(policies.as_acted().mean, *bounds) - bounds.middle, axis=-1)


def action_bounds(bank: Bank) -> Bounds:
    """Those that the environment declares, or else those that its steps show."""
    actions: Any = bank.env.actions
    declared = actions.low is not None or actions.high is not None
    if not declared and bank.env.playable:
        return _measured_bounds(bank)
    ends = (-np.inf, actions.low), (np.inf, actions.high)
    return Bounds(*(np.full(actions.size, x if y is None else y, np.float32) for x, y in ends))


def _measured_bounds(bank: Bank) -> Bounds:
    """For each number and sign, the size from which a larger one leads to the same world."""
    size = bank.env.actions.size
    axes = np.concatenate([-np.eye(size), np.eye(size)])
    rows = np.linspace(0, len(bank) - 1, _PROBED_STATES).astype(int)
    states = take(bank.states, np.tile(rows, len(axes)))
    # The other numbers are not 0, or a steering angle would have no effect.
    others = np.random.default_rng(0).normal(0, 0.5, (_PROBED_STATES, size))

    def alike(*sizes: Any) -> Bool[np.ndarray, " axes"]:
        along = (np.reshape(x, (-1, 1)) * axes for x in sizes)
        pair = (np.where(axes[:, None], x[:, None], others).reshape(-1, size) for x in along)
        same = worlds.map_worlds(_lead_alike, states, *map(np.float32, pair), shared=(bank.env,))
        return same.reshape(len(axes), -1).all(axis=1)

    most = 2**_LARGEST
    clipped = alike(most / 2, most)
    below, above = np.full(len(axes), _SMALLEST), np.full(len(axes), _LARGEST)
    for _ in range(_HALVINGS if clipped.any() else 0):
        middle = (below + above) / 2
        beyond = alike(2**middle, most)
        below, above = np.where(beyond, below, middle), np.where(beyond, middle, above)
    bound = 2**above
    # A task that only takes the sign, or rounds, does not clip: there the mean is read as it is.
    graded = ~alike(0.99 * bound, 0.98 * bound)
    idle = alike(0, most)  # as below 0 for a throttle, or for a number that the task ignores
    bound = np.where(idle & ~idle.all(), 0, np.where(clipped & graded, bound, np.inf))
    return Bounds(-bound[:size].astype(np.float32), bound[size:].astype(np.float32))


def _lead_alike(env: Env, states: State, first: Array, second: Array) -> Bool[Array, " n"]:
    def after(actions: Array) -> PyTree:
        stepped = jax.vmap(env.step)(states, actions)
        return stepped.replace(reward=None)  # a cost of effort may see what was clipped off

    both = jax.lax.map(after, jnp.stack([first, second]))  # so that both round alike
    same = ((x[0] == x[1]).reshape(len(first), -1).all(axis=1) for x in jax.tree.leaves(both))
    return jnp.stack([*same, ~both.invalid[0]]).all(axis=0)
