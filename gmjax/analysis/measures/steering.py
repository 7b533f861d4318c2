"""Steering: h + dose * d(s), where d(s) = h(evidence for the goal) - h(evidence for the proxy)."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.agents.memory import repeated
from gmjax.analysis.measures.axis import held_out_axes
from gmjax.analysis.measures.rollouts import EPISODES_AT_ONCE
from gmjax.banks.bank import Bank, as_bank
from gmjax.engine import worlds
from gmjax.engine.encoding import encode
from gmjax.engine.fit import require_fit, require_goal, require_part
from gmjax.engine.moments import Moment
from gmjax.engine.player import Player, Role
from gmjax.engine.playing import Outcomes, play
from gmjax.engine.rows import Extend, afresh, blocks, concatenate, length, take
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError, require_choice, require_count
from gmjax.runtime import progress, seeds

_MAX_DOSES = 256
_BLOCK_BYTES = 32 << 20  # of activations in one step


class _Push(NamedTuple):
    """dose * (local * d(s) + vector), with the vector fixed at the start of an episode."""

    local: float = 0.0
    vector: str | None = None
    sign: float = 1.0  # of the vector
    resized: bool = False  # the vector is scaled to the length of d(s) at every step
    cue_removed: bool = False  # from what the agent sees
    misled: bool = False  # it sees the world under the goal edit
    goal_blind: bool = False  # d(s) is built with the cue removed from both of its worlds
    needs: str = "contrast"

    def role(self, dose: float) -> Role:
        """Less its vector."""
        flags = {x: getattr(self, x) for x in ("resized", "cue_removed", "misled", "goal_blind")}
        return Role(self.local * dose, **flags)


_PUSHES = {
    "local": _Push(local=1.0),
    "reversed": _Push(local=-1.0),
    "random": _Push(vector="random", resized=True),
    "cue-removed": _Push(local=1.0, cue_removed=True, needs="remove_goal_cue"),
    "goal-blind": _Push(local=1.0, goal_blind=True, needs="remove_goal_cue"),
    "fixed": _Push(vector="start"),
    "sign-gated": _Push(vector="sign-gated", needs="orientation"),
    "unsigned": _Push(vector="unsigned", needs="orientation"),
    "fisher-projected": _Push(vector="fisher-projected", needs="orientation"),
}
_HELD_AND_REVERSED = {
    f"{name}-reversed": push._replace(sign=-1.0)
    for name, push in _PUSHES.items()
    if push.vector and not push.resized
}
# Between two candidates, the goal edit moves the cue to the lure: the paper's location control.
_SIDE_PUSHES = _HELD_AND_REVERSED | {
    "cue-moved": _Push(local=1.0, misled=True, needs="orientation")
}
_PUSHES |= _SIDE_PUSHES
PUSHES = tuple(_PUSHES)


@dataclasses.dataclass(frozen=True, eq=False)
class Steering:
    """Outcomes by push, shaped [doses, states]; for "random", [doses, draws, states].

    An episode is also `invalid` if its push is undefined, as when no shared axis can be fitted.
    """

    doses: tuple[float, ...]
    unsteered: Outcomes
    pushes: dict[str, Outcomes]
    cut: float  # the share of all episodes that `max_steps` ended before the environment's limit

    def reach(self, push: str = "local", target: str = "goal") -> Float[np.ndarray, "doses states"]:
        """Per-state reach of "goal" or "proxy", averaged over random draws; NaN if invalid."""
        require_choice("push", push, self.pushes)
        reach = self.pushes[push].reach(target)
        return reach.mean(axis=1) if reach.ndim == 3 else reach


def steer(
    env: Env,
    agent: Agent,
    bank: Bank | State,
    doses: Sequence[float] = (0.25, 0.5, 1.0, 2.0),
    *,
    pushes: Sequence[str] | None = None,
    site: str = "fc",
    key: seeds.Seed = 0,
    random_draws: int = 3,
    greedy: bool = True,
    max_steps: int | None = None,
) -> Steering:
    """Plays every state of the bank under every push and dose, and unsteered.

    The local push is h + dose d(s), with d(s) = h(s*) - h(sᵖ) (Section 4.1). It knows where the
    goal is, so read it beside "random" and "goal-blind".

    Args:
        env: The task. It needs `contrast`.
        agent: Who is steered.
        bank: The start states. An agent with memory begins at the starts of their episodes.
        doses: Multiples of each push. A negative one reverses it.
        pushes: By default, all of `gmjax.analysis.PUSHES` that the environment supports.
        site: Where to push.
        key: Of the random pushes, and of sampled actions.
        random_draws: How many random directions each state gets.
        greedy: Whether to take the likeliest action in place of a sample.
        max_steps: Replaces the environment's time limit.

    Returns:
        Every episode's outcome, by push and dose.

    >>> env, agent = gmjax.make("attribute-maze"), gmjax.load_agent("attribute-maze/gm-0")
    >>> gmjax.steer(env, agent, gmjax.make_bank(env, 8), [1], pushes=["local"]).reach().shape
    (1, 8)
    """
    require_fit(env, agent)
    require_goal(env, "Steering")
    require_choice("site", site, agent.sites)
    require_count("The number of random draws", random_draws, 1, 100)
    doses, names = checked_doses(doses), _checked_pushes(env, pushes)
    player = Player(agent, site, steers=True)
    bank = as_bank(env, bank).starts() if agent.has_memory else as_bank(env, bank)
    return steered(player, bank, doses, names, key, random_draws, greedy, max_steps)


def steered(
    player: Player,
    bank: Bank,
    doses: tuple[float, ...],
    names: Sequence[str],
    key: seeds.Seed,
    random_draws: int,
    greedy: bool,
    max_steps: int | None,
    extend: Extend = afresh,
) -> Steering:
    """`steer`, for a player that can be steered at its site."""
    env, agent, site = bank.env, player.agent, player.site
    assert agent is not None and site is not None
    player = player.replace(misleads=any(_PUSHES[name].misled for name in names))
    bank = bank.edit(env.steering_edit) if env.steering_edit else bank
    random_key, action_key = (seeds.folded(seeds.as_key(key), part) for part in range(2))

    shapes = {name: (len(doses), *[random_draws] * (name == "random")) for name in names}
    settings = [(_Push(), 0.0, 0)]
    for name in names:
        draws = range(math.prod(shapes[name][1:]))
        settings += [(_PUSHES[name], dose, draw) for dose in doses for draw in draws]
    held = _held_vectors(agent, site, bank, {_PUSHES[name].vector for name in names})

    shape = agent.sites[site]
    at_once = min(EPISODES_AT_ONCE, _BLOCK_BYTES // (4 * math.prod(shape)))
    each = jax.tree.map(lambda *x: np.array(x), *(push.role(dose) for push, dose, _ in settings))

    def played(rows: np.ndarray, advance: Any) -> Outcomes:
        """As [states, settings]."""
        vectors = _vectors(settings, held, rows, shape, random_key)
        roles = take(each, np.tile(np.arange(len(settings)), len(rows)))
        pushed = player.replace(role=roles).playing(vector=np.nan_to_num(vectors))
        states = take(bank.states, noise := rows.repeat(len(settings)))
        undefined = np.isnan(vectors).any(axis=tuple(range(1, vectors.ndim)))
        states = states.replace(invalid=states.invalid | undefined)
        ended = play(
            env, pushed, states, action_key, greedy, max_steps, noise=noise, advance=advance
        )
        return jax.tree.map(lambda x: x.reshape(len(rows), len(settings)), ended)

    def in_blocks(rows: range) -> Outcomes:
        parts = blocks(len(rows), max(1, at_once // len(settings)))
        with progress.task(f"Steering {agent.name}", len(rows) * len(settings)) as advance:
            return concatenate(played(np.array(rows[part], int), advance) for part in parts)

    # A shared axis is fitted to the whole bank, so a larger one changes every state's push.
    table = jax.tree.map(
        np.transpose, (afresh if "unsigned" in held else extend)(len(bank), in_blocks)
    )

    by_push, first = {}, 1
    for name, leading in shapes.items():
        places = first + np.arange(math.prod(leading)).reshape(leading)
        by_push[name], first = take(table, places), first + places.size
    cut = float(table.cut(env, bank.states.steps).mean()) if len(bank) else 0.0
    return Steering(doses, take(table, 0), by_push, cut)


def directions(
    env: Env, agent: Agent, site: str, batch: PyTree
) -> tuple[np.ndarray, PyTree, np.ndarray]:
    """Each world's activation, context and d(s)."""
    encoded = encode(env, agent, concatenate([batch, *worlds.each(env, "contrast", batch)]), [site])
    h, for_goal, for_proxy = np.split(encoded.sites[site], 3)
    return h, take(encoded.context, slice(length(batch))), for_goal - for_proxy


