"""States together with what one agent remembers in them.

`Recalled` is an environment whose observations are the pairs that such an agent takes. On it the
agent is feed-forward, so every measure that plays no episode works unchanged.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from gmjax.engine import worlds
from gmjax.engine.rows import take
from gmjax.envs.contract import Edit, Env, Flag, Transition, array_field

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
    """Its worlds come from replays, and an edit exchanges one for its twin."""

    inner: Env = array_field()
    max_steps: int = 1
    playable = False

    name = property(lambda self: self.inner.name)  # type: ignore[assignment]
    actions = property(lambda self: self.inner.actions)  # type: ignore[assignment]
    costly_steps = property(lambda self: self.inner.costly_steps)  # type: ignore[assignment]
    cone = property(lambda self: self.inner.cone)  # type: ignore[assignment]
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
                apply=functools.partial(_twin, index),
                applies=functools.partial(_lasted, index),
            )
            for index, edit in enumerate(self.inner.edits)
        )

    def progress(self, world: Moment, target: Any) -> Array:
        return self.inner.progress(world.world, target)

    def heading(self, world: Moment, target: Any) -> Any:
        return self.inner.heading(world.world, target)

    def approach(self, world: Moment, target: Any) -> Any:
        return self.inner.approach(world.world, target)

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


def _twin(index: int, moment: Moment) -> Moment:
    twin = take(moment.twins, index)
    return moment._replace(world=twin.world, memory=twin.memory)


def _lasted(index: int, moment: Moment) -> Flag:
    return take(moment.twins, index).lasted


def timed(env: Env, moments: Moment, edits: Sequence[Any], when: When) -> Moment:
    """On the host: a replay's moments, with twins for edits that are made at that time."""
    twins: Any = moments.twins
    if when == "start" or not edits:
        return moments
    world, memory = jax.tree.map(lambda x: x[:, None].repeat(len(edits), 1), moments[:2])
    if when == "past":
        return moments._replace(twins=twins._replace(world=world))
    changed = (worlds.edited(env, moments.world, edit) for edit in edits)
    world, applies = jax.tree.map(lambda *x: np.stack(x, 1), *changed)
    return moments._replace(twins=Twins(world, memory, applies, applies, np.zeros_like(applies)))
