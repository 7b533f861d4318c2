"""Behavioural cloning of a readout or a whole network, on data that lie on the device."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PyTree

from gmjax.errors import InputError
from gmjax.kernels import Distribution
from gmjax.runtime import devices
from gmjax.runtime.pytrees import register_record

_BATCH = 256
_UPDATES_AT_ONCE = 1024
_FEWEST_UPDATES = 16
_DIRECTION = optax.chain(optax.clip_by_global_norm(0.5), optax.scale_by_adam())


@dataclasses.dataclass(frozen=True, eq=False)
class Student:
    """A readout for one state, `apply(weights, frozen, h, context)`. Only `weights` are trained."""

    weights: PyTree
    frozen: PyTree
    apply: Callable[..., Distribution]

    def __call__(self, h: Float[Array, "*site"], context: PyTree = None) -> Distribution:
        return self.apply(self.weights, self.frozen, h, context)

    def on_batch(self, h: PyTree, context: PyTree) -> Distribution:
        return jax.vmap(self)(h, context)


class WholeStudent(Student):
    """Its `apply` takes a batch, as a network's fastest route does."""

    def on_batch(self, h: PyTree, context: PyTree) -> Distribution:
        return self(h, context)


for _kind in (Student, WholeStudent):
    register_record(_kind, lambda field: field.name != "apply")


def clone(
    student: Student,
    data: tuple[Float[Array, "rows *site"], PyTree, Distribution],
    count: int,
    seed: Any,
    epochs: int,
    rate: float,
    *,
    batch: int = _BATCH,
    decay: float = 0.0,
    direction: optax.GradientTransformation = _DIRECTION,
) -> Student:
    """Fits the first `count` rows of the activations, contexts and lessons.

    The rate falls linearly to 0 over the last `decay` of the updates.
    """
    student, generator = devices.local(student), np.random.default_rng(seed)
    left = total = max(-(-epochs * count // batch), _FEWEST_UPDATES)
    remaining = 1 - np.arange(total) / total
    rates = (rate * remaining / np.maximum(remaining, decay)).astype(np.float32)
    optimizer = jax.tree.map(  # only its shapes count; the first call starts it
        lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(direction.init, student.weights)
    )
    pending = np.zeros(0, np.int32)
    while left:
        updates = min(left, _UPDATES_AT_ONCE)
        more = -(-max(updates * batch - len(pending), 0) // count)
        pending = np.concatenate([pending, *(generator.permutation(count) for _ in range(more))])
        rows = np.resize(pending, (_UPDATES_AT_ONCE, batch)).astype(np.int32)
        weights, optimizer, loss = _updates(
            student,
            optimizer,
            left == total,
            data,
            rows,
            updates,
            np.resize(rates[total - left :], _UPDATES_AT_ONCE),
            direction,
        )
        student = dataclasses.replace(student, weights=weights)
        pending, left = pending[updates * batch :], left - updates
    if not np.isfinite(loss):
        raise InputError("Cloning diverged: its loss is not finite. Try a lower cloning_rate.")
    return student


@functools.partial(jax.jit, static_argnames="direction")
def _updates(
    student: Student,
    optimizer: optax.OptState,
    begins: bool,
    data: PyTree,
    rows: Int[Array, "updates batch"],
    updates: int,
    rates: Float[Array, " updates"],
    direction: optax.GradientTransformation,
) -> tuple[PyTree, optax.OptState, Float[Array, ""]]:
    def loss_of(weights: PyTree, h: Array, context: PyTree, teacher: Any) -> Float[Array, ""]:
        policy = dataclasses.replace(student, weights=weights).on_batch(h, context)
        return jnp.mean(policy.imitation_loss(teacher))

    def update(index: Array, carried: tuple) -> tuple:
        weights, optimizer, total = carried
        batch = jax.tree.map(lambda x: x[rows[index]], data)
        loss, gradient = jax.value_and_grad(loss_of)(weights, *batch)
        step, optimizer = direction.update(gradient, optimizer)
        return optax.tree.add_scale(weights, -rates[index], step), optimizer, total + loss

    optimizer = optax.tree.where(begins, direction.init(student.weights), optimizer)
    return jax.lax.fori_loop(0, updates, update, (student.weights, optimizer, jnp.float32(0)))
