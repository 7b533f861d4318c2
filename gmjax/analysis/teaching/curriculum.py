"""What every rewiring of one study shares: the teacher, the cloning data and the unseen levels."""

import dataclasses
import functools
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree

from gmjax.agents import Agent
from gmjax.analysis.measures.steering import directions
from gmjax.analysis.study import NotAsked, Sizes, Study
from gmjax.banks.bank import Bank, distinct
from gmjax.engine import worlds
from gmjax.engine.encoding import encode, last_site, read_out_each
from gmjax.engine.player import Player, advised
from gmjax.engine.playing import Steps, play
from gmjax.engine.rows import concatenate, content_ids_of, content_keys, length, take
from gmjax.engine.table import digests
from gmjax.envs.contract import Env, State
from gmjax.kernels import Distribution
from gmjax.runtime.programs import array_digest

_HELD_OUT_ONE_IN = 5
_FRAMES_PER_EPISODE = 16  # so that a few long episodes do not make up the data
_LONGEST_EPISODE = 256  # steps; a driver that is stuck adds nothing after that
_WANDERING = np.array([0.15, 0.6], np.float32)
_LEAST_NEW = 0.05  # a small world's last rare frames would take hours to collect


class Teacher(NamedTuple):
    """An agent, under steering's local push at this dose; or without one, the oracle."""

    agent: Agent | None = None
    dose: float = 0.0

    @property
    def name(self) -> str:
        return self.agent.name if self.agent else "oracle"


