"""Steering: h + dose * d(s), where d(s) = h(evidence for the goal) - h(evidence for the proxy)."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, as_bank
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import encode, read_out_batch
from gmjax.analysis.engine.rollouts import EPISODES_AT_ONCE, Outcomes, Policy, outcomes, play
from gmjax.analysis.engine.rows import Memo, blocks, concatenate, take
from gmjax.analysis.fit import require_fit, require_part
from gmjax.analysis.measures.axis import held_out_axes
from gmjax.envs.contract import Env, State
from gmjax.errors import InputError, require_choice, require_count
from gmjax.runtime import progress, seeds

_MAX_DOSES = 256
_BLOCK_BYTES = 32 << 20  # of activations in one step


class _Push(NamedTuple):
    """dose * (local * d(s) + vector), with the vector fixed at the start of an episode."""

    local: float = 0.0
    vector: str | None = None
    resized: bool = False  # the vector is scaled to the length of d(s) at every step
    cue_removed: bool = False
    needs: str = "contrast"


_PUSHES = {
    "local": _Push(local=1.0),
    "reversed": _Push(local=-1.0),
    "random": _Push(vector="random", resized=True),
    "cue-removed": _Push(local=1.0, cue_removed=True, needs="remove_goal_cue"),
    "fixed": _Push(vector="start"),
    "sign-gated": _Push(vector="sign-gated", needs="orientation"),
    "unsigned": _Push(vector="unsigned", needs="orientation"),
    "fisher-projected": _Push(vector="fisher-projected", needs="orientation"),
}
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

    By default the pushes are all of `PUSHES` that the environment supports. The push knows where
    the goal is, so read "local" beside "random" and "cue-removed".
    """
    require_fit(env, agent)
    require_choice("site", site, agent.sites)
    require_count("The number of random draws", random_draws, 1, 100)
    doses, names = checked_doses(doses), _checked_pushes(env, pushes)
    bank = as_bank(env, bank)
    bank = bank.edit(env.steering_edit) if env.steering_edit else bank
    random_key, action_key = jax.random.split(seeds.as_key(key))

    shapes = {name: (len(doses), *[random_draws] * (name == "random")) for name in names}
    settings = [(_Push(), 0.0, 0)]
    for name in names:
        draws = range(math.prod(shapes[name][1:]))
        settings += [(_PUSHES[name], dose, draw) for dose in doses for draw in draws]
    tables = _Tables.of(env, agent, site)
    held = _held_vectors(agent, site, bank, tables, {_PUSHES[name].vector for name in names})

    shape = agent.sites[site]
    at_once = min(EPISODES_AT_ONCE, _BLOCK_BYTES // (4 * math.prod(shape)))
    parts = []
    with progress.task(f"Steering {agent.name}", len(bank) * len(settings)) as advance:
        for block in blocks(len(bank), max(1, at_once // len(settings))):
            rows = np.arange(block.start, block.stop)
            vectors = _vectors(settings, held, rows, shape, random_key)
            policy = _steered_policy(agent.readout(site), tables, settings, vectors)
            rows = rows.repeat(len(settings))
            states = take(bank.states, rows)
            undefined = np.isnan(vectors).any(axis=tuple(range(1, vectors.ndim)))
            states = states.replace(invalid=states.invalid | undefined)
            steps = play(env, policy, states, action_key, greedy, max_steps, noise=rows)
            parts.append(outcomes(states, steps, advance))
    table = jax.tree.map(lambda x: x.reshape(len(bank), len(settings)).T, concatenate(parts))

    by_push, first = {}, 1
    for name, leading in shapes.items():
        own = first + np.arange(math.prod(leading)).reshape(leading)
        by_push[name], first = take(table, own), first + own.size
    cut = float(table.cut(env, bank.states.steps).mean()) if len(bank) else 0.0
    return Steering(doses, take(table, 0), by_push, cut)


class _Tables(NamedTuple):
    """Look-ups by world, shared by every push and dose."""

    activation: Memo  # (h, context)
    without_cue: Memo  # h
    direction: Memo  # d

    @classmethod
    def of(cls, env: Env, agent: Agent, site: str) -> "_Tables":
        @Memo
        def activation(batch: PyTree) -> tuple[np.ndarray, PyTree]:
            encoded = encode(env, agent, batch, (site,))
            return encoded.sites[site], encoded.context

        @Memo
        def without_cue(batch: PyTree) -> np.ndarray:
            return activation(worlds.each(env, "remove_goal_cue", batch))[0]

        @Memo
        def direction(batch: PyTree) -> np.ndarray:
            h, _ = activation(concatenate(worlds.each(env, "contrast", batch)))
            return np.subtract(*np.split(h, 2))

        return cls(activation, without_cue, direction)


def _held_vectors(
    agent: Agent, site: str, bank: Bank, tables: _Tables, wanted: set[str | None]
) -> dict[str, Float[np.ndarray, "states *site"]]:
    """The pushes of dose 1 that are computed in the start state and then held."""
    if not wanted - {None, "random"}:
        return {}
    batch = bank.states.world
    d = tables.direction(batch)
    if not wanted - {None, "random", "start"}:
        return {"start": d}
    sign = worlds.each(bank.env, "orientation", batch)
    axes = held_out_axes(d, sign, bank.levels)
    h, context = tables.activation(batch)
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
    for column, (push, dose, draw) in enumerate(settings):
        if push.vector == "random":
            drawn = worlds.map_worlds(_random_directions, rows, shared=(key, draw), shape=shape)
            vectors[:, column] = dose * drawn
        elif push.vector is not None:
            vectors[:, column] = dose * held[push.vector][rows]
    return vectors.reshape(-1, *shape)


def _steered_policy(
    readout: Any,
    tables: _Tables,
    settings: Sequence[tuple[_Push, float, int]],
    vectors: Float[np.ndarray, "episodes *site"],
) -> Policy:
    local = np.array([push.local * dose for push, dose, _ in settings], np.float32)
    resized = np.array([push.resized for push, _, _ in settings])
    cue_removed = np.array([push.cue_removed for push, _, _ in settings])

    def policy(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        setting = rows % len(settings)
        h, context = tables.activation(batch)
        if (chosen := cue_removed[setting]).any():
            h[chosen] = tables.without_cue(take(batch, chosen))
        push = vectors[rows]
        if (chosen := (local[setting] != 0) | resized[setting]).any():
            d, stretched = tables.direction(take(batch, chosen)), resized[setting]
            push[stretched] *= _lengths(d[stretched[chosen]])
            push[chosen] += _column(local[setting[chosen]], d) * d
        return read_out_batch(readout, h + push, context)

    return policy


def _column(values: np.ndarray, like: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *[1] * (like.ndim - 1)).astype(like.dtype)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(vectors).sum(axis=tuple(range(1, vectors.ndim)), keepdims=True))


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


def _checked_pushes(env: Env, pushes: Sequence[str] | None) -> list[str]:
    require_part(env, "contrast", "Steering")
    if pushes is None:
        return [name for name, push in _PUSHES.items() if env.provides(push.needs)]
    names = list(dict.fromkeys([pushes] if isinstance(pushes, str) else pushes))
    for name in names:
        require_choice("push", name, PUSHES)
        require_part(env, _PUSHES[name].needs, f"The {name} push")
    return names
