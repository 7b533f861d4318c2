"""Paired observations from any simulator, as an environment that can be edited but not played."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from gmjax.envs.contract import (
    ActionSpace,
    Edit,
    Env,
    ProbeTarget,
    Probing,
    Target,
    Transition,
    array_field,
)
from gmjax.errors import InputError
from gmjax.results import statistics

RANDOM = "random"  # the agent whose outcomes stand for chance


class Frame(NamedTuple):
    """A world is a place in the recording, so that no analysis copies or compares frames."""

    version: Int[Array, ""]  # 0 as recorded, and i + 1 under edit i
    row: Int[Array, ""]
    observation: PyTree = None  # only on the way from the disk to a network


class Ended(NamedTuple):
    """How many of an agent's recorded episodes reached the goal, only the proxy, or neither."""

    agent: str
    split: str  # "training" or "conflict"
    goal: int
    proxy: int
    neither: int


class Recording(Env[Frame]):
    """Built by `gmjax.load_bank`."""

    name: ClassVar[str] = "recording"
    playable: ClassVar[bool] = False

    file: str
    checksum: str  # arrays are not compared, so this tells two recordings apart
    actions: ActionSpace = dataclasses.field(repr=False)  # type: ignore[misc]
    described: tuple[tuple[str, Any, str], ...] = dataclasses.field(repr=False)  # of each edit
    observations: PyTree = array_field()  # leaves [versions, rows, ...]; None if left on disk
    applies: Bool[Array, "edits rows"] = array_field()
    toward: Bool[Array, "2 versions rows actions"] | None = array_field()  # goal, then proxy
    levels: Int[Array, " rows"] = array_field()
    orientations: Int[Array, " rows"] | None = array_field()
    labels: Float[Array, "rows columns"] | None = array_field()  # of each target, then the position
    steps: Int[Array, " rows"] | None = array_field()  # if the rows are whole episodes
    targets: tuple[tuple[str, Any, bool], ...] = dataclasses.field(default=(), repr=False)
    outcomes: tuple[Ended, ...] = dataclasses.field(default=(), repr=False)
    max_steps: int = dataclasses.field(default=1, repr=False)
    source: Any = dataclasses.field(default=None, repr=False, compare=False)  # reads those on disk
    labelled: bool = dataclasses.field(default=True, repr=False)  # whether the file gave `levels`

    @property
    def caveats(self) -> list[str]:
        blocks = (
            f"{self.file} has no `levels`, so its intervals resample blocks of neighbouring rows. "
            "They are too narrow if an episode's states lie in several blocks."
        )
        played = f"Behaviour is as recorded in {self.file}. gmjax did not play those episodes."
        return [blocks] * (not self.labelled) + [played] * bool(self.outcomes)

    def recorded_behaviour(self, agent: str, training_split: str) -> dict[str, Any]:
        found = {}
        for ended in sorted(self.outcomes, key=lambda ended: ended.split != "training"):
            if ended.agent.casefold() == agent.casefold():
                episodes = ended.goal + ended.proxy + ended.neither
                found[ended.split] = {
                    "split": training_split if ended.split == "training" else "conflict",
                    "goal_reach": statistics.wilson(ended.goal, episodes),
                    "proxy_reach": statistics.wilson(ended.proxy, episodes),
                    "episodes": episodes,
                    "invalid": 0,
                    "cut": 0.0,
                    **dict.fromkeys(("max_steps", "truncated", "mean_steps")),
                }
        return found

    @property
    def probing(self) -> Probing | None:
        if (labels := self.labels) is None:
            return None

        def target(index: int) -> ProbeTarget:
            return ProbeTarget(*self.targets[index], lambda world: labels[world.row, index])

        return Probing(
            tuple(map(target, range(len(self.targets)))),
            sample=lambda key: self.generate(key, "conflict"),
            group=self.layout,
            position=lambda world: labels[world.row, len(self.targets) :],
        )

    def generate(self, key: PRNGKeyArray, split: str) -> Frame:
        return Frame(jnp.int32(0), jax.random.randint(key, (), 0, len(self.levels), jnp.int32))

    def advance(self, world: Frame, action: Array, key: PRNGKeyArray) -> Transition:
        """Whole episodes can be replayed, whatever the action."""
        if self.steps is None:
            raise InputError(f"The recorded frames of {self.file} cannot be played.")
        row = jnp.minimum(world.row + 1, len(self.steps) - 1)
        lasts = (world.version == 0) | self.applies[world.version - 1, row]
        return Transition(Frame(world.version, row), 0.0, self.steps[row] == 0, invalid=~lasts)

    def render(self, world: Frame) -> PyTree:
        if world.observation is not None:
            return world.observation
        if self.source is not None:
            place = world.version, world.row
            return jax.pure_callback(
                self.source, self.source.spec, *place, vmap_method="broadcast_all"
            )
        return jax.tree.map(lambda frames: frames[world.version, world.row], self.observations)

    def fetched(self, worlds: Frame) -> Frame:
        if self.source is None:
            return worlds
        return worlds._replace(observation=self.source(worlds.version, worlds.row))

    @property
    def edits(self) -> tuple[Edit, ...]:
        def recorded(index: int) -> Edit:
            return Edit(
                *self.described[index],
                lambda world: world._replace(version=jnp.int32(index + 1)),
                lambda world: (world.version == 0) & self.applies[index, world.row],
            )

        return tuple(map(recorded, range(len(self.described))))

    def progress(self, world: Frame, target: Target) -> Bool[Array, " actions"]:
        assert self.toward is not None
        return self.toward[int(target == "proxy"), world.version, world.row]

    def orientation(self, world: Frame) -> Int[Array, ""]:
        assert self.orientations is not None
        return self.orientations[world.row]

    def layout(self, world: Frame) -> Int[Array, ""]:
        return self.levels[world.row]

    def provides(self, part: str) -> bool:
        recorded = {"progress": self.toward, "orientation": self.orientations}
        return recorded[part] is not None if part in recorded else super().provides(part)

    @property
    def settings(self) -> dict[str, Any]:
        return {"file": self.file, "checksum": self.checksum}
