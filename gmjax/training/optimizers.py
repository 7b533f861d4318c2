"""The direction of each step, before the learning rate: Adam's, or Muon's."""

import math

import jax
import optax
from jaxtyping import Array, PyTree

from gmjax.training.config import TrainConfig

_HEADS = ("policy", "value")
_MUON_MOMENTUM = 0.9
_MUON_RMS = 0.25  # about that of Adam's steps, so that one learning rate serves both


def make_optimizer(config: TrainConfig) -> optax.GradientTransformation:
    """Muon steps equally far along every singular direction of a hidden layer's gradient, where
    Adam mostly follows the first few. Biases and heads keep Adam."""
    direction = optax.scale_by_adam(eps=config.adam_epsilon)
    if config.optimizer == "muon":
        direction = optax.partition({"muon": _muon(), "adam": direction}, _labels)
    return optax.chain(optax.clip_by_global_norm(config.max_gradient_norm), direction)


def _muon() -> optax.GradientTransformation:
    """optax's Muon, with a convolution's kernel taken as an [inputs, outputs] matrix."""
    on_matrices = optax.contrib.scale_by_muon(
        beta=_MUON_MOMENTUM,
        weight_dimension_numbers=lambda tree: jax.tree.map(
            lambda _: optax.contrib.MuonDimensionNumbers(), tree
        ),
    )

    def as_matrices(tree: PyTree) -> PyTree:
        return jax.tree.map(lambda kernel: kernel.reshape(-1, kernel.shape[-1]), tree)

    def restore(step: Array, kernel: Array) -> Array:
        return (_MUON_RMS * math.sqrt(max(step.shape)) * step).reshape(kernel.shape)

    def update(gradient: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        steps, state = on_matrices.update(as_matrices(gradient), state)
        return jax.tree.map(restore, steps, gradient), state

    return optax.GradientTransformation(lambda tree: on_matrices.init(as_matrices(tree)), update)


def _labels(params: PyTree) -> PyTree:
    return jax.tree.map_with_path(
        lambda path, leaf: "muon" if leaf.ndim > 1 and path[0].key not in _HEADS else "adam", params
    )
