"""What the source says of itself: the docstrings' examples, and the annotations' shapes."""

import doctest
import importlib
import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxtyping import Float

import gmjax
from gmjax import kernels
from gmjax.results import statistics
from tests import shapes
from tests.conftest import ROOT

MODULES = [
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for file in sorted((ROOT / "gmjax").rglob("*.py"))
    if ">>> " in file.read_text("utf-8")
]


@pytest.mark.parametrize(
    "module", [pytest.param(x, marks=[] if ".kernels" in x else pytest.mark.slow) for x in MODULES]
)
def test_examples_give_what_they_show(module, tmp_path, monkeypatch):
    for extra in ("torch", "gymnasium", "gymnax"):
        if extra in module:
            pytest.importorskip(extra)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests").symlink_to(ROOT / "tests")  # some examples read a stored diagnosis
    names = {"gmjax": gmjax, "kernels": kernels, "jax": jax, "jnp": jnp, "np": np}
    found = doctest.testmod(importlib.import_module(module), extraglobs=names)
    assert found.attempted and not found.failed


def test_every_public_name_has_an_example():
    """But for an error, a protocol, and the records that functions return."""
    public = {x: getattr(home, x) for home in (gmjax, kernels) for x in home.__all__}
    wanted = (x for x, y in public.items() if callable(y) and not hasattr(y, "_fields"))
    bare = {x for x in wanted if ">>> " not in (inspect.getdoc(public[x]) or "")}
    assert bare <= {"InputError", "Readout", "Distribution"}


def test_a_shape_that_is_not_as_annotated_is_noticed():
    def first(rows: Float[np.ndarray, "n k"]) -> Float[np.ndarray, " n"]:
        return rows[0]

    shapes.checked(first)(np.ones((2, 2)))
    assert not shapes.mismatches
    shapes.checked(first)(np.ones((2, 3)))
    assert shapes.mismatches.pop()[1] == "return"
    assert statistics._margins.__code__.co_name == "checking"