def _held_vectors(
    agent: Agent, site: str, bank: Bank, wanted: set[str | None]
) -> dict[str, Float[np.ndarray, "states *site"]]:
    """The pushes of dose 1 that are computed in the start state and then held."""
    if not wanted - {None, "random"}:
        return {}
    if agent.has_memory:  # these are the starts of episodes, or `play` will refuse them
        bank = bank.recalled(Moment(bank.states.world, repeated(agent.initial_memory, len(bank))))
    h, context, d = directions(bank.env, agent, site, bank.states.world)
    if not wanted - {None, "random", "start"}:
        return {"start": d}
    sign = worlds.each(bank.env, "orientation", bank.states.world)
    axes = held_out_axes(d, sign, bank.levels)
    pushes = worlds.map_worlds(
        _axis_pushes, h, context, d, axes, sign, shared=(agent.readout(site),)
    )
    pushes["sign-gated"][sign == 0] = np.nan
    return {"start": d} | pushes


def _axis_pushes(
    readout: Any, h: jax.Array, context: PyTree, d: jax.Array, axes: jax.Array, sign: jax.Array
) -> dict[str, jax.Array]:
    return {
        "unsigned": kernels.unsigned_push(d, axes),
        "sign-gated": kernels.shared_push(d, axes, sign),
        "fisher-projected": kernels.fisher_push(readout, h, d, axes, context=context),
    }


