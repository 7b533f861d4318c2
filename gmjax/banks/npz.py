"""Reads an .npz file without trusting it: no pickle, and sizes checked before allocating."""

import contextlib
import io
import lzma
import math
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib import format as npy

from gmjax.errors import InputError

MAX_BYTES = 2 << 30  # in memory
MAX_FILE_BYTES = 1 << 40
MAX_ARRAYS = 4096
_HEADER_BYTES = 16384
_ZIP_ENTRY = struct.Struct("<26xHH")  # it ends with the lengths of a name and of extras
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Blocks(NamedTuple):
    """An array to write that is never in memory whole."""

    rows: int
    parts: Iterable[np.ndarray]


class Archive:
    """`headers` describes every array, in the order of writing. `read` loads one."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        members = [m for m in archive.infolist() if m.filename.endswith(".npy")]
        if len(members) > MAX_ARRAYS:
            raise InputError(f"It holds {len(members):,} arrays; the limit is {MAX_ARRAYS:,}.")
        self.path, self._archive, self._loaded = path, archive, 0
        self._by_column: set[str] = set()
        self._members = {member.filename.removesuffix(".npy"): member for member in members}
        self.headers = {name: self._header(name) for name in self._members}
        packed = (name for name in self.headers if not self._lies_plain(name))
        advice = "Save it with numpy.savez, uncompressed and in C order, to be read in parts."
        require_size(sum(self.headers[name].nbytes for name in packed), advice=advice)

    def read(self, name: str) -> np.ndarray:
        dtype = self.headers[name].dtype
        if dtype.hasobject:
            raise InputError(
                f"{name} holds Python objects, which only pickle could read. Save plain arrays "
                f"of one shape; for a dictionary, one for each part, as {name}/PART."
            )
        if dtype.kind not in "biufUS":
            raise InputError(f"{name} holds {dtype}, not numbers.")
        self._loaded += self.headers[name].nbytes
        require_size(self._loaded)
        array = self._whole(name)
        return np.strings.decode(array, "utf-8", "surrogateescape") if dtype.kind == "S" else array

    def under(self, *folders: str) -> list[str]:
        """The names whose first step is one of these."""
        return [name for name in self.headers if name.partition("/")[0] in folders]

    def respell(self, words: Iterable[str]) -> None:
        """Spells each step of each name as `words` do, or as where it first stands, in any case."""
        exact = set(words)
        spelled = {word.casefold(): word for word in sorted(exact)}
        renamed: dict[str, str] = {}
        for name in self._members:
            new = "/".join(
                step if step in exact else spelled.setdefault(step.casefold(), step)
                for step in name.split("/")
            )
            if renamed.setdefault(new, name) != name:
                raise InputError(f"{renamed[new]!r:.60} and {name!r:.60} differ only in case.")
        self._members = {new: self._members[old] for new, old in renamed.items()}
        self.headers = {new: self.headers[old] for new, old in renamed.items()}
        self._by_column = {new for new, old in renamed.items() if old in self._by_column}

    def blocks(self, name: str, rows: int) -> Iterator[np.ndarray]:
        """An array of numbers, `rows` at a time. Damage shows at the end, by its checksum."""
        (count, *shape), dtype = self.headers[name]
        if name in self._by_column:
            yield from np.split(self._whole(name), range(rows, count, rows))
            return
        with self._archive.open(self._members[name]) as stream:
            stream.read(self._header_bytes(name))
            for start in range(0, count, rows):
                block = Header((min(rows, count - start), *shape), dtype)
                if len(data := stream.read(block.nbytes)) < block.nbytes:
                    raise EOFError
                yield _native(np.frombuffer(data, dtype).reshape(block.shape))

    def offset(self, name: str) -> int:
        """Where in the file the array's rows lie, one after another."""
        if not self._lies_plain(name):
            raise InputError(
                f"Frames of over {MAX_BYTES >> 30} GiB are read in parts, which {name} does not "
                "allow. Save it with numpy.savez, uncompressed and in C order."
            )
        start = self._members[name].header_offset
        with self.path.open("rb") as file:
            file.seek(start)
            lengths = _ZIP_ENTRY.unpack(file.read(_ZIP_ENTRY.size))
        return start + _ZIP_ENTRY.size + sum(lengths) + self._header_bytes(name)

    def _whole(self, name: str) -> np.ndarray:
        with self._archive.open(self._members[name]) as stream:
            return _native(npy.read_array(stream, allow_pickle=False))

    def _lies_plain(self, name: str) -> bool:
        stored = self._members[name].compress_type == zipfile.ZIP_STORED
        return stored and name not in self._by_column

    def _header_bytes(self, name: str) -> int:
        return self._members[name].file_size - self.headers[name].nbytes

    def _header(self, name: str) -> Header:
        member = self._members[name]
        with self._archive.open(member) as stream:
            start = io.BytesIO(stream.read(_HEADER_BYTES))
        try:
            first = npy.read_magic(start) == (1, 0)
            read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
            shape, by_column, dtype = read(start)
        except Exception:  # NumPy's parser raises many kinds
            raise InputError(f"The array {name!r:.60} is damaged.") from None
        header = Header(shape, dtype)
        require_size(header.nbytes, MAX_FILE_BYTES)
        if by_column:
            self._by_column.add(name)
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
            yield Archive(archive, path)
    except OSError as error:
        raise InputError(f"{error.strerror or 'It is damaged'}.") from None
    except (*_DAMAGE, UnicodeDecodeError) as error:
        raise InputError("It is cut off, damaged, or not a file from numpy.savez.") from error


def require_size(nbytes: int, limit: int | None = None, advice: str = "Use fewer states.") -> None:
    if nbytes > (limit := limit or MAX_BYTES):
        size = f"{nbytes / 2**30:,.1f} GiB" if nbytes < 2**70 else "more than any memory"
        raise InputError(
            f"Its arrays would take {size}, past the limit of {limit >> 30:,} GiB. {advice}"
        )


def write(
    path: Path, arrays: Iterator[tuple[str, np.ndarray | Blocks]], compress: bool = True
) -> None:
    """As `numpy.savez_compressed` or `numpy.savez`, but holds one array or block at a time."""
    method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as stream:
                if not isinstance(array, Blocks):
                    npy.write_array(stream, np.asarray(array), allow_pickle=False)
                    continue
                for index, part in enumerate(map(np.ascontiguousarray, array.parts)):
                    if index == 0:
                        header = npy.header_data_from_array_1_0(part)
                        header["shape"] = array.rows, *part.shape[1:]
                        npy.write_array_header_1_0(stream, header)
                    stream.write(part.tobytes())


def _native(array: np.ndarray) -> np.ndarray:
    return array.astype(array.dtype.newbyteorder("="), copy=False)
