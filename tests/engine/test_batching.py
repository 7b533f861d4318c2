import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gmjax.banks.bank import distinct
from gmjax.engine.chunks import map_chunks
from gmjax.engine.rows import content_ids
from gmjax.engine.table import digests, empty_table, looked_up
from gmjax.runtime import threads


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


@pytest.mark.parametrize("slots", [4, 1024])
def test_the_table_agrees_with_the_function_whatever_it_forgets(slots):
    computed = []

    def square(x):
        jax.debug.callback(lambda x: computed.extend(set(x.tolist())), x)
        return x**2

    look = jax.jit(lambda table, x, needed: looked_up(table, square, x, digests(x), needed, 3))
    table = jax.tree.map(lambda x: x[:slots], empty_table(jax.ShapeDtypeStruct((), jnp.int32)))
    generator = np.random.default_rng(0)
    for _ in range(30):
        x, needed = generator.integers(12, size=10, dtype=np.int32), generator.random(10) < 0.7
        table, answer = look(table, x, needed)
        np.testing.assert_array_equal(np.asarray(answer)[needed], x[needed] ** 2)
    jax.effects_barrier()
    assert (len(computed) == 12) == (slots == 1024)


def test_digests_tell_apart_rows_that_differ_in_one_bit_or_in_order():
    bits = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16)
    batch = bits[:, :7].astype(bool), bits[:, 7:13].astype(np.float32), bits[:, 13:].astype("f2")
    found = np.asarray(jax.jit(digests)(batch))
    assert len(np.unique(found, axis=0)) == 2**16
    assert all(len(np.unique(lane)) > 2**16 - 8 for lane in found.T)  # 1 collision is expected


def test_collecting_stops_at_a_trickle_only_when_asked_to():
    def trickle(indices):  # after the first round, one new row in each
        rows = np.where((indices < len(indices)) | (indices == indices[0]), indices, 0)
        return rows, np.ones(len(rows), bool)

    assert len(distinct(trickle, 600)) == 600
    assert len(distinct(trickle, 600, least_new=0.05)) == 512 + 2


@pytest.mark.parametrize("x64", [False, True])
def test_threads_keep_the_order_and_the_callers_settings(x64, monkeypatch):
    monkeypatch.setattr(threads, "count", lambda: 3)
    x = 1 + np.arange(50) * (1e-12 if x64 else 1.0)
    with jax.enable_x64() if x64 else contextlib.nullcontext():
        found = map_chunks(jnp.multiply, x, size=4, shared=(2.0,))
    np.testing.assert_array_equal(found, 2 * x)
