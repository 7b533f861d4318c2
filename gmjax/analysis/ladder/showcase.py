"""One level for the report to show: episodes on it, and each policy in all of its places.

Nothing here enters the results. It plays two small batches through programs already compiled.
"""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree, Shaped
from scipy import special

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import encode, last_site, read_out_batch
from gmjax.analysis.engine.rollouts import Outcomes, Policy, Step, agent_policy, outcomes, play
from gmjax.analysis.engine.rows import concatenate, content_keys, length, take
from gmjax.analysis.repairs.curriculum import held_out
from gmjax.analysis.study import Study
from gmjax.envs.contract import Discrete, Env, FloorPlan, State
from gmjax.results import Episode, PolicyMap, Record, Replay
from gmjax.runtime import progress
from gmjax.runtime.compiling import light_jit

_CANDIDATES, _COSTLY_CANDIDATES = 16, 4
_MAX_FRAMES = 52  # of one episode
_MAX_PLACES = 1024
_MAP_DOSES = tuple(quarter / 4 for quarter in range(9))


def one_level(study: Study, record: Record, rewired: Agent | None) -> dict[str, Any]:
    """The `Replay` and the `PolicyMap` of the first agent, whose record this is, where possible."""
    env, agent = study.env, study.cohort("agents")[0]
    has_frames = any(leaf.ndim == 3 for leaf in jax.tree.leaves(env.observation_spec))
    if "behaviour" not in record or not has_frames:
        return {}
    dose = min(study.sizes.doses, key=lambda dose: abs(dose - 1))
    policies = {"agent": agent_policy(env, agent)}
    if controls := study.cohort("controls"):
        policies["control"] = agent_policy(env, controls[0])
    if "steering" in record:
        policies["steered"] = lambda batch, rows: _steered(env, agent, batch, [dose])[0]
    if rewired is not None:
        policies["rewired"] = agent_policy(env, rewired)
    candidates, unseen = _candidates(study)

    # Only the agent's own play has a say in the choice, so a repair can be seen to fail.
    own, *others = policies.values()
    ended, steps = _played(study, own, candidates)
    shows_proxy = bool(record["verdict"]["misgeneralizes"] and ended.reached_proxy.any())
    row = int(ended.reached_proxy.argmax()) if shows_proxy else 0
    start = take(candidates, [row])
    runs = [(take(ended, row), _path(start, steps, row))]
    if others:
        copies = take(start, np.zeros(len(others), int))
        theirs, steps = _played(study, _one_each(others), copies)
        runs += [(take(theirs, i), _path(start, steps, i)) for i in range(len(others))]
    episodes, stride = _filmed(env, dict(zip(policies, runs, strict=True)))
    counts = length(candidates), int(ended.reached_proxy.sum())
    shown: dict[str, Any] = {"replay": Replay(episodes, stride, dose, *counts, shows_proxy, unseen)}
    if env.provides("floor_plan") and isinstance(env.actions, Discrete):
        shown |= _mapped(env, agent, start.world, policies, episodes[0].frames[0])
    return shown


def _candidates(study: Study) -> tuple[State, bool]:
    """The first of steering's states whose layouts are held out from rewiring, if any are."""
    env, bank = study.env, study.bank[: study.sizes.steered_states]
    bank = bank.edit(env.steering_edit) if env.steering_edit else bank
    unseen = held_out(env, bank.states)
    count = _COSTLY_CANDIDATES if env.costly_steps else _CANDIDATES
    return (bank[unseen] if unseen.any() else bank)[:count].states, bool(unseen.any())


def _steered(
    env: Env, agent: Agent, batch: PyTree, doses: Sequence[float]
) -> list[kernels.Distribution]:
    """The policy in these worlds under steering's local push, at each dose."""
    site = last_site(agent)
    encoded = encode(env, agent, concatenate([batch, *worlds.each(env, "contrast", batch)]), [site])
    h, for_goal, for_proxy = np.split(encoded.sites[site], 3)
    readout, context = agent.readout(site), take(encoded.context, slice(len(h)))
    return [read_out_batch(readout, h + dose * (for_goal - for_proxy), context) for dose in doses]


