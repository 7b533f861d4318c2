"""New readouts on a frozen trunk: training them by cloning, and playing them on unseen levels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from gmjax.agents import Agent
from gmjax.agents.memory import repeated
from gmjax.analysis.study import PAPER_CLONING_RATE, Study
from gmjax.analysis.teaching.curriculum import Curriculum, unseen_levels
from gmjax.engine import worlds
from gmjax.engine.encoding import last_site
from gmjax.engine.player import SLOTS, Readouts, body_state, early_site
from gmjax.engine.playing import Outcomes, play
from gmjax.engine.rows import concatenate, length, take
from gmjax.envs.contract import Env
from gmjax.errors import InputError
from gmjax.kernels.chunking import full_precision
from gmjax.runtime import backend, devices, progress, seeds, threads
from gmjax.runtime.compiling import light_jit
from gmjax.training.imitation import Lessons, Schedule, Student, clone, dagger
from gmjax.training.recurrence import readout_feeds_memory

_MAX_ACTIVATION_BYTES = 20 << 30
# At a high, constant rate a readout on an untrained trunk swings from one update to the next, so
# that rounding alone can halve the floor. The rate falls to 0 over this last share of the updates.
_SETTLING = 0.2


class Trial(NamedTuple):
    """Greedy episodes of one readout on the unseen levels of a split."""

    readout: Student | None  # None is the agent's own
    split: str = "conflict"
    misled: bool = False  # it sees the world under the goal edit
    cue_removed: bool = False  # it sees the world without the goal's cue


class Trunk:
    """An agent's layers up to its last two sites, `early` ("pre") and `late` ("fc").

    The data are encoded once and stay on the device, however many readouts learn from them.
    Readouts play greedily here. With `keeps_std` they also have the agent's own std, for a user who
    will sample from them.
    """

    def __init__(
        self, study: Study, curriculum: Curriculum, agent: Agent, keeps_std: bool = False
    ) -> None:
        self.study, self.curriculum, self.agent = study, curriculum, agent
        self._keeps_std = keeps_std
        self.early, self.late = sites = agent.network.site_names[-2:]
        self._count = length(curriculum.worlds)
        self._more = max(1, self._count // 4)  # in each round of DAgger
        self._room = self._count + study.sizes.dagger_rounds * self._more
        # The frames without the goal are held beside the data.
        row = 4 * sum(math.prod(agent.sites[site]) for site in sites)
        row += agent.has_memory * backend.size_in_bytes(agent.network.observation_spec)
        needed = 2 * self._room * row
        if needed > _MAX_ACTIVATION_BYTES:
            raise InputError(
                f"The cloning data's activations would take {needed / 2**30:.0f} GiB, past the "
                f"limit of {_MAX_ACTIVATION_BYTES >> 30}. Lower cloning_frames."
            )
        self._fresh = agent.reinitialized(study.key("new readout")).params
        self._lessons = self._encoded(agent, curriculum.worlds)

    def lesson(self, site: str, hidden: bool = False, targets: Any = None) -> Callable[[], Student]:
        """The job that clones the agent's own layers after `site`, from untrained weights.

        With `hidden`, the frames lose the goal while the labels stay, so that only goal-blind
        habits are learnt. `targets` replace the teacher's labels.
        """
        lessons = self._without_goal if hidden else self._lessons
        lessons = lessons if targets is None else lessons._replace(targets=targets)
        return functools.partial(self._cloned, Student.readout(self._renewed(site), site), lessons)

    def remix_lesson(self) -> Callable[[], Student]:
        """Only the head learns, behind untrained layers, whose output is computed once."""
        agent, (seen, context, *_) = self._renewed(self.early), self._lessons
        if readout_feeds_memory(agent, self.early):
            lessons = self._encoded(agent, self.curriculum.worlds)
        else:
            mixed = {self.late: _last_stage(devices.local(agent), seen[self.early], context)}
            lessons = self._lessons._replace(seen=mixed)
        return functools.partial(self._cloned, Student.readout(agent, self.late), lessons)

    def linear_lesson(self) -> Callable[[], Student]:
        student = Student.one_layer(self.agent, self.study.env.actions)
        context = body_state(self.agent, self._lessons.context)
        return functools.partial(self._cloned, student, self._lessons._replace(context=context))

    def from_layer(self, site: str) -> Student:
        """After cloning and DAgger from any site. Before the last two, it learns from frames."""
        if site in (self.early, self.late):
            return self.relabelled(self.lesson(site)())
        frames = self.curriculum.worlds
        student = Student(
            weights_after(self.study.env, self.agent, site, take(frames, np.s_[:8])), self.agent
        )
        student = student.having(student.like(self.agent.replace(params=self._fresh)).weights)
        lessons = self._encoded(None, frames)
        return self.relabelled(self._cloned(student, lessons), lessons)

    def relabelled(
        self, student: Student, lessons: Lessons | None = None, resampled: bool = False
    ) -> Student:
        """After DAgger, which uses up its `lessons`: by default, the trunk's own.

        With `resampled`, each round adds as many old frames instead, to match the extra training.
        """

        def visit(agent: Agent, index: int) -> Any:
            taught = self.curriculum
            if not resampled:
                return taught.visited(self.study, "dagger", self._more, agent, index, greedy=True)
            rows = self.study.generator(f"resampled {index}").integers(self._count, size=self._more)
            return *take((taught.worlds, taught.targets), rows), None

        rounds = self.study.sizes.dagger_rounds
        later = dagger(student, lessons or self._lessons, self._cloned, visit, rounds)
        return [student, *(taught for taught, _ in later)][-1]

    def new_lessons(self) -> Lessons:
        return self._encoded(self.agent, self.curriculum.worlds)

    def _renewed(self, site: str) -> Agent:
        fresh = {layer: self._fresh[layer] for layer in self.agent.readout_layers(site)}
        return self.agent.replace(params={**self.agent.params, **fresh})

    def _encoded(self, agent: Agent | None, frames: PyTree) -> Lessons:
        targets, time = self.curriculum.targets, self.curriculum.time
        return Lessons.of(self.study.env, agent, frames, targets, self._room, time)

    @functools.cached_property
    def _without_goal(self) -> Lessons:
        hide = functools.partial(worlds.each, self.study.env, "hide_goal", self.curriculum.worlds)
        return self._encoded(self.agent, self.study.cached(("hidden", self.curriculum), hide))

    def _cloned(self, student: Student, lessons: Lessons, round_: int = 0) -> Student:
        sizes, order = self.study.sizes, seeds.words(self.study.key("cloning order"))
        epochs, rate = self.curriculum.epochs(sizes.cloning_epochs, sizes), sizes.cloning_rate
        schedule = Schedule(epochs, rate, decay=_SETTLING if rate > PAPER_CLONING_RATE else 0.0)
        return clone(student, lessons, schedule, order, self.agent if self._keeps_std else None)


def weights_after(env: Env, agent: Agent, site: str | None, sample: PyTree) -> PyTree:
    """Those that may learn and have no part in the site's activations, with None for the others."""
    early = jax.tree.map(lambda weight: False, agent.params)
    if site is not None:
        observation = worlds.each(env, "render", sample)
        if agent.has_memory:  # one of zeros would hide the weights that read it
            first = repeated(agent.initial_memory, length(sample))
            observation = observation, agent.step(observation, first)[2]

        def size(params: PyTree) -> Any:
            return jnp.square(agent.replace(params=params).encode(observation, site)).sum()

        gradient = jax.device_get(light_jit(jax.grad(size, allow_int=True))(agent.params))
        early = jax.tree.map(lambda x: x.dtype.kind != "f" or bool(x.any()), gradient)
    parts = agent.trainable(), early, agent.params
    return jax.tree.map(lambda learns, early, x: x if learns and not early else None, *parts)


