"""Named arrays in an Orbax checkpoint, in a folder of any name."""

import hashlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import tensorstore

from gmjax.agents.weights import Weights
from gmjax.errors import InputError

# What the one process that saves has written. The index above it only points here.
_STORE = "ocdbt.process_0"
_INDEX_BYTES = 1024  # more than the index takes for an array


def write(folder: Path, weights: Weights) -> dict[str, Any]:
    """Makes `folder`, and returns the size and checksum that `read` needs."""
    import orbax.checkpoint as ocp  # takes seconds, and reading does without it

    # By default Orbax would wait for every host to do the same.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(me, {me}, barrier_sync_key_prefix=f"gmjax-{me}")
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    # Orbax takes its own path for a pattern, so it gets one without brackets or stars.
    with tempfile.TemporaryDirectory() as scratch:
        plain = Path(scratch).resolve() / "weights"
        # If Orbax were the one to run out of room, its threads would print pages of tracebacks.
        with tempfile.TemporaryFile(dir=scratch) as trial:
            trial.writelines(array.tobytes() for array in weights.values())
            trial.write(bytes(_INDEX_BYTES * len(weights)))
        try:
            with ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
                checkpointer.save(plain, weights)
        except ValueError as error:  # which is how TensorStore reports a full disk
            raise OSError(str(error).partition("\n")[0].partition(" [")[0][:300]) from error
        for marker in plain.glob("commit_success.txt"):
            marker.write_text("Complete.\n")  # Orbax's own text gives away the absolute path
        shutil.move(plain, folder)
    return _fingerprint(_data(folder))


def read(folder: Path, stored: dict[str, Any], specs: dict[str, jax.ShapeDtypeStruct]) -> Weights:
    """The arrays that `specs` names, once the files match the card's record `stored`."""
    if stored.get("bytes") != sum(path.stat().st_size for path in _data_files(folder)):
        raise InputError(
            "its weights are missing or cut off: they do not match the card's checksum."
        )
    data = _data(folder)
    if stored.get("files_sha256") != _fingerprint(data)["files_sha256"]:
        raise InputError("its weights are damaged: they do not match the card's checksum.")
    # TensorStore gets the bytes that were checked, and never the user's path.
    context = tensorstore.Context()
    memory = tensorstore.KvStore.open("memory://", context=context).result()
    for name, contents in data.items():
        memory[name] = contents
    store = {"driver": "ocdbt", "base": f"memory://{_STORE}/"}
    try:
        # Opening compares the shapes, before anything is allocated.
        arrays = {
            name: tensorstore.open(
                {"driver": "zarr", "kvstore": store | {"path": name}},
                shape=spec.shape,
                read=True,
                context=context,
            ).result()
            for name, spec in specs.items()
        }
        return {name: array.read().result() for name, array in arrays.items()}
    except ValueError as error:
        raise InputError("its weights do not fit the architecture on its card.") from error


def _data_files(folder: Path) -> list[Path]:
    return [*folder.glob("**/d/[!.]*"), *folder.glob("**/manifest.ocdbt")]


def _data(folder: Path) -> dict[str, bytes]:
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in _data_files(folder)}


def _fingerprint(data: dict[str, bytes]) -> dict[str, Any]:
    digests = sorted(hashlib.sha256(contents).digest() for contents in data.values())
    size = sum(map(len, data.values()))
    return {"bytes": size, "files_sha256": hashlib.sha256(b"".join(digests)).hexdigest()}