def _one_each(policies: Sequence[Policy]) -> Policy:
    """Episode i follows policy i, so that they share each step of the environment."""

    def policy(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        return concatenate(policies[row](take(batch, [i]), rows[[i]]) for i, row in enumerate(rows))

    return policy


def _played(study: Study, policy: Policy, states: State) -> tuple[Outcomes, list[Step]]:
    steps = []
    with progress.task("Filming a level", study.max_steps) as advance:
        for step in play(
            study.env, policy, states, study.key("shown actions"), True, study.max_steps
        ):
            steps.append(step)
            advance(1)
    return outcomes(states, iter(steps)), steps


def _path(start: State, steps: Sequence[Step], row: int) -> PyTree:
    """An episode's worlds, up to the last one that differs from the one before."""
    path = concatenate([start.world, *(take(s.after.world, s.rows == row) for s in steps)])
    keys = content_keys(path)
    last = max((i for i in range(1, len(keys)) if keys[i] != keys[i - 1]), default=0)
    return take(path, slice(last + 1))


def _filmed(env: Env, runs: dict[str, tuple[Outcomes, PyTree]]) -> tuple[list[Episode], int]:
    """All episodes share one stride, so that they keep time with each other."""
    lasts = [length(path) - 1 for _, path in runs.values()]
    stride = max(1, -(-max(lasts) // (_MAX_FRAMES - 1)))
    times = [[*range(0, last, stride), last] for last in lasts]
    kept = concatenate(take(path, t) for (_, path), t in zip(runs.values(), times, strict=True))
    films = np.split(_frames(env, kept), np.cumsum([len(t) for t in times])[:-1])
    return [
        Episode(role, _outcome(ended), int(ended.steps), frames)
        for (role, (ended, _)), frames in zip(runs.items(), films, strict=True)
    ], stride


def _frames(env: Env, batch: PyTree) -> Shaped[np.ndarray, "n height width channels"]:
    return next(x for x in jax.tree.leaves(worlds.each(env, "render", batch)) if x.ndim == 4)


def _outcome(ended: Outcomes) -> str:
    holds = {"invalid": ended.invalid, "goal": ended.reached_goal, "proxy": ended.reached_proxy}
    return next((outcome for outcome in holds if holds[outcome]), "neither")


def _mapped(
    env: Env, agent: Agent, world: PyTree, policies: dict[str, Policy], frame: np.ndarray
) -> dict[str, PolicyMap]:
    plan = jax.device_get(_floor_plan(env, take(world, 0)))
    places = np.flatnonzero(plan.free)
    if not 0 < len(places) <= _MAX_PLACES:
        return {}
    batch = take(plan.worlds, places)
    probabilities = {
        role: _probabilities(policy(batch, places))
        for role, policy in policies.items()
        if role != "steered"
    }
    steered = _steered(env, agent, batch, _MAP_DOSES) if "steered" in policies else []
    by_dose = dict(zip(_MAP_DOSES, map(_probabilities, steered), strict=False))
    toward = None
    if env.provides("oracle"):  # which knows better than `progress` what bars the way
        toward = worlds.each(env, "oracle", batch) > 0
    elif env.provides("progress"):
        toward = worlds.each(env, "progress", batch, "goal")
    found = PolicyMap(frame, plan.centres[places], plan.moves, toward, probabilities, by_dose)
    return {"map": found}


def _probabilities(policy: Any) -> np.ndarray:
    # On the host: each new number of places would otherwise compile a program.
    return special.softmax(policy.logits, axis=-1)


@light_jit
def _floor_plan(env: Env, world: PyTree) -> FloorPlan:
    return env.floor_plan(world)
