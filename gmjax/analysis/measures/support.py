"""Push and pull for continuous actions: an edit's change of a Gaussian's support for two places."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree
from scipy import special

from gmjax.banks.bank import Bank
from gmjax.engine import worlds
from gmjax.envs.contract import TARGETS, Edit, Env
from gmjax.errors import InputError
from gmjax.kernels import Gaussian

PerState = Float[np.ndarray, " states"]
Steps = Float[np.ndarray, "*states plane"]
Covariances = Float[np.ndarray, "*states plane plane"]

_NODES = 192  # on each arc; enough for a mean step of a hundred deviations


def push_and_pull(
    bank: Bank, index: int, pair: Gaussian
) -> tuple[PerState, PerState, PerState | None]:
    """The gains in support of the place that an edit favours, and of the one that it leaves.

    `pair` holds each state's policy before and after the edit with this index. The third array is
    the chance that the policy's own noise, as a shift of its mean, would raise the first support
    and lower the second. Cones have none.
    """
    found = worlds.each(bank.env, _ways, bank.states.world, index)
    ways, motion = (np.asarray(x, np.float64) for x in found)
    acted, k = pair.as_acted(), motion.shape[-1]
    mean, std = (np.asarray(x, np.float64)[..., :k] for x in (acted.mean, acted.std))
    steps = np.einsum("npk,nvk->nvp", motion, mean)
    spread = np.einsum("npk,nvk,nqk->nvpq", motion, std**2, motion)
    with np.errstate(divide="ignore", invalid="ignore"):
        if (cone := bank.env.cone) is not None:
            if ways.shape[-1] != 2:
                raise InputError("A task with a `cone` needs headings of two numbers.")
            before, after = (_in_cones(steps[:, v], spread[:, v], ways, cone) for v in range(2))
            return *(after - before).T, None  # type: ignore[return-value]
        products = np.einsum("nap,nvpq,nbq->nvab", ways, spread, ways)
        deviations = np.sqrt(products.diagonal(axis1=2, axis2=3))
        support = np.einsum("nap,nvp->nva", ways, steps) / deviations
        correlation = products[:, 0, 0, 1] / deviations[:, 0].prod(axis=1)
    push, pull = (support[:, 1] - support[:, 0]).T
    return push, pull, np.arccos(correlation.clip(-1, 1)) / (2 * np.pi)


def _ways(env: Env, world: PyTree, index: int) -> tuple[jax.Array, jax.Array]:
    """To the favoured place and to its competitor; and the effect of an action before the edit."""
    edit: Edit = env.edits[index]
    own, other = TARGETS if edit.role == "goal" else TARGETS[::-1]
    old = env.approach(world, own)
    new = env.approach(world, other) if edit.joins else env.approach(edit.apply(world), own)
    return jnp.stack([new.target, old.target]), old.motion


def _in_cones(
    step: Steps, spread: Covariances, ways: Float[np.ndarray, "states 2 plane"], cone: float
) -> Float[np.ndarray, "states 2"]:
    """The log odds of a step within `cone` of each way, against one outside both cones."""
    bearings = np.arctan2(ways[..., 1], ways[..., 0])
    # Gauss's nodes crowd at an arc's ends. That is where a sharp policy's mass lies, once the
    # circle is also cut at its mean.
    cuts = np.column_stack([bearings - cone, bearings + cone, np.arctan2(step[:, 1], step[:, 0])])
    cuts = np.sort(cuts % (2 * np.pi), axis=1)
    halves = np.diff(cuts, append=cuts[:, :1] + 2 * np.pi) / 2
    nodes, weights = special.roots_legendre(_NODES)
    angles = (cuts + halves)[..., None] + halves[..., None] * nodes
    arcs = special.logsumexp(_log_density(step, spread, angles), 2, weights) + np.log(halves)
    inside = np.cos((cuts + halves)[:, None] - bearings[..., None]) > np.cos(cone)
    sets = np.concatenate([inside, ~inside.any(axis=1, keepdims=True)], axis=1)
    masses = special.logsumexp(np.where(sets, arcs[:, None], -np.inf), axis=2)
    odds = masses[:, :2] - masses[:, 2:]
    return np.where(np.isfinite(odds) & ways.any(axis=-1), odds, np.nan)


def _log_density(
    step: Steps, spread: Covariances, angles: Float[np.ndarray, "states arcs nodes"]
) -> Float[np.ndarray, "states arcs nodes"]:
    """Of a Gaussian step's direction, up to a constant for each state."""
    rays, precision = np.stack([np.cos(angles), np.sin(angles)], -1), np.linalg.pinv(spread)
    curvature = np.einsum("nakp,npq,nakq->nak", rays, precision, rays)
    z = np.einsum("nakp,npq,nq->nak", rays, precision, step) / np.sqrt(curvature)
    # Along a ray the integral is 1 + z Phi(z) / phi(z), which overflows unless it is kept as a log.
    log_term = np.log(np.abs(z)) + special.log_ndtr(z) + (z**2 + np.log(2 * np.pi)) / 2
    behind = np.log1p(z * np.sqrt(np.pi / 2) * special.erfcx(np.abs(z) / np.sqrt(2)))
    return np.where(z > 0, np.logaddexp(0, log_term), behind) - np.log(curvature)
