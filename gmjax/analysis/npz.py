"""Reads an .npz file without trusting it: no pickle, and sizes checked before allocating."""

import contextlib
import io
import lzma
import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from gmjax.errors import InputError

MAX_BYTES = 2 << 30
MAX_ARRAYS = 4096
_HEADER_BYTES = 16384
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Archive:
    """`headers` describes every array, in the order of writing. `read` loads one."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
        if len(members) > MAX_ARRAYS:
            raise InputError(f"It holds {len(members):,} arrays; the limit is {MAX_ARRAYS:,}.")
        self._archive = archive
        self._members = {member.filename.removesuffix(".npy"): member for member in members}
        self.headers = {name: self._header(name) for name in self._members}
        require_size(sum(header.nbytes for header in self.headers.values()))

    def read(self, name: str) -> np.ndarray:
        dtype = self.headers[name].dtype
        if dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, which only pickle could read. Save plain arrays "
                f"of one shape; for a dictionary, one for each part, as {name}/PART."
            )
        if dtype.kind not in "biufU":
            raise InputError(f"{name} holds {dtype}, not numbers.")
        with self._archive.open(self._members[name]) as stream:
            array = npy.read_array(stream, allow_pickle=False)
        return array.astype(dtype.newbyteorder("="), copy=False)

    def _header(self, name: str) -> Header:
        member = self._members[name]
        with self._archive.open(member) as stream:
            start = io.BytesIO(stream.read(_HEADER_BYTES))
        try:
            first = npy.read_magic(start) == (1, 0)
            read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, _, dtype = read(start)
        except Exception:  # NumPy's parser raises many kinds
            raise InputError(f"The array {name!r:.60} is damaged.") from None
        header = Header(shape, dtype)
        require_size(header.nbytes)
        whole = dtype.hasobject or header.nbytes == member.file_size - start.tell()
        if not whole or min(shape, default=0) < 0:
            raise InputError(f"The array {name!r:.60} is cut off or damaged.")
        return header


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Archive]:
    """Damage that shows at any point inside the block becomes an `InputError`."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("It is not a file.")
        with zipfile.ZipFile(path) as archive:
            yield Archive(archive)
    except OSError as error:
        raise InputError(f"{error.strerror or 'It is damaged'}.") from None
    except (*_DAMAGE, UnicodeDecodeError) as error:
        raise InputError("It is cut off, damaged, or not a file from numpy.savez.") from error


def require_size(nbytes: int) -> None:
    if nbytes > MAX_BYTES:
        size = f"{nbytes / 2**30:,.1f} GiB" if nbytes < 2**70 else "more than any memory"
        raise InputError(
            f"Its arrays would take {size}, past the limit of {MAX_BYTES >> 30} GiB. "
            "Use fewer states."
        )


def write(path: Path, arrays: Iterator[tuple[str, np.ndarray]]) -> None:
    """As `numpy.savez_compressed`, but holds one array at a time."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                npy.write_array(stream, np.asarray(array), allow_pickle=False)
