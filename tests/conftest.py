import os
from pathlib import Path
from unittest import mock

import jax
import pytest
from jax._src import compiler

from tests import shapes

shapes.install()

import gmjax  # noqa: E402
from gmjax.runtime.compiling import OPTIONS  # noqa: E402
from tests.toy import Corridor  # noqa: E402

ROOT = Path(__file__).parent.parent

# Most test programs run once on a few states, so nearly all their time would go to the optimizer.
# The numerical tests turn it back on, since it may fuse and reorder floating-point operations.
SHIPPED = {"xla_backend_optimization_level": 3, "xla_cpu_use_fusion_emitters": True}
LIGHT = {name: value for name, value in OPTIONS["least"].items() if name in SHIPPED}
FLAGS = [f"--{name}={str(value).lower()}" for name, value in LIGHT.items()]
os.environ.setdefault("XLA_FLAGS", " ".join(FLAGS))
NUMERICAL = (
    "kernels/",
    "agents/networks/",
    "test_reference",
    "maze_engine",
    "coin_engine",
    "test_exact",
    "test_ppo",
)


@pytest.fixture(scope="module", autouse=True)
def numerics_as_shipped(request):
    numerical = any(part in request.path.relative_to(ROOT).as_posix() for part in NUMERICAL)
    options = compiler.get_compile_options

    def chosen(*args, env_options_overrides, **kwargs):
        own = env_options_overrides or {}
        own = {name: SHIPPED[name] for name in LIGHT} | own if numerical else own | LIGHT
        return options(*args, env_options_overrides=own, **kwargs)

    if numerical:
        jax.clear_caches()
    with mock.patch.object(compiler, "get_compile_options", chosen):
        yield


@pytest.fixture(autouse=True)
def shapes_are_as_annotated():
    yield
    found = sorted(shapes.mismatches)
    shapes.mismatches.clear()
    assert found == []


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


@pytest.fixture(scope="session")
def corridor():
    return Corridor()


@pytest.fixture(scope="session")
def bank(corridor):
    return gmjax.make_bank(corridor, 150, 0)
