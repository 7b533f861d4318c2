"""Timing, memory and a description of the machine, shared by the benchmarks."""

import argparse
import json
import os
import platform
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from gmjax import files

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}


class Compiled(NamedTuple):
    """A program, its time to compile, and what it allocates besides inputs and results."""

    run: Callable[..., Any]
    seconds: float
    working_mib: float | None


def compile_program(fn: Callable[..., Any], *arguments: Any, clock: str = "wall") -> Compiled:
    start = CLOCKS[clock]()
    program = jax.jit(fn).lower(*arguments).compile()
    seconds = CLOCKS[clock]() - start
    memory = program.memory_analysis()
    return Compiled(program, seconds, None if memory is None else memory.temp_size_in_bytes / 2**20)


def median_seconds(
    calls: Mapping[str, Callable[[], Any]], budget: float = 0.5, clock: str = "wall"
) -> dict[str, float]:
    """Each call's median time, after a warm-up and in at least three rounds.

    The calls take turns, so a change in the machine's load does not bias their ratios.
    `budget` is about how many seconds to spend on each.
    """
    now = CLOCKS[clock]
    jax.block_until_ready([call() for call in calls.values()])
    times: dict[str, list[float]] = {name: [] for name in calls}
    rounds, end = 0, now() + budget * len(calls)
    while rounds < 3 or now() < end:
        for name, call in calls.items():
            start = now()
            jax.block_until_ready(call())
            times[name].append(now() - start)
        rounds += 1
    return {name: statistics.median(values) for name, values in times.items()}


def peak_memory_mib() -> dict[str, float | None]:
    """The most that this process has held so far, on the host and on an accelerator."""
    host = None
    if sys.platform != "win32":
        import resource

        unit = 1 if sys.platform == "darwin" else 1024
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20
    device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use")
    return {"host": host, "device": None if device is None else device / 2**20}


def describe_machine() -> dict[str, Any]:
    """The hardware and versions, without the names of the host or the user."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": names[0] if names else platform.processor() or platform.machine(),
        "cores": len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count(),
        "load": round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
    }


def markdown_table(rows: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        return "" if value is None else str(value)

    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [[column.replace("_", " ") for column in columns], ["---"] * len(columns)]
    lines += [[cell(row.get(column)) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def parser(description: str | None) -> argparse.ArgumentParser:
    """The options that every benchmark takes."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    options.add_argument("--seconds", type=float, default=0.5, help="time to spend on each method")
    options.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu suits a busy machine")
    return options


def report(
    rows: Sequence[Mapping[str, Any]], machine: Mapping[str, Any], path: Path | None
) -> None:
    """Prints a Markdown table under its machine, and writes both as JSON if there is a `path`."""
    peak = peak_memory_mib()
    print(", ".join(f"{key}: {value}" for key, value in machine.items()), end="\n\n")
    print(markdown_table(rows), end="\n\n")
    print("Peak memory:", ", ".join(f"{k} {v:,.0f} MiB" for k, v in peak.items() if v is not None))
    if path is not None:
        record = {"machine": machine, "peak_memory_mib": peak, "rows": rows}
        files.write_text(path, json.dumps(record, indent=2, allow_nan=False) + "\n")
