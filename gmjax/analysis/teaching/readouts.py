"""New readouts on a frozen trunk: training them by cloning, and playing them on unseen levels."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, PyTree

from gmjax.agents import Agent
from gmjax.analysis.study import PAPER_CLONING_RATE, Study
from gmjax.analysis.teaching.curriculum import Curriculum, gather, taught, unseen_levels
from gmjax.engine import worlds
from gmjax.engine.encoding import last_site, stored
from gmjax.engine.player import SLOTS, Readouts, blank_linear, read_linearly, read_through
from gmjax.engine.playing import Outcomes, play
from gmjax.engine.rows import concatenate, length, take
from gmjax.envs.actions import ActionSpace
from gmjax.errors import InputError
from gmjax.kernels.chunking import full_precision
from gmjax.runtime import devices, progress, seeds, threads
from gmjax.runtime.compiling import light_jit
from gmjax.training.cloning import Student, clone, std_would_drift, unmoved_as_own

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
        needed = 2 * 4 * self._room * sum(math.prod(agent.sites[site]) for site in sites)
        if needed > _MAX_ACTIVATION_BYTES:
            raise InputError(
                f"The cloning data's activations would take {needed / 2**30:.0f} GiB, past the "
                f"limit of {_MAX_ACTIVATION_BYTES >> 30}. Lower cloning_frames."
            )
        self._fresh = agent.reinitialized(study.key("new readout")).params
        self._order = seeds.words(study.key("cloning order"))
        self._data = stored(study.env, agent, curriculum.worlds, self._room)

    def lesson(self, site: str, hidden: bool = False, targets: Any = None) -> Callable[[], Student]:
        """The job that clones the agent's own layers after `site`, from untrained weights.

        With `hidden`, the frames lose the goal while the labels stay, so that only goal-blind
        habits are learnt. `targets` replace the teacher's labels.
        """
        data = self._without_goal if hidden else self._data
        return functools.partial(self._cloned, self._new_readout(site, site), site, data, targets)

    def remix_lesson(self) -> Callable[[], Student]:
        """Only the head learns, behind untrained layers, whose output is computed once."""
        student, (sites, context) = self._new_readout(self.early, self.late), self._data
        mixed = {self.late: _last_stage(devices.local(student.frozen), sites[self.early], context)}
        return functools.partial(self._cloned, student, self.late, (mixed, context))

    def linear_lesson(self) -> Callable[[], Student]:
        """One linear layer on the early site and the body state: too few to relearn the task."""
        student = Student(blank_linear(self.agent), None, _linear(self.study.env.actions))
        return functools.partial(self._cloned, student, self.early, self._data)

    def relabelled(self, student: Student, site: str) -> Student:
        """DAgger: each round the teacher labels the states that the student itself gets into."""
        study, targets = self.study, self.curriculum.targets
        for index in range(study.sizes.dagger_rounds):
            driver = study.player(as_agent(self.agent, student))
            visited = gather(study, f"dagger {index}", driver, self._more, greedy=True)
            if length(visited):
                self._data = stored(
                    study.env, self.agent, visited, self._room, self._data, length(targets)
                )
                targets = concatenate(
                    [targets, taught(study.env, self.curriculum.teacher, visited)]
                )
            student = self._cloned(student, site, self._data, targets)
        return student

    def _new_readout(self, site: str, trained_from: str) -> Student:
        fresh = {layer: self._fresh[layer] for layer in self.agent.readout_layers(site)}
        trained = {layer: fresh[layer] for layer in self.agent.readout_layers(trained_from)}
        frozen = self.agent.replace(params={**self.agent.params, **fresh})
        return Student(trained, frozen, own_layers(trained_from))

    @functools.cached_property
    def _without_goal(self) -> PyTree:
        env = self.study.env
        frames = self.study.cached(
            ("hidden", self.curriculum),
            lambda: worlds.each(env, "hide_goal", self.curriculum.worlds),
        )
        return stored(env, self.agent, frames, self._room)

    def _cloned(self, student: Student, site: str, data: PyTree, targets: Any = None) -> Student:
        targets = self.curriculum.targets if targets is None else targets
        count, sizes, h = length(targets), self.study.sizes, data[0][site]
        padded = take(targets, np.minimum(np.arange(len(h)), count - 1))
        lessons = h, data[1], padded
        fit = functools.partial(
            clone,
            student,
            lessons,
            count,
            self._order,
            self.curriculum.epochs(sizes.cloning_epochs, sizes),
            sizes.cloning_rate,
            decay=_SETTLING if sizes.cloning_rate > PAPER_CLONING_RATE else 0.0,
        )
        if not self._keeps_std:
            return fit()
        fresh, layers = (
            {name: x[name] for name in student.weights} for x in (self._fresh, self.agent.params)
        )
        own = Student(layers, self.agent, student.apply)
        fitted = fit(std_of=own if std_would_drift(student, own, lessons, count) else None)
        return Student(unmoved_as_own(fitted.weights, fresh, layers), fitted.frozen, fitted.apply)


def learnt(lessons: dict[str, Callable[[], Student]]) -> dict[str, Student]:
    return dict(zip(lessons, threads.side_by_side(list(lessons.values())), strict=True))


def as_agent(agent: Agent, readout: Student | None) -> Agent:
    return agent.replace(params={**readout.frozen.params, **readout.weights}) if readout else agent


def examined(study: Study, agent: Agent, trials: Sequence[Trial]) -> list[Outcomes]:
    """Each trial on all of the study's unseen levels. Those that it has played are not repeated."""
    known: dict[Trial, Outcomes] = study.cached(("trials", agent), dict)
    counts = {trial: len(unseen_levels(study, trial.split)) for trial in trials}
    with study.lock(("trials", agent)):
        while missing := [x for x in counts if x not in known or length(known[x]) < counts[x]]:
            own = [x.readout for x in missing if x.readout is None or x.readout.frozen is not None]
            later = list(dict.fromkeys(own))[SLOTS:]
            now = {
                x: length(known[x]) if x in known else 0 for x in missing if x.readout not in later
            }
            for trial, more in zip(now, _played(study, agent, now), strict=True):
                known[trial] = concatenate([known[trial], more]) if trial in known else more
    return [take(known[trial], slice(counts[trial])) for trial in trials]


def _played(study: Study, agent: Agent, trials: dict[Trial, int]) -> list[Outcomes]:
    """From each trial's given level on. In one batch, each world passes the trunk only once."""
    readouts = list(dict.fromkeys(trial.readout for trial in trials))
    own = [x for x in readouts if x is None or x.frozen is not None]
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
    player = player.replace(readouts=Readouts.of(agent, [as_agent(agent, x) for x in own], linear))
    with progress.task(f"Readouts of {agent.name} play", len(order)) as advance:
        states = take(concatenate(starts), order)
        ended = play(study.env, player, states, 0, True, study.max_steps, advance=advance)
    return [take(ended, part) for part in np.split(np.argsort(order), np.cumsum(sizes)[:-1])]


@light_jit
def _last_stage(agent: Agent, h: Array, context: PyTree) -> Array:
    with full_precision():
        return agent.advance(h, last_site(agent), context)


@functools.cache  # one function for each site, so that all trunks share a compiled program
def own_layers(site: str) -> Any:
    return functools.partial(read_through, site)


@functools.cache
def _linear(actions: ActionSpace) -> Any:
    return lambda weights, frozen, h, context: read_linearly(actions, weights, h, context)
