"""What every rewiring of one study shares: the teacher, the cloning data and the unseen levels."""

import dataclasses
import hashlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, PyTree
from scipy import special

from gmjax import kernels
from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, distinct
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.encoding import certain_of, encode, scripted
from gmjax.analysis.engine.rollouts import Policy, play
from gmjax.analysis.engine.rows import concatenate, content_keys, length, take
from gmjax.analysis.study import NotAsked, Study
from gmjax.envs.contract import Env, State
from gmjax.runtime.programs import array_digest

_HELD_OUT_ONE_IN = 5
_EPISODES_AT_ONCE = 256
_FRAMES_PER_EPISODE = 16  # so that a few long episodes do not make up the data
_WANDERING = (0.15, 0.6)
_LEAST_NEW = 0.05  # a small world's last rare frames would take hours to collect

Teacher = Callable[[PyTree], kernels.Distribution]


@dataclasses.dataclass(frozen=True, eq=False)
class Curriculum:
    """No layout of `test`, nor the observation of any of its states, occurs in `worlds` or in
    anything that `gather` adds later.

    The teacher gathers the data, in turn carefully and at half random. No agent under study has
    a say, so that each one's result is the same whoever else is diagnosed.
    """

    teacher_name: str
    teacher: Teacher
    worlds: PyTree
    targets: kernels.Distribution
    test: Bank

    @classmethod
    def of(cls, study: Study) -> Self:
        env, controls = study.env, study.cohort("controls")
        if env.provides("oracle") and study.teacher is None:
            name, teacher = "oracle", oracle_teacher(env)
        elif agent := study.teacher or min(controls, key=_by_content, default=None):
            name, teacher = agent.name, agent_teacher(env, agent)
        else:
            raise NotAsked("Rewiring needs a teacher: the environment's oracle or a control agent.")
        drivers = [_wandering(teacher, share) for share in _WANDERING]
        data = gather(study, "cloning", drivers, study.sizes.cloning_frames, greedy=False)
        if not len(test := unseen_levels(study)) or not length(data):
            raise NotAsked("The environment has too few layouts to hold some out for rewiring.")
        return cls(name, teacher, data, teacher(data), test)


def unseen_levels(study: Study) -> Bank:
    """The starts on which every readout is scored."""
    env = study.env

    def unseen(rows: np.ndarray) -> tuple[PyTree, np.ndarray]:
        states = worlds.sample(env, "reset", study.key("unseen levels"), rows, "conflict")
        return states.world, held_out(env, states)

    def drawn() -> Bank:
        found = distinct(unseen, study.sizes.rewired_episodes)
        return Bank(env, worlds.start(env, found, study.key("unseen episodes")))

    return study.cached("unseen levels", drawn)


def _by_content(agent: Agent) -> tuple[str, str]:
    return agent.name, array_digest(agent.params)


def _wandering(teacher: Teacher, share: float) -> Policy:
    """The teacher, with this share of its actions at random, or this much noise on them."""

    def policy(batch: PyTree, rows: np.ndarray) -> kernels.Distribution:
        lesson: Any = teacher(batch)
        if isinstance(lesson, kernels.Gaussian):
            return kernels.Gaussian(lesson.mean, np.full_like(lesson.mean, share))
        chances = special.softmax(lesson.logits, axis=-1)
        return kernels.Categorical(np.log((1 - share) * chances + share / chances.shape[-1]))

    return policy


def oracle_teacher(env: Env) -> Teacher:
    def teach(batch: PyTree) -> kernels.Distribution:
        return scripted(env, worlds.each(env, "oracle", batch))

    return teach


def agent_teacher(env: Env, agent: Agent) -> Teacher:
    return lambda batch: as_lesson(env, encode(env, agent, batch).policy)


def as_lesson(env: Env, policy: kernels.Distribution) -> kernels.Distribution:
    """An agent teaches its top action, or its mean."""
    if isinstance(policy, kernels.Gaussian):
        return policy
    return certain_of(env, policy.logits.argmax(-1))


def gather(
    study: Study, purpose: str, drivers: Sequence[Policy], frames: int, greedy: bool
) -> PyTree:
    """Distinct worlds that the drivers, taking turns, visit on layouts that are not held out."""
    env, key = study.env, study.key(purpose)
    generator = study.generator(purpose)
    scored = study.cached("scored", lambda: set(_seen(env, unseen_levels(study).states.world)))

    def visit(indices: np.ndarray) -> tuple[PyTree, np.ndarray]:
        turn = indices[0] // len(indices)
        count = min(_EPISODES_AT_ONCE, max(16, frames // (len(drivers) * _FRAMES_PER_EPISODE)))
        states = worlds.sample(env, "reset", key, indices[:count], env.cloning_split)
        states = take(states, ~held_out(env, states))
        driver, noise = drivers[turn % len(drivers)], indices[: length(states)]
        steps = list(play(env, driver, states, key, greedy, study.max_steps, noise))
        if not steps:
            return states.world, np.zeros(length(states), bool)
        visited, episode = concatenate((step.before.world, step.rows) for step in steps)
        # Spread a long episode's share over all its distinct worlds, not just the first ones.
        first = np.array(list({k: i for i, k in enumerate(content_keys(visited))}.values()))
        share = _FRAMES_PER_EPISODE / np.bincount(episode[first])[episode[first]]
        kept = generator.permutation(first[generator.random(len(first)) < share])
        visited = take(visited, kept)
        return visited, np.array([seen not in scored for seen in _seen(env, visited)], bool)

    return distinct(visit, frames, _LEAST_NEW)


def held_out(env: Env, states: State) -> Bool[np.ndarray, " n"]:
    """Decided by content, since different seeds often give the same small level.

    Without a `layout`, what the agent sees stands for it: a world may hold more than that.
    """
    part = "layout" if env.provides("layout") else "render"
    layouts = content_keys(worlds.each(env, part, states.world))
    return np.array([zlib.crc32(layout) % _HELD_OUT_ONE_IN == 0 for layout in layouts], bool)


def _seen(env: Env, batch: PyTree) -> list[bytes]:
    return [hashlib.sha256(x).digest() for x in content_keys(worlds.each(env, "render", batch))]
