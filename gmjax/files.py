"""Writes that either happen whole or not at all."""

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gmjax.errors import InputError

PathLike = str | os.PathLike[str]
DRAFT_PREFIX = ".draft-"


def require_writable(folder: PathLike) -> Path:
    """Checks, before any long work and without creating it, that `folder` can be written."""
    path = Path(folder).expanduser().absolute()
    try:
        nearest = next(p for p in (path, *path.parents) if p.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write to {folder}: {nearest} is a file, not a folder.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    return path


def require_vacant(folder: PathLike, names: Sequence[str], overwrite: bool) -> list[Path]:
    """The files of these names in `folder`, once it is clear that all can be written."""
    paths = [Path(folder).expanduser().absolute() / name for name in names]
    for parent in dict.fromkeys(Path(folder, name).parent for name in names):
        require_writable(parent)
    for path in paths:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if path.exists() and not overwrite:
            raise InputError(
                f"{path} exists. Choose another folder, or use --overwrite (overwrite=True)."
            )
    return paths


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yields a draft path to write, and moves it to `path` on success."""
    path = Path(path)
    draft = _draft_beside(path)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yields an empty draft folder, and on success renames it to `path` (absent or empty)."""
    path = Path(path).absolute()
    draft = _draft_beside(path)
    draft.mkdir()
    try:
        yield draft
        if path.exists():
            path.rmdir()
        draft.rename(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: PathLike, record: Any) -> None:
    """Strict JSON: a NaN is an error, so callers must turn it into null on purpose."""
    write_text(path, json.dumps(record, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def _draft_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:8]}-{path.name}")


def read_json(file: Path, what: str, max_bytes: int) -> Any:
    """The content of a JSON file that is no larger than `max_bytes`."""
    try:
        if file.stat().st_size > max_bytes:
            raise ValueError(f"it is larger than {max_bytes >> 20} MiB")
        return json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {what} from {file}: {error}.") from None
