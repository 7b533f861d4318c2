"""Whatever chooses the actions of a batch of episodes, in the form that `play` compiles."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, dataclass_transform

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PyTree

from gmjax.agents import Agent
from gmjax.agents.observations import measuring_chunk
from gmjax.analysis.engine.encoding import read_out_one
from gmjax.analysis.engine.rows import take
from gmjax.envs.contract import Env, State
from gmjax.kernels import Distribution
from gmjax.runtime.pytrees import register_record

_WANDER = 0.1  # weight of every action beside those of `progress`, which alone can get stuck


def static() -> Any:
    """Marks a field of an `Actor` that is compiled in."""
    return dataclasses.field(metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
class Actor(abc.ABC):
    """A policy in two halves: `see`, which is costly and depends on a world alone, so that the
    engine does it once for each distinct world; and `act`, which may depend on the episode.

    Each episode carries `own`, any pytree, such as its push. Subclasses are pytrees.
    """

    remembers: ClassVar[bool] = True  # false where `see` costs less than a look-up

    def __init_subclass__(cls) -> None:
        record = dataclasses.dataclass(frozen=True, eq=False)(cls)
        register_record(record, lambda field: "static" not in field.metadata)

    @property
    def name(self) -> str:
        """For an error's message."""
        return "The teacher"

    @property
    def chunk(self) -> int | None:
        """How many worlds `see` should take at once."""
        return None

    def views(self, env: Env, world: PyTree, own: PyTree) -> tuple[PyTree, Bool[Array, " views"]]:
        """The worlds that one episode must see now, stacked, and which of them it needs."""
        return stacked(world), jnp.ones(1, bool)

    @abc.abstractmethod
    def see(self, env: Env, worlds: PyTree) -> PyTree:
        """For a batch of worlds."""

    def act(self, env: Env, seen: PyTree, world: PyTree, own: PyTree) -> Distribution:
        """For one episode, from what was seen in its views."""
        return take(seen, 0)

    def after(self, env: Env, own: PyTree, action: Array) -> tuple[PyTree, Bool[Array, ""]]:
        """What the episode carries on, and whether it is to go on."""
        return own, jnp.bool_(True)


class Playing(Actor):
    """An agent, as it is or with its logits multiplied by `sharpness`."""

    agent: Agent
    sharpness: Any = dataclasses.field(default=1.0, kw_only=True)

    @property
    def name(self) -> str:
        return f"Agent {self.agent.name!r}"

    @property
    def chunk(self) -> int:
        return measuring_chunk(self.agent.network)

    def see(self, env: Env, worlds: PyTree) -> PyTree:
        policy = self.agent.policy(jax.vmap(env.render)(worlds)).canonical()
        return env.actions.sharpened(policy, self.sharpness)


class Shadowing(Playing):
    """An agent that sees another episode, `own`, and acts in both until that one ends."""

    def views(self, env: Env, world: PyTree, own: State) -> tuple[PyTree, Array]:
        return super().views(env, own.world, None)

    def after(self, env: Env, own: State, action: Array) -> tuple[State, Array]:
        own = env.step(own, action)
        return own, ~own.done


class Magnifying(Shadowing):
    """The same, drawn `times` as hard to the actions that seeing its real episode would favour."""

    times: float

    def views(self, env: Env, world: PyTree, own: State) -> tuple[PyTree, Array]:
        return stacked(own.world, world), jnp.ones(2, bool)

    def act(self, env: Env, seen: PyTree, world: PyTree, own: State) -> Distribution:
        return env.actions.magnified(seen.logits[0], seen.logits[1], self.times)


class AtSite(Playing):
    """An agent whose activation at `site` is changed before the rest of it acts."""

    site: str = static()

    def see(self, env: Env, worlds: PyTree) -> PyTree:
        observation = jax.vmap(env.render)(worlds)
        return self.agent.encode(observation, self.site), self.agent.context(observation)

    def read(self, h: Float[Array, "*site"], seen: PyTree) -> Distribution:
        return read_out_one(self.agent.readout(self.site), h, take(seen[1], 0))


class Pushed(AtSite):
    """Adds `of_world(world)` if there is such a function, and else the episode's own vector."""

    of_world: Callable[[PyTree], Array] | None

    def act(self, env: Env, seen: PyTree, world: PyTree, own: PyTree) -> Distribution:
        return self.read(seen[0][0] + (self.of_world(world) if self.of_world else own), seen)


class Guided(Actor):
    """Toward the goal or the proxy as far as the environment tells the way; else at random."""

    remembers = False
    target: Any = static()  # "goal", "proxy" or None

    @property
    def name(self) -> str:
        return super().name if self.target else "A random policy"

    def see(self, env: Env, worlds: PyTree) -> PyTree:
        if self.target is None:
            return jax.vmap(lambda world: env.actions.at_random())(worlds)

        def wishes(world: PyTree) -> Array:
            if self.target == "goal" and env.provides("oracle"):
                return env.oracle(world).astype(jnp.float32)
            return _WANDER + env.progress(world, self.target)

        return env.actions.scripted(jax.vmap(wishes)(worlds))


class Wandering(Actor):
    """A teacher's lessons, with each episode's own share of noise. With a share of 1 or more, it
    ignores the teacher."""

    teacher: Actor

    @property
    def chunk(self) -> int | None:
        return self.teacher.chunk

    def see(self, env: Env, worlds: PyTree) -> PyTree:
        return lessons(env, self.teacher, worlds)

    def act(self, env: Env, seen: PyTree, world: PyTree, own: Float[Array, ""]) -> Distribution:
        blind = env.actions.at_random()
        wandering = env.actions.wandering(take(seen, 0), jnp.minimum(own, 1))
        return jax.tree.map(lambda a, b: jnp.where(own >= 1, a, b), blind, wandering)


def lessons(env: Env, teacher: Actor, worlds: PyTree) -> Distribution:
    """The oracle teaches all of its best actions, and an agent its top action or its mean."""
    policy = teacher.see(env, worlds)
    return env.actions.lesson(policy) if isinstance(teacher, Playing) else policy


def stacked(*trees: PyTree) -> PyTree:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)
