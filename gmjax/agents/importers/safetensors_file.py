"""The tensors in a safetensors file: a length, a JSON index of that length, then the numbers."""

import io
import json
import math
from typing import IO, Any

import jax.numpy as jnp
import numpy as np

from gmjax.agents.importers.torch_file import MAX_INDEX_BYTES, Storage, Tensor, TorchFile, is_count
from gmjax.errors import InputError

_DTYPES = {
    "F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": jnp.bfloat16, "BOOL": "?",
    "I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1",
}  # fmt: skip


def is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"


def open_safetensors(file: IO[bytes]) -> TorchFile:
    length = int.from_bytes(file.read(8), "little")
    if length > MAX_INDEX_BYTES:
        raise InputError(f"its index of tensors is larger than {MAX_INDEX_BYTES:,} bytes.")
    try:
        index = json.loads(file.read(length))
    except (ValueError, RecursionError):
        raise InputError("its index of tensors is cut off or damaged.") from None
    index.pop("__metadata__", None)
    available = file.seek(0, io.SEEK_END) - 8 - length
    tensors = {name: _as_tensor(name, entry, available) for name, entry in index.items()}

    def read(storage: Storage) -> bytes:
        file.seek(8 + length + index[storage.key]["data_offsets"][0])
        return file.read(storage.nbytes)

    if sum(tensor.storage.nbytes for tensor in tensors.values()) != available:
        raise InputError("it is damaged: its tensors do not add up to its size.")
    return TorchFile(tensors, read)


def _as_tensor(name: str, entry: Any, available: int) -> Tensor:
    match entry:
        case {"dtype": str(kind), "shape": list(shape), "data_offsets": [start, end]} if len(
            shape
        ) <= 8 and all(map(is_count, (start, end, *shape))):
            if kind not in _DTYPES:
                raise InputError(
                    f"its tensor {name[:80]!r} has the unsupported type {kind[:20]!r}."
                )
            if end > available:
                raise InputError(f"it is cut off: its tensor {name[:80]!r} is not all there.")
            storage = Storage(name, np.dtype(_DTYPES[kind]), math.prod(shape))
            if end - start == storage.nbytes:
                strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
                return Tensor(storage, 0, tuple(shape), strides)
    raise InputError(f"its tensor {name[:80]!r} is damaged: its shape does not match its data.")
