"""Behavioural cloning of a readout or a whole network, on data that lie on the device."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PyTree

from gmjax.errors import InputError
from gmjax.kernels import Distribution, Gaussian
from gmjax.runtime import devices, threads
from gmjax.runtime.compiling import Program, light_jit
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
    std_of: Student | None = None,
) -> Student:
    """Fits the first `count` rows of the activations, contexts and lessons.

    The rate falls linearly to 0 over the last `decay` of the updates. With `std_of`, the student
    also learns that policy's std.
    """
    (student, std_of), generator = devices.local((student, std_of)), np.random.default_rng(seed)
    left = total = max(-(-epochs * count // batch), _FEWEST_UPDATES)
    remaining = 1 - np.arange(total) / total
    rates = (rate * remaining / np.maximum(remaining, decay)).astype(np.float32)
    optimizer = jax.tree.map(  # only its sizes count; the first call starts it
        lambda x: np.zeros(x.size, x.dtype), jax.eval_shape(direction.init, student.weights)
    )
    pending = np.zeros(0, np.int32)
    while left:
        threads.checkpoint()
        updates = min(left, _UPDATES_AT_ONCE)
        more = -(-max(updates * batch - len(pending), 0) // count)
        pending = np.concatenate([pending, *(generator.permutation(count) for _ in range(more))])
        rows = np.resize(pending, (_UPDATES_AT_ONCE, batch)).astype(np.int32)
        weights, optimizer, loss = _updates(
            student,
            std_of,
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


def std_would_drift(student: Student, own: Student, data: PyTree, count: int) -> bool:
    """Lessons give only a Gaussian's mean, but learning it changes a std that reads the state."""
    spread = np.arange(_BATCH) * count // _BATCH
    if not isinstance(data[2], Gaussian):
        return False
    return bool(_a_std_varies(devices.local((student, own)), data, spread))


def unmoved_as_own(learnt: PyTree, first: PyTree, own: PyTree) -> PyTree:
    """What cloning left as it was at `first`, such as a constant std, becomes the agent's own."""
    return jax.tree.map(
        lambda new, was, x: x if np.array_equal(new, was) else new, learnt, first, own
    )


@light_jit
def _a_std_varies(students: tuple[Student, ...], data: PyTree, rows: Array) -> Bool[Array, ""]:
    h, context, _ = jax.tree.map(lambda x: x[rows], data)
    stds = jnp.array([_log_std(student.on_batch(h, context)) for student in students])
    return jnp.ptp(stds, axis=1).any()


def _log_std(policy: Any) -> Float[Array, "n actions"]:
    return jnp.log(policy.canonical().std)


@functools.partial(Program, effort="most", static_argnames="direction")
def _updates(
    student: Student,
    std_of: Student | None,
    optimizer: optax.OptState,
    begins: bool,
    data: PyTree,
    rows: Int[Array, "updates batch"],
    updates: int,
    rates: Float[Array, " updates"],
    direction: optax.GradientTransformation,
) -> tuple[PyTree, optax.OptState, Float[Array, ""]]:
    def turned(weights: PyTree) -> PyTree:
        """On a CPU, a tall matrix is learnt a third sooner as its transpose."""
        pairs = zip(jax.tree.leaves(student.weights), jax.tree.leaves(weights), strict=True)
        leaves = [x.T if x.ndim == 2 and len(like) > like.shape[1] else x for like, x in pairs]
        return jax.tree.unflatten(jax.tree.structure(weights), leaves)

    def loss_of(weights: PyTree, h: Array, context: PyTree, teacher: Any) -> Float[Array, ""]:
        policy = dataclasses.replace(student, weights=turned(weights)).on_batch(h, context)
        loss = jnp.mean(policy.imitation_loss(teacher))
        if std_of is None:
            return loss
        # The teacher's std weighs the mean's error, so it weighs this one too.
        error = _log_std(policy) - _log_std(std_of.on_batch(h, context))
        return loss + jnp.mean(jnp.square(error / teacher.std))

    def update(index: Array, carried: tuple) -> tuple:
        weights, optimizer, total = carried
        batch = jax.tree.map(lambda x: x[rows[index]], data)
        loss, gradient = jax.value_and_grad(loss_of)(weights, *batch)
        step, optimizer = direction.update(gradient, optimizer)
        return optax.tree.add_scale(weights, -rates[index], step), optimizer, total + loss

    first = direction.init(weights := turned(student.weights))
    optimizer = jax.tree.map(
        lambda x, y: jnp.where(begins, x, y.reshape(x.shape)), first, optimizer
    )
    weights, optimizer, loss = jax.lax.fori_loop(
        0, updates, update, (weights, optimizer, jnp.float32(0))
    )
    return turned(weights), jax.tree.map(jnp.ravel, optimizer), loss
