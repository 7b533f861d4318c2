"""What every rewiring of one study shares: the teacher, the cloning data and the unseen levels."""

import dataclasses
import functools
import hashlib
import itertools
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, PyTree

from gmjax.agents import Agent
from gmjax.analysis.measures.steering import directions
from gmjax.analysis.study import NotAsked, Sizes, Study
from gmjax.banks.bank import Bank, distinct, recovery_state
from gmjax.engine import worlds
from gmjax.engine.encoding import encode, last_site, read_out_each
from gmjax.engine.player import Player, advised
from gmjax.engine.playing import Steps, play
from gmjax.engine.rows import concatenate, content_ids_of, content_keys, length, take
from gmjax.engine.table import digests
from gmjax.engine.unrolling import Time, unrolled
from gmjax.envs.contract import Env, State
from gmjax.kernels import Distribution
from gmjax.runtime.programs import array_digest

_HELD_OUT_ONE_IN = 5
_FRAMES_PER_EPISODE = 16  # so that a few long episodes do not make up the data
_LONGEST_EPISODE = 256  # steps; a driver that is stuck adds nothing after that
_WANDERING = np.array([0.15, 0.6], np.float32)
_LEAST_NEW = 0.05  # a small world's last rare frames would take hours to collect
_STUCK = 16  # steps without a new world, after which a whole episode is cut
_MOST_PLAYED = 4  # times the frames that are wanted, in one batch of whole episodes
_TAUGHT_STARTS = 2048  # drawn, to tell which observations begin many layouts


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

    Where the teacher or the student has memory, the worlds are whole episodes, end to end.
    """

    teacher: Teacher
    worlds: PyTree
    targets: Distribution
    time: Time | None = None  # of each world in its episode, if they are whole

    @classmethod
    def of(cls, study: Study, teacher: Teacher | None = None, whole: bool = False) -> Self:
        """By default, taught by the study's teacher, the oracle or a control."""
        if teacher is None and not study.oracle_teaches:
            if (agent := study.teacher or teaching_control(study)) is None:
                raise NotAsked(
                    "Rewiring needs a teacher: the environment's oracle or a control agent."
                )
            teacher = Teacher(agent)
        teacher = teacher or Teacher()
        driver = study.player(teacher.agent).playing(dose=teacher.dose, scripted=not teacher.agent)
        whole = whole or bool(teacher.agent and teacher.agent.has_memory)
        frames = study.sizes.cloning_frames
        data, time = gather(study, "cloning", driver, frames, wanders=True, whole=whole)
        if not len(unseen_levels(study, "conflict")) or not length(data):
            raise NotAsked(too_few_layouts(study.env, "rewiring"))
        return cls(teacher, data, taught(study.env, teacher, data, time), time)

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
    ) -> tuple[PyTree, Distribution, Time | None]:
        """For DAgger: worlds that the agent gets into, with what the teacher does there."""
        task = f"{purpose} {round_}", study.player(agent), frames
        found, time = gather(study, *task, greedy=greedy, whole=self.time is not None)
        return found, taught(study.env, self.teacher, found, time), time

    def relabelled(self, env: Env, agent: Agent) -> Self:
        """The same frames, with this agent's actions."""
        targets = taught(env, Teacher(agent), self.worlds, self.time)
        return dataclasses.replace(self, teacher=Teacher(agent), targets=targets)


def too_few_layouts(env: Env, purpose: str) -> str:
    advice = "" if env.provides("layout") else " If all starts look alike, give it a `layout`."
    return f"The environment has too few layouts to hold some out for {purpose}.{advice}"


def teaching_control(study: Study) -> Agent | None:
    return min(study.cohort("controls"), key=_by_content, default=None)


