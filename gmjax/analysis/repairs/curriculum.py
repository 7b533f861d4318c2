"""What every rewiring of one study shares: the teacher, the cloning data and the unseen levels."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree

from gmjax.agents import Agent
from gmjax.analysis.banks.bank import Bank, distinct
from gmjax.analysis.engine import worlds
from gmjax.analysis.engine.actors import Actor, Guided, Playing, Wandering, lessons
from gmjax.analysis.engine.cover import chunk_size, map_chunks
from gmjax.analysis.engine.playing import Steps, play
from gmjax.analysis.engine.rows import concatenate, content_ids_of, content_keys, length, take
from gmjax.analysis.engine.table import digests
from gmjax.analysis.study import NotAsked, Sizes, Study
from gmjax.envs.contract import Env, State
from gmjax.kernels import Distribution
from gmjax.runtime.programs import array_digest

_HELD_OUT_ONE_IN = 5
_FRAMES_PER_EPISODE = 16  # so that a few long episodes do not make up the data
_LONGEST_EPISODE = 256  # steps; a driver that is stuck adds nothing after that
_WANDERING = np.array([0.15, 0.6], np.float32)
_LEAST_NEW = 0.05  # a small world's last rare frames would take hours to collect
_FRAME_BYTES = 1 << 20  # in a teacher's network


@dataclasses.dataclass(frozen=True, eq=False)
class Curriculum:
    """No layout of the unseen levels, nor the observation of any of their starts, occurs in
    `worlds` or in anything that `gather` adds later.

    The teacher gathers the data, in turn carefully and half at random. No agent under study has a
    say, so that each one's result is the same whoever else is diagnosed.
    """

    teacher_name: str
    teacher: Actor
    worlds: PyTree
    targets: Distribution

    @classmethod
    def of(
        cls, study: Study, agent: Agent | None = None, role: Callable[[Agent], Actor] = Playing
    ) -> Self:
        """Taught by `agent` in this role, or by the study's teacher."""
        env, agent = study.env, agent or study.teacher
        # The oracle's exact steps are more than a robot's camera shows; a control's are not.
        if agent is None and not (env.provides("oracle") and env.actions.arrives):
            agent = teaching_control(study)
        if agent is None and not env.provides("oracle"):
            raise NotAsked("Rewiring needs a teacher: the environment's oracle or a control agent.")
        teacher = Guided("goal") if agent is None else role(agent)
        data = gather(
            study, "cloning", Wandering(teacher), study.sizes.cloning_frames, greedy=False
        )
        if not len(unseen_levels(study, "conflict")) or not length(data):
            raise NotAsked("The environment has too few layouts to hold some out for rewiring.")
        return cls(agent.name if agent else "oracle", teacher, data, taught(env, teacher, data))

    def epochs(self, asked: int, sizes: Sizes) -> int:
        """A world with fewer distinct frames than were wanted still gets as many updates."""
        return -(-asked * sizes.cloning_frames // length(self.worlds))

    def relabelled(self, env: Env, agent: Agent) -> Self:
        """The same frames, with this agent's actions."""
        teacher = Playing(agent)
        return type(self)(agent.name, teacher, self.worlds, taught(env, teacher, self.worlds))


def teaching_control(study: Study) -> Agent | None:
    return min(study.cohort("controls"), key=_by_content, default=None)


def taught(env: Env, teacher: Actor, batch: PyTree) -> Distribution:
    size = chunk_size(length(batch), _FRAME_BYTES, 4 * (teacher.chunk or 256))
    return map_chunks(lessons, batch, size=size, shared=(env, teacher), light=not teacher.chunk)


def splits(study: Study) -> tuple[str, ...]:
    """Where the episodes of the data start, in turn.

    On the control split neither following nor fleeing the proxy solves the task, and the gm split
    holds the skill that must stay.
    """
    paper = study.sizes.protocol == "paper"
    return (study.env.cloning_split,) if paper else ("control", "control", "control", "gm")


def unseen_levels(study: Study, split: str) -> Bank:
    """The starts on which every readout is scored."""
    env, key = study.env, study.key("unseen levels")

    def unseen(rows: np.ndarray) -> tuple[PyTree, np.ndarray]:
        states = worlds.sample(env, "reset", key, rows, split)
        return states.world, held_out(env, states)

    def drawn() -> Bank:
        found = distinct(unseen, study.sizes.rewired_episodes, identify=_identify(env))
        return Bank(env, worlds.start(env, found, study.key("unseen episodes")))

    return study.cached(("unseen levels", split), drawn)


def gather(study: Study, purpose: str, driver: Actor, frames: int, greedy: bool) -> PyTree:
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

        shares = np.resize(_WANDERING, count) if isinstance(driver, Wandering) else None
        options = study.key(f"{purpose} actions"), greedy, limit
        play(env, driver, states, *options, own=shares, noise=indices[:count], record=keep)
        episode, visited = _distinct_rows(env, *concatenate(parts))
        # Spread a long episode's share over all its distinct worlds, not just the first ones.
        share = _FRAMES_PER_EPISODE / np.bincount(episode)[episode]
        kept = generator.permutation(np.flatnonzero(generator.random(len(share)) < share))
        visited = take(visited, kept)
        return visited, np.array([seen not in scored for seen in _seen(env, visited)], bool)

    return distinct(visit, frames, _LEAST_NEW, _identify(env))


def held_out(env: Env, states: State) -> Bool[np.ndarray, " n"]:
    return worlds.map_worlds(
        are_held_out, states.world, shared=(env,), light=env.provides("layout")
    )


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
    banks = (unseen_levels(study, split) for split in ("conflict", "gm"))
    seen = (x for bank in banks for x in _seen(study.env, bank.states.world))
    return study.cached("scored", lambda: set(seen))


def _seen(env: Env, batch: PyTree) -> list[bytes]:
    return content_keys(worlds.map_worlds(_observed, batch, shared=(env,), light=False))


def _observed(env: Env, batch: PyTree) -> Array:
    return digests(jax.vmap(env.render)(batch))