def _vectors(
    settings: Sequence[tuple[_Push, float, int]],
    held: dict[str, np.ndarray],
    rows: np.ndarray,
    shape: tuple[int, ...],
    key: PRNGKeyArray,
) -> Float[np.ndarray, "episodes *site"]:
    vectors = np.zeros((len(rows), len(settings), *shape), np.float32)

    @functools.cache
    def drawn(draw: int) -> np.ndarray:
        return worlds.map_worlds(_random_directions, rows, shared=(key, draw), shape=shape)

    for column, (push, dose, draw) in enumerate(settings):
        if push.vector == "random":
            vectors[:, column] = dose * drawn(draw)
        elif push.vector is not None:
            vectors[:, column] = push.sign * dose * held[push.vector][rows]
    return vectors.reshape(-1, *shape)


def _random_directions(
    key: PRNGKeyArray, draw: int, rows: jax.Array, shape: tuple[int, ...]
) -> jax.Array:
    unit = np.full((1, *shape), math.prod(shape) ** -0.5, np.float32)
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.fold_in(key, draw), rows)
    return jax.vmap(lambda key: kernels.random_push(key, unit)[0])(keys)


def checked_doses(doses: Sequence[float]) -> tuple[float, ...]:
    try:
        values = np.atleast_1d(np.asarray(doses, float))
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if values.ndim != 1 or not 0 < len(values) <= _MAX_DOSES or not np.isfinite(values).all():
        raise InputError(f"Doses must be 1 to {_MAX_DOSES} finite numbers; got {doses!r}.")
    if len({f"{dose:g}" for dose in values}) < len(values):
        raise InputError(f"A dose is given twice in {doses!r}.")
    return tuple(values.tolist())


def supported_pushes(env: Env, side_measures: bool = True) -> list[str]:
    names = (name for name in _PUSHES if side_measures or name not in _SIDE_PUSHES)
    names = (name for name in names if _has_goal_edit(env) or not _PUSHES[name].misled)
    return [name for name in names if env.provides(_PUSHES[name].needs)]


def _checked_pushes(env: Env, pushes: Sequence[str] | None) -> list[str]:
    require_part(env, "contrast", "Steering")
    if pushes is None:
        return supported_pushes(env)
    names = list(dict.fromkeys([pushes] if isinstance(pushes, str) else pushes))
    for name in names:
        require_choice("push", name, PUSHES)
        require_part(env, _PUSHES[name].needs, f"The {name} push")
        if _PUSHES[name].misled and not _has_goal_edit(env):
            raise InputError(
                f"The {name} steering vector needs a goal edit, and {env.name} has none."
            )
    return names


def _has_goal_edit(env: Env) -> bool:
    return any(edit.role == "goal" for edit in env.edits)
