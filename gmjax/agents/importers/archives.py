"""Zip files, whose parts are read only once their size is known to be reasonable."""

import contextlib
import copy
import io
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from gmjax.errors import InputError

MAX_FILE_BYTES = 2**31


def read_file(path: Path) -> bytes:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"it is larger than {MAX_FILE_BYTES >> 30} GiB; save the weights alone.")
    return path.read_bytes()


class Archive:
    """A zip file in memory."""

    def __init__(self, file: bytes) -> None:
        # Weights hardly compress, so parts that would inflate much further are not weights.
        self._budget = min(2**24 + 100 * len(file), MAX_FILE_BYTES)
        self._parts: dict[str, bytes] = {}
        with _zip_errors():
            self._zip = zipfile.ZipFile(io.BytesIO(file))
        self.names = self._zip.namelist()
        # In a cut-off archive of archives, zipfile finds the end of one inside and opens that.
        if min((entry.header_offset for entry in self._zip.infolist()), default=0) != 0:
            raise InputError("it is cut off or damaged.")

    def folder_of(self, name: str) -> str | None:
        """The prefix of the first part with this name, if there is one."""
        found = (part for part in self.names if part.rpartition("/")[2] == name)
        return next((part.removesuffix(name) for part in found), None)

    def read(self, name: str, limit: int = MAX_FILE_BYTES) -> bytes:
        if name not in self._parts:
            with _zip_errors():
                self._parts[name] = self._inflated(name, min(limit, self._budget))
            self._budget -= len(self._parts[name])
        return self._parts[name]

    def rewritten(self, changes: Mapping[str, bytes], without: str = "") -> bytes:
        """A copy in which these parts are replaced, and no name begins with `without`."""
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in self.names:
                if name != without:
                    part = changes[name] if name in changes else self.read(name)
                    archive.writestr(zipfile.ZipInfo(name.removeprefix(without)), part)
        return buffer.getvalue()

    def _inflated(self, name: str, limit: int) -> bytes:
        entry = copy.copy(self._zip.getinfo(name))
        if entry.file_size > limit:
            raise InputError(f"its part {name[-80:]!r} is larger than {limit:,} bytes.")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError("it is compressed in a way that PyTorch does not read.")
        if entry.CRC == 0:  # as PyTorch writes with its checksums off
            del entry.CRC
        with self._zip.open(entry) as part:
            return part.read(entry.file_size)


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        *(zipfile.BadZipFile, zlib.error, KeyError, ValueError),
        *(EOFError, RuntimeError, OSError, OverflowError),
    ):
        raise InputError("it is cut off or damaged.") from None
