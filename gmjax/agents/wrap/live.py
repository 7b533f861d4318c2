"""An agent from whatever a user's Python file holds."""

import inspect
from typing import Any

import jax
from jaxtyping import PyTree

from gmjax.agents.agent import Agent
from gmjax.agents.wrap.splitting import blaming
from gmjax.agents.wrap.torch_modules import is_torch, wrap_torch
from gmjax.errors import InputError


def load_live(
    found: Any, observation_spec: PyTree[jax.ShapeDtypeStruct], name: str = "agent"
) -> Agent:
    """The agent that `--agent policy.py:attribute` names.

    Args:
        found: an `Agent`, a PyTorch module, a Stable-Baselines3 model, or a function of no
            arguments that returns one of them.
        observation_spec: one observation of the environment.
        name: the agent's name, unless it has its own.

    Returns:
        The agent. A PyTorch module is wrapped with the defaults of `wrap_torch`.
    """
    if inspect.isclass(found):
        raise InputError(f"{name} is a class, so it has no trained weights; name an instance.")
    if callable(found) and not is_torch(found):
        with blaming(f"Calling {name}", "It must take no arguments."):
            found = found()
    if isinstance(found, Agent):
        return found.replace(name=name) if found.name == "agent" else found
    if not is_torch(found):
        raise InputError(
            f"{name} gives a {type(found).__name__}, not a gmjax.Agent, a PyTorch module or a "
            "Stable-Baselines3 model. For Flax, name the result of gmjax.wrap_module."
        )
    return wrap_torch(found, observation=observation_spec, name=name)
