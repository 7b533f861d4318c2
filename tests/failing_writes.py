"""Makes one write fail, as a full disk would, to see what a command leaves behind."""

import contextlib
import errno
import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest

# Python creates, fills and moves files through these. Orbax's own writes lie between two of them.
_WRITES = ("open", "mkdir", "touch", "rename", "replace")


@contextlib.contextmanager
def failing_write(folder, number=None):
    """Fails the write under `folder` that has this number, counted from 0.

    Yields a record whose `writes` lists all that were tried, and whose `failed` says if one did.
    """
    seen, counter = SimpleNamespace(writes=[], failed=False), itertools.count()

    def watched(name, method):
        def write(path, *args, **kwargs):
            if _writes(name, path, args, kwargs) and path.absolute().is_relative_to(folder):
                seen.writes.append((name, path))
                if next(counter) == number:
                    seen.failed = True
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return method(path, *args, **kwargs)

        return write

    with pytest.MonkeyPatch.context() as patch:
        for name in _WRITES:
            patch.setattr(Path, name, watched(name, getattr(Path, name)))
        yield seen


def _writes(name, path, args, kwargs):
    if name == "open":
        return bool(set(args[0] if args else kwargs.get("mode", "r")) & set("wxa"))
    return name != "mkdir" or not path.is_dir()