def learnt(lessons: dict[str, Callable[[], Student]]) -> dict[str, Student]:
    return dict(zip(lessons, threads.side_by_side(list(lessons.values())), strict=True))


def examined(study: Study, agent: Agent, trials: Sequence[Trial]) -> list[Outcomes]:
    """Each trial on all of the study's unseen levels. Those that it has played are not repeated."""
    known: dict[Trial, Outcomes] = study.cached(("trials", agent), dict)
    counts = {trial: len(unseen_levels(study, trial.split)) for trial in trials}
    with study.lock(("trials", agent)):
        while missing := [x for x in counts if x not in known or length(known[x]) < counts[x]]:
            own = [x.readout for x in missing if not (x.readout and x.readout.linear)]
            later, player = list(dict.fromkeys(own))[SLOTS:], agent
            deep = any(x and x.site is None for x in own)
            if deep or (own and readout_feeds_memory(agent, early_site(agent))):
                # They share no trunk, or no memory, so they play one by one.
                later = [x.readout for x in missing if x.readout is not own[0]]
                player = own[0].agent if own[0] else agent
            now = {
                x: length(known[x]) if x in known else 0 for x in missing if x.readout not in later
            }
            for trial, more in zip(now, _played(study, player, now), strict=True):
                known[trial] = concatenate([known[trial], more]) if trial in known else more
    return [scored(study, take(known[x], slice(counts[x])), x.split) for x in trials]


def scored(study: Study, ended: Outcomes, split: str = "conflict") -> Outcomes:
    """As the protocol counts them. In training, goal and proxy are met together."""
    in_order = study.sizes.protocol == "paper" and study.env.goal_first and split == "conflict"
    return ended.with_proxy_first() if in_order else ended


def _played(study: Study, agent: Agent, trials: dict[Trial, int]) -> list[Outcomes]:
    """From each trial's given level on. In one batch, each world passes the trunk only once."""
    readouts = list(dict.fromkeys(trial.readout for trial in trials))
    own = [x for x in readouts if not (x and x.linear)]
    linear = next((x.weights for x in readouts if x and x not in own), None)
    starts = [
        take(unseen_levels(study, x.split).states, np.s_[first:]) for x, first in trials.items()
    ]
    sizes = [length(states) for states in starts]
    # Trials of one level lie together, where they find each other's worlds in the table.
    order = np.argsort(np.concatenate([np.arange(size) for size in sizes]), kind="stable")
    role: dict[str, list[Any]] = {
        "readout": [own.index(x.readout) if x.readout in own else SLOTS for x in trials],
        "misled": [x.misled for x in trials],
        "cue_removed": [x.cue_removed for x in trials],
    }
    player = study.player(agent).playing(**{x: np.repeat(role[x], sizes)[order] for x in role})
    player = player.replace(
        readouts=Readouts.of(agent, [x.agent if x else agent for x in own], linear)
    )
    with progress.task(f"Readouts of {agent.name} play", len(order)) as advance:
        states = take(concatenate(starts), order)
        ended = play(study.env, player, states, 0, True, study.max_steps, advance=advance)
    return [take(ended, part) for part in np.split(np.argsort(order), np.cumsum(sizes)[:-1])]


@light_jit
def _last_stage(agent: Agent, h: Array, context: PyTree) -> Array:
    with full_precision():
        return agent.advance(h, last_site(agent), context)
