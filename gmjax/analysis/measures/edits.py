"""World edits, state by state: how the policy reacts, seen from outside and from inside."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.cover import chunk_size, lanes, map_chunks
from gmjax.analysis.engine.encoding import Encoded, encode, has_large_observations
from gmjax.analysis.engine.rows import blocks, concatenate, length, take
from gmjax.analysis.fit import require_fit
from gmjax.envs.contract import Edit, Env, Heading
from gmjax.errors import InputError
from gmjax.kernels.fisher import edit_geometry
from gmjax.runtime import progress

FRACTIONS = (0.25, 0.5, 1.0)  # of an edit, at which Q is checked against the exact KL
_CHUNK = 128
_LARGEST_PULL = 30.0  # an action that an edit masks has lost infinite log support

PerState = Float[np.ndarray, " states"]


class EditMeasures(NamedTuple):
    """One edit's measures for each state. NaN marks a measure that is undefined there.

    "New" actions lead to the edited object after the edit, and "old" ones led to it before.
    Measures of direction need `Env.progress`, and are undefined for null edits. For continuous
    actions they need `Env.heading`: `signed_follow` is then the turn of the planned step, in the
    environment's `step_unit`, and `new_gain` the probability that this turn moves.
    """

    applies: Bool[np.ndarray, " states"]
    kl: PerState
    total_variation: PerState  # the share of action probability that moves
    signed_follow: PerState  # probability gained by the new actions
    new_gain: PerState  # the same, less any gain of as many bystander actions
    old_loss: PerState  # probability lost by the old actions, beyond the bystanders' loss
    mirrored_gain: PerState  # the new actions' gain, had they won the log support that the old lost
    directed_change: PerState  # the three terms of the directed share
    change: PerState
    directed_mass: PerState
    push: PerState  # change in log support of the new actions, against the bystanders
    pull: PerState  # the same for the old actions
    q: PerState
    gain: PerState  # G
    displacement: PerState  # D_F
    trace: PerState
    selection: PerState  # derivative of pi(goal actions) - pi(proxy actions) along the edit
    calibration: Float[np.ndarray, "states fractions"]  # exact KL over t^2 Q / 2
    # Continuous actions: the turn of the step's direction, as a share of that of the object's.
    turn_share: PerState | None = None


class Measured(NamedTuple):
    """Measures by site and edit, and the activations at the site `keep`."""

    sites: dict[str, dict[str, EditMeasures]]
    base: Encoded
    displacements: dict[str, Float[np.ndarray, "states *site"]]


def measure_edits(agent: Agent, bank: Bank, site: str = "fc") -> dict[str, EditMeasures]:
    """For each of the environment's edits, the policy's reaction in every state of the bank."""
    if not isinstance(bank, Bank):
        raise InputError("measure_edits needs a Bank; wrap batched states as Bank(env, states).")
    require_fit(bank.env, agent)
    bank.require_live()
    return measure_sites(agent, bank, (site,)).sites[site]


def measure_sites(
    agent: Agent, bank: Bank, sites: Sequence[str], keep: str | None = None
) -> Measured:
    """Every frame is encoded once for all sites, and only a block's activations are held."""
    parts = []
    with progress.task(f"Editing worlds for {agent.name}", len(bank)) as advance:
        for block in blocks(len(bank), chunk_size(worlds.CHUNK) * lanes()):
            batch = take(bank.states.world, block)
            parts.append(_measure_block(bank.env, agent, batch, sites, keep))
            advance(length(batch))
    whole = concatenate(parts)  # sorts dictionaries by key, so restore the declared order
    names = [edit.name for edit in bank.env.edits]
    return whole._replace(sites={s: {n: whole.sites[s][n] for n in names} for s in sites})


def main_edit(env: Env, role: str) -> Edit | None:
    """The edit of this role that gives the headline figures."""
    return next((edit for edit in env.edits if edit.role == role), None)


def _measure_block(
    env: Env, agent: Agent, batch: PyTree, sites: Sequence[str], keep: str | None
) -> Measured:
    base = encode(env, agent, batch, sites)
    light = not has_large_observations(agent)  # large worlds and wide sites repay the optimizer
    toward = {role: _progress(env, batch, role, light) for role in ("goal", "proxy", "null")}
    # Where goal and proxy lie the same way, as in Coin, the contrast is with the moved goal.
    same_way = (toward["goal"] == toward["proxy"]).all(axis=-1, keepdims=True)
    heading = functools.cache(functools.partial(_heading, env, batch))
    seen, goals, deltas = [], [], []
    for edit in env.edits:
        changed, applies = worlds.edited(env, batch, edit.name, light)
        after, new = encode(env, agent, changed, sites), _progress(env, changed, edit.role, light)
        outside = _map(_from_outside, base.policy, after.policy, new, toward[edit.role])
        if edit.role != "null" and env.provides("heading"):
            headings = heading(edit.role), _heading(env, changed, edit.role)
            outside |= _map(_turning, base.policy, after.policy, *headings)
        outside.setdefault("turn_share", np.full_like(outside["kl"], np.nan))
        seen.append((applies, outside))
        goals.append(np.where(same_way & (edit.role == "goal"), new, toward["goal"]))
        deltas.append({site: after.sites[site] - base.sites[site] for site in sites})

    measures: dict[str, dict[str, EditMeasures]] = {site: {} for site in sites}
    for site in sites:
        moved = np.stack([delta[site] for delta in deltas], axis=1)
        states = base.sites[site], moved, base.context, np.stack(goals, axis=1), toward["proxy"]
        inside = _map(_from_inside, *states, shared=(agent.readout(site),), light=light)
        for index, (edit, (applies, outside)) in enumerate(zip(env.edits, seen, strict=True)):
            found = outside | take(inside, np.s_[:, index])
            found = {name: _where(applies, values) for name, values in found.items()}
            measures[site][edit.name] = EditMeasures(applies=applies, **found)
    kept = base._replace(sites={site: h for site, h in base.sites.items() if site == keep})
    displacements = {e.name: d[keep] for e, d in zip(env.edits, deltas, strict=True) if keep}
    return Measured(measures, kept, displacements)


