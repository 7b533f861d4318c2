"""States together with what one agent remembers in them.

`Recalled` is an environment whose observations are the pairs that such an agent takes. On it the
agent is feed-forward, so every measure that plays no episode works unchanged.
"""

import dataclasses
import functools
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from gmjax.engine.rows import take
from gmjax.envs.contract import Edit, Env, Flag, Transition, array_field, select

# An edit is made at the episode's start, or now with the memory held. "past" is the rest: the
# memory of the edited episode, with the frame of the unedited one.
When = Literal["start", "now", "past"]
WHENS: tuple[When, ...] = ("start", "now", "past")


class Twins(NamedTuple):
    """The same step of the episode under each edit of its start, after the same actions."""

    world: PyTree
    memory: PyTree
    edited: Bool[Array, " edits"]  # whether the edit applied at the start
    lasted: Bool[Array, " edits"]  # and the replay got this far
    seen: Bool[Array, " edits"]  # whether it has changed a frame so far, this one included


class Moment(NamedTuple):
    world: PyTree
    memory: PyTree
    twins: Twins | None = None


class Recalled(Env[Moment]):
    """It cannot be stepped: its worlds come from replays."""

    inner: Env = array_field()
    when: When = "now"
    max_steps: int = 1
    playable = False

    name = property(lambda self: self.inner.name)  # type: ignore[assignment]
    actions = property(lambda self: self.inner.actions)  # type: ignore[assignment]
    costly_steps = property(lambda self: self.inner.costly_steps)  # type: ignore[assignment]
    probing = property(lambda self: self.inner.probing)

    @property
    def observation_spec(self) -> PyTree:
        return self.inner.observation_spec

    def generate(self, key: PRNGKeyArray, split: str) -> Moment:
        raise NotImplementedError

    def advance(self, world: Moment, action: Array, key: PRNGKeyArray) -> Transition:
        raise NotImplementedError

    def render(self, world: Moment) -> PyTree:
        seen = self.inner.render(world.world)
        return seen if world.memory is None else (seen, world.memory)

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(
            dataclasses.replace(
                edit,
                apply=functools.partial(self._edited, index),
                applies=functools.partial(self._applies, index),
            )
            for index, edit in enumerate(self.inner.edits)
        )

    def _edited(self, index: int, moment: Moment) -> Moment:
        if self.when == "now":
            return moment._replace(world=self.inner.edits[index].apply(moment.world))
        twin = take(moment.twins, index)
        world = select(jnp.bool_(self.when == "start"), twin.world, moment.world)
        return moment._replace(world=world, memory=twin.memory)

    def _applies(self, index: int, moment: Moment) -> Flag:
        if self.when == "now":
            return self.inner.edits[index].applies(moment.world)
        return take(moment.twins, index).lasted

    def progress(self, world: Moment, target: Any) -> Array:
        return self.inner.progress(world.world, target)

    def heading(self, world: Moment, target: Any) -> Any:
        return self.inner.heading(world.world, target)

    def orientation(self, world: Moment) -> Array:
        return self.inner.orientation(world.world)

    def hide_goal(self, world: Moment) -> Moment:
        return world._replace(world=self.inner.hide_goal(world.world))

    def contrast(self, world: Moment) -> tuple[Moment, Moment]:
        for_goal, for_proxy = self.inner.contrast(world.world)
        return world._replace(world=for_goal), world._replace(world=for_proxy)

    def layout(self, world: Moment) -> PyTree:
        return self.inner.layout(world.world)

    def provides(self, part: str) -> bool:
        return part in vars(Recalled) and self.inner.provides(part)

    def fetched(self, worlds: Moment) -> Moment:
        return worlds._replace(world=self.inner.fetched(worlds.world))

    def refresh(self) -> None:
        self.inner.refresh()
