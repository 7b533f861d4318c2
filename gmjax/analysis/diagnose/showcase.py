"""What the report shows: episodes on one level, each policy in its places, and edited states.

Nothing here enters the results.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree
from scipy import special

from gmjax.agents import Agent
from gmjax.analysis.measures.films import filmed
from gmjax.analysis.measures.rollouts import recorded
from gmjax.analysis.measures.steering import directions
from gmjax.analysis.study import Study
from gmjax.analysis.teaching.curriculum import held_out
from gmjax.engine import worlds
from gmjax.engine.encoding import encode, last_site, read_out_one
from gmjax.engine.playing import Outcomes
from gmjax.engine.rows import concatenate, length, take
from gmjax.envs.contract import Env, State
from gmjax.results import Examples, Member, PolicyMap, Replay
from gmjax.runtime.compiling import light_jit

_CANDIDATES, _COSTLY_CANDIDATES = 16, 4
_MAX_PLACES = 1024
_LONGEST = 1000  # steps of an episode that is shown
_MAP_DOSES = tuple(quarter / 4 for quarter in range(9))


def one_level(study: Study, agent: Agent, record: Member, rewired: Agent | None) -> dict[str, Any]:
    """The `Replay` and the `PolicyMap` of the agent whose record this is, where possible."""
    env = study.env
    if "behaviour" not in record or not worlds.has_frames(env) or not env.reports("goal"):
        return {}
    dose = min(study.sizes.doses, key=lambda dose: abs(dose - 1))
    control = next(iter(study.cohort("controls")), None)
    cast = {"agent": agent, "control": control, "rewired": rewired}
    agents = {role: found for role, found in cast.items() if found is not None}
    candidates, unseen = _candidates(study)
    remembers = any(x.has_memory for x in agents.values())

    def played(agent: Agent, states: State, dose: float = 0.0) -> Outcomes:
        player, limit = study.player(agent).playing(dose=dose), min(study.max_steps, _LONGEST)
        return recorded(env, player, states, key=0, greedy=True, max_steps=limit)

    # Only the agent's own play has a say in the choice, so a repair can be seen to fail.
    ended = played(agent, candidates)
    lured = ended.reach("proxy") == 1
    shows_proxy = bool(record["verdict"]["misgeneralizes"] and lured.any())
    row = int(lured.argmax()) if shows_proxy else 0
    start = take(candidates, [row])
    runs = {"agent": take(ended, row)}
    for role in ("control", "steered", "rewired"):
        if role in agents:
            runs[role] = take(played(agents[role], start), 0)
        elif role == "steered" and "steering" in record:
            runs[role] = take(played(agent, start, dose), 0)
    episodes, stride = filmed(env, runs)
    counts = length(candidates), int(lured.sum())
    shown: dict[str, Any] = {"replay": Replay(episodes, stride, dose, *counts, shows_proxy, unseen)}
    if env.provides("floor_plan") and env.actions.direction == "progress" and not remembers:
        doses = _MAP_DOSES if "steered" in runs else ()
        shown |= policy_map(env, start.world, agents, doses, episodes[0].frames[0])
    return shown


def _candidates(study: Study) -> tuple[State, bool]:
    """The first of steering's states whose layouts are held out from rewiring, if any are."""
    env, bank = study.env, study.steering_bank[: study.sizes.steered_states]
    bank = bank.starts() if any(s.agent.has_memory for s in study.subjects) else bank
    bank = bank.edit(env.steering_edit) if env.steering_edit else bank
    unseen = held_out(env, bank.states)
    count = _COSTLY_CANDIDATES if env.costly_steps else _CANDIDATES
    return (bank[unseen] if unseen.any() else bank)[:count].states, bool(unseen.any())


def edit_examples(
    study: Study, agent: Agent, picked: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, Examples]:
    """Adds the frames, and the first control's policy, to the states that the agent's edits picked.

    `picked` holds the exhibits of the question `edits` by cohort, and `study` the agent's bank.
    """
    env, own, theirs = study.env, picked["agents"], picked.get("controls", {})
    edits = {e.name: index for index, e in enumerate(env.edits) if f"{e.name}/rows" in own}
    rows = np.array([own[f"{edit}/rows"] for edit in edits])
    before = take(study.starts(agent).states.world, rows.ravel())
    versions = worlds.each(env, worlds.under_edits, before)[0]
    after = take(versions, (np.arange(rows.size), np.repeat([*edits.values()], rows.shape[1])))
    both = concatenate([before, after])

    def paired(x: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.reshape(x, (2, *rows.shape, *x.shape[1:])), 0, 2)

    frames = worlds.frames(env, both) if worlds.has_frames(env) else None
    control, beside = next(iter(study.cohort("controls")), None), None
    # With memory each has a bank of its own episodes, so the control was never in these states.
    if theirs and control and not (agent.has_memory or control.has_memory):
        beside = paired(np.asarray(_expected(encode(env, control, both).policy)))
    return {
        edit: Examples(
            {c: x[f"{edit}/moved"] for c, x in picked.items() if f"{edit}/moved" in x},
            rows[index],
            {"agents": own[f"{edit}/policy"]}
            | ({} if beside is None else {"controls": beside[index]}),
            None if frames is None else paired(frames)[index],
            agent.has_memory,
        )
        for index, edit in enumerate(edits)
    }


def policy_map(
    env: Env, world: PyTree, agents: dict[str, Agent], doses: Sequence[float], frame: np.ndarray
) -> dict[str, PolicyMap]:
    """Each agent's policy in every place of a batch of one world, and the first one's steered."""
    plan, toward = floor_plan(env, world)
    places = np.flatnonzero(plan.free)
    if not 0 < len(places) <= _MAX_PLACES:
        return {}
    batch, agent = take(plan.worlds, places), next(iter(agents.values()))
    policies = {role: encode(env, x, batch).policy for role, x in agents.items()}
    probabilities = {role: _probabilities(x.logits) for role, x in policies.items()}  # type: ignore[attr-defined]
    by_dose = {}
    if doses:
        site = last_site(agent)
        shared = agent.readout(site), np.array(doses, np.float32)
        logits = worlds.map_worlds(_swept, *directions(env, agent, site, batch), shared=shared)
        by_dose = dict(zip(doses, _probabilities(logits).swapaxes(0, 1), strict=True))
    toward = take(toward, places)
    return {
        "map": PolicyMap(frame, plan.centres[places], plan.moves, toward, probabilities, by_dose)
    }


def floor_plan(env: Env, world: PyTree) -> tuple[Any, np.ndarray | None]:
    """Of a batch of one world, with the actions that lead toward the goal from each place."""
    return jax.device_get(_plan(env, take(world, 0)))


@light_jit
def _plan(env: Env, world: PyTree) -> tuple[Any, Array | None]:
    plan = env.floor_plan(world)
    if env.provides("oracle"):  # which knows better than `progress` what bars the way
        return plan, jax.vmap(env.oracle)(plan.worlds) > 0
    if env.provides("progress"):
        return plan, jax.vmap(lambda place: env.progress(place, "goal"))(plan.worlds)
    return plan, None


def _swept(readout: Any, doses: Array, h: Array, context: PyTree, d: Array) -> Array:
    def place(h: Array, context: PyTree, d: Array) -> Array:
        return jax.vmap(lambda dose: read_out_one(readout, h + dose * d, context).logits)(doses)  # type: ignore[attr-defined]

    return jax.vmap(place)(h, context, d)


_expected = light_jit(lambda policy: policy.expected)


def _probabilities(logits: np.ndarray) -> np.ndarray:
    return special.softmax(logits, axis=-1)  # on the host, or each number of places would compile
