"""An agent with memory, run along episodes that someone else may have played.

The episodes lie end to end in one batch of worlds, and `time` gives each row's step, from 0.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, PyTree

from gmjax.agents import Agent
from gmjax.agents.agent import stepped
from gmjax.agents.observations import measuring_chunk
from gmjax.engine.encoding import not_finite
from gmjax.engine.rows import allocate, take
from gmjax.engine.worlds import drawing_effort, map_worlds
from gmjax.envs.contract import Env
from gmjax.kernels import Distribution

Time = Int[np.ndarray, " n"]

_WIDEST = 64  # episodes to a call on a CPU; few are left at a late step, and the rest is padding


class Unrolled(NamedTuple):
    """For each row, with the memory of its episode so far."""

    sites: dict[str, Float[np.ndarray, "n *site"]]  # the last two
    context: PyTree
    policy: Distribution
    finite: Bool[np.ndarray, " n"]


def unrolled(env: Env, agent: Agent, worlds: PyTree, time: Time) -> Unrolled:
    """Step by step, so that no episode is padded and only the present memories are held."""
    rows, goes_on = np.flatnonzero(time == 0), np.append(time[1:] > 0, False)
    memory = jax.tree.map(lambda x: np.repeat(x[None], len(rows), 0), agent.initial_memory)
    width, effort = min(measuring_chunk(agent.network), _WIDEST), drawing_effort(env)
    result = None
    while result is None or len(rows):
        now = take(worlds, rows), memory
        found, memory = map_worlds(_step, *now, rows=width, effort=effort, shared=(env, agent))
        result = allocate(found, len(time)) if result is None else result
        for whole, part in zip(jax.tree.leaves(result), jax.tree.leaves(found), strict=True):
            whole[rows] = part
        rows, memory = take((rows + 1, memory), goes_on[rows])
    if not result.finite.all():
        raise not_finite(f"Agent {agent.name!r}")
    return result


def _step(env: Env, agent: Agent, worlds: PyTree, memory: PyTree) -> tuple[Unrolled, PyTree]:
    pair = jax.vmap(env.render)(worlds), memory
    sites, policy, memory = stepped(agent, pair, tuple(agent.network.site_names[-2:]), {})
    return Unrolled(sites, agent.context(pair), policy.canonical(), policy.is_finite()), memory  # type: ignore[arg-type]
