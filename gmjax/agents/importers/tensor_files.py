"""The tensors in a file of `torch.save` or of safetensors, read and replaced without PyTorch."""

import io
import json
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from gmjax.agents.importers.archives import MAX_FILE_BYTES, Archive
from gmjax.agents.importers.inert_pickle import Call, Global, Pickle, read_pickle
from gmjax.errors import InputError

MAX_INDEX_BYTES = 2**22

_LEGACY_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
# PyTorch's name for each type, that of safetensors, and NumPy's.
_TYPES: tuple[tuple[str, str, Any], ...] = (
    ("Double", "F64", "f8"), ("Float", "F32", "f4"), ("Half", "F16", "f2"),
    ("BFloat16", "BF16", jnp.bfloat16), ("Bool", "BOOL", "?"), ("Byte", "U8", "u1"),
    ("Long", "I64", "i8"), ("Int", "I32", "i4"), ("Short", "I16", "i2"), ("Char", "I8", "i1"),
)  # fmt: skip
_TORCH_TYPES = {f"torch.{name}Storage": np.dtype(dtype) for name, _, dtype in _TYPES}
_SAFE_TYPES = {name: np.dtype(dtype) for _, name, dtype in _TYPES}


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
    negated: bool = False

    def view(self, block: bytes | bytearray) -> np.ndarray:
        size = self.storage.dtype.itemsize
        strides = [stride * size for stride in self.strides]
        return np.ndarray(self.shape, self.storage.dtype, block, self.offset * size, strides)


class TensorFile(NamedTuple):
    """What was saved, with tensors unread; a reader of storages; a writer of a changed copy."""

    contents: Any
    read_storage: Callable[[Storage], bytes]
    with_storages: Callable[[dict[Storage, bytes]], bytes]

    def read(self, tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        """The values of just these tensors."""
        blocks = self._blocks(tensors)
        views = {name: tensor.view(blocks[tensor.storage]) for name, tensor in tensors.items()}
        return {name: -1 * x if tensors[name].negated else x for name, x in views.items()}

    def rewritten(self, tensors: Mapping[str, Tensor], values: Mapping[str, np.ndarray]) -> bytes:
        """The whole file, in which these tensors and all that are tied to them hold `values`."""
        blocks = {storage: bytearray(block) for storage, block in self._blocks(tensors).items()}
        written = []
        for name, tensor in tensors.items():
            with np.errstate(over="ignore"):
                value = (-values[name] if tensor.negated else values[name]).astype(
                    tensor.storage.dtype
                )
            if (np.isfinite(value) != np.isfinite(values[name])).any():
                raise InputError(
                    f"its tensor {name!r} is {value.dtype}, too narrow for the weights."
                )
            view = tensor.view(blocks[tensor.storage])
            view[...] = value
            written.append((name, view, value))
        for name, view, value in written:
            if view.tobytes() != value.tobytes():
                raise InputError(
                    f"its tensor {name!r} is tied to one that the agent has unlike it."
                )
        return self.with_storages({storage: bytes(block) for storage, block in blocks.items()})

    def _blocks(self, tensors: Mapping[str, Tensor]) -> dict[Storage, bytes]:
        storages = {tensor.storage for tensor in tensors.values()}
        if sum(storage.nbytes for storage in storages) > MAX_FILE_BYTES:
            raise InputError(f"its tensors take more than {MAX_FILE_BYTES >> 30} GiB.")
        blocks = {storage: self.read_storage(storage) for storage in storages}
        if any(len(block) != storage.nbytes for storage, block in blocks.items()):
            raise InputError("it is cut off or damaged: a tensor's data has the wrong length.")
        return blocks


def open_tensor_file(file: bytes) -> TensorFile:
    """PyTorch's zip format, its format before 1.6, or safetensors."""
    if file[4:9] == b"\0\0\0\0{":
        return _open_safetensors(file)
    if file.startswith(b"PK"):
        return _open_zip(Archive(file))
    if _LEGACY_MAGIC in file[:32]:
        return _open_legacy(file)
    if file.startswith(b"version https://git-lfs"):
        raise InputError("it is a Git LFS pointer; fetch the real file with `git lfs pull`.")
    kinds = "a PyTorch file, a safetensors file or a Stable-Baselines3 zip"
    raise InputError(f"it is not {kinds}." if file else "it is empty.")


def is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) or (
        isinstance(value, Call) and value.name.startswith("torch.") and "._rebuild_" in value.name
    )


