"""One part of an observation, prepared as Stable-Baselines3 prepares it."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped

from gmjax.agents.networks.family import MAX_DEPTH, MAX_WIDTH, OBSERVATION_DTYPES, flatten
from gmjax.errors import InputError, is_real, require_choice, require_count

MAX_NUMBERS = 2**26


@dataclasses.dataclass(frozen=True)
class Input:
    """What a policy expects of one array, and how that becomes floats.

    Attributes:
        shape: As the policy was saved. For an image, the first axis counts as its channels.
        dtype: The type of its numbers.
        key: Its name in a dictionary of arrays, or None if it is the whole observation.
        image: Whether it may also come with its channels last.
        pixels: Whether it is divided by 255.
        classes: For whole numbers that are encoded one-hot, how many values each has.
        mean: With `std` and `clip`, the flat statistics of clip((x - mean) / std).
        pixel_channels: If set, only so many of an image's first channels are divided by 255.
    """

    shape: tuple[int, ...]
    dtype: str = "float32"
    key: str | None = None
    image: bool = False
    pixels: bool = False
    classes: tuple[int, ...] = ()
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    clip: float | None = None
    pixel_channels: int | None = None

    def __post_init__(self) -> None:
        for name in ("shape", "classes", "mean", "std"):
            object.__setattr__(self, name, as_numbers(name, getattr(self, name)))
        require_count("An input's number of axes", len(self.shape), 0, MAX_DEPTH)
        for count in (*self.shape, *self.classes):
            require_count("Each size of an input", count, 1, MAX_WIDTH)
        size = math.prod(self.shape)
        require_count("An input's count of numbers", sum(self.classes) or size, 1, MAX_NUMBERS)
        require_choice("observation_dtype", self.dtype, OBSERVATION_DTYPES)
        flags = isinstance(self.image, bool) and isinstance(self.pixels, bool)
        if not flags or not isinstance(self.key, str | None):
            raise InputError("An input's key is text, and its image and pixels are true or false.")
        if self.image and (len(self.shape) != 3 or self.classes):
            raise InputError(f"An observation of shape {self.shape} is not an image.")
        statistics = (len(self.mean), len(self.std))
        if len(self.classes) not in (0, size) or statistics not in ((0, 0), (size, size)):
            raise InputError(f"An input of shape {self.shape} needs {size} classes or statistics.")
        if self.pixel_channels is not None:
            require_count("pixel_channels", self.pixel_channels, 0, self.image and self.shape[0])
        limits = (*self.std, 1 if self.clip is None else self.clip)
        if not all(is_real(limit) and limit > 0 for limit in limits):
            raise InputError("An input's std and clip must be above 0.")

    @property
    def specs(self) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The layouts that it may come in, the usual one first. A cube has only one."""
        shapes = [self._channels_last] * self.was_transposed + [self.shape]
        shapes += [self._channels_last] * (self.image or self._is_normalized_image)
        return tuple(jax.ShapeDtypeStruct(x, jnp.dtype(self.dtype)) for x in dict.fromkeys(shapes))

    @property
    def was_transposed(self) -> bool:
        """Training moves an image's channels first, unless its first axis is the shortest."""
        return self.image and self.shape[1] > min(self.shape)

    def encode(self, x: Shaped[Array | np.ndarray, "n ..."]) -> Float[Array, "n ..."]:
        """Floats in the saved layout, or flat one-hot codes, which are NaN for an unknown class."""
        x = jnp.asarray(x)
        if self.classes:
            columns = np.repeat(np.arange(len(self.classes)), self.classes)
            x = flatten(x)[:, columns].astype(jnp.int32)
            known = (x >= 0) & (x < np.array(self.classes)[None, columns])
            codes = x == np.concatenate([np.arange(n) for n in self.classes])[None]
            return jnp.where(known, codes.astype(jnp.float32), jnp.nan)
        x = jnp.asarray(x if x.shape[1:] == self.shape else x.transpose(0, 3, 1, 2), jnp.float32)
        if self.mean:
            mean, std = (np.reshape(values, (1, *self.shape)) for values in (self.mean, self.std))
            # The mean is a double, and what float32 drops of it matters where the std is tiny.
            near = mean.astype(np.float32)
            x = (x - near) / std.astype(np.float32) - ((mean - near) / std).astype(np.float32)
            x = x if self.clip is None else jnp.clip(x, -self.clip, self.clip)
        if self.pixel_channels is not None:
            is_pixel = np.arange(self.shape[0]) < self.pixel_channels
            return jnp.where(is_pixel[None, :, None, None], x / 255, x)
        return x / 255 if self.pixels else x

    @property
    def _is_normalized_image(self) -> bool:
        """Its space says floats, so it has no CNN by default, but it may have been transposed."""
        is_map = len(self.shape) == 3 and self.shape[0] == min(self.shape)
        return is_map and self.dtype == "uint8" and bool(self.mean)

    @property
    def _channels_last(self) -> tuple[int, ...]:
        return (*self.shape[1:], *self.shape[:1])


def as_numbers(name: str, values: Any) -> tuple[Any, ...]:
    """A list of finite numbers, as JSON gives it, as a tuple that can be hashed."""
    if not isinstance(values, list | tuple) or not all(map(is_real, values)):
        raise InputError(f"{name} must be a list of finite numbers; got {values!r:.60}.")
    return tuple(values)
