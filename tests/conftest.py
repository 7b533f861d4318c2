import os
from pathlib import Path

import pytest

from gmjax.runtime.compiling import LIGHT

ROOT = Path(__file__).parent.parent

# Most test programs run once on a few states, so nearly all their time would go to the optimizer.
# The engine tests, where its rounding matters, turn it back on with `optimized_jit`.
FLAGS = [f"--{name}={str(value).lower()}" for name, value in LIGHT.items()]
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))


@pytest.fixture(scope="session")
def reference_data():
    """Other people's agents and float64 values, which are not ours to ship."""
    folder = Path(os.environ.get("GMJAX_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not (folder / "agents").is_dir():
        pytest.skip("no reference agents; GMJAX_REFERENCE_DATA names their folder")
    return folder


@pytest.fixture(scope="session")
def procgen_art():
    pytest.importorskip("envpool_assets", reason="needs the procgen extra")


@pytest.fixture(scope="session")
def engine_python(procgen_art):
    """The real engine pins NumPy below 2, so it lives in a Python environment of its own."""
    python = os.environ.get("GMJAX_ENGINE_PYTHON")
    if not python:
        pytest.skip("no Procgen engine; GMJAX_ENGINE_PYTHON names a Python with procgen-mirror")
    return python
