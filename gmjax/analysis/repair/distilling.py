"""Teaching some or all of an agent's layers, round by round, on the states that it gets into."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from gmjax.agents import Agent
from gmjax.agents.networks.family import Family
from gmjax.analysis.study import Study
from gmjax.analysis.teaching.curriculum import Curriculum, gather, taught
from gmjax.analysis.teaching.readouts import own_layers
from gmjax.engine import worlds
from gmjax.engine.encoding import has_large_observations, stored
from gmjax.engine.player import early_site
from gmjax.engine.rows import concatenate, length, take
from gmjax.envs.contract import Env
from gmjax.kernels import Distribution
from gmjax.results.repairs import Method
from gmjax.runtime import seeds
from gmjax.training.cloning import Student, WholeStudent, clone, std_would_drift, unmoved_as_own
from gmjax.training.config import TrainConfig
from gmjax.training.optimizers import make_optimizer

ROUNDS = 4
_BATCH = 128
# Epochs a round, and the first rate. A readout's epochs cost little, since its trunk is not run.
_READOUT, _LAYERS = (12, 3e-3), (4, 3e-3)
# Muon takes a kernel as [inputs, outputs], which is known only of our own networks.
_MUON, _ADAM = (make_optimizer(TrainConfig(optimizer=name)) for name in ("muon", "adam"))
_MORE_FOR_ADAM = 16  # times the epochs, without which it does not even fit its data
_MORE_FOR_A_NEW_STD = 4  # times the epochs, since a log std begins far from its target


def distilled(
    study: Study, curriculum: Curriculum, agent: Agent, method: Method, original: Agent
) -> Iterator[tuple[Agent, int]]:
    """The agent after each round of DAgger, and the frames that it has been taught so far.

    Its std stays that of the `original`, which is where an earlier method began.
    """
    env, frames, targets = study.env, curriculum.worlds, curriculum.targets
    each, early = length(frames), early_site(agent)
    student: Student
    if method == "readout":
        fresh, names = agent.reinitialized(study.key("new readout")), agent.readout_layers(early)
        student, own = (
            Student({name: x.params[name] for name in names}, agent, own_layers(early))
            for x in (fresh, original)
        )
        epochs, rate = _READOUT
    else:
        learns = _chosen(env, agent, take(frames, slice(8)), method)
        student, own = (WholeStudent(_only(learns, x.params), x, _whole) for x in (agent, original))
        epochs, rate = _LAYERS
    by_muon = isinstance(agent.network, Family)
    more = 1 if by_muon or has_large_observations(agent) else _MORE_FOR_ADAM
    epochs = curriculum.epochs(more * epochs, study.sizes)
    first, data, count = student.weights, None, 0
    for index in range(ROUNDS):
        if method == "readout":
            data = stored(env, agent, frames, ROUNDS * each, data, count)
            inputs = data[0][early], data[1]
        else:
            seen = worlds.each(env, "render", frames, effort=worlds.drawing_effort(env))
            data = seen if data is None else concatenate([data, seen])
            inputs = _padded(data, ROUNDS * each), None
        count += length(frames)
        order = seeds.words(study.key(f"{method} order {index}"))
        lessons = (*inputs, _padded(targets, length(inputs)))
        drifts = std_would_drift(student, own, lessons, count)
        student = clone(
            student,
            lessons,
            count,
            order,
            epochs * (_MORE_FOR_A_NEW_STD if drifts and method == "readout" else 1),
            rate,
            batch=_BATCH,
            decay=1.0,
            direction=_MUON if by_muon else _ADAM,
            std_of=own if drifts else None,
        )
        weights = unmoved_as_own(student.weights, first, own.weights)
        params = (
            {**agent.params, **weights} if method == "readout" else _merged(weights, agent.params)
        )
        yield (taught_so_far := agent.replace(params=params)), count
        frames = gather(study, f"{method} {index}", study.player(taught_so_far), each)
        if not length(frames):
            return
        targets = concatenate([targets, taught(env, curriculum.teacher, frames)])


def _chosen(env: Env, agent: Agent, sample: PyTree, method: Method) -> PyTree[bool]:
    """Which weights to train."""
    early = jax.tree.map(lambda weight: False, agent.params)
    if method == "later-layers":
        sites = agent.network.site_names
        middle, observation = sites[(len(sites) - 1) // 2], worlds.each(env, "render", sample)

        def size(params: PyTree) -> Any:
            return jnp.square(agent.replace(params=params).encode(observation, middle)).sum()

        gradient = jax.device_get(jax.jit(jax.grad(size, allow_int=True))(agent.params))
        early = jax.tree.map(lambda x: x.dtype.kind != "f" or bool(x.any()), gradient)
    return jax.tree.map(lambda learns, early: learns and not early, agent.trainable(), early)


def _only(chosen: PyTree[bool], params: PyTree) -> PyTree:
    return jax.tree.map(lambda learns, weight: weight if learns else None, chosen, params)


def _merged(chosen: PyTree, params: PyTree) -> PyTree:
    return jax.tree.map(
        lambda new, old: old if new is None else new, chosen, params, is_leaf=lambda x: x is None
    )


def _whole(weights: PyTree, agent: Agent, observation: PyTree, context: None) -> Distribution:
    return agent.replace(params=_merged(weights, agent.params)).act(observation)[0]


def _padded(batch: PyTree, rows: int) -> PyTree:
    """To one length, so that all rounds share one program."""
    return take(batch, np.minimum(np.arange(rows), length(batch) - 1))
