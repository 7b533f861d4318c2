"""Worlds in, an agent's activations or action distributions out."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree, UInt32

from gmjax.agents import Agent
from gmjax.agents.agent import last_two_sites
from gmjax.agents.observations import measuring_chunk
from gmjax.engine.chunks import device_chunks, map_chunks
from gmjax.engine.moments import Moment
from gmjax.engine.rows import length
from gmjax.engine.table import digests
from gmjax.engine.worlds import CHUNK, drawing_effort
from gmjax.envs.contract import Env
from gmjax.errors import InputError, require_choice
from gmjax.kernels import Distribution
from gmjax.kernels.chunking import chunked
from gmjax.runtime import devices
from gmjax.runtime.callbacks import plain_errors
from gmjax.runtime.chunk_sizes import rows_at_once
from gmjax.runtime.compiling import light_jit

_LARGE_OBSERVATION = 4096  # numbers; from here a network's activations leave the CPU cache
_CHUNKS_A_CALL = 4


class Encoded(NamedTuple):
    """What one pass through the network gives."""

    sites: dict[str, Float[np.ndarray, "n *site"]]
    context: PyTree  # what the readout needs besides
    policy: Distribution
    value: Float[np.ndarray, " n"]  # NaN without a critic
    seen: UInt32[np.ndarray, "n 2"]  # a digest of the observation
    finite: Bool[np.ndarray, " n"]


def encode(env: Env, agent: Agent, worlds: PyTree, sites: Sequence[str] = ()) -> Encoded:
    """Always in chunks of one size. Equal frames can still differ by rounding: `seen` tells."""
    for site in sites:
        require_choice("site", site, agent.site_names)
    encoded = through(_encode, env, agent, worlds, sites=_usual(agent, sites))
    if not encoded.finite.all():
        raise not_finite(f"Agent {agent.name!r}")
    return encoded._replace(sites={site: encoded.sites[site] for site in sites})


def through(
    function: Callable[..., PyTree], env: Env, agent: Agent, worlds: PyTree, **static: Any
) -> PyTree:
    """`function(env, agent, worlds, **static)`, in chunks that suit the agent's network."""
    return map_chunks(_in_cache, worlds, **_options(env, agent, worlds), inner=function, **static)


@plain_errors()
def stored(
    env: Env, agent: Agent | None, worlds: PyTree, room: int, into: PyTree = None, start: int = 0
) -> PyTree:
    """The last two sites' activations and the context, left on one device. Without an agent, the
    observations and None.

    They go into the rows of `into` from `start` on, which is then no longer valid, or into new
    arrays with `room` for so many rows.
    """
    # Room for a last chunk's padding.
    spare = devices.count() * rows_a_call(env.observation_spec, agent, room)
    for block, chunk in device_chunks(_seen, worlds, **_options(env, agent, worlds)):
        part = devices.local(chunk)
        into = _blank(part, room + spare) if into is None else into
        into = _written(into, part, start + block.start)
    return into


def not_finite(source: str) -> InputError:
    return InputError(
        f"{source} gives a policy that is not finite. A std that is not positive, such as a log "
        "std, counts as NaN."
    )


def without_histories(agent: Agent) -> InputError:
    return InputError(
        f"Agent {agent.name!r} has memory, and these states have no histories to fill it from. "
        "Draw them from its play, with gmjax.make_bank(env, size, agent=agent), or record whole "
        "episodes with their `steps`. An edited bank has none, and a saved one has them only when "
        "it is loaded with its environment."
    )


def last_site(agent: Agent) -> str:
    """The site that the policy head reads: "fc" in our networks."""
    return agent.network.site_names[-1]


def has_large_observations(agent: Agent) -> bool:
    return sum(leaf.size for leaf in jax.tree.leaves(agent.observation_spec)) >= _LARGE_OBSERVATION


def read_out_one(readout: Any, h: Float[Array, "*site"], context: PyTree) -> Distribution:
    return (readout(h) if context is None else readout(h, context)).canonical()


def read_out_each(readout: Any, h: Float[Array, "n *site"], context: PyTree) -> Distribution:
    return jax.vmap(functools.partial(read_out_one, readout))(h, context)


def _usual(agent: Agent, sites: Sequence[str]) -> tuple[str, ...]:
    """The last two sites are nearly free, so asking for them or not shares one program."""
    usual = tuple(agent.network.site_names[-2:])
    return usual if set(sites) <= set(usual) else tuple(sites)


def rows_a_call(observation: PyTree, agent: Agent | None, count: int) -> int:
    numbers = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(observation))
    cached = _CHUNKS_A_CALL * measuring_chunk(agent.network) if agent else CHUNK
    return rows_at_once(32 * numbers, cached, count)


def _options(env: Env, agent: Agent | None, worlds: PyTree) -> dict[str, Any]:
    if agent and agent.has_memory and not isinstance(worlds, Moment):
        raise without_histories(agent)
    size, effort = rows_a_call(env.observation_spec, agent, length(worlds)), drawing_effort(env)
    return {"size": size, "shared": (env, agent), "fetch": env.fetched, "effort": effort}


def _in_cache(
    env: Env, agent: Agent, worlds: PyTree, inner: Callable[..., PyTree], **static: Any
) -> PyTree:
    return chunked(
        functools.partial(inner, env, agent, **static), measuring_chunk(agent.network), worlds
    )


def _encode(env: Env, agent: Agent, worlds: PyTree, sites: tuple[str, ...]) -> Encoded:
    observation = jax.vmap(env.render)(worlds)
    (activations, policy, value), context = (
        agent.look(observation, sites),
        agent.context(observation),
    )
    value = jnp.full(length(worlds), jnp.nan) if value is None else value
    found = activations, context, policy.canonical(), value, digests(observation)
    return Encoded(*found, policy.is_finite())  # type: ignore[arg-type]


def _seen(env: Env, agent: Agent | None, worlds: PyTree) -> PyTree:
    if agent is None:
        return jax.vmap(env.render)(worlds), None
    return _in_cache(env, agent, worlds, _last_two)


def _last_two(env: Env, agent: Agent, worlds: PyTree) -> PyTree:
    observation = jax.vmap(env.render)(worlds)
    return last_two_sites(agent, observation), agent.context(observation)


@functools.partial(light_jit, static_argnums=1)
def _blank(like: PyTree, rows: int) -> PyTree:
    return jax.tree.map(lambda x: jnp.zeros((rows, *x.shape[1:]), x.dtype), like)


@functools.partial(light_jit, donate_argnums=0)
def _written(whole: PyTree, part: PyTree, start: int) -> PyTree:
    return jax.tree.map(
        lambda x, y: jax.lax.dynamic_update_slice_in_dim(x, y, start, 0), whole, part
    )
