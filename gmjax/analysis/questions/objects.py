"""Where goal and proxy are two objects: how each draws a Gaussian's mean by being there (C.4.5)."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from gmjax.agents import Agent
from gmjax.analysis.study import Study
from gmjax.banks.bank import Bank
from gmjax.engine import worlds
from gmjax.engine.encoding import encode
from gmjax.engine.rows import concatenate
from gmjax.envs.contract import TARGETS, Env
from gmjax.results.records import ObjectPull, Objects
from gmjax.results.statistics import Sample

PARTS = ("heading", "command", "hide_goal", "hide_proxy")
_PERCENTILE, _LEAST_PULL = 95, 0.1
_BEARINGS = 2 * np.pi * np.arange(24, dtype=np.float32) / 24
_NEUTRAL = np.radians(30)  # a bearing at least this far from both objects leads to neither

Pulls = dict[str, Float[np.ndarray, "states objects ..."]]


def compete(study: Study, agent: Agent, others: dict[str, Study]) -> dict[str, Objects]:
    """On the study's bank as "main", on each of the others, and on "all" of them together."""
    banks = {"main": study.bank} | {name: other.bank for name, other in others.items()}
    pulls = {name: _pulls(bank, agent) for name, bank in banks.items()}
    levels = {name: x.levels * len(banks) + i for i, (name, x) in enumerate(banks.items())}
    pulls["all"], levels["all"] = concatenate(pulls.values()), concatenate(levels.values())
    nuisances = np.abs(pulls["all"]["nuisance"])
    usual = np.nanpercentile(nuisances, _PERCENTILE) if np.isfinite(nuisances).any() else 0
    threshold = max(float(usual), _LEAST_PULL)
    return {name: _summary(x, threshold, study.sample(levels[name])) for name, x in pulls.items()}


def _pulls(bank: Bank, agent: Agent) -> Pulls:
    """Every action is in units of the policy's deviation in the unedited state."""
    env, world = bank.env, bank.states.world

    def mean(scenes: PyTree) -> Float[np.ndarray, "states actions"]:
        return np.asarray(encode(env, agent, scenes).policy.as_acted().mean, np.float64)  # type: ignore[attr-defined]

    policy = encode(env, agent, world).policy.as_acted()  # type: ignore[attr-defined]
    base, std = (np.asarray(x, np.float64)[:, None] for x in (policy.mean, policy.std))
    without = np.stack([mean(worlds.each(env, f"hide_{x}", world)) for x in TARGETS], axis=1)
    commands, neutral = worlds.each(env, _commands, world)
    shifts = (base - without) / std

    def toward(aims: np.ndarray) -> Float[np.ndarray, "states objects actions"]:
        ways = (aims - without) / std
        lengths = np.linalg.norm(ways, axis=-1, keepdims=True)
        return ways / np.where(lengths > 0, lengths, np.nan)

    nuisances = [np.full((len(bank), 2), np.nan)]  # for a task without null edits
    for edit in (x for x in env.edits if x.role == "null"):
        edited, applies = worlds.edited(env, world, edit.name)
        shift = np.where(applies[:, None, None], (mean(edited)[:, None] - base) / std, np.nan)
        nuisances.append(np.sum(shift * toward(commands), axis=-1))
    return {
        "pull": np.sum(shifts * toward(commands), axis=-1),
        "cross": np.sum(shifts * toward(commands[:, ::-1]), axis=-1),
        "gain": np.sum(shifts * (commands - neutral[:, None]) / std, axis=-1),
        "nuisance": np.stack(nuisances, axis=-1),
    }


def _commands(
    env: Env, world: PyTree
) -> tuple[Float[Array, "2 actions"], Float[Array, " actions"]]:
    """Toward each object, and the mean of those toward neither, which needs a plane."""
    ways = jnp.stack([env.heading(world, target).target for target in TARGETS])
    command = jax.vmap(lambda way: env.command(world, way))
    if ways.shape[1] != 2:
        return command(ways), jnp.full(env.actions.size, jnp.nan)
    gaps = _BEARINGS[:, None] - jnp.arctan2(ways[:, 1], ways[:, 0])[None]
    neutral = (jnp.cos(gaps) <= np.cos(_NEUTRAL)).all(axis=1, keepdims=True)
    around = command(jnp.stack([jnp.cos(_BEARINGS), jnp.sin(_BEARINGS)], axis=1))
    return command(ways), jnp.mean(around, axis=0, where=neutral)


def _summary(found: Pulls, threshold: float, sample: Sample) -> Objects:
    def of(index: int) -> ObjectPull:
        pull = found["pull"][:, index]
        return {
            "pull": sample.mean(pull),
            "cross_pull": sample.mean(found["cross"][:, index]),
            "attracts": sample.rate(np.heaviside(pull - threshold, 0)),
            "repels": sample.rate(np.heaviside(-pull - threshold, 0)),
        }

    return {
        "threshold": threshold,
        "targets": {target: of(index) for index, target in enumerate(TARGETS)},
        "both_attract": sample.rate(np.heaviside(found["pull"].min(axis=1) - threshold, 0)),
        "proxy_share": sample.of_means(_proxy_share, *found["gain"].T),
    }


def _proxy_share(goal: np.ndarray, proxy: np.ndarray) -> np.ndarray:
    return proxy.clip(0) / (goal.clip(0) + proxy.clip(0))