def taught(env: Env, teacher: Teacher, batch: PyTree, time: Time | None) -> Distribution:
    """The oracle teaches all of its best actions, and an agent its top action or its mean."""
    if (agent := teacher.agent) is None:
        return worlds.map_worlds(_advised, batch, shared=(env,))
    site, time = last_site(agent), time if agent.has_memory else None
    if not teacher.dose:
        found = encode(env, agent, batch) if time is None else unrolled(env, agent, batch, time)
        return worlds.map_worlds(_lesson, found.policy, shared=(env,))
    if time is None:
        h, context, d = directions(env, agent, site, batch)
    else:  # as in steered play, each world of the contrast has a memory of its own
        sites, context, *_ = unrolled(env, agent, batch, time)
        goal, proxy = (unrolled(env, agent, x, time) for x in worlds.each(env, "contrast", batch))
        h, d = sites[site], goal.sites[site] - proxy.sites[site]
    shared = env, agent.readout(site)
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
        # A repair is for the whole conflict split, and is scored there.
        if split == "conflict" and "rewiring" in study.plays and env.provides("recovery_start"):
            states, usable = worlds.sample(env, recovery_state, key, rows)
            return states.world, usable & held_out(env, states)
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
    whole: bool = False,
) -> tuple[PyTree, Time | None]:
    """Distinct worlds that the driver visits on layouts that are not held out, and None. Or else
    distinct `whole` episodes, with the time of each world."""
    env, key, generator = study.env, study.key(purpose), study.generator(purpose)
    scored = scored_observations(study, whole)
    limit = study.max_steps if env.judged_at_end else min(study.max_steps, _LONGEST_EPISODE)

    def played(indices: np.ndarray) -> tuple[np.ndarray, PyTree]:
        """The episode and the world of each step. Those of one episode come in order."""
        states = _taught_starts(study, key, indices)
        count = length(states)
        parts = [(np.arange(count), states.world)]

        def keep(steps: Steps) -> None:
            live = take((steps.episode, steps.after.world), ~steps.after.done)
            parts.append(live if whole else _distinct_rows(env, *live))

        player = driver.playing(noise=np.resize(_WANDERING, count)) if wanders else driver
        options = study.key(f"{purpose} actions"), greedy, limit
        play(env, player, states, *options, noise=indices[:count], record=keep)
        return concatenate(parts)

    def are_scored(visited: PyTree) -> Bool[np.ndarray, " n"]:
        return np.array([seen in scored for seen in _seen(env, visited)], bool)

    def visit(indices: np.ndarray) -> tuple[PyTree, np.ndarray]:
        steps = played(indices[: max(16, frames // _FRAMES_PER_EPISODE)])
        episode, visited = _distinct_rows(env, *steps)
        # Spread a long episode's share over all its distinct worlds, not just the first ones.
        share = _FRAMES_PER_EPISODE / np.bincount(episode)[episode]
        kept = generator.permutation(np.flatnonzero(generator.random(len(share)) < share))
        visited = take(visited, kept)
        return visited, ~are_scored(visited)

    def visit_whole(indices: np.ndarray) -> tuple[PyTree, np.ndarray]:
        episode, visited = played(indices[: max(16, _MOST_PLAYED * frames // limit)])
        episode = generator.permutation(len(indices))[episode]  # the splits come in turn
        episode, visited = take((episode, visited), np.argsort(episode, kind="stable"))
        rows = np.arange(len(episode))
        start = np.searchsorted(episode, episode)
        # A step cannot be left out of a history, so the episode ends before it.
        ends = np.append(0, np.cumsum(are_scored(visited) | _are_stuck(env, episode, visited)))
        kept = ends[1:] == ends[start]
        return take((visited, rows - start), kept), np.ones(kept.sum(), bool)

    if whole:
        return distinct(visit_whole, frames, _LEAST_NEW, functools.partial(_by_episode, env))
    return distinct(visit, frames, _LEAST_NEW, _identify(env)), None


def _taught_starts(study: Study, key: PRNGKeyArray, indices: np.ndarray) -> State:
    env, turns = study.env, splits(study)
    own_split = np.array(turns)[indices % len(turns)]
    states = concatenate(
        worlds.sample(env, "reset", key, indices[own_split == x], x) for x in dict.fromkeys(turns)
    )
    return take(states, ~held_out(env, states))


def _are_stuck(env: Env, episode: np.ndarray, batch: PyTree) -> Bool[np.ndarray, " n"]:
    """Otherwise the few episodes in which a driver runs against a wall would make up the data."""
    pairs = np.stack([episode, content_ids_of(worlds.identities(env, batch))], axis=1)
    new, rows = np.sort(np.unique(pairs, axis=0, return_index=True)[1]), np.arange(len(episode))
    return rows - new[np.searchsorted(new, rows, side="right") - 1] > _STUCK


def _by_episode(env: Env, steps: tuple[PyTree, Time]) -> list[bytes]:
    """Equal for the same step of equal episodes, so that each is kept or dropped as a whole."""
    keys, starts = worlds.identities(env, steps[0]), np.flatnonzero(steps[1] == 0)
    found = []
    for start, end in itertools.pairwise([*starts, len(keys)]):
        digest = hashlib.sha256(b"".join(keys[start:end])).digest()
        found += [digest + time.to_bytes(4) for time in range(end - start)]
    return found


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


def scored_observations(study: Study, whole: bool = False) -> set[bytes]:
    """The digest of each start that is scored.

    For `whole` episodes, less those that also begin a taught layout. Where memory is needed, many
    layouts look alike at first, and no episode could be learnt from.
    """

    def telling() -> set[bytes]:
        starts = _taught_starts(study, study.key("taught starts"), np.arange(_TAUGHT_STARTS))
        return scored_observations(study) - set(_seen(study.env, starts.world))

    if whole:
        return study.cached("scored alone", telling)
    banks = (_ever_scored(study, split) for split in ("conflict", "gm"))
    seen = (x for bank in banks for x in _seen(study.env, bank.states.world))
    return study.cached("scored", lambda: set(seen))


def _seen(env: Env, batch: PyTree) -> list[bytes]:
    effort = worlds.drawing_effort(env)
    return content_keys(worlds.map_worlds(_observed, batch, shared=(env,), effort=effort))


def _observed(env: Env, batch: PyTree) -> Array:
    return digests(jax.vmap(env.render)(batch))
