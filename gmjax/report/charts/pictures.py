"""Frames, saliency overlays, films and matrices, as images inside the page."""

import base64
import io

import numpy as np
from jaxtyping import Float, UInt8

from gmjax.report.markup import Html, tag

Pixels = UInt8[np.ndarray, "*n height width 3"]

_MAX_SIDE = 128  # pixels; larger pictures are reduced, so the page's size has a bound
_MAX_LOSSLESS_BYTES = 500_000  # of one film; a more detailed one becomes a JPEG
_UNDEFINED = 110  # the grey of a NaN
_HEAT = ("000004", "420a68", "932667", "dd513a", "fca50a", "fcffa4")
_DIVERGING = ("2d004b", "8073ac", "f7f7f7", "e08214", "7f3b08")


def image(pixels: Pixels, description: str) -> Html:
    return tag("img", src=source(_reduced(pixels)), alt=description)


def strip(frames: Pixels) -> str:
    """The source of one image that holds these frames from top to bottom."""
    stacked = np.concatenate([_reduced(frame) for frame in frames])
    lossless = source(stacked)
    return lossless if len(lossless) <= _MAX_LOSSLESS_BYTES else source(stacked, "jpeg", quality=85)


def _reduced(pixels: Pixels) -> UInt8[np.ndarray, "rows columns 3"]:
    from PIL import Image

    picture = Image.fromarray(pixels)
    picture.thumbnail((_MAX_SIDE, _MAX_SIDE), Image.Resampling.BOX)
    return np.asarray(picture)


def source(pixels: Pixels, kind: str = "png", **options: int) -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def overlay(frame: Pixels, saliency: Float[np.ndarray, "rows columns"]) -> Pixels:
    """The map's square root, relative to its peak, over a dim grey copy of the frame."""
    rows, columns = (
        np.arange(n) * m // n for n, m in zip(frame.shape, saliency.shape, strict=False)
    )
    heat = np.asarray(saliency, float)[np.ix_(rows, columns)].clip(0)
    peak = heat.max(initial=0, where=np.isfinite(heat))
    colours = _coloured(np.sqrt(heat / (peak or 1)), _HEAT)
    return (0.75 * colours + 0.25 * frame.mean(axis=-1, keepdims=True)).astype(np.uint8)


def cosine_matrix(cosines: Float[np.ndarray, "rows columns"]) -> Pixels:
    """Purple for -1, white for 0 and orange for 1. Of many states, an evenly spaced sample."""
    step = -(-len(cosines) // _MAX_SIDE)
    return _coloured((np.asarray(cosines)[::step, ::step] + 1) / 2, _DIVERGING)


def _coloured(shares: Float[np.ndarray, "rows columns"], colours: tuple[str, ...]) -> Pixels:
    channels = zip(*map(bytes.fromhex, colours), strict=True)
    stops = np.linspace(0, 1, len(colours))
    pixels = np.stack([np.interp(shares, stops, channel) for channel in channels], axis=-1)
    return np.where(np.isfinite(shares)[..., None], pixels, _UNDEFINED).astype(np.uint8)
