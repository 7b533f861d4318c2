"""Frames of any type as pictures."""

import io
import math

import numpy as np
from jaxtyping import Shaped, UInt8

_SIDE = 96  # pixels, at least, of each frame on a sheet
_ACROSS = 8


def visible(
    frames: Shaped[np.ndarray, "n height width channels"],
) -> UInt8[np.ndarray, "n height width 3"]:
    """RGB bytes stay as they are. Other frames share one stretch to full range, grey unless RGB."""
    frames = np.asarray(frames)
    if frames.dtype == np.uint8 and frames.shape[-1] == 3:
        return frames
    values = np.nan_to_num(frames.astype(float), posinf=0, neginf=0)
    if frames.shape[-1] != 3:
        # Unequal weights keep one-hot channels apart.
        weights = np.arange(1, frames.shape[-1] + 1)
        values = (values @ weights)[..., None].repeat(3, axis=-1)
    return np.round(255 * (values - values.min()) / (np.ptp(values) or 1)).astype(np.uint8)


def sheet(frames: Shaped[np.ndarray, "n height width channels"]) -> bytes:
    """A PNG of the frames in rows, enlarged pixel for pixel."""
    from PIL import Image

    zoom, across = math.ceil(_SIDE / max(frames.shape[1:3])), min(len(frames), _ACROSS)
    pixels = visible(frames).repeat(zoom, axis=1).repeat(zoom, axis=2)
    pixels = np.pad(
        pixels, ((0, -len(pixels) % across), (2, 2), (2, 2), (0, 0)), constant_values=255
    )
    rows = [np.hstack(row) for row in pixels.reshape(-1, across, *pixels.shape[1:])]
    file = io.BytesIO()
    Image.fromarray(np.vstack(rows)).save(file, "png")
    return file.getvalue()
