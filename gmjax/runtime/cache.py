"""Keeps compiled programs between runs of the command. It does not import JAX."""

import contextlib
import os
import re
import warnings
from pathlib import Path
from typing import Any

MAX_BYTES = 1 << 30
_UNREADABLE = r"Error reading persistent compilation cache entry for '([^']*)'"


def cache_between_runs() -> None:
    """Points JAX's compilation cache at the user's cache folder, unless they have set their own.

    JAX reads these variables when it is imported. It runs what it finds in the folder, so the
    folder is private. `JAX_ENABLE_COMPILATION_CACHE=false` turns the cache off.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gmjax"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except (OSError, RuntimeError):  # no home, or a read-only one: compile each time
        return
    if os.access(folder, os.W_OK):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        _trim(folder)
        _drop_when_unreadable(folder)


def _trim(folder: Path) -> None:
    """Keeps the programs used last. JAX's own limit fails on entries written without it."""
    entries = []
    for path in folder.glob("*-cache"):
        with contextlib.suppress(OSError):  # another run may have removed it
            facts = path.stat()
            entries.append((max(facts.st_atime, facts.st_mtime), facts.st_size, path))
    held = 0
    for _, size, path in sorted(entries, reverse=True):
        held += size
        if held > MAX_BYTES:
            _drop(path)


def _drop_when_unreadable(folder: Path) -> None:
    """A kill or a full disk can cut an entry short. JAX then warns and compiles in every run,
    since it never replaces one. Its warning names only the program, so all of that name go."""
    show = warnings.showwarning

    def drop_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (unreadable := re.match(_UNREADABLE, str(message))):
            show(message, *details, **more)
            return
        for path in folder.glob("*-cache"):
            if path.name.startswith(f"{unreadable[1]}-"):
                _drop(path)

    warnings.showwarning = drop_or_show
    warnings.filterwarnings("always", _UNREADABLE)


def _drop(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
