"""The observations of a recording, read in blocks: once in order to check them, then on demand."""

import hashlib
import itertools
import math
import os
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int, PyTree

from gmjax.banks import npz
from gmjax.banks.frame_conversion import byte_scale, conform, needs_scale, require_finite
from gmjax.errors import InputError
from gmjax.runtime import progress

_BLOCK_BYTES = 32 << 20


class Part(NamedTuple):
    """One part of the observations: its arrays as recorded and under each edit."""

    names: Sequence[str]
    wanted: jax.ShapeDtypeStruct | None
    scale: int | None = None  # from floats to bytes


class Survey(NamedTuple):
    """What one pass over the observations finds."""

    frames: "list[np.ndarray] | None"  # each part as [versions, states, ...], if they were kept
    parts: list[Part]
    specs: list[jax.ShapeDtypeStruct]
    differs: Bool[np.ndarray, "edits states"]
    contents: np.ndarray  # a digest of each state as recorded
    checksum: bytes


def survey(
    archive: npz.Archive,
    parts: Sequence[Part],
    declared: Bool[np.ndarray, "edits states"],
    keep: bool,
) -> Survey:
    names, count = [name for part in parts for name in part.names], declared.shape[1]
    if odd := [name for name in names if archive.headers[name].dtype.kind not in "biuf"]:
        raise InputError(f"{odd[0]} must hold plain numbers.")
    rows = max(1, _BLOCK_BYTES * count // sum(archive.headers[name].nbytes for name in names))

    def scaled(part: Part) -> Part:
        if not needs_scale(_dtype(archive, part), part.wanted):
            return part
        scale = byte_scale(part.names[0], _blocks(archive, part, declared, rows))
        return part._replace(scale=scale)

    parts = [scaled(part) for part in parts]
    differs, contents = np.empty_like(declared), np.empty(count, "S32")
    digests = [hashlib.sha256() for _ in names]
    kept: list[np.ndarray] = []
    streams = zip(*(_blocks(archive, part, declared, rows) for part in parts), strict=True)
    with progress.task("Checking frames", count) as advance:
        for start, raw in zip(range(0, count, rows), streams, strict=True):
            block = slice(start, start + rows)
            seen = [_conformed(part, x) for part, x in zip(parts, raw, strict=True)]
            flat = [x.reshape(*x.shape[:2], -1) for x in seen]
            differs[:, block] = np.any([(x[1:] != x[:1]).any(axis=-1) for x in flat], axis=0)
            joined = np.concatenate([x[0].view(np.uint8) for x in flat], axis=1)
            contents[block] = [hashlib.sha256(row).digest() for row in joined]
            for digest, version in zip(digests, (v for x in flat for v in x), strict=True):
                digest.update(version.view(np.uint8))
            if keep:
                kept = kept or [np.empty((len(x), count, *x.shape[2:]), x.dtype) for x in seen]
                for whole, x in zip(kept, seen, strict=True):
                    whole[:, block] = x
            advance(len(joined))
    specs = [jax.ShapeDtypeStruct(x.shape[2:], x.dtype) for x in seen]
    checksum = b"".join(digest.digest() for digest in digests)
    return Survey(kept or None, parts, specs, differs, contents, checksum)


class FrameFile:
    """Reads the observations of any states from an uncompressed file that stays open."""

    def __init__(
        self, archive: npz.Archive, found: Survey, declared: np.ndarray, structure: PyTree
    ) -> None:
        self.spec = jax.tree.unflatten(structure, found.specs)
        self._parts, self._declared, self._structure = found.parts, declared, structure
        self._dtypes = [_dtype(archive, part) for part in found.parts]
        names = [name for part in found.parts for name in part.names]
        self._arrays = {name: (archive.offset(name), archive.headers[name]) for name in names}
        self._file, self._lock = archive.path.open("rb"), threading.Lock()
        weakref.finalize(self, self._file.close)
        self._opened = self._status()

    def __call__(self, version: Int[np.ndarray, "*n"], row: Int[np.ndarray, "*n"]) -> PyTree:
        shape, version, row = np.shape(row), np.ravel(version), np.ravel(row)
        version = np.where((version > 0) & self._declared[version - 1, row], version, 0)
        # Neighbouring rows of one version are read together.
        cuts = np.flatnonzero((np.diff(version) != 0) | (np.diff(row) != 1)) + 1
        runs = [(version[a], row[a], b - a) for a, b in itertools.pairwise([0, *cuts, len(row)])]
        leaves = []
        for part, dtype in zip(self._parts, self._dtypes, strict=True):
            pieces = [self._read(part.names[v], *rows) for v, *rows in runs]
            frames = _conformed(part, np.concatenate(pieces, dtype=dtype)[None])[0]
            leaves.append(frames.reshape(*shape, *frames.shape[1:]))
        return jax.tree.unflatten(self._structure, leaves)

    def _read(self, name: str, first: int, count: int) -> np.ndarray:
        offset, ((_, *shape), dtype) = self._arrays[name]
        size = math.prod(shape) * dtype.itemsize
        with self._lock:
            self._file.seek(offset + int(first) * size)
            data = self._file.read(int(count) * size)
        if self._status() != self._opened:
            raise InputError(f"{self._file.name} has changed since it was loaded; load it again.")
        return np.frombuffer(data, dtype).reshape(count, *shape)

    def _status(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


def _blocks(
    archive: npz.Archive, part: Part, declared: np.ndarray, rows: int
) -> Iterator[np.ndarray]:
    """[versions, rows, ...] at a time."""
    streams = zip(*(archive.blocks(name, rows) for name in part.names), strict=True)
    for index, versions in enumerate(streams):
        frames, start = np.stack(versions), index * rows
        for version, applies in zip(frames[1:], declared[:, start : start + rows], strict=True):
            version[~applies] = frames[0, ~applies]  # whatever stood there was only filling
        require_finite(part.names[0], frames, start)
        yield frames


def _conformed(part: Part, frames: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(conform(part.names[0], frames, part.wanted, part.scale))


def _dtype(archive: npz.Archive, part: Part) -> np.dtype:
    return np.result_type(*(archive.headers[name].dtype for name in part.names))
