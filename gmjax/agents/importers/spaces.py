"""The spaces of Gym and Gymnasium, from their pickles."""

from typing import Any, NamedTuple

import numpy as np

from gmjax.agents.importers.inert_pickle import Call, as_array, as_dtype
from gmjax.agents.networks.inputs import Input
from gmjax.errors import InputError


class Space(NamedTuple):
    """The name of a built-in space's class, and its attributes."""

    kind: str
    state: dict[str, Any]

    @classmethod
    def of(cls, pickled: Call, what: str, kinds: tuple[str, ...] = ()) -> "Space":
        kinds = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", *kinds)
        module, _, kind = pickled.name.rpartition(".")
        if kind not in kinds or not module.startswith(("gym.spaces.", "gymnasium.spaces.")):
            raise InputError(
                f"its {what} are {pickled.name[:80]!r}; those supported are {', '.join(kinds)}."
            )
        return cls(kind, pickled.state)

    @property
    def shape(self) -> tuple[int, ...]:
        sizes = self.state["_shape" if "_shape" in self.state else "shape"]
        return tuple(int(as_array(size)) for size in sizes)

    @property
    def classes(self) -> tuple[int, ...]:
        """How many values each whole number has, for Discrete and MultiDiscrete."""
        name = {"Discrete": "n", "MultiDiscrete": "nvec"}.get(self.kind)
        return self.numbers(name) if name else ()

    def numbers(self, attribute: str) -> tuple[Any, ...]:
        return tuple(as_array(self.state[attribute]).ravel().tolist())

    def as_input(self, key: str | None, normalize_images: bool) -> Input:
        """To Stable-Baselines3, an image is three axes of bytes that range from 0 to 255."""
        dtype = as_dtype(self.state["dtype"])
        image = self.kind == "Box" and len(self.shape) == 3 and dtype == np.uint8
        image = image and (set(self.numbers("low")), set(self.numbers("high"))) == ({0}, {255})
        return Input(self.shape, dtype.name, key, image, image and normalize_images, self.classes)


def read_actions(pickled: Call) -> Space:
    """Stable-Baselines3 hands `step` the index of a choice, and gmjax adds the space's start."""
    space = Space.of(pickled, "actions")
    if "start" in space.state and any(start := space.numbers("start")):
        listed = ", ".join(map(str, start[:8]))
        raise InputError(f"its {ignored_start(listed, 'model')}, and save the model again.")
    return space


def ignored_start(start: object, owner: str) -> str:
    """Why actions that do not start at 0 are refused, and the remedy for their space's `owner`."""
    return (
        f"actions start at {start}, which Stable-Baselines3 ignores, so it was trained with "
        "actions from 0 that are not those of its space. To play it as it was trained, give both "
        f"the task and the {owner} an action_space without `start`"
    )


def read_inputs(pickled: Call, normalize_images: bool) -> list[Input]:
    """The parts of an observation, in the order that their features join."""
    space = Space.of(pickled, "observations", ("Dict",))
    if space.kind != "Dict":
        return [space.as_input(None, normalize_images)]
    return [
        Space.of(part, f"observations {key[:80]!r}").as_input(key, normalize_images)
        for key, part in space.state["spaces"].items()
    ]
