"""Whether an agent belongs in an environment: by its shapes, and by what its card says."""

import json
import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree

from gmjax.agents import Agent
from gmjax.agents.memory import repeated
from gmjax.agents.observations import batch_spec
from gmjax.agents.wrap.checking import check_conversion, original_of
from gmjax.engine import worlds
from gmjax.envs.actions import space_of
from gmjax.envs.contract import Env
from gmjax.envs.registry import completed
from gmjax.errors import InputError
from gmjax.runtime.files import as_json
from gmjax.runtime.sources import forget_if_changed

NO_GOAL = (
    "The task does not say when it is reached. Have it report that, or use the task that "
    "`gmjax discover` hands over."
)
_COMPARED = 20


def require_env(env: object) -> None:
    """Every verb begins here, and so plays the environment's code as it is now."""
    if not isinstance(env, Env):
        raise InputError(
            f"Expected an environment, such as gmjax.make or from_gymnasium gives; got {env!r:.60}."
        )
    env.refresh()


def require_part(env: Env, part: str, purpose: str) -> None:
    if not env.provides(part):
        raise InputError(f"{purpose} needs the environment's `{part}`, which {env.name} lacks.")


def require_goal(env: Env, purpose: str) -> None:
    if env.playable and not env.reports("goal"):
        raise InputError(f"{purpose} counts how often the goal is reached. {NO_GOAL}")


def require_no_memory(agent: Agent, purpose: str) -> None:
    if agent.has_memory:
        raise InputError(
            f"{purpose} needs a policy that depends on the present state alone, and agent "
            f"{agent.name!r} has memory."
        )


def require_fit(env: Env, agent: Agent) -> None:
    """Refuses other observations or actions than the environment's, and warns of a `mismatch`."""
    require_env(env)
    if not isinstance(agent, Agent):
        raise InputError(f"Expected an agent, such as gmjax.load_agent gives; got {agent!r:.60}.")
    forget_if_changed([type(agent.network)])
    if not agent.takes(env.observation_spec):
        seen, expected = (_shapes(x.observation_spec) for x in (env, agent))  # type: ignore[attr-defined]
        raise InputError(
            f"Agent {agent.name!r} takes observations of shape {expected}, "
            f"but {env.name} with {env.settings} gives {seen}."
        )
    one = batch_spec(agent.given(env.observation_spec, agent.initial_memory))
    if not env.actions.fits(policy := jax.eval_shape(Agent.policy, agent, one)):
        has = space_of(policy)
        means = (has.size, has.kind, env.actions.kind) == (
            env.actions.size,
            "categorical",
            "gaussian",
        )
        raise InputError(
            f"Agent {agent.name!r} has {has.size} {has.word} actions, "
            f"but {env.name} takes {env.actions.size} {env.actions.word} ones."
            + (" If its outputs are mean actions, pass `std` to wrap_torch." if means else "")
        )
    _require_original_outputs(env, agent)
    if sentence := mismatch(env, agent):
        warnings.warn(sentence, stacklevel=1)  # from one place, so that it shows once


def _require_original_outputs(env: Env, agent: Agent) -> None:
    """Once for each task, compares a wrapped agent with its original on real observations."""
    if (original := original_of(agent)) is None or not env.playable:
        return
    if (task := (id(type(env)), repr(env))) not in original.tasks:
        starts = worlds.sample(env, "reset", jax.random.key(0), np.arange(_COMPARED), "conflict")
        memory = repeated(agent.initial_memory, _COMPARED)
        check_conversion(agent, agent.given(worlds.each(env, "observe", starts), memory))
        original.tasks.add(task)


def mismatch(env: Env, agent: Agent) -> str | None:
    """How the environment on the agent's card differs from `env`, if it does."""
    trained, ours = completed(agent.card.get("environment")), described(env)
    if not trained or not env.playable:
        return None
    if trained["name"] != env.name:
        return f"{agent.name} was trained in {trained['name']}, not {env.name}."
    version = agent.card.get("environment_version", 1)
    trained = json.loads(as_json(trained)) | {"version": version}
    ours |= {"version": version if env.accepts(version) else env.version}
    changed = [
        f"{name}={value!r}, not {ours[name]!r}"
        for name, value in trained.items()
        if ours.get(name, value) != value
    ]
    return f"{agent.name} was trained with {'; '.join(changed)}." if changed else None


def described(env: Env) -> dict[str, Any]:
    """The name and settings, as files hold them."""
    return json.loads(as_json({"name": env.name, **env.settings}))


def _shapes(spec: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: "x".join(map(str, leaf.shape)), spec)
