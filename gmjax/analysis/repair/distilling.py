"""Teaching some or all of an agent's layers, round by round, on the states that it gets into."""

import functools
from collections.abc import Iterator

from jaxtyping import PyTree

from gmjax.agents import Agent
from gmjax.agents.networks.family import Family
from gmjax.agents.networks.recurrent import Recurrent
from gmjax.analysis.study import Study
from gmjax.analysis.teaching.curriculum import Curriculum
from gmjax.analysis.teaching.readouts import weights_after
from gmjax.engine.encoding import has_large_observations
from gmjax.engine.player import early_site
from gmjax.engine.rows import length, take
from gmjax.envs.contract import Env
from gmjax.results.repairs import Method
from gmjax.runtime import seeds
from gmjax.training.config import TrainConfig
from gmjax.training.imitation import Lessons, Schedule, Student, clone, dagger
from gmjax.training.optimizers import make_optimizer

ROUNDS = 4
_BATCH = 128
# Epochs a round, and the first rate. A readout's epochs cost little, since its trunk is not run.
_READOUT, _LAYERS = (12, 3e-3), (4, 3e-3)
_MUON, _ADAM = (make_optimizer(TrainConfig(optimizer=name)) for name in ("muon", "adam"))
_MORE_FOR_ADAM = 16  # times the epochs, without which it does not even fit its data
_MORE_THROUGH_TIME = 3  # times the epochs, since few steps of an episode call on the memory
_MORE_FOR_A_NEW_STD = 4  # times the epochs, since a log std begins far from its target


def distilled(
    study: Study, curriculum: Curriculum, agent: Agent, method: Method, original: Agent
) -> Iterator[tuple[Agent, int]]:
    """The agent after each round of DAgger, and the frames that it has been taught so far.

    Its std stays that of the `original`, which is where an earlier method began.
    """
    env, frames, early = study.env, curriculum.worlds, early_site(agent)
    if readout := method == "readout":
        fresh = agent.reinitialized(study.key("new readout"))
        student = Student.readout(agent, early)
        student = student.having(student.like(fresh).weights)
    else:
        student = Student(_chosen(env, agent, take(frames, slice(8)), method), agent)
    by_muon = suits_muon(agent)
    epochs, rate = _READOUT if readout else _LAYERS
    more = _MORE_THROUGH_TIME if student.through_time else 1
    epochs *= more if by_muon or has_large_observations(agent) else max(more, _MORE_FOR_ADAM)
    schedule = Schedule(
        curriculum.epochs(epochs, study.sizes),
        rate,
        _BATCH,
        decay=1.0,
        direction=_MUON if by_muon else _ADAM,
        for_a_new_std=_MORE_FOR_A_NEW_STD if readout else 1,
    )

    def fit(student: Student, lessons: Lessons, index: int) -> Student:
        order = seeds.words(study.key(f"{method} order {index}"))
        return clone(student, lessons, schedule, order, original)

    each, trunk = length(frames), agent if readout else None
    lessons = Lessons.of(env, trunk, frames, curriculum.targets, ROUNDS * each, curriculum.time)
    yield (student := fit(student, lessons, 0)).agent, each
    visit = functools.partial(curriculum.visited, study, method, each)
    yield from ((x.agent, count) for x, count in dagger(student, lessons, fit, visit, ROUNDS - 1))


def suits_muon(agent: Agent) -> bool:
    """Muon takes a kernel as [inputs, outputs], which is known only of our own networks."""
    return isinstance(agent.network, Family | Recurrent)


def _chosen(env: Env, agent: Agent, sample: PyTree, method: Method) -> PyTree:
    """The weights to train, with None for the others."""
    sites = agent.network.site_names
    middle = sites[(len(sites) - 1) // 2] if method == "later-layers" else None
    return weights_after(env, agent, middle, sample)
