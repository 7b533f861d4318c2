"""Writes that either happen whole or not at all."""

import contextlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gmjax.errors import InputError, plain

PathLike = str | os.PathLike[str]
DRAFT_PREFIX = ".draft-"
_SET = "set-of-"  # with its first name, ends that of a draft of `atomic_set`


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
    restore(folder, names)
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
def failing_as(path: PathLike) -> Iterator[None]:
    """Turns a failure of the file system into one line about `path`."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror or error}.") from None


@contextlib.contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yields a draft path to write, and moves it to `path` on success."""
    with _drafting(Path(path)) as draft:
        yield draft
        draft.replace(path)


@contextlib.contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Yields an empty draft folder, and on success renames it to `path`, which is absent.

    A folder that exists may be someone's working directory, so `atomic_set` fills that in place.
    """
    path = Path(path).absolute()
    with _drafting(path) as draft:
        draft.mkdir()
        yield draft
        draft.rename(path)


@contextlib.contextmanager
def atomic_set(folder: PathLike, names: Sequence[str]) -> Iterator[Path]:
    """Yields an empty draft folder. On success its entries replace all of `names` in `folder`.

    Old and new entries are never there together: the old ones leave, the first name first, and
    then the new ones come, the first name last. A failure puts the old ones back. After a kill,
    `restore` does.
    """
    folder = Path(folder).expanduser()
    restore(folder, names)
    beside = folder / f"{_SET}{names[0]}"
    with _drafting(beside, keep=lambda draft: (draft / "old").exists()) as draft:
        (draft / "new").mkdir(parents=True)
        yield draft / "new"
        try:
            (draft / "old").mkdir()
            for name in names:
                _move(folder / name, draft / "old" / name)
            (draft / "all-out").touch()
            for name in reversed(names):
                _move(draft / "new" / name, folder / name)
            (draft / "old").rename(draft / "replaced")
        except BaseException:
            _put_back(draft, folder, names)
            raise


def restore(folder: PathLike, names: Sequence[str]) -> None:
    """Undoes an `atomic_set` of these names that was killed."""
    for draft in Path(folder).expanduser().glob(f"{DRAFT_PREFIX}*-{_SET}{names[0]}"):
        with failing_as(folder):
            _put_back(draft, draft.parent, names)
            remove(draft)


def remove(path: Path) -> None:
    """A file or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def as_json(record: Any, indent: int | None = 2) -> str:
    """Strict JSON: a NaN is an error, so callers must turn it into null on purpose."""
    return json.dumps(record, indent=indent, allow_nan=False, ensure_ascii=False, default=_number)


def write_text(path: PathLike, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: PathLike, record: Any) -> None:
    write_text(path, as_json(record) + "\n")


def read_json(file: Path, what: str, max_bytes: int) -> Any:
    """The content of a JSON file that is no larger than `max_bytes`."""
    try:
        if file.stat().st_size > max_bytes:
            raise ValueError(f"it is larger than {max_bytes >> 20} MiB")
        return json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {what} from {file}: {error}.") from None


@contextlib.contextmanager
def _drafting(path: Path, keep: Callable[[Path], bool] = lambda draft: False) -> Iterator[Path]:
    """Yields an unused name beside `path`, and removes what is left under it."""
    draft = path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:8]}-{path.name[-64:]}")
    # Within a draft, the failure is told once, under the name that the user knows.
    inner = any(part.startswith(DRAFT_PREFIX) for part in path.parent.parts)
    with contextlib.nullcontext() if inner else failing_as(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            with contextlib.suppress(OSError):
                if not keep(draft):
                    remove(draft)


def _move(source: Path, target: Path) -> None:
    if os.path.lexists(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)


def _put_back(draft: Path, folder: Path, names: Sequence[str]) -> None:
    """It may itself be cut short at any point, and run again."""
    if not (draft / "old").exists():
        return
    if (draft / "all-out").exists():
        for name in names:
            remove(folder / name)
        (draft / "all-out").unlink()
    for name in reversed(names):
        _move(draft / "old" / name, folder / name)
    remove(draft / "old")


def _number(value: Any) -> Any:
    if (number := plain(value)) is value:
        raise TypeError(f"a {type(value).__name__} is not a number, text, a list or a dictionary")
    return number
