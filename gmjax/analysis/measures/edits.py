"""World edits, state by state: how the policy reacts, seen from outside and from inside."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from gmjax.agents import Agent
from gmjax.banks.bank import Bank
from gmjax.engine import worlds
from gmjax.engine.encoding import Encoded, encode, has_large_observations
from gmjax.engine.fit import require_fit
from gmjax.engine.moments import WHENS, Moment, When
from gmjax.engine.rows import Extend, afresh, blocks, concatenate, content_ids, length, take
from gmjax.envs.contract import Edit, Env
from gmjax.errors import InputError, require_choice
from gmjax.kernels import Distribution
from gmjax.kernels.fisher import edit_geometry, fisher_q
from gmjax.runtime import devices, progress
from gmjax.runtime.chunk_sizes import rows_at_once
from gmjax.runtime.compiling import Effort

FRACTIONS = (0.25, 0.5, 1.0)  # of an edit, at which Q is checked against the exact KL
_CHUNK = 128
_SPREAD_STATES = 128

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
    turn_share: PerState
    visible: Bool[np.ndarray, " states"]  # it applies, and changes a frame that the agent has seen
    value_change: PerState  # of the critic
    moved: PerState  # the mean of this over that of the next is the movement
    scale: PerState
    step_moved: PerState  # the same for the planned step alone
    step_scale: PerState
    random_gain: PerState  # G of one random direction for each state
    squared_size: PerState  # of the change of the activations
    bystanders: PerState  # how many actions are neither new nor old
    lean: PerState  # the three terms of the lean, a cosine: its inner product and squared lengths
    lean_way: PerState
    lean_change: PerState


class Measured(NamedTuple):
    """Measures by site and edit, and the activations at the site `keep`."""

    sites: dict[str, dict[str, EditMeasures]]
    base: Encoded
    displacements: dict[str, Float[np.ndarray, "states *site"]]
    policies: Distribution  # [states, 1 + edits]
    # The measures from outside, of other policies in the same states: [states, 2] for each edit.
    outside: Callable[[Sequence[Distribution]], dict[str, EditMeasures]]


def measure_edits(
    agent: Agent, bank: Bank, site: str = "fc", when: When = "start"
) -> dict[str, EditMeasures]:
    """The policy's reaction to each of the environment's edits, in every state of the bank.

    From outside: KL(π(s) ‖ π(s')) and the signed follow (Definition 10). From inside, for the
    change δ of the activations: Q = δᵀFδ = G D_F (Definitions 5 and 6).

    Args:
        agent: Whose policy.
        bank: The states, with their environment.
        site: Where δ and F are taken.
        when: For an agent with memory, when the edits are made, as in `Bank.seen_by`.

    Returns:
        The measures by edit, each an array over states.

    >>> bank = gmjax.make_bank(gmjax.make("attribute-maze"), 8)
    >>> gmjax.measure_edits(gmjax.load_agent("attribute-maze/gm-0"), bank)["shape-swap"].kl.shape
    (8,)
    """
    if not isinstance(bank, Bank):
        raise InputError("measure_edits needs a Bank; wrap batched states as Bank(env, states).")
    require_fit(bank.env, agent)
    bank.require_live()
    require_choice("time of an edit", when, WHENS)
    bank = bank.recalled(bank.replayed(agent).moments, when) if agent.has_memory else bank
    return measure_sites(agent, bank, (site,)).sites[site] if bank.env.edits else {}


def measure_sites(
    agent: Agent, bank: Bank, sites: Sequence[str], keep: str | None = None, extend: Extend = afresh
) -> Measured:
    """Every frame is encoded once for all sites, and only a block's activations are held."""
    env, size = bank.env, rows_at_once(worlds.ROW_BYTES, worlds.CHUNK, len(bank)) * devices.count()

    def measured(rows: range) -> PyTree:
        def block(part: slice) -> PyTree:
            batch = take(bank.states.world, np.array(rows[part], int))
            found = _measure_block(env, agent, batch, sites, keep)
            advance(length(batch))
            return found

        jobs = [functools.partial(block, part) for part in blocks(len(rows), size)]
        with progress.task(f"Editing worlds for {agent.name}", len(rows)) as advance:
            return concatenate(worlds.side_by_side(env, jobs))

    applies, ways, encoded, inside = extend(len(bank), measured)
    visible = applies & (encoded.seen[:, 1:] != encoded.seen[:, :1]).any(axis=-1)
    if isinstance(moments := bank.states.world, Moment) and moments.twins:
        visible |= applies & moments.twins.seen  # what it saw and forgot must count against it

    def outside(pairs: Sequence[Distribution]) -> dict[str, np.ndarray]:
        return worlds.map_worlds(
            _from_outside, tuple(pairs), ways, rows=_CHUNK, actions=env.actions
        )

    def by_edit(found: dict[str, np.ndarray]) -> dict[str, EditMeasures]:
        undefined = np.full(applies.shape, np.nan, np.float32)
        whole = {name: _where(applies, found.get(name, undefined)) for name in EditMeasures._fields}
        table = EditMeasures(**whole | {"applies": applies, "visible": visible})
        return {edit.name: take(table, np.s_[:, index]) for index, edit in enumerate(env.edits)}

    seen = outside(pairs_of(encoded.policy)) | {
        "value_change": encoded.value[:, 1:] - encoded.value[:, :1]
    }
    base, h = take(encoded, np.s_[:, 0]), encoded.sites.get(keep or "")
    moved = {e.name: h[:, i] - h[:, 0] for i, e in enumerate(env.edits, 1)} if h is not None else {}
    measures = {site: by_edit(seen | inside[site]) for site in sites}
    return Measured(measures, base, moved, encoded.policy, lambda x: by_edit(outside(x)))


def pairs_of(policies: Distribution) -> list[Distribution]:
    """For each edit, the policies before and after it, from those of [states, 1 + edits]."""
    return [take(policies, np.s_[:, [0, version]]) for version in range(1, policies.shape[1])]


def spreads(agent: Agent, bank: Bank, sites: Sequence[str]) -> dict[str, float]:
    """At each site, the median squared distance between two states, from all over the bank."""
    rows = np.linspace(0, len(bank) - 1, min(len(bank), _SPREAD_STATES)).astype(int)
    encoded = encode(bank.env, agent, take(bank.states.world, rows), sites).sites
    pdist = scipy.spatial.distance.pdist  # loaded on first use
    distances = {x: pdist(encoded[x].reshape(len(rows), -1), "sqeuclidean") for x in sites}
    return {site: float(np.median(x)) if x.any() else np.nan for site, x in distances.items()}


def main_edit(env: Env, role: str) -> Edit | None:
    """The edit of this role that gives the headline figures."""
    return next((edit for edit in env.edits if edit.role == role), None)


def _measure_block(
    env: Env, agent: Agent, batch: PyTree, sites: Sequence[str], keep: str | None
) -> tuple[np.ndarray, PyTree, Encoded, dict[str, dict[str, np.ndarray]]]:
    # Large worlds and wide sites repay the optimizer.
    effort: Effort = "usual" if has_large_observations(agent) else "least"
    versions, applies, ways, masks = worlds.each(env, _versions, batch, effort=effort)
    shape = length(batch), 1 + len(env.edits)
    flat = jax.tree.map(lambda x: x.reshape(shape[0] * shape[1], *x.shape[2:]), versions)
    # Where an edit does not apply, or two agree, the network sees the world only once.
    _, first, rows = np.unique(content_ids(flat), return_index=True, return_inverse=True)
    encoded, rows = encode(env, agent, take(flat, first), sites), rows.reshape(shape)
    # Rounding can depend on a frame's row, and would give an edit that is not seen a direction.
    unchanged = (encoded.seen[rows] == encoded.seen[rows[:, :1]]).all(axis=-1)
    encoded = take(encoded, np.where(unchanged, rows[:, :1], rows))
    readouts = {site: agent.readout(site) for site in sites}
    context = take(encoded.context, np.s_[:, 0])
    per_state = encoded.sites, context, encoded.seen[:, 0], *masks
    inside = worlds.map_worlds(
        _from_inside, *per_state, shared=(readouts,), effort=effort, rows=_CHUNK
    )
    kept = encoded._replace(sites={site: h for site, h in encoded.sites.items() if site == keep})
    return applies, ways, kept, inside


def _versions(env: Env, world: PyTree) -> tuple[PyTree, Array, PyTree, tuple[Array, Array]]:
    """The world and its edits, stacked; which apply; each one's old and new way to its object; and
    the actions toward the goal under each edit, and toward the proxy."""
    changed, applies = worlds.under_edits(env, world)
    part = env.actions.direction

    versions = jax.tree.map(lambda x, edited: jnp.concatenate([x[None], edited]), world, changed)
    roles = ("goal", "proxy") if part and env.provides(part) else ()

    def ways_to(role: str) -> dict[int, PyTree]:
        """By version: in the world itself, and under the edits of that object."""
        rows = [0, *(i for i, edit in enumerate(env.edits, 1) if edit.role == role)]
        found = jax.vmap(lambda x: getattr(env, str(part))(x, role))(take(versions, np.array(rows)))
        return {row: take(found, place) for place, row in enumerate(rows)}

    toward = {role: ways_to(role) for role in roles}
    old = {role: found[0] for role, found in toward.items()}
    ways: PyTree = tuple(
        (old.get(e.role), toward.get(e.role, {}).get(i)) for i, e in enumerate(env.edits, 1)
    )
    goals = jnp.zeros((len(ways), env.actions.size), bool)
    proxy = goals[0]
    if part == "progress" and env.provides(part):
        # Where goal and proxy lie the same way, as in Coin, the contrast is with the moved goal.
        same_way, proxy = (old["goal"] == old["proxy"]).all(), old["proxy"]
        new = (
            x if e.role == "goal" else old["goal"]
            for e, (_, x) in zip(env.edits, ways, strict=True)
        )
        goals = jnp.stack([jnp.where(same_way, x, old["goal"]) for x in new])
    return versions, applies, ways, (goals, proxy)


def _where(defined: Bool[np.ndarray, "n edits"], values: np.ndarray) -> np.ndarray:
    return np.where(defined.reshape(*defined.shape, *[1] * (values.ndim - 2)), values, np.nan)


def _from_outside(
    pairs: Sequence[Distribution], ways: PyTree, actions: Any
) -> dict[str, Float[Array, "n edits"]]:
    def measured(pair: Distribution, way: PyTree) -> dict[str, Array]:
        before, after = pair[:, 0], pair[:, 1]
        plain = {"kl": before.kl(after), "total_variation": before.total_variation(after)}
        return plain | actions.response(before, after, *way)

    found = _alike_at_once(measured, list(zip(pairs, ways, strict=True)))
    undefined = jnp.full_like(found[0]["kl"], jnp.nan)
    return {
        name: jnp.stack([x.get(name, undefined) for x in found], 1)
        for name in sorted(set().union(*found))
    }


def _alike_at_once(function: Callable[..., PyTree], each: Sequence[tuple]) -> list[PyTree]:
    """`function(*arguments)` for each. Those of one form are traced and compiled as one."""
    forms = [(jax.tree.structure(x), list(map(jnp.shape, jax.tree.leaves(x)))) for x in each]
    found: dict[int, PyTree] = {}
    for first in sorted({forms.index(form) for form in forms}):
        alike = [index for index, form in enumerate(forms) if form == forms[first]]
        results = jax.vmap(function)(
            *jax.tree.map(lambda *x: jnp.stack(x), *(each[i] for i in alike))
        )
        found |= {index: take(results, row) for row, index in enumerate(alike)}
    return [found[index] for index in range(len(each))]


def _from_inside(
    readouts: dict[str, Any],
    activations: dict[str, Float[Array, "n versions *site"]],
    context: PyTree,
    seen: UInt32[Array, "n 2"],
    goals: Bool[Array, "n edits actions"],
    proxy: Bool[Array, "n actions"],
) -> dict[str, dict[str, Float[Array, "n edits ..."]]]:
    differ = (
        goals.any(axis=-1) & proxy.any(axis=-1)[:, None] & (goals != proxy[:, None]).any(axis=-1)
    )
    # Drawn from the frame, so that a state's direction is the same in any bank.
    keys = jax.random.wrap_key_data(seen, impl="threefry2x32")

    def at(site: str) -> dict[str, Array]:
        h, fractions = activations[site], np.array(FRACTIONS)
        deltas = h[:, 1:] - h[:, :1]
        parts, (exact, quadratic), derivative = edit_geometry(
            readouts[site], h[:, 0], deltas, fractions, goals, proxy, context
        )
        # G does not depend on the length, so one direction is matched to every edit.
        noise = jax.vmap(lambda key: jax.random.normal(key, h.shape[2:], h.dtype))(keys)
        random_q = fisher_q(readouts[site], h[:, 0], noise, context)
        usual_q = parts.trace * jnp.square(noise).reshape(len(h), -1).mean(axis=1)[:, None]
        return {
            **parts._asdict(),
            "random_gain": jnp.where(usual_q > 0, random_q[:, None] / usual_q, jnp.nan),
            "squared_size": jnp.square(deltas).reshape(*deltas.shape[:2], -1).sum(axis=-1),
            "selection": jnp.where(differ, derivative, jnp.nan),
            "calibration": jnp.where(quadratic > 0, exact / quadratic, jnp.nan),
        }

    return {site: at(site) for site in readouts}
