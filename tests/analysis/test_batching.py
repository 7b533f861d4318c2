import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.analysis.banks.bank import distinct
from gmjax.analysis.engine import cover as chunks
from gmjax.analysis.engine.cover import map_chunks
from gmjax.analysis.engine.rows import Memo, content_ids


@pytest.mark.parametrize("count", [0, 1, 4, 5, 11])
def test_chunks_have_one_shape_and_cover_every_row(count):
    shapes = set()

    def double(batch):
        shapes.add(batch["x"].shape)
        return {"y": jnp.asarray(batch["x"]) * 2}

    x = np.arange(3 * count, dtype=np.int32).reshape(count, 3)
    np.testing.assert_array_equal(map_chunks(double, {"x": x}, size=4)["y"], 2 * x)
    assert shapes == {(4, 3)}


def test_rows_differing_only_in_trailing_zero_bytes_are_distinct():
    batch = (np.int8([[1, 0], [0, 1], [1, 0], [0, 0]]), np.array([True, False, True, False]))
    assert content_ids(batch).tolist() == [0, 1, 0, 2]


@pytest.mark.parametrize("max_bytes", [0, 300, 1 << 20])
def test_memo_agrees_with_the_function_whatever_it_forgets(max_bytes):
    computed = []

    def square(x):
        computed.extend(x.tolist())
        return x**2

    memo, generator = Memo(square, max_bytes), np.random.default_rng(0)
    for _ in range(30):
        x = generator.integers(40, size=generator.integers(0, 12))
        answer = memo(x)
        np.testing.assert_array_equal(answer, x**2)
        answer[:] = -1  # callers may write to what they get
    assert (len(computed) == len(set(computed))) == (max_bytes == 1 << 20)


def test_collecting_stops_at_a_trickle_only_when_asked_to():
    def trickle(indices):  # after the first round, one new row in each
        rows = np.where((indices < len(indices)) | (indices == indices[0]), indices, 0)
        return rows, np.ones(len(rows), bool)

    assert len(distinct(trickle, 600)) == 600
    assert len(distinct(trickle, 600, least_new=0.05)) == 512 + 16


@pytest.mark.parametrize("x64", [False, True])
def test_threads_keep_the_order_and_the_callers_settings(x64, monkeypatch):
    monkeypatch.setattr(chunks, "_threads", lambda: 3)
    x = 1 + np.arange(50) * (1e-12 if x64 else 1.0)
    with jax.enable_x64() if x64 else contextlib.nullcontext():
        found = map_chunks(jnp.multiply, x, size=4, shared=(2.0,))
    np.testing.assert_array_equal(found, 2 * x)
