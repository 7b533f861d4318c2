"""The zip that Stable-Baselines3's `model.save` writes, and what it records of the training.

Its `data` is JSON. Each object in that is a pickle, with its attributes beside it as text.
"""

import base64
import contextlib
import io
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from gmjax.agents.importers.archives import Archive
from gmjax.agents.importers.inert_pickle import read_pickle
from gmjax.errors import InputError, is_real

# It holds the last observation of every environment.
MAX_DATA_BYTES = 2**27
_DESCRIPTION = "its description of the policy, 'data',"


class ModelArchive(NamedTuple):
    """The zip, the folder in it that holds the model, and the model's `data`."""

    archive: Archive
    stem: str
    description: dict[str, Any]


class Progress(NamedTuple):
    """How far training had come.

    Attributes:
        steps: The count of steps, which `learn` starts anew unless it is told not to.
        updates: The count of updates, which never starts anew.
        started: When the last call of `learn` began, which tells one call from another.
        resumed: Whether that call went on with an earlier count of steps.
    """

    steps: int
    updates: int
    started: float | None
    resumed: bool


def open_model(file: bytes) -> ModelArchive | None:
    """None for a file of another kind."""
    archive = Archive(file) if file.startswith(b"PK\3\4") else None
    # A folder that was unpacked and zipped again holds its files one level down.
    stem = archive.folder_of("policy.pth") if archive else None
    if archive is None or stem is None or f"{stem}data" not in archive.names:
        return None
    text = archive.read(f"{stem}data", MAX_DATA_BYTES)
    with reading():
        return ModelArchive(archive, stem, {**json.loads(text)})


def progress_of(description: dict[str, Any]) -> Progress | None:
    """None for a model that has not trained."""
    steps, updates = description.get("num_timesteps"), description.get("_n_updates", 0)
    if type(steps) is not int or type(updates) is not int or steps <= 0:
        return None
    started = description.get("start_time")
    resumed = bool(description.get("_num_timesteps_at_start"))
    return Progress(steps, updates, started if is_real(started) and started else None, resumed)


@contextlib.contextmanager
def reading(what: str = _DESCRIPTION) -> Iterator[None]:
    """Plain data from a file may have any structure; what fails to fit is damaged."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise InputError(f"{what} is cut off or damaged.") from None


def unpickled(entry: dict[str, str]) -> Any:
    """An object of `data`, as plain data."""
    return read_pickle(io.BytesIO(base64.b64decode(entry[":serialized:"])), _DESCRIPTION).contents