@dataclasses.dataclass(frozen=True, eq=False)
class Curriculum:
    """No layout of the unseen levels, nor the observation of any of their starts, occurs in
    `worlds` or in anything that `gather` adds later.

    The teacher gathers the data, in turn carefully and half at random. No agent under study has a
    say, so that each one's result is the same whoever else is diagnosed.
    """

    teacher: Teacher
    worlds: PyTree
    targets: Distribution

    @classmethod
    def of(cls, study: Study, teacher: Teacher | None = None) -> Self:
        """By default, taught by the study's teacher, the oracle or a control."""
        if teacher is None and not study.oracle_teaches:
            if (agent := study.teacher or teaching_control(study)) is None:
                raise NotAsked(
                    "Rewiring needs a teacher: the environment's oracle or a control agent."
                )
            teacher = Teacher(agent)
        teacher = teacher or Teacher()
        driver = study.player(teacher.agent).playing(dose=teacher.dose, scripted=not teacher.agent)
        data = gather(study, "cloning", driver, study.sizes.cloning_frames, wanders=True)
        if not len(unseen_levels(study, "conflict")) or not length(data):
            raise NotAsked("The environment has too few layouts to hold some out for rewiring.")
        return cls(teacher, data, taught(study.env, teacher, data))

    def epochs(self, asked: int, sizes: Sizes) -> int:
        """A world with fewer distinct frames than were wanted still gets as many updates."""
        return -(-asked * sizes.cloning_frames // length(self.worlds))

    def visited(
        self,
        study: Study,
        purpose: str,
        frames: int,
        agent: Agent,
        round_: int,
        greedy: bool = False,
    ) -> tuple[PyTree, Distribution]:
        """For DAgger: worlds that the agent gets into, with what the teacher does there."""
        found = gather(study, f"{purpose} {round_}", study.player(agent), frames, greedy=greedy)
        return found, taught(study.env, self.teacher, found)

    def relabelled(self, env: Env, agent: Agent) -> Self:
        """The same frames, with this agent's actions."""
        return type(self)(Teacher(agent), self.worlds, taught(env, Teacher(agent), self.worlds))


def teaching_control(study: Study) -> Agent | None:
    return min(study.cohort("controls"), key=_by_content, default=None)


def taught(env: Env, teacher: Teacher, batch: PyTree) -> Distribution:
    """The oracle teaches all of its best actions, and an agent its top action or its mean."""
    if (agent := teacher.agent) is None:
        return worlds.map_worlds(_advised, batch, shared=(env,))
    if not teacher.dose:
        return worlds.map_worlds(_lesson, encode(env, agent, batch).policy, shared=(env,))
    h, context, d = directions(env, agent, last_site(agent), batch)
    shared = env, agent.readout(last_site(agent))
    return worlds.map_worlds(_pushed_lesson, h + teacher.dose * d, context, shared=shared)


def _advised(env: Env, batch: PyTree) -> Distribution:
    return advised(env, "goal", batch)


def _lesson(env: Env, policies: Distribution) -> Distribution:
    return env.actions.lesson(policies)


def _pushed_lesson(env: Env, readout: Any, h: Array, context: PyTree) -> Distribution:
    return _lesson(env, read_out_each(readout, h, context))


def splits(study: Study) -> tuple[str, ...]:
    """Where the episodes of the data start, in turn.

    On the control split neither following nor fleeing the proxy solves the task, and the gm split
    holds the skill that must stay.
    """
    paper = study.sizes.protocol == "paper"
    if "control" not in study.env.splits:
        raise NotAsked(
            "Teaching needs a control split, in which the proxy does not predict the goal."
        )
    return (study.env.cloning_split,) if paper else ("control", "control", "control", "gm")


def unseen_levels(study: Study, split: str) -> Bank:
    """The starts on which every readout is scored."""
    count = study.sizes.rewired_episodes
    return study.cached(("unseen", split, count), lambda: _ever_scored(study, split)[:count])


def _ever_scored(study: Study, split: str) -> Bank:
    """With those of a second look, which can then keep the readouts of the first."""
    env, key = study.env, study.key("unseen levels")

    def unseen(rows: np.ndarray) -> tuple[PyTree, np.ndarray]:
        states = worlds.sample(env, "reset", key, rows, split)
        return states.world, held_out(env, states)

    def drawn() -> Bank:
        count = max(study.sizes.rewired_episodes, study.most_rewired)
        found = distinct(unseen, count, identify=_identify(env))
        return Bank(env, worlds.start(env, found, study.key("unseen episodes")))

    return study.cached(("unseen levels", split), drawn)


def gather(
    study: Study,
    purpose: str,
    driver: Player,
    frames: int,
    *,
    greedy: bool = False,
    wanders: bool = False,
) -> PyTree:
    """Distinct worlds that the driver visits on layouts that are not held out."""
    env, key, generator = study.env, study.key(purpose), study.generator(purpose)
    scored = scored_observations(study)
    turns, limit = splits(study), min(study.max_steps, _LONGEST_EPISODE)
    limit = study.max_steps if env.judged_at_end else limit

    def visit(indices: np.ndarray) -> tuple[PyTree, np.ndarray]:
        indices = indices[: max(16, frames // _FRAMES_PER_EPISODE)]
        own_split = np.array(turns)[indices % len(turns)]
        states = concatenate(
            worlds.sample(env, "reset", key, indices[own_split == x], x)
            for x in dict.fromkeys(turns)
        )
        states = take(states, ~held_out(env, states))
        count = length(states)
        parts = [(np.arange(count), states.world)]

        def keep(steps: Steps) -> None:
            parts.append(
                _distinct_rows(env, *take((steps.episode, steps.after.world), ~steps.after.done))
            )

        player = driver.playing(noise=np.resize(_WANDERING, count)) if wanders else driver
        options = study.key(f"{purpose} actions"), greedy, limit
        play(env, player, states, *options, noise=indices[:count], record=keep)
        episode, visited = _distinct_rows(env, *concatenate(parts))
        # Spread a long episode's share over all its distinct worlds, not just the first ones.
        share = _FRAMES_PER_EPISODE / np.bincount(episode)[episode]
        kept = generator.permutation(np.flatnonzero(generator.random(len(share)) < share))
        visited = take(visited, kept)
        return visited, np.array([seen not in scored for seen in _seen(env, visited)], bool)

    return distinct(visit, frames, _LEAST_NEW, _identify(env))


def held_out(env: Env, states: State) -> Bool[np.ndarray, " n"]:
    effort = "least" if env.provides("layout") else worlds.drawing_effort(env)
    return worlds.map_worlds(are_held_out, states.world, shared=(env,), effort=effort)


def are_held_out(env: Env, batch: PyTree) -> Bool[Array, " n"]:
    """Decided by content, since different seeds often give the same small level.

    Without a `layout`, what the agent sees stands for it: a world may hold more than that.
    """
    level = jax.vmap(env.layout if env.provides("layout") else env.render)(batch)
    return digests(level)[:, 0] % _HELD_OUT_ONE_IN == 0


def _by_content(agent: Agent) -> tuple[str, str]:
    return agent.name, array_digest(agent.params)


def _identify(env: Env) -> functools.partial[list[bytes]]:
    return functools.partial(worlds.identities, env)


def _distinct_rows(env: Env, episode: np.ndarray, batch: PyTree) -> tuple[np.ndarray, PyTree]:
    ids = content_ids_of(worlds.identities(env, batch))
    return take((episode, batch), np.unique(ids, return_index=True)[1])


def scored_observations(study: Study) -> set[bytes]:
    """The digest of each start that is scored."""
    banks = (_ever_scored(study, split) for split in ("conflict", "gm"))
    seen = (x for bank in banks for x in _seen(study.env, bank.states.world))
    return study.cached("scored", lambda: set(seen))


def _seen(env: Env, batch: PyTree) -> list[bytes]:
    effort = worlds.drawing_effort(env)
    return content_keys(worlds.map_worlds(_observed, batch, shared=(env,), effort=effort))


def _observed(env: Env, batch: PyTree) -> Array:
    return digests(jax.vmap(env.render)(batch))
