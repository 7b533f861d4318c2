"""Peak memory and time of all-pairs cosines, and of banks that stream from disk.

Run it as `python benchmarks/memory.py`. Each case is a process of its own, whose peak resident
memory counts JAX itself. The files go to the temporary folder, which TMPDIR can move, and are
dropped from the system's cache before they are read, where the system allows that.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import timing

import gmjax
from gmjax import kernels
from gmjax.agents import Impala, NatureCNN, init_agent
from gmjax.banks import npz

# The paper's frames under a light network. Under the paper's, 8 GiB would time only the trunk.
LIGHT = NatureCNN(
    channels=(8, 16), kernel_sizes=(8, 4), strides=(8, 2), width=64, head_width=64, body_size=0
)
WIDTH = 2048  # of the paper IMPALA's "pre"


def paper_readout() -> kernels.Readout:
    return init_agent(Impala(), jax.random.key(0)).readout("pre")


def all_pairs(folder: Path) -> Callable[[], int]:
    h, directions = np.random.default_rng(0).standard_normal((2, 4096, WIDTH), np.float32)
    readout = paper_readout()
    return lambda: _counted(kernels.pairwise_fisher_cosine(readout, h, directions))


def recorded_frames(folder: Path) -> Callable[[], int]:
    agent = init_agent(LIGHT, jax.random.key(0))
    return lambda: _counted(
        gmjax.measure_edits(agent, gmjax.load_bank(folder / "frames.npz", agent=agent))["goal"].q
    )


def mapped_activations(folder: Path) -> Callable[[], int]:
    h, delta = (np.load(folder / f"{name}.npy", mmap_mode="r") for name in ("h", "delta"))
    readout = paper_readout()
    return lambda: _counted(kernels.fisher_q(readout, h, delta))


def write_frames(folder: Path, gib: float) -> None:
    shape = LIGHT.observation_shape
    count = int(gib * 2**30 / 2 / np.prod(shape))
    names = "observations", "goal"
    arrays = ((x, npz.Blocks(count, _noise(count, shape, np.uint8, x))) for x in names)
    npz.write(folder / "frames.npz", arrays, compress=False)


def write_activations(folder: Path, gib: float) -> None:
    count = int(gib * 2**30 / 2 / (4 * WIDTH))
    for name in ("h", "delta"):
        with (folder / f"{name}.npy").open("wb") as stream:
            header = {"descr": "<f4", "fortran_order": False, "shape": (count, WIDTH)}
            np.lib.format.write_array_header_1_0(stream, header)
            stream.writelines(x.data for x in _noise(count, (WIDTH,), np.float32, name))


def _noise(count: int, shape: tuple[int, ...], dtype: Any, name: str) -> Iterator[np.ndarray]:
    block = np.random.default_rng(list(name.encode())).integers(
        256, size=(1024, *shape), dtype="u1"
    )
    block = block.astype(dtype)
    for start in range(0, count, len(block)):
        yield np.roll(block, start // len(block))[: count - start]


def _counted(values: Any) -> int:
    if not np.isfinite(values).all():
        raise SystemExit("A result is not finite.")
    return len(values)


def _measure(case: Callable[[Path], Callable[[], int]], folder: Path) -> dict[str, Any]:
    jax.config.update("jax_enable_compilation_cache", False)
    call, start = case(folder), time.perf_counter()
    states, compiling = timing.first_call(call)
    seconds = time.perf_counter() - start - compiling
    peak = timing.peak_memory_mib()
    found = {"states": states, "seconds": seconds, "compile_s": compiling}
    return found | {"peak_MiB": peak["host"], "device_MiB": peak["device"]}


def run(case: Callable, write: Callable | None = None, gib: float | None = None) -> dict[str, Any]:
    work = case.__name__.replace("_", " ")
    print(work, f"{gib:g} GiB" if gib else "", file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        if write is not None:
            write(Path(name), gib)
        for file in Path(name).iterdir() if hasattr(os, "posix_fadvise") else ():
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
                os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            found = process.submit(_measure, case, Path(name)).result()
    return {"work": work, "GiB_on_disk": gib, **found}


def main() -> None:
    parser = timing.parser(__doc__)
    parser.add_argument("--gib", type=float, nargs="+", default=[4, 8], help="the banks' sizes")
    options = parser.parse_args()
    streams = (recorded_frames, write_frames), (mapped_activations, write_activations)
    rows = [run(all_pairs), *(run(*stream, gib) for stream in streams for gib in options.gib)]
    timing.report(rows, options)  # only now does this process claim the accelerator


if __name__ == "__main__":
    main()
