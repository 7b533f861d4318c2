"""Behavioural cloning of a readout, on activations that were computed beforehand."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Float, PRNGKeyArray, PyTree

from gmjax import kernels
from gmjax.errors import InputError

_BATCH = 256
_UPDATES_AT_ONCE = 16  # minibatches sent to the device together; the data stay on the host
_DIRECTION = optax.chain(optax.clip_by_global_norm(0.5), optax.scale_by_adam())


class Student(struct.PyTreeNode):
    """A readout for one state, `apply(weights, frozen, h, context)`. Only `weights` are trained."""

    weights: PyTree
    frozen: PyTree
    apply: Callable[..., kernels.Distribution] = struct.field(pytree_node=False)

    def __call__(self, h: Float[Array, "*site"], context: PyTree = None) -> kernels.Distribution:
        return self.apply(self.weights, self.frozen, h, context)


def clone(
    student: Student,
    h: Float[np.ndarray, "frames *site"],
    context: PyTree,
    teacher: kernels.Distribution,
    key: PRNGKeyArray,
    epochs: int,
    rate: float,
) -> Student:
    """Fits the teacher with Adam, by `imitation_loss`."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    per_call = _UPDATES_AT_ONCE * _BATCH
    optimizer = _DIRECTION.init(student.weights)
    pending = np.zeros(0, int)
    loss = 0.0
    for _ in range(-(-epochs * len(h) // per_call)):
        while len(pending) < per_call:
            pending = np.concatenate([pending, generator.permutation(len(h))])
        rows, pending = pending[:per_call].reshape(-1, _BATCH), pending[per_call:]
        batches = jax.tree.map(lambda x, rows=rows: x[rows], (h, context, teacher))
        weights, optimizer, loss = _updates(student, optimizer, batches, rate)
        student = student.replace(weights=weights)
    if not np.isfinite(loss):
        raise InputError("Cloning diverged: its loss is not finite. Try a lower cloning_rate.")
    return student


def imitation_loss(policy: Any, teacher: kernels.Distribution) -> Float[Array, " n"]:
    """Cross-entropy, or the squared error of the mean in units of the teacher's sigma."""
    if isinstance(teacher, kernels.Gaussian):
        return jnp.mean(jnp.square((policy.mean - teacher.mean) / teacher.std), axis=-1)
    return optax.safe_softmax_cross_entropy(policy.logits, teacher.probs)


def _loss(student: Student, h: Array, context: PyTree, teacher: Any) -> Float[Array, ""]:
    return jnp.mean(imitation_loss(jax.vmap(student)(h, context), teacher))


@jax.jit
def _updates(
    student: Student, optimizer: optax.OptState, batches: PyTree, rate: float
) -> tuple[PyTree, optax.OptState, Float[Array, ""]]:
    def update(carried: tuple, batch: PyTree) -> tuple[tuple, Array]:
        weights, optimizer = carried
        loss, gradient = jax.value_and_grad(lambda w: _loss(student.replace(weights=w), *batch))(
            weights
        )
        direction, optimizer = _DIRECTION.update(gradient, optimizer)
        return (optax.tree.add_scale(weights, -rate, direction), optimizer), loss

    (weights, optimizer), losses = jax.lax.scan(update, (student.weights, optimizer), batches)
    return weights, optimizer, losses.mean()
