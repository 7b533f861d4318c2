"""A push of the user's own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import jaxpr_as_fun
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float

from gmjax.agents import Agent
from gmjax.engine.player import Player
from gmjax.engine.rows import length
from gmjax.envs.contract import State
from gmjax.errors import InputError, require_choice


class Push(NamedTuple):
    """h + v at one site, at every step of an episode.

    Args:
        site: One of `agent.sites`.
        vectors: One vector for each episode, one for all, or a function from one world to its
            vector, which is called anew at every step.

    >>> gmjax.Push("fc", np.zeros((8, 128))).site
    'fc'
    """

    site: str
    vectors: Float[ArrayLike, "*episodes_and_site"] | Callable[[Any], Float[Array, "*site"]]


def pushed(agent: Agent, push: Push, states: State, on_host: bool = True) -> tuple[Player, Any]:
    """The player, and each episode's vector, which is 0 if the push is a function."""
    if not isinstance(push, Push):
        raise InputError(f"push must be a gmjax.Push(site, vectors); got {push!r:.60}.")
    require_choice("site", push.site, agent.sites)
    shape, count = agent.sites[push.site], length(states)
    if on_host and any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(push.vectors)):
        raise InputError(
            "Sampled episodes cannot be traced or differentiated. In a tabular environment, "
            "exact_reach can be, with respect to the push."
        )
    if callable(function := push.vectors):
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), states.world)
        # Traced now, so that it reads what it reads today.
        program, vector = jax.make_jaxpr(lambda world: function(world), return_shape=True)(one)  # type: ignore[call-overload]
        if getattr(vector, "shape", None) != shape:
            raise InputError(f"The push must map one world to a vector of shape {shape}.")
        if jax.tree_util.all_leaves([function]):
            function = Partial(lambda world: jaxpr_as_fun(program)(*jax.tree.leaves(world))[0])
        return Player(agent, push.site, push_of_world=function), np.zeros(
            (count, *[1] * len(shape))
        )
    arrays = np if on_host else jax.numpy
    vectors = arrays.asarray(push.vectors, np.float32)
    if vectors.shape not in (shape, (count, *shape)):
        raise InputError(
            f"A push at {push.site!r} has shape {shape}, or {(count, *shape)} with one for each "
            f"episode; got {vectors.shape}."
        )
    return Player(agent, push.site), arrays.broadcast_to(vectors, (count, *shape))
