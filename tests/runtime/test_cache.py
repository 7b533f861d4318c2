"""The compilations that the command keeps."""

import os
import subprocess
import sys
import warnings

from gmjax.runtime import cache
from tests.conftest import ROOT

CUT_SHORT = """
import os, pathlib
from gmjax.runtime.cache import cache_between_runs
cache_between_runs()
import jax, numpy

def kept():
    jax.clear_caches()
    jax.jit(lambda x: x + 1)(numpy.ones(3))
    (entry,) = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache")
    return entry

whole = kept().read_bytes()
kept().write_bytes(whole[:100])
assert kept().stat().st_size > 100
"""


def test_an_entry_that_was_cut_short_is_replaced(tmp_path):
    variables = {name: x for name, x in os.environ.items() if "_CACHE" not in name}
    variables |= {
        "XDG_CACHE_HOME": str(tmp_path),
    }
    command = [sys.executable, "-c", CUT_SHORT]
    ended = subprocess.run(command, env=variables, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0 and "Error reading" not in ended.stderr, ended.stderr


def test_the_entries_used_longest_ago_make_room(tmp_path, monkeypatch):
    folder = tmp_path / "gmjax"
    folder.mkdir()
    times = {"old-cache": (1, 1), "read-cache": (9, 0), "new-cache": (2, 5), "other": (0, 0)}
    for name, used in times.items():
        (folder / name).write_bytes(bytes(100))
        os.utime(folder / name, used)
    monkeypatch.setattr(cache, "MAX_BYTES", 250)
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    with warnings.catch_warnings():
        cache.cache_between_runs()
    assert {x.name for x in folder.iterdir()} == times.keys() - {"old-cache"}


def test_a_folder_of_the_users_own_keeps_the_quick_programs_too(tmp_path):
    variables = {name: x for name, x in os.environ.items() if "_CACHE" not in name}
    variables |= {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    code = "import jax, gmjax.runtime.compiling; jax.numpy.ones(3).block_until_ready()"
    subprocess.run([sys.executable, "-c", code], env=variables, cwd=ROOT, check=True)
    assert list(tmp_path.glob("*-cache"))
