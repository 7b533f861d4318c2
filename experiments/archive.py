"""A working folder as one zip file of bounded size, for a machine that keeps nothing."""

import contextlib
import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from gmjax.errors import InputError
from gmjax.runtime import files

LEFT_OUT = "left-out.json"
_ENTRY_BYTES = 128  # a zip file's two headers for a file, besides its name in each
_SPARE_BYTES = 16 << 10  # for the list of what is left out


def pack(folder: Path, parts: Iterable[Iterable[Path]], archive: Path, limit: int) -> list[str]:
    """Writes at most `limit` bytes, and returns the names of the parts that had no room.

    `parts` are lists of files and folders, the most valuable first. Each goes in whole or not at
    all.
    """
    room, left_out = limit - _SPARE_BYTES, []
    with (
        files.atomic_file(archive) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for part in map(list, parts):
            contents = dict(_contents(folder, part))
            size = sum(
                len(zlib.compress(content)) + 2 * len(name.encode()) + _ENTRY_BYTES
                for name, content in contents.items()
            )
            if contents and size > room:
                left_out.append(part[0].relative_to(folder).as_posix())
                continue
            room -= size
            for name, content in contents.items():
                packed.writestr(name, content)
        packed.writestr(LEFT_OUT, json.dumps(left_out, indent=2))
    return left_out


def _contents(folder: Path, part: list[Path]) -> Iterator[tuple[str, bytes]]:
    """A step may be running, so drafts are passed over, and a file may have gone."""
    for path in part:
        for inner in [path, *(Path(x, name) for x, _, names in os.walk(path) for name in names)]:
            name = inner.relative_to(folder).as_posix()
            if inner.is_file() and f"/{files.DRAFT_PREFIX}" not in f"/{name}":
                with contextlib.suppress(FileNotFoundError):
                    yield name, inner.read_bytes()


def unpack(archive: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as packed:
            packed.getinfo(LEFT_OUT)
            packed.extractall(folder)
    except OSError as error:
        raise InputError(f"Cannot unpack {archive}: {error.strerror}.") from None
    except (KeyError, EOFError, zlib.error, zipfile.BadZipFile):
        raise InputError(f"{archive} is damaged, or is not an archive of this command.") from None
