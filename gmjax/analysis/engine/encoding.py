"""Worlds in, an agent's activations or action distributions out."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.engine.cover import chunk_size, map_chunks
from gmjax.envs.contract import Discrete, Env
from gmjax.errors import InputError, require_choice
from gmjax.kernels import Distribution

_LARGE_OBSERVATION = 4096  # numbers; from here a network's activations leave the CPU cache
_NARROW = 256  # activations; up to here a readout costs less than the call that makes it
_IMAGE = 512  # numbers; from here padding a chunk costs more than calling another


class Encoded(NamedTuple):
    """Activations by site, what the readout needs besides, and the action distribution."""

    sites: dict[str, Float[np.ndarray, "n *site"]]
    context: PyTree
    policy: Distribution


def encode(env: Env, agent: Agent, worlds: PyTree, sites: Sequence[str] = ()) -> Encoded:
    """One pass through the network, always at one batch size so that equal frames agree exactly."""
    for site in sites:
        require_choice("site", site, agent.network.site_names)
    # The last site is always computed, so asking for it or not shares one program.
    last = last_site(agent)
    wanted = (*(site for site in sites if site != last), last)
    size = chunk_size(32 if _numbers(agent) >= _IMAGE else 128)
    encoded = map_chunks(
        _encode, worlds, size=size, shared=(env, agent), fetch=env.fetched, sites=wanted
    )
    require_finite(encoded.policy, f"Agent {agent.name!r}")
    return encoded._replace(sites={site: encoded.sites[site] for site in sites})


def require_finite(policy: Distribution, source: str) -> None:
    masked = isinstance(policy, kernels.Categorical)
    hint = "" if masked else " A std that is not positive, such as a log std, counts as NaN."
    for leaf in jax.tree.leaves(policy):
        # The largest logit is finite unless one is NaN or every action is masked.
        if not np.isfinite(leaf.max(axis=-1) if masked else leaf).all():
            raise InputError(f"{source} gives a policy that is not finite.{hint}")


def last_site(agent: Agent) -> str:
    """The site that the policy head reads: "fc" in our networks."""
    return agent.network.site_names[-1]


def has_large_observations(agent: Agent) -> bool:
    return _numbers(agent) >= _LARGE_OBSERVATION


def scripted(env: Env, wishes: Any) -> Distribution:
    """A policy with these action weights (uniform where all are 0), or these means and sigma 1."""
    if not isinstance(env.actions, Discrete):
        ones: Any = np.ones_like(wishes)
        return kernels.Gaussian(wishes, ones)
    with np.errstate(divide="ignore"):
        logits: Any = np.log(np.where(wishes.any(axis=-1, keepdims=True), wishes, 1))
    return kernels.Categorical(logits)


def certain_of(env: Env, actions: Any) -> Distribution:
    """A policy whose likeliest actions are these."""
    discrete = isinstance(env.actions, Discrete)
    return scripted(
        env, np.eye(env.actions.size, dtype=np.float32)[actions] if discrete else actions
    )


def read_out(readout: Any, h: Float[Array, "n *site"], context: PyTree) -> Distribution:
    """A one-state readout over a batch."""
    return jax.vmap(readout)(h) if context is None else jax.vmap(readout)(h, context)


def read_out_batch(readout: Any, h: Float[np.ndarray, "n *site"], context: PyTree) -> Distribution:
    """`read_out` over host arrays, for a readout that is a pytree."""
    size = chunk_size(1024 if context is None and math.prod(h.shape[1:]) <= _NARROW else 256)
    policy = map_chunks(read_out, h, context, size=size, shared=(readout,))
    require_finite(policy, "A steered or rewired readout")
    return policy


def _encode(env: Env, agent: Agent, worlds: PyTree, sites: tuple[str, ...]) -> Encoded:
    obs = jax.vmap(env.render)(worlds)
    activations, context = agent.encode_sites(obs, sites), agent.context(obs)
    policy = read_out(agent.readout(sites[-1]), activations[sites[-1]], context)
    return Encoded(activations, context, policy)  # type: ignore[arg-type]


def _numbers(agent: Agent) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(agent.observation_spec))
