"""Brings recorded observations into the form that an agent takes, where that needs no guess."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from gmjax.errors import InputError

_ROUNDING = 1e-3  # of a byte's step; what float32 arithmetic can leave


def require_finite(name: str, frames: np.ndarray, first: int) -> None:
    """`frames` is [versions, states, ...], from the state `first` on."""
    if frames.dtype.kind == "f" and not np.isfinite(frames).all():
        version, row = np.argwhere(~np.isfinite(frames).reshape(*frames.shape[:2], -1).all(-1))[0]
        where = f"an edit of {name}" if version else name
        raise InputError(f"State {first + row} of {where} holds NaN or infinity.")


def needs_scale(dtype: np.dtype, wanted: jax.ShapeDtypeStruct | None) -> bool:
    return wanted is not None and wanted.dtype == np.uint8 and dtype.kind in "fb"


def conform(
    name: str, frames: np.ndarray, wanted: jax.ShapeDtypeStruct | None, scale: int | None = None
) -> np.ndarray:
    """`frames` is [versions, states, ...]. For a part of them, `scale` is that of the whole."""
    if wanted is None:
        return _cast(name, frames, jax.dtypes.canonicalize_dtype(frames.dtype))
    frames = _arranged(name, frames, wanted.shape)
    is_image = len(wanted.shape) >= 3
    if needs_scale(frames.dtype, wanted):
        scale = scale or byte_scale(name, [frames])
        return np.rint(frames.astype(np.float32, copy=False) * scale).astype(np.uint8)
    if is_image and frames.dtype == np.uint8 and jax.dtypes.issubdtype(wanted.dtype, np.floating):
        raise InputError(
            f"{name} holds bytes, but the agent takes floats, and their scale cannot be known. "
            "Save the frames as the agent saw them."
        )
    return _cast(name, frames, wanted.dtype)


def _arranged(name: str, frames: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if frames.shape[2:] == shape:
        return frames
    options = []
    if len(shape) == 3 and frames.ndim == 5:
        options = [np.moveaxis(frames, 2, -1), np.moveaxis(frames, -1, 2)]
    elif len(shape) == 3 and frames.ndim == 4:  # grey, without its channel
        options = [frames[..., None], frames[:, :, None]]
    fitting = [option for option in options if option.shape[2:] == shape]
    if not fitting:
        raise InputError(
            f"Each of {name} has shape {frames.shape[2:]}, but the agent takes {shape}."
        )
    return fitting[0]


def byte_scale(name: str, blocks: Iterable[np.ndarray]) -> int:
    """1 or 255. One decision covers all of an observation and its edits."""
    low, high, whole = np.inf, -np.inf, True
    for frames in blocks:
        low, high = min(low, float(frames.min())), max(high, float(frames.max()))
        floats = frames.clip(0, 255).astype(np.float32, copy=False)
        whole &= bool(np.abs(floats - np.rint(floats)).max() <= _ROUNDING)
    problem = f"The agent takes bytes, but {name} holds {frames.dtype} from {low:g} to {high:g}"
    mend = "Save the frames as uint8."
    if low < 0 or high > 255:
        raise InputError(f"{problem}, and their normalization cannot be undone. {mend}")
    if whole and high <= 1:
        raise InputError(f"{problem}, all 0 or 1, so that 1 could be white or nearly black. {mend}")
    if not whole and high > 1 + _ROUNDING / 255:
        raise InputError(f"{problem}, which are neither whole numbers nor within 0 to 1. {mend}")
    return 1 if whole else 255


def _cast(name: str, frames: np.ndarray, dtype: Any) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        cast = frames.astype(dtype, copy=False)
    if cast is not frames:
        rounds = jax.dtypes.issubdtype(dtype, np.floating)
        if not (np.isfinite(cast) if rounds else cast == frames).all():
            raise InputError(
                f"{name} holds {frames.dtype} from {frames.min():g} to {frames.max():g}, "
                f"which do not fit in {np.dtype(dtype)}."
            )
    return cast
