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

from gmjax.runtime import files

CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_LOAD = round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None  # before any work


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


def first_call(call: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and how long JAX spent tracing, lowering and compiling for it."""
    spans = []

    def note(event: str, start: float, end: float, **details: Any) -> None:
        if event.startswith("/jax/core/compile/"):
            spans.append((start, end))

    jax.monitoring.register_event_time_span_listener(note)
    result = jax.block_until_ready(call())
    jax.monitoring.unregister_event_time_span_listener(note)
    total = covered = 0.0
    for start, end in sorted(spans):  # a trace holds the traces of what it calls
        total, covered = total + max(end - max(start, covered), 0), max(end, covered)
    return result, total


def median_seconds(
    calls: Mapping[Any, Callable[[], Any]],
    budget: float = 0.5,
    clock: str = "wall",
    warm: bool = False,
) -> dict[Any, float]:
    """Each call's median time, in at least three rounds and, unless `warm`, after a warm-up.

    The calls take turns, so a change in the machine's load does not bias their ratios.
    `budget` is about how many seconds to spend on each.
    """
    now = CLOCKS[clock]
    jax.block_until_ready([call() for call in calls.values() if not warm])
    times: dict[Any, list[float]] = {name: [] for name in calls}
    rounds, end = 0, now() + budget * len(calls)
    while rounds < 3 or now() < end:
        for name, call in calls.items():
            start = now()
            jax.block_until_ready(call())
            times[name].append(now() - start)
        rounds += 1
    return {name: statistics.median(values) for name, values in times.items()}


def compared(
    work: str, seconds: Mapping[str, float], first: Mapping[str, tuple[Any, float]], **sizes: int
) -> list[dict[str, Any]]:
    """A row for each method, against "gmjax". `first` holds what `first_call` gave for each."""
    return [
        {
            "work": work,
            "method": name,
            **sizes,
            "seconds": taken,
            "gmjax_speedup": None if name == "gmjax" else taken / seconds["gmjax"],
            "compile_s": first[name][1],
        }
        for name, taken in seconds.items()
    ]


def peak_memory_mib() -> dict[str, float | None]:
    """The most that this process has held so far, on the host and on an accelerator."""
    host, status = None, Path("/proc/self/status")
    if status.exists():  # where `getrusage` would count the parent's peak too
        host = int(status.read_text().partition("VmHWM:")[2].split()[0]) / 1024
    elif sys.platform != "win32":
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
        "load": _LOAD,
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "python": platform.python_version(),
        "jax": jax.__version__,
        "torch": getattr(sys.modules.get("torch"), "__version__", None),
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


def start(options: argparse.ArgumentParser) -> argparse.Namespace:
    jax.config.update("jax_enable_compilation_cache", False)  # or compile times would be look-ups
    return options.parse_args()


def report(rows: Sequence[Mapping[str, Any]], options: argparse.Namespace) -> None:
    """Prints a Markdown table under its machine, and writes both as JSON if that was asked for."""
    machine, peak = describe_machine() | {"clock": options.clock}, peak_memory_mib()
    print(", ".join(f"{key}: {value}" for key, value in machine.items()), end="\n\n")
    print(markdown_table(rows), end="\n\n")
    print("Peak memory:", ", ".join(f"{k} {v:,.0f} MiB" for k, v in peak.items() if v is not None))
    keep(rows, options)


def keep(rows: Sequence[Mapping[str, Any]], options: argparse.Namespace) -> None:
    """Writes the rows so far, so that a benchmark which is stopped leaves what it measured."""
    if options.json is not None:
        machine = describe_machine() | {"clock": options.clock}
        record = {"machine": machine, "peak_memory_mib": peak_memory_mib(), "rows": rows}
        files.write_text(options.json, json.dumps(record, indent=2, allow_nan=False) + "\n")
