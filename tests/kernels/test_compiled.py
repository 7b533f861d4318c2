"""Which readouts share a program, and how long it lives."""

import dataclasses
import functools
import gc
import weakref
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

from gmjax import kernels
from gmjax.kernels import Categorical

H, DELTA = np.zeros((1, 2), "f4"), np.float32([[1, -1]])


@dataclasses.dataclass(frozen=True)
class Head:
    read: Callable

    def __call__(self, h):
        return self.read(h)


FORMS = {
    "closure": lambda read: read,
    "Partial": Partial,
    "argument": lambda read: Partial(Head.__call__, Head(read)),
    "partial": lambda read: Partial(functools.partial(read)),
    "method": lambda read: Head(read).__call__,
    "affine": lambda read: kernels.AffineReadout(np.eye(2), np.zeros(2), read),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_nothing_outlives_its_closure(form):
    def measure():
        weight, traces = jnp.eye(2) * 3, []

        def read(h):
            traces.append(1)
            return Categorical(h @ weight)

        readout = form(read)
        assert_allclose(kernels.fisher_q(readout, H, DELTA), 9, rtol=1e-5)
        traces.clear()
        kernels.fisher_q(readout, H, DELTA)
        assert not traces
        return weakref.ref(read), weakref.ref(weight)

    watched = measure()
    gc.collect()
    gc.collect()  # the first frees the closure, and that frees its program
    assert [reference() for reference in watched] == [None, None]


def test_classes_of_one_shape_do_not_share_a_program():
    def scaling(k):
        @jax.tree_util.register_dataclass
        @dataclasses.dataclass
        class Scaled:
            weight: jax.Array

            def __call__(self, h):
                return Categorical(k * self.weight * h)

        return Scaled(np.ones(2, "f4"))

    # Only some pairs of such classes collide in JAX's cache, so it takes many to meet one.
    readouts = [scaling(k) for k in range(1, 25)]
    found = [kernels.fisher_q(readout, H, DELTA)[0] for readout in readouts]
    assert_allclose(found, np.arange(1, 25) ** 2, rtol=1e-5)