def _map(function: Any, *batches: PyTree, light: bool = True, **options: Any) -> dict:
    return map_chunks(function, *batches, size=chunk_size(_CHUNK), light=light, **options)


def _heading(env: Env, batch: PyTree, role: str) -> Heading:
    heading = worlds.each(env, "heading", batch, role)
    if not isinstance(heading, Heading):
        raise InputError("heading must return gmjax.envs.Heading(target, motion).")
    return heading


def _progress(env: Env, batch: PyTree, role: str, light: bool) -> Bool[np.ndarray, "n actions"]:
    if role == "null" or not env.provides("progress"):
        return np.zeros((length(batch), env.actions.size), bool)
    return worlds.each(env, "progress", batch, role, light=light)


def _where(defined: Bool[np.ndarray, " n"], values: np.ndarray) -> np.ndarray:
    return np.where(defined.reshape(-1, *[1] * (values.ndim - 1)), values, np.nan)


def _from_outside(
    before: kernels.Distribution,
    after: kernels.Distribution,
    new: Bool[Array, "n actions"],
    old: Bool[Array, "n actions"],
) -> dict[str, Float[Array, " n"]]:
    kl = kernels.kl(before, after)
    if isinstance(before, kernels.Gaussian) or isinstance(after, kernels.Gaussian):
        undefined = ["signed_follow", "new_gain", "old_loss", "mirrored_gain", "push", "pull"]
        undefined += kernels.DirectedShareTerms._fields
        # Exact for two Gaussians of one standard deviation.
        moved = jax.scipy.special.erf(jnp.sqrt(kl) / 2)
        return {"kl": kl, "total_variation": moved} | dict.fromkeys(undefined, kl * jnp.nan)
    shift = after.probs - before.probs
    bystanders = ~(new | old)
    # An edit that merely unsettles the policy feeds all unlikely actions alike.
    common = jnp.nan_to_num(jnp.mean(shift, axis=-1, where=bystanders, keepdims=True))
    push, pull = kernels.push_pull(before, after, new, old)
    transfer = -jnp.clip(pull, -_LARGEST_PULL, _LARGEST_PULL)[:, None] * (new * 1.0 - old)
    mirrored = kernels.Categorical(before.logits + transfer)
    turning = {
        "new_gain": jnp.sum(shift - jnp.maximum(common, 0), axis=-1, where=new),
        "old_loss": jnp.sum(common - shift, axis=-1, where=old),
        "mirrored_gain": kernels.signed_follow(before, mirrored, new),
        "push": push,
        "pull": pull,
    }
    directed = {
        "signed_follow": kernels.signed_follow(before, after, new),
        **kernels.directed_share_terms(before, after, new)._asdict(),
    }
    turns = new.any(axis=-1) & old.any(axis=-1) & ~(new & old).any(axis=-1)
    return {
        "kl": kl,
        "total_variation": jnp.abs(shift).sum(axis=-1) / 2,
        **{name: jnp.where(new.any(axis=-1), x, jnp.nan) for name, x in directed.items()},
        **{name: jnp.where(turns, x, jnp.nan) for name, x in turning.items()},
    }


def _turning(
    before: kernels.Gaussian, after: kernels.Gaussian, old: Heading, new: Heading
) -> dict[str, Float[Array, " n"]]:
    def length(vectors: Array) -> Array:
        return jnp.linalg.norm(vectors, axis=-1)

    def direction(vectors: Array) -> Array:
        return vectors / jnp.where(length(vectors) > 0, length(vectors), 1)[:, None]

    k = old.motion.shape[-1]
    follow = kernels.continuous_signed_follow(
        before, after, old.target, new.target, old.motion, new.motion
    )
    turn = direction(new.target) - direction(old.target)
    # Directions only: the paper's measure also credits a step that merely grows longer.
    first, second = (
        direction(jnp.sum(heading.motion * policy.mean[:, None, :k], axis=-1))
        for policy, heading in ((before, old), (after, new))
    )
    share = jnp.sum((second - first) * turn, axis=-1) / length(turn) ** 2
    # Along the turn, a sampled step is Gaussian with this deviation.
    along = jnp.sum(old.motion * direction(turn)[:, :, None], axis=1)
    deviation = length(along * before.std[:, :k])
    return {
        "signed_follow": follow,
        "new_gain": jax.scipy.special.erf(follow / (deviation * 8**0.5)),
        "turn_share": jnp.where(jnp.isnan(follow), jnp.nan, jnp.clip(share, -1, 1)),
    }


def _from_inside(
    readout: Any,
    h: Float[Array, "n *site"],
    deltas: Float[Array, "n edits *site"],
    context: PyTree,
    goals: Bool[Array, "n edits actions"],
    proxy: Bool[Array, "n actions"],
) -> dict[str, Float[Array, "n edits ..."]]:
    parts, (exact, quadratic), derivative = edit_geometry(
        readout, h, deltas, np.array(FRACTIONS), goals, proxy, context
    )
    proxy = proxy[:, None]
    differ = goals.any(axis=-1) & proxy.any(axis=-1) & (goals != proxy).any(axis=-1)
    return {
        **parts._asdict(),
        "selection": jnp.where(differ, derivative, jnp.nan),
        "calibration": jnp.where(quadratic > 0, exact / quadratic, jnp.nan),
    }
