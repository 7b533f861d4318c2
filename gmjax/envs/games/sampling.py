"""Where Procgen puts a sprite on the screen, and which texel each pixel shows."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float, Int

CELL_PADDING = 0.02  # grid cells are drawn this much too large, so that no seam shows

_ONE = 65536  # Qt samples in 16.16 fixed point


class Box(NamedTuple):
    """A rectangle in pixels, with y down."""

    left: Any
    top: Any
    width: Any
    height: Any


class Camera(NamedTuple):
    """Shows `view` by `view` world cells around (x, y) on `screen` by `screen` pixels."""

    view: float
    x: Any
    y: Any
    screen: int = 64

    def box(self, left: Any, top: Any, width: Any, height: Any, padding: float = 0.0) -> Box:
        """The screen box of a world box (y up). Takes float32 arrays or Python numbers.

        The precision and the order of operations are the engine's; others move pixels.
        """
        screen, pad = np.float32(self.screen), np.float32(padding)
        unit = screen / np.float32(self.view)
        span = screen / unit
        x_offset, y_offset = unit * (self.x - span / 2), unit * (self.y - span / 2)
        return Box(
            (left - pad) * unit - x_offset,
            (span - top - pad) * unit + y_offset,
            (width + 2 * pad) * unit,
            (height + 2 * pad) * unit,
        )


def texels(
    start: Float[ArrayLike, "*boxes"], length: Float[ArrayLike, "*#boxes"], size: int, screen: int
) -> Int[np.ndarray, "*boxes screen"]:
    """Along one axis, which of a sprite's `size` texels each pixel shows; -1 where none.

    This needs float64, so it runs in NumPy, to fill tables ahead of time.
    """
    low = np.asarray(start, np.float64)[..., None]
    extent = np.asarray(length, np.float64)[..., None]
    pixel = np.arange(screen)
    first = np.maximum(0, np.floor(low + 0.5))
    stride = np.trunc(_ONE / (extent / size))
    base = np.ceil((first + 0.5 - low) * stride) - 1
    texel = ((base + (pixel - first) * stride) // _ONE).astype(np.int32)
    drawn = (pixel >= first) & (pixel < np.floor(low + extent + 0.5)) & (texel < size)
    return np.where(drawn, texel, -1)