def as_tensor(name: str, value: Any) -> Tensor:
    """Checks a saved tensor's shape, strides and offset against its storage."""
    if isinstance(value, Tensor) and value.storage.length:
        return value
    match value:
        case Call(function, (inner, *_)) if function.startswith("torch._utils._rebuild_parameter"):
            value = inner
    match value:  # a tensor that was given attributes
        case Call(_, (Global(function), Global("torch.Tensor"), tuple(arguments), _)):
            value = Call(function, arguments)
    if not isinstance(value, Call) or value.name != "torch._utils._rebuild_tensor_v2":
        raise InputError(f"its entry {name[:80]!r} is not a tensor of a usual kind.")
    match value.arguments:
        case (reference, offset, tuple(shape), tuple(strides), *rest) if (
            (storage := _as_storage(reference))
            and len(shape) == len(strides) <= 8
            and all(map(_is_count, (offset, *shape, *strides)))
        ):
            last = offset + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
            negated = any(isinstance(flags, dict) and flags.get("neg") for flags in rest[2:])
            if last < storage.length and 0 < math.prod(shape) <= storage.length:
                return Tensor(storage, offset, shape, strides, negated)
    raise InputError(f"its tensor {name[:80]!r} is damaged: it does not lie within its data.")


def _as_storage(reference: Any) -> Storage | None:
    match reference:
        case ("storage", Global(kind), str(key), _, length, *view):
            if kind in _TORCH_TYPES and _is_count(length) and view in ([], [None]):
                return Storage(key, _TORCH_TYPES[kind], length)
    return None


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**48


def _read_index(stream: io.BytesIO) -> Pickle:
    return read_pickle(stream, "its index of tensors")


def _open_zip(archive: Archive) -> TensorFile:
    stem = archive.folder_of("data.pkl")
    if stem is None:
        raise InputError("it is some other zip archive, not PyTorch's or Stable-Baselines3's.")
    if f"{stem}byteorder" in archive.names and archive.read(f"{stem}byteorder", 16) != b"little":
        raise InputError("it was saved on a big-endian machine, which is not supported.")
    return TensorFile(
        _read_index(io.BytesIO(archive.read(f"{stem}data.pkl", MAX_INDEX_BYTES))).contents,
        lambda storage: archive.read(f"{stem}data/{storage.key}", storage.nbytes),
        lambda blocks: archive.rewritten({f"{stem}data/{s.key}": x for s, x in blocks.items()}),
    )


def _open_legacy(file: bytes) -> TensorFile:
    """Five pickles, then each storage as its length and its numbers."""
    head = io.BytesIO(file[:MAX_INDEX_BYTES])
    _magic, _version, _system, saved, order = (_read_index(head) for _ in range(5))
    storages = {s.key: s for s in map(_as_storage, saved.references) if s}
    spans, position = {}, head.tell()
    for key in order.contents if isinstance(order.contents, list) else ():
        if not isinstance(key, str) or key not in storages:
            break
        start, position = position + 8, position + 8 + storages[key].nbytes
        spans[storages[key]] = slice(start, position)
    if position != len(file):
        raise InputError("it is cut off or damaged.")

    def with_storages(blocks: dict[Storage, bytes]) -> bytes:
        changed = bytearray(file)
        for storage, block in blocks.items():
            changed[spans[storage]] = block
        return bytes(changed)

    return TensorFile(saved.contents, lambda s: file[spans.get(s, slice(0))], with_storages)


def _open_safetensors(file: bytes) -> TensorFile:
    index_end = 8 + int.from_bytes(file[:8], "little")
    if index_end > MAX_INDEX_BYTES:
        raise InputError(f"its index of tensors is larger than {MAX_INDEX_BYTES:,} bytes.")
    try:
        entries = dict(sorted(safetensors.deserialize(file), key=lambda entry: entry[0]))
    except safetensors.SafetensorError as error:
        raise InputError(f"it is cut off or damaged ({str(error)[:100]!r}).") from None
    tensors = {}
    for name, entry in entries.items():
        if (kind := entry["dtype"]) not in _SAFE_TYPES:
            raise InputError(f"its tensor {name[:80]!r} has the unsupported type {kind}.")
        shape = tuple(entry["shape"])
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        tensors[name] = Tensor(
            Storage(name, _SAFE_TYPES[kind], math.prod(shape)), 0, shape, strides
        )

    def with_storages(blocks: dict[Storage, bytes]) -> bytes:
        arrays = {k: t.view(blocks.get(t.storage, entries[k]["data"])) for k, t in tensors.items()}
        return safetensors.numpy.save(arrays, json.loads(file[8:index_end]).get("__metadata__"))

    return TensorFile(tensors, lambda storage: entries[storage.key]["data"], with_storages)
