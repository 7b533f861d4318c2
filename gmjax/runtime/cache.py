"""Keeps compiled programs between runs of the command. It does not import JAX."""

import os
from pathlib import Path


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
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.3")
