"""How the kernels meet JAX and large banks: transforms, compilation, memory and precision."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose

from gmjax import InputError, kernels
from gmjax.kernels import Categorical
from gmjax.kernels import chunking as banks
from gmjax.runtime import backend
from gmjax.runtime.programs import equations


def test_chunks_and_transfers_cover_a_ragged_bank(problems, monkeypatch):
    monkeypatch.setattr(banks, "rows_at_once", lambda _: 4)
    x = problems("categorical", states=23)
    pairs = np.asarray(kernels.pairwise_fisher_cosine(x.readout, x.h, x.a))
    pooled = x.fisher[:, None] + x.fisher[None]
    lengths = np.sqrt(np.einsum("id,ijde,ie->ij", x.a, pooled, x.a))
    expected = np.einsum("id,ijde,je->ij", x.a, pooled, x.a) / lengths / lengths.T
    assert_allclose(pairs, expected, atol=1e-5)

    monkeypatch.setattr(banks, "TRANSFER_BYTES", x.h.nbytes * 3 // 2)
    gains = np.linspace(1, 2, 23)
    q = kernels.fisher_q(
        lambda h, c: x.readout(h * c["gain"]), x.h / gains[:, None], x.a, {"gain": gains}
    )
    assert_allclose(q, x.form(x.a, x.a) * gains**2, rtol=1e-4)


def test_jit_vmap_and_grad_through_the_loop_in_float64(problems, monkeypatch):
    monkeypatch.setattr(banks, "rows_at_once", lambda _: 3)
    x = problems("categorical", states=7)

    def total(scale, a):
        readout = kernels.AffineReadout(x.readout.weight * scale, x.readout.bias, x.readout.rest)
        return kernels.fisher_q(lambda h: readout(h), x.h, a).sum()

    with jax.enable_x64():
        run = jax.jit(jax.vmap(jax.value_and_grad(total, (0, 1)), (0, None)))
        q, (by_scale, by_a) = jax.tree.map(np.asarray, run(np.array([1, 1 - 1e-6, 1 + 1e-6]), x.a))
        trace = kernels.fisher_trace(x.readout, x.h)
    assert q.dtype == trace.dtype == np.float64
    assert_allclose(trace, np.einsum("ndd->n", x.fisher), rtol=1e-12)
    assert_allclose(q[0], x.form(x.a, x.a).sum(), rtol=1e-12)
    assert_allclose(by_a[0], 2 * np.einsum("nde,ne->nd", x.fisher, x.a), atol=1e-12)
    assert_allclose(by_scale[0], (q[2] - q[1]) / 2e-6, rtol=1e-6)


def test_a_second_readout_of_the_same_shape_is_not_traced(softmax):
    traces = []

    def head(weight, temperature, activation, h):
        traces.append(h)
        return Categorical(activation(h @ weight) / temperature)

    first, second = np.random.default_rng(0).normal(size=(2, 12, 3))
    before = kernels.fisher_q(Partial(head, first, 1.0, jnp.tanh), softmax.h, softmax.a)
    traces.clear()
    after = kernels.fisher_q(Partial(head, second, 2.0, jnp.tanh), softmax.h, softmax.a)
    assert not traces
    assert not np.allclose(before, after)


def test_unhashable_readouts_and_custom_vjps(softmax):
    @jax.custom_vjp
    def double(h):
        return 2 * h

    double.defvjp(lambda h: (2 * h, None), lambda _, g: (2 * g,))

    @dataclass
    class Unhashable:
        def __call__(self, h):
            return softmax.readout(double(h))

    q = kernels.fisher_q(Unhashable(), softmax.h / 2, softmax.a / 2)
    assert_allclose(q, softmax.form(softmax.a, softmax.a), rtol=1e-4)


def test_byte_frames_are_read_as_floats():
    h = np.uint8([[7, 7]])
    assert_allclose(kernels.fisher_q(Categorical, h, [[1, -1]]), 1, rtol=1e-6)


def test_empty_banks(softmax):
    readout, h, mask = softmax.readout, softmax.h[:0], np.ones(4, bool)

    def everything(h):
        return [
            kernels.fisher_q(readout, h, h),
            kernels.fisher_cosine(readout, h, h, h),
            kernels.fisher_decomposition(readout, h, h).gain,
            kernels.selection_derivative(readout, h, h, mask, mask),
            kernels.euclidean_cosine(h, h),
            kernels.fisher_factor(readout, h),
            kernels.fisher_matrix(readout, h),
            kernels.fisher_spectrum(readout, h),
            kernels.calibration(readout, h, h, [0.5, 1]).kl,
            kernels.fisher_push(readout, h, h, np.ones(12)),
            kernels.pairwise_fisher_cosine(readout, h, h),
        ]

    shapes = [(0,)] * 5 + [(0, 4, 12), (0, 12, 12), (0, 4), (0, 2), (0, 12), (0, 0)]
    assert [x.shape for x in jax.jit(everything)(h)] == shapes


def wide_head(weight, z):
    return Categorical(jax.nn.relu(z) @ weight)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    first, second = rng.normal(size=(2048, 256)) / 45, rng.normal(size=(256, 15)) / 11
    return kernels.AffineReadout(first, np.zeros(256), Partial(wide_head, second))


def working_mib(kernel, readout, states):
    bank = jax.ShapeDtypeStruct((states, 2048), np.float32)
    compiled = jax.jit(kernel).lower(readout, bank, bank).compile()
    return compiled.memory_analysis().temp_size_in_bytes / 2**20


def test_q_at_a_wide_site_needs_no_dense_matrix(wide):
    h, delta = np.random.default_rng(1).normal(size=(2, 256, 2048))
    program = jax.jit(kernels.fisher_q).lower(wide, h, delta).compile()
    assert program.memory_analysis().temp_size_in_bytes < 200 * 2**20
    for state, direction, q in zip(h[:2], delta, np.asarray(program(wide, h, delta)), strict=False):
        z, second = state @ wide.weight, wide.rest.args[0]
        p = np.exp(np.maximum(z, 0) @ second)
        p, jacobian = p / p.sum(), (wide.weight * (z > 0)) @ second
        dense = jacobian @ (np.diag(p) - np.outer(p, p)) @ jacobian.T
        assert_allclose(q, direction @ dense @ direction, rtol=1e-4)


def test_working_memory_does_not_grow_with_the_bank(wide):
    small, large = (working_mib(kernels.fisher_q, wide, n) for n in (8192, 81920))
    assert large < 1.1 * small < 64
    assert working_mib(kernels.pairwise_fisher_cosine, wide, 4096) < 300


def test_every_product_asks_for_the_highest_precision(softmax):
    def convolutional(h):
        return Categorical(jnp.convolve(h, h[:3], "valid"))

    def run(h):
        return (
            kernels.fisher_decomposition(softmax.readout, h, h),
            kernels.fisher_matrix(convolutional, h),
            kernels.pairwise_fisher_cosine(softmax.readout, h, h),
        )

    setting = jax.config.jax_default_matmul_precision
    lines = jax.jit(run).lower(softmax.h).as_text().splitlines()
    for operation in ("stablehlo.dot_general", "stablehlo.convolution"):
        products = [line for line in lines if operation in line]
        assert products
        assert all("HIGHEST" in line and "DEFAULT" not in line for line in products)
    assert jax.config.jax_default_matmul_precision == setting


def test_the_factor_of_a_linear_head_is_its_weights():
    weight = np.float32(np.random.default_rng(0).normal(size=(1000, 100)))
    factor = kernels.fisher_factor(lambda h: kernels.Gaussian(h @ weight, 1.0), np.ones((3, 1000)))
    assert_allclose(factor, [weight.T] * 3, atol=1e-6)


H, MASK = np.zeros((3, 4)), np.ones(4, bool)
WIDE = np.broadcast_to(np.float32(0), (50_000, 2048))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kernels.fisher_q(Categorical, H, H[:, :3]), r"delta must have the shape of h"),
        (lambda: kernels.fisher_q(Categorical, H[0], H[0]), r"h\[None\]"),
        (lambda: kernels.fisher_q(H, H, H), "callable"),
        (lambda: kernels.fisher_q(lambda h: h, H, H), "wrap logits"),
        (lambda: kernels.fisher_q(Categorical, H[None], H[None]), "one distribution"),
        (lambda: kernels.fisher_trace(lambda h: Categorical(h @ H), H), r"shape \(4,\)"),
        (lambda: kernels.fisher_trace(kernels.AffineReadout(H, 0, Categorical), H), "cannot read"),
        (lambda: kernels.fisher_trace(lambda h, c: Categorical(h), H), "without a context"),
        (lambda: kernels.fisher_trace(Categorical, H, context=H[:2]), "each of 3 states"),
        (lambda: kernels.fisher_matrix(Categorical, WIDE[:256]), "4 GiB.*fisher_factor"),
        (lambda: kernels.fisher_factor(Categorical, WIDE), "max_bytes"),
        (lambda: kernels.pairwise_fisher_cosine(Categorical, WIDE, WIDE), "max_bytes"),
        (lambda: kernels.pairwise_fisher_cosine(Categorical, H, H, "mean"), "pooled"),
        (lambda: kernels.selection_derivative(Categorical, H, H, MASK[:3], MASK[:3]), "3 actions"),
        (lambda: kernels.selection_derivative(Categorical, H, H, [0, 1, 2, 3], MASK), "boolean"),
        (lambda: kernels.fisher_projection(Categorical, H, H, H[:2]), "axis must have a row"),
        (lambda: kernels.saliency(Categorical, H), "height"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_a_bank_mapped_from_disk_gives_the_same_and_is_left_intact(tmp_path, monkeypatch):
    h, delta = np.random.default_rng(0).normal(size=(2, 301, 5)).astype("f4")
    expected = kernels.fisher_q(kernels.Categorical, h, delta)
    np.save(tmp_path / "h.npy", h)
    np.save(tmp_path / "delta.npy", 0 * delta)
    mapped = np.load(tmp_path / "h.npy", mmap_mode="r")
    changed = np.load(tmp_path / "delta.npy", mmap_mode="c")
    changed[:] = delta  # held in memory only, so its pages must not be given back
    monkeypatch.setattr(banks, "TRANSFER_BYTES", 2000)
    monkeypatch.setattr(banks, "rows_at_once", lambda _: 16)
    np.testing.assert_allclose(
        kernels.fisher_q(kernels.Categorical, mapped, changed), expected, 1e-5
    )
    np.testing.assert_array_equal(changed, delta)


def test_one_state_serves_many_directions_and_one_direction_many_states(softmax, monkeypatch):
    x = softmax
    monkeypatch.setattr(banks, "rows_at_once", lambda _: 4)
    monkeypatch.setattr(banks, "TRANSFER_BYTES", 100)

    def scaled(h, gain):
        return x.readout(h * gain)

    expected = np.einsum("nd,de,ne->n", x.a, x.fisher[1], x.a)
    assert_allclose(kernels.fisher_q(scaled, x.h[1] / 2, x.a, 2.0), 4 * expected, rtol=1e-4)
    expected = np.einsum("d,nde,e->n", x.a[0], x.fisher, x.a[0])
    assert_allclose(kernels.fisher_q(x.readout, x.h, x.a[:1]), expected, rtol=1e-4)


@pytest.mark.parametrize("common", range(3))
def test_all_kernels_broadcast_alike(common):
    def shapes(h, a, b):
        readout, mask = Partial(lambda h: Categorical(h.sum((0, 1)))), np.arange(4) < 2
        h = h + jnp.zeros((1, 2, 3, 4))
        given = h, a, b
        u, v = (x for x in given if x is not given[common - 1])
        return [
            kernels.fisher_cosine(readout, *given),
            kernels.fisher_push(readout, *given),
            kernels.fisher_decomposition(readout, u, v).trace,
            kernels.calibration(readout, u, v, [1.0]).kl,
            kernels.selection_derivative(readout, u, v, mask, ~mask),
            kernels.channel_sensitivity(readout, u, v),
            kernels.pairwise_fisher_cosine(readout, u, v),
            kernels.euclidean_cosine(u, v),
            *kernels.euclidean_projection(u, v),
            kernels.shared_push(u, v, np.ones(5)),
            kernels.enrichment(u[..., 0], v[..., 0] > 0),
            kernels.local_push(h[:1], np.ones(5)),
        ]

    given = [np.zeros((2, 3, 4) if index == common else (5, 2, 3, 4)) for index in range(3)]
    assert {len(x) for x in jax.eval_shape(shapes, *given)} == {5}


@pytest.mark.parametrize("size", [70, 200], ids=["by-columns", "by-rows"])
def test_many_actions_are_taken_in_blocks(size):
    rng = np.random.default_rng(0)
    weight, h = rng.normal(size=(size, 150)) / 10, rng.normal(size=(2, size))
    p = np.exp(h @ weight) / np.exp(h @ weight).sum(1, keepdims=True)
    scores = weight.T - (p @ weight.T)[:, None]
    fisher = np.einsum("na,nad,nae->nde", p, scores, scores, optimize=True)

    def readout(h):
        return Categorical(h @ weight)

    factor = np.asarray(kernels.fisher_factor(readout, h))
    assert_allclose(factor.swapaxes(1, 2) @ factor, fisher, atol=1e-6)
    assert_allclose(kernels.channel_sensitivity(readout, h), np.einsum("ndd->nd", fisher), 1e-4)


@pytest.mark.parametrize("size", [64, 2048])
def test_memory_is_linear_in_the_actions(size):
    def working(actions):
        weight = jax.ShapeDtypeStruct((size, actions), np.float32)
        run = jax.jit(lambda w, h: kernels.fisher_trace(lambda h: Categorical(h @ w), h))
        return run.lower(weight, np.zeros((4, size))).compile().memory_analysis().temp_size_in_bytes

    assert working(10_000) < 32 * 2**20


def test_an_accelerator_takes_larger_chunks(wide):
    def chunk():
        program = jax.make_jaxpr(lambda h: kernels.fisher_trace(lambda x: wide(x), h))(WIDE)
        steps = [step for step in equations(program) if step.primitive.name == "dynamic_slice"]
        return steps[0].outvars[0].aval.shape[0]

    on_cpu = chunk()
    with backend.as_accelerator():
        assert chunk() > 50 * on_cpu
