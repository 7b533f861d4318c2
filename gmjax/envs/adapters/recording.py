"""Paired observations from any simulator, as an environment that can be edited but not played."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, PyTree

from gmjax.envs.contract import ActionSpace, Edit, Env, Target, Transition, array_field
from gmjax.errors import InputError


class Frame(NamedTuple):
    """A world is a place in the recording, so that no analysis copies or compares frames."""

    version: Int[Array, ""]  # 0 as recorded, and i + 1 under edit i
    row: Int[Array, ""]
    observation: PyTree = None  # only on the way from the disk to a network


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
    max_steps: int = dataclasses.field(default=1, repr=False)
    source: Any = dataclasses.field(default=None, repr=False, compare=False)  # reads those on disk
    labelled: bool = dataclasses.field(default=True, repr=False)  # whether the file gave `levels`

    @property
    def caveats(self) -> list[str]:
        blocks = (
            f"{self.file} has no `levels`, so its intervals resample blocks of neighbouring rows. "
            "They are too narrow if an episode's states lie in several blocks."
        )
        return [] if self.labelled else [blocks]

    def generate(self, key: PRNGKeyArray, split: str) -> Frame:
        return Frame(jnp.int32(0), jax.random.randint(key, (), 0, len(self.levels), jnp.int32))

    def advance(self, world: Frame, action: Array, key: PRNGKeyArray) -> Transition:
        raise InputError(f"The recorded frames of {self.file} cannot be played.")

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
