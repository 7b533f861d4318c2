"""The tensors in a file written by `torch.save`, read without PyTorch."""

import contextlib
import io
import math
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from gmjax.agents.importers.inert_pickle import Call, Global, Pickle, read_pickle
from gmjax.errors import InputError

MAX_TENSOR_BYTES = 2**31
MAX_INDEX_BYTES = 2**22

_LEGACY_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_DTYPES = {
    f"torch.{name}Storage": np.dtype(dtype)
    for name, dtype in {
        "Float": "f4", "Double": "f8", "Half": "f2", "BFloat16": jnp.bfloat16, "Bool": "?",
        "Long": "i8", "Int": "i4", "Short": "i2", "Char": "i1", "Byte": "u1",
    }.items()
}  # fmt: skip
# Tensors, and the plain data that training scripts save beside them.
_DATA_NAMES = re.compile(
    r"torch\.(\w+Storage|Size|device|_utils\._rebuild_(tensor_v2|parameter))"
    r"|collections\.(OrderedDict|defaultdict|deque|Counter)|argparse\.Namespace|_codecs\.encode"
    r"|numpy\.(dtype|ndarray|_?core\.multiarray\.(scalar|_reconstruct))"
    r"|(builtins|__builtin__)\.(set|dict|list|bytes)"
)


class Storage(NamedTuple):
    """A flat block of numbers in the file."""

    key: str
    dtype: np.dtype
    length: int

    @property
    def nbytes(self) -> int:
        return self.length * self.dtype.itemsize


class Tensor(NamedTuple):
    """A view of a storage, known to lie inside it."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class TorchFile(NamedTuple):
    """What was saved, with tensors as unread `Call`s, and a reader of each storage's bytes."""

    contents: Any
    read_storage: Callable[[Storage], bytes]

    def read(self, tensors: dict[str, Tensor]) -> dict[str, np.ndarray]:
        """The values of just these tensors."""
        storages = {tensor.storage for tensor in tensors.values()}
        if sum(storage.nbytes for storage in storages) > MAX_TENSOR_BYTES:
            raise InputError(f"its tensors take more than {MAX_TENSOR_BYTES >> 30} GiB.")
        blocks = {storage: self.read_storage(storage) for storage in storages}
        if any(len(block) != storage.nbytes for storage, block in blocks.items()):
            raise InputError("it is cut off or damaged: a tensor's data has the wrong length.")
        return {name: _view(tensor, blocks[tensor.storage]) for name, tensor in tensors.items()}


class Archive:
    """A zip file whose parts are read only once their size is known to be reasonable."""

    def __init__(self, file: IO[bytes]) -> None:
        # Weights hardly compress, so a part that would inflate much further is not weights.
        self._largest = 2**24 + 100 * file.seek(0, io.SEEK_END)
        with _zip_errors():
            self._zip = zipfile.ZipFile(file)
        self.names = self._zip.namelist()
        # In a cut-off archive of archives, zipfile finds the end of one inside and opens that.
        if min((entry.header_offset for entry in self._zip.infolist()), default=0) != 0:
            raise InputError("it is cut off or damaged.")

    def folder_of(self, name: str) -> str | None:
        """The prefix of the first part with this name, if there is one."""
        found = (part for part in self.names if part.rpartition("/")[2] == name)
        return next((part.removesuffix(name) for part in found), None)

    def read(self, name: str, limit: int) -> bytes:
        limit = min(limit, self._largest)
        with _zip_errors():
            entry = self._zip.getinfo(name)
            if entry.file_size > limit:
                raise InputError(f"its part {name[-80:]!r} is larger than {limit:,} bytes.")
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise InputError("it is compressed in a way that PyTorch does not read.")
            with self._zip.open(entry) as part:
                return part.read(entry.file_size)


def open_torch_file(file: IO[bytes]) -> TorchFile:
    """Either the zip format or the one before PyTorch 1.6. `file` must stay open to be read."""
    file.seek(0)
    start = file.read(32)
    file.seek(0)
    if start.startswith(b"PK"):
        return _open_zip(Archive(file))
    if _LEGACY_MAGIC in start:
        return _open_legacy(file)
    if start.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer; fetch the real file with `git lfs pull`.")
    kinds = "a PyTorch file, a safetensors file or a Stable-Baselines3 zip"
    raise InputError(f"it is not {kinds}." if start else "it is empty.")


def as_tensor(name: str, value: Any) -> Tensor:
    """Checks a saved tensor's shape, strides and offset against its storage."""
    if isinstance(value, Tensor) and value.storage.length:
        return value
    if isinstance(value, Call) and value.name.endswith("_rebuild_parameter") and value.arguments:
        value = value.arguments[0]
    if not isinstance(value, Call) or not value.name.endswith("_rebuild_tensor_v2"):
        raise InputError(f"its entry {name[:80]!r} is not a tensor.")
    match value.arguments:
        case (reference, offset, tuple(shape), tuple(strides), *_) if (
            (storage := _as_storage(reference))
            and len(shape) == len(strides) <= 8
            and all(map(is_count, (offset, *shape, *strides)))
        ):
            last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            if last < storage.length and 0 < math.prod(shape) <= storage.length:
                return Tensor(storage, offset, shape, strides)
    raise InputError(f"its tensor {name[:80]!r} is damaged: it does not lie within its data.")


def _as_storage(reference: Any) -> Storage | None:
    match reference:
        case ("storage", Global(kind), str(key), _, length, *view):
            if kind in _DTYPES and is_count(length) and view in ([], [None]):
                return Storage(key, _DTYPES[kind], length)
    return None


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48


def _view(tensor: Tensor, block: bytes) -> np.ndarray:
    flat = np.frombuffer(block, tensor.storage.dtype)[tensor.offset :]
    strides = [stride * flat.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, flat.dtype, flat.view(np.uint8), strides=strides)


def _read_data(stream: io.BytesIO) -> Pickle:
    return read_pickle(stream, lambda name: bool(_DATA_NAMES.fullmatch(name)))


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError):
        raise InputError("it is cut off or damaged.") from None


def _open_zip(archive: Archive) -> TorchFile:
    stem = archive.folder_of("data.pkl")
    if stem is None:
        raise InputError("it is some other zip archive, not PyTorch's or Stable-Baselines3's.")
    if f"{stem}byteorder" in archive.names and archive.read(f"{stem}byteorder", 16) != b"little":
        raise InputError("it was saved on a big-endian machine, which is not supported.")
    contents = _read_data(io.BytesIO(archive.read(f"{stem}data.pkl", MAX_INDEX_BYTES))).contents
    return TorchFile(contents, lambda block: archive.read(f"{stem}data/{block.key}", block.nbytes))


def _open_legacy(file: IO[bytes]) -> TorchFile:
    """Five pickles, then each storage as its length and its numbers."""
    head = io.BytesIO(file.read(MAX_INDEX_BYTES))
    _magic, _version, _system, saved, order = (_read_data(head) for _ in range(5))
    storages = {s.key: s for s in map(_as_storage, saved.references) if s}
    starts, position = {}, head.tell()
    for key in order.contents if isinstance(order.contents, list) else ():
        if not isinstance(key, str) or key not in storages:
            break
        starts[storages[key]] = position + 8
        position += 8 + storages[key].nbytes
    if position != file.seek(0, io.SEEK_END):
        raise InputError("it is cut off or damaged.")

    def read(storage: Storage) -> bytes:
        if storage not in starts:
            return b""
        file.seek(starts[storage])
        return file.read(storage.nbytes)

    return TorchFile(saved.contents, read)
